"""The examples in the docs and the docstrings run."""

import doctest
import re
from pathlib import Path

import pytest

import tokdata

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize("page", ["README.md", "docs/rules.md", "docs/data.md", "docs/sources.md", "docs/tasks.md", "docs/batching.md"])
def test_pages(page):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)
    assert examples
    names = {}
    for example in examples:
        exec(example, names)


MODULES = [tokdata.batch, tokdata.collator, tokdata.dataset, tokdata.encoder, tokdata.streaming.stream]
MODULES += [tokdata.batching.sampler]
MODULES += [
    getattr(tokdata.tasks, name) for name in ["answers", "causal", "chat", "completion", "masked", "seq2seq", "words"]
]


@pytest.mark.parametrize("module", MODULES)
def test_docstrings(module):
    failed, attempted = doctest.testmod(module)
    assert attempted > failed == 0
