"""What an audit finds."""

from typing import NamedTuple

import torch
from torch import Tensor


class Findings(NamedTuple):
    """Each is (findings,), with the highest score first."""

    subjects: Tensor
    others: Tensor
    scores: Tensor

    @staticmethod
    def ranked(subjects: Tensor, others: Tensor, scores: Tensor) -> "Findings":
        order = scores.argsort(descending=True, stable=True)
        return Findings(subjects[order], others[order], scores[order])

    @staticmethod
    def none() -> "Findings":
        rows = torch.empty(0, dtype=torch.int64)
        return Findings(rows, rows, torch.empty(0))
