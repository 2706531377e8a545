"""A gallery's images serve wherever DATA does."""

import csv
import shutil

import numpy as np
import pytest

import nearkin
from helpers import TINY, losses
from nearkin import Gallery, InputError
from stored_galleries import MODEL, noise


def enrol(place, strays):
    """Six identities, each with four files and two uploads of the same name."""
    gallery = Gallery.create(place, MODEL)
    folders = sorted(strays.glob("*/"))[:6]
    files = [file for folder in folders for file in sorted(folder.iterdir())]
    gallery.add(files[0::3] + files[1::3], [f.parent.name for f in files[0::3] + files[1::3]])
    for half in (files[2::6], files[5::6]):
        gallery.add([file.read_bytes() for file in half], [file.parent.name for file in half])
    return gallery, files[0::3] + files[1::3] + files[2::6] + files[5::6]


def test_inspect_eval_and_audit_read_files_and_uploads(place, strays, tmp_path):
    gallery, files = enrol(place, strays)
    gallery.add_vectors(np.ones(16), "a vector")
    gallery.add([noise(0)], "binned")
    gallery.bin("binned")
    found = nearkin.inspect(place)
    assert (found["images"], found["labels"]) == (36, 6)
    assert "1 image" in found["sets"][0]["warnings"][0]

    (table := tmp_path / "same.csv").write_text(
        "path,label\n" + "".join(f"{file},{file.parent.name}\n" for file in files)
    )
    assert nearkin.evaluate(MODEL, gallery)["map"] == nearkin.evaluate(MODEL, table)["map"]

    gallery.add([files[0].read_bytes() + b"\0"], files[0].parent.name)
    nearkin.audit(MODEL, place, tmp_path / "audit")
    with (tmp_path / "audit/findings.csv").open() as findings:
        pairs = [{row["path"], row["other"]} for row in csv.DictReader(findings)]
    assert any(str(files[0]) in pair and any("(id 38)" in n for n in pair) for pair in pairs)


def test_boxes_columns_and_files_that_have_gone(strays, tmp_path, messages):
    photos = shutil.copytree(strays / "beetle-0100", tmp_path / "photos")
    rows = (f'0{n}.jpg,{n % 2},"[2,2,24,24]",farm {n % 3},test\n' for n in range(6))
    (photos / "boxes.csv").write_text("path,label,box,farm,split\n" + "".join(rows))
    gallery = Gallery.create(tmp_path / "gallery", MODEL)
    gallery.add(photos / "boxes.csv")
    before = nearkin.evaluate(MODEL, gallery)
    assert nearkin.inspect(gallery)["boxes"] == 6
    assert nearkin.inspect(gallery, columns="label=farm")["labels"] == 3
    with pytest.raises(InputError, match="has a column farms"):
        nearkin.inspect(gallery, columns="group=farms")
    shutil.rmtree(photos)
    assert nearkin.evaluate(MODEL, gallery)["queries"] == before["queries"] == 6
    assert any("Thumbnails stand in" in message for message in messages)


def test_one_gallery_is_enrolled_in_another(strays, tmp_path):
    first, _ = enrol(tmp_path / "first", strays)
    second = Gallery.create(tmp_path / "second", MODEL)
    assert second.add(first)["added"] == 36
    assert second.labels() == first.labels()
    assert first.add(second)["already_enrolled"] == 36


def test_an_empty_gallery_is_refused(tmp_path):
    with pytest.raises(InputError, match="has no images yet"):
        nearkin.inspect(Gallery.create(tmp_path / "gallery", MODEL))


def test_a_run_resumes_on_the_images_that_it_began_with(strays, tmp_path, messages):
    gallery, _ = enrol(tmp_path / "gallery", strays)
    settings = TINY | {"steps": 6, "holdout": 0, "log_every": 1, "batch_size": 8}
    nearkin.train(gallery, tmp_path / "whole", **settings)
    for run in ("resumed", "after a removal"):
        nearkin.train(gallery.folder, tmp_path / run, **settings, stop_after=3)
    gallery.add([noise(0)], "new")
    gallery.relabel("beetle-0100", "beetle-0101")
    assert nearkin.train(gallery.folder, tmp_path / "resumed", **settings)["finished"]
    assert losses(tmp_path / "resumed") == losses(tmp_path / "whole")
    assert any("keeps to the 36 images" in message for message in messages)

    gallery.remove(ids=[0, 35])
    assert nearkin.train(gallery.folder, tmp_path / "after a removal", **settings)["finished"]
    assert (tmp_path / "after a removal/skipped.csv").read_text().count("been removed") == 2
    with pytest.raises(InputError, match=r"The data has changed.*new --out"):
        nearkin.train(gallery.folder, tmp_path / "whole", **settings)
