"""Where each of the regexes in `patterns` is sure to end a word. `cut` says what a rule must meet."""

from functools import cache

import numpy as np

from tokdata.core.ragged import Array
from tokdata.tokenize.chars import CharTable, matches

LETTER, NUMBER, MARK, APOSTROPHE, OTHER, BLANK, NEWLINE, SPACE = range(8)
_SPACES = (BLANK, NEWLINE, SPACE)


@cache
def pattern_classes() -> CharTable:
    def learn(codes: Array) -> Array:
        members = {
            APOSTROPHE: codes == ord("'"),
            BLANK: codes == ord(" "),
            NEWLINE: (codes == ord("\r")) | (codes == ord("\n")),
            SPACE: matches(r"\s", codes),
            LETTER: matches(r"\p{L}", codes),
            NUMBER: matches(r"\p{N}", codes),
            MARK: matches(r"\p{M}", codes),
        }
        return np.select(list(members.values()), list(members), OTHER).astype(np.uint8)

    return CharTable(learn)


def before_spaces(before: int, after: int, then: int) -> bool:
    """No pattern carries a word on into a space, unless that is a line break."""
    return before < BLANK and after in (BLANK, SPACE)


def deepseek(before: int, after: int, then: int) -> bool:
    # A run of spaces leaves its last to the next word, and alone the rest of the run is matched alike.
    last_blank = before in _SPACES and after == BLANK and then < BLANK
    # Letters may go on with marks or a contraction, and with nothing else.
    letters_end = before == LETTER and after in (NUMBER, OTHER, NEWLINE)
    return last_blank or letters_end or before_spaces(before, after, then)


def _number_ends_or_starts(before: int, after: int) -> bool:
    return before < BLANK and (before == NUMBER) != (after == NUMBER)


def gpt2(before: int, after: int, then: int) -> bool:
    """Line breaks are spaces like any other here, and only a blank or an apostrophe can open letters."""
    last_space = before in _SPACES and after in _SPACES and then < BLANK
    signs_end = before == OTHER and after in (LETTER, NEWLINE)
    return last_space or signs_end or _number_ends_or_starts(before, after) or deepseek(before, after, then)


def llama3(before: int, after: int, then: int) -> bool:
    """Also GPT-4o's. A line break cannot open letters, and ends the same word whatever follows."""
    line_starts = before == NEWLINE and after in (LETTER, NUMBER)
    return line_starts or _number_ends_or_starts(before, after) or deepseek(before, after, then)
