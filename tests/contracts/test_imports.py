"""The package imports each public name on first use, and `tokdata encode` never needs torch."""

import ast
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest

import tokdata

_WITHOUT_TORCH = """
import sys
from tokdata import CausalLM, Chat, Completion, Files, TokdataWarning
from tokdata.__main__ import main

try:
    main()
finally:
    assert "torch" not in sys.modules
"""


def test_encode_does_not_import_torch(tmp_path):
    (tmp_path / "rows.txt").write_text("a b\nab\n")
    command = [sys.executable, "-c", _WITHOUT_TORCH, "encode", "wordlevel", "rows.txt", "--out", "encoded"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "encoded: 2 rows, 3 tokens, 0 rows cut\n"), result.stderr


def test_type_checkers_and_programs_see_the_same_names():
    tree = ast.parse(Path(tokdata.__file__).read_text())
    (for_checkers,) = [node.body for node in tree.body if isinstance(node, ast.If)]
    declared = {name.asname: node.module for node in for_checkers for name in node.names}
    starred = {}
    exec("from tokdata import *", starred)
    del starred["__builtins__"]
    assert {name: value.__module__ for name, value in starred.items()} == declared
    assert set(declared) <= set(dir(tokdata))


def test_no_module_hides_a_public_name():
    """Importing `tokdata.name` would put that module in the place of a function of the same name."""
    assert {module.name for module in pkgutil.iter_modules(tokdata.__path__)}.isdisjoint(tokdata.__all__)


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="no attribute 'Tokenizer'"):
        tokdata.Tokenizer  # noqa: B018
