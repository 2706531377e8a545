"""Reading, checking and splitting the data of a run."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.data.catalog import Catalog
from nearkin.data.fingerprint import UNREADABLE, fingerprint, is_readable, sign_files
from nearkin.data.holdout import Split, hold_out
from nearkin.data.readers import read_catalog, read_together
from nearkin.data.readers.options import ReadOptions
from nearkin.distributed.collectives import failing_together, on_leader
from nearkin.errors import require
from nearkin.inference.scoring import has_matches
from nearkin.progress import log
from nearkin.settings.train import TrainSettings

_BAR_WIDTH = 40
_FEWEST_IMAGES = 4


class TrainingData:
    """The readable images of the DATA arguments, and those of `--validate`. Collective.

    A resumed run passes the `signatures` that it started with, and gets the same images again.
    """

    def __init__(
        self,
        paths: Sequence[Path],
        settings: TrainSettings,
        signatures: NDArray[np.uint32] | None = None,
    ) -> None:
        self._name, validate = ", ".join(map(str, paths)), settings.validate
        with failing_together():
            catalogs = [read_together(paths, "train", ReadOptions(settings.columns))]
            if validate is not None:
                catalogs.append(read_catalog(validate, "gallery", ReadOptions(settings.columns)))
        self.skipped = [catalog.skipped for catalog in catalogs]
        parts = [sign_files(catalog, decode=signatures is None) for catalog in catalogs]
        if signatures is not None and len(signatures) == sum(map(len, parts)):
            saved = np.split(signatures, [len(parts[0])])
            with failing_together():
                parts = list(map(_forgive_unreadable, catalogs, parts, saved))
        for skipped in self.skipped:
            skipped.agree()
        self.signatures = np.concatenate(parts)
        self.fingerprint: dict[str, Any] = {}
        for catalog, part, prefix in zip(catalogs, parts, ("", "validation "), strict=False):
            found = on_leader(partial(fingerprint, catalog, part))
            self.fingerprint |= {prefix + name: value for name, value in found.items()}
        self.catalog, *separate = (
            catalog if part.all() else catalog.take(np.flatnonzero(part != UNREADABLE))
            for catalog, part in zip(catalogs, parts, strict=True)
        )
        self._separate = separate[0] if separate else None
        require(
            self._separate is None or has_matches(self._separate),
            f"{validate} cannot validate: no image in it has another with the same label.",
        )

    def check_unchanged(self, saved: dict[str, Any]) -> None:
        """Refuse data other than what the run started with, naming the difference."""
        changes = [
            f"the {name} was {old} and is now {new}" if "number" in name else f"the {name} differ"
            for name in {**saved, **self.fingerprint}
            if (old := saved.get(name, 0)) != (new := self.fingerprint.get(name, 0))
        ]
        require(
            not changes,
            f"The data has changed since this run started: {'; '.join(changes)}. "
            "Restore it to resume, or give a new --out for a new run.",
        )

    def split(self, settings: TrainSettings) -> Split:
        """What the chosen method trains and validates on."""
        catalog, holdout = self._usable(settings), settings.holdout or 0
        if self._separate is not None:
            require(not holdout, "Give --holdout or --validate, not both.")
            return Split(catalog, self._separate, "another set")
        split = hold_out(catalog, holdout, settings.seed)
        if split.validation is not None and not has_matches(split.validation):
            split = Split(catalog, None, "nothing")
        if holdout and split.validation is None:
            log.warning("There are too few matching images to hold any out for validation.")
        return split

    def _usable(self, settings: TrainSettings) -> Catalog:
        catalog = self.catalog
        if settings.method == "supervised" or settings.use_labels:
            found = "only one class" if catalog.num_classes else "no labels"
            require(
                catalog.num_classes >= 2,
                f"{self._name} has {found}, and training on labels needs at least two classes. Put "
                "each class in its own folder, give a table with path and label columns, or use "
                "--method auto.",
            )
        require(
            settings.method == "supervised" or len(catalog) >= _FEWEST_IMAGES,
            f"{self._name} has only {len(catalog)} of the {_FEWEST_IMAGES} images that a batch "
            "needs without labels. Thousands make it worthwhile.",
        )
        return catalog.labelled() if settings.method == "supervised" else catalog

    def describe(self, split: Split, settings: TrainSettings) -> list[str]:
        """Sentences on what trains and what validates."""
        training, validation = split.training, split.validation
        unlabelled = len(self.catalog) - int(self.catalog.labels.counts().sum())
        notes = [f"Training on {len(training):,} images of {training.num_classes:,} classes."]
        if settings.use_labels:
            notes.append(
                f"{unlabelled:,} of them have no label, and join a class or form new ones."
            )
        elif settings.method != "supervised":
            notes = [f"Training on {len(training):,} images, without labels."]
        elif unlabelled:
            notes.append(f"{unlabelled:,} images have no label and are left out.")
        if validation is None:
            return [*notes, "Nothing is held out, so quality will not be measured."]
        held = f"{len(validation):,} images of {validation.num_classes:,}"
        return [
            *notes,
            {
                "classes": f"Validating on {held} other classes, which are held out.",
                "another set": f"Validating on {held} classes from --validate.",
                "images": "Too few classes to hold any out, so images are held out instead: "
                f"{held} trained classes. New classes will score lower.",
            }[split.kind],
        ]


def _forgive_unreadable(
    catalog: Catalog, found: NDArray[np.uint32], saved: NDArray[np.uint32]
) -> NDArray[np.uint32]:
    """A file that has gone bad is skipped, not a change of data. One that was bad stays out."""
    for index in np.flatnonzero(found != saved).tolist():
        if is_readable(catalog, index):
            if saved[index] != UNREADABLE:
                return found
            catalog.skip(index, "it could not be read when the run started")
    return saved


def class_size_histogram(catalog: Catalog) -> dict[str, int]:
    """How many classes have 1, 2–3, 4–7 … images."""
    classes = np.bincount(np.log2(catalog.labels.counts()).astype(int))
    return {
        f"{2**power:,}–{2 ** (power + 1) - 1:,}" if power else "1": int(classes[power])
        for power in range(len(classes))
        if classes[: power + 1].any()
    }


def as_bars(histogram: dict[str, int]) -> list[str]:
    most = max(histogram.values())
    return [
        f"{sizes:>13} {'#' * math.ceil(_BAR_WIDTH * count / most)} {count:,}"
        for sizes, count in histogram.items()
    ]
