"""A model keeps what its held-out classes showed, for galleries that cannot play strangers."""

import dataclasses
import json

import numpy as np
import pytest

import nearkin
from helpers import COMPRESSION, TINY
from nearkin.galleries.models import fingerprint_of


def decision_of(model):
    return nearkin.load(model).metadata.decision


def trained_on(run, beetles):
    folders = sorted(beetles.glob("*/"))
    is_trained = nearkin.load(run).metadata.trained_classes.contains(f.name for f in folders)
    return [folder for folder, is_it in zip(folders, is_trained, strict=True) if is_it]


def enrol(folder, model, identities, photos):
    files = [file for each in identities for file in sorted(each.iterdir())[:photos]]
    gallery = nearkin.Gallery.create(folder, model)
    gallery.add(files, labels=[file.parent.name for file in files])
    return gallery


def test_a_run_stores_the_decision_of_its_held_out_classes_and_names_none(trained):
    decision = decision_of(trained)
    assert (decision["basis"], decision["identities"], decision["photos"]) == ("identities", 10, 60)
    assert decision["suspects"] == []
    assert "beetle" not in json.dumps(decision)


def test_the_verdict_gives_the_share_named(trained, beetles):
    summary = nearkin.train(beetles, trained)
    share = summary["expected_named_right"]
    low, high = summary["expected_named_right_interval"]
    assert low <= share == decision_of(trained)["outlook"]["named"] <= high
    assert f"names {share:.0%} of their photos" in summary["verdict"]
    assert f"names {share:.0%} of their photos" in (trained / "report.html").read_text("utf-8")


def test_export_keeps_it_and_compress_measures_it_again(trained, exported, compressed):
    original, small = decision_of(trained), decision_of(compressed)
    assert decision_of(exported) == original
    assert small["identities"] == original["identities"]
    assert small["scores"] != original["scores"]


def test_training_on_photos_and_enrolling_them_promises_a_rate(exported, beetles, tmp_path):
    gallery = nearkin.Gallery.create(tmp_path / "herd", exported)
    gallery.add(beetles)
    assert gallery.info()["threshold_basis"] == "identities"
    assert gallery.identify(beetles / "beetle-0000/00.jpg")[0]["confidence"] is not None


@pytest.mark.parametrize("photos", [1, 6])
def test_trained_identities_borrow_the_models_strangers(
    photos, exported, beetles, strays, tmp_path
):
    gallery = enrol(tmp_path / "herd", exported, trained_on(exported, beetles), photos)
    assert gallery.info()["threshold_basis"] == "model"
    assert np.mean([each["label"] is not None for each in gallery.identify(strays)]) < 0.05


def test_one_photo_each_of_a_few_new_identities_does_too(exported, strays, tmp_path):
    gallery = enrol(tmp_path / "herd", exported, sorted(strays.glob("*/"))[:5], 1)
    assert gallery.info()["threshold_basis"] == "model"


def test_with_no_class_held_out_a_gallery_guesses(beetles, tmp_path):
    summary = nearkin.train(beetles, tmp_path / "run", **TINY, steps=2, holdout=0)
    assert summary["expected_named_right"] is None
    gallery = enrol(tmp_path / "herd", tmp_path / "run", sorted(beetles.glob("*/")), 2)
    assert gallery.info()["threshold_basis"] == "guess"


def test_a_refit_carries_it_over(beetles, tmp_path):
    options = {"steps": 2, "holdout": 0.25, "keep": "last", "refit": True}
    assert nearkin.train(beetles, tmp_path, **TINY, **options)["refitted"]
    assert decision_of(tmp_path) == decision_of(tmp_path / "validated.safetensors") is not None


def test_a_student_measures_it_again_or_else_inherits_it(trained, beetles, tmp_path):
    nearkin.distill(trained, beetles, tmp_path / "measured", **TINY, steps=2)
    nearkin.distill(trained, beetles, tmp_path / "inherited", **TINY, steps=2, holdout=0)
    assert decision_of(tmp_path / "inherited") == decision_of(trained)
    assert decision_of(tmp_path / "measured")["scores"] != decision_of(trained)["scores"]


@pytest.mark.slow
def test_compression_with_nothing_held_out_inherits_it(trained, beetles, tmp_path):
    nearkin.compress(trained, beetles, tmp_path, **{**COMPRESSION, "holdout": 0})
    assert decision_of(tmp_path) == decision_of(trained)


def test_it_does_not_change_a_models_fingerprint(exported):
    model = nearkin.load(exported)
    without = nearkin.Model(model.encoder, dataclasses.replace(model.metadata, decision=None))
    assert fingerprint_of(model) == fingerprint_of(without)
    assert repr(model.metadata).endswith("agreement=None)")
