"""The command line. `show` and `inspect` import what needs torch themselves, so that `encode` starts without it."""

import io
import json
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.text import Text

from tokdata.core.messages import TokdataWarning, visible
from tokdata.core.progress import byte_progress
from tokdata.pipeline.pipeline import Pipeline
from tokdata.pipeline.selecting import checked_selection
from tokdata.pipeline.task import Task
from tokdata.source.files.find import find_files, path_of
from tokdata.source.files.options import Files
from tokdata.source.remote.urls import without_credentials
from tokdata.source.selection import Selection
from tokdata.storing.corpus import encode_corpus
from tokdata.tasks.causal import CausalLM
from tokdata.tasks.chat import Chat
from tokdata.tasks.completion import Completion

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

_SAMPLES = {
    "smiles": ["CCO", "CC(=O)Oc1ccccc1C(=O)O"],
    "bytelevel": ["Hello!", "x=f(1)+2"],
    "wordlevel": ["a b ab", "b a"],
}
"""What `show` tokenizes if it is given no text, for the bundled tokenizers that are not made for prose."""
_PROSE = ["Hello, world!", "Tokenizers turn text into numbers."]
_AS_OPTIONS = " Here, give those as options: --columns a,b, --no-quotes, --skip-lines 1, --input-format tsv and so on."
TokenizerName = Annotated[str, typer.Argument(help="A config, a model folder, a Hub id or a bundled name.")]
TextColumn = Annotated[str | None, typer.Option(help="The column to tokenize.")]
PairColumn = Annotated[str | None, typer.Option(help="The column of second texts.")]
AddTokens = Annotated[list[str] | None, typer.Option(help="A token to append to the vocabulary. May be repeated.")]
Revision = Annotated[str | None, typer.Option(help="The commit, branch or tag of a Hub id.")]
_READING = "Reading the files"
Columns = Annotated[
    list[str] | None,
    typer.Option(help="The names of columns that have no header, with commas between them.", rich_help_panel=_READING),
]
Separator = Annotated[str | None, typer.Option(help="The character between cells, or 'tab'.", rich_help_panel=_READING)]
Quotes = Annotated[bool | None, typer.Option(help="Whether quotes enclose cells.", rich_help_panel=_READING)]
Encoding = Annotated[str, typer.Option(help="The text encoding.", rich_help_panel=_READING)]
InputFormat = Annotated[
    str | None, typer.Option(help="The ending that the files should have had, or document.", rich_help_panel=_READING)
]
Decimal = Annotated[str | None, typer.Option(help="The decimal mark.", rich_help_panel=_READING)]
SkipLines = Annotated[int, typer.Option(help="Lines to leave out at the start of each file.", rich_help_panel=_READING)]
MaxLength = Annotated[int | None, typer.Option(help="Cut rows to this many tokens.")]
_TASK = "The task"


class TaskName(StrEnum):
    CAUSAL_LM = "CausalLM"
    COMPLETION = "Completion"
    CHAT = "Chat"
    NONE = "none"


class ShardFormat(StrEnum):
    PARQUET = "parquet"
    MEGATRON = "megatron"


@app.callback()
def main() -> None:
    """Raw text and a tokenizer.json in, model-ready PyTorch batches out."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # The terminal's encoding may lack a character that is printed.


@app.command()
def show(
    tokenizer: TokenizerName,
    text: Annotated[list[str] | None, typer.Argument(help="One row each. Samples if left out.")] = None,
    max_length: MaxLength = None,
    add_tokens: AddTokens = None,
    revision: Revision = None,
) -> None:
    """Print the tokens and tensors of one batch."""
    from tokdata.encoder import Encoder
    from tokdata.report.view.columns import row_lines

    texts = text if text else _SAMPLES.get(tokenizer, _PROSE)
    with _problems_as_lines():
        encoder = Encoder(tokenizer, max_length=max_length, add_tokens=add_tokens, revision=revision)
        batch = encoder(texts)

    console = Console(highlight=False)
    for name, tensor in batch.items():
        console.print(Text(f"{name}: int64 {tuple(tensor.shape)}"))
    for row, source in enumerate(texts):
        console.print(Text(f"\nrow {row}: {source!r}", style="bold"))
        row_tensors = {name: tensor[row] for name, tensor in batch.items()}
        for line in row_lines(encoder.token, row_tensors, console.width):
            console.print(line, soft_wrap=True)


@app.command()
def inspect(
    tokenizer: TokenizerName,
    files: Annotated[list[str] | None, typer.Argument(help="Files, URLs, globs or saved folders.")] = None,
    text: TextColumn = None,
    pair: PairColumn = None,
    max_length: MaxLength = None,
    add_tokens: AddTokens = None,
    revision: Revision = None,
    html: Annotated[Path | None, typer.Option(help="Also write the report as a page.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
    columns: Columns = None,
    separator: Separator = None,
    quotes: Quotes = None,
    encoding: Encoding = "utf-8",
    input_format: InputFormat = None,
    decimal: Decimal = None,
    skip_lines: SkipLines = 0,
) -> None:
    """Report what a config does to some data, or with no files examine the config alone."""
    from tokdata.dataset import TokenizingDataset
    from tokdata.encoder import Encoder, pipeline_of
    from tokdata.report.figures import config_figures
    from tokdata.report.report import Report

    with _problems_as_lines():
        if html and html.exists() and html.suffix.lower() not in (".html", ".htm"):
            raise FileExistsError(
                f"--html would overwrite {html}, which is not a page. Give it a path ending in .html."
            )
        encoder = Encoder(tokenizer, max_length=max_length, add_tokens=add_tokens, revision=revision)
        if files:
            source = _source(files, columns, separator, quotes, encoding, input_format, decimal, skip_lines)
            report = TokenizingDataset(source, encoder, text=text, pair=pair, on_missing="keep").report()
        else:
            report = Report(config_figures(pipeline_of(encoder, {}), probe=True))
        if html:
            html.write_text(report.to_html(), encoding="utf-8")
        print(json.dumps(report.to_dict(), indent=2) if as_json else report)


@app.command()
def encode(
    tokenizer: TokenizerName,
    files: Annotated[list[str], typer.Argument(help="Files, URLs, globs or saved folders.")],
    out: Annotated[str, typer.Option(help="A new or empty folder for the shards, or its URL.")],
    shard_format: Annotated[ShardFormat, typer.Option("--format", help="The shards' format.")] = ShardFormat.PARQUET,
    text: TextColumn = None,
    pair: PairColumn = None,
    labels: Annotated[list[str] | None, typer.Option(help="The column of labels. Repeat it for a matrix.")] = None,
    classes: Annotated[list[str] | None, typer.Option(help="A class name. Repeat it, in the order of the ids.")] = None,
    keep: Annotated[list[str] | None, typer.Option(help="A column to store too. May be repeated.")] = None,
    max_length: MaxLength = None,
    add_tokens: AddTokens = None,
    revision: Revision = None,
    truncation: Annotated[str | None, typer.Option(help="A strategy, do_not_truncate or error.")] = None,
    windows: Annotated[bool, typer.Option("--windows", help="Make further rows of what would be cut.")] = False,
    stride: Annotated[int | None, typer.Option(help="Tokens that neighbouring windows share.")] = None,
    add_special_tokens: bool = True,
    split_special_tokens: bool | None = None,
    on_missing: Annotated[str | None, typer.Option(help="error, skip or keep.")] = None,
    on_unknown: Annotated[str | None, typer.Option(help="allow or error.")] = None,
    max_row_bytes: Annotated[int | None, typer.Option(help="The limit on one row's size.")] = None,
    task: Annotated[
        TaskName | None,
        typer.Option(help="By default none, or CausalLM for Megatron.", case_sensitive=False, rich_help_panel=_TASK),
    ] = None,
    answer: Annotated[str | None, typer.Option(help="Completion's column of answers.", rich_help_panel=_TASK)] = None,
    before_answer: Annotated[str, typer.Option(help="Completion's separator.", rich_help_panel=_TASK)] = "",
    last_turn: Annotated[
        bool, typer.Option("--last-turn", help="Score only a Chat's last turn.", rich_help_panel=_TASK)
    ] = False,
    eos_token: Annotated[str | None, typer.Option(help="The end token.", rich_help_panel=_TASK)] = None,
    chat_template: Annotated[Path | None, typer.Option(help="A file of Jinja text.", rich_help_panel=_TASK)] = None,
    threads: Annotated[int | None, typer.Option(help="One for each core by default.", min=1)] = None,
    ray: Annotated[bool, typer.Option("--ray", help="Spread the files over a Ray cluster.")] = False,
    columns: Columns = None,
    separator: Separator = None,
    quotes: Quotes = None,
    encoding: Encoding = "utf-8",
    input_format: InputFormat = None,
    decimal: Decimal = None,
    skip_lines: SkipLines = 0,
) -> None:
    """Tokenize files into shards. If it is interrupted, the same command finishes the job."""
    rules: dict[str, Any] = {
        "max_length": max_length, "truncation": truncation, "return_overflowing_tokens": windows, "stride": stride,
        "add_special_tokens": add_special_tokens, "split_special_tokens": split_special_tokens,
        "on_missing": on_missing, "on_unknown": on_unknown, "max_row_bytes": max_row_bytes,
        "add_tokens": add_tokens, "revision": revision, "eos_token": eos_token, "threads": 1,
    }  # fmt: skip
    as_megatron = shard_format is ShardFormat.MEGATRON
    if as_megatron:
        task, rules["return_token_type_ids"] = task or TaskName.CAUSAL_LM, False
    # One name gives one label for each row. A list would give a matrix, even if it had a single name.
    label_names = labels[0] if labels and len(labels) == 1 else labels
    with _problems_as_lines():
        rules["chat_template"] = chat_template.read_text(encoding="utf-8") if chat_template else None
        pipeline = Pipeline.load(tokenizer, rules).with_task(_task(task, answer, before_answer, last_turn))
        selection = Selection.of(text, pair, label_names, classes, keep or ())
        selection = checked_selection(selection, pipeline.spec, pipeline.task_name)
        source = _source(files, columns, separator, quotes, encoding, input_format, decimal, skip_lines)
        found = find_files(source, pipeline.settings.max_row_bytes)
        with byte_progress("Encoding", sum(file.size for file in found)) as advance:
            progress, folder = _by_run(advance), path_of(out)
            counts = encode_corpus(
                found, pipeline, selection, folder, progress, as_megatron=as_megatron, threads=threads, ray=ray
            )
    summary = (
        f"{visible(without_credentials(out))}: {counts.rows:,} rows, {counts.tokens:,} tokens, {counts.cut:,} rows cut"
    )
    if counts.skipped:
        summary += f", {counts.skipped:,} skipped"
    print(summary)


def _task(name: TaskName | None, answer: str | None, before_answer: str, last_turn: bool) -> Task | None:
    if name is not TaskName.COMPLETION and (answer is not None or before_answer):
        raise ValueError("--answer and --before-answer need --task Completion.")
    if name is not TaskName.CHAT and last_turn:
        raise ValueError("--last-turn needs --task Chat.")
    if name is TaskName.COMPLETION:
        if answer is None:
            raise ValueError("--task Completion needs --answer, which names the column of answers.")
        return Completion(answer, before_answer)
    if name is TaskName.CHAT:
        return Chat("last" if last_turn else "all")
    return CausalLM() if name is TaskName.CAUSAL_LM else None


def _source(
    paths: list[str], columns: list[str] | None, separator: str | None, quotes: bool | None, encoding: str,
    input_format: str | None, decimal: str | None, skip_lines: int,
) -> Files:  # fmt: skip
    return Files(
        paths,
        columns=[name for names in columns for name in names.split(",")] if columns else None,
        separator="\t" if separator in ("tab", r"\t") else separator,  # A tab is hard to type in a shell.
        quotes=quotes,
        encoding=encoding,
        format=input_format,
        decimal=decimal,
        skip_lines=skip_lines,
    )


def _by_run(advance: Callable[[float], None]) -> Callable[[int, float], None]:
    """A function that moves the bar, given the number of a run of files and the bytes that this run has read so far."""
    bytes_by_run: dict[int, float] = {}

    def report(run: int, bytes_read: float) -> None:
        advance(bytes_read - bytes_by_run.get(run, 0))
        bytes_by_run[run] = bytes_read

    return report


@contextmanager
def _problems_as_lines() -> Iterator[None]:
    """Prints each warning as one line. An error that bad input may cause is printed likewise, and ends the program."""
    with warnings.catch_warnings():
        warnings.simplefilter("always", TokdataWarning)
        warnings.showwarning = lambda message, *_: print(f"warning: {visible(str(message))}", file=sys.stderr)
        try:
            yield
        except (OSError, TypeError, ValueError) as error:
            print(f"error: {visible(str(error))}{_AS_OPTIONS if 'Files(' in str(error) else ''}", file=sys.stderr)
            raise typer.Exit(1) from None
