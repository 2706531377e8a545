"""The settings that methods share, once planning has resolved them.

Each field is named after its flag. Nothing is left to choose: None only ever means "off".
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Architecture:
    """`dim` is None when the neck keeps the pooled width."""

    backbone: str
    size: tuple[int, int]
    pooling: str
    stages: int
    last_stride: int
    neck: str
    dim: int | None
    mirror: bool


@dataclass(frozen=True)
class Batches:
    """`batch_size` counts the images of all processes."""

    batch_size: int
    accumulate: int
    seed: int

    @property
    def images_per_step(self) -> int:
        return self.batch_size * self.accumulate


@dataclass(frozen=True)
class Length:
    """The user gives steps or epochs, and planning works out the rest."""

    steps: int
    epochs: float
    steps_per_epoch: float


@dataclass(frozen=True)
class Optimization:
    """`lr` is the peak rate."""

    optimizer: str
    lr: float
    weight_decay: float


@dataclass(frozen=True)
class Updates:
    warmup: float
    lr_floor: float
    clip_norm: float | None
    precision: str


@dataclass(frozen=True)
class Tuning:
    """Which parts of the backbone learn, and from when. `lora_rank` is None without LoRA."""

    freeze_steps: int
    freeze_norms: bool
    tune: str
    layer_decay: float
    lora_rank: int | None


@dataclass(frozen=True)
class Head:
    loss: str
    scale: float
    margin: float
    label_smoothing: float
    sample_rate: float
    sub_centers: int
    filter_above: float | None
    sampled_features: int | None
    head_lr: float
    head_optimizer: str
    near_negatives: int
    weigh_negatives: bool


@dataclass(frozen=True)
class Runtime:
    """What may change when a run resumes."""

    cudnn_benchmark: bool
    deterministic: bool
    compile: bool
    gradient_checkpointing: bool
    workers: int
    cache_gb: float
    log_every: int
    log_to: str
    checkpoint_every: int | None
    checkpoint_minutes: float
    keep_checkpoints: int
    stop_after: int | None
