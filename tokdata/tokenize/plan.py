"""The allow-list: which steps reproduce a config, judged by its structure alone."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from tokdata.config.library import Library, Spec, normalizer
from tokdata.core.ragged import Tokens
from tokdata.tokenize.models import bpe
from tokdata.tokenize.models.alphabet import Alphabet
from tokdata.tokenize.models.unigram import Unigram
from tokdata.tokenize.models.wordpiece import WordPiece
from tokdata.tokenize.models.words import AfterSteps, AskLibrary, WordModel
from tokdata.tokenize.pieces import NoFastPath, Pieces, Step
from tokdata.tokenize.regex.syntax import ANY_CHAR, Char, Repeat, Tree, literal, parse
from tokdata.tokenize.steps.added import FindAddedTokens
from tokdata.tokenize.steps.edit import Prepend, ReplaceLiteral, ReplaceRuns, Strip
from tokdata.tokenize.steps.normalize import map_chars
from tokdata.tokenize.steps.patterns import GPT2, PATTERNS, SplitByPattern
from tokdata.tokenize.steps.regex import ReplaceRegex, SplitByRegex
from tokdata.tokenize.steps.spell_bytes import spell_bytes
from tokdata.tokenize.steps.split import CutWithDigits, SplitBefore, SplitByClass
from tokdata.tokenize.table import PieceTable
from tokdata.tokenize.trie import LARGEST_VALUE

_CHAR_MAPS = ("BertNormalizer", "Lowercase", "NFC", "NFD", "NFKC", "NFKD", "Nmt", "Precompiled", "StripAccents")
# The regexes that match a run of one character: that character as a regex, and the shortest run that matches.
_RUNS = {" {2,}": (" ", 2), " +": (" ", 1), r"\s+": (r"\s", 1)}
_DEEPSEEK_CJK = "[一-龥\u3040-ゟ゠-ヿ]+"
# These match only runs of one class, so a long row can be clipped under them.
_BLOOM = r" ?[^(\s|[.,!?…。，、।۔،])]+"
_DEBERTA_SPACES = r"\s{2,}|[\n\r\t]"


class Plan(NamedTuple):
    """A fast path. Text goes through `steps` in order, and `model` turns the pieces of so many rows into ids."""

    name: str
    steps: list[Step]
    model: Callable[[Pieces, int], Tokens]

    @property
    def can_clip(self) -> bool:
        """Whether a part of a row gives the same pieces as the whole row does, but for a few at the edge."""
        return all(step.is_local for step in self.steps if isinstance(step, SplitByRegex | ReplaceRegex))


def plan(library: Library) -> Plan:
    """The fast path for a config. Raises NoFastPath if it has anything that is not on the list."""
    if library.option("dropout"):
        raise NoFastPath("BPE dropout is random")
    if library.largest_id > LARGEST_VALUE:
        raise NoFastPath("ids from 2**24 up")
    steps = [
        *_added(library, normalized=False),
        *(step for spec in library.normalizers for step in _normalizer(spec)),
        *_added(library, normalized=True),
    ]
    splitters = library.pre_tokenizers
    byte_level = bool(splitters) and splitters[-1]["type"] == "ByteLevel"
    if _is_alphabet(library):
        return Plan("character table", steps, Alphabet(library, byte_level))

    steps += [step for place in range(len(splitters)) for step in _pre_tokenizer(library, place)]
    name, model = _word_model(library, byte_level)
    name = f"piece table, {name}"
    for place, step in enumerate(steps):
        # The first splitter that makes words is replaced by its quick `cut`. It and the steps after it then run only
        # on pieces that are new to the table.
        if isinstance(step, SplitByClass | SplitByPattern) and step.cut:
            before = steps[place - 1] if place else None
            if isinstance(before, SplitByClass) and before.splits_digits:
                cut = CutWithDigits(before, step.cut)
                return Plan(name, [*steps[: place - 1], cut], PieceTable(AfterSteps(steps[place - 1 :], model)))
            return Plan(name, [*steps[:place], step.cut], PieceTable(AfterSteps(steps[place:], model)))
    if isinstance(model, bpe.Bpe) and (seams := model.seams(library)):
        steps.append(seams)
    return Plan(name, steps, PieceTable(model))


def _added(library: Library, *, normalized: bool) -> list[Step]:
    """The step that finds the added tokens that are matched after normalizing, or those before. There may be none."""
    tokens = [token for token in library.added_tokens if token.normalized == normalized]
    if not tokens:
        return []
    patterns = [token.content for token in tokens]
    if normalized:
        normalize = normalizer(library.normalizers)
        patterns = [normalize(pattern) for pattern in patterns]
    return [FindAddedTokens(tokens, patterns, library.split_special_tokens)]


def _normalizer(spec: Spec) -> Iterator[Step]:
    """The steps that reproduce one normalizer."""
    match spec:
        case {"type": kind} if kind in _CHAR_MAPS:
            yield map_chars(spec)
        case {"type": "Replace", "pattern": {"String": string}, "content": content} if string:
            yield map_chars(spec) if len(string) == 1 else ReplaceLiteral(string, content)
        case {"type": "Replace", "pattern": {"Regex": pattern}, "content": content} if pattern in _RUNS:
            yield ReplaceRuns(*_RUNS[pattern], content)
        case {"type": "Replace", "pattern": {"Regex": pattern}, "content": content}:
            yield ReplaceRegex(parse(pattern), content, is_local=pattern == _DEBERTA_SPACES)
        case {"type": "Prepend", "prepend": prefix}:
            yield Prepend(prefix, unless_present=False)
        case {"type": "Strip"}:
            yield Strip(spec["strip_left"], spec["strip_right"])
        case _:
            raise _unlisted("normalizer", spec)


def _pre_tokenizer(library: Library, place: int) -> Iterator[Step]:
    """The steps that reproduce the pre-tokenizer at `place` in the config's sequence."""
    spec = library.pre_tokenizers[place]
    is_first = place == 0
    is_last = place == len(library.pre_tokenizers) - 1
    sees_raw_text = is_first and not library.normalizers
    match spec:
        case {"type": "Whitespace" | "WhitespaceSplit"}:
            yield SplitByClass(spec, isolates=False)
        case {"type": "BertPreTokenizer"}:
            yield SplitByClass(spec, isolates=True)
        case {"type": "Punctuation", "behavior": "Contiguous" | "Removed" | "Isolated" as behavior}:
            yield SplitByClass(spec, isolates=behavior == "Isolated", makes_words=is_last)
        case {"type": "Digits"}:
            yield SplitByClass(spec, isolates=spec["individual_digits"], makes_words=False)
        case {"type": "ByteLevel"}:
            if spec["add_prefix_space"]:
                yield Prepend(" ", unless_present=True)
            if spec["use_regex"]:
                yield SplitByPattern(GPT2)
            if not is_last:
                yield spell_bytes
        # "first" marks only the piece that starts the original text, and an earlier step may have removed that.
        case {"type": "Metaspace", "prepend_scheme": scheme} if scheme != "first" or sees_raw_text:
            marker = spec["replacement"]
            if is_first or library.pre_tokenizers[place - 1]["type"] != "WhitespaceSplit":
                yield map_chars({"type": "Replace", "pattern": {"String": " "}, "content": marker})
            if scheme != "never":
                yield Prepend(marker, unless_present=True, first_only=scheme == "first")
            if spec["split"]:
                yield SplitBefore(marker)
        case {"type": "Split", "pattern": {"String": " "}, "invert": False} if is_first and _has_no_spaces(library):
            pass  # There is nothing to split at.
        case {"type": "Split", "pattern": {"Regex": pattern}}:
            yield _regex_split(spec, pattern)
        case {"type": "Split", "pattern": {"String": string}}:
            yield SplitByRegex(literal(string), spec["behavior"], invert=spec["invert"], is_local=len(string) <= 1)
        case {"type": "CharDelimiterSplit", "delimiter": delimiter}:
            yield SplitByRegex(literal(delimiter), "Removed", is_local=True)
        case {"type": "FixedLength", "length": length} if length > 0:
            yield SplitByRegex(Repeat(Char(ANY_CHAR), 1, length, greedy=True), "Isolated")
        case _:
            raise _unlisted("pre-tokenizer", spec)


def _regex_split(spec: Spec, pattern: str) -> Step:
    """The step that is written for this very pattern, if there is one, and otherwise its automaton."""
    isolates = spec["behavior"] == "Isolated"
    if pattern == _DEEPSEEK_CJK and isolates:
        return SplitByClass(spec, isolates=False, makes_words=False)
    escaped = pattern.replace("\r", r"\r").replace("\n", r"\n")
    if escaped in PATTERNS and _matches_become_words(spec):
        return SplitByPattern(escaped, with_gaps=isolates)
    tree = parse(pattern)
    return SplitByRegex(tree, spec["behavior"], invert=spec["invert"], is_local=pattern == _BLOOM or _is_run(tree))


def _is_run(tree: Tree) -> bool:
    """Whether a pattern is one character of some class, or a whole run of them."""
    match tree:
        case Char() | Repeat(body=Char(), least=1, most=None):
            return True
        case _:
            return False


def _matches_become_words(spec: Spec) -> bool:
    return bool(spec["behavior"] == "Isolated" or (spec["behavior"] == "Removed" and spec["invert"]))


def _has_no_spaces(library: Library) -> bool:
    """Whether the last normalizer replaces every space."""
    last = library.normalizers[-1] if library.normalizers else {}
    return last.get("pattern") == {"String": " "} and " " not in last["content"]


def _unlisted(role: str, spec: Spec) -> NoFastPath:
    reason = f"no kernel for the {role} {spec['type']}"
    if spec["type"] in ("FixedLength", "Metaspace", "Punctuation", "Replace"):  # Other uses of these are listed.
        reason += " as this config uses it"
    return NoFastPath(reason)


def _is_alphabet(library: Library) -> bool:
    """Whether a character's id is the same wherever it stands, so that cuts make no difference."""
    options = ("continuing_subword_prefix", "end_of_word_suffix", "byte_fallback", "ignore_merges", "fuse_unk")
    if library.model_type != "BPE" or any(library.option(name) for name in options):
        return False
    if any(spec["type"] != "Strip" for spec in library.normalizers) or _lacks_unknown(library):
        return False
    splitters = library.pre_tokenizers
    if splitters and splitters[-1]["type"] == "ByteLevel" and not splitters[-1]["add_prefix_space"]:
        splitters = splitters[:-1]
    only_cut = all(
        spec["type"] in ("Split", "Digits", "Punctuation") and spec.get("behavior") != "Removed" for spec in splitters
    )
    return only_cut and not library.model["merges"]


def _lacks_unknown(library: Library) -> bool:
    """Whether the library fails on unknown text. No kernel is used then, so that its error is raised."""
    return library.unknown_id is None and (library.model_type != "BPE" or library.option("unk_token") is not None)


def _word_model(library: Library, byte_level: bool) -> tuple[str, WordModel]:
    """What turns words into ids, with its name for `repr(encoder)`."""
    kind = library.model_type
    unknown = library.unknown_id
    if kind == "BPE" and bpe.has_kernel(library, byte_level) and not _lacks_unknown(library):
        return "BPE kernel", bpe.Bpe(library, byte_level)
    if kind in ("WordPiece", "WordLevel", "Unigram") and unknown is not None and not byte_level:
        model = Unigram(library, unknown) if kind == "Unigram" else WordPiece(library, unknown)
        return f"{kind} kernel", model
    return "new pieces from the library", AskLibrary(library, byte_level)
