"""The model that a run chooses by itself, and its length under `--minutes`. Nothing downloads."""

import math
import shutil
import tomllib
from dataclasses import replace

import pytest
import torch

import nearkin
from helpers import TINY, plan_run
from nearkin.data.images.statistics import ImageStatistics
from nearkin.models.embedder import Embedder
from nearkin.planning import setup, starting_model, train
from nearkin.planning.choosing import budget, chooser
from nearkin.planning.choosing.candidates import TRANSFORMER
from nearkin.planning.choosing.evidence import untrained_map
from nearkin.planning.requests import read_request
from nearkin.planning.workload import Workload
from nearkin.runs import minutes, pacing
from nearkin.runs.pacing import Pace
from nearkin.settings.train import ACCURATE_BACKBONE, QUICK_BACKBONE
from nearkin.wording import duration

FACES = ImageStatistics((190, 100), "people", "they are tall")


class Chosen(Exception):
    """Ends planning before the chosen model is built."""


@pytest.fixture
def choose(beetles, monkeypatch):
    """The settings for images that look so, on which the untrained backbone scores so."""

    def stop(*_):
        raise Chosen

    def chosen(score=0.1, looks=FACES, recipe=None, **settings):
        monkeypatch.setattr(setup, "image_statistics", lambda catalog: looks)
        monkeypatch.setattr(chooser, "untrained_map", lambda *_: score)
        request, inputs = read_request(beetles, settings, train.training_options(), recipe)
        with pytest.raises(Chosen):
            train.plan_training(request, inputs, torch.device("cpu"))
        return request.resolved

    monkeypatch.setattr(chooser, "create_starting_model", lambda *_: torch.nn.Identity())
    monkeypatch.setattr(train, "create_starting_model", stop)
    return chosen


@pytest.fixture
def tiny_default(monkeypatch):
    """The default for the 32-pixel beetles is then a tiny network, with random weights."""
    tiny = replace(chooser.CONVOLUTIONAL, backbone="test_resnet")
    monkeypatch.setattr(chooser, "CONVOLUTIONAL", tiny)
    monkeypatch.setattr(
        starting_model,
        "Embedder",
        lambda spec, pretrained=False, adapter=None: Embedder(spec, False, adapter),
    )


def config(run):
    return tomllib.loads((run / "config.toml").read_text())


@pytest.mark.parametrize(
    ("score", "tune"), [(None, "all"), (0.1, "all"), (0.6, "all"), (0.99, "neck")]
)
def test_the_backbone_learns_unless_a_neck_is_enough(score, tune, choose):
    chosen = choose(score)
    assert (chosen["backbone"], chosen["tune"]) == (ACCURATE_BACKBONE, tune)
    assert (chosen["augment"], chosen["mirror"], chosen["refit"]) == ("markings", True, True)
    assert chosen["size"][0] / chosen["size"][1] == pytest.approx(1.9, abs=0.2)


def test_a_backbone_with_much_to_learn_gets_more_pixels(choose):
    assert math.prod(choose(0.1)["size"]) > 1.3 * math.prod(choose(0.6)["size"])


@pytest.mark.parametrize(("classes", "held_out"), [(6, 3), (14, 5), (19, 7)])
def test_a_few_classes_give_a_gallery_strangers(classes, held_out, tiny_default, beetles, tmp_path):
    for folder in sorted(beetles.glob("*/"))[:classes]:
        shutil.copytree(folder, tmp_path / "few" / folder.name)
    nearkin.train(tmp_path / "few", tmp_path / "run", steps=2, keep="last", device="cpu")
    assert round(classes * config(tmp_path / "run")["holdout"]) == held_out
    gallery = nearkin.Gallery.create(tmp_path / "gallery", tmp_path / "run")
    gallery.add(tmp_path / "few")
    assert gallery.info()["threshold_basis"] == "model"


@pytest.mark.parametrize("typical", [(190, 100), (3000, 4000), (60, 60), (20, 900), (900, 20)])
def test_a_size_has_about_its_patches_and_enlarges_little(typical):
    size = TRANSFORMER.size_for(50, typical)
    assert size[0] * size[1] <= 56 * 14**2
    assert all(28 <= side < max(29, own + 14) for side, own in zip(size, typical, strict=True))


@pytest.mark.parametrize(
    ("looks", "size"),
    [
        (ImageStatistics((105, 105), "drawings", ""), (64, 64)),
        (ImageStatistics((28, 28), "photos", ""), (32, 32)),
    ],
)
def test_drawings_and_tiny_images_get_a_convolutional_network(looks, size, choose):
    chosen = choose(looks=looks)
    assert (chosen["backbone"], chosen["size"]) == (QUICK_BACKBONE, size)
    assert chosen["mirror"] == chosen["solve_neck"] == (looks.augment == "photos")


@pytest.mark.parametrize(
    "settings",
    [
        {"backbone": QUICK_BACKBONE},
        {"weights": "pretrained"},
        {"stages": 2},
        {"last_stride": 2},
        {"pooling": "avg"},
        {"lr": 1e-3},
        {"base_lr": 1e-3},
        {"optimizer": "adamw"},
        {"recipe": "quick"},
        {"trials": 2},
        {"method": "vicreg"},
    ],
    ids=str,
)
def test_a_call_that_sets_the_model_keeps_its_meaning(settings, choose):
    chosen = choose(**settings)
    assert chosen["augment"] == "people"
    assert chosen.keys() & {"epochs", *chooser.CHOSEN_SETTINGS} == {"augment", "holdout"}


def test_so_does_a_config_file(beetles, tmp_path):
    (file := tmp_path / "mine.toml").write_text("seed = 1")
    assert not read_request(beetles, {}, train.training_options(), config=file)[1].is_model_open


def test_what_the_user_gave_stands(choose):
    given = {"size": (96, 96), "tune": "all", "augment": "photos", "mirror": False}
    chosen = choose(0.99, **given, steps=5, holdout=0.25)
    assert {name: chosen[name] for name in given} == given
    assert chosen.keys().isdisjoint(["epochs", "refit"])


def test_offline_it_trains_the_quick_model_and_says_so(choose, monkeypatch, messages):
    def unreachable(*_):
        raise nearkin.InputError("huggingface.co is out of reach.")

    monkeypatch.setattr(chooser, "create_starting_model", unreachable)
    assert choose()["backbone"] == QUICK_BACKBONE
    assert any("less accurate" in line and "out of reach" in line for line in messages)


def test_a_set_too_large_for_the_machine_gets_the_quick_model(choose, monkeypatch, messages):
    monkeypatch.setattr(budget, "_HOUR", 0.1)
    assert choose()["backbone"] == QUICK_BACKBONE
    assert "would take it more than an hour" in messages[-1]


def test_more_minutes_buy_a_larger_model(choose, monkeypatch):
    monkeypatch.setattr(budget, "operations_per_second", lambda device: 1e11)
    short, medium, long = (choose(minutes=count) for count in (0.3, 2.5, 60))
    assert short["backbone"] == QUICK_BACKBONE
    assert medium["backbone"] == long["backbone"] == ACCURATE_BACKBONE
    assert medium["size"] < choose()["size"] < long["size"]


def test_the_evidence_tells_a_model_that_knows_the_data(trained, beetles):
    plan = plan_run(beetles, **TINY)
    random, known = (
        untrained_map(model, plan.split.training, seed=0)
        for model in (plan.setup.embedder, nearkin.load(trained).module)
    )
    assert known > random + 0.15
    assert untrained_map(plan.setup.embedder, plan.split.training.take([0, 7]), seed=0) is None


@pytest.mark.usefixtures("tiny_default")
def test_the_default_goes_on_with_the_held_out_classes(beetles, tmp_path, messages):
    def stop_in_the_refit(event):
        if event.run.name == "refit" and event.step == 1:
            event.stop()

    options = {"steps": 8, "dim": 16, "keep": "last"}
    stopped = nearkin.train(beetles, tmp_path / "old", **options, callbacks=[stop_in_the_refit])
    assert not stopped["finished"]
    assert any("more. For a shorter run, give --minutes" in line for line in messages)
    run = shutil.move(tmp_path / "old", tmp_path / "run")
    summary = nearkin.train(beetles, run)
    assert (summary["finished"], summary["refitted"]) == (True, True)
    assert summary["expected_recall_at_1"] == stopped["expected_recall_at_1"]

    first, saved = (nearkin.load(path).metadata for path in (run / "validated.safetensors", run))
    names = [folder.name for folder in beetles.glob("*/")]
    assert first.trained_classes.among(names).sum() < saved.trained_classes.among(names).sum() == 40
    assert first.calibration == saved.calibration is not None
    assert first.validation == saved.validation is not None
    refit = config(run / "refit")
    assert (refit["steps"], refit["lr"]) == (4, config(run)["lr"] / 2)
    assert first.space_id in refit["weights"]


def test_the_workload_counts_the_images_that_a_run_embeds(beetles, trained, tmp_path, monkeypatch):
    counts = {True: 0, False: 0}
    features = Embedder.features

    def counting(self, images):
        counts[torch.is_grad_enabled()] += len(images) if len(images) > 2 else 0
        return features(self, images)

    settings = {"weights": trained, "epochs": 2, "solve_neck": True, "mirror": True}
    settings |= {"batch_size": 8, "refit_length": 0.5, "holdout": 0.25, "keep": "last"}
    work = Workload.of(plan_run(beetles, **settings))
    monkeypatch.setattr(Embedder, "features", counting)
    nearkin.train(beetles, tmp_path, **settings)
    assert counts[True] == pytest.approx(2 * work.trained_per_epoch, rel=0.05)
    assert counts[False] == pytest.approx(work.embedded_first + work.embedded_later, rel=0.05)


def test_the_length_fills_the_time(beetles, messages):
    settings = TINY | {"holdout": 0.25, "validate_every": 1000, "refit_length": 0.5}
    pace = Pace(step=0.5, image=0.01)
    plan = plan_run(beetles, **settings)
    fitted = plan_run(beetles, **settings, epochs=minutes.epochs_within(plan, pace, 120))
    first = pace.image * Workload.of(fitted).embedded_first
    assert first + pace.seconds_left(fitted, 0) == pytest.approx(120, rel=0.02)
    assert minutes.epochs_within(plan, pace, 1) * plan.setup.length.steps_per_epoch >= 9.9
    assert "will pass --minutes" in messages[-2]


@pytest.mark.usefixtures("tiny_default")
@pytest.mark.parametrize("settings", [{"dim": 16}, TINY | {"method": "cluster"}], ids=len)
def test_minutes_settle_the_config_once(settings, beetles, tmp_path, monkeypatch):
    options = {"minutes": 0.01, **settings}
    assert nearkin.train(beetles, tmp_path, **options, stop_after=1)["total_steps"] in (10, 11)
    settled = config(tmp_path)
    assert "minutes" not in settled
    monkeypatch.delattr(minutes, "_rehearse")
    assert nearkin.train(beetles, tmp_path, **options | {"minutes": 99}, stop_after=2)["step"] == 2
    assert config(tmp_path) == settled


@pytest.mark.usefixtures("tiny_default")
def test_a_refit_fills_the_time_that_is_left_and_resumes_so(beetles, tmp_path, monkeypatch):
    def stop_in_the_refit(event):
        if event.run.name == "refit" and event.step == 1:
            event.stop()

    lengths = iter([1.0, 0.7])
    monkeypatch.setattr(minutes, "epochs_within", lambda *_: next(lengths))
    options = {"minutes": 1, "dim": 16, "keep": "last"}
    nearkin.train(beetles, tmp_path, **options, callbacks=[stop_in_the_refit])
    assert nearkin.train(beetles, tmp_path, **options)["refitted"]
    assert (config(tmp_path)["epochs"], config(tmp_path / "refit")["epochs"]) == (1.0, 0.7)


def test_a_neck_says_how_long_it_will_take(beetles, monkeypatch, messages):
    monkeypatch.setattr(pacing, "seconds_to_embed", lambda embedder: 0.5)
    pacing.forecast_neck(plan_run(beetles, **TINY, tune="neck"))
    assert "about 2 minutes" in messages[-1]  # for 240 images


def test_durations():
    expected = ["under a minute", "about 1 minute", "about 12 minutes", "about 2.5 hours"]
    assert list(map(duration, [20, 70, 715, 9000])) == expected
