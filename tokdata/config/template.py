"""Any post-processor as a flat list of slots: a special id or a text, each with a type id."""

from typing import NamedTuple

from tokdata.config.library import Library, Spec

FIRST, SECOND = -1, -2
"""The slots that stand for the two texts."""


class Slot(NamedTuple):
    """One place in a template. `id` is a special token's id, or FIRST or SECOND."""

    id: int
    type_id: int


class Trim(NamedTuple):
    """One step that takes a token's outer spaces out of its offsets."""

    spares_prefix_space: bool
    """Whether a single space at the start of the text is left in."""
    spares_window_start: bool
    """Whether one at the start of a later window is too."""


class Template(NamedTuple):
    """What a row is made of, in order. BERT's for one text is [CLS], FIRST, [SEP]."""

    slots: tuple[Slot, ...]

    @property
    def special_count(self) -> int:
        return sum(slot.id >= 0 for slot in self.slots)

    @property
    def texts(self) -> list[int]:
        """FIRST and SECOND, in the order in which they appear."""
        return [slot.id for slot in self.slots if slot.id < 0]


def opening(template: Template) -> Template:
    """A single text's template as far as the text, so that a model can carry on from it."""
    ids = [slot.id for slot in template.slots]
    return Template(template.slots[: ids.index(FIRST) + 1])


def read_template(library: Library, *, pair: bool, add_special_tokens: bool) -> Template:
    """Find the template by applying each step of the post-processor to slots that stand for the texts."""
    if sum(map(_adds_tokens, library.processors)) > 1:
        raise ValueError(
            "Two members of the config's post-processor Sequence add special tokens, and the second would "
            "wrap each part of the first's output. Remove one from the config."
        )
    parts = _stand_ins(pair)
    for step in library.processors:
        parts = _apply(step, parts, add_special_tokens)
    template = Template(tuple(slot for part in parts for slot in part))

    letters = {FIRST: "A", SECOND: "B"} if pair else {FIRST: "A"}
    for text, letter in letters.items():
        if text not in template.texts:
            raise ValueError(
                f"The config's {'pair' if pair else 'single'} template has no ${letter}, so that text would "
                f"be discarded. Add ${letter} to the template{', or pass single texts' if pair else ''}."
            )
    for slot in template.slots:
        if slot.id >= 0 and library.token_of(slot.id) is None:
            raise ValueError(
                f"The config's template adds id {slot.id}, which is not in the vocabulary. Correct it in the config."
            )
    return template


def post_processor_of(library: Library, single: Template, pair: Template) -> Spec:
    """The reverse of `read_template`: a post-processor with these two templates."""
    special_tokens = {}

    def piece(slot: Slot) -> Spec:
        if slot.id < 0:
            return {"Sequence": {"id": "A" if slot.id == FIRST else "B", "type_id": slot.type_id}}
        token = library.token_of(slot.id)
        special_tokens[token] = {"id": token, "ids": [slot.id], "tokens": [token]}
        return {"SpecialToken": {"id": token, "type_id": slot.type_id}}

    pieces = {"single": list(map(piece, single.slots)), "pair": list(map(piece, pair.slots))}
    return {"type": "TemplateProcessing", **pieces, "special_tokens": special_tokens}


def read_trims(
    library: Library, add_special_tokens: bool, *, pair: bool = False, text: int = FIRST
) -> tuple[Trim, ...]:
    """How the post-processor trims the offsets of a single text, or of one text of a pair."""
    trims = []
    parts = _stand_ins(pair)
    for step in library.processors:
        if step.get("trim_offsets"):
            spares_space = step["add_prefix_space"]
            trims.append(Trim(spares_space, spares_space and _opens_its_part(text, parts)))
        parts = _apply(step, parts, add_special_tokens)
    return tuple(trims)


def _opens_its_part(text: int, parts: list[list[Slot]]) -> bool:
    """Whether a text comes first in the part that holds it.

    The library leaves a leading space untrimmed only in the first token of a part. If an earlier step has put a special
    token there, the text's own first token is trimmed.
    """
    answers = {part[0].id == text for part in parts if any(slot.id == text for slot in part)}
    if len(answers) > 1:
        raise ValueError(
            "The config's post-processor repeats a text and then trims the offsets of each copy differently, so "
            "tokdata cannot give its offsets. Move the ByteLevel step to the start of the Sequence."
        )
    return True in answers


def _stand_ins(pair: bool) -> list[list[Slot]]:
    """The parts that the post-processor starts from. The library joins its parts only after the last step."""
    return [[Slot(FIRST, 0)], [Slot(SECOND, 1)]] if pair else [[Slot(FIRST, 0)]]


def _apply(step: Spec, parts: list[list[Slot]], add_special_tokens: bool) -> list[list[Slot]]:
    """The parts after one step of the post-processor."""
    if step["type"] == "TemplateProcessing":
        return _fill(step, parts, add_special_tokens)
    if step["type"] in ("BertProcessing", "RobertaProcessing"):
        return _wrap(step, parts, add_special_tokens)
    if step["type"] == "ByteLevel":
        return parts
    raise ValueError(
        f"The config's post-processor, {step['type']}, is not one that tokdata knows. Use a TemplateProcessing."
    )


def _adds_tokens(step: Spec) -> bool:
    if step["type"] == "TemplateProcessing":
        return any("SpecialToken" in piece for piece in step["single"] + step["pair"])
    return "cls" in step


def _wrap(step: Spec, parts: list[list[Slot]], add_special_tokens: bool) -> list[list[Slot]]:
    """Apply BERT's step, [CLS] A [SEP] B [SEP], or RoBERTa's, <s> A </s> </s> B </s>, whose type ids are all 0."""
    roberta = step["type"] == "RobertaProcessing"
    if roberta:
        parts = [[Slot(slot.id, 0) for slot in part] for part in parts]
    if not add_special_tokens:
        return parts
    start = Slot(step["cls"][1], 0)
    separator = Slot(step["sep"][1], 0)
    if roberta:
        later = [[separator, *part, separator] for part in parts[1:]]
    else:
        later = [[*part, Slot(separator.id, 1)] for part in parts[1:]]
    return [[start, *parts[0], separator], *later]


def _fill(step: Spec, parts: list[list[Slot]], add_special_tokens: bool) -> list[list[Slot]]:
    """Apply a TemplateProcessing step, which makes a part of each text and of each special token."""
    if len(parts) not in (1, 2):
        raise ValueError(
            f"The config's post-processor hands a template {len(parts)} texts; it takes 1 or 2. "
            "Leave only one template in the config."
        )
    filled = []
    for piece in step["single" if len(parts) == 1 else "pair"]:
        ((kind, fields),) = piece.items()
        name = fields["id"]
        type_id = fields["type_id"]
        if kind == "Sequence":
            if name == "B" and len(parts) == 1:
                raise ValueError("The config's single template uses $B, which only a pair has. Remove it there.")
            part = parts[1] if name == "B" else parts[0]
            filled.append([Slot(slot.id, type_id) for slot in part])
        elif name not in step["special_tokens"]:
            raise ValueError(
                f"The config's template uses {name!r}, which its special_tokens do not define. Add it to them."
            )
        elif add_special_tokens:
            filled.append([Slot(token_id, type_id) for token_id in step["special_tokens"][name]["ids"]])
    return filled
