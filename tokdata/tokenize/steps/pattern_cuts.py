"""Where each of the regexes in patterns.py is sure to end a word. cut.py says what such a rule must meet.

A rule is asked about one place in the text. `before` is the class of the character before it, `after` that of the one
after it, and `then` that of the next, or END.
"""

from functools import cache

import numpy as np

from tokdata.core.ragged import Array
from tokdata.tokenize.chars import CharTable, matches

LETTER, NUMBER, MARK, APOSTROPHE, OTHER, BLANK, NEWLINE, SPACE = range(8)
"""The classes of characters. BLANK is " ", and SPACE is any other whitespace that is not a line break."""
_SPACES = (BLANK, NEWLINE, SPACE)
_VISIBLE = (LETTER, NUMBER, MARK, APOSTROPHE, OTHER)


@cache
def pattern_classes() -> CharTable:
    """The class of every character."""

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
    return before in _VISIBLE and after in (BLANK, SPACE)


def deepseek(before: int, after: int, then: int) -> bool:
    """The rule for DeepSeek's pattern. Its cuts also hold for the patterns below."""
    # A run of spaces leaves its last to the next word, and alone the rest of the run is matched alike.
    last_blank = before in _SPACES and after == BLANK and then in _VISIBLE
    # Letters may go on with marks or a contraction, and with nothing else.
    letters_end = before == LETTER and after in (NUMBER, OTHER, NEWLINE)
    return last_blank or letters_end or before_spaces(before, after, then)


def _number_ends_or_starts(before: int, after: int) -> bool:
    return before in _VISIBLE and (before == NUMBER) != (after == NUMBER)


def gpt2(before: int, after: int, then: int) -> bool:
    """The rule for GPT-2's pattern, where line breaks are like any space, and no sign but "'" can lead letters."""
    last_space = before in _SPACES and after in _SPACES and then in _VISIBLE
    signs_end = before == OTHER and after in (LETTER, NEWLINE)
    return last_space or signs_end or _number_ends_or_starts(before, after) or deepseek(before, after, then)


def llama3(before: int, after: int, then: int) -> bool:
    """The rule for Llama 3, GPT-4o and tekken, where letters or digits after a line break start a word."""
    line_starts = before == NEWLINE and after in (LETTER, NUMBER)
    last_tab = before in _SPACES and after == SPACE and then in _VISIBLE
    return line_starts or last_tab or _number_ends_or_starts(before, after) or deepseek(before, after, then)
