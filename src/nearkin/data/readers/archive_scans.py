"""What one archive holds. Many are scanned at once, in subprocesses."""

from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from nearkin.data.images.prefetching import prefetched
from nearkin.data.readers.archive_members import ArchiveSource, Member
from nearkin.data.readers.options import ReadOptions
from nearkin.data.readers.samples import Samples
from nearkin.data.readers.suffixes import ANNOTATION_SUFFIXES, has_suffix, is_bin
from nearkin.data.storage.large_files import LargeFiles
from nearkin.data.storage.locations import Location
from nearkin.distributed.cores import usable_cores
from nearkin.distributed.subprocesses import in_subprocess

_MOST_WORKERS = 32


class Scan(NamedTuple):
    """Attributes:
    images: one for each sample, by name.
    fields: what each sample's sidecars say, if there are any.
    extras, tables: the names of members that are not used.
    """

    images: dict[str, Member]
    fields: list[dict[str, Any]] | None
    extras: list[str]
    tables: list[str]


def scan_archives(
    root: Location, names: Sequence[str], options: ReadOptions, files: LargeFiles, at_once: bool
) -> Generator[Scan, None, None]:
    """In order. Remote ones are scanned in threads, so that `files` keeps what they fetch."""

    def scan(name: str) -> Scan:
        if at_once and len(names) > 1 and isinstance(root, Path):
            return in_subprocess(_scan, root.absolute(), name, options)
        return _scan(root, name, options, files)

    return prefetched(scan, names, min(_MOST_WORKERS, usable_cores()) if at_once else 0)


def _scan(root: Location, name: str, options: ReadOptions, files: LargeFiles | None = None) -> Scan:
    source = ArchiveSource(files)
    members = source.scan(root / name)
    if not options.earlier_rules:
        members = {n: m for n, m in members.items() if not any(map(is_bin, n.split("/")[:-1]))}
    samples = Samples(members, options)
    images = [sample.image for sample in samples.samples]
    fields = None
    tables = []
    if samples.have_sidecars:
        fields = samples.fields(source, name)
    else:
        tables = [member for member in members if has_suffix(member, ANNOTATION_SUFFIXES)]
        if any("/" in image for image in images):
            images.sort(key=lambda image: image.split("/"))  # as a folder is read
    return Scan({image: members[image] for image in images}, fields, samples.extras, tables)
