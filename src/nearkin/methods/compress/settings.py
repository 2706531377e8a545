"""What planning asks of a compression."""

from collections.abc import Mapping
from dataclasses import dataclass

from nearkin.compression.budget import Choice
from nearkin.compression.codebooks import MOST_CLUSTERS
from nearkin.data.holdout import Split
from nearkin.errors import InputError, did_you_mean, require
from nearkin.models.trained_classes import TrainedClasses


@dataclass(frozen=True)
class Stages:
    sparsity: float
    pattern: str
    clusters: tuple[int, ...]
    per_channel: bool
    cluster_start: str
    weight_bits: int
    int8_attention: bool
    preserve: bool
    compensate: bool
    skip: tuple[str, ...]
    remove_channels: float
    max_mb: float | None
    max_loss: float | None

    @property
    def names(self) -> list[str]:
        """Each takes an equal share of the steps."""
        wanted = {"pruned": self.sparsity, "clustered": self.clusters[0], "int8": True}
        return [name for name, is_wanted in wanted.items() if is_wanted]


@dataclass(frozen=True)
class Settings:
    """The flags, and what it takes to meet a budget.

    Attributes:
        choices: for every layer that is compressed; or None if a budget is still to decide them.
        is_new: False if a checkpoint will bring the weights.
        split: has the images that `--max-loss` is measured on.
        trained: the classes that the file will list, which count towards `--max-mb`.
    """

    stages: Stages
    choices: Mapping[str, Choice] | None
    is_new: bool
    split: Split
    trained: TrainedClasses


def parse_choices(entries: tuple[str, ...], names: list[str]) -> dict[str, Choice]:
    """From entries like "neck.1=16" and "neck.1=16/0.5"."""
    choices = {}
    for entry in entries:
        name, _, text = entry.partition("=")
        values, _, sparsity = text.partition("/")
        require(name in names, f"--layers: no layer is called {name}.{did_you_mean(name, names)}")
        try:
            choice = Choice(int(values), float(sparsity or 0))
        except ValueError:
            raise InputError(f"--layers takes NAME=VALUES[/SPARSITY]; got {entry}.") from None
        fewest = 3 if choice.sparsity else 2
        require(
            (not choice.values or fewest <= choice.values <= MOST_CLUSTERS)
            and 0 <= choice.sparsity < 1,
            f"--layers {entry}: give 0 or {fewest} to {MOST_CLUSTERS:,} values, and a sparsity "
            "below 1.",
        )
        choices[name] = choice
    return choices


def as_entries(choices: Mapping[str, Choice]) -> tuple[str, ...]:
    return tuple(
        f"{name}={values}/{sparsity}" if sparsity else f"{name}={values}"
        for name, (values, sparsity) in choices.items()
    )
