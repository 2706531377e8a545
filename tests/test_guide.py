"""The guide's and the README's examples run as written, but briefly and with a tiny model."""

import json
import re
import shlex
import shutil
import subprocess
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pytest
from PIL import Image

import nearkin
from helpers import serving
from nearkin.cli import main
from nearkin.data.synthetic import write_beetles
from small_detectors import rectangle_detector, scene
from small_videos import SIDE, SIZE, moving, scenes, write_video

ROOT = Path(__file__).parent.parent
GUIDE = sorted(ROOT.glob("docs/guide/*.md"))
NEW_PHOTO = "beetle-0103/00.jpg"
PRICES = "label,price,stores\nbeetle-0103,1.20,north; south\n"
SHELF = [(x, y, SIDE, SIDE) for x in (8, 88) for y in (8, 72)]


def framed(file):
    """With its greys darkened, which `rectangle_detector` would take for the ground."""
    return Image.open(file).point(lambda level: level * 0.35)


@pytest.fixture
def props(beetles, strays, trained, enrolled):
    """What a page may take for granted: each name, and a function that puts it in place."""
    herd = sorted(strays.glob("*/"))

    def copy_of(source):
        return partial(shutil.copytree if source.is_dir() else shutil.copy, source)

    def folders_of(individuals):
        return lambda name: [shutil.copytree(each, Path(name, each.name)) for each in individuals]

    def table_with(header):
        rows = (f"{file},{file.parent.name}\n" for file in sorted(strays.glob("*/*.jpg")))
        return lambda name: Path(name).write_text(f"{header}\n{''.join(rows)}")

    def flat_folder(name):
        Path(name).mkdir()
        for number, file in enumerate(sorted(beetles.glob("*/*.jpg"))[:96]):
            shutil.copy(file, Path(name, f"{number}.jpg"))

    def products(name):
        for individual in herd[:4]:
            Path(name, individual.name).mkdir(parents=True)
            for file in sorted(individual.iterdir())[:3]:
                scene(SIZE, [(framed(file), SHELF[0])]).save(Path(name, individual.name, file.name))

    def boxes(name):
        for number in range(12):
            shelf.save(f"{number}.png")
        rows = (f"{n}.png,{','.join(map(str, box))}\n" for n in range(12) for box in SHELF)
        Path(name).write_text(f"path,x,y,w,h\n{''.join(rows)}")

    things = [framed(individual / "00.jpg") for individual in herd[:4]]
    shelf = scene(SIZE, zip(things, SHELF, strict=True))
    walks = [moving(t, box[:2], (1, 0), range(1, 17)) for t, box in zip(things, SHELF, strict=True)]
    return {
        "products/": products,
        "boxes.csv": boxes,
        "shelf.jpg": partial(shelf.save, quality=95),
        "yard.mp4": lambda name: write_video(name, scenes(16, *walks)),
        "photos/": copy_of(beetles),
        "test-photos/": folders_of(herd),
        "herd/": folders_of(herd[:12]),
        "last-week/": lambda name: write_beetles(Path(name), range(100, 112), 8, size=32),
        "other-cows/": folders_of(herd[12:]),
        "unlabelled/": flat_folder,
        "photos.csv": table_with("path,label"),
        "products.csv": table_with("picture,sku"),
        "prices.csv": lambda name: Path(name).write_text(PRICES),
        "new.jpg": lambda name: Image.open(strays / NEW_PHOTO).save(name, quality=98),
        "a.jpg": copy_of(strays / "beetle-0100/00.jpg"),
        "b.jpg": copy_of(strays / "beetle-0101/00.jpg"),
        "run/": copy_of(trained),
        "better-run/": copy_of(trained),  # a few steps more could make it worse, and be refused
        "known/": copy_of(enrolled),
        "vectors/": partial(nearkin.embed, trained, strays),
    }


@pytest.fixture
def follow(props, trained, tmp_path, monkeypatch):
    """Do what a page says, in an empty folder. Returns its Python's names, and curl's answers."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(nearkin, "train", partial(train_briefly, nearkin.train, trained))
    monkeypatch.setattr(nearkin, "train_detector", partial(detect_briefly, nearkin.train_detector))

    def follow_page(page):
        blocks = re.findall(r"```(sh|python)\n(.*?)```", page.read_text("utf-8"), re.S)
        assert blocks
        code = "".join(text for _, text in blocks)
        for name, put_in_place in props.items():
            if is_taken_for_granted(name, code):
                put_in_place(name)
        scope = {"curled": []}
        with ExitStack() as servers:
            shell = Shell(servers, scope["curled"])
            for language, text in blocks:
                if language == "python":
                    exec(text, scope)
                else:
                    for line in text.splitlines():
                        shell.run(*shlex.split(line, comments=True))
        return scope

    return follow_page


def is_taken_for_granted(name, code):
    """Whether the code's first mention of a file is not the command that makes it."""
    name = re.escape(name)
    first = re.search(rf"^.*(?<![\w-]){name}.*", code, re.M)
    return first and not re.search(rf'out[ =]"?{name}|gallery add {name}.*--model', first[0])


def train_briefly(train, trained, *arguments, **settings):
    """A network that the example brings is tiny already. Any other gives way to `trained`'s."""
    if "backbone" not in settings:
        tiny = {"backbone": "test_resnet", "size": 32, "weights": trained, "batch_size": 16}
        settings |= {**tiny, "epochs": None, "steps": 4}
    return train(*arguments, **settings)


def detect_briefly(train_detector, data, out):
    """Two steps find nothing, so a detector that needs no training then takes their place."""
    summary = train_detector(data, out, backbone="test_resnet", weights="none", steps=2)
    rectangle_detector(Path(out, "model.onnx"))
    return summary


class Shell:
    BRIEFLY = {  # noqa: RUF012
        "compress": ["--steps=3"],
        "distill": ["--steps=2", "--backbone=test_resnet", "--weights=none", "--size=32"],
    }

    def __init__(self, servers, answers):
        self.servers, self.answers = servers, answers

    def run(self, program, *words):
        if program == "make":  # it runs these very tests
            assert re.search(f"^{words[0]}:", (ROOT / "Makefile").read_text(), re.M)
        elif program == "curl":
            request = [word.replace("http://127.0.0.1:8000/", self.address) for word in words]
            printed = subprocess.check_output(["curl", *request, "--fail", "--noproxy", "*"])
            self.answers.append(json.loads(printed))
        elif (program, words[0]) == ("nearkin", "serve"):
            self.address = self.servers.enter_context(serving(*words[1:]))
        else:
            assert program == "nearkin"
            assert main([*words, *self.BRIEFLY.get(words[0], [])]) == 0, words


# What a page's examples must have given, beyond running without an error.
OUTCOMES = {
    "README.md": lambda made: made["vectors"].shape == (2, 16),
    "start.md": lambda made: made["answer"]["label"] == Path(NEW_PHOTO).parent.name,
    "serving.md": lambda made: (
        made["curled"][0]["label"] == Path(NEW_PHOTO).parent.name
        and made["curled"][1]["record"]["price"] == "1.20"
    ),
    "video.md": lambda made: (
        sorted(path.name for path in Path("named").iterdir()) == ["shelf.jpg", "yard.mp4"]
        and nearkin.inspect("tracks.csv", columns="label=track")["labels"] == len(SHELF)
    ),
    "python.md": lambda made: (
        0 < made["stopped"]["step"] < made["finished"]["step"]
        and made["finished"]["finished"]
        and made["vectors"].shape == (2, 512)
        and any(Path("own/tensorboard").iterdir())
    ),
}


SLOW = dict.fromkeys(["README.md", "shipping.md", "training.md", "video.md"], pytest.mark.slow)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=SLOW.get(page.name, ()))
        for page in (ROOT / "README.md", *GUIDE)
    ],
)
def test_the_examples_run(page, follow):
    made = follow(page)
    if page.name in OUTCOMES:
        assert OUTCOMES[page.name](made)


def test_the_guide_is_read_in_half_an_hour():
    assert sum(len(page.read_text("utf-8").split()) for page in GUIDE) <= 7000
