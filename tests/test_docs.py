import re
import shlex
import shutil
from functools import partial
from pathlib import Path

import pytest

import nearkin
from nearkin.cli import main

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize("page", ["parts.md", "clustering.md", "compression.md"])
def test_the_examples_run(page):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.S)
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
    exec(re.search(r"```python\n(.*?)```", text, re.S)[1], scope := {})
    assert scope["vectors"].shape == (2, 16)


def test_the_example_with_a_data_set_a_module_a_callback_and_tensorboard(
    beetles, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    Path("photos").symlink_to(beetles)
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text("utf-8"), re.S)[
        1
    ]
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
