"""The examples in the docs and the docstrings run."""

import doctest
import importlib
import pkgutil
import re
from pathlib import Path

import pytest

import tokdata

ROOT = Path(__file__).parents[2]


PAGES = {path: path.read_text(encoding="utf-8") for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links(page):
    for target, heading in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", PAGES[page]):
        path = (page.parent / target).resolve() if target else page
        assert path.exists(), target
        titles = re.findall(r"^#+ (.*)", PAGES[path], re.MULTILINE) if heading else []
        assert not heading or heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


def test_every_public_name_is_in_the_api_page():
    assert [name for name in tokdata.__all__ if f"`{name}" not in PAGES[ROOT / "docs" / "api.md"]] == []


@pytest.mark.parametrize("page", [page for page in PAGES if "```python" in PAGES[page]], ids=lambda path: path.name)
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"```python\n(.*?)```", PAGES[page], re.DOTALL)
    names = {}
    for example in examples:
        exec(example, names)


MODULES = [importlib.import_module(module.name) for module in pkgutil.walk_packages(tokdata.__path__, "tokdata.")]
MODULES = [module for module in MODULES if ">>>" in Path(module.__file__).read_text(encoding="utf-8")]


@pytest.mark.parametrize("module", MODULES)
def test_docstrings(module):
    failed, attempted = doctest.testmod(module)
    assert attempted > failed == 0
