"""Look for what is wrong with a data set."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from nearkin.auditing.copies import CANDIDATES, find_duplicates, find_leaks, thumbnails
from nearkin.auditing.findings import AuditSummary, Findings
from nearkin.auditing.groups import find_shared_groups
from nearkin.auditing.labels import find_mislabelled, find_same_identity
from nearkin.clustering.neighbor_graph import nearest_others
from nearkin.data.catalog import Catalog
from nearkin.data.columns import MISSING
from nearkin.data.csv_files import write_csv
from nearkin.data.images.resizing import Size
from nearkin.data.readers import Data, is_same_data, name_of_data, read_catalog
from nearkin.data.readers.options import ReadOptions
from nearkin.data.skipped import SKIPPED_FILE, skipped_rows, write_skipped
from nearkin.data.transforms.augment import as_float
from nearkin.distributed.ranks import alone
from nearkin.embedding.loop import embed_batches, inference_images
from nearkin.embedding.model import Model, ModelLike, load
from nearkin.embedding.torch_encoder import device_beside
from nearkin.errors import require
from nearkin.evaluation.grouping import with_capture_days
from nearkin.files import PathLike, as_path, write_json
from nearkin.galleries.as_data import as_data
from nearkin.outputs import FolderKind, building
from nearkin.pages.audit_page import write_audit_page
from nearkin.progress import progress
from nearkin.records import as_dict
from nearkin.settings.values import ColumnNames

FORMAT, FORMAT_VERSION = "nearkin-audit", 1

_FOLDER = FolderKind(
    "an audit", FORMAT, "audit.json", ("findings.csv", "report.html", SKIPPED_FILE)
)
_COLUMNS = ("kind", "path", "other", "score")
_NOUNS = {
    "mislabelled": ("likely wrong label", "likely wrong labels"),
    "same_identity": ("possibly split identity", "possibly split identities"),
    "duplicate": ("duplicate", "duplicates"),
    "leak": ("leak", "leaks"),
    "shared_group": ("group on both sides", "groups on both sides"),
}


class _Examined(NamedTuple):
    """The readable images of a set, their embeddings and their uint8 thumbnails."""

    catalog: Catalog
    vectors: Tensor
    small: Tensor


def audit(
    model: ModelLike,
    data: Data,
    out: PathLike,
    *,
    against: Data | None = None,
    columns: ColumnNames = None,
    images: PathLike | None = None,
    unknown_labels: str | Sequence[str] | None = None,
    encoding: str | None = None,
    size: int | str | Size | None = None,
    device: str = "auto",
) -> dict[str, Any]:
    """Write `findings.csv` and `report.html` to `out`; return the `counts` of each kind of finding.

    With `against`, it also looks for copies of `data`'s images there. It changes none of them.
    """
    folder = as_path("out", out)
    require(
        not is_same_data(data, against),
        "--against names DATA itself. Leave it out: copies within a set are found anyway.",
    )
    options = ReadOptions.parse(columns, images, unknown_labels, encoding)
    catalogs = [read_catalog(as_data(data), "all", options)]
    if against is not None:
        catalogs.append(read_catalog(as_data(against), "all", options, "against"))
        with alone():
            catalogs = with_capture_days(catalogs)
    loaded = load(model, size=size, device=device)
    with building(folder, _FOLDER) as new:
        summary = _audit(loaded, catalogs, name_of_data(data), new)
    return {**as_dict(summary), "out": str(folder)}


def _audit(loaded: Model, catalogs: list[Catalog], title: str, folder: Path) -> AuditSummary:
    ours, *theirs = (_examine(loaded, catalog) for catalog in catalogs)
    device = device_beside(loaded.encoder)
    found = _find_within(ours, device)
    if theirs:
        placed = ours.vectors.to(device)
        found["leak"] = find_leaks(placed, ours.small, theirs[0].vectors, theirs[0].small)
        here, there = ours.catalog, theirs[0].catalog
        if here.group_column and there.group_column:
            groups = here.groups.codes_beside(there.groups)
            found["shared_group"] = find_shared_groups(
                groups, here.labels.codes_beside(there.labels)
            )

    other = theirs[0].catalog if theirs else ours.catalog
    lists = [catalog.skipped for catalog in catalogs]
    counts = {kind: len(findings.scores) for kind, findings in found.items()}
    catalog = ours.catalog
    summary = AuditSummary(
        FORMAT,
        FORMAT_VERSION,
        images=len(catalog),
        classes=catalog.num_classes,
        skipped=len(skipped_rows(lists)),
        counts=counts,
        verdict=_verdict(counts, catalog),
    )
    write_json(folder / _FOLDER.marker, as_dict(summary))
    write_csv(folder / "findings.csv", _COLUMNS, _rows(found, catalog, other))
    write_skipped(folder, lists)
    write_audit_page(folder / "report.html", title, summary, found, catalog, ours.vectors, other)
    return summary


def _find_within(examined: _Examined, device: torch.device) -> dict[str, Findings]:
    catalog, vectors, small = examined
    with progress("Finding neighbours", len(catalog)) as advance:
        neighbors = nearest_others(vectors.to(device), CANDIDATES, advance=advance).cpu()
    labels = torch.tensor(catalog.labels.codes).long()
    mislabelled = find_mislabelled(vectors, labels, neighbors, device)
    # Of two copies, the larger file has most likely lost less.
    precedence = -torch.tensor([catalog.image(row).size() for row in range(len(catalog))])
    return {
        "mislabelled": mislabelled,
        "same_identity": find_same_identity(
            vectors, labels.index_fill(0, mislabelled.subjects, MISSING), device
        ),
        "duplicate": find_duplicates(small, neighbors, precedence),
    }


def _examine(model: Model, catalog: Catalog) -> _Examined:
    vectors = []
    small = []
    for batch in embed_batches(model.encoder, inference_images(catalog, model.spec)):
        vectors.append(torch.from_numpy(batch.vectors))
        small.append(thumbnails(as_float(torch.from_numpy(batch.pixels))).to(torch.uint8))
    rows = catalog.readable_rows(alone=True)
    return _Examined(catalog.take(rows), torch.cat(vectors)[rows], torch.cat(small)[rows])


def _rows(
    found: dict[str, Findings], catalog: Catalog, other: Catalog
) -> Iterator[tuple[str, str, str, float]]:
    def names(kind: str, first: int, second: int) -> tuple[str, str]:
        paths, labels = catalog.paths, catalog.labels.names
        if kind == "mislabelled":
            return paths[first], labels[second]
        if kind == "same_identity":
            return labels[first], labels[second]
        if kind == "shared_group":
            return catalog.groups[first], paths[first]
        return paths[first], (other if kind == "leak" else catalog).paths[second]

    for kind, findings in found.items():
        for first, second, score in findings.rows():
            yield kind, *names(kind, first, second), round(score, 4)


def _verdict(counts: dict[str, int], catalog: Catalog) -> str:
    parts = [f"{count:,} {_NOUNS[kind][count > 1]}" for kind, count in counts.items() if count]
    listed = " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]])) or "nothing suspect"
    unchecked = " With no classes, labels were not checked." if catalog.num_classes < 2 else ""
    return f"Found {listed} among {len(catalog):,} images.{unchecked}"
