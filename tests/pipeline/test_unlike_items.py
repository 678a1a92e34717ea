"""A collator refuses items whose ids, labels or classes would mean something else beside its own."""

import pytest
from torch.utils.data import ConcatDataset, DataLoader
from transformers.trainer_utils import RemoveColumnsCollator

from tokdata import CausalLM, Collator, Completion, MaskedLM, TokenizingDataset, TokenizingStream

ROWS = {"text": ["ab"], "answer": ["a"], "reply": ["b"], "y": ["pos"]}


def data(tokenizer="bytelevel", pack=None, kind=TokenizingDataset, **options):
    made = kind(ROWS, tokenizer, **options)
    return made.pack(pack) if pack else made


UNLIKE = {
    "another tokenizer": ({}, {"tokenizer": "wordlevel"}),
    "other classes": ({"labels": "y", "classes": ["neg", "pos"]}, {"labels": "y", "classes": ["pos", "neg"]}),
    "another task.*MaskedLM": ({}, {"task": MaskedLM()}),
    "another task.*Completion": ({"task": CausalLM()}, {"task": Completion("answer")}),
    "another task.*0.5": ({"task": MaskedLM()}, {"task": MaskedLM(0.5)}),
    "Packs and unpacked": ({"task": CausalLM()}, {"task": CausalLM(), "pack": 8}),
}


@pytest.mark.parametrize("cause", UNLIKE)
@pytest.mark.parametrize("kind", [TokenizingDataset, TokenizingStream])
def test_unlike_items_are_refused_together_and_alone(cause, kind):
    first, second = (data(kind=kind, **options) for options in UNLIKE[cause])
    for own, other in [(first, second), (second, first)]:
        takes_the_other = cause == "Packs and unpacked" and own is second  # A packed collator pads unpacked rows.
        for rows in [[*own, *other]] if takes_the_other else [[*own, *other], list(other)]:
            with pytest.raises(ValueError, match=cause):
                own.collate(rows)


@pytest.mark.parametrize("cause", UNLIKE)
def test_they_are_refused_after_trainer_has_copied_them(cause):
    first, second = (data(**options) for options in UNLIKE[cause])
    collate = RemoveColumnsCollator(first.collate, ["input_ids", "labels", "position_ids"])
    for dataset in (ConcatDataset([first, second]), second):
        with pytest.raises(ValueError, match=cause):
            list(DataLoader(dataset, batch_size=2, collate_fn=collate))


def test_a_collator_of_the_users_takes_one_kind_of_item_at_a_time():
    collate, causal = Collator("bytelevel"), data(task=CausalLM())
    assert collate(list(causal))["labels"].tolist() == [causal[0]["labels"].tolist()]
    assert "labels" in Collator("bytelevel", task=MaskedLM())(list(data()))
    with pytest.raises(ValueError, match="another task"):
        collate([causal[0], data(task=Completion("answer"))[0]])
    with pytest.raises(ValueError, match="another tokenizer"):
        collate(list(data("wordlevel")))


def test_like_items_share_a_batch():
    first, second = data(task=Completion("answer")), data(task=Completion("reply"), max_length=9)
    assert first.collate([first[0], second[0]])["labels"].tolist() == [
        own[0]["labels"].tolist() for own in (first, second)
    ]
    labelled, unlabelled = data(labels="y", classes=["neg", "pos"]), data()
    assert labelled.collate(unlabelled[:])["input_ids"].tolist() == [[0, 69, 70, 2]]
