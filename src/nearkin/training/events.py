"""What happens in a run. The loop and the listeners announce it, on every rank alike."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from nearkin.evaluation.scoring import EmbeddedCatalog
from nearkin.evaluation.validating import Measurement
from nearkin.models.embedder import Embedder
from nearkin.records import JsonObject


@dataclass(frozen=True)
class RunEvent:
    """`step` is the number of steps that have been taken."""

    step: int


@dataclass(frozen=True)
class Started(RunEvent):
    is_resumed: bool


@dataclass(frozen=True)
class RoundBegun(RunEvent):
    metrics: dict[str, float]


@dataclass(frozen=True)
class StepTaken(RunEvent):
    """`is_logged` if `--log-every` asks for this step."""

    metrics: dict[str, float]
    is_logged: bool


class ImagesSkipped(RunEvent):
    """Some rank has met an unreadable image."""


class StoppingEarly(RunEvent):
    """A listener asked for this step to be the last for now."""


@dataclass(frozen=True)
class ModelReady(RunEvent):
    """`model` is what would be saved if training ended here."""

    model: Embedder


@dataclass(frozen=True)
class Measured(RunEvent):
    """`kind` is "health", "validation", "probe" or "seconds"."""

    kind: str
    metrics: JsonObject


@dataclass(frozen=True)
class Validated(RunEvent):
    model: Embedder
    measured: Measurement


@dataclass(frozen=True)
class ModelKept(RunEvent):
    """The run's model file now holds `model`. `measured` is None if nothing is held out."""

    model: Embedder
    measured: Measurement | None = None


@dataclass(frozen=True)
class Judged(RunEvent):
    """The kept model's last validation, and the training images that the verdict adds to it."""

    measured: Measurement
    distractors: EmbeddedCatalog | None


class SavingCheckpoint(RunEvent):
    pass


@dataclass(frozen=True)
class CheckpointSaved(RunEvent):
    folder: Path


class Ended(RunEvent):
    """Training has reached its last step, `--stop-after`, or an early stop."""


Listener = Callable[[RunEvent], None]


class Events:
    """Passes each event to the listeners, in order. A listener may announce events of its own."""

    def __init__(self) -> None:
        self.listeners: list[Listener] = []
        self.wants_stop = False

    def announce(self, event: RunEvent) -> None:
        for listener in self.listeners:
            listener(event)

    def request_stop(self) -> None:
        """On any rank: save and end when this step is over."""
        self.wants_stop = True
