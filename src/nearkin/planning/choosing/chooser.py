"""The settings of a run whose model was left open. Those that the user gave always stand."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch

from nearkin.data.holdout import Split
from nearkin.data.images.statistics import ImageStatistics
from nearkin.errors import InputError
from nearkin.models.embedder import Embedder
from nearkin.planning.choosing.budget import timed_budget, usual_budget
from nearkin.planning.choosing.candidates import CONVOLUTIONAL, TRANSFORMER, Candidate, Network
from nearkin.planning.choosing.evidence import untrained_map
from nearkin.planning.plan import Inputs
from nearkin.planning.starting_model import create_starting_model
from nearkin.planning.workload import Workload, count_held_out
from nearkin.progress import log, quietly
from nearkin.settings.request import Request, Values

CHOSEN_SETTINGS = (
    *("backbone", "size", "tune", "augment", "mirror", "solve_neck", "layer_decay", "batch_size"),
    *("holdout", "refit", "refit_length", "validate_every"),
)

# Sizes, in a network's cells. Those above the usual one are for a GPU, or for time to spare.
_PATCHES = (256, 196, 144, 100, 72, 64, 50, 36, 24, 16)
_USUAL_PATCHES = 50
_USUAL_PATCHES_OF_A_NECK = 100
_USUAL_PATCHES_FROM_FAR = 72
_FEWEST_PATCHES = 24
_FEWEST_PATCHES_OF_A_NECK = 16
_CELLS = (16, 9, 6, 4)
_DRAWINGS_CELLS = (4,)
_TINY_SIDE = 56  # below it, an image is too few patches

_NEAR_MAP = 0.4  # of the untrained backbone
_SOLVED_MAP = 0.95

_FLIPPING_PRESETS = ("photos", "people")
_TRANSFORMER_BATCH = 32
_LAYER_DECAY = 0.9
_EPOCHS = 6  # over all of the data
_FEWEST_STEPS, _FEWEST_STEPS_FROM_FAR = 100, 160
_MOST_EPOCHS = 10
_STEPS_BETWEEN_VALIDATIONS = 1000  # each one solves a neck
_ENOUGH_CLASSES = 200  # to train on; the few that are held out would then add little
_FULL_REFIT_SHARE = 0.35  # of the images, held out
_LONGEST_ADDED_REFIT = 0.5  # where the user set the length


@dataclass
class Chooser:
    """`is_far` once the backbone proves to have much to learn, and no time is set for that."""

    request: Request
    split: Split
    statistics: ImageStatistics
    device: torch.device
    is_far: bool = False

    def choose(self) -> None:
        """Resolve the chosen settings in the request, and say why. Collective."""
        self._resolve_preset()
        candidate, reason = self._choose_model()
        for name, value in self._settings_of(candidate).items():
            self.request.resolve(name, value)
        height, width = candidate.size
        log.info(
            f"Chose --backbone {candidate.network.backbone} --size {height}x{width} "
            f"--tune {candidate.tune}: {reason}."
        )

    def _resolve_preset(self) -> None:
        """A wrong flip merges identities. A missing one costs little, as `--mirror` sees both."""
        preset, reason = self.statistics.augment, self.statistics.reason
        if "augment" not in self.request:
            if preset in _FLIPPING_PRESETS:
                preset, reason = "markings", "they are photos, whose markings a flip could change"
            log.info(f"Chose --augment {preset} from the images: {reason}.")
        self.request.resolve("augment", preset)

    def _choose_model(self) -> tuple[Candidate, str]:
        given = self.request.given
        if self.request.resolve("augment") == "drawings" == self.statistics.augment:
            return self._convolutional(_DRAWINGS_CELLS), "a convolutional network suits drawings"
        if max(given.get("size", self.statistics.typical_size)) < _TINY_SIDE:
            return self._convolutional(_CELLS), "a convolutional network suits tiny images"
        limit = f"--minutes {given['minutes']:g}" if "minutes" in given else "an hour here"
        too_slow = (
            f"{TRANSFORMER.backbone} is more accurate, but {len(self.split.training):,} images "
            f"would take it more than {limit}. --recipe accurate trains it all the same"
        )
        if not self._transformer([given.get("tune", "neck")]):
            return self._convolutional(_CELLS), too_slow
        try:
            untrained = self._untrained_transformer()
        except InputError as error:
            log.warning(f"Training {CONVOLUTIONAL.backbone}, which is less accurate. {error}")
            return self._convolutional(_CELLS), f"{TRANSFORMER.backbone} could not be loaded"
        tunings, reason = self._tunings(untrained)
        if candidate := self._transformer(tunings):
            return candidate, reason if candidate.tune == tunings[0] else f"more would pass {limit}"
        return self._convolutional(_CELLS), too_slow

    def _tunings(self, untrained: Embedder) -> tuple[list[str], str]:
        """What may learn, the best first. Freezing early blocks saves little, and costs much."""
        if "tune" in self.request:
            return [self.request.given["tune"]], "it is the most accurate for photos"
        score = untrained_map(untrained, self.split.training, self.request.resolve("seed"))
        if score is None:
            return ["all"], "it is the most accurate for photos"
        measured = f"untrained, its mAP on a sample is {score:.0%}"
        if score < _NEAR_MAP:
            self.is_far = "minutes" not in self.request
            return ["all"], f"{measured}, so it has much to learn"
        neck = ["neck"] if self.request.given.get("neck", "linear") == "linear" else []
        if neck and score >= _SOLVED_MAP:
            return neck, f"{measured}, so a neck is enough"
        return ["all", *neck], f"{measured}, which tuning should raise"

    def _untrained_transformer(self) -> Embedder:
        settings = {
            "backbone": TRANSFORMER.backbone,
            "size": TRANSFORMER.size_for(_USUAL_PATCHES, self.statistics.typical_size),
            "pooling": "tokens",
            "neck": "bn",
        }
        request = Request(settings, self.request.options)
        with quietly():
            embedder = create_starting_model(request, Inputs([]), "none", lambda: (0, 0))
        return embedder.to(self.device)

    def _transformer(self, tunings: list[str]) -> Candidate | None:
        """The largest that fits the budget."""
        may_grow = "minutes" in self.request or self.device.type != "cpu"
        for tune in tunings:
            usual = _USUAL_PATCHES_FROM_FAR if self.is_far else _USUAL_PATCHES
            usual = _USUAL_PATCHES_OF_A_NECK if tune == "neck" else usual
            fewest = _FEWEST_PATCHES_OF_A_NECK if tune == "neck" else _FEWEST_PATCHES
            for patches in _PATCHES:
                candidate = self._candidate(TRANSFORMER, patches, tune)
                is_allowed = fewest <= patches and (may_grow or patches <= usual)
                if is_allowed and self._fits(candidate, may_shorten=patches <= usual):
                    return candidate
        return None

    def _convolutional(self, cell_counts: tuple[int, ...]) -> Candidate:
        """The largest that fits the budget, or else the smallest."""
        tune = self.request.given.get("tune", "all")
        candidates = [self._candidate(CONVOLUTIONAL, cells, tune) for cells in cell_counts]
        return next((each for each in candidates if self._fits(each, True)), candidates[-1])

    def _candidate(self, network: Network, cells: int, tune: str) -> Candidate:
        typical = self.statistics.typical_size
        size = (32, 32) if max(typical) <= 32 else network.size_for(cells, typical)
        return Candidate(network, self.request.given.get("size", size), tune)

    def _fits(self, candidate: Candidate, may_shorten: bool) -> bool:
        may_shorten &= "minutes" in self.request and not self._has_length
        return candidate.fits(self._budget, self._workload, self._epochs, may_shorten)

    @property
    def _epochs(self) -> float:
        """Of the first run. With its refit they add up to the usual number."""
        given, work = self.request.given, self._workload
        if "steps" in given:
            images = given["steps"] * given.get("batch_size", _TRANSFORMER_BATCH)
            return float(images / work.training)
        everything = work.training + (work.held_out if work.refit_length else 0)
        usual = _EPOCHS * everything / work.trained_per_epoch
        fewest_steps = _FEWEST_STEPS_FROM_FAR if self.is_far else _FEWEST_STEPS
        for_a_small_set = min(_MOST_EPOCHS, fewest_steps * _TRANSFORMER_BATCH / work.training)
        return float(given.get("epochs", math.floor(2 * max(usual, for_a_small_set)) / 2))

    def _settings_of(self, candidate: Candidate) -> Values:
        network, work, given = candidate.network, self._workload, self.request.given
        settings: Values = {
            "backbone": network.backbone,
            "size": candidate.size,
            "tune": candidate.tune,
            "mirror": work.is_mirrored,
        }
        if work.refit_length:
            settings |= {"refit": True, "refit_length": work.refit_length}
        if candidate.tune == "neck":
            return settings
        settings["solve_neck"] = work.solves_neck
        epochs = self._epochs
        if not self._has_length:
            settings["epochs"] = epochs
        if epochs * work.training < 10 * _STEPS_BETWEEN_VALIDATIONS * _TRANSFORMER_BATCH:
            settings["validate_every"] = _STEPS_BETWEEN_VALIDATIONS
        if network is TRANSFORMER:
            settings["layer_decay"] = _LAYER_DECAY
            if "sampler" not in given and "pair_loss" not in given:  # those size their own batches
                settings["batch_size"] = min(_TRANSFORMER_BATCH, work.training)
        return settings

    @cached_property
    def _workload(self) -> Workload:
        given, preset = self.request.given, self.request.resolve("augment")
        suits_a_solved_neck = preset != "drawings" and given.get("neck", "linear") == "linear"
        return Workload(
            training=len(self.split.training),
            held_out=count_held_out(self.split),
            classes=self.split.training.num_classes + self._held_out_classes,
            refit_length=self._refit_length(),
            is_mirrored=given.get("mirror", preset in ("markings", *_FLIPPING_PRESETS)),
            solves_neck=given.get("solve_neck", suits_a_solved_neck),
        )

    @property
    def _held_out_classes(self) -> int:
        held_out = self.split.validation
        return held_out.num_classes if held_out and self.split.kind == "classes" else 0

    def _refit_length(self) -> float:
        """The more was held out, the longer. What the user asked to hold out stays out."""
        given, split = self.request.given, self.split
        is_worthwhile = "holdout" not in given and split.training.num_classes < _ENOUGH_CLASSES
        is_held_out = split.validation is not None and split.kind != "another set"
        if not (is_held_out and given.get("refit", is_worthwhile or "refit_length" in given)):
            return 0.0
        held_out = len(split.validation or ())
        share = held_out / (held_out + len(split.training))
        longest = _LONGEST_ADDED_REFIT if self._has_length else 1.0
        length = min(longest, math.ceil(10 * share / _FULL_REFIT_SHARE) / 10)
        return float(given.get("refit_length", length))

    @cached_property
    def _budget(self) -> float:
        if "minutes" in self.request:
            return timed_budget(self.request.given["minutes"], self.device)
        return usual_budget(self.device)

    @property
    def _has_length(self) -> bool:
        return "epochs" in self.request or "steps" in self.request
