"""Galleries that the first release stored: as they are, converted, and after damage."""

import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from nearkin import Gallery, InputError
from nearkin.galleries.local.backend import LocalBackend
from stored_galleries import (
    HARMS,
    PHOTOS,
    QUERIES,
    SIMILAR_MODEL,
    STORED,
    answers_of,
    files_of,
    follow_advice,
    is_right_or_refused,
    stored_images,
)

USED = STORED / "used-gallery"
RELEASED = json.loads((USED / "answers.json").read_text())


@pytest.fixture
def old(tmp_path):
    return shutil.copytree(USED / "gallery", tmp_path / "gallery")


@pytest.fixture(scope="module")
def whole():
    return stored_images(USED / "gallery")


def enrolled_in(images):
    return {number: parts for number, parts in images.items() if number >= 0}


def check_answers_as_released(gallery):
    def without_scores(answers):
        return [(a["label"], [(c["label"], c["id"]) for c in a["candidates"]]) for a in answers]

    asked = [photo.read_bytes() for own in PHOTOS for photo in own[2:]]
    for name, where in {"identify": None, "in_the_north": {"farm": "north"}}.items():
        answers = gallery.identify(asked, where=where)
        assert without_scores(answers) == without_scores(RELEASED[name])
        scores = [answer["score"] for answer in RELEASED[name]]
        assert [answer["score"] for answer in answers] == pytest.approx(scores, abs=0.01)
    assert gallery.items() == RELEASED["items"]
    assert gallery.nearest(QUERIES, k=4)[1].tolist() == RELEASED["nearest"]
    for key in ("images", "labels", "space_id", "model", "threshold", "threshold_basis"):
        assert gallery.info()[key] == RELEASED["info"][key]


def test_it_answers_as_released_without_lancedb_and_stays_as_it_is(old, monkeypatch):
    before, gallery = files_of(old), Gallery.open(old)
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "lancedb", None)
        check_answers_as_released(gallery)
        with pytest.raises(InputError, match=r"version 1.*\[gallery\]"):
            gallery.relabel("Dot", "Dotty")
    with pytest.raises(InputError, match="no label"):
        gallery.remove("nobody")
    assert gallery.add([PHOTOS[1][0]], "1")["already_enrolled"] == 1
    assert gallery.check()["damage"] == []
    gallery.copy(old.with_name("backup"))
    assert files_of(old) == before == files_of(old.with_name("backup"))


def test_conversion_keeps_everything(old, whole):
    reader, details = Gallery.open(old), (old / "details.safetensors").read_bytes()
    check_answers_as_released(reader)
    Gallery.open(old).reindex()
    check_answers_as_released(reader)
    assert stored_images(old) == whole
    assert sum(upload is not None for *_, upload in whole.values()) == 4  # two of them strangers
    cached = LocalBackend.open(old).read(lambda view: view.cached("details.safetensors"))
    assert cached.read_bytes() == details
    assert not any((old / name).exists() for name in ("tables", "index", "upgrade"))
    assert json.loads((old / "gallery.json").read_text())["format_version"] == 2
    assert reader.check()["damage"] == []


def test_labels_stay_as_they_were_and_gain_no_twin(old):
    gallery = Gallery.open(old)
    assert len(gallery.identify(PHOTOS[0][0], where={"farm": "Réunion"})[0]["candidates"]) == 1
    assert gallery.add([PHOTOS[2][1]], "Bella")["ids"] == range(11, 12)
    assert gallery.labels()["Bella "] == 2
    assert gallery.relabel("Bella ", "Bella") == 2
    assert [label for label in gallery.labels() if "Bella" in label] == ["Bella"]


def test_a_first_change_that_erases_leaves_no_byte(old, whole):
    assert Gallery.open(old).remove("Dot") == 3
    left = b"".join(files_of(old).values())
    gone = [parts for parts in whole.values() if parts[0].record.label == "Dot"]
    assert not any(trace in left for parts in gone for trace in parts[1:] if trace)


def test_a_crash_at_any_sync_of_the_conversion_leaves_the_old_or_the_new(old, whole, monkeypatch):
    moments = []

    def keep_moment(_):
        moments.append(shutil.copytree(old, old.with_name(str(len(moments)))))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", keep_moment)
        Gallery.open(old).relabel("Dot", "Dotty")
    is_renamed = ["Dotty" in Gallery.open(moment).labels() for moment in moments]
    assert is_renamed == sorted(is_renamed)
    assert set(is_renamed) == {False, True}
    for moment, name in zip(moments, np.where(is_renamed, "Dotty", "Dot"), strict=True):
        Gallery.open(moment).relabel(name, "Dot")
        Gallery.open(moment).reindex()
        assert stored_images(moment) == whole
        assert not (moment / "tables").exists()


@pytest.mark.parametrize("manifest", ["empty", "before-uploads.json", "before-upgrade.json"])
def test_a_lost_or_older_manifest_loses_no_image(manifest, old, whole):
    (old / "gallery.json").write_text("" if manifest == "empty" else (USED / manifest).read_text())
    assert follow_advice(old) == (old, [])
    assert stored_images(old) == whole
    assert Gallery.open(old).identify(PHOTOS[3][2])[0]["label"] == "Dot"
    assert Gallery.open(old).info()["threshold_basis"] == "strangers"


def test_what_a_killed_add_left_in_the_table_is_not_enrolled(old):
    records, *_ = json.loads((old / "gallery.json").read_text())["segments"][-1]
    (old / "index" / records).unlink()  # an add wrote this last
    shutil.copy(USED / "before-uploads.json", old / "gallery.json")
    before = Gallery.open(old).items()
    Gallery.open(old).reindex()
    assert Gallery.open(old).items() == before == RELEASED["items"][:-2]


def test_a_table_without_its_newest_version_is_not_converted(old, whole):
    min(old.glob("tables/*/_versions/*.manifest")).unlink()  # their names count down
    before = files_of(old)
    with pytest.raises(InputError, match="--salvage"):
        Gallery.open(old).upgrade(SIMILAR_MODEL, embed_again=True, force=True)
    assert files_of(old) == before
    salvaged, lost = follow_advice(old)
    assert {each["part"] for each in lost} == {"pictures"}
    assert [parts[:2] for parts in stored_images(salvaged).values()] == [
        parts[:2] for parts in whole.values()
    ]


def test_lost_strangers_and_a_cut_upgrade_block_nothing(old, whole, messages):
    shutil.rmtree(old / "index")
    HARMS["cut"](next(old.glob("upgrade/*.arrow")))
    assert follow_advice(old) == (old, [])
    assert any("strangers" in message and "are gone" in message for message in messages)
    assert stored_images(old) == enrolled_in(whole)
    assert Gallery.open(old).remove("a vector") == 1


@pytest.mark.slow
@pytest.mark.parametrize("harm", HARMS)
def test_each_file_in_turn_harmed(harm, whole, tmp_path):
    right = answers_of(USED / "gallery")
    strangers = json.loads((USED / "gallery/gallery.json").read_text())["strangers"]
    names = list(files_of(USED / "gallery"))
    of_the_table = {Path(n).parent: n for n in reversed(names) if n.startswith("tables")}
    others = [name for name in names if not name.startswith("tables")]
    for number, name in enumerate([*others, *of_the_table.values()]):  # one of each kind there
        folder = shutil.copytree(USED / "gallery", tmp_path / str(number))
        HARMS[harm](folder / name)
        assert is_right_or_refused(answers_of(folder), right), name
        if name.startswith("model"):
            (damage,) = Gallery.open(folder).check()["damage"]
            assert damage["advice"].startswith("Put back the file of the model")
            continue
        found = stored_images(follow_advice(folder)[0])
        if name.startswith("tables"):  # only it had the pictures
            assert [p[:2] for p in found.values()] == [p[:2] for p in whole.values()], name
        elif name.endswith(strangers):
            assert enrolled_in(found) == enrolled_in(whole)
        else:
            assert found == whole, name
