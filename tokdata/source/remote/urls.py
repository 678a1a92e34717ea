"""Tells URLs from paths, and takes the credentials out of them."""

import re
from urllib.parse import unquote

from tokdata.core.digest import digest

_URL = re.compile(r"(?:\w+::)*[A-Za-z][A-Za-z0-9+.-]+://")
"""fsspec chains filesystems with `::`, as in `zip://a.csv::https://host/b.zip`."""
USER_INFO = re.compile(r"(?<=://)(?:[^/\s]*|[^/@:\s]*:(?!\d+/|:)[^@\s]*)@")
"""A user and a password. An AWS secret may hold slashes, but digits and a slash after the colon are a port."""
QUERY = re.compile(r"\?(?=[\w.%-]+=)(?:(?!::)[^\s'\"])*")
"""A question mark that no parameter follows is a glob's."""
_WEB_QUERY = re.compile(r"(https?://[^\s?'\"]*)\?(?:(?!::)[^\s'\"])*")
_SIGNING_PARAMETER = re.compile(
    r"token|sig|key|secret|pass|cred|auth|expir|policy|jwt|^x-amz|^x-goog|^s[a-z]{1,4}$(?<!split)(?<!shard)(?<!sheet)",
    re.IGNORECASE,
)
"""The names of the parameters that sign a URL. Azure's are short, and start with an s."""
_SHORTEST_SECRET = 8


def is_url(name: str) -> bool:
    return _URL.match(name) is not None


def is_web_url(name: str) -> bool:
    return name.lower().startswith(("http://", "https://"))


def without_credentials(text: str) -> str:
    """The text with no user, password or query in any of its URLs."""
    return USER_INFO.sub("", QUERY.sub("", _WEB_QUERY.sub(r"\1", text)))


def identity_of_url(url: str) -> str:
    """What tells a URL's file from others. It stays the same when the credentials are renewed."""
    others = [f"{name}={value}" for name, value in _parameters(url) if not _SIGNING_PARAMETER.search(name)]
    return without_credentials(url) + (f"?{digest(others)}" if others else "")


def _parameters(url: str) -> list[tuple[str, str]]:
    pairs = [pair.partition("=") for query in QUERY.findall(url) for pair in query[1:].split("&")]
    return [(name, value) for name, _, value in pairs]


def scrubbed(message: str, url: str) -> str:
    """A library's message about `url`, which may quote its credentials in a URL or apart from one."""
    secrets = [part for user_info in USER_INFO.findall(url) for part in user_info[:-1].split(":", 1)]
    secrets += [value for name, value in _parameters(url) if _SIGNING_PARAMETER.search(name)]
    message = without_credentials(message)
    for secret in {*secrets, *map(unquote, secrets)}:
        if len(secret) >= _SHORTEST_SECRET:  # A shorter one could be any part of an ordinary word.
            message = message.replace(secret, "...")
    return message
