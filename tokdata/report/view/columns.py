"""One row of a batch in a terminal."""

from collections.abc import Callable
from typing import Any

import torch
from rich.text import Text

from tokdata.core.messages import visible

_PADS_SHOWN = 3


def row_lines(token_of: Callable[[int], str | None], row: dict[str, torch.Tensor], width: int) -> list[Text]:
    """A line for the tokens and one for each tensor, in columns, wrapped to the terminal."""
    values = {name: tensor.tolist() for name, tensor in row.items()}
    lines: dict[str, list[Any]] = {"tokens": [token_of(token_id) for token_id in values["input_ids"]], **values}
    columns = [[Text(visible(str(cell))) for cell in column] for column in zip(*lines.values(), strict=True)]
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
