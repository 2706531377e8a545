"""What planning starts from, and what it gives."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Generic

from nearkin.data.catalog import Catalog
from nearkin.data.holdout import Split
from nearkin.data.readers import Data
from nearkin.data.training_sets import DataSnapshot, TrainingSets
from nearkin.errors import require
from nearkin.models.metadata import ModelMetadata
from nearkin.models.spec import ModelSpec
from nearkin.models.trained_classes import TrainedClasses
from nearkin.settings.groups import Runtime
from nearkin.training.method import Method, Settings
from nearkin.training.setup import Setup

OBJECT_PREFIX = "python:"


@dataclass(frozen=True)
class Inputs:
    """The DATA arguments, and any settings that were given as Python objects.

    A config file cannot hold those, so the request has a text in the place of each.

    Attributes:
        is_model_open: whether no recipe, config file or setting says which model to train.
    """

    data: list[Data]
    objects: Mapping[str, Any] = field(default_factory=dict)
    is_model_open: bool = False

    def value_of(self, name: str, text: str | None) -> Any:
        """A setting's object if it has one, or else its text."""
        require(
            name in self.objects or not (text or "").startswith(OBJECT_PREFIX),
            f"{name} was given to this run as a Python object. Pass it again.",
        )
        return self.objects.get(name, text)


@dataclass(frozen=True)
class EarlierStart:
    """What a resumed run fixed when it began."""

    snapshot: DataSnapshot
    spec: ModelSpec
    inherited: TrainedClasses


@dataclass(frozen=True)
class RunData:
    """A run's images, divided.

    Attributes:
        inherited: the classes that the starting model trained on.
        trained: those, and the classes of this run.
        checked: images that are set aside to compare it with the original, if none validate.
    """

    sets: TrainingSets
    split: Split
    inherited: TrainedClasses
    trained: TrainedClasses
    checked: Catalog | None

    @staticmethod
    def of(
        sets: TrainingSets, split: Split, inherited: TrainedClasses, checked: Catalog | None = None
    ) -> "RunData":
        trained = inherited.including(split.training.labels.names).having_seen(sets.reviewed_until)
        return RunData(sets, split, inherited, trained, checked)


@dataclass(frozen=True)
class ValidationPlan:
    """How the model is measured and chosen.

    Attributes:
        every: the number of steps between validations.
        refit_length: as a share of the run's, if the refit goes on from the run's model.
        novelty: whether the validation classes are new to the model; see `judge_novelty`.
    """

    every: int
    keep: str
    refit: bool
    refit_length: float | None
    novelty: str | None
    false_accept_rate: float
    cache_bytes: float


@dataclass(frozen=True)
class Plan(RunData, Generic[Settings]):
    """Everything that a run needs, checked, with nothing written yet.

    Attributes:
        settings: those that the method resolved for itself.
        original: of the model whose embedding space the run stays in, if it does.
        teacher_ids: the space ids of the models that it imitates, which a resume must not change.
    """

    method_name: str
    method_class: type[Method[Settings]]
    setup: Setup
    settings: Settings
    validation: ValidationPlan
    runtime: Runtime
    notes: list[str]
    original: ModelMetadata | None
    teacher_ids: tuple[str, ...]

    def create_method(self) -> Method[Settings]:
        """Collective."""
        return self.method_class(self.setup, self.settings).to(self.setup.embedder.device)
