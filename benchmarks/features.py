"""Each feature as tokdata's options and as the usual way, on rows that are made from any texts."""

import sysconfig
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import torch
from transformers import AutoTokenizer, DataCollatorWithFlattening, DataCollatorWithPadding

from benchmarks import usual_tasks as usual
from benchmarks.cells import HUB
from tokdata import AnswerSpans, CausalLM, Chat, Completion, MaskedLM, Seq2Seq, WordLabels


@cache
def texts_of(kind, folder):
    if kind == "queries":
        return pd.read_csv(folder / "banking77_train.csv")["text"].sample(frac=1, random_state=0).tolist()
    if kind == "CJK":
        return pd.read_json(folder / "xquad_zh.jsonl", lines=True)["context"].unique().tolist()
    sources = [path.read_text(encoding="utf-8") for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))]
    if kind == "documents":
        return [source[:12_000] for source in sources if len(source) > 6000]
    return [part for source in sources for part in source.split("\n\n\n") if 100 < len(part) < 1500]


def _answered(text, other):
    word = next(word for word in [*text.split()[3:], text.strip()] if word.isprintable())[:8]
    return {"question": other[:40], "context": text, "answers": {"text": [word], "answer_start": [text.index(word)]}}


ROWS = {
    "text": lambda text, other: {"text": text},
    "pair": lambda text, other: {"text": text, "other": other},
    "label": lambda text, other: {"text": text, "label": len(other) % 2},
    "id": lambda text, other: {"text": text, "id": other[:8]},
    "answer": lambda text, other: {"question": text, "answer": other},
    "chat": lambda text, other: {
        "messages": [{"role": "user", "content": text}, {"role": "assistant", "content": other}]
    },
    "words": lambda text, other: {"words": text.split(), "tags": [len(word) % 3 for word in text.split()]},
    "span": _answered,
}


class Feature(NamedTuple):
    model: str
    row: str
    options: dict[str, Any]
    usual: Callable
    """From a tokenizer to a function for `map`, a collator, and the two as one call if there is such a call."""
    pack: int | None = None


def plain(tokenizer, columns=("text",), carried=None, **rules):
    call = partial(tokenizer, truncation=True, max_length=512, **rules)

    def encode(batch):
        rows = call(*(batch[name] for name in columns))
        rows.pop("overflow_to_sample_mapping", None)
        return {**rows, carried: batch[carried]} if carried else rows

    def direct(batch):
        tensors = call(*(batch[name] for name in columns), padding=True, return_tensors="pt")
        return tensors, torch.tensor(batch["label"]) if carried == "label" else batch.get(carried)

    def collate(rows):
        """Its collator cannot pad offsets or pass text through."""
        others = [[row.pop(name) for row in rows] for name in ("offset_mapping", "id") if name in rows[0]]
        if "return_offsets_mapping" in rules:
            others = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, others[0])), batch_first=True)
        return padder(rows), others

    padder = DataCollatorWithPadding(tokenizer)
    return encode, lambda rows: collate(list(map(dict, rows))), direct


def flattened(tokenizer):
    return usual.causal(tokenizer)[0], DataCollatorWithFlattening()


def _rule(**rules):
    return Feature("bert", "text", {"max_length": 512, **rules}, partial(plain, **rules))


CUT = {"max_length": 512}
FEATURES = {
    "plain": _rule(),
    "pairs": Feature("bert", "pair", CUT | {"pair": "other"}, partial(plain, columns=("text", "other"))),
    "windows": _rule(return_overflowing_tokens=True, stride=32),
    "offsets": _rule(return_offsets_mapping=True),
    "left padding": _rule(padding_side="left"),
    "labels": Feature("bert", "label", CUT | {"labels": "label"}, partial(plain, carried="label")),
    "kept columns": Feature("bert", "id", CUT | {"keep": "id"}, partial(plain, carried="id")),
    "CausalLM": Feature("gpt2", "text", CUT | {"task": CausalLM()}, usual.causal),
    "MaskedLM": Feature("bert", "text", CUT | {"task": MaskedLM()}, usual.masked),
    "Completion": Feature("smollm2", "answer", {"task": Completion("answer", "\n")}, usual.completion),
    "Chat": Feature("smollm2", "chat", {"task": Chat()}, usual.chat),
    "Seq2Seq": Feature("t5", "answer", {"task": Seq2Seq("answer")}, usual.seq2seq),
    "WordLabels": Feature("bert", "words", {"task": WordLabels("tags")}, usual.words),
    "AnswerSpans": Feature(
        "bert", "span", {"task": AnswerSpans("answers"), "max_length": 384, "stride": 128}, usual.answers
    ),
    "packing": Feature("gpt2", "text", CUT | {"task": CausalLM()}, flattened, pack=512),
}


@cache
def usual_tokenizer(model):
    tokenizer = AutoTokenizer.from_pretrained(HUB[model])
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return tokenizer
