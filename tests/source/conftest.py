import pytest

from tests.helpers.checks import batches
from tests.helpers.shapes import library_tokenizer
from tokdata import Encoder, TokenizingDataset, TokenizingStream
from tokdata.source import row_data
from tokdata.source.files import limits


@pytest.fixture(scope="module")
def encoder():
    return Encoder(library_tokenizer("gpt2"))


@pytest.fixture(params=["dataset", "mapped", "stream"])
def read(request, encoder, monkeypatch, small_chunks):
    """A function that reads a source and gives its rows as dicts: the decoded "text", the label "y", and extras."""
    if request.param == "mapped":
        monkeypatch.setattr(limits, "MAPPED_FROM", 0)
        monkeypatch.setattr(row_data, "_JOINED_UP_TO", 0)

    def read(source, **options):
        entry_point = TokenizingStream if request.param == "stream" else TokenizingDataset
        data = entry_point(source, encoder, **options)
        rows = []
        for batch in batches(data):
            columns = {"text": encoder.decode(batch["input_ids"])}
            if "labels" in batch:
                columns["y"] = batch["labels"].tolist()
            columns |= {name: values for name, values in batch.extras.items() if not name.startswith("source_")}
            rows += [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
        return rows

    return read
