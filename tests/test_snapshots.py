"""Resuming on the data that a run started with."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import exported_data
from nearkin import InputError
from nearkin.data.readers.options import DEFAULTS, ReadOptions
from nearkin.data.training_sets import DataSnapshot, read_training_sets
from small_data import column, images, png, said, shades, tar, write

TABLE = "path,label,date\na/1.png,a,1\na/2.png,a,2\nb/3.png,b,1\n"


def resume(data, snapshot, folder, validate=None):
    folder.mkdir(exist_ok=True)
    snapshot.save(folder)
    earlier = DataSnapshot.load(folder, json.loads(json.dumps(snapshot.fingerprint)))
    return read_training_sets([data], DEFAULTS, validate, earlier)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"t.csv": TABLE + "b/4.png,b,1", "b/4.png": 9}, "added: b/4.png; the number of images"),
        ({"t.csv": TABLE.replace("a/2.png,a,2\n", "")}, "removed: a/2.png; the number of images"),
        ({"a/2.png": 9}, "changed: a/2.png. Restore"),
        ({"t.csv": TABLE.replace("2.png,a", "2.png,b")}, "relabelled: a/2.png. Restore"),
        ({"t.csv": TABLE.replace("a,2", "a,3")}, "relabelled: a/2.png. Restore"),
    ],
)
def test_a_change_names_the_file(files, message, tmp_path):
    data = write(images(tmp_path / "data", "a/1.png", "a/2.png", "b/3.png"), {"t.csv": TABLE})
    snapshot = read_training_sets([data / "t.csv"], DEFAULTS).snapshot
    moved = shutil.move(data, tmp_path / "moved")
    assert len(resume(moved / "t.csv", snapshot, tmp_path / "run").training) == 3
    with pytest.raises(InputError, match=f"started: {message}"):
        resume(write(moved, files) / "t.csv", snapshot, tmp_path / "run")


def test_a_run_keeps_its_choice_of_validation(tmp_path):
    data = images(tmp_path / "data", "train/a/1.png", "val/a/2.png", "val/a/3.png", "val/b/4.png")
    for used in (True, False):
        snapshot = read_training_sets([data], DEFAULTS, use_validation_part=used).snapshot
        assert (resume(data, snapshot, tmp_path / "run").validation is not None) == used


# Each layout, the DATA in it, and the labels that the first release trained on.
OLD_LAYOUTS = {
    "dates": ({"t.csv": TABLE, "a/1.png": 0, "a/2.png": 1, "b/3.png": 2}, "t.csv", "aab"),
    "val": ({"train/a/1.png": 0, "train/b/2.png": 1, "val/a/3.png": 2}, ".", "ab"),
    "split": (
        {"t.csv": "path,label,split\n1.png,a,train\n2.png,unknown,val", "1.png": 0, "2.png": 1},
        "t.csv",
        ["a", "unknown"],
    ),
    "boxes": ({"t.csv": "path,label,bbox\n1.png,a,0 0 2 2", "1.png": 0}, "t.csv", "a"),
    "names": (
        {"image_query/0001_c001_1.png": 0, "image_train/0002_c002_1.png": 1},
        ".",
        ["image_query", "image_train"],
    ),
    "beside": ({"metadata.csv": "path,label\n1.png,a", "1.png": 0}, ".", [""]),
    "masks": ({"s.tar": tar({"x.png": 0, "x.mask.png": 1, "x.cls": "a"})}, "s.tar", "aa"),
}


def old_snapshot(name, version=1):
    """As that release took it."""
    file = Path(__file__).parent / f"fixtures/version-{version}/snapshots.json"
    saved = json.loads(file.read_text())
    return DataSnapshot(saved[name]["fingerprint"], np.array(saved[name]["signatures"], np.uint32))


@pytest.mark.parametrize("name", OLD_LAYOUTS)
def test_a_run_of_the_first_release_resumes_as_it_began(name, tmp_path, messages):
    files, data, labels = OLD_LAYOUTS[name]
    data = write(tmp_path / "data", files) / data
    sets = resume(data, old_snapshot(name), tmp_path / "run")
    assert column(sets.training, "label") == list(labels)
    assert shades(sets.training) == list(range(len(labels)))
    assert (sets.validation, sets.training.boxes, sets.training.grouping) == (None, None, "absent")
    assert said(messages, "read its data wrongly") == (name not in ("dates", "val"))


def test_a_run_of_the_first_release_names_an_added_file(tmp_path):
    data = write(tmp_path / "data", OLD_LAYOUTS["val"][0] | {"train/a/9.png": 9})
    with pytest.raises(InputError, match=r"new or changed: train/a/9\.png"):
        resume(data, old_snapshot("val"), tmp_path / "run")


def by_track(who, box):
    return {"attributes": {"track_id": who}}


PAIR = {"1.png": 0, "2.png": 1}
SCENES = {f"images/{n}.png": png(n, 64) for n in range(3)}
# Each layout, the DATA in it, the labels that version 3 trained on, and whether they were wrong.
LAYOUTS_OF_VERSION_3 = {
    "coco": (SCENES | {"a.json": exported_data.coco()}, "a.json", exported_data.LABELS, False),
    "tracks": (
        SCENES | {"train.json": exported_data.coco(annotation=by_track)},
        "train.json",
        "011220",
        False,
    ),
    "category as text": (
        SCENES
        | {"a.json": exported_data.coco(annotation=lambda who, _: {"category_id": str(who)})},
        "a.json",
        [""] * 6,
        True,
    ),
    "voc": (SCENES | exported_data.voc("Annotations/{}.xml"), ".", ["images"] * 3, True),
    "unknown format": (SCENES | {"labels/0.txt": "Car 1 2"}, ".", ["images"] * 3, True),
    "bin": ({"a/1.png": 0, "#recycle/2.png": 1}, ".", ["#recycle", "a"], True),
    "nobody": (PAIR | {"t.csv": "path,label\n1.png,a\n2.png,____"}, "t.csv", ["a", "____"], True),
    "no day": (PAIR | {"t.csv": "path,label,date\n1.png,a,NA\n2.png,b,0"}, "t.csv", "ab", True),
    "json": (PAIR | {"t.csv": "path,label\n1.png,a\n2.png,['b']"}, "t.csv", ["a", "['b']"], True),
    "product": (PAIR | {"t.csv": "path,label_group\n1.png,a\n2.png,b"}, "t.csv", ["", ""], True),
    "open day": (
        PAIR | {"t.csv": "path,label,date\n1.png,a,2025-01-01\n2.png,b,02/05/2025"},
        "t.csv",
        "ab",
        True,
    ),
}


@pytest.mark.parametrize("name", LAYOUTS_OF_VERSION_3)
def test_a_run_of_version_3_resumes_as_it_began(name, tmp_path, messages):
    files, data, labels, was_wrong = LAYOUTS_OF_VERSION_3[name]
    data = write(tmp_path, files) / data
    earlier = old_snapshot(name, 3)
    sets = read_training_sets([data], ReadOptions(orders_days=True), earlier=earlier)
    assert column(sets.training, "label") == list(labels)
    assert sets.snapshot.fingerprint == earlier.fingerprint
    assert said(messages, "read its data wrongly") == was_wrong
