"""All the images of one DATA argument, and the part of them that each command uses."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from nearkin.data.catalog import Catalog
from nearkin.data.columns import MISSING, TEXT, Category
from nearkin.data.readers.options import Part
from nearkin.data.readers.part_names import has_role, is_part, plain_part, stage_of
from nearkin.data.readers.reid_names import FILE_NAMES
from nearkin.data.readers.remarks import Remarks
from nearkin.data.skipped import Skipped
from nearkin.errors import require
from nearkin.progress import log
from nearkin.wording import counted, some_of

Evaluation = tuple[Catalog, Catalog | None]  # with no gallery, each query searches the others


@dataclass(frozen=True)
class Listing:
    """Here a part may be a stage with its roles, such as "val query". Users see one word."""

    name: str
    catalog: Catalog
    remarks: Remarks

    @property
    def parts(self) -> list[str]:
        """With an empty name if some images are in none."""
        column = self.catalog.parts
        return [*column.names.tolist(), *([""] if (column.codes == MISSING).any() else [])]

    def select(self, part: Part) -> Catalog:
        if part == "all":
            return self.whole()
        if part == "train":
            return self._take(self._training_parts(), "training")
        queries, gallery = self._evaluation_parts(validating=part == "val")
        if part == "gallery":
            return self._take(gallery or queries, "the gallery")
        return self._take(queries, "the queries")

    def whole(self) -> Catalog:
        catalog = self._take(self.parts, "")
        if not self.restarts_identities():
            return catalog
        trained = self.catalog.parts.has(self._before_evaluation())
        prefixed = catalog.labels.renamed(lambda name: f"train:{name}")
        both = Category.concatenate([catalog.labels, prefixed])
        rows = np.arange(len(catalog))
        return replace(catalog, labels=both.take(np.where(trained, rows + len(rows), rows)))

    def evaluation(self, *, validating: bool = False) -> Evaluation:
        query_parts, gallery_parts = self._evaluation_parts(validating)
        if not gallery_parts or gallery_parts == query_parts:
            return self._take(query_parts, "validation" if validating else "evaluation"), None
        listing = self
        if set(query_parts) & set(gallery_parts) and len(self.catalog.cameras.names) < 2:
            # A camera for each image leaves out only the match of an image with itself.
            rows = np.arange(len(self.catalog), dtype=np.int32)
            cameras = Category(rows, rows.astype(TEXT))
            listing = replace(self, catalog=replace(self.catalog, cameras=cameras))
        queries = listing._take(query_parts, "the queries")
        return queries, listing._take(gallery_parts, "the gallery")

    def validation_gallery(self) -> Catalog:
        """What separate validation queries search. It is never a test part."""
        parts = [part for part in self.parts if stage_of(part) != "test"]
        galleries = [part for part in parts if has_role(part, "gallery")]
        in_validation = [part for part in galleries if stage_of(part) == "val"]
        return self._take(in_validation or galleries or self._training_parts(), "the gallery")

    def has_validation_part(self) -> bool:
        stages = set(map(stage_of, self.parts))
        return "val" in stages and ("train" in stages or "" in self.parts)

    def restarts_identities(self) -> bool:
        """Whether re-identification's training and test parts each count individuals from 0."""
        has_queries = any(has_role(part, "query") for part in self.parts)
        if not has_queries or self.remarks.columns.get("camera") != FILE_NAMES:
            return False
        trained = self.catalog.parts.has(self._before_evaluation())
        sides = [self.catalog.labels.take(np.flatnonzero(rows)) for rows in (trained, ~trained)]
        first, second = (_first_of_count(side.names.tolist()) for side in sides)
        return first == second and first in (0, 1)

    def _before_evaluation(self) -> list[str]:
        return [part for part in self.parts if part in ("train", "val")]

    def _training_parts(self) -> list[str]:
        parts = self.parts
        if len(parts) == 1:
            return parts
        if own := [part for part in parts if stage_of(part) == "train"] or {""} & set(parts):
            return list(own)
        gallery = [part for part in parts if has_role(part, "gallery")]
        chosen = gallery or [part for part in parts if stage_of(part) == "val"] or parts[:1]
        log.warning(f"{self.name} has no training part, so its {_named(chosen)} part is used.")
        return chosen

    def _evaluation_parts(self, validating: bool) -> tuple[list[str], list[str]]:
        """The parts that query, and those that they search if that is not each other."""
        parts = self.parts
        known = [part for part in parts if is_part(part)]
        if len(parts) == 1:
            return parts, []
        validation = [part for part in known if stage_of(part) == "val"]
        final = [part for part in known if stage_of(part) in ("test", "")]
        if validating and final and not validation:
            self._check_may_validate(final)
        chosen = (validation or final) if validating else (final or validation)
        if not chosen:
            return [part for part in parts if part not in known] or known, []
        queries = [part for part in chosen if has_role(part, "query")]
        gallery = [part for part in chosen if has_role(part, "gallery")]
        others = [part for part in chosen if part not in queries and part not in gallery]
        if not queries:
            return (others, gallery) if others else (gallery, [])
        return queries, gallery or others or [part for part in known if part == "train"]

    def _check_may_validate(self, final: list[str]) -> None:
        """Validation picks the model, so a test part that validates no longer tests it."""
        require(
            any(has_role(part, "query") for part in final),
            f"{self.name} has no validation part, and its {_named(final)} part is kept for the "
            "final figures. To validate on it all the same, give --validate that part by itself.",
        )
        log.warning(
            f"{self.name} has no validation part, so its queries validate. Figures on them will "
            "then be too hopeful."
        )

    def _take(self, parts: list[str], purpose: str) -> Catalog:
        catalog = self.catalog
        if len(parts) < len(self.parts):
            catalog = catalog.take(np.flatnonzero(catalog.parts.has(parts)))
            if (empty := catalog.empty_frames) is not None:
                empty = empty.take(np.flatnonzero(empty.parts.has(parts))) or None
            catalog = replace(catalog, skipped=Skipped(len(catalog)), empty_frames=empty)
            images = counted(len(catalog), "image")
            log.info(f"For {purpose}: {images} of {self.name} ({_named(parts)}).")
        if any(" " in part for part in parts):
            return replace(catalog, parts=catalog.parts.renamed(plain_part))
        return catalog


def _named(parts: Iterable[str]) -> str:
    return some_of([part or "those in no part" for part in parts])


def _first_of_count(labels: list[str]) -> int | None:
    """Where the labels start, if they are consecutive numbers."""
    if not labels or not all(label.isdecimal() for label in labels):
        return None
    numbers = set(map(int, labels))
    return min(numbers) if max(numbers) - min(numbers) + 1 == len(numbers) else None
