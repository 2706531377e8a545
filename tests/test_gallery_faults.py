"""A gallery after crashes, a full disk and writers that overlap."""

import errno
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import lancedb
import numpy as np
import pytest

from nearkin import Gallery, NearkinError

VECTORS = np.eye(16)[:3]
CHANGES = {
    "add": lambda gallery: gallery.add_vectors(VECTORS, ["a", "b", "c"]),
    "remove": lambda gallery: gallery.remove(["beetle-0100", "beetle-0105"]),
    "relabel": lambda gallery: gallery.relabel("beetle-0100", "beetle-0101"),
    "upgrade": lambda gallery: gallery.upgrade(
        gallery.folder / gallery.info()["model"], embed_again=True
    ),
}


def contents(folder):
    """As a reader sees them. The table must agree once a writer has been by."""
    gallery = Gallery.open(folder)
    seen = [(item["id"], item["label"]) for item in gallery.items()]
    assert sorted(gallery.nearest(VECTORS[0], k=len(gallery))[1][0]) == [id for id, _ in seen]
    gallery.remove(ids=[])
    database = lancedb.connect(folder / "tables")
    (name,) = database.list_tables().tables
    rows = database.open_table(name).to_arrow().to_pylist()
    assert sorted((row["id"], row["label"]) for row in rows) == seen
    return seen


@pytest.mark.parametrize("change", CHANGES)
def test_a_crash_at_any_sync_leaves_all_of_a_change_or_none(change, herd, tmp_path, monkeypatch):
    before, moments = contents(herd.folder), []

    def keep_moment(_):
        moments.append(shutil.copytree(herd.folder, tmp_path / str(len(moments))))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", keep_moment)
        CHANGES[change](herd)
    after = contents(herd.folder)
    found = [contents(moment) for moment in moments]
    committed = found.count(after)
    assert len(moments) >= 4
    assert committed
    assert found == [before] * (len(found) - committed) + [after] * committed


@pytest.mark.parametrize("change", ["add", "remove"])
def test_a_full_disk_at_any_sync_is_reported_truthfully(change, enrolled, tmp_path, monkeypatch):
    before, outcomes = contents(shutil.copytree(enrolled, tmp_path / "before")), set()
    for allowed in range(8):
        gallery = Gallery.open(shutil.copytree(enrolled, tmp_path / str(allowed)))
        room = iter(range(allowed))

        def fill_up(_, room=room):
            if next(room, None) is None:
                raise OSError(errno.ENOSPC, "No space left on device")

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", fill_up)
            try:
                CHANGES[change](gallery)
                message = ""
            except NearkinError as error:
                message = str(error)
        assert ("as it was" in message) == (contents(gallery.folder) == before)
        outcomes.add("No space left" in message)
    assert outcomes == {True, False}


WRITER = """
import sys, numpy, nearkin
gallery = nearkin.Gallery.open(sys.argv[1])
for turn in range(1000):
    gallery.add_vectors(numpy.eye(16)[:2], f"theirs {turn}")
    print(turn, flush=True)
"""


def test_writers_take_turns_and_a_killed_one_loses_nothing(herd, strays):
    command = [sys.executable, "-c", WRITER, herd.folder]
    photo = strays / "beetle-0100/00.jpg"
    with subprocess.Popen(command, stdout=subprocess.PIPE) as writer, ThreadPoolExecutor(4) as pool:
        writer.stdout.readline()
        added = pool.map(lambda turn: herd.add_vectors(VECTORS, f"ours {turn}"), range(6))
        answers = [herd.identify(photo)[0]["label"] for _ in range(100)]
        assert len(np.unique(list(added))) == 18
        writer.kill()
        acknowledged = 1 + len(writer.stdout.readlines())
    assert set(answers) == {"beetle-0100"}
    labels = [label for _, label in contents(herd.folder)]
    theirs = [label for label in labels if label.startswith("theirs")]
    assert theirs == [f"theirs {turn // 2}" for turn in range(len(theirs))]
    assert len(theirs) in (2 * acknowledged, 2 * acknowledged + 2)
    assert len(labels) == 48 + 18 + len(theirs)
