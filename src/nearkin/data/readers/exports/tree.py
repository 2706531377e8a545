"""The files that an export may consist of, in a folder or in archives."""

import io
import json
import posixpath
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from typing import IO, Any, NamedTuple
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from nearkin.data.readers.archive_members import ArchiveSource
from nearkin.data.readers.named_files import names_a_file
from nearkin.data.readers.options import ReadOptions
from nearkin.data.readers.remarks import NotUnderstood, Remarks
from nearkin.data.readers.suffixes import (
    ANNOTATION_SUFFIXES,
    IMAGE_SUFFIXES,
    folder_of,
    has_suffix,
    stem_of,
)
from nearkin.data.readers.tables import rows_in
from nearkin.data.readers.tables.column_names import plain
from nearkin.data.readers.tables.headers import Header
from nearkin.data.readers.tables.objects import MOST_JSON_BYTES
from nearkin.data.readers.tables.text import open_text
from nearkin.data.readers.walking import walk
from nearkin.data.storage.large_files import LargeFiles
from nearkin.data.storage.locations import Location, is_file
from nearkin.data.storage.retries import is_passing
from nearkin.errors import InputError, require

MOST_XML_DEPTH = 32  # CVAT's goes 9 deep

_START_BYTES = 1 << 16
_HEADER_CHARACTERS = 8192
_MOST_DOCUMENTS = 1000
_MOST_PROBED = 20
_DECLARED_ENCODING = re.compile(r"""<\?xml[^>]*encoding=["'](?!utf)([\w-]+)""", re.IGNORECASE)
_PASTED = re.compile(r"(\s*(```|//|#)[^\r\n]*)+")
_JSON_LINES = re.compile(r"\{.*\}\s*\n\s*[{#/]")
_EXPORT_KEYS = re.compile(r'"(annotations?(_id)?|completions|images|detections|\w+labels)"\s*:')


class Contents(NamedTuple):
    """Paths from a root. `others` are the files that may hold annotations."""

    images: Collection[str]
    others: Sequence[str]

    @staticmethod
    def of(paths: Collection[str]) -> "Contents":
        return Contents(
            [path for path in paths if has_suffix(path, IMAGE_SUFFIXES)],
            [path for path in paths if has_suffix(path, ANNOTATION_SUFFIXES)],
        )

    @staticmethod
    def below(root: Location) -> "Contents":
        return Contents.of([folder + name for folder, names in walk(root) for name in names])


class Tree:
    """Names are paths from `root`. Those of images are from `image_root`, which --images moves.

    Attributes:
        given: the one file that the user named, if DATA is not the whole tree.
    """

    def __init__(
        self,
        root: Location,
        options: ReadOptions,
        contents: Callable[[], Contents] | None = None,
        given: str = "",
    ) -> None:
        self.root = root
        self.options = options
        self.given = given
        self.remarks = Remarks()
        self._list = contents or (lambda: Contents.below(root))
        self._files = LargeFiles()

    @cached_property
    def image_root(self) -> Location:
        return self.options.image_folder() or self.root

    @cached_property
    def _contents(self) -> Contents:
        return self._list()

    @cached_property
    def images(self) -> Collection[str]:
        if self.image_root == self.root:
            return self._contents.images
        return Contents.below(self.image_root).images

    def files(self, *suffixes: str) -> list[str]:
        return [name for name in self._contents.others if has_suffix(name, suffixes)]

    def offered(self, *suffixes: str) -> list[str]:
        """The files that may start an export."""
        if self.given:
            return [self.given] if has_suffix(self.given, suffixes) else []
        return self.files(*suffixes)

    def has(self, name: str) -> bool:
        return is_file(self.root / name)

    def has_image(self, name: str) -> bool:
        return names_a_file(self.image_root, name)

    @cached_property
    def sidecars(self) -> set[str]:
        """The files that are named after an image."""
        stems = set(map(stem_of, self._contents.others))
        shared = stems.intersection(map(stem_of, self.images)) if stems else stems
        return {name for name in self._contents.others if stem_of(name) in shared}

    def probes(self, names: Sequence[str]) -> Sequence[str]:
        """A spread of files that is enough to tell what kind they are."""
        return names[:: len(names) // _MOST_PROBED + 1]

    def singles(self, *suffixes: str) -> list[str]:
        """The offered files that may each describe many images."""
        names = self.offered(*suffixes)
        if len(names) > _MOST_PROBED:
            names = [name for name in names if name not in self.sidecars]
        return sorted(names, key=lambda name: name.count("/"))[:_MOST_DOCUMENTS]

    @cached_property
    def documents(self) -> dict[str, Any]:
        """The JSON files that may be exports, parsed once for all formats."""
        documents = {}
        for name in [self.given] if self.given else self.singles(".json"):
            start = "" if has_suffix(name, (".jsonl", ".ndjson")) else self.json_start(name)
            has_keys = _EXPORT_KEYS.search(start)
            is_object = start[:1] == "{" and not _JSON_LINES.match(start)
            if is_object or (start[:1] == "[" and has_keys):
                try:
                    documents[name] = self.json(name)
                except InputError:
                    if has_keys and has_suffix(name, (".json",)):
                        raise
        return documents

    def start(self, name: str) -> str:
        """Enough to look for a format's own words in, whatever the encoding."""
        with suppress(NotUnderstood), self.open(name) as file:
            return file.read(_START_BYTES).replace(b"\0", b"").decode("ascii", "ignore")
        return ""

    def json_start(self, name: str) -> str:
        return _unpasted(self.start(name)).lstrip()

    def text(self, name: str, encoding: str | None = None) -> str:
        options = replace(self.options, encoding=self.options.encoding or encoding)
        with self.open(name) as file:
            require(
                file.seek(0, io.SEEK_END) <= MOST_JSON_BYTES,
                f"{self.root / name} is over the limit of 1 GB for annotations. Split it.",
            )
            with open_text(file, Header(str(self.root / name), options, self.remarks)) as text:
                return text.read()

    def lines(self, name: str) -> Iterator[tuple[int, str]]:
        """Those that say something, with their numbers."""
        for number, line in enumerate(map(str.strip, self.text(name).splitlines()), start=1):
            if line.strip(",;") and not line.startswith(("#", "```")):
                yield number, line

    def json(self, name: str) -> Any:
        try:
            return json.loads(_unpasted(self.text(name)), object_hook=_without_mask)
        except (json.JSONDecodeError, RecursionError) as error:
            raise NotUnderstood(
                f"{self.root / name}, line {getattr(error, 'lineno', 1)} is not JSON: "
                f"{getattr(error, 'msg', 'it is nested too deep')}. Correct it, or export it again."
            ) from error

    def xml(self, name: str) -> Element:
        declared = _DECLARED_ENCODING.search(self.start(name)[:200])
        try:
            return _parsed_xml(self.text(name, declared[1] if declared else None).lstrip())
        except DefusedXmlException as error:
            raise NotUnderstood(
                f"{self.root / name} declares XML entities, which no annotation tool writes and "
                "nearkin does not expand. Remove its DOCTYPE."
            ) from error
        except (ParseError, LookupError) as error:
            raise NotUnderstood(
                f"{self.root / name} cannot be read as XML: {error}. Export it again."
            ) from error

    def mentions(self, name: str, *columns: str) -> bool:
        """Whether a table starts with all of these names, however they are spelled."""
        start = plain(self.start(name)[:_HEADER_CHARACTERS])
        return all(plain(column) in start for column in columns)

    def rows(self, name: str, key: str, *known: str) -> Iterator[tuple[int, dict[str, str]]]:
        """The numbered rows of a table in any form, below the header that has the column `key`.

        That column and the `known` ones are called as they are given here.
        """
        options = replace(self.options, columns=(f"path={key}",))
        header = _AllColumns(str(self.root / name), options, self.remarks)
        spellings = {plain(column): column for column in (key, *known)}
        columns: list[str] = []
        with self.open(name) as file, closing(rows_in(file, header)) as rows:
            for number, cells in rows:
                columns = columns or [spellings.get(plain(c), c.strip()) for c in header.cells]
                if "".join(cells).strip(" `") and cells != header.cells:
                    yield number, dict(zip(columns, map(str.strip, cells), strict=False))

    def beside(self, name: str, *steps: str) -> str:
        """The path that the steps lead to from a file's folder."""
        path = posixpath.normpath(posixpath.join(folder_of(name), *steps))
        return "" if path == "." else path

    @contextmanager
    def open(self, name: str) -> Iterator[IO[bytes]]:
        try:
            with self._files.open(self.root / name) as file:
                yield file
        except OSError as error:
            if is_passing(error):
                raise
            reason = error.strerror or error
            raise NotUnderstood(f"Cannot read {self.root / name}: {reason}.") from error


class PackedTree(Tree):
    """The members of archives, each named by its archive and then its own path."""

    def __init__(self, root: Location, archives: Sequence[str], options: ReadOptions) -> None:
        self._source = ArchiveSource()
        self._members = {
            f"{archive}/{name}": (member, number)
            for number, archive in enumerate(archives)
            for name, member in self._source.scan(root / archive).items()
        }
        super().__init__(root, options, lambda: Contents.of(sorted(self._members)))

    def has(self, name: str) -> bool:
        return name in self._members

    def has_image(self, name: str) -> bool:
        return self.has(name) if self.image_root == self.root else super().has_image(name)

    @contextmanager
    def open(self, name: str) -> Iterator[IO[bytes]]:
        try:
            content = self._source.read(*self._members[name])
        except (KeyError, ValueError) as error:
            raise NotUnderstood(f"Cannot read {self.root / name}: {error}.") from error
        yield io.BytesIO(content)


class _AllColumns(Header):
    def adopt(self, cells: list[str], **fallbacks: int) -> None:
        self.cells = cells
        self.places = {"path": self._place_of(self.named["path"])}

    def wanted(self) -> list[int]:
        return list(range(len(self.cells)))


def _unpasted(text: str) -> str:
    """Without a comment above it, or a fence around it."""
    above = _PASTED.match(text)
    return text[above.end() :].rstrip().removesuffix("```") if above else text


def _without_mask(value: dict[str, Any]) -> dict[str, Any]:
    """Outlines are most of a COCO file, and of no use beside a box."""
    if "segmentation" in value and value.get("bbox"):
        del value["segmentation"]
    return value


def _parsed_xml(text: str) -> Element:
    depth = 0
    element = Element("")
    for event, element in ElementTree.iterparse(io.StringIO(text), ("start", "end")):  # noqa: B007
        depth += 1 if event == "start" else -1
        if depth > MOST_XML_DEPTH:
            raise ParseError(f"it is nested over the limit of {MOST_XML_DEPTH} deep")
    return element
