"""Comparisons of the fast path with the library, shared by the tests and the long fuzz."""

import json
from itertools import product

from tokenizers import AddedToken, Regex, Tokenizer
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre

from tests.helpers.regexes import BEHAVIORS, random_regex
from tests.helpers.shapes import ATOMS, BLOOM, CLIP, DEBERTA_SPACES, DEEPSEEK, GPT4O, LLAMA3, QWEN, TEKKEN, config_text
from tests.helpers.text import FRAGMENTS, WORDS, random_text
from tokdata.config.library import Library
from tokdata.config.template import Trim
from tokdata.core.ragged import Texts
from tokdata.tokenize.engine import Engine
from tokdata.tokenize.long_rows import TokenLimit


class Pair:
    """A config in the library and in tokdata's engine, both giving bare ids."""

    def __init__(self, config, split_special_tokens=False):
        self.reference = Tokenizer.from_str(config)
        self.reference.no_padding()
        self.reference.no_truncation()
        self.reference.encode_special_tokens = split_special_tokens
        self.engine = Engine(Library(config, split_special_tokens))
        added = [token.content for token in self.reference.get_added_tokens_decoder().values()]
        self.added = added[:30] + added[-30:]

    def ours(self, rows, keep=None):
        tokens = self.engine.tokenize(Texts.of(rows), limit=keep)
        ids = tokens.ids[: tokens.bounds.max(initial=0)].tolist()
        return [ids[start:end] for start, end in tokens.bounds.tolist()]

    def theirs(self, rows):
        return [encoding.ids for encoding in self.reference.encode_batch_fast(rows, add_special_tokens=False)]

    def check(self, rows):
        for row, ours, theirs in zip(rows, self.ours(rows), self.theirs(rows), strict=True):
            assert ours == theirs, ascii(row[:500])

    def check_random_rows(self, rng, count):
        self.check([random_text(rng, self.added) for _ in range(count)])

    def check_offsets(self, rows, trims=()):
        """The library's offsets come through `WholeRows`, which trims them and mends those after vanished text."""
        both = (
            self.engine.tokenize(Texts.of(rows), offsets=True, trims=trims),
            self.engine.whole_rows.tokenize(rows, trims),
        )
        ours, theirs = ([tokens.offsets[start:end].tolist() for start, end in tokens.bounds] for tokens in both)
        for row, own, expected in zip(rows, ours, theirs, strict=True):
            assert own == expected, ascii((row[:500], trims))

    def check_random_offsets(self, rng, count):
        """The rows are short, since the library takes over a whole row if one of its tokens is in doubt."""
        assert "differ" not in self.engine.offsets_path, self.engine.offsets_path
        rows = [random_text(rng, self.added, most=rng.choice([4, 8, 14])) for _ in range(count)]
        self.check_offsets(rows)
        self.check_offsets(rows[: count // 4], (Trim(rng.random() < 0.5, rng.random() < 0.5),))

    def check_decoding(self, rng, count):
        """Decode the ids of random text, with some swapped for any id, one outside the vocabulary, or an added one."""
        library = self.engine.library
        added = [token.id for token in library.added_tokens] or [0]
        beyond = self.reference.get_vocab_size() + 3
        rows = self.theirs([random_text(rng, self.added) for _ in range(count)])
        for row in rows:
            for _ in range(rng.choice([0, 0, 1, 5])):
                stray = rng.choice([rng.randrange(beyond), rng.randrange(300), rng.choice(added), beyond])
                place = rng.randint(0, len(row))
                row[place : place + rng.randint(0, 1)] = [stray]
        for skipped in (frozenset(), library.special_ids):
            theirs = library.decode([[token for token in row if token not in skipped] for row in rows])
            for row, ours, text in zip(rows, self.engine.decoder.decode_lists(rows, skipped), theirs, strict=True):
                assert ours == text, row

    def check_clipped_rows(self, rng, count):
        """Whatever is read of a long row must be a start, or an end, of the whole. Returns how many were clipped."""
        rows = [random_text(rng, self.added, most=120) + "plenty more words " * 300 for _ in range(count)]
        rows = [row + random_text(rng, self.added, most=120) for row in rows]
        wholes, clipped = self.theirs(rows), 0
        for keep in (TokenLimit(rng.randint(1, 25), from_end) for from_end in (False, True) for _ in range(3)):
            for row, ours, whole in zip(rows, self.ours(rows, keep), wholes, strict=True):
                assert len(ours) > keep.tokens or ours == whole
                assert ours == (whole[len(whole) - len(ours) :] if keep.from_end else whole[: len(ours)]), ascii(row)
                clipped += len(ours) < len(whole)
        return clipped


def in_contexts(codes):
    """Each code point alone; and inside a word, beside spaces, after an apostrophe and among marks."""
    chars = [chr(code) for code in codes if not 0xD800 <= code < 0xE000]
    return chars + [f"a{c}b {c} A{c}{c}  {c}1'{c} ª{c}ª\u0301{c}\u0323\n{c}" for c in chars]


def all_strings(alphabet, longest):
    return ["".join(chars) for size in range(longest + 1) for chars in product(alphabet, repeat=size)]


def random_config(rng):
    """Listed components in any order, around one of the small models, with random added tokens."""
    shape = rng.choice(["llama3", "qwen", "llama2", "fused-unknowns", "unigram-bytes", "wordpiece-added", "vanishing"])
    config = json.loads(config_text(shape))
    config.update(added_tokens=config["added_tokens"][:4], normalizer=None, post_processor=None)
    tokenizer = Tokenizer.from_str(json.dumps(config))

    def flag():
        return rng.random() < 0.5

    normalizers = [
        norm.NFC(), norm.NFD(), norm.NFKC(), norm.NFKD(), norm.Lowercase(), norm.StripAccents(), norm.Nmt(),
        norm.BertNormalizer(flag(), flag(), rng.choice([None, True, False]), flag()), norm.Strip(flag(), flag()),
        norm.Prepend(rng.choice(["▁", " ", "ab"])),
        norm.Replace(rng.choice([" ", "'", "''", "aa", "é"]), rng.choice(["", "▁", "x y"])),
        norm.Replace(Regex(rng.choice([" {2,}", r"\s+", " +", DEBERTA_SPACES])), rng.choice(["", " ", "▁"])),
        # The last class rules out empty matches, after which the library may panic.
        norm.Replace(Regex(f"(?:{random_regex(rng)})[a-e ]"), rng.choice(["", " ", "x▁"])),
        Tokenizer.from_str(config_text("t5")).normalizer if rng.random() < 0.3 else norm.NFC(),
    ]  # fmt: skip
    pattern = Regex(rng.choice([LLAMA3, QWEN, GPT4O, TEKKEN, CLIP, BLOOM, ATOMS, *DEEPSEEK]))
    other = rng.choice([pattern, Regex(random_regex(rng)), Regex(r"\s+"), rng.choice(["", " ", "e", "aa", "'s", "."])])
    splitters = [
        pre.Whitespace(), pre.WhitespaceSplit(), pre.BertPreTokenizer(), pre.Digits(flag()),
        pre.Punctuation(rng.choice(["isolated", "contiguous", "removed"])), pre.Split(pattern, "isolated", flag()),
        pre.Split(pattern, "isolated"), pre.Split(pattern, "removed", invert=True),
        pre.Metaspace(prepend_scheme=rng.choice(["always", "first", "never"]), split=flag()),
        pre.Split(other, rng.choice(BEHAVIORS), flag()), pre.Split(Regex(random_regex(rng)), rng.choice(BEHAVIORS)),
        rng.choice([pre.CharDelimiterSplit(rng.choice(" e中")), pre.FixedLength(rng.randint(1, 6))]),
        pre.ByteLevel(flag(), use_regex=flag()),
    ]  # fmt: skip
    last = [pre.ByteLevel(flag(), use_regex=flag())] if shape in ("llama3", "qwen") or rng.random() < 0.1 else []
    tokenizer.normalizer = norm.Sequence(rng.sample(normalizers, rng.choice([0, 0, 1, 1, 2, 3])))
    tokenizer.pre_tokenizer = pre.Sequence(rng.sample(splitters, rng.choice([0, 1, 1, 2, 3])) + last)
    for content in rng.sample(FRAGMENTS + WORDS, rng.choice([0, 2, 5])):
        flags = {name: rng.random() < 0.3 for name in ("single_word", "lstrip", "rstrip", "normalized", "special")}
        normal = tokenizer.normalizer.normalize_str(content)
        # The library itself fails or hangs on empty patterns, and on stripping tokens made of spaces.
        if content.strip() and normal.strip() and not content[0].isspace() and not normal[0].isspace():
            tokenizer.add_tokens([AddedToken(content, **flags)])
    return tokenizer.to_str()
