"""Programs and files that were made with a release work in every later one."""

import inspect
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import nearkin
from helpers import losses
from nearkin.cli import build_parser
from nearkin.galleries.deciding.calibration import Precedent
from nearkin.galleries.deciding.rules import Rule

HERE = Path(__file__).parent
VERSION_1 = HERE / "fixtures/version-1"


def public_surface():
    """A line for each name, argument, flag and choice, so that additions change no other line."""
    for name in nearkin.__all__:
        value = getattr(nearkin, name)
        yield name
        members = {"": value}
        if inspect.isclass(value):
            own = (vars(base) for base in value.__mro__ if base.__module__.startswith("nearkin"))
            members = {
                f".{k}": getattr(value, k)
                for names in own
                for k in names
                if k[0] != "_" or k == "__init__"
            }
            if hasattr(value, "get_params"):  # scikit-learn's
                members[".get_params"] = value.get_params
        for member, function in members.items():
            if member and member != ".__init__":
                yield name + member
            if inspect.isfunction(function):
                for place, argument in enumerate(inspect.signature(function).parameters.values()):
                    position = (
                        f"{place}: " if argument.kind is argument.POSITIONAL_OR_KEYWORD else ""
                    )
                    plain = argument.replace(annotation=argument.empty)
                    if argument.name != "self":
                        yield f"{name}{member}({position}{plain})"
    yield from flags_of(build_parser())


def flags_of(program):
    for parser in program._subparsers._group_actions[0].choices.values():
        if parser._subparsers:
            yield from flags_of(parser)
        for action in parser._actions:
            choices = action.choices or [
                c for c in (action.metavar or "").split("|") if c.islower()
            ]
            for flag in action.option_strings or [action.metavar]:
                yield from (f"{parser.prog} {flag} {c}".strip() for c in ["", *choices])


def test_the_public_surface_is_pinned():
    pinned, found = (
        set((HERE / "public_surface.txt").read_text().splitlines()),
        set(public_surface()),
    )
    required = {re.sub(r"=.*", ")", line) for line in found}  # an argument may gain a default
    assert pinned - found - required == set(), "These were public, and programs may rely on them."
    assert found - pinned == set(), "If these are meant to be public, add them to the list."


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(VERSION_1, tmp_path / "stored")


@pytest.mark.parametrize(
    ("model", "cosine"), [("run", 0.9999), ("float32.onnx", 0.9999), ("int8.onnx", 0.9)]
)
def test_version_1_models_and_embeddings(model, cosine, stored):
    files = sorted((stored / "images").glob("*/*.jpg"))
    vectors = nearkin.load(stored / model).embed(files)
    assert (vectors * np.load(stored / "embedded/embeddings.npy")).sum(1).mean() > cosine
    (query,) = nearkin.search(stored / model, stored / "embedded", files[4])["queries"]
    assert query["results"][0]["path"] == files[4].relative_to(stored / "images").as_posix()


def test_a_version_1_run_resumes_and_its_config_starts_another(stored):
    expected = json.loads((stored / "losses.json").read_text())
    assert nearkin.report(stored / "run").exists()
    assert nearkin.train(stored / "images", stored / "run", log_every=1)["finished"]
    assert losses(stored / "run") == pytest.approx(expected, rel=2e-2)
    nearkin.train(stored / "images", stored / "again", config=stored / "run/config.toml")
    assert len(losses(stored / "again")) == len(expected)


STOPPED = json.loads((VERSION_1 / "stopped/losses.json").read_text())


@pytest.mark.parametrize("method", STOPPED)
def test_a_stopped_version_1_run_of_each_method_resumes(method, stored):
    run = stored / "stopped" / method
    assert nearkin.load(run).embed(stored / "images/beetle-0000/00.jpg").shape == (1, 16)
    assert nearkin.report(run).exists()
    if method == "compress":
        summary = nearkin.compress(stored / "run", stored / "images", run, log_every=1)
    else:
        summary = nearkin.train(stored / "images", run, log_every=1)
    assert summary["finished"]
    assert losses(run) == pytest.approx(STOPPED[method], rel=2e-2)  # CPUs round differently


@pytest.mark.parametrize("method", [name for name in STOPPED if name != "compress"])
def test_a_seeded_run_of_each_method_starts_as_in_version_1(method, stored):
    config = stored / "stopped" / method / "config.toml"
    nearkin.train(stored / "images", stored / "again", config=config, stop_after=3)
    assert losses(stored / "again") == pytest.approx(STOPPED[method][:3], rel=2e-2)


@pytest.mark.usefixtures("pretrained_weights")
def test_a_version_1_embed_folder_of_a_bare_backbone_is_still_searched(stored):
    query = stored / "images/beetle-0002/01.jpg"
    found = nearkin.search("timm:resnet18.a1_in1k", stored / "embedded-by-timm", query, size=32)
    best = found["queries"][0]["results"][0]
    assert best["path"] == "beetle-0002/01.jpg"
    assert best["score"] == pytest.approx(1, abs=1e-4)


@pytest.fixture
def second(stored):
    """What version 2 wrote, beside the images that it trained on."""
    return shutil.copytree(HERE / "fixtures/version-2", stored / "second")


@pytest.mark.parametrize(("model", "cosine"), [("model.safetensors", 0.9999), ("compressed", 0.85)])
def test_version_2_models_and_embeddings(model, cosine, second, stored):
    files = sorted((stored / "images").glob("*/*.jpg"))
    loaded = nearkin.load(second / model)
    assert (loaded.embed(files) * np.load(second / "embedded/embeddings.npy")).sum(
        1
    ).mean() > cosine
    assert loaded.metadata.space_doubt is None
    assert nearkin.search(loaded, second / "embedded", files[4])["queries"][0]["results"]


def test_a_finished_version_2_compression_still_has_a_report(second):
    assert "smaller than float32" in nearkin.report(second / "compressed").read_text("utf-8")


@pytest.mark.parametrize("command", ["train", "compress"])
def test_a_stopped_version_2_run_resumes(command, second, stored):
    run = second / f"stopped-{command}"
    (checkpoint,) = run.glob("checkpoints/step-*")
    assert nearkin.load(checkpoint).dim == 16
    model = [second / "model.safetensors"] if command == "compress" else []
    getattr(nearkin, command)(*model, stored / "images", run, stop_after=5, log_every=1)
    expected = json.loads((second / "losses.json").read_text())[command]
    assert losses(run) == pytest.approx(expected[:5], rel=2e-2)


@pytest.fixture
def third(stored):
    """What version 3 wrote. Its student and compressed models come from version 2's model."""
    return shutil.copytree(HERE / "fixtures/version-3", stored / "third")


def test_version_3_models_keep_their_agreement_and_details(third, second, stored):
    original = nearkin.load(second / "model.safetensors")
    for name in ("student", "compressed"):
        loaded = nearkin.load(third / name)
        assert loaded.space_id == original.space_id
        assert loaded.metadata.space_doubt is not None
        assert nearkin.report(third / name).exists()
    files = sorted((stored / "images").glob("*/*.jpg"))
    vectors = nearkin.load(third / "compressed").embed(files)
    assert (vectors * np.load(third / "embedded/embeddings.npy")).sum(1).mean() > 0.95
    found = nearkin.search(third / "compressed", third / "embedded", files[4], match_details=True)
    assert found["queries"][0]["results"][0]["path"] == "beetle-0001/01.jpg"


@pytest.mark.parametrize("command", ["train", "distill", "compress"])
def test_a_stopped_version_3_run_resumes(command, third, second, stored):
    run = third / f"stopped-{command}"
    model = [] if command == "train" else [second / "model.safetensors"]
    getattr(nearkin, command)(*model, stored / "images", run, stop_after=5, log_every=1)
    expected = json.loads((third / "losses.json").read_text())[command]
    assert losses(run) == pytest.approx(expected[:5], rel=2e-2)


@pytest.mark.parametrize(
    ("model", "basis"),
    [
        ("version-1/float32.onnx", "guess"),
        ("version-2/model.safetensors", "guess"),
        ("version-3/compressed", "guess"),
        ("version-4/run", "model"),
        ("version-4/float32.onnx", "model"),
    ],
)
def test_only_version_4_models_lend_strangers_to_trained_identities(model, basis, tmp_path):
    gallery = nearkin.Gallery.create(tmp_path / "herd", HERE / "fixtures" / model)
    gallery.add(VERSION_1 / "images")
    info = gallery.info()
    assert info["threshold_basis"] == basis
    assert ("cautious guess" in (info["warning"] or "")) == (basis == "guess")


def test_a_version_2_gallery_keeps_its_piles_its_records_and_its_history(tmp_path):
    gallery = nearkin.Gallery.open(shutil.copytree(HERE / "fixtures/gallery-2", tmp_path / "herd"))
    (answer,) = gallery.identify(VERSION_1 / "images/beetle-0001/00.jpg", where={"farms": "north"})
    assert (answer["label"], answer["record"]) == ("Dot", {"farms": ["north", "south"]})
    assert all(each["is_harmless"] for each in gallery.check()["damage"])
    state = gallery._backend.read(lambda view: view.state)
    assert (state.images, state.strangers, state.review, state.bin) == (6, 2, 1, 1)
    undone = [gallery.undo() for _ in range(5)]
    assert [line["kind"] for line in undone] == [
        "upgrade",
        "bin",
        "relabel",
        "describe",
        "calibrate",
    ]
    assert (undone[2]["by"], gallery.labels()) == ("Zoë", {"0": 1, "1": 2, "2": 2, "3": 2})


@pytest.mark.parametrize("name", ["sampled", "vicreg"])
def test_a_stopped_version_4_run_resumes(name, stored):
    run = shutil.copytree(HERE / f"fixtures/version-4/stopped-{name}", stored / "fourth")
    assert nearkin.train(stored / "images", run, log_every=1)["finished"]
    expected = json.loads((HERE / "fixtures/version-4/losses.json").read_text())[name]
    assert losses(run) == pytest.approx(expected, rel=2e-2)


def test_a_version_4_model_keeps_its_rule_for_details():
    metadata = nearkin.load(HERE / "fixtures/version-4/detailed.safetensors").metadata
    rule = Precedent.of(metadata).calibration.detailed.rule
    assert rule == Rule(details=1.531, runner_up=0.201, crowd=0.399, ceiling=2.558)


def test_a_version_4_run_still_tells_its_share_named(tmp_path):
    run = shutil.copytree(HERE / "fixtures/version-4/run", tmp_path / "run")
    share = json.loads((run / "verdict.json").read_text())["naming"]["named_right"]
    assert f"names {share:.0%} of their photos" in nearkin.report(run).read_text("utf-8")
