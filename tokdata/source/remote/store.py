"""The filesystem behind a URL, and how its failures are retried and reported."""

import os
import pickle
from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import quote, unquote

from tenacity import Retrying, retry_if_exception, stop_after_delay, wait_exponential

from tokdata.source.remote.urls import QUERY, USER_INFO, is_url, is_web_url, scrubbed, without_credentials

Result = TypeVar("Result")
RETRY_SECONDS = 120.0
"""For how long a file that is known to exist is tried again, which is enough for a server to restart."""
FIRST_CONTACT_SECONDS = 5.0
"""The same for finding files, where the likely cause of a failure is a wrong address or key."""
_ARROW_SCHEMES = ("s3", "gs", "gcs", "abfs", "abfss", "hdfs", "viewfs")
"""pyarrow reads these itself, so they need no further package."""
_INHERITED: list[Any] = []
"""A forked process must neither use nor close its parent's connections, so it holds on to their filesystems."""


class RemoteError(ConnectionError):
    """A remote file could not be reached. The message names it, and holds no credential."""


class HopelessError(ValueError):
    """Trying again would not help."""


class Store:
    """Where one URL leads. Every filesystem is used through fsspec's interface, and each process makes its own."""

    def __init__(self, url: str, given: Any = None) -> None:
        """`given` is the user's own filesystem, of fsspec or pyarrow. `url` may then be a bare path in it."""
        self._url, self._given = url, given
        self._made: Any = None
        self._made_in = os.getpid()
        self.can_seek = True
        """False once a web server has ignored a request for a part of a file."""
        self._made, self.root = self.attempt(without_credentials(url), "opened", lambda: self._make(given), 0)
        first, chained, self._after = url.partition("::")
        self._after = chained + self._after
        if is_web_url(first):
            self._before = ""  # Its paths are whole URLs.
        elif (public := without_credentials(first).rstrip("/")).endswith(self.root):
            self._before = public.removesuffix(self.root)
        else:
            self._before = public.partition("://")[0] + "://" if is_url(public) else ""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_made": None}

    def url_of(self, path: str) -> str:
        """The URL of one of the filesystem's paths. It may hold credentials."""
        return self._before + path + self._after

    @property
    def filesystem(self) -> Any:
        if self._made is None or self._made_in != os.getpid():
            _INHERITED.append(self._made)
            self._made, _ = self._make(pickle.loads(pickle.dumps(self._given)))  # The copy has no open connection.
            self._made_in = os.getpid()
        return self._made

    def _make(self, given: Any) -> tuple[Any, str]:
        """The filesystem, and the URL's path in it."""
        import fsspec
        import pyarrow.fs
        from fsspec.implementations.arrow import ArrowFSWrapper

        url = self._url
        if isinstance(given, pyarrow.fs.FileSystem):
            return ArrowFSWrapper(given, skip_instance_cache=True), url.rpartition("://")[2].rstrip("/")
        if isinstance(given, fsspec.AbstractFileSystem):
            return given, given._strip_protocol(url)
        if given is not None:
            raise HopelessError(f"filesystem= takes one of fsspec or of pyarrow.fs; got {type(given).__name__}.")
        if _is_for_arrow(url):
            return _arrow_filesystem(url)
        options: dict[str, Any] = {}
        member, _, archive = url.partition("::")
        if member.startswith("zip://") and _is_for_arrow(archive):  # fsspec would need a further package.
            filesystem, path = _arrow_filesystem(archive)
            url, options = member, {"fo": filesystem.open(path, "rb")}
        if link := next(filter(is_web_url, url.split("::")), None):
            # Sizes and offsets must count the file's own bytes, and not those of a compressed answer.
            web = {"headers": {"Accept-Encoding": "identity"}, "client_kwargs": {"trust_env": True}}
            options = web if is_web_url(url) else {link.partition("://")[0]: web}
        filesystem, path = fsspec.url_to_fs(url, **options)
        return filesystem, path

    def attempt(self, name: object, verb: str, action: Callable[[], Result], seconds: float) -> Result:
        """Do `action`, again and again for `seconds` if it fails. Then say that `name` could not be `verb`."""
        retrying = Retrying(
            retry=retry_if_exception(lambda error: isinstance(error, Exception) and not _is_hopeless(error)),
            stop=stop_after_delay(seconds),
            wait=wait_exponential(0.1, max=5),
            reraise=True,
        )
        try:
            return retrying(action)
        except Exception as error:  # Each filesystem has errors of its own.
            if _is_hopeless(error):
                raise
            cause = error.__cause__ or error  # fsspec calls every failure of a web server "not found".
            remedy = _remedy_for(cause)
            text = scrubbed(f"{type(cause).__name__}: {cause}", self._url)[:400]
        # It is raised outside the handler, so that the library's own error is not attached to it.
        raise RemoteError(f"{name} could not be {verb}: {text!r}. {remedy}")


def says_cannot_seek(error: BaseException) -> bool:
    """fsspec has no class for this error."""
    return "support range requests" in str(error) or "Cannot seek streaming" in str(error)


def _remedy_for(cause: BaseException) -> str:
    if isinstance(cause, ImportError):
        return "Install that package."
    if says_cannot_seek(cause):
        return (
            "Its server gives only whole files. Have fsspec fetch the archive, as in 'zip://a.csv::simplecache::URL'."
        )
    return "Check the address, the connection and the credentials."


def _is_hopeless(error: BaseException) -> bool:
    return isinstance(error, HopelessError | MemoryError)


def _is_for_arrow(url: str) -> bool:
    return url.partition("://")[0].lower() in _ARROW_SCHEMES and "::" not in url


def _arrow_filesystem(url: str) -> tuple[Any, str]:
    import pyarrow.fs
    from fsspec.implementations.arrow import ArrowFSWrapper

    address, path = _arrow_address(url)
    filesystem, bucket = pyarrow.fs.FileSystem.from_uri(address)
    return ArrowFSWrapper(filesystem, skip_instance_cache=True), f"{bucket.rstrip('/')}/{path}".rstrip("/")


def _arrow_address(url: str) -> tuple[str, str]:
    """The URL without its path, and that path. Arrow would take a glob's characters for a URL's own."""
    query = QUERY.search(url)
    user_info = USER_INFO.search(url)
    scheme, _, rest = without_credentials(url).partition("://")
    host, _, path = rest.partition("/")
    user = quote(unquote(user_info[0][:-1]), safe=":") + "@" if user_info else ""
    return f"{scheme.lower()}://{user}{host}/{query[0] if query else ''}", path
