"""Each task from raw text to one pass of batches, beside the usual way: python -m benchmarks.tasks DATA"""

import json
import statistics
import sys
import warnings
from functools import partial
from itertools import groupby
from pathlib import Path

import datasets
from transformers import AutoTokenizer

from benchmarks import usual_tasks as usual
from benchmarks.cells import HUB, NAMES, corpus
from benchmarks.contenders import WARM_UP
from benchmarks.entry_points import one_pass, report, timed
from benchmarks.tables import print_header
from tokdata import (
    AnswerSpans,
    CausalLM,
    Chat,
    Completion,
    Contrastive,
    Encoder,
    MaskedLM,
    MultipleChoice,
    Preference,
    Seq2Seq,
    SpanLabels,
    TokenizingDataset,
    WordLabels,
)


def with_names_as_spans(row):
    """A sentence of a treebank as text, with a span for each run of proper nouns or of numbers."""
    spans, start = [], 0
    for tag, run in groupby(zip(row["words"], row["upos"], strict=True), key=lambda pair: pair[1]):
        end = start + len(" ".join(word for word, _ in run))
        if tag in ("PROPN", "NUM"):
            spans.append({"start": start, "end": end, "label": tag})
        start = end + 1
    return {"text": " ".join(row["words"]), "spans": spans}


def with_four_choices(questions):
    """Each question with its own answer among those of its neighbours."""
    answers = [row["answers"]["text"][0] for row in questions]
    rows = []
    for at, row in enumerate(questions):
        options = [answers[at - step] for step in (1, 2, 3)]
        options.insert(at % 4, answers[at])
        rows.append({"question": row["question"], "options": options, "label": at % 4})
    return rows


def with_rejected_answers(maths):
    """Each question with its own answer and its neighbour's, as texts and as conversations."""
    texts = [
        {"prompt": row["question"] + "\n", "chosen": row["answer"], "rejected": maths[at - 1]["answer"]}
        for at, row in enumerate(maths)
    ]
    roles = {"prompt": "user", "chosen": "assistant", "rejected": "assistant"}
    return texts, [{key: [{"role": role, "content": row[key]}] for key, role in roles.items()} for row in texts]


def cells(folder):
    def lines(name):
        return [json.loads(line) for line in (folder / f"{name}.jsonl").read_text(encoding="utf-8").splitlines()]

    english, maths, tagged = (
        [{"text": text} for text in corpus("english", folder)[:20_000]], lines("gsm8k_test"), lines("ewt_dev"),
    )  # fmt: skip
    tags = sorted({tag for row in tagged for tag in row["upos"]})
    tagged = [{"words": row["words"], "tags": list(map(tags.index, row["upos"]))} for row in tagged]
    roles = {"user": "question", "assistant": "answer"}
    chats = [{"messages": [{"role": role, "content": row[key]} for role, key in roles.items()]} for row in maths]
    windows = {"task": AnswerSpans("answers"), "max_length": 384, "stride": 128}
    entities = [with_names_as_spans(row) for row in lines("ewt_dev")]
    bio = ["O", "B-PROPN", "I-PROPN", "B-NUM", "I-NUM"]
    tagging = {"task": SpanLabels("spans"), "classes": bio}
    picking = {"task": MultipleChoice("options"), "labels": "label"}
    embedding = {"task": Contrastive("question", "answer"), "max_length": 256}
    text_pairs, chat_pairs = with_rejected_answers(maths)
    return [
        ("CausalLM", "gpt2", english, usual.causal, {"task": CausalLM(), "max_length": 512}),
        ("MaskedLM", "bert", english, usual.masked, {"task": MaskedLM(), "max_length": 512}),
        ("Completion", "smollm2", maths, usual.completion, {"task": Completion("answer", "\n")}),
        ("Chat", "smollm2", chats, usual.chat, {"task": Chat()}),
        ("Preference, texts", "smollm2", text_pairs, usual.preferred_texts, {"task": Preference()}),
        ("Preference, conversations", "smollm2", chat_pairs, usual.preferred_chats, {"task": Preference()}),
        ("Seq2Seq", "t5", maths, usual.seq2seq, {"task": Seq2Seq("answer")}),
        ("WordLabels", "bert", tagged, usual.words, {"task": WordLabels("tags")}),
        ("AnswerSpans, English", "bert", lines("xquad_en"), usual.answers, windows),
        ("AnswerSpans, Chinese", "xlmr", lines("xquad_zh"), usual.answers, windows),
        ("SpanLabels", "bert", entities, partial(usual.spans, classes=bio), tagging),
        ("MultipleChoice", "bert", with_four_choices(lines("xquad_en")), usual.choices, picking),
        ("Contrastive", "bert", maths, usual.contrastive, embedding),
    ]


def ours(raw, name, options):
    encoder = Encoder(HUB[name])  # With an empty piece table.
    # The tables for offsets are built once for a tokenizer, on first use. Like loading it, that is not timed.
    Encoder(encoder, return_offsets_mapping=True)(WARM_UP)
    opening, dataset = timed(lambda: TokenizingDataset(raw, encoder, **options))
    return opening + one_pass(dataset, dataset.collate, shuffle=True)


def theirs(raw, encode, collate):
    """The time to map, and the time for a pass at the better number of workers."""
    mapping, mapped = 0, raw
    if encode:
        mapping, mapped = timed(lambda: raw.map(encode, batched=True, remove_columns=raw.column_names))
    return mapping, min(one_pass(mapped, collate, shuffle=True, num_workers=count) for count in (0, 2))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    datasets.disable_progress_bars()
    print_header("task, tokenizer", "tokdata", "the usual way", "times as fast")
    for label, name, rows, make, options in cells(Path(sys.argv[1])):
        if sys.argv[2:] and label not in sys.argv[2:]:
            continue
        raw, tokenizer = datasets.Dataset.from_list(rows), AutoTokenizer.from_pretrained(HUB[name])
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        ours(raw, name, options)  # Loads the kernels.
        own = statistics.median(ours(raw, name, options) for _ in range(3))
        mapping, collating = min((theirs(raw, *make(tokenizer)) for _ in range(2)), key=sum)
        report(f"{label}, {NAMES[name]}", len(rows), own, mapping + collating)
        if label == "MaskedLM":
            report("MaskedLM, beside the usual collator alone", len(rows), own, collating)
