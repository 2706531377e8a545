"""DATA as the first release read it, so that a run which it started resumes on the same records.

It knew four columns, took paths only as written, and used no table beside the images.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from nearkin.data.catalog import Catalog, Record
from nearkin.data.readers.archive_members import ArchiveSource
from nearkin.data.readers.named_files import NamedFiles
from nearkin.data.readers.options import Part, ReadOptions
from nearkin.data.readers.paths import expand_braces, shared_folder
from nearkin.data.readers.remarks import Remarks
from nearkin.data.readers.samples import first_dot_key, read_sidecars
from nearkin.data.readers.suffixes import IMAGE_SUFFIXES, TABLE_SUFFIXES, has_suffix
from nearkin.data.readers.tables import table_records
from nearkin.data.readers.tables.column_names import COMMON_NAMES, plain
from nearkin.data.readers.tables.headers import CORE_FIELDS, Header
from nearkin.data.readers.walking import entries_of, is_image_file
from nearkin.data.storage.locations import Location, is_folder
from nearkin.errors import require

_MARKET_FOLDERS = {"train": "bounding_box_train", "query": "query", "gallery": "bounding_box_test"}
_MARKET_NAME = re.compile(r"(-?\d+)_c(\d+)")
_EVALUATION_FOLDERS = ("test", "val", "valid", "validation")


def read_as_first_release(paths: Sequence[Path], part: Part, options: ReadOptions) -> Catalog:
    """`part` is "train" or "gallery"."""
    if all(map(_is_tar, paths)):
        return _read_shards(*shared_folder(paths))
    return Catalog.combine([_read(path, part, options) for path in paths])


def _read(path: Path, part: Part, options: ReadOptions) -> Catalog:
    if _is_tar(path) or not path.exists():
        return _read_shards(*shared_folder([path] if path.exists() else expand_braces(path)))
    if path.is_dir():
        return _read_folder(path, part)
    records = iter([Record(path.name)])
    if has_suffix(path.name, TABLE_SUFFIXES):
        records = table_records(path, _FourColumns(str(path), options, Remarks()))
    return Catalog.of_records(records, partial(NamedFiles, path.parent), path.parent)


class _FourColumns(Header):
    def adopt(self, cells: list[str], **fallbacks: int) -> None:
        super().adopt(cells)
        self.box = None
        self.flags = {}
        self.places = {
            field: place
            for field, place in self.places.items()
            if field in CORE_FIELDS
            and (field in self.named or plain(cells[place]) in COMMON_NAMES[field])
        }
        require("path" in self.places, str(self.absence()))

    def class_columns(self) -> list[int]:
        return []


def _is_tar(path: Path) -> bool:
    return has_suffix(path.name, (".tar",)) and path.is_file()


def _is_market(root: Path) -> bool:
    return all((root / name).is_dir() for name in _MARKET_FOLDERS.values())


def _read_folder(root: Path, part: Part) -> Catalog:
    real = root.resolve()
    if _is_market(root):
        return Catalog.of_files(root, _market_records(root, f"{_MARKET_FOLDERS[part]}/"))
    if real.name in _MARKET_FOLDERS.values() and _is_market(real.parent):
        return Catalog.of_files(root, _market_records(root, ""))
    prefix = _part_folder(root, part)
    shards = []

    def records() -> Iterator[Record]:
        for folder, name in _walk(root / prefix, "", frozenset()):
            if has_suffix(name, (".tar",)):
                shards.append(prefix + folder + name)
            elif is_image_file(root, prefix + folder, name):
                label = unicodedata.normalize("NFC", folder.rstrip("/"))
                yield Record(prefix + folder + name, label)

    catalog = Catalog.of_files(root, records())
    return catalog if len(catalog) else _read_shards(root, shards)


def _part_folder(root: Path, part: Part) -> str:
    folders = {e.name.lower(): f"{e.name}/" for e in entries_of(root) if is_folder(e)}
    evaluation = [folders[name] for name in _EVALUATION_FOLDERS if name in folders]
    if "train" not in folders or not evaluation:
        return ""
    return folders["train"] if part == "train" else evaluation[0]


def _market_records(root: Path, prefix: str) -> Iterator[Record]:
    for folder, name in _walk(root / prefix, "", frozenset()):
        match = _MARKET_NAME.match(name)
        if match and is_image_file(root, prefix + folder, name) and int(match[1]) != -1:
            label = match[1] if int(match[1]) else ""
            yield Record(prefix + folder + name, label, str(int(match[2])))


def _walk(folder: Path, relative: str, above: frozenset[Path]) -> Iterator[tuple[str, str]]:
    """Follows every link that is not a loop."""
    real = folder.resolve()
    for entry in entries_of(folder) if real not in above else ():
        if is_folder(entry):
            yield from _walk(Path(entry), f"{relative}{entry.name}/", above | {real})
        else:
            yield relative, entry.name


def _read_shards(root: Location, shards: Sequence[str]) -> Catalog:
    """Every image was a record, masks included."""
    source = ArchiveSource()

    def records() -> Iterator[Record]:
        for shard in shards:
            members = source.scan(root / shard)
            for name in (name for name in members if has_suffix(name, IMAGE_SUFFIXES)):
                source.add(members[name])
                fields = read_sidecars(source, members, shard, first_dot_key(name), ("json", "cls"))
                values = (fields.get(field) for field in CORE_FIELDS[1:])
                texts = ("" if value is None else str(value).strip() for value in values)
                yield Record(f"{shard}/{name}", *(unicodedata.normalize("NFC", t) for t in texts))

    catalog = Catalog.of_source(source, records(), root)
    require(len(catalog), f"{root} holds no images. Restore them.")
    return catalog
