"""A file appears whole or not at all."""

import pytest

from tokdata.core.atomic_write import atomic_write


def test_the_file_gets_its_name_at_the_end(tmp_path):
    path = tmp_path / "a.bin"
    with atomic_write(path, ".partial") as file:
        file.write(b"new")
        assert list(tmp_path.iterdir()) == [tmp_path / "a.partial"]
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == b"new"


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_an_error_leaves_the_old_file_and_nothing_else(tmp_path, error):
    def write_and_fail():
        with atomic_write(path, ".partial") as file:
            file.write(b"new")
            raise error

    path = tmp_path / "a.bin"
    path.write_bytes(b"old")
    with pytest.raises(error):
        write_and_fail()
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == b"old"
