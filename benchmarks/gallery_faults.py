"""A gallery under strain: python benchmarks/gallery_faults.py [CHECK…] [--small-disk DIR]

The check `disk` fills DIR, an empty folder on a small file system of its own. As root:
mount -t tmpfs -o size=40m none DIR
"""

import argparse
import io
import multiprocessing
import os
import random
import resource
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
from PIL import Image

import nearkin
from nearkin.data.synthetic import write_beetles
from nearkin.progress import quietly

STORED = Path(__file__).parents[1] / "tests/fixtures"
MODELS = (STORED / "version-1/float32.onnx", STORED / "version-3/compressed/model.onnx")
VERSION_1 = STORED / "version-1/used-gallery/gallery"
KINDS = ("add", "remove", "relabel", "upgrade")
KILLS, CHANGES_ON_A_FULL_DISK, COPIES = 200, 80, 50

PROCESSES = multiprocessing.get_context("forkserver")  # importing anew takes far longer
PROCESSES.set_forkserver_preload(
    [
        *("lancedb", "onnxruntime", "pandas", "nearkin.embedding.onnx_encoder"),
        *("nearkin.galleries.gallery", "nearkin.galleries.upgrading"),
        "nearkin.galleries.local.version_1.gallery",
    ]
)

Change = tuple[str, object, object]


class State(NamedTuple):
    labels: dict[str, str]  # by path
    space_id: str


class Herd:
    """A gallery of generated photos, and the state that it must be in."""

    def __init__(self, scratch: Path, folder: Path) -> None:
        table = write_beetles(scratch / "photos", range(40), 4, size=32)
        self.photos = sorted(map(str, table.parent.glob("*/*.jpg")))
        loaded = {path: nearkin.load(path) for path in MODELS}
        self.models = {model.space_id: path for path, model in loaded.items()}
        self.vectors = {
            model.space_id: dict(zip(self.photos, model.embed(self.photos), strict=True))
            for model in loaded.values()
        }
        self.folder = nearkin.Gallery.create(folder, MODELS[0]).folder
        self.refill()

    def refill(self) -> None:
        if len(gallery := nearkin.Gallery.open(self.folder)) < 40:
            with quietly():
                gallery.add(self.photos[:80], [f"{random.random()}" for _ in range(40)] * 2)
        self.state = self.read(self.folder)

    def plan(self, kind: str) -> tuple[Change, State]:
        """A random change, and what it must lead to."""
        labels, space_id = self.state
        old, new = random.choice(list(labels.values())), f"label {random.random()}"
        if kind == "add":
            added = random.sample(sorted(set(self.photos) - set(labels)), 3)
            return (kind, added, new), State(labels | dict.fromkeys(added, new), space_id)
        if kind == "remove":
            left = {path: name for path, name in labels.items() if name != old}
            return (kind, old, None), State(left, space_id)
        if kind == "relabel":
            renamed = {path: new if name == old else name for path, name in labels.items()}
            return (kind, old, new), State(renamed, space_id)
        (other,) = self.models.keys() - {space_id}
        return (kind, self.models[other], None), State(labels, other)

    def read(self, folder: Path) -> State:
        """As a reader finds it. Each image's vector must be that of the gallery's model."""
        gallery = nearkin.Gallery.open(folder)
        items, space_id = gallery.items(), gallery.info()["space_id"]
        own = [self.vectors[space_id][item["path"]] for item in items]
        scores, ids = gallery.nearest(own, len(items))
        assert (scores[ids == [[item["id"]] for item in items]] > 0.999).all()
        assert gallery.identify(items[0]["path"])[0]["score"] > 0.999
        assert gallery.check()["ok"]
        return State({item["path"]: item["label"] for item in items}, space_id)


def apply(folder: Path, change: Change) -> None:
    gallery, (kind, first, second) = nearkin.Gallery.open(folder), change
    with quietly():
        if kind == "upgrade":
            gallery.upgrade(first, force=True)
        elif kind == "remove":
            gallery.remove(first)
        else:
            getattr(gallery, kind)(first, second)


def write(pipe: Connection) -> None:
    with suppress(EOFError):  # the writer is no longer wanted
        while True:
            apply(*pipe.recv())
            pipe.send("done")


class Writer:
    """Another process, which makes the changes that it is sent."""

    def __init__(self) -> None:
        self.pipe, theirs = PROCESSES.Pipe()
        self.process = PROCESSES.Process(target=write, args=(theirs,), daemon=True)
        self.process.start()
        theirs.close()

    def finish(self, folder: Path, change: Change) -> float:
        """Returns the seconds that it took."""
        start = time.monotonic()
        self.pipe.send((folder, change))
        self.pipe.recv()
        return time.monotonic() - start

    def be_killed_during(self, folder: Path, change: Change, seconds: float) -> bool:
        """At a random moment within so many. Returns whether the change was acknowledged."""
        self.pipe.send((folder, change))
        time.sleep(random.uniform(0, seconds))
        is_acknowledged = self.pipe.poll()
        self.process.kill()
        self.process.join()
        return is_acknowledged


def kills(scratch: Path, _: argparse.Namespace) -> None:
    """Each writer first finishes one change, whose time says when to kill it in the next."""
    herd, outcomes = Herd(scratch, scratch / "herd"), Counter()
    for kill in range(KILLS):
        kind = (*KINDS, "convert")[kill % (len(KINDS) + 1)]
        outcomes[
            kind, kill_a_conversion(scratch) if kind == "convert" else kill_in(herd, kind)
        ] += 1
    print(f"{KILLS} kills lost nothing. The last change was: {dict(sorted(outcomes.items()))}")


def kill_in(herd: Herd, kind: str) -> str:
    herd.refill()
    writer, (change, herd.state) = Writer(), herd.plan(kind)
    seconds = writer.finish(herd.folder, change)
    before, (change, after) = herd.state, herd.plan(kind)
    is_acknowledged = writer.be_killed_during(herd.folder, change, seconds * 0.7)
    return outcome_of(herd.read(herd.folder), before, after, is_acknowledged)


def kill_a_conversion(scratch: Path) -> str:
    def read(folder: Path) -> object:
        gallery = nearkin.Gallery.open(folder)
        return gallery.items(), gallery.nearest(np.eye(16))[1].tolist()

    first, second = (shutil.copytree(VERSION_1, scratch / name) for name in ("first", "second"))
    writer, change = Writer(), ("relabel", "Dot", "Dotty")
    seconds = writer.finish(first, change)
    is_acknowledged = writer.be_killed_during(second, change, seconds * 0.7)
    outcome = outcome_of(read(second), read(VERSION_1), read(first), is_acknowledged)
    Writer().finish(second, ("relabel", "Zoë", "Zoe"))  # the next change completes it
    converted, whole = nearkin.Gallery.open(second), nearkin.Gallery.open(first)
    assert converted.check()["damage"] == []
    assert all(converted.thumbnail(i["id"]) == whole.thumbnail(i["id"]) for i in whole.items())
    shutil.rmtree(first), shutil.rmtree(second)
    return outcome


def outcome_of(found: object, before: object, after: object, is_acknowledged: bool) -> str:
    assert found == after or (found == before and not is_acknowledged)
    return "acknowledged" if is_acknowledged else "whole" if found == after else "absent"


def disk(scratch: Path, options: argparse.Namespace) -> None:
    if (small_disk := options.small_disk) is None:
        print("A full disk was not tried: give --small-disk.")
        return
    herd, filler, outcomes = Herd(scratch, small_disk / "herd"), small_disk / "filler", Counter()
    for turn in range(CHANGES_ON_A_FULL_DISK):
        kind, room = KINDS[turn % len(KINDS)], int(4096 * 2 ** random.uniform(0, 11)) - 4096
        herd.refill()
        filler.write_bytes(bytes(shutil.disk_usage(small_disk).free - room))
        change, after = herd.plan(kind)
        try:
            apply(herd.folder, change)
            herd.state = after
            outcomes[kind, "made"] += 1
        except nearkin.NearkinError as error:
            assert "as it was" in str(error) and "No space left" in str(error), error
            outcomes[kind, "refused"] += 1
        assert herd.read(herd.folder) == herd.state  # while the disk is still full
        filler.unlink()
    shutil.rmtree(herd.folder)
    print(f"A full disk lost nothing: {dict(sorted(outcomes.items()))}")


def copies(scratch: Path, _: argparse.Namespace) -> None:
    """Three changes are under way as each copy begins. It must hold some of them, each whole."""
    herd, writer, outcomes = Herd(scratch, scratch / "herd"), Writer(), Counter()
    for _turn in range(COPIES):
        herd.refill()
        states, started = [herd.state], time.monotonic()
        for kind in random.choices(KINDS, k=3):
            change, herd.state = herd.plan(kind)
            states.append(herd.state)
            writer.pipe.send((herd.folder, change))
        if outcomes.total() % 2:
            writer.pipe.poll(None)  # half of them begin after the first change
        time.sleep(random.uniform(0, time.monotonic() - started))
        nearkin.Gallery.open(herd.folder).copy(scratch / "copy")
        assert nearkin.Gallery.open(scratch / "copy").check()["damage"] == []
        outcomes[states.index(herd.read(scratch / "copy"))] += 1
        shutil.rmtree(scratch / "copy")
        for _change in range(3):
            writer.pipe.recv()
    print(
        f"{COPIES} copies passed. By the changes that they hold: {dict(sorted(outcomes.items()))}"
    )


def three_megabytes(number: int) -> bytes:
    pixels = np.random.default_rng(number).integers(128, size=(1000, 1000, 3), dtype=np.uint8)
    pixels[:500] += 127  # or it would count as blank
    Image.fromarray(pixels).save(file := io.BytesIO(), "BMP")
    return file.getvalue()


def upload_and_remove(folder: Path, count: int) -> None:
    def peak() -> str:
        return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3:.0f} MB"

    gallery, peaks = nearkin.Gallery.create(folder, MODELS[0]), []
    gallery.calibrate(details="off")  # trying them on noise would take most of the time
    for number in range(count):
        gallery.add([three_megabytes(number)], number // 10)
        if number + 1 in (count // 10, count):
            peaks.append(f"{peak()} after {number + 1:,} uploads")
    removed = three_megabytes(number := count // 2)
    traces = [removed[start : start + 24] for start in range(100, len(removed), 300_000)]
    traces.append(gallery.thumbnail(number)[-24:])
    found_before = traces_in(folder, traces)

    before = psutil.Process().io_counters().write_chars
    gallery.remove(ids=number)
    written = psutil.Process().io_counters().write_chars - before
    print(f"Peak memory: {', '.join(peaks)}, {peak()} after removing one.", flush=True)
    print(
        f"That wrote {written / 1e6:.1f} MB. Of {len(traces)} stretches of its bytes, "
        f"{found_before} were on the disk before and {traces_in(folder, traces)} after.",
        flush=True,
    )


def traces_in(folder: Path, traces: list[bytes]) -> int:
    def blocks(path: Path) -> Iterator[bytes]:
        with path.open("rb") as file:
            yield from iter(lambda: file.read(1 << 20), b"")  # whole pages

    files = (path for path in folder.rglob("*") if path.is_file())
    return len({t for path in files for block in blocks(path) for t in traces if t in block})


def uploads(scratch: Path, options: argparse.Namespace) -> None:
    """In a process of its own, whose peak is theirs alone."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.apply(upload_and_remove, [scratch / "uploads", options.uploads])


CHECKS = {check.__name__: check for check in (kills, disk, copies, uploads)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", default=CHECKS, help=", ".join(CHECKS))
    parser.add_argument("--small-disk", type=Path)
    parser.add_argument("--uploads", type=int, default=1000)
    arguments = parser.parse_args()
    random.seed(0)
    os.environ["PYTHONWARNINGS"] = "ignore:lancedb fork"  # the server of forks only imports it
    for name in arguments.checks:
        with tempfile.TemporaryDirectory() as scratch_name:
            CHECKS[name](Path(scratch_name), arguments)
