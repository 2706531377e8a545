"""What readers have to say about a data set, collected so that each thing is said once."""

from collections.abc import Collection
from dataclasses import dataclass, field

from nearkin.errors import InputError
from nearkin.wording import some_of


class NotUnderstood(InputError):
    """Annotations that were surely meant for these images cannot be read, so nothing may go on."""


@dataclass
class Remarks:
    """Attributes:
    columns: for each field that came from a column, that column's name.
    ignored: columns, tables, folders and files that were not used.
    notes: choices that were made.
    warnings: choices that may well be wrong.
    applied: which of "columns", "images" and "encoding" had something to apply to.
    """

    columns: dict[str, str] = field(default_factory=dict)
    ignored: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    applied: set[str] = field(default_factory=set)

    def ignore(self, kind: str, names: Collection[str]) -> None:
        """`kind` is a singular noun, such as "column"."""
        if names:
            self.ignored.append(f"the {kind}{'s' if len(names) > 1 else ''} {some_of(names)}")

    def include(self, other: "Remarks") -> None:
        self.columns |= other.columns
        self.ignored += other.ignored
        self.notes += other.notes
        self.warnings += other.warnings
        self.applied |= other.applied
