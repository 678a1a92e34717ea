"""Any post-processor as a flat list of slots: a special id or a text, each with a type id."""

from typing import NamedTuple

from tokdata.config.library import Library, Spec

FIRST, SECOND = -1, -2
"""The slots that stand for the two texts."""


class Slot(NamedTuple):
    id: int
    type_id: int


class Trim(NamedTuple):
    """One step that takes a token's outer spaces out of its offsets."""

    spares_prefix_space: bool
    """Whether a single space at the start of the text is left in."""
    spares_window_start: bool
    """Whether one at the start of a later window is too."""


class Template(NamedTuple):
    slots: tuple[Slot, ...]

    @property
    def special_count(self) -> int:
        return sum(slot.id >= 0 for slot in self.slots)

    @property
    def texts(self) -> list[int]:
        return [slot.id for slot in self.slots if slot.id < 0]


def read_template(library: Library, *, pair: bool, add_special_tokens: bool) -> Template:
    """Run the post-processor on stand-ins for the texts."""
    if sum(map(_adds_tokens, library.processors)) > 1:
        raise ValueError(
            "Two members of the config's post-processor Sequence add special tokens, and the second would "
            "wrap each part of the first's output. Remove one from the config."
        )
    parts = _stand_ins(pair)
    for step in library.processors:
        parts = _apply(step, parts, add_special_tokens)
    template = Template(tuple(slot for part in parts for slot in part))

    for text, letter in [(FIRST, "A"), (SECOND, "B")][: 1 + pair]:
        if text not in template.texts:
            raise ValueError(
                f"The config's {'pair' if pair else 'single'} template has no ${letter}, so that text would "
                f"be discarded. Add ${letter} to the template{', or pass single texts' if pair else ''}."
            )
    for slot in template.slots:
        if slot.id >= 0 and library.token_of(slot.id) is None:
            raise ValueError(f"The config's template adds id {slot.id}, which is not in the vocabulary.")
    return template


def read_trims(
    library: Library, add_special_tokens: bool, *, pair: bool = False, text: int = FIRST
) -> tuple[Trim, ...]:
    """How the post-processor trims the offsets of a single text, or of one text of a pair."""
    trims, parts = [], _stand_ins(pair)
    for step in library.processors:
        if step.get("trim_offsets"):
            spares_space = step["add_prefix_space"]
            trims.append(Trim(spares_space, spares_space and _opens_its_part(text, parts)))
        parts = _apply(step, parts, add_special_tokens)
    return tuple(trims)


def _opens_its_part(text: int, parts: list[list[Slot]]) -> bool:
    """The library spares a space in the first token of each part, and an earlier step may have put its own there."""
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
    if step["type"] == "TemplateProcessing":
        return _fill(step, parts, add_special_tokens)
    if step["type"] in ("BertProcessing", "RobertaProcessing"):
        return _wrap(step, parts, add_special_tokens)
    if step["type"] == "ByteLevel":
        return parts
    raise ValueError(f"The config's post-processor, {step['type']}, is not one that tokdata knows.")


def _adds_tokens(step: Spec) -> bool:
    if step["type"] == "TemplateProcessing":
        return any("SpecialToken" in piece for piece in step["single"] + step["pair"])
    return "cls" in step


def _wrap(step: Spec, parts: list[list[Slot]], add_special_tokens: bool) -> list[list[Slot]]:
    roberta = step["type"] == "RobertaProcessing"
    if roberta:
        parts = [[Slot(slot.id, 0) for slot in part] for part in parts]
    if not add_special_tokens:
        return parts
    start, separator = Slot(step["cls"][1], 0), Slot(step["sep"][1], 0)
    later = [[separator, *part, separator] if roberta else [*part, Slot(separator.id, 1)] for part in parts[1:]]
    return [[start, *parts[0], separator], *later]


def _fill(step: Spec, parts: list[list[Slot]], add_special_tokens: bool) -> list[list[Slot]]:
    if len(parts) not in (1, 2):
        raise ValueError(f"The config's post-processor hands a template {len(parts)} texts; it takes 1 or 2.")
    filled = []
    for piece in step["single" if len(parts) == 1 else "pair"]:
        ((kind, fields),) = piece.items()
        name, type_id = fields["id"], fields["type_id"]
        if kind == "Sequence":
            if name == "B" and len(parts) == 1:
                raise ValueError("The config's single template uses $B, which only a pair has.")
            filled.append([Slot(slot.id, type_id) for slot in parts[name == "B"]])
        elif name not in step["special_tokens"]:
            raise ValueError(f"The config's template uses {name!r}, which its special_tokens do not define.")
        elif add_special_tokens:
            filled.append([Slot(token_id, type_id) for token_id in step["special_tokens"][name]["ids"]])
    return filled
