"""A template gives what the same strings would give, at every entry point."""

from functools import cache

import datasets
import pandas as pd
import pytest

from tests.helpers.checks import batches, lists
from tokdata import Collator, Completion, Encoder, TokenizingDataset, TokenizingStream
from tokdata.source import text_template

ROWS = [{"title": f"é{{{row}}}", "body": "a b " * row, "year": 2000 + row} for row in range(20)]
TEXT, PAIR = "query: {title} {{{year}}}", "{body}{title}"
BUILT = [{"text": TEXT.format(**row), "pair": PAIR.format(**row)} for row in ROWS]


@cache
def gpt2():
    return Encoder("openai-community/gpt2")


def expected():
    return lists(Collator(gpt2(), pair="pair")(BUILT))


@pytest.mark.parametrize("built_at_once", [0, 10**6])
@pytest.mark.parametrize("kind", [TokenizingDataset, TokenizingStream])
@pytest.mark.parametrize("form", ["rows", "frame", "dataset", "csv", "jsonl", "parquet"])
def test_every_source(form, kind, built_at_once, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(text_template, "_BUILT_AT_ONCE_UP_TO", built_at_once)
    rows = [row | {"body": row["body"] or "a"} for row in ROWS]  # An empty cell of a CSV file is a missing value.
    frame = pd.DataFrame(rows)
    frame.to_csv("rows.csv", index=False)
    frame.to_json("rows.jsonl", orient="records", lines=True)
    frame.to_parquet("rows.parquet")
    in_memory = {"rows": rows, "frame": frame, "dataset": datasets.Dataset.from_list(rows)}
    (batch,) = batches(kind(in_memory.get(form, f"rows.{form}"), gpt2(), text=TEXT, pair=PAIR), len(rows))
    assert lists(batch) == lists(gpt2()([TEXT.format(**row) for row in rows], [PAIR.format(**row) for row in rows]))


def test_the_collator_and_the_mapper():
    assert lists(Collator(gpt2(), text=TEXT, pair=PAIR)(ROWS)) == expected()
    mapped = datasets.Dataset.from_list(ROWS).map(gpt2().mapper(TEXT, PAIR), batched=True)
    assert lists(Collator(gpt2())(list(mapped))) == expected()


def test_a_tasks_column_may_be_a_template():
    templated = TokenizingDataset(ROWS, gpt2(), text=TEXT, task=Completion(PAIR))
    plain = TokenizingDataset(BUILT, gpt2(), task=Completion("pair"))
    assert list(map(lists, batches(templated))) == list(map(lists, batches(plain)))


def test_a_column_whose_name_has_braces_is_no_template():
    assert TokenizingDataset({"{a}": ["a"], "a": ["b"]}, "wordlevel", text="{a}")[0]["input_ids"].tolist() == [5]


def test_a_missing_value_is_a_missing_text():
    rows = {"title": ["a", None], "body": ["b", "b"]}
    with pytest.raises(ValueError, match="Row 1 has no text"):
        TokenizingDataset(rows, "wordlevel", text="{title} {body}")
    assert TokenizingDataset(rows, "wordlevel", text="{title} {body}", on_missing="skip").rows.tolist() == [0]


@pytest.mark.parametrize(
    ("template", "message"),
    [("{titel}", "titel"), ("{title", "literal brace"), ("{year:d}", "transform="), ("{}", "not just a column")],
)
def test_a_bad_template_is_explained(template, message):
    with pytest.raises((ValueError, KeyError), match=message):
        TokenizingDataset(ROWS, gpt2(), text=template)


def test_a_value_that_is_neither_text_nor_a_number_is_left_to_a_transform():
    with pytest.raises(TypeError, match=r"Row 0 .*transform="):
        TokenizingDataset({"tags": [["a"]]}, gpt2(), text="about {tags}")
