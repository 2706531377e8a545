"""A file or folder in object storage, with the methods of `Path` that readers use."""

import errno
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from nearkin.data.storage.retries import StorageError, retried
from nearkin.errors import InputError, needs_extra, require

_VALIDATORS = ("ETag", "Last-Modified", "Content-MD5", "Digest")
_ABSENT = (403, 404, 410)  # a bucket that may not be listed answers 403 for a missing file
_MOST_LINKS_DEEP = 20
_URL = re.compile(r"[a-z][a-z0-9+]+://")


def is_url(text: object) -> bool:
    return isinstance(text, str) and _URL.match(text) is not None


@dataclass(frozen=True)
class Url:
    protocol: str
    key: str

    @staticmethod
    def parse(text: str) -> "Url":
        protocol, _, key = text.partition("://")
        _file_system(protocol)  # a missing package is reported before any image is blamed
        return Url(protocol, key.rstrip("/"))

    def __str__(self) -> str:
        return f"{self.protocol}://{self.key}"

    def __truediv__(self, name: str) -> "Url":
        if self.is_web:  # these would end the address
            name = name.replace("#", "%23").replace("?", "%3F")
        return Url(self.protocol, posixpath.normpath(posixpath.join(self.key, name)))

    @property
    def is_web(self) -> bool:
        return self.protocol in ("http", "https")

    @property
    def name(self) -> str:
        return posixpath.basename(self.key)

    @property
    def parent(self) -> "Url":
        return Url(self.protocol, posixpath.dirname(self.key) or self.key)

    def resolve(self) -> "Url":
        return self

    def is_file(self) -> bool:
        return self._kind() == "file"

    def is_dir(self) -> bool:
        return self._kind() == "directory"

    def exists(self) -> bool:
        return self._kind() is not None

    def size(self) -> int:
        """0 if the server does not say."""
        return int(self._ask("info")["size"] or 0)

    def version(self) -> str | None:
        """It changes when the file does. None if the server gives no such thing."""
        if not self.is_web:
            return str(self._ask("ukey"))
        info = self._ask("info")  # fsspec's `ukey` is of the address alone
        marks = [info[header] for header in _VALIDATORS if header in info]
        return str([info["size"], *marks]) if marks else None

    def serves_stretches(self) -> bool:
        """A web server may ignore `Range`, and send the whole file for each stretch."""
        if not self.is_web:
            return True
        with self._ask("open", cache_type="none") as file:
            try:
                file.seek(1)
                file.read(1)
            except ValueError:
                return False
            except Exception as error:
                raise ConnectionError(f"{self}: {error}") from error
        return True

    def copy_to(self, path: Path) -> None:
        self._ask("get_file", lpath=str(path))

    def read(self, start: int | None = None, stop: int | None = None) -> bytes:
        content = bytes(self._ask("cat_file", start=start, end=stop))
        is_whole = start is not None and stop is not None and len(content) > stop - start
        return content[start:stop] if is_whole else content

    def files(self) -> list[str]:
        """The path from here of each file below."""
        if self.is_web:
            return list(self._linked_files("", _MOST_LINKS_DEEP))
        self._forget_listings()
        return [posixpath.relpath(f"/{key}", f"/{self.key}") for key in self._ask("find")]

    def folders(self) -> list[str]:
        if self.is_web:
            return [name[:-1] for name in self._links() if name.endswith("/")]
        entries = self._ask("ls", detail=True)
        keys = (entry["name"] for entry in entries if entry["type"] == "directory")
        return [posixpath.basename(key.rstrip("/")) for key in keys]

    def _links(self) -> list[str]:
        """The names on a web server's index page. Those of folders end with a slash."""
        page = Url(self.protocol, f"{self.key}/")
        try:
            links = page._ask("ls", detail=False)
        except (FileNotFoundError, StorageError):  # it shows no index
            return []
        inside = (
            unquote(link).removeprefix(unquote(str(page))) for link in links if "?" not in link
        )
        names = {name.removeprefix("./") for name in inside if not name.startswith("#")}
        return sorted(name for name in names if name.strip("./") and "/" not in name[:-1])

    def _linked_files(self, above: str, depth: int) -> Iterator[str]:
        require(
            depth, f"The index pages of {self} lead on without end. Give a table of its images."
        )
        for name in self._links():
            if name.endswith("/"):
                yield from (self / name)._linked_files(above + name, depth - 1)
            else:
                yield above + name

    def _forget_listings(self) -> None:
        _file_system(self.protocol).invalidate_cache()

    def _kind(self) -> str | None:
        try:
            info = self._ask("info")
        except FileNotFoundError:
            return "directory" if self.is_web and "." not in self.name and self._links() else None
        is_index_page = self.is_web and info.get("mimetype") == "text/html"
        return "directory" if is_index_page else str(info["type"])

    @retried
    def _ask(self, method: str, **options: Any) -> Any:
        try:
            return getattr(_file_system(self.protocol), method)(str(self), **options)
        except FileNotFoundError as error:
            cause = error.__cause__  # fsspec calls a file missing whatever a web server did wrong
            if self.is_web and cause and getattr(cause, "status", 0) not in _ABSENT:
                raise ConnectionError(f"{self}: {cause}") from error
            raise FileNotFoundError(errno.ENOENT, "No such file", str(self)) from error
        except Exception as error:  # each store's client has errors of its own
            is_refused = getattr(error, "status", 0) in (401, 403)
            lacks_keys = isinstance(error, PermissionError) or "Credentials" in type(error).__name__
            if is_refused or lacks_keys:
                raise StorageError(f"Cannot read {self}: {error}. Check your keys.") from error
            raise ConnectionError(f"{self}: {error}") from error


def _file_system(protocol: str) -> Any:
    import fsspec  # slow to import

    try:
        return fsspec.filesystem(protocol)
    except (ImportError, ValueError) as error:
        if protocol in ("s3", "http", "https"):
            extra = protocol.replace("https", "http")
            raise InputError(needs_extra(f"Reading {protocol}://", extra)) from error
        raise InputError(f"Cannot read {protocol}:// addresses: {error}") from error
