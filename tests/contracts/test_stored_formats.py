"""What users stored with an earlier release still resumes exactly.

If one of these fails, mend the code. Writing the stored files again would only hide the break.
"""

import json
from dataclasses import field, make_dataclass
from pathlib import Path

import pytest

from tests.stored import STORED, encoding
from tests.stored.cases import CASES, resumed_passes
from tests.stored.sources import write_sources
from tokdata import CausalLM, Encoder, MaskedLM, TokenizingDataset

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


@pytest.mark.parametrize(("task", "options"), [(CausalLM, {}), (MaskedLM, {"probability": 0.3, "seed": 1})])
def test_a_new_task_option_invalidates_a_state_only_where_it_is_used(task, options):
    new_options = [("loud", bool, False), ("fast", bool, False), ("names", list, field(default_factory=list))]
    later_task = make_dataclass(task.__name__, new_options, bases=(task,), frozen=True)

    def dataset(own_task):
        return TokenizingDataset(["ab"], "bytelevel", task=own_task)

    state = dataset(task(**options)).state_dict()
    dataset(later_task(**options)).load_state_dict(state)
    loud, fast = dataset(later_task(**options, loud=True)), dataset(later_task(**options, fast=True))
    loud.load_state_dict(loud.state_dict())
    for other in (state, fast.state_dict()):
        with pytest.raises(ValueError, match="The state was saved with"):
            loud.load_state_dict(other)


def test_a_subclass_of_a_task_lists_the_options_that_it_inherits():
    class Own(MaskedLM):
        pass

    assert Own(seed=3).identity() == ["Own", 0.15, False, 3]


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
