"""What a user can say about how DATA is read."""

from dataclasses import dataclass
from typing import Literal

from nearkin.settings.values import ColumnNames, parse_columns

Part = Literal["all", "train", "query", "gallery"]


@dataclass(frozen=True)
class ReadOptions:
    """The flags that every command with a DATA argument takes.

    Attributes:
        columns: entries such as "label=sku", for columns that do not have the usual names.
    """

    columns: tuple[str, ...] = ()

    @staticmethod
    def parse(columns: ColumnNames = None) -> "ReadOptions":
        """From the flags as a user gives them."""
        return ReadOptions(parse_columns(columns))


DEFAULTS = ReadOptions()
