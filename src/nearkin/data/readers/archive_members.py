"""The files in tar and zip archives, indexed once and then read at random."""

import io
import struct
import tarfile
import zipfile
import zlib
from array import array
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from nearkin.data.images.sources import Content
from nearkin.data.readers.suffixes import has_suffix, is_litter
from nearkin.data.storage.large_files import LargeFiles
from nearkin.data.storage.locations import Location
from nearkin.data.storage.open_files import Stretch
from nearkin.data.storage.retries import is_passing
from nearkin.errors import InputError, require

MOST_MEMBER_BYTES = 10**9

_IN_TAR = -1
_ZIP_HEADER = struct.Struct("<26xHH")  # ends with the lengths of two fields that follow it


class Member(NamedTuple):
    """`packing` is a zip file's method, whose offset is then that of the member's header."""

    offset: int
    packed_size: int
    size: int
    packing: int = _IN_TAR
    checksum: int = 0


class ArchiveSource:
    """The members that were added, of any number of archives."""

    def __init__(self, files: LargeFiles | None = None) -> None:
        self.version: object = None
        self._files = files or LargeFiles()
        self._archives: list[Location] = []
        self._local: list[tuple[str, int] | None] = []  # each one's path and time of change
        self._numbers = array("i")
        self._members = array("q")  # the fields of each, one after another

    def scan(self, archive: Location) -> dict[str, Member]:
        """`begin` an archive, and return its members by name."""
        is_zip = has_suffix(archive.name, (".zip",))
        try:
            self.begin(archive)
            with self._files.open(archive) as file:
                found = _zip_members(file, archive) if is_zip else _tar_members(file)
                named = ((PurePosixPath(name.lstrip("/")), member) for name, member in found)
                members = {str(n): m for n, m in named if not any(map(is_litter, n.parts))}
        except (tarfile.TarError, zipfile.BadZipFile, NotImplementedError, OSError) as error:
            if is_passing(error):
                raise
            kind = "whole zip" if is_zip else "whole, uncompressed tar"
            raise InputError(
                f"{archive} is not a {kind} file ({error}). Copy or unzip it again."
            ) from error
        return members

    def begin(self, archive: Location) -> None:
        """The members that are added next belong to this archive."""
        self._archives.append(archive)
        self._local.append(None)
        if isinstance(archive, Path):
            self._local[-1] = str(archive.absolute()), archive.stat().st_mtime_ns

    def add(self, member: Member) -> None:
        self._numbers.append(len(self._archives) - 1)
        self._members.extend(member)

    def read(self, member: Member, number: int = -1) -> bytes:
        """A member of the archive with that number, or of the latest."""
        archive = self._archives[number]
        if member.size > MOST_MEMBER_BYTES:
            raise ValueError("it is over the limit of 1 GB for a file in an archive")
        if member.packing == _IN_TAR:
            return self._files.read(archive, member.offset, member.size)
        lengths = _ZIP_HEADER.unpack(self._files.read(archive, member.offset, _ZIP_HEADER.size))
        start = member.offset + _ZIP_HEADER.size + sum(lengths)
        return _unzipped(self._files.read(archive, start, member.packed_size), member)

    def __len__(self) -> int:
        return len(self._numbers)

    def open(self, index: int) -> Content:
        return io.BytesIO(self.read(self._member(index), self._numbers[index]))

    def size(self, index: int) -> int:
        return self._member(index).size

    def address(self, index: int) -> Stretch | None:
        member = self._member(index)
        archive = self._local[self._numbers[index]]
        if archive is None or member.packing != _IN_TAR or member.size > MOST_MEMBER_BYTES:
            return None
        return Stretch(*archive, member.offset, member.size)

    def _member(self, index: int) -> Member:
        width = len(Member._fields)
        return Member(*self._members[index * width : (index + 1) * width])


def _tar_members(file: IO[bytes]) -> Iterator[tuple[str, Member]]:
    with tarfile.open(fileobj=file, mode="r:", errors="replace") as archive:
        for member in archive:
            if member.isfile():
                yield member.name, Member(member.offset_data, member.size, member.size)


def _zip_members(file: IO[bytes], location: Location) -> Iterator[tuple[str, Member]]:
    try:  # macOS and Linux write UTF-8 names without marking them
        archive = zipfile.ZipFile(file, metadata_encoding="utf-8")
    except UnicodeDecodeError:
        archive = zipfile.ZipFile(file)
    for info in archive.infolist():
        is_encrypted = info.flag_bits & 1
        require(
            info.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) and not is_encrypted,
            f"{location} has a password, or a compression other than deflate. Unpack it.",
        )
        if not info.is_dir():
            sizes = info.compress_size, info.file_size
            member = Member(info.header_offset, *sizes, info.compress_type, info.CRC)
            yield info.filename.replace("\\", "/"), member


def _unzipped(content: bytes, member: Member) -> bytes:
    try:
        if member.packing == zipfile.ZIP_DEFLATED:
            content = zlib.decompressobj(-zlib.MAX_WBITS).decompress(content, member.size + 1)
    except zlib.error as error:
        raise ValueError(f"it is damaged in the archive ({error})") from error
    if zlib.crc32(content) != member.checksum:
        raise ValueError("it is damaged in the archive")
    return content
