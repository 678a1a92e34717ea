"""WordLabels, AnswerSpans, and the way back to words and characters."""

import random

import datasets
import pytest

from tests.helpers.checks import batches, expects_loss, lists
from tests.helpers.shapes import library_tokenizer
from tests.helpers.text import PROSE
from tokdata import AnswerSpans, CausalLM, Collator, TokenizingDataset, WordLabels

SENTENCES = [text.split() for text in PROSE if text.split()]
SHAPES = ["bert", "roberta", "xlmr"]


def tagged(words, tags, tokenizer="bytelevel", task=None, **options):
    collate = Collator(tokenizer, task=task or WordLabels("tags"), **options)
    return collate([{"words": words, "tags": tags}])["labels"].tolist()


@expects_loss
def test_a_word_that_vanishes_moves_nothing():
    assert tagged(["ab", "é", "c"], [1, 2, 3]) == [[-100, 1, -100, 3, -100]]
    assert tagged(["", "a", "b"], [1, -100, 3]) == [[-100, -100, 3, -100]]


@expects_loss
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("max_length", [None, 12])
def test_labels_and_alignment_equal_the_librarys_word_ids(shape, max_length):
    reference = library_tokenizer(shape)
    source = {"words": SENTENCES, "tags": [list(range(len(words))) for words in SENTENCES]}
    options = {"max_length": max_length, "stride": 2, "return_overflowing_tokens": bool(max_length)}
    dataset = TokenizingDataset(source, reference, task=WordLabels("tags"), **options)
    if shape == "roberta":
        reference.pre_tokenizer.add_prefix_space = True
    wholes = reference.encode_batch(SENTENCES, is_pretokenized=True)
    if max_length:
        reference.enable_truncation(max_length, stride=2)
    rows = reference.encode_batch(SENTENCES, is_pretokenized=True)
    windows = [
        (number, step, row) for number, main in enumerate(rows) for step, row in enumerate([main, *main.overflowing])
    ]
    assert len(dataset) == len(windows)
    for index, (number, step, row) in enumerate(windows):
        before = [wholes[number].word_ids[8 * step], *row.word_ids[1:]]
        labels = [
            -100 if word in (None, last) else word for word, last in zip(row.word_ids, [None, *before], strict=False)
        ]
        assert (dataset[index]["input_ids"].tolist(), dataset[index]["labels"].tolist()) == (row.ids, labels)
        assert dataset.alignment(index)[:3] == (number, row.word_ids, row.sequence_ids)


def test_string_tags_class_labels_and_all_tokens():
    classes, task = ["O", "B-PER", "I-PER"], WordLabels("tags", all_tokens=True)
    assert tagged(["ab", "cd"], ["B-PER", "O"], task=task, classes=classes) == [[-100, 1, 2, 0, 0, -100]]
    features = datasets.Features(
        tokens=datasets.List(datasets.Value("string")), tags=datasets.List(datasets.ClassLabel(names=classes))
    )
    source = datasets.Dataset.from_dict({"tokens": [["ab"]], "tags": [[1]]}, features)
    dataset = TokenizingDataset(source, "bytelevel", task=task)
    assert (dataset[0]["labels"].tolist(), dataset.classes) == ([-100, 1, 2, -100], classes)


@pytest.mark.parametrize(
    ("words", "tags", "options", "message"),
    [
        (["a", "b"], [1], {}, "Row 1 has 2 words but 1 tags"),
        ("a b", [1, 2], {}, "Row 1 .* not a list of words"),
        (["a", 5], [1, 2], {}, "Row 1 .* is int 5"),
        (["a", None], [1, 2], {}, "Row 1 has None among"),
        (["a", "b"], [1, None], {}, "Row 1 has a missing label"),
        (["a"], [7], {"classes": ["x", "y"]}, "row 1 .* is 7"),
        (["a"], [0.5], {}, "Convert them to integers"),
        (["a"], [1], {"task": WordLabels("tags", all_tokens=True)}, "Pass classes="),
        (["a"], [1], {"task": WordLabels("tags", all_tokens=True), "classes": ["O", "B-X"]}, "'I-X' is not"),
    ],
)
def test_bad_words_and_tags_name_the_row(words, tags, options, message):
    source = {"words": [["a", "b", "c"], words], "tags": [[0, 0, 0], tags]}
    with pytest.raises((ValueError, TypeError), match=message):
        TokenizingDataset(source, "bytelevel", **{"task": WordLabels("tags")} | options)


def test_string_tags_need_classes():
    with pytest.raises(ValueError, match=r"classes=\['B', 'O'\]"):
        tagged(["a", "b"], ["O", "B"])


@pytest.mark.parametrize("shape", [*SHAPES, "llama3", "gemma"])
def test_unlabelled_words_and_the_way_back(shape):
    words = ["Unbelievably", "so"]
    dataset = TokenizingDataset([words], library_tokenizer(shape), task=WordLabels())
    _, word_ids, _, offsets = dataset.alignment(0)
    assert "labels" not in dataset[0]
    assert dataset.encoder.decode(dataset[0]["input_ids"]).strip().lower() == "unbelievably so"
    for number, word in enumerate(words):
        own = [place for word_id, place in zip(word_ids, offsets, strict=True) if word_id == number]
        assert (own[0][0], own[-1][1]) == (0, len(word))


def questions(count=150):
    rng, rows = random.Random(0), []
    while len(rows) < count:
        context = " ".join(rng.choices([*PROSE, "黑豹队的防守只丢了308分，在联赛中排名第六。"], k=3))
        start = rng.randrange(len(context))
        answer = context[start : start + rng.randint(1, 12)].strip()
        if any(map(str.isalnum, answer)):
            start = context.index(answer, start)
            rows.append(
                {"question": "Why?", "context": context, "answers": {"text": [answer], "answer_start": [start]}}
            )
    return rows


@expects_loss
@pytest.mark.parametrize("shape", [*SHAPES, "llama2", "unlisted"])
@pytest.mark.parametrize(
    "rules", [{}, {"padding": "max_length", "padding_side": "left", "return_offsets_mapping": True}]
)
def test_positions_mark_the_tokens_that_the_answer_overlaps(shape, rules):
    rows = questions()
    dataset = TokenizingDataset(
        rows, library_tokenizer(shape), task=AnswerSpans("answers"), max_length=80, stride=40, **rules
    )
    found = set()
    for index, item in enumerate(dataset):
        row, _, texts, offsets = dataset.alignment(index)
        (text,), (start,) = rows[row]["answers"].values()
        first, last = int(item["start_positions"]), int(item["end_positions"])
        context = [at for at, which in enumerate(texts) if which == 1]
        if texts[first] == 1:
            found.add(row)
            inside = [at for at in context if offsets[at][1] > start and offsets[at][0] < start + len(text)]
            assert (inside[0] - first, last) in [(0, inside[-1]), (1, inside[-1])]  # A lone space may lead.
        else:
            assert first == last == item["attention_mask"].argmax()
            assert not (offsets[context[0]][1] < start and start + len(text) < offsets[context[-1]][0])
    assert len(found) == len(rows)


@pytest.mark.parametrize("count", [1, 3000], ids=["one row", "several chunks"])
def test_positions_are_true_where_the_library_shifts_its_offsets(count):
    context = "\x01\x01\x01" + "so " * 40 + "it is a cat"
    row = {"question": "Why?", "context": context, "answers": {"text": "it", "answer_start": context.index("it")}}
    collate = Collator(library_tokenizer("t5"), task=AnswerSpans("answers"))
    batch = lists(collate([row] * count))
    marked = zip(batch["input_ids"], batch["start_positions"], batch["end_positions"], strict=True)
    assert {collate.encoder.decode(ids[first : last + 1]) for ids, first, last in marked} == {"it"}


def test_positions_move_with_left_padding():
    answers = [{"text": "b", "answer_start": 2}, [{"text": "ab", "answer_start": 4}], {"text": [], "answer_start": []}]
    source = {"question": ["a"] * 3, "context": ["a b", "a a ab a", "a"], "answers": answers}
    dataset = TokenizingDataset(source, "wordlevel", task=AnswerSpans("answers"), padding_side="left")
    for batch in (batches(dataset)[0], dataset.collate([dict(item) for item in dataset])):
        assert lists(batch)["start_positions"] == lists(batch)["end_positions"] == [4, 3, 3]


@expects_loss
@pytest.mark.parametrize(
    ("answers", "message"),
    [
        ({"text": ["b"], "answer_start": [0]}, "at 0 its context has 'a'"),
        ({"text": ["é"], "answer_start": [2]}, "has no tokens"),
        ("b", "not like"),
        (None, "missing label"),
    ],
)
def test_bad_answers(answers, message):
    with pytest.raises(ValueError, match=message):
        Collator("bytelevel", task=AnswerSpans("a"))([{"question": "q", "context": "abé", "a": answers}])


def test_alignment_equals_the_library_for_pairs_and_windows():
    reference, pairs = library_tokenizer("roberta"), [("Why?", text) for text in PROSE]
    dataset = TokenizingDataset(pairs, reference, task=AnswerSpans(), max_length=16, padding="max_length")
    reference.enable_truncation(16, stride=4, strategy="only_second")
    reference.enable_padding(length=16)
    rows = [(n, row) for n, main in enumerate(reference.encode_batch(pairs)) for row in [main, *main.overflowing]]
    assert "start_positions" not in dataset[0]
    assert list(map(dataset.alignment, range(len(dataset)))) == [
        (number, row.word_ids, row.sequence_ids, row.offsets) for number, row in rows
    ]
    assert dataset.alignment(-1).row == len(pairs) - 1
    with pytest.raises(ValueError, match="no alignment"):
        TokenizingDataset(["a"], "wordlevel", task=CausalLM()).alignment(0)


def test_the_default_stride_yields_to_a_long_question():
    dataset = TokenizingDataset([("a " * 14, "b ab b")], "wordlevel", task=AnswerSpans(), max_length=16)
    assert [item["input_ids"][14:].tolist() for item in dataset] == [[6, 7], [7, 6]]
