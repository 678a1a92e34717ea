"""What encoder-decoder models need beyond their labels: the target's language, and the decoder's input."""

import pytest
import transformers
from transformers import AutoConfig, AutoModelForSeq2SeqLM, AutoTokenizer, DataCollatorForSeq2Seq

from tests.helpers.checks import lists
from tests.helpers.shapes import HUB
from tokdata import Collator, Encoder, Seq2Seq, TokenizingDataset

ROWS = {"text": ["ab", "b"], "target": ["b", "abab"]}
SMALL = {
    "d_model": 8, "encoder_layers": 1, "decoder_layers": 1, "encoder_attention_heads": 1, "decoder_attention_heads": 1,
    "encoder_ffn_dim": 8, "decoder_ffn_dim": 8, "num_layers": 1, "num_decoder_layers": 1, "d_ff": 8,
}  # fmt: skip
PIECES = ["<s>", "<pad>", "</s>", "<unk>", "▁", "a", "b"]


def translator(kind, **options):
    """A small tokenizer of a real class, and its two languages."""
    if kind == "Nllb":
        options = {"src_lang": "deu_Latn", "tgt_lang": "fra_Latn"} | options
        return transformers.NllbTokenizer(vocab={piece: n for n, piece in enumerate(PIECES)}, merges=[], **options)
    options = {"src_lang": "de_DE", "tgt_lang": "fr_XX"} | options
    return getattr(transformers, f"{kind}Tokenizer")(vocab=[(piece, 0.0) for piece in PIECES], **options)


def theirs(tokenizer, model=None):
    rows = [tokenizer(text, text_target=target) for text, target in zip(*ROWS.values(), strict=True)]
    return lists(DataCollatorForSeq2Seq(tokenizer, model=model)(rows))


def ours(tokenizer, task=None, **rules):
    dataset = TokenizingDataset(ROWS, tokenizer, task=task or Seq2Seq("target"), **rules)
    batch = lists(dataset.collate(dataset[:]))
    assert lists(dataset.collate([dict(item) for item in dataset])) == batch  # As `Trainer` hands them over.
    return batch


@pytest.mark.parametrize(
    ("kind", "options"), [("Nllb", {}), ("Nllb", {"legacy_behaviour": True}), ("MBart50", {}), ("MBart", {})]
)
def test_the_target_gets_its_own_language(kind, options, tmp_path):
    tokenizer = translator(kind, **options)
    expected = theirs(tokenizer)
    tokenizer.save_pretrained(tmp_path / "theirs")
    Encoder(tokenizer).save_pretrained(tmp_path / "ours")
    assert ours(tokenizer) == ours(tmp_path / "theirs") == ours(tmp_path / "ours") == expected
    assert theirs(AutoTokenizer.from_pretrained(tmp_path / "ours")) == expected

    backwards = {"src_lang": tokenizer.tgt_lang, "tgt_lang": tokenizer.src_lang}
    expected = theirs(translator(kind, **options, **backwards))
    assert ours(tmp_path / "theirs", **backwards) == ours(Encoder(tokenizer), **backwards) == expected
    Encoder(tokenizer, **backwards).save_pretrained(tmp_path / "ours")
    assert ours(tmp_path / "ours") == theirs(AutoTokenizer.from_pretrained(tmp_path / "ours")) == expected


def test_a_language_must_be_named_and_known():
    with pytest.raises(ValueError, match="Pass tgt_lang="):
        ours(translator("Nllb", tgt_lang=None))
    with pytest.raises(ValueError, match="Did you mean 'fra_Latn'"):
        Encoder(translator("Nllb"), tgt_lang="fra_latn")
    with pytest.raises(ValueError, match="are for NLLB and mBART"):
        Encoder("smiles", src_lang="en_XX")


@pytest.mark.parametrize("shape", ["bart", "t5"])
def test_the_decoders_input_is_that_of_the_usual_collator(shape):
    model = AutoModelForSeq2SeqLM.from_config(AutoConfig.from_pretrained(HUB[shape], **SMALL))
    expected = theirs(AutoTokenizer.from_pretrained(HUB[shape]), model)
    assert "decoder_input_ids" in expected
    assert ours(HUB[shape]) == expected
    stored = Encoder(HUB[shape]).mapper(task=Seq2Seq("target"))(ROWS)
    rows = [{name: values[row] for name, values in stored.items()} for row in range(2)]
    assert lists(Collator(HUB[shape], task=Seq2Seq("target"))(rows)) == expected


@pytest.mark.parametrize("kind", ["MBart", "MBart50"])
def test_mbarts_decoder_starts_from_the_last_label(kind, tmp_path):
    tokenizer = translator(kind)
    model = AutoModelForSeq2SeqLM.from_config(AutoConfig.for_model("mbart", vocab_size=len(tokenizer), **SMALL))
    tokenizer.save_pretrained(tmp_path)
    model.config.save_pretrained(tmp_path)
    assert ours(tmp_path) == ours(tokenizer, Seq2Seq("target", decoder_start="last_label")) == theirs(tokenizer, model)


def train(tokenizer, task, folder, **options):
    dataset = TokenizingDataset(ROWS, tokenizer, task=task)
    model = AutoModelForSeq2SeqLM.from_config(AutoConfig.for_model("bart", decoder_start_token_id=2, **SMALL))
    arguments = transformers.Seq2SeqTrainingArguments(folder, max_steps=1, use_cpu=True, save_strategy="no", **options)
    return transformers.Seq2SeqTrainer(model, arguments, train_dataset=dataset, data_collator=dataset.collate).train()


def test_trainer_is_never_given_a_wrong_decoder_input_or_none_where_it_needs_one(tmp_path):
    assert train("bytelevel", Seq2Seq("target"), tmp_path, label_smoothing_factor=0).global_step == 1
    with pytest.raises(ValueError, match=r"label smoothing.*decoder_start=2"):
        train("bytelevel", Seq2Seq("target"), tmp_path, label_smoothing_factor=0.1)
    assert train("bytelevel", Seq2Seq("target", decoder_start=2), tmp_path, label_smoothing_factor=0.1).global_step == 1
    with pytest.raises(ValueError, match=r"starts from another token.*decoder_start=2"):
        train(HUB["t5"], Seq2Seq("target"), tmp_path)
