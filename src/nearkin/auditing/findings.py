"""What an audit finds."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor


@dataclass(frozen=True)
class AuditSummary:
    """`counts` is of each kind of finding, and `verdict` says them in a sentence."""

    format: str
    format_version: int
    images: int
    classes: int
    skipped: int
    counts: dict[str, int]
    verdict: str


class Findings(NamedTuple):
    """Each is (findings,), with the highest score first."""

    subjects: Tensor
    others: Tensor
    scores: Tensor

    def rows(self) -> Iterator[tuple[int, int, float]]:
        return zip(self.subjects.tolist(), self.others.tolist(), self.scores.tolist(), strict=True)

    @staticmethod
    def ranked(subjects: Tensor, others: Tensor, scores: Tensor) -> "Findings":
        order = scores.argsort(descending=True, stable=True)
        return Findings(subjects[order], others[order], scores[order])

    @staticmethod
    def none() -> "Findings":
        rows = torch.empty(0, dtype=torch.int64)
        return Findings(rows, rows, torch.empty(0))
