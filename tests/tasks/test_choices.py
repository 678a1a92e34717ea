"""MultipleChoice, against the library's own pairs."""

import datasets
import pandas as pd
import pyarrow as pa
import pytest
import torch
from torch.utils.data import DataLoader
from transformers import AutoTokenizer, DataCollatorForMultipleChoice

from tests.helpers.checks import FIELDS, batches, expects_loss, lists
from tests.helpers.shapes import HUB, library_tokenizer
from tests.helpers.text import PROSE
from tokdata import (
    Collator,
    Encoder,
    MultipleChoice,
    TokdataWarning,
    TokenBatchSampler,
    TokenizingDataset,
    TokenizingStream,
)  # fmt: skip

ROWS = [
    {"text": text, "options": [PROSE[(number + step) % len(PROSE)] for step in (1, 2, 5)], "y": number % 3}
    for number, text in enumerate(PROSE)
]
TASK = MultipleChoice("options")
ARC = [
    {"text": "Q", "choices": {"text": ["a", "bb", "c"], "label": ["A", "B", "C"]}, "key": "C"},
    {"text": "R", "choices": {"text": ["d", "e", "f", "ggg"], "label": ["1", "2", "3", "4"]}, "key": "1"},
    {"text": "S", "choices": {"text": ["h", "i"], "label": ["B", "A"]}, "key": "A"},
]


def whole(source, tokenizer="bytelevel", task=TASK, **options):
    dataset = TokenizingDataset(source, tokenizer, task=task, **options)
    return dataset.collate(dataset[:])


@expects_loss
@pytest.mark.parametrize("shape", ["bert", "roberta", "xlmr"])
@pytest.mark.parametrize(("max_length", "side"), [(500, "right"), (15, "right"), (16, "left")])
def test_each_choice_is_the_librarys_pair(shape, max_length, side):
    reference = library_tokenizer(shape)
    encoder = Encoder(
        reference, max_length=max_length, truncation_side=side, padding_side=side, return_token_type_ids=True,
        return_special_tokens_mask=True,
    )  # fmt: skip
    batch = whole(ROWS, encoder, labels="y")
    reference.enable_truncation(max_length, direction=side)
    reference.enable_padding(direction=side, pad_id=encoder.pad_id)
    expected = reference.encode_batch([(row["text"], option) for row in ROWS for option in row["options"]])
    assert batch["input_ids"].shape[:2] == (len(ROWS), 3)
    for name, field in FIELDS.items():
        assert batch[name].flatten(0, 1).tolist() == [getattr(row, field) for row in expected], name
    assert batch["labels"].tolist() == [row["y"] for row in ROWS]


@expects_loss
def test_mapped_rows_are_those_that_transformers_collates():
    raw = datasets.Dataset.from_list(ROWS)
    mapper = Encoder(HUB["bert"]).mapper(task=TASK, labels="y")
    mapped = raw.map(mapper, batched=True, batch_size=5, remove_columns=raw.column_names)
    assert raw.map(mapper, remove_columns=raw.column_names).to_list() == mapped.to_list()
    expected = DataCollatorForMultipleChoice(AutoTokenizer.from_pretrained(HUB["bert"]))(mapped.to_list())
    assert lists(whole(ROWS, HUB["bert"], labels="y")) == lists(expected)
    order = [4, 0, 7]
    assert lists(whole(mapped.select(order), HUB["bert"])) == lists(whole(raw.select(order), HUB["bert"], labels="y"))


def test_columns_and_templates_equal_a_column_of_lists():
    rows = [{"text": "Q", "start": "It", "end0": "ran", "end1": "sat"}]
    expected = lists(whole([{"text": "Q", "options": ["It-ran", "sat"]}]))
    assert lists(whole(rows, task=MultipleChoice(["{start}-{end0}", "end1"]))) == expected


@pytest.mark.parametrize("form", [list, datasets.Dataset.from_list, pa.Table.from_pylist, pd.DataFrame])
@pytest.mark.parametrize("classes", [None, list("ABCD")])
@pytest.mark.parametrize("as_records", [False, True])
def test_named_choices_of_differing_counts(form, classes, as_records):
    rows = ARC
    if as_records:
        rows = [row | {"choices": pa.table(row["choices"]).to_pylist()} for row in ARC]
    batch = whole(form(rows), task=MultipleChoice("choices", pad_to=4), text="text", labels="key", classes=classes)
    filled = [{"text": row["text"], "options": [*row["choices"]["text"], "", ""][:4]} for row in ARC]
    assert lists(batch) == lists(whole(filled)) | {"labels": [2, 0, 1]}


def test_differing_counts_are_refused_wherever_they_meet():
    options = {"task": MultipleChoice("choices"), "text": "text"}
    with pytest.raises(ValueError, match=r"Row 2 has 2 choices.*row 1 has 4.*pad_to=4"):
        TokenizingDataset(ARC, "bytelevel", **options)
    with pytest.raises(ValueError, match="Row 1 has 4 choices, more than pad_to=3"):
        whole(ARC, task=MultipleChoice("choices", pad_to=3))
    items = [TokenizingDataset([row], "bytelevel", **options)[0] for row in ARC]
    with pytest.raises(ValueError, match="pad_to=4"):
        Collator("bytelevel", **options)(items)
    with pytest.raises(ValueError, match="pad_to=4"):  # The two counts come in different blocks.
        batches(TokenizingStream(iter([ARC[0]] * 1024 + [ARC[1]] * 9), "bytelevel", **options), 1000)


@pytest.mark.parametrize(
    ("labels", "options", "expected"),
    [
        (["B", "A"], {"classes": list("ABCD")}, [1, 0]),
        (["1", ""], {"classes": list("01"), "on_missing": "keep"}, [1, -100]),
        ([2, 1], {"classes": [1, 2]}, [1, 0]),
        ([1.0, None], {"on_missing": "skip"}, [1]),
        ([[0.0, 1.0], [0.5, 0.5]], {}, [[0.0, 1.0], [0.5, 0.5]]),
    ],
)
def test_labels(labels, options, expected):
    batch = whole({"text": ["a", "b"], "options": [["c", "d"]] * 2, "y": labels}, labels="y", **options)
    assert batch["labels"].tolist() == expected
    assert batch["labels"].dtype == torch.tensor(expected).dtype


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"y": 2}, {}, "label of row 1 is 2, but its 2 choices"),
        ({"y": -1}, {}, "label of row 1 is -1"),
        ({"y": 0.5}, {}, "label of row 1 is 0.5"),
        ({"y": 2}, {"task": MultipleChoice("options", pad_to=4)}, "label of row 1 is 2"),
        ({"y": 2}, {"classes": list("ABC")}, "label of row 1 is 'C'"),
        ({"options": None}, {}, "Row 1 has no choices"),
        ({"options": ["a", None]}, {}, "Row 1 has a choice with no text"),
        ({"options": "ab"}, {}, "Row 1 .* not a list of choices"),
        ({"options": ["a", 1]}, {}, "Row 1 .* not text"),
        ({}, {"max_length": 9, "return_overflowing_tokens": True}, "does not work with return_overflowing_tokens"),
        ({"options": ["a", "b" * 9]}, {"max_length": 9, "truncation": "error"}, "Row 1 .* is longer than 9"),
    ],
)
def test_faults(change, options, message):
    row = {"text": "q", "options": ["a", "b"], "y": 0}
    with pytest.raises((ValueError, TypeError), match=message):
        whole([row, row | change], labels="y", **options)


def test_a_label_that_names_no_choice():
    with pytest.raises(ValueError, match="row 0 is 'D', and its choices are called 'A', 'B', 'C'"):
        whole([ARC[0] | {"key": "D"}], task=MultipleChoice("choices"), text="text", labels="key")


def test_the_labels_of_mapped_rows():
    options = {"task": MultipleChoice("choices", pad_to=4), "text": "text", "labels": "key"}
    mapper = Encoder("bytelevel").mapper(**options)
    mapped = datasets.Dataset.from_list(ARC).map(mapper, batched=True, remove_columns="text").to_list()
    assert Collator("bytelevel", **options)(mapped)["labels"].tolist() == [2, 0, 1]
    with pytest.raises(ValueError, match="label of row 0 is 4"):
        whole([mapped[0] | {"labels": 4}])


def test_a_row_without_choices_can_be_skipped():
    rows = [{"text": "q", "options": None, "y": 0}, {"text": "r", "options": ["a", "b"], "y": 1}]
    assert lists(whole(rows, labels="y", on_missing="skip")) == lists(whole(rows[1:], labels="y"))


@expects_loss
def test_an_item_is_its_row_alone_and_the_budget_counts_every_choice():
    dataset = TokenizingDataset(ROWS, HUB["bert"], task=TASK, padding_side="left")
    for row, item, length in zip(ROWS, dataset, dataset.lengths, strict=True):
        assert lists(item) == {name: tensor[0].tolist() for name, tensor in dataset.collate([row]).items()}
        assert item["input_ids"].shape == (3, length)
    budget = 6 * int(dataset.lengths.max())
    loader = DataLoader(
        dataset, batch_sampler=TokenBatchSampler(dataset, max_tokens=budget), collate_fn=dataset.collate
    )
    assert budget / 2 < max(batch["input_ids"].numel() for batch in loader) <= budget


def test_the_warning_names_the_row_with_a_long_choice():
    with pytest.warns(TokdataWarning, match="Row 1 has 604 tokens"):
        whole({"text": ["a", "b"], "options": [["c", "d"], ["e", "f " * 600]]}, HUB["bert"])


def test_the_view_and_the_report():
    rows = {"text": ["a", "a b"], "options": [["b", "b b b b"], ["b", "a"]], "y": ["B", "A"]}
    dataset = TokenizingDataset(rows, "wordlevel", task=TASK, labels="y", classes=["A", "B"], max_length=4)
    batch = dataset.collate(dataset[:])
    page = batch._repr_html_()
    assert "row 0 choice 1<br>label B" in page
    assert page.count(" choice ") == 4
    figures = dataset.report().to_dict()
    assert (figures["tokens"], figures["cut"]) == (12, {"rows": 1, "tokens": 1})
    assert figures["padding"]["longest"] == 1 - batch["attention_mask"].float().mean()


def test_a_saved_tokenizer_gives_the_type_ids_of_pairs(tmp_path):
    dataset = TokenizingDataset([{"text": "a", "options": ["b", "c"]}], library_tokenizer("bert"), task=TASK)
    dataset.collate.tokenizer.save_pretrained(tmp_path)
    assert dict(AutoTokenizer.from_pretrained(tmp_path)(["a", "a"], ["b", "c"])) == lists(dataset[0])


@pytest.mark.parametrize("choices", ["choices", ["first", "second"]])
def test_a_label_may_be_the_text_of_the_right_choice(choices):
    rows = [{"text": "a", "choices": [x, y], "first": x, "second": y, "y": "b"} for x, y in ("ba", "ab")]
    options = {"text": "text", "labels": "y", "task": MultipleChoice(choices)}
    assert Collator("wordlevel", **options)(rows)["labels"].tolist() == [0, 1]
    with pytest.raises(ValueError, match=r"row 1 is 'B', which is not the text.* classes="):
        TokenizingDataset([rows[0], rows[1] | {"y": "B"}], "wordlevel", **options)
