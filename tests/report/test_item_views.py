"""An item and a slice draw themselves as a batch does."""

import pickle

import pytest
import torch

from tests.helpers.checks import lists
from tests.helpers.pages import Page
from tests.tasks.test_entry_points import ROWS, TASKS
from tokdata import CausalLM, MaskedLM, Preference, TokenizingDataset, TokenizingStream, mix

OPTIONS = {name: options for name, (options, *_) in TASKS.items() if name != "masked"} | {
    "no task": {"text": "text"},
    "labelled pairs": {"text": "text", "pair": "answer", "labels": "key", "classes": ["A", "B"]},
    "preference": {"text": "text", "task": Preference("answer", "context")},
}
TEXTS = [row["text"] for row in ROWS]


def drawn(thing):
    """Each line's name and chips, less the pads, which an item does not get from its neighbours."""
    page = Page(thing)
    chips = [chip for chip in page.chips if "pad" not in chip[0]]
    assert chips
    return page.names, chips


def assert_drawn_as_batches(dataset):
    assert drawn(dataset[1]) == drawn(dataset.collate(dataset[1:2]))
    expected = drawn(dataset.collate(dataset[:8]))
    assert drawn(dataset[:8]) == drawn(dataset[:9][:8]) == expected


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("name", OPTIONS)
def test_every_task(name, side):
    dataset = TokenizingDataset(ROWS, "bytelevel", padding_side=side, **OPTIONS[name])
    assert_drawn_as_batches(dataset)
    stream = TokenizingStream(ROWS, "bytelevel", padding_side=side, **OPTIONS[name])
    assert Page(next(iter(stream))).text == Page(pickle.loads(pickle.dumps(dataset[0]))).text


@pytest.mark.parametrize(
    "derive",
    [
        lambda data: data.pack(24),
        lambda data: data.blocks(24),
        lambda data: data.blocks(24, separate_documents=True),
        lambda data: mix([data, data], [1, 1]),
    ],
    ids=["packs", "blocks", "separate blocks", "mix"],
)
def test_packs_blocks_and_mixes(derive):
    assert_drawn_as_batches(derive(TokenizingDataset(TEXTS, "bytelevel", task=CausalLM())))
    stream = derive(TokenizingStream(TEXTS, "bytelevel", task=CausalLM()))
    item = next(iter(stream))
    assert drawn(item) == drawn(stream.collate([item]))


def test_a_pack_shows_its_boundaries_and_its_pads():
    page = Page(TokenizingDataset(["a b", "ab a", "b b"], "wordlevel").pack(12)[0])
    assert (page.names, len(page.of_kind("boundary")), page.of_kind("pad")) == (["3 docs"], 2, ["<pad>/×6"])


def test_only_fixed_masks_show_and_drawing_does_not_change_the_next_ones():
    seen, unseen = (TokenizingDataset(TEXTS, "bytelevel", task=MaskedLM(0.4, seed=0)) for _ in range(2))
    assert Page(seen[:8]).of_kind("masked") == Page(seen[0]).of_kind("masked") == []
    assert lists(seen.collate(seen[:8])) == lists(unseen.collate(unseen[:8]))
    assert_drawn_as_batches(fixed := seen.with_fixed_masks())
    assert Page(fixed[:8]).of_kind("masked")


def test_titles_and_a_long_slice_whose_items_are_not_all_made():
    dataset = TokenizingDataset(["a b"] * 500, "wordlevel", labels=[1] * 500)
    items = dataset[:]
    assert all(words in Page(items).text for words in ("500 items", "494 more rows", "468 not drawn"))
    assert items.untouched is not None
    assert Page(dataset[:0]).text.strip() == "0 items"
    assert "Item of input_ids, token_type_ids, attention_mask: 2; labels: scalar" in Page(dataset[0]).text


def test_each_item_of_a_joined_list_is_spelled_by_its_own_tokenizer():
    items = TokenizingDataset(["ab"], "wordlevel")[:] + TokenizingDataset(["ab"], "bytelevel")[:]
    assert [chip[1] for chip in Page(items).chips] == ["ab", "<s>", "a", "b", "</s>"]


def test_a_changed_item_is_drawn_as_it_now_is_or_left_to_plain_text():
    items = TokenizingDataset(["a b"], "wordlevel")[:]
    items[0]["input_ids"][0] = 7
    assert [chip[1] for chip in Page(items).chips] == ["ab", "b"]
    items[0]["input_ids"] = torch.tensor([5, 5, 5])
    assert items._repr_html_() is None
    del items[0]["input_ids"]
    assert items[0]._repr_html_() is None
