"""MaskedLM."""

from itertools import groupby

import datasets
import pytest
import torch
from torch.utils.data import DataLoader

from tests.helpers.checks import batches, expects_loss, lists, real
from tests.helpers.shapes import library_tokenizer
from tokdata import Collator, Encoder, MaskedLM, TokenizingDataset

TEXT = "Unbelievably, the antidisestablishmentarians' tokenizers don't misbehave: naïve façades\nnotwithstanding."


def near(count, total, share):
    return abs(count - total * share) < 4.5 * (total * share * (1 - share)) ** 0.5


def test_the_rates():
    encoder = Encoder(library_tokenizer("bert"), return_special_tokens_mask=True)
    texts = [(TEXT[: 20 + number % 90], "a [SEP] b") for number in range(6000)]
    plain, masked = encoder(texts), Collator(encoder, task=MaskedLM(seed=0))(texts)
    ids, chosen = masked["input_ids"], masked["labels"] != -100
    ordinary = (plain["special_tokens_mask"] == 0) & (plain["input_ids"] != 102)
    assert not (chosen & ~ordinary).any()
    assert torch.equal(torch.where(chosen, masked["labels"], ids), plain["input_ids"])
    replaced = ids[chosen & (ids != 103) & (ids != plain["input_ids"])]
    assert near(chosen.sum(), ordinary.sum(), 0.15)
    assert near((ids == 103).sum(), chosen.sum(), 0.8)
    assert near(len(replaced), chosen.sum(), 0.1)
    assert near((replaced > 30522 // 2).sum(), len(replaced), 0.5)
    assert near((chosen[:, 1] & chosen[:, 2]).sum(), len(texts), 0.15**2)


def test_special_tokens_are_never_drawn():
    ids = Collator("bytelevel", task=MaskedLM(1.0, seed=0))(["a" * 50_000])["input_ids"][0, 1:-1]
    assert set(ids.tolist()) == set(range(4, Encoder("bytelevel").vocab_size))


@expects_loss
@pytest.mark.parametrize("shape", ["bert", "roberta", "modernbert", "xlmr", "albert", "t5", "llama3", "clip"])
def test_whole_words(shape):
    reference = library_tokenizer(shape)
    reference.add_special_tokens(["<m>"])
    row = reference.encode(TEXT)
    collate = Collator(reference, task=MaskedLM(0.3, whole_word=True, seed=0), mask_token="<m>")
    chosen = collate([TEXT] * 2000)["labels"] != -100
    usable = chosen.any(0).tolist()
    # Tokens that always go together are one word.
    together = [list(run) for _, run in groupby(range(len(row)), lambda at: chosen[:, at].tolist())]
    together = [run for run in together if usable[run[0]]]
    spelt = [TEXT[row.offsets[run[0]][0] : row.offsets[run[-1]][1]].strip() for run in together]
    assert {"the", "tokenizers", "façades"} <= set(spelt)
    assert any(word.startswith("antidisestablishmentarians") for word in spelt)
    assert not any(" " in word for word in spelt)
    assert near(chosen[:, [run[0] for run in together]].sum(), 2000 * len(together), 0.3)


def test_whole_words_under_byte_fallback():
    collate = Collator(library_tokenizer("llama2"), task=MaskedLM(0.5, whole_word=True, seed=0), mask_token="<unk>")
    assert {text.strip() for text in collate.encoder.decode(collate(["Q☃Q Ж"] * 50)["labels"])} == {
        "",
        "Q☃Q",
        "Ж",
        "Q☃Q Ж",
    }


def test_whole_words_without_spaces_keep_characters_whole():
    encoder = Encoder(library_tokenizer("roberta"))
    labels = Collator(encoder, task=MaskedLM(0.5, whole_word=True, seed=0))(["中文没有空格"] * 50)["labels"]
    assert all(set(text) <= set("中文没有空格") for text in encoder.decode(labels))
    assert len(set(encoder.decode(labels))) > 10


@pytest.mark.parametrize("seed", [None, 7])
@pytest.mark.parametrize("options", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}])
def test_masks_are_fresh_and_repeat_under_the_seed(seed, options):
    def run(torch_seed):
        torch.manual_seed(torch_seed)
        dataset = TokenizingDataset(["abcdefgh" * 9] * 4, "bytelevel", task=MaskedLM(seed=seed))
        loader = DataLoader(dataset, collate_fn=dataset.collate, **options)
        return [str(batch["labels"].tolist()) for _ in range(2) for batch in loader]

    masks = run(0)
    assert len(set(masks)) == 8
    assert run(0) == masks
    assert (run(1) == masks) == (seed is not None)


def test_map_does_not_freeze_the_masks():
    encoder, task = Encoder("bytelevel"), MaskedLM(0.5)
    mapped = datasets.Dataset.from_dict({"text": ["abcdefgh" * 9]}).map(encoder.mapper(task=task), batched=True)
    assert "labels" not in mapped.column_names
    assert mapped[0]["input_ids"] == encoder("abcdefgh" * 9)["input_ids"][0].tolist()
    dataset = TokenizingDataset(mapped, encoder, task=task)
    assert lists(batches(dataset)[0]) != lists(batches(dataset)[0])
    with pytest.raises(ValueError, match="may be masked already"):
        Collator(encoder, task=task)([{"input_ids": [5], "labels": [5]}])


def test_rows_stripped_to_their_ids_are_masked_alike():
    def make():
        options = {"padding": "max_length", "max_length": 40, "padding_side": "left"}
        return TokenizingDataset(["abcdefgh" * 3], "bytelevel", task=MaskedLM(0.5, seed=0), **options)

    dataset = make()
    stripped = dataset.collate([{"input_ids": dataset[0]["input_ids"]}])
    assert lists(stripped) == {name: lists(batches(make())[0])[name] for name in ("input_ids", "labels")}


def test_a_missing_mask_token_and_a_bad_probability():
    with pytest.raises(ValueError, match="mask_token="):
        Collator("smiles", task=MaskedLM())
    assert 1 in Collator("smiles", task=MaskedLM(1.0, seed=0), mask_token="[UNK]")(["C" * 20])["input_ids"]
    with pytest.raises(ValueError, match="probability"):
        MaskedLM(15)


def test_a_small_batch_always_has_something_to_score():
    collate = Collator("bytelevel", task=MaskedLM(seed=0))
    assert all(collate(["a"])["labels"][0, 1] == 69 for _ in range(50))
    assert collate([""])["labels"].tolist() == [[-100, -100]]


@pytest.mark.parametrize("shares_collator", [False, True])
def test_a_validation_pass_does_not_change_the_training_masks(shares_collator):
    def training_masks(validates):
        train, valid = TokenizingDataset(["abcdefgh" * 9] * 20, "bytelevel", task=MaskedLM(seed=0)).split(0.8)
        if validates:
            list(DataLoader(valid, collate_fn=(train if shares_collator else valid).collate))
        return list(map(lists, batches(train)))

    assert training_masks(True) == training_masks(False)


@pytest.mark.parametrize("side", ["left", "right"])
def test_fixed_masks_are_the_same_in_every_pass_batch_and_collator(side):
    texts = ["abcdefgh"[number % 5 :] * (1 + number) for number in range(30)]
    train = TokenizingDataset(texts, "bytelevel", task=MaskedLM(), padding_side=side)
    valid = train.with_fixed_masks()
    expected = [item["labels"].tolist() for item in valid]
    assert 0.1 < sum(label != -100 for row in expected for label in row) / sum(map(len, texts)) < 0.2
    collated = [
        batches(valid), batches(valid, 4, num_workers=2), [train.collate([dict(item) for item in valid])],
        [valid.collate(list(valid))], [Collator("bytelevel", task=MaskedLM(fixed=True))(texts)],
    ]  # fmt: skip
    for own in collated:
        assert [row for batch in own for row in real(batch, "labels")] == expected
        assert [row for batch in own for row in real(batch)] == [item["input_ids"].tolist() for item in valid]
    assert lists(batches(train)[0]) != lists(batches(train)[0])
    with pytest.raises(ValueError, match="task=MaskedLM"):
        TokenizingDataset(texts, "bytelevel").with_fixed_masks()
