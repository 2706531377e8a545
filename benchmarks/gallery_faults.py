"""Killing a gallery's writer: python benchmarks/gallery_faults.py [--kills N] [--small-disk DIR]

DIR is an empty folder on a small file system of its own, which gets filled. As root:
mount -t tmpfs -o size=40m none DIR
"""

import argparse
import multiprocessing
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from multiprocessing.connection import Connection
from pathlib import Path

import lancedb
import numpy as np

import nearkin
from nearkin.data.synthetic import write_beetles
from nearkin.progress import quietly

KINDS = ("add", "remove", "relabel", "upgrade")
PRELOADED = [
    "lancedb",
    "onnxruntime",
    "pandas",
    "nearkin.embedding.onnx_encoder",
    "nearkin.galleries.gallery",
    "nearkin.galleries.upgrading",
]
State = tuple[dict[str, str], str]  # each path's label, and the space_id
Change = tuple[str, object, object]


def prepare(folder: Path) -> tuple[list[str], dict[str, Path]]:
    """Photos, and two models by their space_id."""
    table = write_beetles(folder / "photos", range(40), 4, size=32)
    models = {}
    for dim in (16, 24):
        tiny = {"backbone": "test_resnet", "weights": "none", "size": 32, "steps": 5, "holdout": 0}
        nearkin.train(table, folder / f"run-{dim}", dim=dim, **tiny)
        nearkin.export(folder / f"run-{dim}", path := folder / f"{dim}.onnx")
        models[nearkin.load(path).space_id] = path
    return sorted(map(str, table.parent.glob("*/*.jpg"))), models


def plan(
    kind: str, state: State, photos: list[str], models: dict[str, Path]
) -> tuple[Change, State]:
    """A random change, and what it must lead to."""
    labels, space_id = state
    old, new = random.choice(list(labels.values())), f"label {random.random()}"
    if kind == "add":
        added = random.sample(sorted(set(photos) - set(labels)), 3)
        return (kind, added, new), (labels | dict.fromkeys(added, new), space_id)
    if kind == "remove":
        return (kind, old, None), ({p: name for p, name in labels.items() if name != old}, space_id)
    if kind == "relabel":
        renamed = {path: new if name == old else name for path, name in labels.items()}
        return (kind, old, new), (renamed, space_id)
    (other,) = models.keys() - {space_id}
    return (kind, models[other], None), (labels, other)


def apply(folder: Path, change: Change) -> None:
    gallery, (kind, first, second) = nearkin.Gallery.open(folder), change
    with quietly():
        if kind == "upgrade":
            gallery.upgrade(first, force=True)
        elif kind == "remove":
            gallery.remove(first)
        else:
            getattr(gallery, kind)(first, second)


def write(folder: Path, pipe: Connection) -> None:
    while True:
        apply(folder, pipe.recv())
        pipe.send("done")


def read_state(folder: Path, vectors: dict[str, dict[str, np.ndarray]]) -> State:
    """As a reader finds it. Each image's vector must be that of the gallery's model."""
    gallery = nearkin.Gallery.open(folder)
    items, space_id = gallery.items(), gallery.info()["space_id"]
    scores, ids = gallery.nearest([vectors[space_id][item["path"]] for item in items], len(items))
    assert (scores[ids == [[item["id"]] for item in items]] > 0.9999).all()
    assert gallery.identify(items[0]["path"])[0]["score"] > 0.9999
    return {item["path"]: item["label"] for item in items}, space_id


def check_table(folder: Path, state: State) -> None:
    """After the next writer, LanceDB must hold the same."""
    nearkin.Gallery.open(folder).remove(ids=[])
    database = lancedb.connect(folder / "tables")
    (name,) = database.list_tables().tables
    rows = database.open_table(name).to_arrow().to_pylist()
    assert sorted((row["path"], row["label"]) for row in rows) == sorted(state[0].items())


def main(scratch: Path, kills: int, small_disk: Path | None) -> None:
    random.seed(0)
    photos, models = prepare(scratch)
    vectors = {
        space_id: dict(zip(photos, nearkin.load(path).embed(photos), strict=True))
        for space_id, path in models.items()
    }
    folder = scratch / "herd"
    gallery = nearkin.Gallery.create(folder, next(iter(models.values())))
    gallery.add(photos[:80], [number // 2 for number in range(80)])
    state, outcomes = read_state(folder, vectors), Counter()

    processes = multiprocessing.get_context("forkserver")  # importing anew takes far longer
    processes.set_forkserver_preload(PRELOADED)
    longest_wait = dict.fromkeys(KINDS, 0.2)
    for kill in range(kills):
        print(f"Kill {kill + 1} of {kills}", end="\r", file=sys.stderr)
        ours, theirs = processes.Pipe()
        writer = processes.Process(target=write, args=(folder, theirs))
        writer.start()
        theirs.close()
        kind = KINDS[kill % len(KINDS)]
        if len(state[0]) < 40:
            nearkin.Gallery.open(folder).add(photos[:80], [f"{kill} {n // 2}" for n in range(80)])
            state = read_state(folder, vectors)
        change, state = plan(kind, state, photos, models)
        ours.send(change)
        ours.recv()
        change, after = plan(kind, state, photos, models)
        ours.send(change)
        time.sleep(random.uniform(0, longest_wait[kind]))
        is_acknowledged = ours.poll()
        writer.kill()
        writer.join()
        longest_wait[kind] *= 0.6 if is_acknowledged else 1.1  # so that most kills are mid-change
        found = read_state(folder, vectors)
        assert found == after or (found == state and not is_acknowledged), (kill, kind)
        outcome = "acknowledged" if is_acknowledged else "whole" if found == after else "absent"
        outcomes[kind, outcome] += 1
        state = found
        if kill % 3 == 0:  # otherwise the next victim has to mend the folder
            check_table(folder, state)
    check_table(folder, state)
    print(f"{kills} kills lost nothing. The last change was: {dict(sorted(outcomes.items()))}")

    if small_disk:
        folder, outcomes = shutil.copytree(folder, small_disk / "herd"), Counter()
        for turn in range(80):
            kind, room = KINDS[turn % len(KINDS)], int(4096 * 2 ** random.uniform(0, 10)) - 4096
            (small_disk / "filler").write_bytes(bytes(shutil.disk_usage(small_disk).free - room))
            change, after = plan(kind, state, photos, models)
            try:
                apply(folder, change)
                state = after
                outcomes[kind, "made"] += 1
            except nearkin.NearkinError as error:
                assert "No space left" in str(error), error
                outcomes[kind, "refused"] += 1
            assert read_state(folder, vectors) == state
            (small_disk / "filler").unlink()
            check_table(folder, state)
        shutil.rmtree(folder)
        print(f"A full disk lost nothing: {dict(sorted(outcomes.items()))}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--small-disk", type=Path)
    with tempfile.TemporaryDirectory() as name:
        main(Path(name), **vars(parser.parse_args()))
