"""An upgrade is judged on photos that neither model trained on."""

import json
import os
import time
from dataclasses import replace

import numpy as np
import pytest

import nearkin
from helpers import TINY
from nearkin import InputError, Model
from nearkin.cli import main
from nearkin.models.trained_classes import NONE

DATABASE = "gallery.sqlite"


def mark_as_reviewed(gallery, ids):
    note = json.dumps({"time": 0, "reviewed": time.time()}).encode()
    with gallery._backend.change("queue") as change:
        change.attach("note", np.array(ids), [note] * len(ids))


def fresh_photos(strays, identities=12):
    return [f for own in sorted(strays.glob("*/"))[:identities] for f in sorted(own.iterdir())[4:]]


def table_of(files, path):
    path.write_text("path,label\n" + "".join(f"{file},{file.parent.name}\n" for file in files))
    return path


@pytest.fixture(scope="module")
def overfitted(enrolled, tmp_path_factory):
    """It has learned the gallery's own photos by heart, and nothing else."""
    run = tmp_path_factory.mktemp("overfitted") / "run"
    nearkin.train(enrolled, run, **TINY | {"augment": "none"}, steps=60, lr=5e-3, holdout=0)
    return run


def test_without_fair_photos_it_switches_and_claims_nothing(herd, overfitted, messages):
    before = herd.info()
    done = herd.upgrade(overfitted)
    found = done["comparison"]
    assert found["new"]["map"] > found["old"]["map"]
    assert done["switched"]
    assert (found["is_fair"], found["gain"], found["new"]["named"]) == (False, None, None)
    assert any("cannot be told" in message for message in messages)
    assert not any("goes from" in message for message in messages)
    assert herd.info()["threshold_basis"] == "guess"
    herd.undo()
    assert herd.info() == before


def test_a_new_name_does_not_make_a_trained_identity_new(herd, overfitted):
    for label in herd.labels():
        herd.relabel(label, f"once {label}")
    assert not herd.upgrade(overfitted)["comparison"]["is_fair"]
    herd.relabel("once beetle-0100", "twice")
    assert herd.info()["threshold_basis"] == "guess"  # trained ones would give too low a bar


def test_it_is_refused_on_given_photos_with_the_gallery_s_own_figures(
    herd, overfitted, strays, tmp_path, messages
):
    herd.calibrate(false_accept_rate=0.2)
    photos, before = fresh_photos(strays, 16), (herd.folder / DATABASE).read_bytes()
    table = table_of([*photos, strays / "beetle-0100/00.jpg"], tmp_path / "fresh.csv")
    found = herd.upgrade(overfitted, on=table, dry_run=True)["comparison"]
    assert "Left out 1 photo of --on: already enrolled." in messages
    assert (found["photos"], found["strangers"], found["is_worse"]) == (24, 8, True)
    assert found["gain_interval"][0] <= found["gain"] <= found["gain_interval"][1]
    with pytest.raises(InputError, match=r"worse here.*share named goes from.*--force"):
        herd.upgrade(overfitted, on=table)
    assert (herd.folder / DATABASE).read_bytes() == before

    for model in ("old", "new"):
        labels = [answer["label"] for answer in herd.identify(photos)]
        are_right = [label == file.parent.name for label, file in zip(labels, photos, strict=True)]
        assert found[model]["named"] == pytest.approx(np.mean(are_right[:24]))
        assert found[model]["strangers_named"] == np.mean([bool(label) for label in labels[24:]])
        herd.upgrade(overfitted, force=True)


def test_reviewed_photos_count_unless_a_model_trained_on_them(herd, overfitted, strays, tmp_path):
    herd.calibrate(false_accept_rate=0.2)
    photos = fresh_photos(strays)
    mark_as_reviewed(herd, herd.add(photos, [file.parent.name for file in photos])["ids"])
    found = herd.upgrade(overfitted, dry_run=True)["comparison"]
    assert (found["is_fair"], found["photos"], found["reviewed"]) == (True, 24, 24)
    with pytest.raises(InputError, match=r"worse here.*went to review"):
        herd.upgrade(overfitted)

    quick = TINY | {"steps": 1, "holdout": 0, "batch_size": 8}
    nearkin.train(herd, tmp_path / "since", **quick)
    os.utime(tmp_path / "since/model.safetensors", (0, 0))  # the model itself knows
    nearkin.train(table_of(photos, tmp_path / "copies.csv"), tmp_path / "on copies", **quick)
    for run in ("since", "on copies"):
        assert not herd.upgrade(tmp_path / run, dry_run=True)["comparison"]["is_fair"]


def test_only_the_identities_that_both_held_out_count(herd, trained):
    model = nearkin.load(trained)
    classes = NONE.including(list(herd.labels())[:8])
    retrained = Model(model.module, replace(model.metadata, trained_classes=classes))
    found = herd.upgrade(retrained, dry_run=True)["comparison"]
    assert (found["is_fair"], found["photos"], found["images"]) == (True, 16, 48)
    assert found["new"]["recall_at_1"] == found["old"]["recall_at_1"]


def test_the_command(herd, overfitted, strays, tmp_path, capsys):
    upgrade = ["gallery", "upgrade", str(herd.folder), str(overfitted)]
    assert main([*upgrade, "--dry-run"]) == 0
    assert "cannot be told" in capsys.readouterr().out
    assert main([*upgrade, "--on", str(strays / "beetle-0115")]) == 2
    assert "--on needs photos with labels" in capsys.readouterr().err
    enrolled = table_of([strays / "beetle-0100/00.jpg"], tmp_path / "enrolled.csv")
    assert main([*upgrade, "--on", str(enrolled)]) == 2
    assert "--on has no photo" in capsys.readouterr().err
    assert herd.history()[0]["kind"] == "add"
