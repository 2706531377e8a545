"""What a run finds. The fields are the keys of its files, and of what `train` returns."""

from dataclasses import dataclass

from nearkin.evaluation.estimating import Estimate
from nearkin.exporting.contents import FileMeasurement, StoredLayer
from nearkin.metrics.retrieval import RetrievalMetrics
from nearkin.metrics.verification import PairRates
from nearkin.models.agreement import Agreement
from nearkin.records import optional
from nearkin.runs.trial_log import TrialSummary


@dataclass(frozen=True)
class Naming:
    """In a gallery of the held-out identities. It `is_hopeful` if their photos have no groups."""

    named_right: float
    named_right_interval: list[float]
    false_accept_rate: float
    with_details: bool
    is_hopeful: bool


@dataclass(frozen=True)
class Expectation(Estimate):
    """For the model of `step`. `optimism` has been taken off, for picking among trials."""

    step: int
    has_bursts: bool
    optimism: float | None = optional()
    naming: Naming | None = optional()


@dataclass(frozen=True)
class Point:
    """A model's place among others. Those with equal `images` were scored on the same ones."""

    name: str
    bytes: int
    images_per_second: float
    runtime: str
    recall_at_1: float | None = optional()
    recall_at_1_interval: list[float] | None = optional()
    images: str | None = optional()


@dataclass(frozen=True)
class RecallChange:
    points: float
    is_beyond_noise: bool


@dataclass(frozen=True, kw_only=True)
class Compression:
    """All of it is measured on the exported file. Version 2 has no `change` and no `points`."""

    original: FileMeasurement
    compressed: FileMeasurement
    agreement: Agreement
    validation: RetrievalMetrics | None
    calibration: PairRates | None
    change: RecallChange | None = None
    layers: list[StoredLayer]
    float_layers: list[str]
    float_operators: dict[str, int]
    points: list[Point] | None = optional()


@dataclass(frozen=True)
class DirectTraining:
    """The student's network, trained on the labels. `is_beyond_noise` is of their difference."""

    recall_at_1: float
    is_beyond_noise: bool


@dataclass(frozen=True)
class Distillation:
    """The student is the last point. With several teachers it has no `agreement`."""

    agreement: Agreement | None
    points: list[Point]
    direct: DirectTraining | None = optional()


@dataclass(frozen=True, kw_only=True)
class Summary:
    """`before` is of the starting model. `after`, `expected` and `calibration` are of the kept."""

    run: str
    method: str
    step: int
    total_steps: int
    finished: bool
    held_out: str
    kept_step: int | None
    before: RetrievalMetrics | None
    after: RetrievalMetrics | None
    expected_recall_at_1: float | None
    expected_recall_at_1_interval: list[float] | None
    expected_named_right: float | None
    expected_named_right_interval: list[float] | None
    expected: Expectation | None
    refitted: bool
    calibration: PairRates | None
    health: dict[str, float] | None
    collapsed: bool
    warnings: list[str]
    trials: list[TrialSummary] | None = optional()
    compression: Compression | None = optional()
    distillation: Distillation | None = optional()
    verdict: str = ""
