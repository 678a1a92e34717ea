"""The digests that tell one `tokdata encode` job from another.

Each shard's footer holds them, so they are a stored format: neither the hashed text nor the hash may change.
"""

import hashlib
from collections.abc import Sequence

from tokdata.config.settings import Padding, Settings, Truncation
from tokdata.pipeline.pipeline import Pipeline
from tokdata.source.files.file import File
from tokdata.source.selection import Selection


def job_digest(
    files: Sequence[File], pipeline: Pipeline, selection: Selection, *, reads_chats: bool, as_megatron: bool
) -> str:
    """A digest of the files' paths, sizes and times, the tokenizer, the rules, the columns, the task and the format.

    The hashed text is spelt out here, so that it does not follow the names of classes and fields. A new option that
    changes the output must be appended, and only where it does not have its default value.
    """
    library = pipeline.config.library
    stamps = [(file.stamp.path, file.stamp.size, file.stamp.modified_ns) for file in files]
    text = (
        f"({stamps!r}, {library.config!r}, {_settings_text(pipeline.settings)}, {_selection_text(selection)}, "
        f"{library.split_special_tokens!r})"
    )
    if any(file.options.given() for file in files):
        text += repr([sorted(file.options.given().items()) for file in files])
    if pipeline.task is not None or reads_chats:
        text += _task_text(pipeline)
    if as_megatron:
        text += "megatron"
    return hashlib.sha256(text.encode()).hexdigest()


def changes_digest(files: Sequence[File]) -> str:
    """A digest of the files' times of change, which expose a replacement of equal size and modification time."""
    return hashlib.sha256(repr([file.stamp.changed_ns for file in files]).encode()).hexdigest()


def _task_text(pipeline: Pipeline) -> str:
    """The task, and what else decides the end token and the rendering of chats."""
    model = pipeline.config.model
    identity = pipeline.task.identity() if pipeline.task else None
    rules = [pipeline.rules.get(name) for name in ("eos_token", "chat_template", "chat_template_kwargs")]
    return repr((identity, sorted(dict(model.named_tokens).items()), sorted(dict(model.chat_templates).items()), rules))


def _settings_text(settings: Settings) -> str:
    return (
        f"Settings(truncation={_truncation_text(settings.truncation)}, padding={_padding_text(settings.padding)}, "
        f"add_special_tokens={settings.add_special_tokens!r}, type_ids={settings.type_ids!r}, "
        f"special_tokens_mask={settings.special_tokens_mask!r}, position_ids={settings.position_ids!r}, "
        f"first_position={settings.first_position!r}, offsets={settings.offsets!r}, "
        f"refuse_unknown={settings.refuse_unknown!r}, on_missing={settings.on_missing!r}, "
        f"max_row_bytes={settings.max_row_bytes!r})"
    )


def _truncation_text(rule: Truncation | None) -> str:
    if rule is None:
        return "None"
    return (
        f"Truncation(max_length={rule.max_length!r}, strategy={rule.strategy!r}, from_left={rule.from_left!r}, "
        f"stride={rule.stride!r}, windows={rule.windows!r}, set_by_file={rule.set_by_file!r}, "
        f"stride_yields={rule.stride_yields!r})"
    )


def _padding_text(rule: Padding) -> str:
    return (
        f"Padding(length={rule.length!r}, multiple={rule.multiple!r}, on_left={rule.on_left!r}, id={rule.id!r}, "
        f"type_id={rule.type_id!r})"
    )


def _selection_text(selection: Selection) -> str:
    return (
        f"Selection(text={selection.text!r}, pair={selection.pair!r}, labels={selection.labels!r}, "
        f"classes={selection.classes!r}, keep={selection.keep!r}, declared={selection.declared!r}, "
        f"as_typed={selection.as_typed!r}, also={selection.also!r})"
    )
