"""What a way of training declares to planning, and what it gives the loop."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar, cast

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from nearkin.data.catalog import Catalog
from nearkin.data.images.loading import ImageCache
from nearkin.data.images.resizing import Size
from nearkin.data.transforms.augment import PRESETS, Augmentation
from nearkin.data.transforms.boxed import VariedCrops, with_varied_copies
from nearkin.kernels.copying import upload_batch
from nearkin.models.embedder import Embedder
from nearkin.models.tuning import hold_frozen_norms, rate_shares
from nearkin.settings.request import Options, Request
from nearkin.training.optimizers import create_optimizer
from nearkin.training.setup import Defaults, LabelUse, Setup, Situation

Metrics = dict[str, float]
Settings = TypeVar("Settings")


class Forward(Protocol):
    """Runs `Method.network` on views of this rank's images, under DDP, autocast and global batch
    norm. Each view and each output has one row for an image."""

    def __call__(self, *views: Tensor) -> tuple[Tensor, ...]: ...


class TrainingBatch(NamedTuple):
    """This rank's slice of the global batch at a position."""

    position: int
    indices: list[int]
    pixels: Tensor  # uint8 (n, height, width, 3), on the device
    targets: tuple[Tensor, ...] = ()  # of a method that draws them with the pixels


class Method(nn.Module, Generic[Settings]):
    """A way of training. Its `state_dict` and its optimisers' state are checkpointed.

    Planning calls the class methods. The loop calls the rest.

    Attributes:
        labels_used: which images it trains on.
        options: settings of its own, beyond the flags of `nearkin train`.
        presets: the augmentation that each `--augment` name stands for.
        cache_share: how much of the memory for decoded images `images` takes.
        network: the part that every rank replicates. It returns a tuple of tensors.
        tables: the entries of `state_dict` that are split by rows, with this rank's rows.
        rounds: how often `before_round` is called, at even intervals.
        finishes_slowly: whether `finished_model` costs too much to call when nothing looks at it.
        probes: whether validation also fits a linear probe.
        measured_settings: any that only measuring the model could choose, for the run's config.
    """

    labels_used: ClassVar[LabelUse] = LabelUse.REQUIRED
    options: ClassVar[Options] = {}
    presets: ClassVar[Mapping[str, Augmentation]] = PRESETS
    cache_share: ClassVar[float] = 1.0

    network: nn.Module
    rounds = 1
    finishes_slowly = False
    probes = False
    measured_settings: Mapping[str, Any] = {}

    @classmethod
    def reason_to_choose(cls, catalog: Catalog) -> str | None:
        """Why `--method auto` should take this method for the data, or None if it should not."""
        return None

    @classmethod
    def resolve_labels(cls, request: Request, is_automatic: bool) -> LabelUse:
        """`labels_used`, unless a setting decides. `is_automatic` if `auto` chose the method."""
        return cls.labels_used

    @classmethod
    def defaults(cls, request: Request, situation: Situation) -> Defaults:
        return Defaults()

    @classmethod
    def resolve(cls, request: Request, setup: Setup) -> Settings:
        """Its own settings. The user is warned of any that neither this nor planning asks for."""
        return cast(Settings, None)

    def __init__(self, setup: Setup, settings: Settings) -> None:
        super().__init__()
        self.setup = setup
        self.settings = settings
        self.sampler = setup.sampler
        size = setup.augmentation.source_size(self.view_size)
        self.images = ImageCache.of(setup.catalog, size, None, self.cache_share * setup.cache_bytes)
        self.crops = None
        if (share := setup.augmentation.backgrounds) and setup.catalog.num_boxes:
            self.crops = VariedCrops(setup.catalog, size, setup.cache_bytes, share, self.seed)
        self.tables: dict[str, range] = {}

    @property
    def embedder(self) -> Embedder:
        """The model that trains. It is part of `network`."""
        return self.setup.embedder

    @property
    def view_size(self) -> Size:
        """Of the views that `augmented` gives."""
        return self.embedder.spec.size

    @property
    def seed(self) -> int:
        return self.setup.batches.seed

    @property
    def round_ends(self) -> list[int]:
        """The step that each round ends with. The last is the run's length."""
        steps = self.setup.length.steps
        rounds = min(self.rounds, steps)
        return [steps * number // rounds for number in range(1, rounds + 1)]

    @property
    def class_names(self) -> Iterable[str]:
        """The names of the rows of its tables, in id order."""
        return ()

    @property
    def frozen_names(self) -> set[str]:
        """The entries of `state_dict` that `--tune` keeps as they started."""
        if self.setup.tuning.tune == "all":
            return set()
        fixed = {name for name, weight in self.named_parameters() if not weight.requires_grad}
        return fixed - self.tables.keys()

    def with_varied_copies(self, sample: Catalog) -> Catalog:
        """For fitting a neck: boxed images come again, with other edges and backgrounds."""
        share = self.setup.augmentation.backgrounds
        return with_varied_copies(sample, self.view_size, share, self.seed)

    def load(self, position: int, indices: list[int]) -> TrainingBatch:
        """Read what `images_for` asked for. Loader threads call it."""
        if self.crops is None:
            indices, pixels = self.images.read_or_replace(indices)
        else:
            indices, pixels = self.crops.read(indices, self.sampler.places, position)
        return TrainingBatch(position, indices, upload_batch(pixels, self.embedder.device))

    def augmented(self, batch: TrainingBatch) -> Tensor:
        """One view of each image of the batch, (n, 3, height, width)."""
        size = self.view_size
        places = self.sampler.places
        return self.setup.augmentation(batch.pixels, size, places, self.seed, batch.position)

    def in_bf16_if_training_is(self) -> torch.autocast:
        """For what is only learned from. What is measured keeps the saved model's precision."""
        is_bf16 = self.setup.updates.precision == "bf16"
        return torch.autocast(self.embedder.device.type, torch.bfloat16, enabled=is_bf16)

    def create_optimizers(self) -> list[Optimizer]:
        """Optimisers at their peak rates. The loop schedules them."""
        shares = rate_shares(self.embedder, self.setup.tuning.layer_decay)
        return [create_optimizer(self.setup.optimization, self.network.parameters(), shares)]

    def initialize(self) -> None:
        """Called once in a run, before step 1, and not on a resume."""

    def before_restore(self, saved: Mapping[str, Tensor]) -> None:
        """Give the state the shapes that a checkpoint's shared tensors call for. Not collective."""

    def before_round(self, number: int) -> Metrics:
        """Called before each round, with no batch read ahead. Its result is logged."""
        return {}

    def images_for(self, position: int) -> list[int]:
        """What this rank loads for the batch at a position."""
        return self.sampler.local_batch(position)

    def before_step(self, step: int) -> None:
        """Called in training mode, with the number of steps already taken."""
        tuning = self.setup.tuning
        self.embedder.set_backbone_mode(step >= tuning.freeze_steps, tuning.freeze_norms)
        if tuning.tune != "all":
            hold_frozen_norms(self.embedder.backbone)

    def loss(self, batch: TrainingBatch, forward: Forward) -> tuple[Tensor, dict[str, Tensor]]:
        """The global batch's loss, and other metrics to log."""
        raise NotImplementedError

    def finished_model(self) -> Embedder:
        """What would be saved if training ended now, with LoRA not yet merged. Collective."""
        return self.embedder

    def health(self) -> Metrics:
        """Metrics that need no labels, logged with each validation. Collective."""
        return {}
