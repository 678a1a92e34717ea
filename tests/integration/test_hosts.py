"""Every row once in each epoch, and the same batches after a resume, under every host, on one process and on two."""

import json
import sys
from pathlib import Path

import pytest

from tests.helpers.checks import run, torchrun
from tests.helpers.hosts import HOSTS, KINDS, row_count

PROGRAM = f"""
import runpy, sys
sys.path.insert(0, {str(Path(__file__).parents[2])!r})
runpy.run_module("tests.helpers.hosts", run_name="__main__")
"""


@pytest.fixture(scope="module", params=[1, 2], ids=["one process", "two processes"])
def ranks(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("hosts")
    run(PROGRAM, folder, launcher=torchrun(2) if request.param == 2 else [sys.executable], timeout=600)
    return [json.loads((folder / f"rank{rank}.json").read_text()) for rank in range(request.param)]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("host", HOSTS)
def test_every_row_once_and_the_same_batches_after_a_resume(ranks, host, kind):
    runs = [rank[f"{host}, {kind}"] for rank in ranks]
    for epoch in range(3):
        steps = [run["whole"][epoch] for run in runs]
        assert len(set(map(len, steps))) == 1
        assert sorted(row for own in steps for batch in own for row in batch) == list(range(row_count(host, kind)))
    for own in runs:
        first, second, third = own["whole"]
        assert first != second != third != first
        assert own["first epoch"] == [first[2:], second, third]
        assert own["second epoch"] == [[], second[2:], third]
        assert own["last batch"] == own["epoch's end"] == [[], [], third]
        assert own["third epoch"] == [[], [], third[2:]]


def test_with_a_bare_loader_lightnings_defaults_work_or_name_the_argument_to_change(ranks):
    error = ranks[0]["Lightning's defaults"]
    assert error is None if len(ranks) == 1 else "use_distributed_sampler=False" in error
