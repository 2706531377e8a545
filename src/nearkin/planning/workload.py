"""How many images a run puts through its network, which is nearly all that it costs."""

import math
from dataclasses import dataclass
from typing import Any

from nearkin.data.holdout import Split
from nearkin.evaluation.estimating import MOST_DISTRACTORS
from nearkin.methods.supervised import IMAGES_PER_CENTER, SAMPLED_IMAGES
from nearkin.planning.plan import Plan
from nearkin.training.solving import SolvedMethod


@dataclass(frozen=True)
class Workload:
    """Of a run together with its refit.

    Attributes:
        classes: in all, with those that are held out.
        refit_length: the refit's epochs, as a share of the run's. 0 without one.
        validations: how many follow that of the starting model.
    """

    training: int
    held_out: int
    classes: int
    refit_length: float
    is_mirrored: bool
    solves_neck: bool = True
    validations: int = 1
    has_fresh_neck: bool = True

    @staticmethod
    def of(plan: Plan[Any]) -> "Workload":
        validation = plan.validation
        return Workload(
            training=len(plan.split.training),
            held_out=count_held_out(plan.split),
            classes=plan.sets.training.num_classes,
            refit_length=(validation.refit_length or 1.0) if validation.refit else 0.0,
            is_mirrored=plan.setup.embedder.spec.mirror,
            solves_neck=getattr(plan.settings, "solve_neck", False),
            validations=math.ceil(plan.setup.length.steps / validation.every),
            has_fresh_neck=not plan.setup.embedder.neck_has_trained,
        )

    @property
    def trained_per_epoch(self) -> float:
        """For each epoch of the first run."""
        return self.training + self.refit_length * (self.training + self.held_out)

    @property
    def embedded_first(self) -> int:
        """Before the first step: the neck's sample, and the starting model's validation."""
        return self._start(self.training, self.has_fresh_neck) + self._views * self.held_out

    @property
    def embedded_later(self) -> int:
        """For validations, solved necks, the verdict's distractors and the refit's start."""
        neck = self.solves_neck * min(self.training, SAMPLED_IMAGES)
        if not self.held_out:
            return neck
        validating = self.validations * (neck + self._views * self.held_out)
        distractors = self._views * min(self.training, MOST_DISTRACTORS)
        everything = self.training + self.held_out
        refit = self._start(everything, False) + self.solves_neck * min(everything, SAMPLED_IMAGES)
        return validating + distractors + (refit if self.refit_length else 0)

    @property
    def embedded_for_a_neck(self) -> int:
        """In all, with `--tune neck`. Its features are cached, so each view counts once a run."""
        everything = self.training + self.held_out
        return self._views * everything + (everything if self.refit_length else 0)

    def _start(self, images: int, has_fresh_neck: bool) -> int:
        wanted = images if has_fresh_neck else IMAGES_PER_CENTER * self.classes
        return min(images, wanted, SAMPLED_IMAGES)

    @property
    def _views(self) -> int:
        return 2 if self.is_mirrored else 1


def count_held_out(split: Split) -> int:
    return sum(len(side) for side in (split.validation, split.gallery) if side is not None)


def is_solved(plan: Plan[Any]) -> bool:
    return issubclass(plan.method_class, SolvedMethod)
