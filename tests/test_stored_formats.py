"""What users stored with an earlier release still resumes exactly.

If one of these fails, mend the code. Writing the stored files again would only hide the break.
"""

import json
from pathlib import Path

import pytest

from tests.stored import STORED, encoding
from tests.stored.cases import CASES, resumed_passes
from tests.stored.sources import write_sources
from tokdata import Encoder, TokenizingDataset

pytestmark = pytest.mark.filterwarnings("ignore:'set_vital' is deprecated")
RUNS = json.loads((STORED / "runs-1.json").read_text())


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    return write_sources(tmp_path_factory.mktemp("stored"))


def test_every_case_is_stored():
    assert set(RUNS) == set(CASES)


@pytest.mark.parametrize("name", RUNS)
def test_a_stored_state_resumes_with_what_was_left(name, sources, monkeypatch):
    monkeypatch.chdir(sources)
    assert resumed_passes(CASES[name], RUNS[name]["states"]) == RUNS[name]["passes"]


@pytest.mark.parametrize(("stage", "folder"), [("unfinished", encoding.UNFINISHED), ("finished", encoding.FINISHED)])
def test_a_rerun_of_encode_keeps_the_stored_shards(stage, folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    encoding.write_inputs()
    stored = encoding.restore(stage, folder)

    result = encoding.encode()
    assert (result.exit_code, result.output) == (0, "out: 120 rows, 340 tokens, 20 rows cut\n")
    # The stored shards are much smaller than a new run would make them, so they cannot have been written again.
    shards = [path.read_bytes() for path in sorted(Path("out").iterdir())]
    assert shards[: len(stored)] == stored

    corpus = TokenizingDataset("out", "wordlevel", keep="n")
    batch = corpus.collate(corpus[:])
    expected = Encoder("wordlevel", max_length=5)([row["text"] for row in encoding.ROWS])
    assert batch["input_ids"].tolist() == expected["input_ids"].tolist()
    assert batch["labels"].tolist() == [row["y"] for row in encoding.ROWS]
    assert batch.extras["n"] == [row["n"] for row in encoding.ROWS]
