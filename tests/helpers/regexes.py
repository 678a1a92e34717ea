"""Random regexes, and a comparison of the pieces that the regex step and the library cut a text into."""

from tokenizers import Regex
from tokenizers import pre_tokenizers as pre

from tokdata.core.ragged import Texts
from tokdata.tokenize.pieces import NoFastPath, gather
from tokdata.tokenize.regex.syntax import parse
from tokdata.tokenize.steps.regex import SplitByRegex

BEHAVIORS = ["isolated", "removed", "merged_with_previous", "merged_with_next", "contiguous"]
LETTERS = "aaaabbbcst1  \n\n\rAKé²ßſK中_-.[]{}𝒜😀"
CHARS = [*"aaaabbbc1 é中😀]}-", r"\n", r"\.", r"\[", r"\x61", r"\x{1d49c}", r"\u00e9"]
CLASSES = [
    ".", ".", r"\s", r"\S", r"\d", r"\w", r"\W", r"\h", r"\p{L}", r"\P{Ll}", r"\p{^N}", "[ab]", "[^a]", "[^]b]",
    r"[\w]", r"[^\w\n]", "[[:alpha:]1]", "[a-z&&[^b]]", "[²-é]", r"[\x{10000}-\x{1efff}]", "(?i:k)", "(?i:'s|ab|t)",
]  # fmt: skip
ANCHORS = ["^", "$", r"\A", r"\z", r"\b", r"\B"]
QUANTIFIERS = ["?", "*", "+"] * 4 + ["??", "*?", "+?", "?+", "*+", "++", "{2}", "{1,2}", "{2,}", "{,2}", "{1,3}?"]


def random_regex(rng, depth=2):
    classes = rng.sample(CLASSES, 2)  # Each takes a moment to learn.

    def char():
        return rng.choice(CHARS if rng.random() < 0.6 else classes)

    def item(depth):
        draw = rng.random()
        if draw < 0.05:
            return rng.choice(ANCHORS)
        if draw < 0.1:
            return f"(?{rng.choice(['=', '!', '<=', '<!'])}{char()})"
        body = f"({rng.choice(['', '?:'])}{choice(depth - 1)})" if depth and draw < 0.3 else char()
        # Loops within loops are left to the outermost groups, lest the library backtrack without end.
        may_repeat = not any(sign in body for sign in "*+,") or (depth == 2 and rng.random() < 0.5)
        return body + rng.choice(QUANTIFIERS) if may_repeat and rng.random() < 0.4 else body

    def choice(depth):
        sizes = rng.choices([0, 1, 2, 3, 4], [1, 12, 10, 5, 2], k=rng.choice([1, 1, 2, 3]))
        return "|".join("".join(item(depth) for _ in range(size)) for size in sizes)

    while True:
        pattern = choice(depth)
        try:
            Regex(pattern)
        except Exception:  # The library refuses a few, such as a repeat of an anchor.
            continue
        return pattern


def split(pattern, behavior, invert, rows):
    """The pieces of each row, by the regex step."""
    step = SplitByRegex(parse(pattern), behavior.title().replace("_", ""), invert=invert)
    pieces = step(gather(Texts.of(rows)))
    text, words = pieces.data.tobytes(), [[]]
    for start, end in pieces.spans.tolist():
        if start < 0:
            words.append([])
        else:
            words[-1].append(text[start:end].decode())
    return words[:-1]


def check_split(pattern, behavior, invert, rows):
    reference = pre.Split(Regex(pattern), behavior, invert)
    for row, ours in zip(rows, split(pattern, behavior, invert, rows), strict=True):
        assert ours == [word for word, _ in reference.pre_tokenize_str(row)], ascii((pattern, behavior, invert, row))


def check_random_regex(rng):
    """Compare one regex under two behaviours. Returns whether it has an automaton."""
    pattern = random_regex(rng)
    rows = ["".join(rng.choices(rng.choice([LETTERS, "ab", "ab1 \n"]), k=rng.randrange(12))) for _ in range(200)]
    try:
        check_split(pattern, "removed", True, rows)
        check_split(pattern, rng.choice(BEHAVIORS), rng.random() < 0.5, rows)
    except NoFastPath:
        return False
    return True
