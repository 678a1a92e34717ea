"""What needs an interpreter of its own: workers, imports, a read-only install and the command line."""

import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

import tokdata
from tests.helpers.checks import run
from tests.helpers.shapes import config_text
from tokdata.cli import app

WORKERS = """
import sys, threading
from torch.utils.data import ConcatDataset, DataLoader
from tokdata import TokenizingDataset

def contents(loader):
    return [({k: v.tolist() for k, v in b.items()}, b.extras["source_row"].tolist(), b.extras["id"]) for b in loader]

if __name__ == "__main__":
    source = {"text": ["a</s>b" + "ab" * (n % 7) for n in range(300)], "id": [str(n) for n in range(300)]}
    options = {"keep": "id", "labels": range(300), "split_special_tokens": True, "return_token_type_ids": True}
    parts = [TokenizingDataset(source, name, **options) for name in ["bytelevel", "wordlevel", "unlisted.json"]]
    assert parts[0][0]["input_ids"].tolist() == [0, 69, 32, 19, 87, 34, 70, 2]
    twice = ConcatDataset([parts[2], parts[2]])
    for dataset, collate in [(parts[0], parts[0].collate), (twice, parts[2].collate)]:
        preview = contents(DataLoader(dataset, batch_size=32, collate_fn=collate))
        loader = DataLoader(
            dataset, batch_size=32, collate_fn=collate, num_workers=2, multiprocessing_context=sys.argv[1]
        )
        assert contents(loader) == preview
    # A loader's queue threads free its semaphores. If exit cuts one short, Python reports a leak.
    for thread in set(threading.enumerate()) - {threading.main_thread()}:
        thread.join(10)
    print("equal")
"""


@pytest.mark.parametrize("start_method", ["fork", "spawn", "forkserver"])
def test_workers_after_a_preview_agree_and_say_nothing(start_method, tmp_path):
    (tmp_path / "unlisted.json").write_text(config_text("unlisted"), encoding="utf-8")
    result = run(WORKERS, tmp_path, start_method, TOKENIZERS_PARALLELISM="true")
    assert (result.stdout, result.stderr) == ("equal\n", "")


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_workers_warn_once_across_epochs(start_method, tmp_path):
    script = """
from torch.utils.data import DataLoader
from tokdata import TokenizingDataset
import sys
if __name__ == "__main__":
    dataset = TokenizingDataset(["ab"] * 9 + ["a b"], "bytelevel")
    for epoch in range(2):
        list(DataLoader(dataset, num_workers=2, collate_fn=dataset.collate, multiprocessing_context=sys.argv[1]))
"""
    assert run(script, tmp_path, start_method).stderr.count("Characters vanish") == 1


def test_heavy_libraries_stay_unloaded(tmp_path):
    script = """
import sys, tokdata
tokdata.TokenizingDataset(["CCO"], "smiles")[0]
print([name for name in ("datasets", "transformers", "typer", "rich", "huggingface_hub") if name in sys.modules])
"""
    assert run(script, tmp_path).stdout == "[]\n"


def test_an_install_with_nowhere_to_cache_kernels(tmp_path):
    package = shutil.copytree(Path(tokdata.__file__).parent, tmp_path / "tokdata", ignore=lambda *_: ["__pycache__"])
    # A file in each cache folder's place blocks root too, which permissions would not.
    for folder in [package, *(path for path in package.rglob("*") if path.is_dir())]:
        (folder / "__pycache__").touch()
    (tmp_path / "home").touch()
    script = "import tokdata; print(tokdata.__file__, tokdata.Encoder('wordlevel')('a b')['input_ids'].tolist())"
    blocked = {name: str(tmp_path / "home") for name in ("HOME", "XDG_CACHE_HOME")}
    assert run(script, tmp_path, NUMBA_CACHE_DIR="", **blocked).stdout == f"{package / '__init__.py'} [[5, 6]]\n"


def show(*arguments):
    return CliRunner().invoke(app, ["show", *arguments])


def test_show_prints_tokens_and_tensors():
    lines = [" ".join(line.split()) for line in show("smiles", "CCO").stdout.splitlines()]
    assert "input_ids: int64 (1, 128)" in lines
    assert "tokens [BOS] C C O [EOS] [PAD] ... 122 more pads" in lines
    assert "input_ids 2 22 22 27 3 0" in lines
    assert "attention_mask 1 1 1 1 1 0" in lines


@pytest.mark.parametrize("name", ["smiles", "bytelevel", "wordlevel"])
def test_show_has_samples(name):
    result = show(name)
    assert (result.exit_code, result.stderr) == (0, "")
    assert "row 1" in result.stdout


def test_show_prints_text_as_text():
    result = show("smiles", "[bold]\x1b[2J\x01:smile:")
    assert r"'[bold]\x1b[2J\x01:smile:'" in result.stdout
    assert not set(result.stdout) & {"\x1b", "\x01"}


def test_show_fails_in_a_line():
    result = show("absent.json")
    assert result.exit_code == 1
    assert result.stderr.startswith("error: The tokenizer 'absent.json' does not exist")
    assert result.stderr.count("\n") == 1
