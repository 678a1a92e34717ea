"""The command line."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import torch
import typer
from rich.console import Console
from rich.progress import Progress
from rich.text import Text

from tokdata.encoder import Encoder
from tokdata.mapping.corpus import encode_corpus
from tokdata.notices import TokdataWarning
from tokdata.source.files.find import find_files

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

_SAMPLES = {
    "smiles": ["CCO", "CC(=O)Oc1ccccc1C(=O)O"],
    "bytelevel": ["Hello!", "x=f(1)+2"],
    "wordlevel": ["a b ab", "b a"],
}
_PROSE = ["Hello, world!", "Tokenizers turn text into numbers."]
_PADS_SHOWN = 3
TokenizerName = Annotated[str, typer.Argument(help="A config, a model folder, a Hub id or a bundled name.")]
MaxLength = Annotated[int | None, typer.Option(help="Cut rows to this many tokens.")]


@app.callback()
def main() -> None:
    """Raw text and a tokenizer.json in, model-ready PyTorch batches out."""


@app.command()
def show(
    tokenizer: TokenizerName,
    text: Annotated[list[str] | None, typer.Argument(help="One row each. Samples if left out.")] = None,
    max_length: MaxLength = None,
) -> None:
    """Print the tokens and tensors of one batch."""
    texts = text or _SAMPLES.get(tokenizer, _PROSE)
    with _reported():
        encoder = Encoder(tokenizer, max_length=max_length)
        batch = encoder(texts)

    console = Console(highlight=False)
    for name, tensor in batch.items():
        console.print(Text(f"{name}: int64 {tuple(tensor.shape)}"))
    for row, source in enumerate(texts):
        console.print(Text(f"\nrow {row}: {source!r}", style="bold"))
        for line in _row_lines(encoder, {name: tensor[row] for name, tensor in batch.items()}, console.width):
            console.print(line, soft_wrap=True)


@app.command()
def encode(
    tokenizer: TokenizerName,
    files: Annotated[list[Path], typer.Argument(help="Files, globs or saved folders.")],
    out: Annotated[Path, typer.Option(help="A new or empty folder for the shards.")],
    text: Annotated[str | None, typer.Option(help="The column to tokenize.")] = None,
    pair: Annotated[str | None, typer.Option(help="The column of second texts.")] = None,
    labels: Annotated[list[str] | None, typer.Option(help="The column of labels. Repeat it for a matrix.")] = None,
    classes: Annotated[list[str] | None, typer.Option(help="A class name. Repeat it, in the order of the ids.")] = None,
    keep: Annotated[list[str] | None, typer.Option(help="A column to store too. May be repeated.")] = None,
    max_length: MaxLength = None,
    truncation: Annotated[str | None, typer.Option(help="A strategy, do_not_truncate or error.")] = None,
    windows: Annotated[bool, typer.Option("--windows", help="Make further rows of what would be cut.")] = False,
    stride: Annotated[int | None, typer.Option(help="Tokens that neighbouring windows share.")] = None,
    add_special_tokens: bool = True,
    split_special_tokens: bool | None = None,
    on_missing: Annotated[str | None, typer.Option(help="error, skip or keep.")] = None,
    on_unknown: Annotated[str | None, typer.Option(help="allow or error.")] = None,
    max_row_bytes: Annotated[int | None, typer.Option(help="The limit on one row's size.")] = None,
    ray: Annotated[bool, typer.Option("--ray", help="Spread the files over a Ray cluster.")] = False,
) -> None:
    """Tokenize files into Parquet shards. If it is interrupted, the same command finishes the job."""
    rules: dict[str, Any] = {
        "max_length": max_length, "truncation": truncation, "return_overflowing_tokens": windows, "stride": stride,
        "add_special_tokens": add_special_tokens, "split_special_tokens": split_special_tokens,
        "on_missing": on_missing, "on_unknown": on_unknown, "max_row_bytes": max_row_bytes,
    }  # fmt: skip
    label_names = labels[0] if labels and len(labels) == 1 else labels
    with _reported(), Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
        mapper = Encoder(tokenizer, **rules).mapper(text, pair, labels=label_names, classes=classes, keep=keep or ())
        found = find_files(files, mapper.pipeline.settings.max_row_bytes)
        task, done = bar.add_task("Encoding", total=sum(file.size for file in found)), dict[int, float]()

        def advance(run: int, size: float) -> None:
            bar.advance(task, size - done.get(run, 0))
            done[run] = size

        counts = encode_corpus(found, mapper, out, advance, ray=ray)
    skipped = f", {counts.skipped:,} skipped" * bool(counts.skipped)
    print(f"{_visible(str(out))}: {counts.rows:,} rows, {counts.tokens:,} tokens, {counts.cut:,} rows cut{skipped}")


@contextmanager
def _reported() -> Iterator[None]:
    """Warnings and errors as a line each."""
    with warnings.catch_warnings():
        warnings.simplefilter("always", TokdataWarning)
        warnings.showwarning = lambda message, *_: print(f"warning: {_visible(str(message))}", file=sys.stderr)
        try:
            yield
        except (OSError, TypeError, ValueError) as error:
            print(f"error: {_visible(str(error))}", file=sys.stderr)
            raise typer.Exit(1) from None


def _visible(text: str) -> str:
    """Control characters as escapes, so that text cannot steer the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def _row_lines(encoder: Encoder, row: dict[str, torch.Tensor], width: int) -> list[Text]:
    """A line for the tokens and one for each tensor, in columns, wrapped to the terminal."""
    values = {name: tensor.tolist() for name, tensor in row.items()}
    lines: dict[str, list[Any]] = {"tokens": [encoder.token(token_id) for token_id in values["input_ids"]], **values}
    columns = [[Text(_visible(str(cell))) for cell in column] for column in zip(*lines.values(), strict=True)]
    pads = [place for place, attended in enumerate(values["attention_mask"]) if not attended]
    if len(pads) > _PADS_SHOWN:
        folded = [Text(f"... {len(pads) - 1} more pads", style="dim"), *(Text() for _ in values)]
        columns[pads[1] : pads[-1] + 1] = [folded]

    margin = max(map(len, lines))
    blocks = [[Text(name.ljust(margin)) for name in lines]]
    for column in columns:
        size = max(cell.cell_len for cell in column)
        if blocks[-1][0].cell_len + 1 + size > width and blocks[-1][0].cell_len > margin:
            blocks.append([Text(name.ljust(margin)) for name in lines])
        for line, cell in zip(blocks[-1], column, strict=True):
            line.append(" " * (1 + size - cell.cell_len)).append_text(cell)
    for line in (line for block in blocks for line in block):
        line.rstrip()
    return [line for block in blocks for line in [Text(), *block]][1:]
