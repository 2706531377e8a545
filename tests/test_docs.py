import json
import re
import shlex
import shutil
import subprocess
from functools import partial
from pathlib import Path

import pytest

import nearkin
from helpers import serving
from nearkin.cli import main

ROOT = Path(__file__).parent.parent


def examples_in(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)


@pytest.mark.parametrize("page", ["parts.md", "clustering.md", "compression.md"])
def test_the_examples_run(page):
    examples = examples_in(f"docs/{page}", "python")
    assert examples
    for example in examples:
        if "onnxruntime" not in example:  # test_onnx.py runs that one, with a model
            exec(example, {})


def test_the_readme_works_as_written(beetles, trained, tmp_path, monkeypatch):
    """Only the length and the starting model are changed."""
    monkeypatch.chdir(tmp_path)
    for name in ("photos", "test-photos"):
        Path(name).symlink_to(beetles)
    for name in ("query.jpg", "a.jpg", "b.jpg"):
        Path(name).symlink_to(beetles / "beetle-0000/00.jpg")
    text = (ROOT / "README.md").read_text("utf-8")
    quick = {"train": ["--steps=3", f"--weights={trained}"], "compress": ["--steps=3"]}
    commands = [
        shlex.split(line, True)[1:]
        for line in text.splitlines()
        if line.startswith("nearkin ") and "/" in line
    ]
    assert len(commands) >= 7
    for command in commands:
        assert main([*command, *quick.get(command[0], [])]) == 0, command
    monkeypatch.setattr(nearkin, "train", partial(nearkin.train, weights=trained))
    shutil.rmtree("run")
    exec(examples_in("README.md", "python")[0], scope := {})
    assert scope["vectors"].shape == (2, 16)


def test_the_tutorial_goes_from_photos_to_a_served_answer(
    beetles, strays, trained, tmp_path, monkeypatch
):
    """Only the length, the starting model and the port are changed."""
    monkeypatch.chdir(tmp_path)
    photo = strays / "beetle-0103/00.jpg"
    for name, target in {"photos": beetles, "herd": strays, "new.jpg": photo}.items():
        Path(name).symlink_to(target)
    lines = "".join(examples_in("docs/tutorial.md", "sh")).splitlines()
    *commands, serve, curl = map(shlex.split, lines)
    for _, *command in commands:
        quick = ["--steps=3", f"--weights={trained}"] if command[0] == "train" else []
        assert main([*command, *quick]) == 0, command
    exec(examples_in("docs/tutorial.md", "python")[0], scope := {})
    assert scope["answer"]["label"] == "beetle-0103"
    with serving(*serve[2:]) as address:
        request = [word.replace("http://127.0.0.1:8000/", address) for word in curl]
        answer = json.loads(subprocess.check_output([*request, "--noproxy", "*"]))
    assert answer["label"] == "beetle-0103"

    rows = []
    exec(examples_in("docs/scaling.md", "python")[0], {"upload": rows.extend})
    assert sorted(row["id"] for row in rows) == list(range(96))


def test_the_example_with_a_data_set_a_module_a_callback_and_tensorboard(
    beetles, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    Path("photos").symlink_to(beetles)
    example = examples_in("docs/python.md", "python")[0]
    assert len(example.splitlines()) < 25
    exec(example, scope := {})
    assert 0 < scope["stopped"]["step"] < scope["finished"]["step"]
    assert scope["finished"]["finished"]
    assert scope["vectors"].shape == (2, 512)
    assert any(Path("run/tensorboard").iterdir())


def test_the_api_pages_have_every_public_name():
    text = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/api/*.md"))
    assert sorted(re.findall(r"^::: nearkin\.(\w+)", text, re.M)) == sorted(nearkin.__all__)


@pytest.mark.parametrize(
    "page", [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")], ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
