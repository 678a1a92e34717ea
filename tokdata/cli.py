"""The command line."""

import sys
import warnings
from typing import Annotated, Any

import torch
import typer
from rich.console import Console
from rich.text import Text

from tokdata.encoder import Encoder

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

_SAMPLES = {
    "smiles": ["CCO", "CC(=O)Oc1ccccc1C(=O)O"],
    "bytelevel": ["Hello!", "x=f(1)+2"],
    "wordlevel": ["a b ab", "b a"],
}
_PROSE = ["Hello, world!", "Tokenizers turn text into numbers."]
_PADS_SHOWN = 3


@app.callback()
def main() -> None:
    """Raw text and a tokenizer.json in, model-ready PyTorch batches out."""


@app.command()
def show(
    tokenizer: Annotated[str, typer.Argument(help="A config, a model folder, a Hub id or a bundled name.")],
    text: Annotated[list[str] | None, typer.Argument(help="One row each. Samples if left out.")] = None,
    max_length: Annotated[int | None, typer.Option(help="Cut rows to this many tokens.")] = None,
) -> None:
    """Print the tokens and tensors of one batch."""
    texts = text or _SAMPLES.get(tokenizer, _PROSE)
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            encoder = Encoder(tokenizer, max_length=max_length)
            batch = encoder(texts)
    except (OSError, TypeError, ValueError) as error:
        print(f"error: {_visible(str(error))}", file=sys.stderr)
        raise typer.Exit(1) from None

    console = Console(highlight=False)
    for name, tensor in batch.items():
        console.print(Text(f"{name}: int64 {tuple(tensor.shape)}"))
    for row, source in enumerate(texts):
        console.print(Text(f"\nrow {row}: {source!r}", style="bold"))
        for line in _row_lines(encoder, {name: tensor[row] for name, tensor in batch.items()}, console.width):
            console.print(line, soft_wrap=True)
    for warning in caught:
        print(f"warning: {_visible(str(warning.message))}", file=sys.stderr)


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
