"""The adapter: the one file that imports `tokenizers`."""

import gc
import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, wraps
from typing import Any, ClassVar, NamedTuple, Protocol, TypeVar
from weakref import WeakKeyDictionary, WeakSet

import tokenizers

from tokdata.compat.lazy_torch import get_worker_info
from tokdata.compat.tokenizer_state import component_as_json

Spec = dict[str, Any]
"""A component of a config, as JSON."""


class Encoding(Protocol):
    """What tokdata reads of a `tokenizers.Encoding`."""

    ids: list[int]
    tokens: list[str]
    offsets: list[tuple[int, int]]
    word_ids: list[int]


class AddedToken(NamedTuple):
    id: int
    content: str
    special: bool
    normalized: bool
    single_word: bool
    lstrip: bool
    rstrip: bool


class LibraryError(ValueError):
    """`tokenizers` failed, or panicked."""


@contextmanager
def _ordinary_errors() -> Iterator[None]:
    """Raise LibraryError in place of the library's bare Exception, and of a Rust panic, which is no Exception."""
    try:
        yield
    except BaseException as error:
        if type(error) is not Exception and type(error).__name__ != "PanicException":
            raise
        # The library's message can quote the whole file.
        message = str(error)
        raise LibraryError(message if len(message) < 200 else f"{message[:90]} ... {message[-90:]}") from None


def members(spec: Spec | None) -> list[Spec]:
    """A component's steps in order, with sequences flattened."""
    if spec is None:
        return []
    if spec["type"] != "Sequence":
        return [spec]
    (steps,) = (value for key, value in spec.items() if key != "type")
    return [member for step in steps for member in members(step)]


def is_tokenizer(candidate: object) -> bool:
    return isinstance(candidate, tokenizers.Tokenizer | tokenizers.implementations.BaseTokenizer)


def config_of(tokenizer: Any) -> str:
    """A `tokenizers` tokenizer as the text of a tokenizer.json."""
    with _ordinary_errors():
        return str(tokenizer.to_str())


def _blank(**components: Spec) -> Any:
    """A tokenizer with no vocabulary, which is the way to build a component from its JSON."""
    model = {"type": "WordLevel", "vocab": {}, "unk_token": ""}
    return tokenizers.Tokenizer.from_str(json.dumps({"model": model, **components}))


def splitter(spec: Spec) -> Callable[[str], list[tuple[str, tuple[int, int]]]]:
    """One pre-tokenizer, as a function from text to its words and their places."""
    return _blank(pre_tokenizer=spec).pre_tokenizer.pre_tokenize_str  # type: ignore[no-any-return]


def normalizer(specs: Sequence[Spec]) -> Callable[[str], str]:
    """Normalizers in sequence, as a function."""
    sequence = {"type": "Sequence", "normalizers": list(specs)}
    normalize: Callable[[str], str] = _blank(normalizer=sequence).normalizer.normalize_str
    with_ordinary_errors = _ordinary_errors()
    return with_ordinary_errors(normalize)


def decoder(specs: Sequence[Spec]) -> Callable[[list[str]], str]:
    """Decoders in sequence, as a function from tokens to text."""
    return _blank(decoder={"type": "Sequence", "decoders": list(specs)}).decoder.decode  # type: ignore[no-any-return]


class Library:
    """A private copy of a tokenizer that gives bare ids: no truncation, template or padding."""

    _loaded: ClassVar["WeakSet[Library]"] = WeakSet()

    def __init__(self, config: str, split_special_tokens: bool) -> None:
        self.config = config
        self.split_special_tokens = split_special_tokens
        with _ordinary_errors():
            tokenizer = self._tokenizer = tokenizers.Tokenizer.from_str(config)
        self.truncation: Spec | None = tokenizer.truncation
        self.padding: Spec | None = tokenizer.padding
        self.normalizers = members(component_as_json(tokenizer.normalizer))
        self.pre_tokenizers = members(component_as_json(tokenizer.pre_tokenizer))
        self.processors = members(component_as_json(tokenizer.post_processor))
        self.model_type = type(tokenizer.model).__name__
        self.added_tokens = [
            AddedToken(token_id, *(getattr(token, field) for field in AddedToken._fields[1:]))
            for token_id, token in sorted(tokenizer.get_added_tokens_decoder().items())
        ]
        self.special_ids = frozenset(token.id for token in self.added_tokens if token.special)
        tokenizer.no_truncation()
        tokenizer.no_padding()
        tokenizer.post_processor = tokenizers.processors.Sequence([])
        tokenizer.encode_special_tokens = split_special_tokens
        self.fuses_tokens = tokenizer.decoder is None and self._tokens_spell_the_text()
        """Whether decoding joins tokens with nothing between them, where the config alone would put spaces."""
        if self.fuses_tokens:
            tokenizer.decoder = tokenizers.decoders.Fuse()
        self._loaded.add(self)

    @cached_property
    def key(self) -> str:
        """A digest of the config's text."""
        return hashlib.sha1(self.config.encode(), usedforsecurity=False).hexdigest()

    @classmethod
    def loaded(cls, key: str | None) -> "Library | None":
        """A library with this `key` that is alive in this process, if there is one."""
        return next((library for library in list(cls._loaded) if library.key == key), None)

    def __reduce__(self) -> tuple[Any, ...]:
        return Library, (self.config, self.split_special_tokens)

    def _tokens_spell_the_text(self) -> bool:
        """Whether spaces are tokens like any other, so that decoding must add none."""
        marks_words = self.option("continuing_subword_prefix") or self.option("end_of_word_suffix")
        return not marks_words and all(
            step["type"] in ("Split", "Digits", "Punctuation", "FixedLength") and step.get("behavior") != "Removed"
            for step in self.pre_tokenizers
        )

    @property
    def decoders(self) -> list[Spec] | None:
        """The steps of decoding, or None if there is no decoder."""
        spec = component_as_json(self._tokenizer.decoder)
        return None if spec is None else members(spec)

    def option(self, name: str) -> Any:
        """One of the model's settings, or None if a model of its type has no such setting."""
        return getattr(self._tokenizer.model, name, None)

    @cached_property
    def model(self) -> Spec:
        """The model as JSON. It is large, so call `forget_model` when done with it.

        Unigram's comes from the library, whose JSON parser rounds some scores differently from Python's.
        """
        # Collections triggered by a few hundred thousand new lists would triple the time.
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            if self.model_type == "Unigram":
                spec = component_as_json(self._tokenizer.model)
            else:
                spec = json.loads(self.config)["model"]
        finally:
            if was_collecting:
                gc.enable()
        return spec or {}

    def forget_model(self) -> None:
        """Free the model's JSON, after caching the two properties that would otherwise parse it again."""
        if "model" in self.__dict__:
            _ = self.unknown_id, self.largest_id
            del self.model

    @cached_property
    def largest_id(self) -> int:
        vocab = self.model["vocab"]
        largest = max(vocab.values(), default=0) if isinstance(vocab, dict) else len(vocab) - 1
        return int(max([largest, *(token.id for token in self.added_tokens)]))

    def merges(self) -> tuple[list[str], list[str]]:
        """The left and the right side of each of BPE's merges, by rank."""
        merges = self.model["merges"]
        if merges and isinstance(merges[0], str):  # Older files write a merge as "left right".
            sides = " ".join(merge for merge in merges if not merge.startswith("#version")).split(" ")
            return sides[:-1:2], sides[1::2]
        return [left for left, _ in merges], [right for _, right in merges]

    @cached_property
    def unknown_id(self) -> int | None:
        if self.model_type == "Unigram":
            return self.model.get("unk_id")
        return None if self.option("unk_token") is None else self.model_id(self.option("unk_token"))

    def vocabulary(self, *, with_added_tokens: bool = True) -> dict[str, int]:
        return dict(self._tokenizer.get_vocab(with_added_tokens=with_added_tokens))

    def size(self, *, with_added_tokens: bool) -> int:
        return int(self._tokenizer.get_vocab_size(with_added_tokens=with_added_tokens))

    def model_id(self, token: str) -> int | None:
        """A token's id in the model's own vocabulary, which leaves out added tokens."""
        token_id: int | None = self._tokenizer.model.token_to_id(token)
        return token_id

    def id_of(self, token: str) -> int | None:
        token_id: int | None = self._tokenizer.token_to_id(token)
        return token_id

    def token_of(self, token_id: int) -> str | None:
        return self._tokenizer.id_to_token(token_id) if 0 <= token_id < 2**32 else None

    def encode(self, texts: Sequence[str], *, offsets: bool) -> list[Encoding]:
        encode = self._tokenizer.encode_batch if offsets else self._tokenizer.encode_batch_fast
        with _ordinary_errors():
            if get_worker_info() is None:
                return list(encode(texts, add_special_tokens=False))
            # A batch of one stays off the library's thread pool, which does not survive a fork.
            return [encode([text], add_special_tokens=False)[0] for text in texts]

    def words(self, text: str) -> list[str]:
        """The words that the model is given for a text, after normalizing and splitting."""
        normalize, split = self._tokenizer.normalizer, self._tokenizer.pre_tokenizer
        with _ordinary_errors():
            text = text if normalize is None else normalize.normalize_str(text)
            return [text] if split is None else [word for word, _ in split.pre_tokenize_str(text)]

    def encode_words(self, words: Sequence[str]) -> tuple[list[list[int]], list[int]]:
        """The model's ids for each word, and how many of its bytes they cover: fewer if some vanished."""
        with _ordinary_errors():
            tokenized = list(map(self._tokenizer.model.tokenize, words))
        ids = [[token.id for token in tokens] for tokens in tokenized]
        return ids, [tokens[-1].offsets[1] if tokens else 0 for tokens in tokenized]

    def decode(self, rows: list[list[int]]) -> list[str]:
        """The text of each row, special tokens included."""
        with _ordinary_errors():
            if len(rows) > 1 and get_worker_info() is None:
                return list(self._tokenizer.decode_batch(rows, skip_special_tokens=False))
            return [self._tokenizer.decode(row, skip_special_tokens=False) for row in rows]


Fact = TypeVar("Fact")


def once_for_each(function: Callable[[Library], Fact]) -> Callable[[Library], Fact]:
    """Cache a slow function of a library, without making the library outlive its users."""
    known: WeakKeyDictionary[Library, Fact] = WeakKeyDictionary()

    @wraps(function)
    def remembered(library: Library) -> Fact:
        if library not in known:
            known[library] = function(library)
        return known[library]

    return remembered
