"""Programs and files that were made with a release work in every later one."""

import inspect
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import nearkin
from helpers import losses
from nearkin.cli import build_parser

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
    for command, parser in build_parser()._subparsers._group_actions[0].choices.items():
        for action in parser._actions:
            choices = action.choices or [
                c for c in (action.metavar or "").split("|") if c.islower()
            ]
            for flag in action.option_strings or [action.metavar]:
                yield from (f"nearkin {command} {flag} {c}".strip() for c in ["", *choices])


def test_the_public_surface_is_pinned():
    pinned, found = (
        set((HERE / "public_surface.txt").read_text().splitlines()),
        set(public_surface()),
    )
    assert pinned - found == set(), "These were public, and programs may rely on them."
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
