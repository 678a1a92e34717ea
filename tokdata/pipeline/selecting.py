"""From a table to the columns that a task encodes, whether its rows hold text or ids."""

from dataclasses import replace

from tokdata.compat.trainer import check_nothing_removed
from tokdata.core.messages import listing
from tokdata.core.planes import IDS, SCORING_MASKS
from tokdata.pipeline.checks import check_ids, check_not_packed, check_size, check_tokenizer
from tokdata.pipeline.plain import PlainTask
from tokdata.pipeline.spec import TaskSpec
from tokdata.pipeline.stored_choices import select_stored_choices
from tokdata.pipeline.task import BoundTask
from tokdata.source.absent import holds_token_labels, with_absent_inputs_filled
from tokdata.source.column_reader import ColumnReader, has_text
from tokdata.source.columns import Columns
from tokdata.source.selection import Selection
from tokdata.source.table import Table


def checked_selection(selection: Selection, spec: TaskSpec, name: str) -> Selection:
    """The user's options, once they are known to suit the task, with the task's own columns added."""
    if selection.labels is not None and not spec.takes_labels:
        raise ValueError(f"{name} makes the labels, so leave out labels=. keep= carries a column through.")
    if selection.pair is not None and not spec.takes_pairs:
        raise ValueError(f"{name} takes no pair=.")
    if selection.classes is not None and not spec.takes_classes:
        if not spec.takes_labels:
            raise ValueError(f"{name} takes no classes=.")
        if selection.labels is None:
            raise ValueError("classes= numbers a column of labels. Name that column with labels=.")
    for column in selection.inputs:
        if any(column in output.tensor_names for output in spec.outputs):
            raise ValueError(f"inputs= cannot name {column!r}, which {name} makes itself. Leave it out of inputs=.")
    also = [*spec.columns.values(), *spec.values.values(), *spec.optional_columns]
    if len(spec.outputs) > 1 or spec.outputs[0].name:  # For a source that holds these outputs' ids.
        also += [column for output in spec.outputs for column in output.tensor_names]
    return replace(selection, also=tuple(also))


def holds_ids(table: Table, selection: Selection, spec: TaskSpec) -> bool:
    """Stored ids are used unless `text=` asks for the text that stands beside them."""
    return spec.outputs[0].ids_name in table.names and not has_text(table, selection.text)


def select_text(bound: BoundTask, table: Table, selection: Selection, *, validate: bool) -> Columns:
    settings = bound.tools.settings
    reader = ColumnReader(table, selection, settings.on_missing, validates=validate)
    bound.read(reader)
    if "pair" in reader.texts and not bound.spec.takes_pairs:
        raise ValueError(f"{type(bound.task).__name__} takes single texts, and these rows are pairs.")
    columns = reader.finish()
    for texts in columns.texts.values():
        check_size(texts, settings)
    return columns


def select_ids(bound: BoundTask, table: Table, selection: Selection, *, validate: bool) -> Columns:
    tools, (first, *later) = bound.tools, bound.spec.outputs
    if first.has_choices:
        return select_stored_choices(tools, table, selection, validate=validate)
    unlabelled = None
    if table.comes_in_parts and not first.name:
        table, unlabelled = with_absent_inputs_filled(table, ids_as_labels=first.labels == "every_token")
    reader = ColumnReader(table, selection, tools.settings.on_missing)
    masks = _scoring_masks(bound, reader)
    if not masks:
        _check_has_outputs(bound, table)

    # The column "labels" may hold a label for each token, a label for the row, or a later output.
    label_column = reader.stored_label_column()
    is_an_output = any(output.name == "labels" for output in later)
    reads_token_labels = bool(first.name) or (isinstance(label_column, str) and label_column == "labels")
    stored = reader.read_stored(first.prefix, token_labels=reads_token_labels and not is_an_output, masks=masks)
    reader.stored = stored
    if "labels" in first.required_columns and "labels" not in stored and not masks:
        raise ValueError(_lacking(bound, ["labels"]))
    ids_by_output = {first.name: stored[IDS]}
    for output in later:
        if output.ids_only:
            stored[output.name] = reader.read_stored_ids(output.name)
        else:
            planes = reader.read_stored(output.prefix, token_labels=True)
            stored |= {output.prefix + name: plane for name, plane in planes.items()}
            ids_by_output[output.name] = planes[IDS]

    has_token_labels = "labels" in stored and not first.name
    if has_token_labels and unlabelled is not None:
        reader.note_missing_labels(unlabelled)
    row_labels = label_column if bound.spec.takes_labels and not has_token_labels else None
    reader.selection = replace(selection, text=None, pair=None, labels=row_labels)
    if selection.classes is not None and not isinstance(bound.task, PlainTask):
        reader.classes = list(selection.classes)
    columns = reader.finish()
    if table.holds_windows:
        columns = replace(columns, holds_windows=True)
    if bound.ends_encoded_rows and "labels" not in stored and not masks:
        columns = replace(columns, cut_lengths=table.cut_lengths())
    if validate:
        check_tokenizer(table.tokenizers, tools.config)
        for name, ids in ids_by_output.items():
            check_ids(ids, tools.config.library, tools.layouts[name].settings, by_sample=table.must_open_unread)
        if not bound.spec.holds_packs:
            check_not_packed(stored)
    return columns


def _scoring_masks(bound: BoundTask, reader: ColumnReader) -> list[str]:
    """Those of TRL's masks that the rows have, if the rows are for a decoder to learn from."""
    masks = [name for name in SCORING_MASKS if name in reader.table.names and name not in reader.selection.inputs]
    first, *later = bound.spec.outputs
    if first.labels == "every_token" and "labels" not in reader.table.names:  # It would then score the prompts too.
        check_nothing_removed(SCORING_MASKS, reader.table.names)
    if not masks or first.name or later:
        return []
    if first.is_causal:
        return masks
    # With no task, that is so unless each row has a label of its own.
    label_column = reader.stored_label_column()
    has_row_labels = label_column is not None and not (
        label_column == "labels" and holds_token_labels(reader.table.sample("labels"))
    )
    return masks if isinstance(bound.task, PlainTask) and not has_row_labels else []


def _check_has_outputs(bound: BoundTask, table: Table) -> None:
    required = [name for output in bound.spec.outputs for name in output.required_columns]
    if lacking := [name for name in required if name not in table.names]:
        raise ValueError(_lacking(bound, lacking))


def _lacking(bound: BoundTask, names: list[str]) -> str:
    return (
        f"These rows hold {bound.spec.outputs[0].ids_name} but not the {listing(names)} of "
        f"{type(bound.task).__name__}. Pass the task to the mapper too, or pass text=. `Trainer` removes what the "
        "model's forward does not name."
    )
