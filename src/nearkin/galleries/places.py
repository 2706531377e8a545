"""Where a gallery is kept: in a folder, or in PostgreSQL."""

import os
import secrets
import tempfile
from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING

from nearkin.addresses import is_database_url
from nearkin.data.storage.urls import is_url
from nearkin.errors import InputError
from nearkin.files import as_path
from nearkin.galleries.backend import Backend, StoredModel
from nearkin.galleries.contents import Contents
from nearkin.galleries.local.backend import LocalBackend
from nearkin.galleries.local.folder import check_is_free, is_gallery
from nearkin.galleries.postgres.address import Address
from nearkin.installation import explaining_missing_packages

if TYPE_CHECKING:
    from nearkin.galleries.postgres.backend import PostgresBackend


class Place(ABC):
    """As text, it is what messages call it. Neither that nor `os.fspath` has a password.

    Attributes:
        folder: as the user gave it, if it is one.
    """

    folder: Path | None = None

    @abstractmethod
    def __fspath__(self) -> str: ...

    @abstractmethod
    def holds_gallery(self) -> bool: ...

    @abstractmethod
    def check_is_free(self) -> None: ...

    @abstractmethod
    def open(self) -> Backend: ...

    @abstractmethod
    def create(self, model: StoredModel, file: Path) -> Backend: ...

    @abstractmethod
    def fill(self, contents: Contents) -> Backend:
        """Create one with these contents, or nothing at all."""

    @abstractmethod
    def listing(self, name: str) -> Path:
        """Where to write a list for the user, such as that of missing images."""


def place_of(gallery: object, argument: str = "gallery") -> Place:
    """Of a path, a URL or an open `Gallery`."""
    if isinstance(place := getattr(gallery, "place", gallery), Place):
        return place
    if is_database_url(gallery):
        return InDatabase(Address.parse(str(gallery)))
    if is_url(gallery):
        scheme = str(gallery).partition(":")[0]
        raise InputError(f"A gallery is a folder or a postgresql:// URL, and not {scheme}://.")
    return InFolder(as_path(argument, gallery))


def gallery_at(data: object) -> Place | None:
    """If DATA is a gallery's folder or a database's URL, as that can be nothing else."""
    is_folder = isinstance(data, str | os.PathLike) and is_gallery(Path(data))
    return place_of(data) if is_database_url(data) or is_folder else None


class InFolder(Place):
    folder: Path

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._absolute = folder.absolute()

    def __str__(self) -> str:
        return str(self.folder)

    def __fspath__(self) -> str:
        return str(self._absolute)

    def __reduce__(self) -> tuple[type["InFolder"], tuple[Path]]:
        return InFolder, (self._absolute,)

    def holds_gallery(self) -> bool:
        return is_gallery(self._path)

    def check_is_free(self) -> None:
        check_is_free(self._path)

    def open(self) -> Backend:
        return LocalBackend.open(self._path)

    def create(self, model: StoredModel, file: Path) -> Backend:
        return LocalBackend.create(self._path, model, file)

    def fill(self, contents: Contents) -> Backend:
        return LocalBackend.filled(self._path, contents)

    def listing(self, name: str) -> Path:
        return self._absolute / name

    @property
    def _path(self) -> Path:
        """The working directory may have changed since."""
        return self.folder if self.folder.absolute() == self._absolute else self._absolute


class InDatabase(Place):
    def __init__(self, address: Address) -> None:
        self._address = address

    def __str__(self) -> str:
        return str(self._address)

    def __fspath__(self) -> str:
        return str(self._address)

    def holds_gallery(self) -> bool:
        return self._backend().exists()

    def check_is_free(self) -> None:
        self._backend().check_is_free()

    def open(self) -> Backend:
        return self._backend().open()

    def create(self, model: StoredModel, file: Path) -> Backend:
        return self._backend().create(model, file)

    def fill(self, contents: Contents) -> Backend:
        return self._backend().create(contents.model, contents.model_file, contents)

    def listing(self, name: str) -> Path:
        return Path(tempfile.gettempdir(), f"nearkin-{secrets.token_hex(8)}-{name}")

    def _backend(self) -> "PostgresBackend":
        with explaining_missing_packages():
            from nearkin.galleries.postgres.backend import PostgresBackend

        return PostgresBackend(self._address)
