"""A method, an image source and a backbone from outside the package, each with one registration."""

import io
import sqlite3
import tomllib
from contextlib import closing
from dataclasses import dataclass
from typing import ClassVar

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import nearkin
from helpers import TINY, last_state, losses
from nearkin.data import readers
from nearkin.data.catalog import Catalog, Record
from nearkin.methods import METHODS
from nearkin.models.backbones import BACKBONES
from nearkin.models.backbones.base import Backbone, Preprocessing
from nearkin.settings.values import POSITIVE, Option
from nearkin.training.method import Method
from nearkin.training.setup import Defaults

OPTIONS = {**TINY, "steps": 30, "lr": 5e-3, "log_every": 1, "holdout": 0}


def has_learned(run):
    curve = losses(run)
    return sum(curve[-5:]) < 0.8 * sum(curve[:5])


@dataclass(frozen=True)
class ClassifierSettings:
    temperature: float


class ClassifierNetwork(nn.Module):
    def __init__(self, embedder, classes):
        super().__init__()
        self.embedder = embedder
        self.classifier = nn.Linear(embedder.dim, classes)

    def forward(self, images):
        return (self.classifier(self.embedder(images)),)


class Classifier(Method):
    options: ClassVar = {"temperature": Option(float, "Divides the logits.", 0.5, POSITIVE)}

    @classmethod
    def defaults(cls, request, situation):
        return Defaults(sampler="balanced")

    @classmethod
    def resolve(cls, request, setup):
        return request.resolve_group(ClassifierSettings)

    def __init__(self, setup, settings):
        super().__init__(setup, settings)
        self.network = ClassifierNetwork(setup.embedder, setup.catalog.num_classes)

    def loss(self, batch, forward):
        (logits,) = forward(self.augmented(batch))
        labels = torch.from_numpy(self.setup.catalog.labels.codes[batch.indices]).long()
        return F.cross_entropy(logits / self.settings.temperature, labels), {}


def test_a_new_method(beetles, tmp_path, monkeypatch, messages):
    monkeypatch.setitem(METHODS, "classifier", Classifier)
    options = {**OPTIONS, "method": "classifier", "temperature": 0.1, "margin": 0.2}
    nearkin.train(beetles, tmp_path / "whole", **options)
    for stop_after in (11, None):
        nearkin.train(beetles, tmp_path / "parts", **options, stop_after=stop_after)
    assert has_learned(tmp_path / "whole")
    assert last_state(tmp_path / "parts") == last_state(tmp_path / "whole")
    config = tomllib.loads((tmp_path / "whole/config.toml").read_text())
    assert (config["temperature"], config["sampler"]) == (0.1, "balanced")
    assert any("does not use --margin" in message for message in messages)


class BlobSource:
    def __init__(self, path):
        self._path = path

    def query(self, statement, *values):
        with closing(sqlite3.connect(self._path)) as database:
            return database.execute(statement, values).fetchall()

    def __len__(self):
        return self.query("select count(*) from photos")[0][0]

    def open(self, index):
        return io.BytesIO(self.query("select jpeg from photos where rowid = ?", index + 1)[0][0])

    def size(self, index):
        return 0


def read_sqlite(data, options, remarks):
    if not str(data).endswith(".sqlite"):
        return None
    source = BlobSource(data)
    rows = source.query("select name, label from photos order by rowid")
    return Catalog.of_source(source, (Record(*row) for row in rows))


def test_a_new_image_source(beetles, tmp_path, monkeypatch):
    monkeypatch.setattr(readers, "READERS", [read_sqlite, *readers.READERS])
    with closing(sqlite3.connect(tmp_path / "photos.sqlite")) as database, database:
        database.execute("create table photos (name, label, jpeg)")
        rows = [(f.name, f.parent.name, f.read_bytes()) for f in sorted(beetles.glob("*/*.jpg"))]
        database.executemany("insert into photos values (?, ?, ?)", rows)
    for name, data in (("folder", beetles), ("database", tmp_path / "photos.sqlite")):
        nearkin.train(data, tmp_path / name, **OPTIONS | {"steps": 4})
    assert losses(tmp_path / "database") == losses(tmp_path / "folder")


class Perceptron(Backbone):
    preprocessing = Preprocessing((0.5,) * 3, (0.25,) * 3, (16, 16), is_size_fixed=True)

    def __init__(self, name):
        self.name = name

    def build(self, size, pretrained):
        width = int(self.name.removeprefix("perceptron:"))
        return nn.Sequential(nn.Flatten(), nn.Linear(3 * size[0] * size[1], width), nn.ReLU())


def test_a_new_backbone(beetles, tmp_path, monkeypatch):
    monkeypatch.setitem(BACKBONES, "perceptron", Perceptron)
    nearkin.train(beetles, tmp_path, **OPTIONS | {"backbone": "perceptron:64", "size": None})
    assert has_learned(tmp_path)
    model = nearkin.load(tmp_path)
    assert (model.size, model.module.spec.std) == ((16, 16), (0.25,) * 3)
    assert model.embed(beetles / "beetle-0000/00.jpg").shape == (1, 16)
    monkeypatch.delitem(BACKBONES, "perceptron")
    with pytest.raises(nearkin.InputError, match="no kind of backbone called perceptron"):
        nearkin.load(tmp_path)
