"""The data that the stored states were saved on. A change to any of it makes those states useless."""

import json
import lzma
import random
import shutil
from pathlib import Path

from tests.stored import STORED

_ROWS_A_FILE = 2
_FOLDER_LENGTH = 160
_WORDS = ["the", "quick", "brown", "fox", "jumps", "over", "a", "lazy", "dog,", "42", "times", "(again)"]


def _words(rng, least, most, vocabulary=_WORDS):
    # `random()` is the one method whose results Python promises never to change.
    count = least + int(rng.random() * (most - least + 1))
    return [vocabulary[int(rng.random() * len(vocabulary))] for _ in range(count)]


def _row(rng, number):
    """Has the columns of every task."""
    words, reply = _words(rng, 2, 24), " ".join(_words(rng, 1, 12))
    text = " ".join(words)
    return {
        "text": text,
        "reply": reply,
        "y": number % 3,
        "name": f"row {number}" + "!" * (number % 5),
        "weights": [number / 4] * (1 + number % 3),
        "words": words,
        "tags": [len(word) % 3 for word in words],
        "answers": {"text": [words[-1]], "answer_start": [len(text) - len(words[-1])]},
        "messages": [{"role": "user", "content": text}, {"role": "assistant", "content": reply}],
        # A stream groups documents for packing by their bytes. With many bytes to a token, few rows fill many groups.
        "spaced": " ".join(_words(rng, 1, 9, ["a", "b", "ab"])).ljust(600),
    }


def small_rows():
    rng = random.Random(0)
    return [_row(rng, number) for number in range(200)]


def long_texts():
    """About 5.5 MB, which is between two and three chunks. They repeat, so that files of them compress to little."""
    rng = random.Random(1)
    return [" ".join(_words(rng, 20, 60)) for _ in range(29)] * 950


def _tokenizer():
    """A small byte-level BPE in the style of RoBERTa."""
    special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    merges = ["Ġ t", "h e", "Ġt he", "o x"]
    tokens = [*special, *map(chr, range(33, 127)), "Ġ", "Ċ", *(merge.replace(" ", "") for merge in merges)]
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    offsets = {"add_prefix_space": False, "trim_offsets": True}
    return {
        "added_tokens": [{"id": number, "content": token} | flags for number, token in enumerate(special)],
        "pre_tokenizer": {"type": "ByteLevel"} | offsets,
        "post_processor": {"type": "RobertaProcessing", "cls": ["<s>", 0], "sep": ["</s>", 2]} | offsets,
        "model": {"type": "BPE", "vocab": {token: number for number, token in enumerate(tokens)}, "merges": merges},
    }


def _json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def text_files():
    """The content of each file that is the same wherever it is made."""
    texts, small = long_texts(), small_rows()
    rows = [{"text": text, "y": number % 3} for number, text in enumerate(texts)]
    files = {
        "tokenizer.json": json.dumps(_tokenizer()),
        # Each quoted cell holds line breaks, at which a chunk must not end.
        "long.csv": "text,y\r\n" + "".join('"{}",1\r\n'.format(text.replace(" fox ", "\n")) for text in texts),
        "long.tsv": "text\ty\n" + "".join(f"{text}\t1\n" for text in texts),
        "long.jsonl": _json_lines(rows),
        "lines.json": _json_lines(rows),
        "document.json": json.dumps(rows),
        "long.txt": "".join(f"{text}\n" for text in texts),
        "long.smi": "SMILES name\n" + "".join(f"{'C' * (len(text) % 9)}O {text}\n" for text in texts),
    }
    # A shuffle buffer ends between two files, so with tiny files it shows a small change in how bytes are counted.
    for start in range(0, len(small), _ROWS_A_FILE):
        files[f"small-{start:03}.jsonl"] = _json_lines(small[start : start + _ROWS_A_FILE])
    # Sizes for which some files share a run, some go whole to a worker, and some are dealt row by row.
    start = 0
    for count in [5500, 5400, 2000, 1500, 3000, 7000]:
        files[f"uneven-{start:05}.txt"] = "".join(f"{text}\n" for text in texts[start : start + count])
        start += count
    # More files of two chunks each than a stream reads at once. Their rows are long, so that they are few.
    for start in range(0, 120, 12):
        files[f"wide-{start:03}.txt"] = "".join(f"{text.ljust(200_000)}\n" for text in texts[start : start + 12])
    return files


def write_sources(parent):
    """Writes every source file into a new folder, and returns that."""
    # The bytes of a shuffle buffer include each row's file name, so the path must always be equally long.
    parent = Path(parent).resolve()
    folder = parent / "sources".ljust(_FOLDER_LENGTH - len(str(parent)) - 1, "_")
    assert len(str(folder)) == _FOLDER_LENGTH, f"{parent} is too long a path. Give pytest a shorter --basetemp."
    folder.mkdir()
    for name, content in text_files().items():
        (folder / name).write_bytes(content.encode())
    # These are committed, because a state holds their sizes, which depend on the library that wrote them.
    shutil.copytree(STORED / "files", folder, dirs_exist_ok=True)
    (folder / "long.arrow").write_bytes(lzma.decompress((folder / "long.arrow.xz").read_bytes()))
    return folder
