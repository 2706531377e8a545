"""What planning hands to a method."""

from dataclasses import dataclass
from enum import StrEnum

from nearkin.data.catalog import Catalog
from nearkin.data.samplers.base import PlannedSampler
from nearkin.data.transforms.augment import Augmentation
from nearkin.models.embedder import Embedder
from nearkin.settings.groups import Batches, Length, Optimization, Tuning, Updates


class LabelUse(StrEnum):
    """Which images a method trains on, and whether it sees their labels."""

    REQUIRED = "required"  # the labelled images alone
    PARTIAL = "partial"  # all images, with the labels that they have
    OPTIONAL = "optional"  # the same, but an image without a label is never given one
    IGNORED = "ignored"  # all images, without labels


@dataclass(frozen=True)
class Situation:
    """What a method chooses its defaults from.

    Attributes:
        catalog: the images that train.
        embedder: the starting model.
        is_pretrained: False if that has random weights.
        preset: the name of the augmentation preset.
    """

    catalog: Catalog
    labels: LabelUse
    embedder: Embedder
    is_pretrained: bool
    preset: str


@dataclass(frozen=True)
class Defaults:
    """A method's own, for settings that all share. None leaves one to the kind of optimiser."""

    sampler: str = "shuffled"
    epochs: float = 10.0
    lr: float | None = None
    weight_decay: float | None = None
    freeze_norms: bool = False


@dataclass(frozen=True)
class Setup(Situation):
    """The situation, with everything that all methods share resolved.

    `cache_bytes` is this process's memory for decoded training images.
    """

    sampler: PlannedSampler
    augmentation: Augmentation
    batches: Batches
    length: Length
    optimization: Optimization
    updates: Updates
    tuning: Tuning
    cache_bytes: float
