"""A file or folder in object storage, with the methods of `Path` that readers use."""

import errno
import posixpath
import re
from dataclasses import dataclass
from typing import Any

from nearkin.data.storage.retries import StorageError, retried
from nearkin.errors import InputError, needs_extra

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
        return Url(self.protocol, posixpath.normpath(posixpath.join(self.key, name)))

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
        return int(self._ask("info")["size"])

    def version(self) -> str:
        """It changes when the file does."""
        return str(self._ask("ukey"))

    def read(self, start: int | None = None, stop: int | None = None) -> bytes:
        return bytes(self._ask("cat_file", start=start, end=stop))

    def files(self) -> list[str]:
        """The path from here of each file below."""
        self._forget_listings()
        return [posixpath.relpath(f"/{key}", f"/{self.key}") for key in self._ask("find")]

    def folders(self) -> list[str]:
        entries = self._ask("ls", detail=True)
        keys = (entry["name"] for entry in entries if entry["type"] == "directory")
        return [posixpath.basename(key.rstrip("/")) for key in keys]

    def _forget_listings(self) -> None:
        _file_system(self.protocol).invalidate_cache()

    def _kind(self) -> str | None:
        try:
            return str(self._ask("info")["type"])
        except FileNotFoundError:
            return None

    @retried
    def _ask(self, method: str, **options: Any) -> Any:
        try:
            return getattr(_file_system(self.protocol), method)(str(self), **options)
        except FileNotFoundError as error:
            raise FileNotFoundError(errno.ENOENT, "No such file", str(self)) from error
        except Exception as error:  # each store's client has errors of its own
            if isinstance(error, PermissionError) or "Credentials" in type(error).__name__:
                raise StorageError(f"Cannot read {self}: {error}. Check your keys.") from error
            raise ConnectionError(f"{self}: {error}") from error


def _file_system(protocol: str) -> Any:
    import fsspec  # slow to import

    try:
        return fsspec.filesystem(protocol)
    except (ImportError, ValueError) as error:
        if protocol == "s3":
            raise InputError(needs_extra("Reading s3://", "s3")) from error
        raise InputError(f"Cannot read {protocol}:// addresses: {error}") from error
