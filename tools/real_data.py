"""The tasks on public data: python -m tools.real_data DATA

DATA holds xquad_en.jsonl, xquad_zh.jsonl, ewt_dev.jsonl and gsm8k_test.jsonl.
"""

import json
import sys
from pathlib import Path

from transformers import AutoTokenizer

from tests.helpers.chats import STYLES, chat, chat_tokenizer
from tests.helpers.checks import batches, real
from tests.helpers.shapes import HUB, library_tokenizer
from tokdata import AnswerSpans, Chat, Completion, TokenizingDataset, WordLabels

ENCODERS = ("bert", "mbert", "roberta", "xlmr")


def rows_of(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def xquad(path, name):
    rows, found, wider = rows_of(path), set(), 0
    dataset = TokenizingDataset(path, HUB[name], task=AnswerSpans("answers"), max_length=384, stride=128)
    for index, item in enumerate(dataset):
        row, _, texts, offsets = dataset.alignment(index)
        first, last = int(item["start_positions"]), int(item["end_positions"])
        if first:
            text, start = (rows[row]["answers"][key][0] for key in ("text", "answer_start"))
            start, end = start + len(text) - len(text.lstrip()), start + len(text.rstrip())
            assert texts[first] == texts[last] == 1
            assert offsets[first][0] <= start < end <= offsets[last][1], (row, text)
            wider += offsets[first][1] <= start or offsets[last][0] >= end
            found.add(row)
    assert len(found) == len(rows)
    print(f"{path.name}, {name}: {len(rows):,} answers covered in {len(dataset):,} windows; {wider} with a lone space")


def ewt(path, name):
    rows, reference = rows_of(path), library_tokenizer(name)
    classes = sorted({tag for row in rows for tag in row["upos"]})
    if name == "roberta":
        reference.pre_tokenizer.add_prefix_space = True
    (batch,) = batches(TokenizingDataset(path, HUB[name], task=WordLabels("upos"), classes=classes), len(rows))
    for row, ids, labels in zip(rows, real(batch), real(batch, "labels"), strict=True):
        encoding = reference.encode(row["words"], is_pretokenized=True)
        words = zip(encoding.word_ids, [None, *encoding.word_ids], strict=False)
        expected = [-100 if word in (None, last) else classes.index(row["upos"][word]) for word, last in words]
        assert (ids, labels) == (encoding.ids, expected), row
    print(f"{path.name}, {name}: {len(rows):,} rows equal")


def gsm8k(path, name, tokenizer, end_of_turn):
    rows = rows_of(path)
    datasets = {tokenizer.eos_token: TokenizingDataset(path, tokenizer, task=Completion("answer", "\n"))}.items()
    if end_of_turn:
        chats = [chat(row["question"], row["answer"]) for row in rows]
        datasets = [*datasets, (end_of_turn, TokenizingDataset(chats, tokenizer, task=Chat()))]
    for end, dataset in datasets:
        (batch,) = batches(dataset, len(rows))
        for row, scored in zip(rows, dataset.encoder.decode(batch["labels"], skip_special_tokens=False), strict=True):
            # The small SentencePiece tokenizers' decoder keeps the space that opens a text.
            assert (scored.removeprefix(" ") if name == "mistral" else scored) == row["answer"] + end, scored
    if end_of_turn:
        assert real(batch) == tokenizer.apply_chat_template(chats, return_dict=False)
    print(f"{path.name}, {name}: {len(rows):,} completions{' and chats' * bool(end_of_turn)} decode to their answers")


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    for name in ENCODERS:
        xquad(folder / "xquad_en.jsonl", name)
        xquad(folder / "xquad_zh.jsonl", name)
        ewt(folder / "ewt_dev.jsonl", name)
    for name, end in [("gpt2", None), ("smollm2", "<|im_end|>")]:
        gsm8k(folder / "gsm8k_test.jsonl", name, AutoTokenizer.from_pretrained(HUB[name]), end)
    for style in STYLES:
        gsm8k(folder / "gsm8k_test.jsonl", style, *chat_tokenizer(style))
