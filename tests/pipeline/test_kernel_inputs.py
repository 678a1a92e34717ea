"""Kernels check no index, so each length and id that reaches one must have been checked on the way."""

import pickle

import numpy as np
import pyarrow as pa
import pytest
import torch
from tokenizers import processors

from tests.helpers.chats import chat
from tests.helpers.shapes import library_tokenizer
from tokdata import CausalLM, Chat, Collator, MaskedLM, TokenBatchSampler, TokenizingDataset

PLAIN = "{% for m in messages %}{{ m.content }}{{ eos_token }}{% endfor %}"


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"offset_mapping": np.full((2, 1), 7)}, r"pairs of integers: int64, shape \(2, 1\)"),
        ({"offset_mapping": np.full((2, 4), 7)}, r"shape \(2, 4\)"),
        ({"offset_mapping": [[], []]}, r"shape \(2, 0\)"),
        ({"offset_mapping": [0, 1]}, r"shape \(2,\)"),
        ({"offset_mapping": [[0, 1], [2]]}, "lists of unlike length"),
        ({"offset_mapping": [[0, 1]]}, "2 input_ids but 1 offset_mapping"),
        ({"offset_mapping": [[0, 1], [2, 2**32 + 3]]}, "row 0 holds 4294967299"),
        ({"input_ids": [[], []]}, r"input_ids of row 0 .* shape \(2, 0\)"),
        ({"input_ids": torch.zeros(10**6, 0, dtype=torch.int64)}, r"shape \(1000000, 0\)"),
        ({"input_ids": 5}, r"shape \(\)"),
        ({"attention_mask": [[], []]}, "attention_mask of row 0"),
        ({"start_positions": 2}, "2 input_ids, so its start_positions cannot be 2"),
        ({"end_positions": -1}, "end_positions cannot be -1"),
    ],
)
def test_a_stored_row_of_an_odd_shape_is_refused(inputs, message):
    row = {"input_ids": [5, 6]} | inputs
    with pytest.raises(ValueError, match=message):
        Collator("wordlevel")([row])
    if all(isinstance(value, list | int) for value in row.values()):
        with pytest.raises(ValueError, match=message):
            TokenizingDataset(pa.Table.from_pylist([row]), "wordlevel")


@pytest.mark.parametrize("empty", [[], [[]], torch.zeros(1, 0), np.zeros((0, 2)), torch.zeros(1, 0, 2)])
def test_an_empty_row_has_empty_offsets_in_any_form(empty):
    rows = [{"input_ids": [[]], "offset_mapping": empty}, {"input_ids": [5], "offset_mapping": [[[3, 4]]]}]
    batch = Collator("wordlevel")(rows)
    assert batch["input_ids"].tolist() == [[0], [5]]
    assert batch["offset_mapping"].tolist() == [[[0, 0]], [[3, 4]]]


@pytest.mark.parametrize("edges", [[0, 10**8, 2], [0, 2, 1, 2]])
def test_arrow_lists_that_reach_outside_their_values_are_refused(edges):
    ids = pa.ListArray.from_arrays(pa.array(edges, pa.int32()), pa.array([5, 6]))
    with pytest.raises(ValueError, match="column of input_ids is damaged"):
        TokenizingDataset({"input_ids": ids}, "wordlevel")


def over(matrix):
    """An Arrow column that shares the matrix's memory."""
    return pa.FixedSizeListArray.from_arrays(matrix.reshape(-1), matrix.shape[1])


@pytest.mark.parametrize("token", [10**9, -(10**9)])
def test_ids_that_change_later_never_index_a_table(token):
    ids = np.full((3, 4), 69)
    dataset = TokenizingDataset({"input_ids": over(ids)}, "bytelevel", task=MaskedLM())
    plain = TokenizingDataset({"input_ids": over(ids)}, "bytelevel")
    ids[2, 1] = token
    for use in (lambda: dataset.collate(dataset[1:]), plain.report):
        with pytest.raises(ValueError, match="Row 2 now holds input_ids outside"):
            use()


@pytest.mark.parametrize("new_mask", [[0, 0, 0, 1], [1, 1, 1, 1]])
def test_a_pack_refuses_a_stored_row_whose_mask_has_changed(new_mask):
    ids, mask = np.full((2, 4), 5), np.array([[1, 1, 0, 0], [1, 1, 1, 0]])
    packed = TokenizingDataset({"input_ids": over(ids), "attention_mask": over(mask)}, "wordlevel").pack(8)
    mask[1] = new_mask
    with pytest.raises(ValueError, match=f"Row 1 had 3 tokens when it was measured, and now has {sum(new_mask)}"):
        packed[0]


@pytest.mark.parametrize("overflow", ["split", "truncate"])
@pytest.mark.parametrize("length", [2, 8, 1000])
def test_a_pack_refuses_lengths_that_are_not_the_rows_own(length, overflow):
    dataset = TokenizingDataset(["a b a b a b a b a"], "wordlevel", task=CausalLM())
    dataset.lengths = np.array([length], np.int32)
    with pytest.raises(ValueError, match=f"had {length} tokens when it was measured, and now has 10"):
        dataset.pack(4, overflow)[0]


@pytest.mark.parametrize(("edited", "length"), [(chat("a", "b"), 4), (chat("a a a", "b"), 6), (chat("a"), 0)])
def test_a_conversation_that_is_edited_after_it_was_measured(no_held_items, edited, length):
    chats = [chat("a a", "b") for _ in range(4)]
    dataset = TokenizingDataset(chats, "wordlevel", task=Chat(), chat_template=PLAIN, on_missing="skip")
    batches, packed, halves = list(TokenBatchSampler(dataset, max_tokens=20)), dataset.pack(20), dataset.split(0.5)
    assert dataset.collate(dataset[batches[0]])["input_ids"].shape == (4, 5)
    chats[1][:] = edited
    uses = [
        lambda: dataset[batches[0]],
        lambda: packed[0],
        lambda: [half[:] for half in halves],
        lambda: pickle.loads(pickle.dumps(dataset))[1],
    ]
    for use in uses:
        with pytest.raises(ValueError, match=f"Row 1 had 5 tokens when it was measured, and now has {length}"):
            use()


def test_lengths_count_a_text_that_the_template_repeats():
    tokenizer = library_tokenizer("wordlevel")
    tokenizer.post_processor = processors.TemplateProcessing(single="$A $A", pair="$A $B")
    dataset = TokenizingDataset(["a b", "ab"], tokenizer)
    assert dataset.lengths.tolist() == [4, 2]
    assert [item["input_ids"].tolist() for item in dataset] == [tokenizer.encode(text).ids for text in ("a b", "ab")]
    assert dataset.pack(6)[0]["input_ids"].tolist() == [5, 6, 5, 6, 7, 7]


@pytest.mark.parametrize("option", ["batch_size", "max_tokens", "world_size"])
def test_a_state_with_impossible_options_is_refused(option):
    sampler = TokenBatchSampler(TokenizingDataset(["a", "a b"] * 8, "wordlevel"), max_tokens=4, by_length=True)
    next(iter(sampler))
    state = sampler.state_dict(1)
    state["done"][0][option] = -(10**9)

    def resume():
        sampler.load_state_dict(state)
        list(sampler)

    with pytest.raises(ValueError, match="damaged"):
        resume()
