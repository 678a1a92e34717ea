"""Text to ids: by the fast path where the config has one, else through the library."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import numpy as np

from tokdata.config.continuation import without_prefix
from tokdata.config.library import Library, LibraryError
from tokdata.config.template import Trim
from tokdata.core.ragged import Array, Texts, Tokens, lengths_of, positions_in
from tokdata.tokenize.bulk import Group, in_chunks
from tokdata.tokenize.decode import Decoder
from tokdata.tokenize.long_rows import Clipper, TokenLimit
from tokdata.tokenize.offsets.align import Aligner
from tokdata.tokenize.pieces import NoFastPath, gather, longest_span
from tokdata.tokenize.plan import Plan, plan
from tokdata.tokenize.table import PieceTable
from tokdata.tokenize.whole_rows import RowError, WholeRows

_HARD_TEXTS = [
    "",
    " Hello,  World's END... it'll\tcost $1234.50 (isn'T it?)\r\n\n    x=f(y)//z \n ",
    "Crème İß ǅ e\u0301\u0323 ﬁ½ ``中文かなｶﾞ한국어'' Ёж مَرْحَبًا क्षि \u200d\xa0\u3000\x00\x1c▁\ufffd👍🏽",
    "Donau" + "dampfschiff" * 8,
]


class Engine:
    def __init__(self, library: Library) -> None:
        self.library = library
        self.whole_rows = WholeRows(library)
        self.decoder = Decoder(library)

    def __reduce__(self) -> tuple[Any, ...]:
        return Engine, (self.library,)

    @cached_property
    def _plan(self) -> Plan | str:
        """The fast path, or the reason why there is none."""
        try:
            fast = plan(self.library)
            self._guard(fast)
        except (NoFastPath, LibraryError) as reason:
            return str(reason)
        finally:
            self.library.forget_model()
        return fast

    def _guard(self, fast: Plan) -> None:
        """A last defence against a version of the library that behaves otherwise."""
        added = [token.content for token in self.library.added_tokens]
        for text in _HARD_TEXTS + [f"{token}a {token} {token}b" for token in added[:4] + added[4:][-4:]]:
            try:
                expected = self.library.encode([text], offsets=False)[0].ids
            except LibraryError:
                if self.library.unknown_id is None:
                    continue  # A model without an unknown token may fail on these by design.
                raise
            tokens = self._run(fast, Texts.of([text]))
            if tokens.ids[: tokens.bounds[0, 1]].tolist() != expected:
                raise NoFastPath(f"the fast path differs from it on {text!a}")

    @cached_property
    def _aligner(self) -> Aligner | str:
        """What finds the offsets of the fast path's ids, or the reason why the library has to."""
        if isinstance(self._plan, str):
            return self._plan
        try:
            aligner = Aligner(self.library)
            self._guard_offsets(self._plan, aligner)
        except (NoFastPath, LibraryError) as reason:
            return str(reason)
        return aligner

    def _guard_offsets(self, fast: Plan, aligner: Aligner) -> None:
        """The same defence for offsets. Each word is tried alone too, since one in doubt spoils its whole row."""
        texts = Texts.of([*_HARD_TEXTS, *" ".join(_HARD_TEXTS).split(" ")])
        try:
            ours, expected = self._with_offsets(fast, aligner, (), texts), self._by_library(texts, ())
        except RowError:
            return  # A model without an unknown token may fail on these by design.
        assert ours.offsets is not None
        assert expected.offsets is not None
        if ours.offsets[positions_in(ours.bounds)].tolist() != expected.offsets.tolist():
            raise NoFastPath("the fast path differs from it in offsets")

    @cached_property
    def for_continuations(self) -> "Engine":
        """The engine for text that goes on from other text. It is this one, unless that puts a space before a text."""
        library = without_prefix(self.library)
        return self if library is self.library else Engine(library)

    @cached_property
    def _clipper(self) -> Clipper:
        return Clipper(self.library)

    @property
    def is_fast(self) -> bool:
        return not isinstance(self._plan, str)

    @property
    def has_alphabet(self) -> bool:
        """Whether each character is one token, so that the fast path is a look-up in a table."""
        return not isinstance(self._plan, str) and not isinstance(self._plan.model, PieceTable)

    @property
    def path(self) -> str:
        return f"library ({self._plan})" if isinstance(self._plan, str) else self._plan.name

    @property
    def offsets_path(self) -> str:
        """`path`, for a call that asks for offsets."""
        return f"library ({self._aligner})" if isinstance(self._aligner, str) else self.path

    def tokenize(
        self, texts: Texts, *, offsets: bool = False, trims: tuple[Trim, ...] = (), limit: TokenLimit | None = None,
        threads: int | None = None,
    ) -> Tokens:  # fmt: skip
        """With `offsets`, each token also gets its character span, and `trims` strip spaces from those spans.

        With `limit`, a long row is read only until it has more tokens than truncation can leave. This raises RowError
        for a row that the library fails on. `threads` is the rule of that name.
        """
        tokenize, is_fast = self._tokenizer(trims if offsets else None)
        clipped = []
        # Offsets count from a row's start, so with them only its end can go unread.
        if limit and longest_span(texts.bounds) > limit.long_row and not (offsets and limit.from_end):
            with suppress(NoFastPath, LibraryError, RowError):
                clipped = self._clipped(texts, tokenize if offsets else None, limit, threads)
        return in_chunks(tokenize, texts, threads=threads if is_fast else 1, settled=clipped)

    def _tokenizer(self, trims: tuple[Trim, ...] | None) -> tuple[Callable[[Texts], Tokens], bool]:
        """The function for one chunk, and whether it is a fast path. It gives offsets unless `trims` is None."""
        fast = self._plan
        if isinstance(fast, Plan):
            if trims is None:
                return partial(self._run_or_ask, fast), True
            if isinstance(self._aligner, Aligner):
                return partial(self._with_offsets, fast, self._aligner, trims), True
        return partial(self._by_library, trims=trims), False

    def _clipped(
        self, texts: Texts, with_offsets: Callable[[Texts], Tokens] | None, limit: TokenLimit, threads: int | None
    ) -> list[Group]:
        """The tokens of those long rows that can safely be read only in part."""
        if isinstance(self._plan, str) or not self._plan.can_clip:
            return []
        fast = self._plan
        if not self.has_alphabet:  # An alphabet's ids never depend on their neighbours.
            fast = fast._replace(steps=[*fast.steps, partial(self._clipper.drop_edge, limit)])

        def tokenize(texts: Texts) -> Tokens:
            certain = self._run(fast, texts)
            if with_offsets is None:
                return certain
            tokens = with_offsets(texts)
            return tokens.cut_to(lengths_of(certain.bounds), False)._replace(vanished=tokens.vanished)

        return self._clipper.settle(texts, limit, partial(in_chunks, tokenize, threads=1 if with_offsets else threads))

    def _run_or_ask(self, fast: Plan, texts: Texts) -> Tokens:
        try:
            return self._run(fast, texts)
        except (NoFastPath, LibraryError):
            return self._by_library(texts, None)

    def _with_offsets(self, fast: Plan, aligner: Aligner, trims: tuple[Trim, ...], texts: Texts) -> Tokens:
        """The fast path's ids with their offsets. The library gives those of the rows that the aligner is unsure of."""
        try:
            ids, bounds, vanished, *_ = self._run(fast, texts)
            ids = ids[: bounds.max(initial=0)]
            offsets, unsure = aligner(texts, Tokens(ids, bounds, vanished), trims)
            self._ask_for_offsets(texts, bounds, unsure, trims, offsets)
        except (NoFastPath, LibraryError, RowError):
            return self._by_library(texts, trims)
        return Tokens(ids, bounds, vanished, offsets)

    def true_offsets(self, texts: Texts, tokens: Tokens) -> Array:
        """`Tokens.offsets` for the tokens of whole texts: untrimmed, and unshifted as `Forms.of_cluster` explains."""
        tokens = tokens._replace(ids=tokens.ids[: tokens.bounds.max(initial=0)])
        offsets = None
        if isinstance(self._aligner, Aligner):
            with suppress(NoFastPath):
                offsets, unsure = self._aligner(texts, tokens, (), unshifted=True)
        if offsets is None:
            offsets, unsure = np.zeros((len(tokens.ids), 4), np.int32), np.arange(len(texts.bounds))
        self._ask_for_offsets(texts, tokens.bounds, unsure, (), offsets)
        return offsets

    def _ask_for_offsets(self, texts: Texts, bounds: Array, rows: Array, trims: tuple[Trim, ...], out: Array) -> None:
        """Write the library's offsets for some rows to `out`, in which their tokens have these `bounds`."""
        if len(rows):
            out[positions_in(bounds[rows])] = self._by_library(texts.take(rows), trims).offsets

    def _run(self, fast: Plan, texts: Texts) -> Tokens:
        """The fast path: each step cuts or edits the pieces of text, and the model gives their ids."""
        pieces = gather(texts)
        for step in fast.steps:
            pieces = step(pieces)
        return fast.model(pieces, len(texts.bounds))

    def _by_library(self, texts: Texts, trims: tuple[Trim, ...] | None) -> Tokens:
        return self.whole_rows.tokenize(texts.strings(), trims)
