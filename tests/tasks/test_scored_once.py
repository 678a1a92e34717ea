"""What causal tasks score under windows and left padding, and where "no answer" points."""

import json
import random
from dataclasses import dataclass
from itertools import pairwise

import pytest
from datasets import Dataset
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from tests.helpers.checks import batches, lists, real
from tokdata import (
    AnswerSpans,
    CausalLM,
    Chat,
    Collator,
    Completion,
    Encoder,
    MaskedLM,
    Output,
    Task,
    TaskSpec,
    TokenizingDataset,
    TokenizingStream,
    WordLabels,
)

SPECIAL = ["<pad>", "</s>", "<s>", "<lang>", "<cls>", "<mask>"]
WORDS = [f"w{number}" for number in range(200)]
CHAT_TEMPLATE = "{% for m in messages %}{{ m.content }} {% endfor %}"


def tokenizer(single="$A", pair="$A $B"):
    """Each word of a test's row is another token, so an id tells its place in the text."""
    made = Tokenizer(models.WordLevel({token: place for place, token in enumerate(SPECIAL + WORDS)}, "<pad>"))
    made.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    made.add_special_tokens(SPECIAL)
    made.post_processor = processors.TemplateProcessing(single, pair, [(t, i) for i, t in enumerate(SPECIAL)])
    return made


def words(start, end):
    return " ".join(WORDS[start:end])


@dataclass(frozen=True)
class OwnCompletion(Task):
    def spec(self, tools):
        return TaskSpec(columns={"answer": "answer"}, outputs=[Output(labels="tokens", template="opening")])

    def encode(self, rows, tools):
        return tools.join(tools.tokenize(rows), tools.tokenize(rows, "answer").scored())


def random_rows():
    rng, rows = random.Random(0), []
    for _ in range(25):
        edges = [0]
        for _ in range(4):
            edges.append(edges[-1] + rng.randint(2, 12))
        turns = [words(start, end) for start, end in pairwise(edges)]
        chat = [{"role": role, "content": turn} for role, turn in zip(["user", "assistant"] * 2, turns, strict=True)]
        rows.append({"text": turns[0], "answer": turns[1], "chat": chat})
    return rows


ROWS = random_rows()
TASKS = {
    "CausalLM": {"task": CausalLM(), "text": "text"},
    "Completion": {"task": Completion("answer"), "text": "text"},
    "Chat": {"task": Chat(), "text": "chat"},
    "own": {"task": OwnCompletion(), "text": "text"},
}


def predictions(batch):
    """For each row of a batch, the labels that a model's shift leaves. None may follow a pad."""
    is_scored = batch["labels"][:, 1:] != -100
    assert batch["attention_mask"][:, :-1][is_scored].all()
    assert (batch["labels"][:, 1:] == batch["input_ids"][:, 1:])[is_scored].all()
    return [labels[own].tolist() for labels, own in zip(batch["labels"][:, 1:], is_scored, strict=True)]


@pytest.mark.parametrize("name", TASKS)
@pytest.mark.parametrize("template", ["$A", "<s> $A", "$A </s>", "<s> <lang> $A </s>"])
@pytest.mark.parametrize("side", ["left", "right"])
def test_windows_score_what_the_whole_row_does(name, template, side):
    encoder = Encoder(tokenizer(template), chat_template=CHAT_TEMPLATE, padding_side=side)
    whole = predictions(Collator(encoder, **TASKS[name])(ROWS))
    for stride in (1, 2, 4):
        windows = {"max_length": 8, "stride": stride, "return_overflowing_tokens": True, "truncation_side": side}
        batch = Collator(encoder, **TASKS[name], **windows)(ROWS)
        found = [[] for _ in ROWS]
        for row, scored in zip(batch.extras["source_row"].tolist(), predictions(batch), strict=True):
            assert scored or name == "own"
            found[row] += scored
        assert list(map(sorted, found)) == list(map(sorted, whole))


@pytest.mark.parametrize(
    ("side", "labels"),
    [
        ("right", [[2, 6, 7, 8, -100], [-100, -100, -100, 9, 1]]),
        ("left", [[-100, -100, -100, 9, 1], [2, 6, 7, 8, -100]]),
    ],
)
def test_a_token_is_scored_where_it_has_the_most_context(side, labels):
    windows = {"max_length": 5, "stride": 2, "return_overflowing_tokens": True, "truncation_side": side}
    assert lists(Collator(tokenizer("<s> $A </s>"), task=CausalLM(), **windows)([words(0, 4)]))["labels"] == labels


def test_a_turn_that_ends_in_the_overlap_leaves_no_window_without_a_label():
    turns = [("user", words(0, 2)), ("assistant", words(2, 6)), ("user", words(6, 8))]
    chat = [{"role": role, "content": content} for role, content in turns]
    windows = {"max_length": 6, "stride": 3, "return_overflowing_tokens": True}
    batch = Collator(tokenizer(), task=Chat(), chat_template=CHAT_TEMPLATE, **windows)([chat])
    assert predictions(batch) == [[8, 9, 10], [11]]


@pytest.mark.parametrize("name", TASKS)
@pytest.mark.parametrize("padding", ["longest", "max_length"])
def test_every_entry_point_gives_the_same_labels(name, padding):
    options = TASKS[name]
    rules = {"max_length": 8, "stride": 3, "return_overflowing_tokens": True, "padding": padding}
    encoder = Encoder(tokenizer(), chat_template=CHAT_TEMPLATE, padding_side="left", **rules)
    expected = Collator(encoder, **options)(ROWS)
    dataset, stream = TokenizingDataset(ROWS, encoder, **options), TokenizingStream(ROWS, encoder, **options)
    mapped = Dataset.from_list(ROWS).map(encoder.mapper(**options), batched=True, remove_columns=list(ROWS[0]))
    stored = TokenizingDataset(mapped, encoder, task=options["task"])
    items = [dataset[place] for place in range(len(dataset))]
    assert list(map(lists, items)) == list(map(lists, dataset[:]))
    for batch in [
        *batches(dataset, 999), *batches(stream, 999), *batches(stored, 999), dataset.collate(items),
        Collator(encoder)(list(mapped)),
    ]:  # fmt: skip
        assert predictions(batch) == predictions(expected)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("labels", [{}, {"labels": [-100, 6, 7]}])
def test_rows_stored_with_pads_on_the_left(side, labels):
    row = {"input_ids": [0, 6, 7], "attention_mask": [0, 1, 1], **labels}
    assert lists(Collator(tokenizer(), task=CausalLM(), padding_side=side)([row]))["labels"] == [[-100, -100, 7]]


def test_windows_that_are_longer_than_a_pack_are_split():
    windows = {"max_length": 6, "stride": 2, "return_overflowing_tokens": True}
    packed = TokenizingDataset([words(0, 9)], tokenizer(), task=CausalLM(), **windows).pack(4)
    assert sum(int((pack["input_ids"] > 0).sum()) for pack in packed) == 12


def test_a_shuffle_buffer_of_windows_ends_where_saved_states_expect():
    """The first release counted a byte for each of these ids, one for each label, and 128 for each item."""
    windows = {"max_length": 6, "stride": 2, "return_overflowing_tokens": True}
    block = TokenizingDataset([words(0, 9)], tokenizer(), task=CausalLM(), **windows).__getitems__([0, 1]).untouched
    assert block.compact().narrowed().byte_count() == 2 * 12 + 2 * 128


def test_tags_and_masks_keep_their_labels_in_every_window():
    rules = {"max_length": 3, "stride": 1, "return_overflowing_tokens": True, "padding_side": "left"}
    tagged = Collator(tokenizer(), task=WordLabels("tags"), **rules)([{"words": WORDS[:4], "tags": [0, 1, 2, 3]}])
    assert real(tagged, "labels") == [[0, 1, 2], [2, 3]]
    assert real(Collator(tokenizer(), task=MaskedLM(1.0), **rules)([words(0, 4)]), "labels") == [[6, 7, 8], [8, 9]]


QUESTIONS = [
    {"question": "w0 <cls>", "context": words(1, 3), "answers": {"text": [], "answer_start": []}},
    {"question": "w0", "context": words(1, 9), "answers": {"text": ["w8"], "answer_start": [21]}},
]


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("padding", ["longest", "max_length"])
def test_no_answer_points_at_the_class_token(side, padding):
    config = tokenizer("$A </s> <cls>", "$A </s> $B </s> <cls>")
    encoder, task = Encoder(config, max_length=9, padding_side=side, padding=padding), AnswerSpans("answers")
    dataset = TokenizingDataset(QUESTIONS, encoder, task=task, stride=0)
    mapper = encoder.mapper(task=task, stride=0)
    mapped = Dataset.from_list(QUESTIONS).map(mapper, batched=True, remove_columns=list(QUESTIONS[0]))
    for batch in [*batches(dataset), dataset.collate(list(dataset)), Collator(encoder, task=task)(list(mapped))]:
        last_places = [row.nonzero().max().item() for row in batch["attention_mask"]]
        assert batch["start_positions"].tolist() == batch["end_positions"].tolist()
        assert batch["start_positions"].tolist() == [*last_places[:2], last_places[2] - 2]


@pytest.mark.parametrize(
    ("pair", "declared", "position"),
    [("$A </s> $B <lang>", "<lang>", 5), ("$A </s> $B <lang>", None, 0), ("$B </s> $A", None, 2), ("$A $B", "<s>", 0)],
)
def test_a_declared_class_token_and_templates_with_none(pair, declared, position, tmp_path):
    tokenizer(pair=pair).save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"cls_token": declared}))
    assert Collator(tmp_path, task=AnswerSpans("answers"))(QUESTIONS[:1])["start_positions"].tolist() == [position]
