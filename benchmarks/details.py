"""What matching details gains and costs. See docs/results/accuracy.md.

    python benchmarks/details.py DATA nyala|cattle|grocery MODEL
    python benchmarks/details.py DATA features
    python benchmarks/details.py DATA growth

DATA holds nyala/, cattle/ and grocery/. `features` needs the `bench` extra.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image

import nearkin
from harness import print_hardware, print_row
from nearkin.clustering.inverted import unit
from nearkin.data.catalog import Catalog
from nearkin.data.images.resizing import load_thumbnail
from nearkin.data.readers import read_catalog
from nearkin.data.readers.tables import write_table
from nearkin.evaluation.fusion import with_evidence
from nearkin.evaluation.scoring import compare, rank_all
from nearkin.matching.features import Features, as_descriptors, find_features, side_of
from nearkin.matching.index import DetailIndex
from nearkin.matching.reading import features_of
from nearkin.metrics.retrieval import summarise
from nearkin.retrieval.details import match_all
from nearkin.seeds import generator
from nearkin.wording import span

Finder = Callable[[Image.Image], Features]


def percents(recall: float, mean_precision: float) -> str:
    return f"{100 * recall:.1f} / {100 * mean_precision:.1f}"


def quality(root: Path, name: str, model: str) -> None:
    """Each data set's test protocol, with and without details."""
    with tempfile.TemporaryDirectory() as folder:
        if name == "nyala":
            queries, gallery = root / "nyala/query.csv", root / "nyala/gallery.csv"
        elif name == "cattle":
            queries, gallery = root / "cattle/test.csv", None
        else:
            queries, gallery = (grocery_side(root, Path(folder), s) for s in ("test", "train"))
        started = time.process_time()
        columns = "group=date" if name == "cattle" else None
        found = nearkin.evaluate(
            model, queries, gallery=gallery, columns=columns, match_details=True
        )
    details = found["details"]
    print_row("Data", "Cosine", "With details", "95% interval of Recall@1", "Weight", "CPU seconds")
    print_row(
        name,
        percents(details["recall_at_1_without"], details["map_without"]),
        percents(found["recall_at_1"], found["map"]),
        span(found["recall_at_1_interval"]),
        f"{details['weight']:.3g} ({details['basis']})",
        round(time.process_time() - started),
    )


def grocery_side(root: Path, folder: Path, prefix: str) -> Path:
    images = (root / "grocery/test").resolve()
    records = [r for r in read_catalog(images) if Path(r.path).name.startswith(f"{prefix}_")]
    table = folder / f"{prefix}.csv"
    write_table(table, (record._replace(path=str(images / record.path)) for record in records))
    return table


def resized(image: Image.Image, side: int) -> Image.Image:
    scale = side / side_of(image.size)
    return image.resize([round(length * scale) for length in image.size], Image.Resampling.BICUBIC)


def as_features(points: np.ndarray, descriptors: np.ndarray) -> Features:
    return Features(points.astype(np.float16), as_descriptors(unit(descriptors)))


def opencv_sift() -> Finder:
    """Upright RootSIFT, with the thresholds loosened so that it accepts faint marks and lines."""
    import cv2

    cv2.setNumThreads(1)
    sift = cv2.SIFT_create(1800, contrastThreshold=0.01, edgeThreshold=30)

    def find(image: Image.Image) -> Features:
        grey = np.asarray(resized(image.convert("L"), 320))
        distinct = list({(point.pt, point.size): point for point in sift.detect(grey)}.values())
        for point in distinct:
            point.angle = 0
        distinct, descriptors = sift.compute(grey, distinct)
        return as_features(np.array([p.pt for p in distinct]) / 320, np.sqrt(descriptors))

    return find


def backbone_cells() -> Finder:
    """The cells of a pretrained ResNet-18 at stride 8."""
    network = timm.create_model("resnet18.a1_in1k", True, features_only=True, out_indices=[2])

    @torch.no_grad()
    def find(image: Image.Image) -> Features:
        pixels = torch.tensor(np.asarray(resized(image, 304))).permute(2, 0, 1)
        cells = network.eval()((pixels[None] / 255 - 0.45) / 0.225)[0][0]
        rows, columns = np.indices(cells.shape[1:]).reshape(2, -1)
        return as_features(np.stack([columns, rows], 1) * 8 / 304, cells.flatten(1).T.numpy())

    return find


def compare_features(root: Path) -> None:
    """Details alone, on 50 nyala of the gallery, whose images each query the others."""
    gallery = read_catalog(root / "nyala/gallery.csv")
    counts = np.bincount(gallery.labels.codes)
    chosen = generator("identities").permutation(np.flatnonzero((counts > 2) & (counts < 17)))[:50]
    images = gallery.take(np.flatnonzero(np.isin(gallery.labels.codes, chosen)))
    comparison = compare((images, torch.ones(len(images), 1)))
    finders = {"nearkin": find_features, "SIFT": opencv_sift(), "ResNet-18 cells": backbone_cells()}
    print_row(f"Features of {len(images)} images", "Points", "Recall@1 / mAP", "CPU ms an image")
    for name, find in finders.items():
        started = time.process_time()
        features = [find(load_thumbnail(images.image(row), 800)) for row in range(len(images))]
        each = (time.process_time() - started) / len(images)
        evidence = match_all(DetailIndex.build(features), features, comparison.left_out)
        rankings = rank_all(comparison, with_evidence(comparison.cosines, evidence, 1))
        found = summarise(comparison, rankings)
        points = round(np.mean([len(image.points) for image in features]))
        print_row(name, points, percents(found.recall_at_1, found.map), round(1000 * each))


def growth(root: Path) -> None:
    """A query's CPU time, from its file to its matches, against a gallery and a tenth of it."""
    gallery = read_catalog(root / "nyala/gallery.csv")
    queries = read_catalog(root / "nyala/query.csv")
    features = list(features_of(gallery.image, range(len(gallery))))
    print_row("Gallery", "Points", "CPU seconds to index", "CPU ms a query: alone", "among 64")
    for part in (features[::10], features):
        started = time.process_time()
        index = DetailIndex.build(part)
        building = time.process_time() - started
        alone = np.median([query_ms(index, queries, [row]) for row in queries.spread(11)])
        together = query_ms(index, queries, queries.spread(64))
        print_row(len(part), len(index.owners), f"{building:.1f}", round(alone), round(together))


def query_ms(index: DetailIndex, queries: Catalog, rows: Sequence[int]) -> float:
    started = time.process_time()
    list(index.search(features_of(queries.image, rows)))
    return 1000 * (time.process_time() - started) / len(rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("check", choices=["nyala", "cattle", "grocery", "features", "growth"])
    parser.add_argument("model", nargs="?", default="timm:resnet18.a1_in1k")
    arguments = parser.parse_args()
    print_hardware()
    if arguments.check == "features":
        compare_features(arguments.data)
    elif arguments.check == "growth":
        growth(arguments.data)
    else:
        quality(arguments.data, arguments.check, arguments.model)
