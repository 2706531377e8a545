"""The settings of `nearkin compress`: its own, and those of `train` that apply."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from nearkin.settings.train import TrainSettings, setting
from nearkin.settings.values import parse_counts, parse_names, parse_size

_own = partial(setting, "compression")


# fmt: off
@dataclass(frozen=True)
class CompressSettings(TrainSettings):
    OFFERED: ClassVar[tuple[str, ...]] = (
        "sparsity", "pattern", "clusters", "per_channel", "cluster_start", "weight_bits",
        "preserve", "skip", "columns", "holdout", "validate", "false_accept_rate", "augment",
        "size", "epochs", "steps", "batch_size", "accumulate", "seed", "lr", "warmup", "clip_norm",
        "precision", "device", "cudnn_benchmark", "processes", "workers", "cache_gb", "log_every",
        "checkpoint_every", "checkpoint_minutes", "keep_checkpoints", "stop_after",
    )

    method: str = "compress"
    sampler: str = "shuffled"
    weight_decay: float | None = 0.0

    sparsity: float = _own(0.0, float, "The share of each layer's weights to prune.", "[0, 1)")
    pattern: str = _own("any", ("any", "2:4"), "2:4 prunes two in every four; give --sparsity 0.5.")
    clusters: tuple[int, ...] | None = _own(
        (16,), partial(parse_counts, "--clusters"),
        "Values in a codebook; up to 16 pack into 4 bits, and 0 turns clustering off.")
    per_channel: bool = _own(False, bool, "Give each output channel a codebook.")
    cluster_start: str = _own(
        "kmeans++", ("kmeans++", "linear", "density", "random"), "The first centroids.")
    weight_bits: int = _own(
        7, int, "With 8, sums can saturate on x86 CPUs that lack VNNI.", "[4, 8]")
    preserve: bool = _own(True, bool, "Keep the zeros and the clusters while training for int8.")
    skip: tuple[str, ...] = _own(
        (), parse_names, "Layers to leave alone, like backbone.conv1,neck.")
    epochs: float | None = setting(
        "batches", None, float, "Length of all stages together. Default: 3.", "(0, inf)")
    lr: float | None = setting(
        "optimiser", None, float, "Peak learning rate. Default: by the weights' size.", "(0, inf)")
    size: tuple[int, int] | None = setting(
        "model", None, parse_size, "The input size of timm:NAME: N or HxW.")
    # fmt: on

    @property
    def codebook_size(self) -> int:
        return max(self.clusters or (0,))

    @property
    def stage_names(self) -> list[str]:
        """Each takes an equal share of the steps."""
        wanted = {"pruned": self.sparsity, "clustered": self.codebook_size, "int8": True}
        return [name for name, is_wanted in wanted.items() if is_wanted]
