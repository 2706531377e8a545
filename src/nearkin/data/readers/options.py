"""What a user can say about how DATA is read."""

import io
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from nearkin.data.storage.locations import Location, locate
from nearkin.data.storage.urls import Url
from nearkin.errors import InputError, require
from nearkin.files import PathLike
from nearkin.settings.values import ColumnNames, parse_columns, parse_names

Part = Literal["all", "train", "val", "query", "gallery"]

OFF = "none"


@dataclass(frozen=True)
class ReadOptions:
    """The flags that every command with a DATA argument takes. None is a flag that was not given.

    Attributes:
        columns: entries such as "label=sku", for columns that do not have the usual names.
        images: the folder or URL where a table's images are.
        unknown_labels: the labels that mean "not identified", in place of the usual ones.
        encoding: of tables that are text.
        keeps_other_columns: whether records get the cells of the columns that have no role.
        orders_days: whether groups are put in order of time, so that 02/05/2025 must be settled.
        keeps_videos: whether a video is one record, for those who follow things through it.
        most_frames: otherwise, how many of its frames stand for it. None is all.
        earlier_rules: whether to read as for runs of formats 2 and 3, which knew no exports but
            plain COCO, and no placeholders or bins. A stopped run resumes on the same records.
    """

    columns: tuple[str, ...] = ()
    images: str | None = None
    unknown_labels: tuple[str, ...] | None = None
    encoding: str | None = None
    keeps_other_columns: bool = False
    orders_days: bool = False
    keeps_videos: bool = False
    most_frames: int | None = None
    earlier_rules: bool = False

    @staticmethod
    def parse(
        columns: ColumnNames = None,
        images: PathLike | None = None,
        unknown_labels: str | Sequence[str] | None = None,
        encoding: str | None = None,
    ) -> "ReadOptions":
        """From the flags as a user gives them."""
        require(
            images is None or isinstance(images, str | os.PathLike),
            f"--images must be a folder; got {images!r}.",
        )
        return ReadOptions(
            parse_columns(columns),
            os.fspath(images) if images else None,
            _parse_unknown_labels(unknown_labels),
            _checked_encoding(encoding) if encoding else None,
        )

    @property
    def named_columns(self) -> dict[str, str]:
        """Each field that `columns` mentions, and its column."""
        entries = (entry.partition("=") for entry in self.columns)
        return {field: name for field, _, name in entries}

    def image_folder(self) -> Location | None:
        if self.images is None:
            return None
        folder = locate(self.images)
        is_web = isinstance(folder, Url) and folder.is_web  # which need not list its folders
        require(is_web or folder.is_dir(), f"--images must be a folder; {folder} is not.")
        return folder

    def turns_off(self, field: str) -> bool:
        return self.named_columns.get(field, "").lower() == OFF


def _parse_unknown_labels(value: str | Sequence[str] | None) -> tuple[str, ...] | None:
    if value is None or value in ((), []):
        return None
    return () if value in (OFF, (OFF,), [OFF]) else parse_names(value)


def _checked_encoding(name: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"--encoding must name an encoding, such as cp1251 or shift_jis; got {name!r}."
        ) from error
    return name


DEFAULTS = ReadOptions()
