"""What is timed: each cell is a config and a corpus."""

import json
import random
from pathlib import Path

import pyarrow.csv
import pyarrow.ipc
import pyarrow.parquet

CACHE = Path.home() / ".cache" / "tokdata-benchmarks"
HUB = {
    "bert": "google-bert/bert-base-uncased",
    "mbert": "google-bert/bert-base-multilingual-cased",
    "gpt2": "openai-community/gpt2",
    "roberta": "FacebookAI/roberta-base",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "modernbert": "answerdotai/ModernBERT-base",
    "t5": "google-t5/t5-small",
    "xlmr": "FacebookAI/xlm-roberta-base",
    "llama3": "HuggingFaceTB/SmolLM3-3B",  # Llama 3's vocabulary and pattern, in a repository without a gate.
}
LARGE, LARGE_CUT_AT = ("code", "prose"), 512
SUITES = {
    "large": [(config, data) for data in LARGE for config in ("gpt2", "smollm2", "llama3", "bert", "xlmr")],
    "small": [
        ("smiles", "hiv"), ("bytelevel", "english"), ("wordlevel", "generated"),
        ("bert", "english"), ("gpt2", "english"), ("gpt2", "multilingual"),
    ],
    "models": [(config, data) for config in [*HUB, "llama2"] for data in ("english", "multilingual")],
    "regex": [("atoms", "hiv")],
    "library": [("unlisted", "english")],
}  # fmt: skip
LEADING_PEERS = {
    "gpt2": ["fastokens", "gigatoken"],
    "llama3": ["fastokens", "gigatoken"],
    "smollm2": ["tokenizers 1.x"],
    "bert": ["nanotoken"],
    "xlmr": ["tokie"],
    "smiles": ["tokie"],
    "bytelevel": ["tokenizers 1.x"],
    "wordlevel": ["tokenizers 1.x"],
}
"""Those that win a run of all the peers. `--brief` runs only these."""
NAMES = {"gpt2": "GPT-2", "llama3": "Llama 3", "smollm2": "SmolLM2", "bert": "BERT", "xlmr": "XLM-R", "t5": "T5"}


def arrow_path(name, folder):
    return folder / f"{name}.arrow"


def corpus(name, folder):
    if name in LARGE:
        return pyarrow.ipc.open_file(arrow_path(name, folder)).read_all()["text"].to_pylist()
    if name == "hiv":
        return pyarrow.csv.read_csv(folder / "hiv.csv")["smiles"].to_pylist()
    if name == "generated":
        rng = random.Random(0)
        words, weights = ["a", "b", "ab", "abab", "ba"], [10, 10, 10, 1, 1]
        return [" ".join(rng.choices(words, weights, k=rng.randint(5, 60))) for _ in range(100_000)]
    return pyarrow.parquet.read_table(folder / f"{name}.parquet")["text"].to_pylist()


def config_path(name, folder):
    from huggingface_hub import hf_hub_download

    from tokdata.config.locate import BUNDLED

    if name in HUB:
        return hf_hub_download(HUB[name], "tokenizer.json")
    if name in BUNDLED:
        return BUNDLED[name]
    path = CACHE / f"{name}.json"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text({"atoms": atoms, "llama2": llama2, "unlisted": unlisted}[name](folder), encoding="utf-8")
    return path


def atoms(folder):
    """A token for each atom, bond and bracket, by the regex that most SMILES tokenizers use."""
    from tokenizers import Regex, Tokenizer, models, pre_tokenizers, processors, trainers

    atom = r"(\[[^\]]+]|Br?|Cl?|N|O|S|P|F|I|b|c|n|o|s|p|\(|\)|\.|=|#|-|\+|\\|\/|:|~|@|\?|>>?|\*|\$|\%[0-9]{2}|[0-9])"
    tokenizer = Tokenizer(models.WordLevel(unk_token="<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(atom), "isolated")
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A </s>", None, [("<s>", 1), ("</s>", 2)])
    trainer = trainers.WordLevelTrainer(special_tokens=["<pad>", "<s>", "</s>", "<unk>"], show_progress=False)
    tokenizer.train_from_iterator(corpus("hiv", folder), trainer)
    return tokenizer.to_str()


def unlisted(folder):
    """BERT with a pre-tokenizer that has no kernel, so that whole rows go through the library."""
    config = json.loads(Path(config_path("bert", folder)).read_bytes())
    steps = [config["pre_tokenizer"], {"type": "UnicodeScripts"}]
    return json.dumps(config | {"pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}})


def llama2(folder):
    """Llama 2's shape and size: trained on words and single digits, and then run with no splitting."""
    from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    words = Regex(r"▁?[\p{L}\p{M}]+|\p{N}|▁?[^▁\s\p{L}\p{N}]+|▁+(?![^▁])|.")
    tokenizer.pre_tokenizer = pre_tokenizers.Split(words, "isolated")
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", "<s> $A <s>:1 $B:1", [("<s>", 1)])
    tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    specials = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    limits = {"vocab_size": 32_000, "limit_alphabet": 2_000, "max_token_length": 16}
    texts = corpus("english", folder) + corpus("multilingual", folder)[::8]
    tokenizer.train_from_iterator(texts, trainers.BpeTrainer(special_tokens=specials, show_progress=False, **limits))
    config = json.loads(tokenizer.to_str())
    return json.dumps(config | {"pre_tokenizer": None, "added_tokens": config["added_tokens"][:3]})
