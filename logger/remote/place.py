"""A folder in object storage. All that simlog asks of fsspec is here."""

import asyncio
import errno
import os
import re
import threading
from collections.abc import Iterator
from concurrent import futures
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from simlog.logger.fs.urls import as_url, shown_url
from simlog.schemas.errors import SimlogError, StorageError, UsageError, require_extra
from simlog.schemas.stored import parse_bytes
from simlog.schemas.transfer import INDEX, INDEX_FORMAT, Index

BLOCK_BYTES = 16 * 2**20
_STOP_POLL_S = 0.1
_S3_OPTIONS = {"max_concurrency": 2}  # Parts of 50 MB, of each file that is being sent.
_LOCAL = "file://"
_GOES_ON = "The same command goes on from where it stopped."
_CREDENTIALS = (
    "Give credentials and the endpoint as that storage's library reads them: for S3, in "
    "AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL."
)


@dataclass(frozen=True, repr=False)
class Remote:
    filesystem: Any
    path: str
    url: str
    """Safe to show."""
    stop: threading.Event = field(default_factory=threading.Event)
    """Once it is set, requests end in every thread, for this place and all below it."""

    def __str__(self) -> str:
        return self.url

    def __truediv__(self, name: str) -> "Remote":
        return replace(self, path=f"{self.path}/{name}", url=f"{self.url}/{name}")

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def is_local(self) -> bool:
        return self.url.startswith(_LOCAL)

    def index(self) -> Index | None:
        """The list of its files, unless nothing was ever pushed here."""
        place = self / INDEX
        with place._errors():
            try:
                data = self._request("cat_file", place.path)
            except (FileNotFoundError, NotADirectoryError):
                return None
        remedy = "Delete that copy, and push it again."
        return parse_bytes(Index, data, place, INDEX_FORMAT, SimlogError, remedy)

    def write_index(self, index: Index) -> None:
        with self._errors():
            self._make_folder()
            self._request(
                "pipe_file", (self / INDEX).path, index.model_dump_json(indent=1).encode()
            )

    def sizes(self) -> dict[str, int]:
        """Of every file below it, by its path from here."""
        with self._errors():
            found = self._request("find", self.path, detail=True)
        return {
            path.removeprefix(f"{self.path}/"): info["size"]
            for path, info in found.items()
            if not path.endswith("/")  # A web console's "new folder" is an empty object.
        }

    def folders(self) -> list["Remote"]:
        with self._errors():
            try:
                found = self._request("ls", self.path, detail=True)
            except FileNotFoundError:
                return []
        names = (info["name"].rstrip("/") for info in found if info["type"] == "directory")
        return [self / name.rpartition("/")[2] for name in sorted(names) if name != self.path]

    def blocks(self, size: int, start: int = 0) -> Iterator[bytes]:
        """A file's bytes. They end early if it is missing, for the checksum to find."""
        for offset in range(start, size, BLOCK_BYTES):
            with self._errors():
                try:
                    end = min(size, offset + BLOCK_BYTES)
                    block = self._request("cat_file", self.path, start=offset, end=end)
                except FileNotFoundError:
                    return
            yield block

    def upload(self, file: Path) -> None:
        with self._errors():
            replace(self, path=self.path.rpartition("/")[0])._make_folder()
            self._request("put_file", str(file), self.path)

    def delete(self) -> None:
        with self._errors():
            self._request("rm_file", self.path)

    def _request(self, method: str, *arguments: object, **options: object) -> Any:
        """Call a method of fsspec's. Its blocking form would outlast `stop` by minutes."""
        if self.stop.is_set():
            raise futures.CancelledError
        if not self.filesystem.async_impl:
            return getattr(self.filesystem, method)(*arguments, **options)
        coroutine = getattr(self.filesystem, f"_{method}")(*arguments, **options)
        request = asyncio.run_coroutine_threadsafe(coroutine, self.filesystem.loop)
        try:
            while not (futures.wait([request], _STOP_POLL_S).done or self.stop.is_set()):
                pass
        finally:
            request.cancel()
        return request.result()

    def _make_folder(self) -> None:
        """Object stores have no folders, and would make a bucket of a mistyped name."""
        if not self.filesystem.async_impl:
            self.filesystem.makedirs(self.path, exist_ok=True)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        with _storage_errors(self.url):
            yield


@contextmanager
def _storage_errors(url: str) -> Iterator[None]:
    """Only an error's kind is told. Its text may quote a key, or a signed request."""
    try:
        yield
    except SimlogError:
        raise
    except Exception as error:  # Each storage's library has its own root class.
        problem, remedy = _explain(error, is_local=url.startswith(_LOCAL))
        raise StorageError(f"{url}: {problem}.", remedy) from None


def _explain(error: Exception, is_local: bool) -> tuple[str, str]:
    code = error.errno if isinstance(error, OSError) else None
    if code in (errno.ENOSPC, errno.EDQUOT):
        return "the storage is full", f"Free some space there. {_GOES_ON}"
    if is_local and code:
        return os.strerror(code), "Check the path and its rights."
    if isinstance(error, PermissionError):
        return "access is denied", _CREDENTIALS
    if isinstance(error, FileNotFoundError):
        return "there is no such place", "Check the bucket's name."
    kind = type(error).__name__
    if re.search("Connect|Timeout", kind):
        remedy = "Check the network, the server and, for S3, AWS_ENDPOINT_URL."
        return f"the server does not answer ({kind})", f"{remedy} {_GOES_ON}"
    return f"the storage failed with {kind}", f"{_GOES_ON} {_CREDENTIALS}"


def open_remote(given: str | Path) -> Remote:
    if (url := as_url(given)) is None:
        raise UsageError(f"{given} is not a URL.", "Give one like s3://bucket/folder.")
    shown = shown_url(url)
    if "?" in url or re.search(r"://[^/]*:.*@", url):
        raise UsageError(f"{shown}: a URL must hold no password or query.", _CREDENTIALS)
    require_extra("fsspec", "storage")
    import fsspec

    scheme = url.partition(":")[0]
    options: dict[str, object] = {"use_listings_cache": False, "skip_instance_cache": True}
    if scheme in ("s3", "s3a"):
        require_extra("s3fs", "storage")
        options |= _S3_OPTIONS
    elif scheme == "file":
        url = unquote(url)  # As `Path.as_uri` and file managers write a space.
    try:
        fsspec.get_filesystem_class(scheme)
    except ImportError as error:
        raise SimlogError(f"{shown}: its library is not installed.", f"{error}.") from None
    except ValueError:
        remedy = "Use s3://, gs://, az://, sftp://, file:// or another of fsspec's."
        raise UsageError(f"{shown}: {scheme} is no known kind of storage.", remedy) from None
    with _storage_errors(shown):
        filesystem, path = fsspec.url_to_fs(url, **options)
    return Remote(filesystem, path.rstrip("/"), shown)
