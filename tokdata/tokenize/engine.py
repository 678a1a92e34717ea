"""Text to ids: by the fast path where the config has one, else through the library."""

from functools import cached_property, partial
from typing import Any

import numpy as np

from tokdata.config.library import Library, LibraryError
from tokdata.config.template import Trim
from tokdata.ragged import Array, Texts, Tokens, lengths_of
from tokdata.tokenize.bulk import in_chunks, join
from tokdata.tokenize.long_rows import Clipper, Keep, drop_edge_words
from tokdata.tokenize.pieces import NoFastPath, Step, gather, longest_span
from tokdata.tokenize.plan import Plan, plan
from tokdata.tokenize.whole_rows import WholeRows

_HARD_TEXTS = [
    "",
    " Hello,  World's END... it'll\tcost $1234.50 (isn'T it?)\r\n\n    x=f(y)//z \n ",
    "Crème İß ǅ e\u0301\u0323 ﬁ½ ``中文かなｶﾞ한국어'' Ёж مَرْحَبًا क्षि \u200d\xa0\u3000\x00\x1c▁\ufffd👍🏽",
]


class Engine:
    def __init__(self, library: Library) -> None:
        self.library = library
        self.whole_rows = WholeRows(library)

    def __reduce__(self) -> tuple[Any, ...]:
        return Engine, (self.library,)

    @cached_property
    def _plan(self) -> Plan | str:
        """The fast path, or the reason why there is none."""
        try:
            fast = plan(self.library)
            self._guard(fast)
        except NoFastPath as reason:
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
                continue
            tokens = self._run(fast.steps, fast, Texts.of([text]))
            if tokens.ids[: tokens.bounds[0, 1]].tolist() != expected:
                raise NoFastPath(f"the fast path differs from it on {text!a}")

    @cached_property
    def _clipper(self) -> Clipper:
        return Clipper(self.library)

    @property
    def is_fast(self) -> bool:
        return not isinstance(self._plan, str)

    @property
    def path(self) -> str:
        return f"library ({self._plan})" if isinstance(self._plan, str) else self._plan.name

    def tokenize(
        self, texts: Texts, trims: tuple[Trim, ...] | None = None, keep: Keep | None = None, most_ids: int | None = None
    ) -> Tokens:
        """With `trims`, even none, the tokens have offsets. With `keep`, a row may stop past that many tokens.

        Raises RowError, and MemoryError past `most_ids`.
        """
        fast = self._plan if trims is None else ""
        if isinstance(fast, str):
            return in_chunks(partial(self._by_library, trims=trims), texts, most_ids, threads=False)
        if keep is None or longest_span(texts.bounds) <= keep.long_row:
            return self._in_kernels(fast.steps, fast, texts, most_ids)

        steps = list(fast.steps)
        if fast.words_after is not None:
            steps.insert(fast.words_after, partial(drop_edge_words, keep))
        try:
            groups = self._clipper.settle(texts, keep, lambda clipped: self._clipped(steps, fast, clipped, most_ids))
        except (NoFastPath, LibraryError):
            groups = []
        bounds = texts.bounds.copy()
        for rows, _ in groups:
            bounds[rows] = 0
        rest: tuple[Array, Tokens] = (
            np.arange(len(bounds)),
            self._in_kernels(fast.steps, fast, Texts(texts.data, bounds), most_ids),
        )
        return join([rest, *groups], len(bounds), sum(lengths_of(tokens.bounds).sum() for _, tokens in [rest, *groups]))

    def _clipped(self, steps: list[Step], fast: Plan, texts: Texts, most_ids: int | None) -> Tokens:
        return in_chunks(partial(self._run, steps, fast), texts, most_ids, threads=True)

    def _in_kernels(self, steps: list[Step], fast: Plan, texts: Texts, most_ids: int | None) -> Tokens:
        def tokenize(chunk: Texts) -> Tokens:
            try:
                return self._run(steps, fast, chunk)
            except (NoFastPath, LibraryError):
                return self._by_library(chunk, None)

        return in_chunks(tokenize, texts, most_ids, threads=True)

    def _run(self, steps: list[Step], fast: Plan, texts: Texts) -> Tokens:
        pieces = gather(texts)
        for step in steps:
            pieces = step(pieces)
        return fast.model(pieces, len(texts.bounds))

    def _by_library(self, texts: Texts, trims: tuple[Trim, ...] | None) -> Tokens:
        return self.whole_rows.tokenize(texts.strings(), trims)
