"""The shapes of config that users bring: real ones from the Hub, and small ones trained here."""

import json
import random
from functools import cache
from pathlib import Path

from huggingface_hub import hf_hub_download
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, processors, trainers
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre

from tests.helpers.text import PROSE, random_text
from tokdata.config.locate import BUNDLED

HUB = {
    "bert": "google-bert/bert-base-uncased",
    "bert-cased": "google-bert/bert-base-cased",
    "mbert": "google-bert/bert-base-multilingual-cased",
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "mpnet": "sentence-transformers/all-mpnet-base-v2",
    "roberta": "FacebookAI/roberta-base",
    "gpt2": "openai-community/gpt2",
    "bart": "facebook/bart-large-cnn",
    "whisper": "openai/whisper-tiny",
    "t5": "google-t5/t5-small",
    "xlmr": "FacebookAI/xlm-roberta-base",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "modernbert": "answerdotai/ModernBERT-base",
}

CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
LLAMA3 = CONTRACTIONS + r"|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
QWEN = LLAMA3.replace("{1,3}", "")
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
GPT4O = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{UPPER}*{LOWER}+{CONTRACTIONS}?|[^\r\n\p{{L}}\p{{N}}]?{UPPER}+{LOWER}*{CONTRACTIONS}?"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
DEEPSEEK = [
    r"\p{N}{1,3}",
    "[一-龥\u3040-ゟ゠-ヿ]+",
    "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+"
    "| ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+",
]
CLIP = r"<\|startoftext\|>|<\|endoftext\|>|'s|'t|'re|'ve|'m|'ll|'d|[\p{L}]+|[\p{N}]|[^\s\p{L}\p{N}]+"
TEKKEN = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{UPPER}*{LOWER}+|[^\r\n\p{{L}}\p{{N}}]?{UPPER}+{LOWER}*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
BLOOM = r" ?[^(\s|[.,!?…。，、।۔،])]+"
DEBERTA_SPACES = r"\s{2,}|[\n\r\t]"
ATOMS = r"(\[[^\]]+]|Br?|Cl?|N|O|S|P|F|I|b|c|n|o|s|p|\(|\)|\.|=|#|-|\+|\\|\/|:|~|@|\?|>>?|\*|\$|\%[0-9]{2}|[0-9])"
SPECIALS = ["<pad>", "<s>", "</s>", "<unk>"]
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]


@cache
def corpus():
    rng = random.Random(0)
    return [*PROSE * 8, *(random_text(rng, rare=0) for _ in range(1500))]


def template(single, pair):
    return processors.TemplateProcessing(single=single, pair=pair, special_tokens=[("<s>", 1), ("</s>", 2)])


def edited(tokenizer, change):
    config = json.loads(tokenizer.to_str())
    change(config)
    return Tokenizer.from_str(json.dumps(config))


def train(model, trainer, normalizer=None, splitter=None, size=2500, specials=SPECIALS, **options):
    tokenizer = Tokenizer(model)
    if normalizer:
        tokenizer.normalizer = normalizer
    if splitter:
        tokenizer.pre_tokenizer = splitter
    trainer = trainer(vocab_size=size, special_tokens=specials, show_progress=False, **options)
    tokenizer.train_from_iterator(corpus(), trainer)
    return tokenizer


@cache
def unsplit_byte_bpe():
    """Trained with no splitting, so its merges cross every boundary and a wrong cut changes the ids."""
    splitter = pre.ByteLevel(add_prefix_space=False, use_regex=False)
    alphabet = pre.ByteLevel.alphabet()
    return train(models.BPE(), trainers.BpeTrainer, None, splitter, 4000, initial_alphabet=alphabet).to_str()


def byte_bpe(*patterns, normalizer=None, ignore_merges=False, splitter=None):
    tokenizer = Tokenizer.from_str(unsplit_byte_bpe())
    steps = [pre.Split(Regex(pattern), "isolated") for pattern in patterns]
    tokenizer.pre_tokenizer = splitter or pre.Sequence([*steps, pre.ByteLevel(False, use_regex=False)])
    if normalizer:
        tokenizer.normalizer = normalizer
    tokenizer.post_processor = processors.ByteLevel(trim_offsets=False)
    tokenizer.decoder = decoders.ByteLevel()
    if not ignore_merges:
        return tokenizer

    def add_words_that_no_merge_makes(config):
        config["model"]["ignore_merges"] = True
        for word in ["ĠQuizzical", "zq", "ä¸Ńæĸĩ"]:
            config["model"]["vocab"].setdefault(word, len(config["model"]["vocab"]))

    return edited(tokenizer, add_words_that_no_merge_makes)


def llama3():
    tokenizer = byte_bpe(LLAMA3, ignore_merges=True)
    wrap = template("<s> $A", "<s> $A <s>:1 $B:1")
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(trim_offsets=False), wrap])
    return tokenizer


def sentencepiece_bpe(normalizer=None, splitter=None, byte_fallback=True):
    model = models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=byte_fallback)
    spaces = norm.Replace(" ", "▁")
    tokenizer = train(model, trainers.BpeTrainer, spaces, specials=SPECIALS + BYTES, limit_alphabet=150)

    def finish(config):
        config["added_tokens"] = config["added_tokens"][: len(SPECIALS)]
        config["normalizer"] = None

    tokenizer = edited(tokenizer, finish)
    if normalizer:
        tokenizer.normalizer = normalizer
    if splitter:
        tokenizer.pre_tokenizer = splitter
    tokenizer.post_processor = template("<s> $A", "<s> $A <s>:1 $B:1")
    tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    return tokenizer


def albert():
    steps = [norm.Replace("``", '"'), norm.Replace("''", '"'), norm.NFKD(), norm.StripAccents(), norm.Lowercase()]
    normalizer = norm.Sequence([*steps, norm.Replace(Regex(" {2,}"), " ")])
    splitter = pre.Sequence([pre.WhitespaceSplit(), pre.Metaspace()])
    tokenizer = train(models.Unigram(), trainers.UnigramTrainer, normalizer, splitter, 900, unk_token="<unk>")
    tokenizer.post_processor = template("<s> $A </s>", "<s> $A </s> $B:1 </s>:1")
    return tokenizer


def unigram_bytes():
    normalizer = norm.Sequence([norm.Nmt(), norm.NFKC(), norm.Strip(left=False), norm.Replace(Regex(" {2,}"), "▁")])
    tokenizer = train(models.Unigram(), trainers.UnigramTrainer, normalizer, pre.Metaspace(), 900, unk_token="<unk>")

    def add_bytes(config):
        config["model"]["byte_fallback"] = True
        config["model"]["vocab"] += [[token, -20.0] for token in BYTES[:0xF0]]

    return edited(tokenizer, add_bytes)


def clip():
    normalizer = norm.Sequence([norm.NFC(), norm.Replace(Regex(r"\s+"), " "), norm.Lowercase()])
    splitter = pre.Sequence([pre.Split(Regex(CLIP), "removed", invert=True), pre.ByteLevel(False)])
    model = models.BPE(unk_token="<unk>", end_of_word_suffix="</w>")
    options = {"end_of_word_suffix": "</w>", "initial_alphabet": pre.ByteLevel.alphabet()}
    tokenizer = train(model, trainers.BpeTrainer, normalizer, splitter, **options)
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 1), False, False)
    return tokenizer


def falcon():
    digits = [pre.Digits(), pre.Split(Regex("[0-9][0-9][0-9]"), "isolated")]
    return byte_bpe(splitter=pre.Sequence([pre.Punctuation("contiguous"), pre.ByteLevel(False), *digits]))


def deberta():
    normalizer = norm.Sequence([norm.Replace(Regex(DEBERTA_SPACES), " "), norm.NFC(), norm.Strip(left=False)])
    splitter = pre.Sequence([pre.Metaspace()])
    tokenizer = train(models.Unigram(), trainers.UnigramTrainer, normalizer, splitter, 900, unk_token="<unk>")
    tokenizer.post_processor = template("<s> $A </s>", "<s> $A </s> $B:1 </s>:1")
    return tokenizer


def atoms():
    splitter = pre.Split(Regex(ATOMS), "isolated")
    tokenizer = train(models.WordLevel(unk_token="<unk>"), trainers.WordLevelTrainer, None, splitter)
    tokenizer.post_processor = template("<s> $A </s>", "<s> $A </s> $B:1 </s>:1")
    return tokenizer


def with_added_tokens(tokenizer):
    tokenizer.add_special_tokens([AddedToken("<l>", lstrip=True), AddedToken("<r>", rstrip=True), "<raw>", "<ra"])
    tokenizer.add_tokens([
        AddedToken("word", single_word=True), AddedToken("New York"), AddedToken("É", normalized=False),
        AddedToken("<both>", lstrip=True, rstrip=True, single_word=True), AddedToken("中文"), AddedToken("raw><"),
    ])  # fmt: skip
    return tokenizer


def prefix_space():
    tokenizer = with_added_tokens(byte_bpe(splitter=pre.ByteLevel(add_prefix_space=True)))
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 1), True, True)
    return tokenizer


def wordpiece_added():
    model = models.WordPiece(unk_token="<unk>", max_input_chars_per_word=12)
    tokenizer = train(model, trainers.WordPieceTrainer, norm.BertNormalizer(), pre.BertPreTokenizer(), 1200)
    tokenizer.post_processor = processors.BertProcessing(("</s>", 2), ("<s>", 1))
    return with_added_tokens(tokenizer)


def vanishing():
    model = models.BPE(continuing_subword_prefix="##")
    options = {"continuing_subword_prefix": "##", "limit_alphabet": 60}
    splitter = pre.Sequence([pre.WhitespaceSplit(), pre.Punctuation(), pre.Digits()])
    return with_added_tokens(train(model, trainers.BpeTrainer, None, splitter, 800, **options))


def large_ids():
    filler = {f"filler{number}": number for number in range(70_000)}
    words = dict.fromkeys(SPECIALS + " ".join(PROSE).split())
    vocab = filler | {word: len(filler) + place for place, word in enumerate(words)}
    tokenizer = Tokenizer(models.WordLevel(vocab, unk_token="<unk>"))
    tokenizer.pre_tokenizer = pre.WhitespaceSplit()
    tokenizer.add_special_tokens(SPECIALS)
    return tokenizer


def stripped():
    tokenizer = library_tokenizer("smiles")
    tokenizer.normalizer = norm.Strip()
    tokenizer.add_tokens(["."])
    return tokenizer


def unlisted():
    model = models.BPE(unk_token="<unk>")
    return train(model, trainers.BpeTrainer, norm.NFD(), pre.UnicodeScripts(), 800, limit_alphabet=100)


BUILT = {
    "llama3": llama3,
    "qwen": lambda: byte_bpe(QWEN, normalizer=norm.NFC()),
    "gpt4o": lambda: byte_bpe(GPT4O, ignore_merges=True),
    "deepseek": lambda: byte_bpe(*DEEPSEEK, normalizer=norm.Sequence([])),
    "tekken": lambda: byte_bpe(TEKKEN, ignore_merges=True),
    "bloom": lambda: byte_bpe(BLOOM),
    "falcon": falcon,
    "deberta": deberta,
    "atoms": atoms,
    "llama2": lambda: sentencepiece_bpe(norm.Sequence([norm.Prepend("▁"), norm.Replace(" ", "▁")])),
    "mistral": lambda: sentencepiece_bpe(splitter=pre.Metaspace(prepend_scheme="first", split=False)),
    "gemma": lambda: sentencepiece_bpe(norm.Replace(" ", "▁"), pre.Split(" ", "merged_with_previous")),
    "fused-unknowns": lambda: sentencepiece_bpe(splitter=pre.Metaspace(split=False), byte_fallback=False),
    "albert": albert,
    "unigram-bytes": unigram_bytes,
    "clip": clip,
    "prefix-space": prefix_space,
    "wordpiece-added": wordpiece_added,
    "vanishing": vanishing,
    "large-ids": large_ids,
    "stripped": stripped,
    "unlisted": unlisted,
}
SHAPES = [*BUNDLED, *HUB, *BUILT]


@cache
def config_text(shape):
    if shape in BUILT:
        return BUILT[shape]().to_str()
    path = BUNDLED.get(shape) or hf_hub_download(HUB[shape], "tokenizer.json")
    return Path(path).read_text(encoding="utf-8")


def library_tokenizer(shape):
    """A fresh copy, which the caller may change."""
    return Tokenizer.from_str(config_text(shape))
