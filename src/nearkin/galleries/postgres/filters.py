"""A filter as a condition on the table of vectors, whose keys are XORed with their space."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from nearkin.galleries.backend import OWN_COLUMNS, Filter, Integers
from nearkin.galleries.labels import identity_of
from nearkin.galleries.postgres.schema import Header
from nearkin.galleries.storing import cell_mark, field_mark


@dataclass
class Condition:
    """Of the enrolled vectors of a space. Its `values` are a statement's first."""

    space: int
    terms: list[str] = field(default_factory=list)
    values: list[Integers] = field(default_factory=list)

    @classmethod
    def of(cls, where: Filter, header: Header) -> "Condition":
        condition = cls(header.current.space)
        for column, texts in where:
            if column == "label":
                term = f"identity = ANY({condition._keys(map(identity_of, texts))})"
            elif column in OWN_COLUMNS or column not in header.fields:
                term = condition._by_cell(column, texts)
            else:
                term = condition._by_record(column, texts, column in header.columns)
            condition.terms.append(term)
        return condition

    @classmethod
    def of_marks(cls, marks: Iterable[int], space: int) -> "Condition":
        condition = cls(space)
        condition.terms.append(f"marks && {condition._keys(marks)}")
        return condition

    def __str__(self) -> str:
        # Adding 0 keeps the planner from reading the whole space by its key.
        space = "space + 0" if self.terms else "space"
        return " AND ".join([f"{space} = {self.space:d}", "is_enrolled", *self.terms])

    def _by_cell(self, column: str, texts: frozenset[str]) -> str:
        has_one = f"marks && {self._keys(cell_mark(column, text) for text in texts)}"
        if "" not in texts:
            return has_one
        return f"({has_one} OR NOT marks && {self._keys([cell_mark(column)])})"

    def _by_record(self, column: str, texts: frozenset[str], is_also_a_cell: bool) -> str:
        marks = (field_mark(column, text) for text in texts)
        has_one = f"identity = ANY(ARRAY({self._described(marks)}))"
        if not is_also_a_cell and "" not in texts:
            return has_one
        lacks_the_field = f"identity NOT IN ({self._described([field_mark(column)])})"
        return f"({has_one} OR {self._by_cell(column, texts)} AND {lacks_the_field})"

    def _described(self, marks: Iterable[int]) -> str:
        """A query for the identities whose records have one of these marks."""
        listed = self._parameter(np.fromiter(marks, np.int64))
        return f"SELECT id # {self.space:d} FROM identities WHERE identities.marks && {listed}"

    def _keys(self, numbers: Iterable[int]) -> str:
        return self._parameter(np.fromiter(numbers, np.int64) ^ self.space)

    def _parameter(self, numbers: Integers) -> str:
        self.values.append(numbers)
        return f"${len(self.values)}"
