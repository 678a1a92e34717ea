"""One row of a batch in a terminal."""

from collections.abc import Callable

import torch
from rich.text import Text

from tokdata.core.messages import visible

_PADS_SHOWN = 3


def _columns(token_of: Callable[[int], str | None], row: dict[str, torch.Tensor]) -> list[list[Text]]:
    """For each position, a cell with its token and one for each tensor. A long run of pads is folded into one."""
    values = {name: tensor.tolist() for name, tensor in row.items()}
    tokens = [token_of(token_id) for token_id in values["input_ids"]]
    columns = [[Text(visible(str(cell))) for cell in column] for column in zip(tokens, *values.values(), strict=True)]
    pads = [place for place, attended in enumerate(values["attention_mask"]) if not attended]
    if len(pads) > _PADS_SHOWN:
        folded = [Text(f"... {len(pads) - 1} more pads", style="dim"), *(Text() for _ in values)]
        columns[pads[1] : pads[-1] + 1] = [folded]
    return columns


def row_lines(token_of: Callable[[int], str | None], row: dict[str, torch.Tensor], width: int) -> list[Text]:
    """A line for the tokens and one for each tensor, in columns. Past `width`, a new block of such lines starts."""
    names = ["tokens", *row]
    margin = max(map(len, names))
    blocks = [[Text(name.ljust(margin)) for name in names]]
    for column in _columns(token_of, row):
        size = max(cell.cell_len for cell in column)
        used = blocks[-1][0].cell_len
        if used > margin and used + 1 + size > width:
            blocks.append([Text(name.ljust(margin)) for name in names])
        for line, cell in zip(blocks[-1], column, strict=True):
            line.append(" " * (1 + size - cell.cell_len)).append_text(cell)

    lines: list[Text] = []
    for block in blocks:
        if lines:
            lines.append(Text())
        lines += block
    for line in lines:
        line.rstrip()  # A rich Text is changed in place.
    return lines
