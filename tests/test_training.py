import json
import math
import os
import re
import shutil
import tomllib

import numpy as np
import pytest
import torch

import nearkin
from helpers import TINY, flags, losses, plan_run, relative_error, start, training_lines
from nearkin.cli import main
from nearkin.settings.config import read_config, recipe_names, requested_settings
from nearkin.settings.train import TRAIN_OPTIONS
from nearkin.training.memory_plan import HeadPlan


def config(run):
    return tomllib.loads((run / "config.toml").read_text())


def weights(run):
    return nearkin.load(run).module.state_dict()


def test_a_run_learns_and_records_itself(trained, beetles):
    summary = nearkin.train(beetles, trained)
    assert summary["finished"]
    assert summary["after"]["map"] > summary["before"]["map"] + 0.15
    assert "classes that it never trained on" in summary["verdict"]
    lines = training_lines(trained)
    assert [line["step"] for line in lines] == list(range(1, 12 * 6 + 1))
    assert lines[0]["lr"] < max(line["lr"] for line in lines) == 5e-3 > 100 * lines[-1]["lr"]
    assert lines[-1]["top5"] > lines[-1]["top1"] > lines[0]["top1"]
    left_open = {name for name, value in config(trained).items() if value == "auto"}
    assert left_open <= {"keep"}  # there, "auto" is a rule of its own
    assert torch.__version__.split("+")[0] in (trained / "logs" / "rank-0.log").read_text()
    validations = [
        json.loads(line) for line in (trained / "metrics.jsonl").open() if "validation" in line
    ]
    assert summary["after"] == validations[-1]["validation"]
    assert 0.005 < summary["calibration"]["false_accept_rate"] <= 0.01


def test_a_saved_config_repeats_the_run(trained, beetles, tmp_path):
    nearkin.train(beetles, tmp_path, config=trained / "config.toml", workers=0, cache_gb=0)
    assert (tmp_path / "model.safetensors").read_bytes() == (
        trained / "model.safetensors"
    ).read_bytes()


def test_a_harmful_run_keeps_the_starting_model(trained, beetles, tmp_path):
    summary = nearkin.train(
        beetles, tmp_path, weights=trained, validate=beetles, steps=3, lr=0.3, warmup=0
    )
    assert summary["kept_step"] == 0
    assert "keeps the starting model" in summary["verdict"]
    assert summary["before"]["map"] == pytest.approx(nearkin.evaluate(trained, beetles)["map"])
    assert all(torch.equal(value, weights(tmp_path)[k]) for k, value in weights(trained).items())


def test_weights_carry_over_to_other_classes_and_widths(trained, beetles, tmp_path, messages):
    for name in ("beetle-0001", "beetle-0002", "beetle-0003"):
        shutil.copytree(beetles / name, tmp_path / "few" / name)
    shutil.copy(beetles / "beetle-0004" / "00.jpg", tmp_path / "few")
    summary = nearkin.train(
        tmp_path / "few", tmp_path / "run", weights=trained, dim=8, steps=2, lr=1e-5
    )
    assert (summary["held_out"], summary["calibration"]) == ("images", None)
    assert any("images are held out instead" in message for message in messages)
    assert any("1 images have no label" in message for message in messages)
    assert losses(tmp_path / "run")[0] < losses(trained)[0] / 2
    key = "backbone.conv1.0.weight"
    assert relative_error(weights(tmp_path / "run")[key], weights(trained)[key]) < 1e-3
    assert nearkin.load(tmp_path / "run").space_id != nearkin.load(trained).space_id


def test_with_nothing_held_out(beetles, tmp_path, messages):
    summary = nearkin.train(beetles, tmp_path, **TINY, steps=3, holdout=0)
    assert (summary["kept_step"], summary["after"]) == (3, None)
    assert "quality was not measured" in summary["verdict"]
    assert nearkin.load(tmp_path).threshold is None
    assert messages[messages.index("Images per identity:") + 1].split() == ["4–7", "#" * 40, "40"]


@pytest.mark.parametrize("holdout", [0, 0.2])
def test_divergence_stops_with_advice_and_a_usable_model(holdout, beetles, tmp_path):
    with pytest.raises(nearkin.Diverged, match="lower --lr"):
        nearkin.train(
            beetles, tmp_path, **TINY, steps=30, lr=1e30, holdout=holdout, checkpoint_every=1
        )
    assert np.isfinite(nearkin.load(tmp_path).embed(beetles.glob("*/00.jpg"))).all()


@pytest.mark.parametrize(
    "options",
    [
        {"precision": "bf16", "sampler": "ordered"},
        {"sampler": "balanced", "loss": "adaface", "sub_centers": 2, "optimizer": "sgd"},
        {"sampler": "camera", "pair_loss": "npair", "pair_mining": "hard", "filter_above": 0.4},
        {"sampler": "domains", "cameras_as_domains": True, "batch_size": 24, "pair_loss": "circle"},
        {
            "sampler": "sets",
            "set_weights": "3,1",
            "pair_loss": "multi-similarity",
            "sampled_features": 8,
        },
    ],
    ids=str,
)
def test_every_part_is_a_setting(options, beetles, tmp_path):
    data = [beetles / "beetles.csv"] * 2
    nearkin.train(data, tmp_path, **TINY | options, steps=3, holdout=0, log_every=1)
    assert len(list(filter(math.isfinite, losses(tmp_path)))) == 3
    assert ("pair_loss" in training_lines(tmp_path)[0]) == ("pair_loss" in options)
    assert len(next(tmp_path.glob("checkpoints/*/classes.jsonl")).read_text().splitlines()) == 80


@pytest.mark.parametrize("recipe", recipe_names())
def test_recipes_run(recipe, beetles, tmp_path):
    small = {k: v for k, v in TINY.items() if k not in ("dim", "augment")}
    small |= {"projector": "32-16"} if "imagenet" in recipe else {}
    small |= {"clusters": 9} if "deepcluster" in recipe else {}
    assert nearkin.train(beetles, tmp_path, recipe=recipe, **small, steps=2)["finished"]
    asked = requested_settings(small | {"steps": 2}, TRAIN_OPTIONS, recipe)
    assert {
        name: read_config(tmp_path / "config.toml", TRAIN_OPTIONS)[name] for name in asked
    } == asked


@pytest.mark.usefixtures("pretrained_weights")
@pytest.mark.slow
def test_quick_training_from_pretrained_weights(beetles, tmp_path):
    summary = nearkin.train(beetles, tmp_path, recipe="quick", epochs=5)
    assert config(tmp_path)["backbone"] == "resnet18.a1_in1k"
    assert summary["kept_step"] > 0
    assert summary["after"]["map"] > summary["before"]["map"] + 0.1


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        ("softmax", nearkin.NormSoftmax(20)),
        ("cosface", nearkin.CosFace(20, 0.2)),
        ("arcface", nearkin.ArcFace(20, 0.2)),
        ("circle", nearkin.CircleSoftmax(20, 0.2)),
        ("adaface", nearkin.AdaFace(20, 0.2)),
    ],
)
def test_each_loss_name_gives_its_own_margin(loss, expected, beetles):
    head = plan_run(beetles, **TINY, loss=loss, scale=20, margin=0.2).create_method().head
    cosines, norms = torch.linspace(-0.5, 0.9, 8), torch.linspace(5, 50, 8)
    assert type(head.margin) is type(expected)
    assert torch.equal(head.margin(cosines, norms), expected(cosines, norms))


@pytest.mark.parametrize(
    ("options", "unused"),
    [
        ({"method": "supervised", "projector": 16}, "--projector"),
        ({"method": "vicreg", "projector": 16, "loss": "cosface"}, "--loss"),
        ({"pair_weight": 2, "remainder": "drop"}, "--pair-weight, --remainder"),
        ({"loss": "cosface"}, None),
    ],
)
def test_settings_that_a_run_does_not_use_get_one_warning(
    options, unused, beetles, tmp_path, messages
):
    for stop_after in (1, None):
        messages.clear()
        nearkin.train(beetles, tmp_path, **TINY, **options, steps=2, stop_after=stop_after)
        named = [found[1] for text in messages if (found := re.search("not use (.*), so", text))]
        assert named == ([unused] if unused else [])


def test_a_frozen_backbone_waits(trained, beetles, tmp_path):
    def changed():
        return {
            k.split(".")[0]
            for k, v in weights(tmp_path).items()
            if not torch.equal(v, weights(trained)[k])
        }

    options = {"weights": trained, "steps": 4, "freeze_steps": 2, "holdout": 0}
    nearkin.train(beetles, tmp_path, **options, stop_after=2)
    assert changed() == {"neck"}
    nearkin.train(beetles, tmp_path, **options)
    assert changed() == {"neck", "backbone"}


@pytest.mark.parametrize("method", ["supervised", "vicreg"])
def test_frozen_norms_keep_their_statistics_and_still_train(method, trained, beetles, tmp_path):
    options = {"method": method, "steps": 2, "holdout": 0, "projector": 16}
    nearkin.train(beetles, tmp_path, weights=trained, freeze_norms=True, **options)
    before, after = weights(trained), weights(tmp_path)
    changed = {key for key in before if not torch.equal(before[key], after[key])}
    assert {"backbone.bn1.weight", "neck.0.running_mean"} <= changed
    assert not [key for key in changed if key.startswith("backbone") and "running" in key]


@pytest.mark.parametrize(
    ("data", "extra", "message"),
    [
        ("missing", [], "does not exist"),
        ("empty", [], "holds no images"),
        ("one", ["--method=supervised"], "only one class"),
        ("one/a", ["--method=supervised"], "no labels"),
        ("one/a/00.jpg", [], "only 1 of the 4 images"),
        (None, ["--method=vicreg", "--batch-size=1"], "--batch-size must be in"),
        (None, ["--method=cluster", "--clusters=999"], "Cannot make 999 clusters of 144"),
        (None, ["--method=vicreg", "--projector=12x"], "widths joined by hyphens"),
        (None, ["--method=magic"], "must be one of auto, supervised"),
        ("one/a", ["--probe", "--batch-size=4"], "--probe needs"),
        ("gone.csv", [], "No image can be read: 1.png"),
        (None, ["--backbone=resnet19"], "Did you mean resnet1"),
        (None, ["--backbone=resnet18.b9"], "Known ones: resnet18"),
        (None, ["--weights=nowhere"], "pretrained, none or an earlier model"),
        (None, ["--batch-size=999"], "at most 144"),
        (None, ["--sampler=camera"], "needs a camera"),
        (None, ["--sampler=identity", "--batch-size=30"], "28 or 32"),
        (None, ["--neck=bn"], "cannot give --dim"),
        (None, ["--backbone=test_vit", "--last-stride=1"], "needs a CNN"),
        (None, ["--sub-centers=1000000000"], "processes with that much room"),
        (None, ["--epochs=-1"], "--epochs must be in"),
    ],
)
def test_bad_input_fails_before_anything_is_written(
    data, extra, message, beetles, tmp_path, capsys
):
    (tmp_path / "empty").mkdir()
    shutil.copytree(beetles / "beetle-0000", tmp_path / "one" / "a")
    (tmp_path / "gone.csv").write_text("path,label\n1.png,a\n2.png,b\n")
    data = tmp_path / data if data else beetles
    assert main(["train", str(data), "--out", str(tmp_path / "run"), *flags(**TINY), *extra]) == 2
    assert re.search(message, capsys.readouterr().err)
    assert not (tmp_path / "run").exists()


def test_a_folder_that_is_not_a_run_is_left_alone(beetles, tmp_path):
    (tmp_path / "config.toml").write_text("mine")
    with pytest.raises(nearkin.InputError, match="not empty"):
        nearkin.train(beetles, tmp_path, **TINY)
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"config.toml": "mine"}


def test_weights_that_cannot_be_downloaded(beetles, tmp_path):
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "hub")}
    process = start("train", beetles, "--out", tmp_path / "run", env=offline)
    _, errors = process.communicate()
    assert process.returncode == 2
    assert "--weights none" in errors
    assert "Traceback" not in errors


def test_the_memory_plan_suggests_what_would_fit():
    plan = HeadPlan(10_000_000, 512, 1, 1, 0.1, 1)
    assert plan.bytes_per_rank(2) == pytest.approx(5e6 * 512 * 4 * 2.1)
    with_half_precision_copy = HeadPlan(10_000_000, 512, 1, 1, 0.1, 1, copy_bytes=2)
    assert with_half_precision_copy.bytes_per_rank(2) == pytest.approx(5e6 * 512 * 4 * 2.15)
    with pytest.raises(nearkin.InputError, match=r"43\.0 GB.*Use 5 processes.*--dim 119 "):
        plan.check(10.5e9)
    HeadPlan(10_000_000, 119, 1, 1, 0.1, 1).check(10.5e9)
    assert plan.bytes_per_rank(5) < 10e9 < plan.bytes_per_rank(4)
