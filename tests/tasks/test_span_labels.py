"""SpanLabels, against the library's offsets."""

import random
import re

import datasets
import pandas as pd
import pyarrow as pa
import pytest
import torch
from transformers import AutoConfig, AutoModelForTokenClassification, Trainer, TrainingArguments, pipeline

from tests.helpers.checks import expects_loss, lists
from tests.helpers.shapes import HUB, library_tokenizer
from tests.helpers.text import PROSE
from tokdata import Collator, SpanLabels, TokenizingDataset

CLASSES = ["B-X", "I-X", "O", "I-Y", "B-Y"]
OPTIONS = {"task": SpanLabels("spans"), "classes": CLASSES}
TEXTS = [*PROSE, "In 北京 and   Zürich, 🙂 costs 12 € \n  or 7.", "北京大学在北京。", " a  1 b ", ""]


def span(start, end, label="X"):
    return {"start": start, "end": end, "label": label}


def random_rows(seed):
    """Half of the rows have spans of whole words, and the others have spans that start and end anywhere."""
    rng, rows = random.Random(seed), []
    for number, text in enumerate(TEXTS * 6):
        places = [match.start() for match in re.finditer(r"\b", text)] if number % 2 else range(len(text) + 1)
        edges = sorted(rng.sample(places, min(len(places), rng.randrange(9))))
        pairs = [(start, end) for start, end in zip(edges[::2], edges[1::2], strict=False) if text[start:end].strip()]
        rng.shuffle(pairs)
        rows.append({"text": text, "spans": [span(start, end, rng.choice("XY")) for start, end in pairs]})
    return rows


def tags_by_offsets(row, encoding):
    tags = [None if is_special else "O" for is_special in encoding.special_tokens_mask]
    for own in sorted(row["spans"], key=lambda own: own["start"]):
        text = row["text"][own["start"] : own["end"]]
        start, end = own["end"] - len(text.lstrip()), own["start"] + len(text.rstrip())
        touched = [at for at, (a, b) in enumerate(encoding.offsets) if a < end and b > start and tags[at] == "O"]
        for at in touched:
            tags[at] = f"{'B' if at == touched[0] else 'I'}-{own['label']}"
    return [-100 if tag is None else CLASSES.index(tag) for tag in tags]


@expects_loss
@pytest.mark.parametrize("shape", ["bert", "roberta", "gpt2", "xlmr", "t5", "modernbert", "llama2", "unlisted"])
@pytest.mark.parametrize("offsets", [False, True])
def test_tags_follow_the_librarys_offsets(shape, offsets):
    reference, rows = library_tokenizer(shape), random_rows(0)
    dataset = TokenizingDataset(rows, reference, on_missing="keep", return_offsets_mapping=offsets, **OPTIONS)
    for row, item in zip(rows, dataset, strict=True):
        encoding = reference.encode(row["text"])
        assert item["input_ids"].tolist() == encoding.ids
        assert item["labels"].tolist() == tags_by_offsets(row, encoding), row


@expects_loss
def test_characters_that_vanish_move_nothing():
    batch = Collator("bytelevel", **OPTIONS)([{"text": "a é b cd", "spans": [span(4, 7)]}])
    assert lists(batch)["labels"] == [[-100, 2, 0, 1, 2, -100]]


def test_every_form_of_the_column():
    rows = [{"text": "a b", "spans": []}, {"text": "a b ab", "spans": [span(4, 6, "Y"), span(0, 3)]}]
    as_lists = [row | {"spans": {key: [own[key] for own in row["spans"]] for key in span(0, 0)}} for row in rows]
    for source in (rows, as_lists):
        frame = pa.Table.from_pylist(source).to_pandas()
        for form in (source, datasets.Dataset.from_list(source), pd.DataFrame(source), frame):
            dataset = TokenizingDataset(form, "wordlevel", **OPTIONS)
            assert [item["labels"].tolist() for item in dataset] == [[2, 2], [0, 1, 4]]
            assert dataset.classes == CLASSES
        assert TokenizingDataset(pa.Table.from_pylist(source[:1]), "wordlevel", **OPTIONS)[0]["labels"].tolist() == [
            2,
            2,
        ]
        reordered = datasets.Dataset.from_list(source).select([1, 0])
        assert TokenizingDataset(reordered, "wordlevel", **OPTIONS)[0]["labels"].tolist() == [0, 1, 4]


def test_windows_and_their_alignment():
    text = "Yesterday Ada Lovelace went to Zürich by train"
    rows = [{"text": text, "spans": [span(10, 22), span(31, 37, "Y")]}]
    dataset = TokenizingDataset(rows, HUB["bert"], max_length=6, stride=1, return_overflowing_tokens=True, **OPTIONS)
    windows = []
    for index, item in enumerate(dataset):
        pairs = zip(item["labels"].tolist(), dataset.alignment(index).offsets, strict=True)
        windows.append([(text[start:end], CLASSES[tag]) for tag, (start, end) in pairs if tag != -100])
    assert windows == [
        [("Yesterday", "O"), ("Ada", "B-X"), ("Love", "I-X"), ("lace", "I-X")],
        [("lace", "I-X"), ("went", "O"), ("to", "O"), ("Zürich", "B-Y")],
        [("Zürich", "B-Y"), ("by", "O"), ("train", "O")],
    ]


@pytest.mark.parametrize(
    ("spans", "options", "message"),
    [
        ([span(0, 3), span(2, 4)], {}, "Row 1 .* from 2 to 4, which overlaps"),
        ([span(0, 6), span(2, 3), span(4, 6)], {}, "from 2 to 3, which overlaps"),
        ([span(4, 7)], {}, "Row 1 .*6 characters.* passes its end"),
        ([span(9, 12)], {}, "passes its end"),
        ([span(-1, 2)], {}, "no stretch"),
        ([span(2, 2)], {}, "no stretch"),
        ([span(0, 1), span(1, 2)], {}, "from 1 to 2, which holds only whitespace"),
        ([span(0, 1.5)], {}, "row 1 .* ends at 1.5"),
        ([span(0, None)], {}, "row 1 .* ends at None"),
        ([span(0, 1, "Z")], {}, "row 1 .* label 'Z', and classes= has tags only for 'X', 'Y'"),
        ([span(0, 1, 0)], {}, "label '0'"),
        ([(0, 1, "X")], {}, "Row 1 .* must be a list of dicts"),
        ({"start": [0], "end": [], "label": ["X"]}, {}, "Row 1 .* equally many"),
        (None, {}, "Row 1 has a missing label"),
        ([span(4, 5), span(5, 6)], {}, "span 'b' of row 1 has no token of its own"),
        ([span(0, 1)], {"classes": None}, r"classes=\['O', 'B-X', 'I-X'\]"),
        ([span(0, 1)], {"classes": ["O", "B-X"]}, "lacks 'I-X'"),
        ([span(0, 1)], {"text": "a {text}"}, "template would move the text"),
    ],
)
def test_faults_show_when_the_dataset_is_made(spans, options, message):
    with pytest.raises(ValueError, match=message):
        TokenizingDataset({"text": ["a", "a b ab"], "spans": [[], spans]}, "wordlevel", **OPTIONS | options)


def test_gaps_follow_on_missing():
    rows = {"text": ["a", "a b", "ab"], "spans": [[], None, [span(0, 1), span(1, 2, "Y")]]}
    kept = TokenizingDataset(rows, "wordlevel", on_missing="keep", **OPTIONS)
    assert [item["labels"].tolist() for item in kept] == [[2], [-100, -100], [0]]
    rows["text"][1], rows["spans"][1] = None, [span(0, 1)]
    assert TokenizingDataset(rows, "wordlevel", on_missing="skip", **OPTIONS).rows.tolist() == [0]


def test_spans_that_share_only_a_space_do_not_overlap():
    batch = Collator("wordlevel", **OPTIONS)([{"text": "a b", "spans": [span(0, 2), span(1, 3)]}])
    assert lists(batch)["labels"] == [[0, 0]]
    assert "<small>B-X</small>" in batch._repr_html_()


def test_a_served_model_finds_the_spans_that_it_learnt(tmp_path):
    text, spans = "Ada Lovelace met Babbage in Zürich, 1843.", [span(0, 12), span(17, 24), span(28, 34, "Y")]
    dataset = TokenizingDataset([{"text": text, "spans": spans}], HUB["roberta"], **OPTIONS)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    torch.manual_seed(0)
    config = AutoConfig.from_pretrained(HUB["roberta"], id2label=dict(enumerate(dataset.classes)), **sizes)
    arguments = TrainingArguments(tmp_path, max_steps=30, learning_rate=0.03, use_cpu=True, disable_tqdm=True)
    Trainer(AutoModelForTokenClassification.from_config(config), arguments, dataset.collate, dataset).train()
    found = pipeline("token-classification", str(tmp_path / "checkpoint-30"), aggregation_strategy="simple")(text)
    assert [span(own["start"], own["end"], own["entity_group"]) for own in found] == spans
