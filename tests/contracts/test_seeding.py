"""Property-based tests draw the same examples wherever they run."""

import importlib

from hypothesis import given
from hypothesis import strategies as st


def examples():
    drawn = []

    @given(st.lists(st.integers() | st.text(), min_size=5))
    def draw(values):
        drawn.append(values)

    draw()
    return drawn


def test_the_source_code_that_is_imported_does_not_change_the_examples(tmp_path, monkeypatch):
    before = examples()
    (tmp_path / "with_constants.py").write_text(f"VALUES = {[*range(7000, 7100), 'spam', 'eggs']}")
    monkeypatch.syspath_prepend(tmp_path)
    importlib.import_module("with_constants")
    assert examples() == before
