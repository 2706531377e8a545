"""Reading a run's data, and dividing it between training and validation."""

from dataclasses import replace

from nearkin.data.catalog import Catalog
from nearkin.data.holdout import Split, default_holdout, hold_out, hold_out_latest
from nearkin.data.readers import name_of_data
from nearkin.data.readers.options import ReadOptions
from nearkin.data.training_sets import TrainingSets, read_training_sets
from nearkin.errors import require
from nearkin.evaluation.grouping import with_groups, without_groups
from nearkin.evaluation.scoring import has_matches
from nearkin.evaluation.validating import count_trained
from nearkin.galleries.as_data import EnrolledImages, as_data
from nearkin.models.trained_classes import TrainedClasses
from nearkin.planning.plan import EarlierStart, Inputs, RunData
from nearkin.progress import log
from nearkin.settings.request import Request
from nearkin.training.setup import LabelUse

_FEWEST_IMAGES = 4
_LATEST_SHARE = 0.25


def read_data(request: Request, inputs: Inputs, earlier: EarlierStart | None) -> TrainingSets:
    """Collective."""
    options = ReadOptions.parse(
        *map(request.resolve, ("columns", "images", "unknown_labels", "encoding"))
    )
    validate, searched = (
        as_data(inputs.value_of(name, request.resolve(name)))
        for name in ("validate", "validate_gallery")
    )
    sets = read_training_sets(
        inputs.data,
        replace(options, orders_days=request.given.get("holdout_by") == "time"),
        validate=validate,
        validate_gallery=searched,
        earlier=None if earlier is None else earlier.snapshot,
        use_validation_part="holdout" not in request and "holdout_by" not in request,
    )
    rolls = [data.roll for data in inputs.data if isinstance(data, EnrolledImages) and data.roll]
    return replace(sets, reviewed_until=max((roll.reviewed_until for roll in rolls), default=None))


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


def split_data(
    request: Request,
    sets: TrainingSets,
    usable: Catalog,
    inherited: TrainedClasses,
    earlier: EarlierStart | None,
) -> Split:
    """`inherited` are the classes that the starting model has trained on. Collective."""
    if earlier is not None and earlier.snapshot.is_of_first_release:  # it knew of no groups
        usable = replace(without_groups(usable), grouping="off")
        if sets.validation is not None:
            sets = replace(sets, validation=replace(sets.validation, grouping="off"))
    if sets.validation is not None:
        return _with_another_set(request, usable, sets.validation, sets.validation_gallery)
    seed = request.resolve("seed")
    is_by_time = request.resolve("holdout_by") == "time"
    share = request.resolve("holdout", _LATEST_SHARE if is_by_time else default_holdout(usable))
    if not share:
        return Split(usable, None, "nothing")
    (usable,) = with_groups(usable)
    if is_by_time:
        split = hold_out_latest(usable, share, seed)
    else:
        split = hold_out(usable, share, seed, inherited.among(usable.labels.names))
    if split.validation is not None and has_matches(split.validation, split.gallery):
        return split
    log.warning("There are too few matching images to hold any out for validation.")
    return Split(usable, None, "nothing")


def _with_another_set(
    request: Request, training: Catalog, queries: Catalog, gallery: Catalog | None
) -> Split:
    if "holdout" in request:
        require(not request.resolve("holdout"), "Give --holdout or --validate, not both.")
    queries, *searched = with_groups(queries, gallery)
    split = Split(training, queries, "another set", *searched)
    require(
        has_matches(queries, split.gallery),
        "The validation set cannot validate: none of its images has a possible match. Each needs "
        "another with the same label, from another camera and group if those are given.",
    )
    return split


def judge_novelty(split: Split, trained: TrainedClasses) -> str | None:
    """Whether the validation classes are "new" to the model, "trained", "mixed" or "unknown"."""
    if split.validation is None:
        return None
    total = split.validation.num_classes
    count = count_trained(split.validation, trained)
    if count and split.kind == "another set":
        rest = "is set on the others" if total - count >= 2 else "is not stored"
        log.warning(
            f"The model trains on {count:,} of the {total:,} validation classes, going by their "
            f"names. New classes will score lower, and the match threshold {rest}."
        )
    if count:
        return "trained" if count == total else "mixed"
    return "new" if trained.is_complete else "unknown"


def describe_split(data: RunData, labels: LabelUse) -> list[str]:
    """Sentences on what trains and what validates."""
    sets, split, checked = data.sets, data.split, data.checked
    images = len(split.training)
    unlabelled = len(sets.training) - int(sets.training.labels.counts().sum())
    notes = [f"Training on {images:,} images of {split.training.num_classes:,} classes."]
    if labels is LabelUse.IGNORED:
        notes = [f"Training on {images:,} images, without labels."]
    elif labels is LabelUse.PARTIAL:
        notes.append(f"{unlabelled:,} of them have no label, and join a class or form new ones.")
    elif unlabelled and labels is LabelUse.REQUIRED:
        notes.append(f"{unlabelled:,} images have no label and are left out.")
    if checked is not None:
        return [*notes, f"{len(checked):,} more are set aside, to compare with the original on."]
    if split.validation is None:
        return [*notes, "Nothing is held out, so quality will not be measured."]
    held = f"{len(split.validation):,} images of {split.validation.num_classes:,}"
    origin = "the validation part" if sets.validation_origin == "part" else "--validate"
    by_kind = {
        "classes": f"Validating on {held} other classes, which are held out.",
        "another set": f"Validating on {held} classes from {origin}.",
        "time": f"Validating on the latest {held} classes, which are held out.",
        "images": "Too few new classes to hold any out, so images are held out instead: "
        f"{held} trained classes. New classes will score lower.",
    }
    notes.append(by_kind[split.kind])
    if split.gallery is not None:
        notes.append(f"They search a gallery of {len(split.gallery):,} images.")
    return notes
