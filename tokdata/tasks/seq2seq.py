"""A source text for the encoder, and a target text for the decoder."""

from dataclasses import dataclass, replace

from tokdata.config.rules import Rules, check_rules
from tokdata.config.special import end_id
from tokdata.config.template import Template
from tokdata.core.ragged import Array, Templated
from tokdata.layout.pad import TemplatedPadder
from tokdata.pipeline.pipeline import Pipeline
from tokdata.pipeline.task import Task, TaskPipeline, TextToTextPipeline, ended
from tokdata.source.columns import Columns


@dataclass(frozen=True)
class Seq2Seq(Task):
    """`column` is the target. It gets the template and an end token, and is cut only to its own `max_length`.

    >>> from tokdata import Collator
    >>> collate = Collator("wordlevel", text="x", task=Seq2Seq("y"))
    >>> collate([{"x": "a", "y": "b b"}, {"x": "a", "y": "b"}])["labels"].tolist()
    [[6, 6, 1], [6, 1, -100]]
    """

    column: str
    max_length: int | None = None

    def pipeline(self, plain: Pipeline) -> TaskPipeline:
        return _Seq2SeqPipeline(plain, self)


class _TargetPipeline(Pipeline):
    def template(self, *, pair: bool) -> Template:
        return ended(super().template(pair=pair), end_id(self.config, self.rules))


class _Seq2SeqPipeline(TextToTextPipeline):
    has_free_labels = True

    def __init__(self, plain: Pipeline, task: Seq2Seq) -> None:
        super().__init__(plain, task, {"return_token_type_ids": False})
        settings = self.settings
        is_limited, is_strict = task.max_length is not None, self.rules.get("truncation") == "error"
        own: Rules = {
            "max_length": task.max_length, "truncation": is_limited and ("error" if is_strict else "longest_first"),
            "padding": "max_length" if is_limited and settings.padding.length else "longest",
            # A decoder starts from its first position.
            "padding_side": "right", "truncation_side": "right", "stride": 0,
            "return_overflowing_tokens": False, "return_offsets_mapping": False, "add_special_tokens": True,
        }  # fmt: skip
        rules = {name: value for name, value in self.rules.items() if name != "max_length"}
        self._target = _TargetPipeline(self.config, self.engine, check_rules(rules | own))
        self.label_settings = self._target.settings
        self._pad_ready = TemplatedPadder(settings, self.label_settings)

    def _encode_text(self, columns: Columns, rows: Array) -> Templated:
        assert columns.second is not None
        ready = self.ready(super()._encode_text(replace(columns, second=None), rows))
        targets = self._target.encode(replace(columns, first=columns.second, second=None), rows)
        labels = self._target.ready(targets).planes["input_ids"]
        if len(ready.rows) > len(rows):  # Windows come only from rows in order.
            labels = labels.take(rows.searchsorted(ready.rows))
        return ready._replace(planes=ready.planes | {"labels": labels})
