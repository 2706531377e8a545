"""Reading, checking and splitting the data of a run."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nearkin.data.catalog import Catalog
from nearkin.data.fingerprint import fingerprint
from nearkin.data.holdout import Split, hold_out
from nearkin.data.sources import read_catalog
from nearkin.distributed.collectives import failing_together, on_leader
from nearkin.errors import require
from nearkin.inference.scoring import has_matches
from nearkin.progress import log
from nearkin.settings.train import TrainSettings

_BAR_WIDTH = 40
_FEWEST_IMAGES = 4


class TrainingData:
    """The images of the DATA arguments, and those of `--validate`."""

    def __init__(self, paths: Sequence[Path], validate: str | None) -> None:
        with failing_together():
            self.catalog = Catalog.combine([read_catalog(path, "train") for path in paths])
            self._separate = None if validate is None else read_catalog(validate, "gallery")
        self._name = ", ".join(map(str, paths))
        require(
            self._separate is None or has_matches(self._separate),
            f"{validate} cannot validate: no image in it has another with the same label.",
        )
        self.fingerprint: dict[str, Any] = on_leader(self._fingerprint)

    def _fingerprint(self) -> dict[str, Any]:
        parts = dict(fingerprint(self.catalog))
        if self._separate is not None:
            parts |= {f"validation {k}": v for k, v in fingerprint(self._separate).items()}
        return parts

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


def class_size_histogram(catalog: Catalog) -> list[str]:
    """Lines that show how many identities have 1, 2–3, 4–7 … images."""
    classes = np.bincount(np.log2(catalog.labels.counts()).astype(int))
    lines = ["Images per identity:"]
    for power in range(int(classes.nonzero()[0][0]), len(classes)):
        sizes = f"{2**power:,}–{2 ** (power + 1) - 1:,}" if power else "1"
        bar = "#" * int(np.ceil(_BAR_WIDTH * classes[power] / classes.max()))
        lines.append(f"{sizes:>13} {bar} {classes[power]:,}")
    return lines
