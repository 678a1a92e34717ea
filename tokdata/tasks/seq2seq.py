"""A source text for the encoder, and a target text for the decoder."""

from dataclasses import dataclass

from tokdata.config.rules import Rules
from tokdata.core.ragged import Tokens
from tokdata.pipeline.rows import Rows
from tokdata.pipeline.spec import Output, TaskSpec
from tokdata.pipeline.task import Task
from tokdata.pipeline.tools import Tools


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

    def spec(self, tools: Tools) -> TaskSpec:
        rules: Rules = {
            "max_length": self.max_length, "truncation": False, "padding": "longest",
            # A decoder starts from its first position.
            "padding_side": "right", "truncation_side": "right", "stride": 0,
            "return_overflowing_tokens": False, "return_offsets_mapping": False, "add_special_tokens": True,
        }  # fmt: skip
        if self.max_length is not None:
            rules["truncation"] = "error" if tools.rules.get("truncation") == "error" else "longest_first"
            rules["padding"] = "max_length" if tools.settings.padding.length else "longest"
        return TaskSpec(
            columns={"target": self.column},
            outputs=[Output(), Output("labels", column="target", template="ended", rules=rules, ids_only=True)],
            default_rules={"return_token_type_ids": False},
            has_alignment=True,
        )

    def encode(self, rows: Rows, tools: Tools) -> dict[str, Tokens]:
        return {
            "": tools.tokenize(rows, limit=tools.token_limit()),
            "labels": tools.tokenize(rows, "target", limit=tools.token_limit("labels")),
        }
