"""Reading a run's data, and dividing it between training and validation."""

from nearkin.data.catalog import Catalog
from nearkin.data.holdout import Split, default_holdout, hold_out
from nearkin.data.readers import name_of_data
from nearkin.data.readers.options import ReadOptions
from nearkin.data.training_sets import TrainingSets, read_training_sets
from nearkin.errors import require
from nearkin.inference.scoring import has_matches
from nearkin.planning.plan import EarlierStart, Inputs
from nearkin.progress import log
from nearkin.settings.request import Request
from nearkin.training.setup import LabelUse

_FEWEST_IMAGES = 4


def read_data(request: Request, inputs: Inputs, earlier: EarlierStart | None) -> TrainingSets:
    """Collective."""
    validate = inputs.value_of("validate", request.resolve("validate"))
    options = request.resolve_group(ReadOptions)
    snapshot = None if earlier is None else earlier.snapshot
    sets = read_training_sets(inputs.data, options, validate, snapshot)
    require(
        sets.validation is None or has_matches(sets.validation),
        f"{name_of_data(validate)} cannot validate: no two of its images share a label.",
    )
    return sets


def usable_images(catalog: Catalog, labels: LabelUse, inputs: Inputs) -> Catalog:
    """The images that a method with this use for labels can train on."""
    name = ", ".join(map(name_of_data, inputs.data))
    found = "only one class" if catalog.num_classes else "no labels"
    require(
        labels is LabelUse.IGNORED or catalog.num_classes >= 2,
        f"{name} has {found}, and training on labels needs at least two classes. Put each class "
        "in its own folder, give a table with path and label columns, or use --method auto.",
    )
    if labels is LabelUse.REQUIRED:
        return catalog.labelled()
    require(
        len(catalog) >= _FEWEST_IMAGES,
        f"{name} has only {len(catalog)} of the {_FEWEST_IMAGES} images that a batch needs without "
        "labels. Thousands make it worthwhile.",
    )
    return catalog


def split_data(request: Request, sets: TrainingSets, usable: Catalog) -> Split:
    if sets.validation is not None:
        require(not request.resolve("holdout", 0.0), "Give --holdout or --validate, not both.")
        return Split(usable, sets.validation, "another set")
    share = request.resolve("holdout", default_holdout(sets.training))
    split = hold_out(usable, share, request.resolve("seed"))
    if split.validation is not None and not has_matches(split.validation):
        split = Split(usable, None, "nothing")
    if share and split.validation is None:
        log.warning("There are too few matching images to hold any out for validation.")
    return split


def describe_split(everything: Catalog, split: Split, labels: LabelUse) -> list[str]:
    """Sentences on what trains and what validates."""
    images = len(split.training)
    unlabelled = len(everything) - int(everything.labels.counts().sum())
    notes = [f"Training on {images:,} images of {split.training.num_classes:,} classes."]
    if labels is LabelUse.IGNORED:
        notes = [f"Training on {images:,} images, without labels."]
    elif labels is LabelUse.PARTIAL:
        notes.append(f"{unlabelled:,} of them have no label, and join a class or form new ones.")
    elif unlabelled:
        notes.append(f"{unlabelled:,} images have no label and are left out.")
    if split.validation is None:
        return [*notes, "Nothing is held out, so quality will not be measured."]
    held = f"{len(split.validation):,} images of {split.validation.num_classes:,}"
    by_kind = {
        "classes": f"Validating on {held} other classes, which are held out.",
        "another set": f"Validating on {held} classes from --validate.",
        "images": "Too few classes to hold any out, so images are held out instead: "
        f"{held} trained classes. New classes will score lower.",
    }
    return [*notes, by_kind[split.kind]]
