"""Random text that leans on what tokenizers find hard."""

PROSE = [
    "The quick brown fox doesn't jump; it's 1234567 times lazier than we'd thought, and THEY'LL know.",
    "def tokenize(text: str) -> list[int]:\n    return [vocab[word] for word in text.split()]  # TODO\n\n",
    "Visit https://example.org/a/b?x=1&y=2, or write to New York... ``quoted'' — “curly” ’tis $3.50!",
    "Crème brûlée, naïve façade, Ångström, Straße, İstanbul, ΟΔΥΣΣΕΎΣ, ǅungla.",
    "Съешь ещё этих мягких французских булок, да выпей чаю.",
    "中文没有空格，所以分词更难。日本語のテキストとカタカナ、ｶﾞｷﾞ。한국어 문장입니다.",
    "مَرْحَبًا بِالْعَالَمِ، می\u200cخواهم. नमस्ते दुनिया, क्षत्रिय। สวัสดีครับ น้ำ Tiếng Việt",
    "CC(=O)Oc1ccccc1C(=O)O [Na+].[Cl-] a b ab abab",
]
FRAGMENTS = [
    *" \t\n\r\x0b\x0c\x1c\x85\xa0\u2003\u2028\u3000\u200b\u200d\ufeff\ufffd\x00\x01\x7f\xad▁Ġ",
    *"'\"`/.,!#_-<>[]0123456789²½٣aAbBcCsStTſKéÉǅʰ中文あア한\u1100\u1161\u11a8ﬁ㍿ﷺ…™Ω\u0600©",
    *"\u0301\u0308\u0323\u0345\u0334\u064e\u0651\u093e\u094d\u0e33\u3099\uff9e\ufe0f\U0001d165\U0002f800",
    " ", " ", " ", " ", "  ", "   ", " " * 9, " " * 30, "\n\n", "\r\n", " \n ", "\n    ", "''", "``", "---", "////",
    "'s", "'t", "'re", "'ve", "'m", "'ll", "'d", "'S", "'LL", "'Re", "'l", "12", "1234", "##", "##a", "</w>",
    "e\u0301", "👍🏽", "👨\u200d👩\u200d👧", "🇫🇷", "𝒜𝓫", "word", "New York", "new york", " Quizzical", "zq", "中文",
    "camelCaseWord", "HTTPServer", "a" * 17, "pneumono" * 14, "<0x41>", "<unk>", "<s>", "</s>", "[UNK]",
]  # fmt: skip
WORDS = " ".join(PROSE).split(" ")


def random_char(rng):
    code = rng.randrange(rng.choice([0x300, 0x3100, 0x10000, 0x20000, 0x110000]))
    return "?" if 0xD800 <= code < 0xE000 else chr(code)


def random_text(rng, added=(), rare=0.08, most=14):
    parts = []
    for _ in range(rng.randrange(most)):
        draw = rng.random()
        if draw < rare:
            parts.append(random_char(rng))
        elif draw < 0.2 and added:
            token = rng.choice(added)
            parts.append(rng.choice([token, token, token, token[:-1], token.upper()]))
        else:
            parts.append(rng.choice(FRAGMENTS if draw < 0.75 else WORDS))
    return "".join(parts)
