"""The text that a token stands for, from how its vocabulary spells it."""

import re

from tokdata.config.library import Library

_FALLBACK = re.compile("<0x([0-9A-F]{2})>")


def _byte_symbols() -> str:
    """The character that spells each byte in a byte-level vocabulary: itself if visible, else one from U+0100 on."""
    symbols = []
    next_stand_in = 0x100
    for byte in range(256):
        if chr(byte).isprintable() and byte != ord(" "):
            symbols.append(chr(byte))
        else:
            symbols.append(chr(next_stand_in))
            next_stand_in += 1
    return "".join(symbols)


BYTE_SYMBOLS = _byte_symbols()
_BYTES = str.maketrans(BYTE_SYMBOLS, bytes(range(256)).decode("latin-1"))
_ONLY_SYMBOLS = re.compile(f"[{re.escape(BYTE_SYMBOLS)}]*")


def bytes_of_symbols(token: str) -> bytes:
    """The bytes that a byte-level token spells. One with any other character in it stands for its own text."""
    return token.translate(_BYTES).encode("latin-1") if _ONLY_SYMBOLS.fullmatch(token) else token.encode()


def byte_of(token: str) -> bytes | None:
    """The byte that a token such as "<0x41>" stands for under byte fallback."""
    byte = _FALLBACK.fullmatch(token)
    return bytes.fromhex(byte[1]) if byte else None


class Spelling:
    """Turns a token back into its text: "Ġthe" and "▁the" both give b" the"."""

    def __init__(self, library: Library) -> None:
        steps = [*library.normalizers, *library.pre_tokenizers]
        markers = [step["replacement"] for step in steps if step["type"] == "Metaspace"]
        markers += [
            step["content"] for step in steps if step.get("pattern") == {"String": " "} and step["type"] == "Replace"
        ]
        self.space_marker: str | None = next(filter(None, markers), None)
        """The character that stands for a space in the vocabulary, such as "▁"."""
        self.is_byte_level = any(step["type"] == "ByteLevel" for step in steps)
        self._added = {token.content for token in library.added_tokens}

    def __call__(self, token: str) -> bytes:
        """The token's text as UTF-8, which may begin or end inside a character."""
        if token in self._added:
            return token.encode()
        if self.is_byte_level:
            return bytes_of_symbols(token)
        return byte_of(token) or token.replace(self.space_marker or " ", " ").encode()
