"""What a model file says of itself, whether it is safetensors or ONNX."""

import dataclasses
import json
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nearkin.data.images.resizing import RESIZE_RULES
from nearkin.errors import InputError, require, require_choice
from nearkin.files import check_format_version
from nearkin.models.agreement import Agreement, doubt_about
from nearkin.models.kinds import not_an_embedding_model
from nearkin.models.onnx_format import DETECTOR_FORMAT
from nearkin.models.spec import ModelSpec
from nearkin.models.trained_classes import NONE, UNKNOWN, TrainedClasses

Weights = Iterable[bytes | memoryview]

_CHECKED_ENTRIES = ("spec", "facts", "trained_classes")
_LATER_FIELDS = ("description", "mirror")


@dataclass(frozen=True)
class ModelMetadata:
    """All that a model file holds beside its architecture and weights.

    Attributes:
        space_id: equal for models whose embeddings can be compared.
        step: the training step that it was saved at.
        validation: its metrics on held-out data, if that was measured.
        calibration: the match `threshold`, with its error rates on held-out classes.
        trained_classes: those that it and its ancestors trained on.
        agreement: with the original whose `space_id` it has, if it was compressed or distilled.
        decision: the calibration of a gallery of its held-out classes. It stays out of the repr,
            which galleries have stored digests of.
    """

    space_id: str
    step: int = 0
    validation: dict[str, Any] | None = None
    calibration: dict[str, float] | None = None
    trained_classes: TrainedClasses = NONE
    agreement: Agreement | None = None
    decision: dict[str, Any] | None = field(default=None, repr=False)

    @property
    def space_doubt(self) -> str | None:
        """Why it should not search its original's gallery, with the figures; or None if it may."""
        return doubt_about(self.agreement)


def describe(
    spec: ModelSpec, metadata: ModelMetadata, weights: Weights, name: str, version: int
) -> dict[str, str]:
    """The text entries of a model file in the format `name`."""
    facts = {key: value for key, value in vars(metadata).items() if key != "trained_classes"}
    if metadata.decision is None:
        del facts["decision"]
    entries = {
        "format": name,
        "format_version": str(version),
        "space_id": metadata.space_id,
        "spec": spec_as_json(spec),
        "facts": json.dumps(facts, sort_keys=True),
        "trained_classes": json.dumps(metadata.trained_classes.as_json()),
    }
    return entries | {"crc32": _checksum(entries, weights)}


def parse_description(
    path: Path, entries: Mapping[str, str], name: str, version: int
) -> tuple[ModelSpec, ModelMetadata]:
    """The inverse of `describe`."""
    require(entries.get("format") != DETECTOR_FORMAT, not_an_embedding_model(path))
    require(
        entries.get("format") == name,
        f"{path} was not written by nearkin, so how to prepare images for it is unknown.",
    )
    try:
        check_format_version(path, int(entries["format_version"]), version)
        trained = UNKNOWN
        if entries["format_version"] != "1":
            trained = TrainedClasses.from_json(json.loads(entries["trained_classes"]))
        metadata = ModelMetadata(**json.loads(entries["facts"]), trained_classes=trained)
        return spec_from_json(json.loads(entries["spec"])), metadata
    except InputError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged: its description is unreadable ({error}).") from error


def verify_checksum(path: Path, entries: Mapping[str, str], weights: Weights) -> None:
    """Version 1 had no checksum."""
    require(
        entries["format_version"] == "1" or entries.get("crc32") == _checksum(entries, weights),
        f"{path} is damaged: it fails its checksum. Copy it again, or restore it from a backup.",
    )


def spec_as_json(spec: ModelSpec) -> str:
    """A later field is left out while it is unused, so that earlier models keep their space id."""
    values = dataclasses.asdict(spec)
    used = {name: value for name, value in values.items() if value or name not in _LATER_FIELDS}
    return json.dumps(used, sort_keys=True)


def spec_from_json(values: dict[str, Any]) -> ModelSpec:
    """The inverse of `dataclasses.asdict` after a trip through JSON."""
    fields: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in dict(values).items()
    }
    spec = ModelSpec(**fields)
    require_choice("The model's resize rule", spec.resize, RESIZE_RULES)
    return spec


def _checksum(entries: Mapping[str, str], weights: Weights) -> str:
    checksum = zlib.crc32("".join(entries[key] for key in _CHECKED_ENTRIES).encode())
    for values in weights:
        checksum = zlib.crc32(values, checksum)
    return f"{checksum:08x}"
