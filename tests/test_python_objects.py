"""Data sets, modules, loaded models, images and callbacks, as a Python program passes them."""

import subprocess
import sys

import datasets
import numpy as np
import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn
from torchvision import transforms
from torchvision.datasets import ImageFolder

import nearkin
from helpers import TINY, losses, on_ranks
from nearkin import InputError
from nearkin.distributed.ranks import rank

OPTIONS = {**TINY, "steps": 4, "log_every": 1, "holdout": 0.25}
WITH_MODULE = {k: v for k, v in OPTIONS.items() if k not in ("backbone", "weights")}


class Dictionaries(torch.utils.data.Dataset):
    def __init__(self, files):
        self.files = files

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        file = self.files[index]
        return {"photo": np.asarray(Image.open(file)), "label": file.parent.name}


def hugging_face(files):
    rows = {"photo": list(map(str, files)), "label": [file.parent.name for file in files]}
    table = datasets.Dataset.from_dict(rows).cast_column("photo", datasets.Image())
    return table.class_encode_column("label")


FORMS = {
    "ImageFolder": lambda root, files: ImageFolder(root),
    "tensors": lambda root, files: ImageFolder(root, transforms.ToTensor()),
    "Subset": lambda root, files: torch.utils.data.Subset(ImageFolder(root), range(len(files))),
    "dictionaries": lambda root, files: Dictionaries(files),
    "pairs": lambda root, files: [(Image.open(file), file.parent.name) for file in files],
    "Hugging Face": lambda root, files: hugging_face(files),
}


@pytest.fixture(scope="module")
def files(beetles):
    return sorted(beetles.glob("*/*.jpg"))


@pytest.fixture(scope="module")
def folder_run(beetles, tmp_path_factory):
    run = tmp_path_factory.mktemp("folder-run")
    nearkin.train(beetles, run, **OPTIONS)
    return run


@pytest.mark.parametrize("form", FORMS)
def test_a_data_set_gives_what_its_folder_does(form, beetles, files, folder_run, tmp_path):
    data = FORMS[form](beetles, files)
    for stop_after in (2, None):
        nearkin.train(data, tmp_path / "run", **OPTIONS, stop_after=stop_after)
    assert losses(tmp_path / "run") == losses(folder_run)
    model = nearkin.load(folder_run)
    assert nearkin.evaluate(model, data) == nearkin.evaluate(folder_run, beetles)
    assert nearkin.audit(model, data, tmp_path / "audit")["classes"] == 40
    nearkin.embed(model, data, tmp_path / "vectors")
    np.testing.assert_array_equal(np.load(tmp_path / "vectors/embeddings.npy"), model.embed(files))
    found = nearkin.search(model, tmp_path / "vectors", files[7], html=tmp_path / "page.html")
    assert found["queries"][0]["results"][0]["label"] == "beetle-0001"


def test_a_data_set_validates_and_must_be_passed_again(beetles, files, tmp_path):
    options = {**TINY, "steps": 2}
    summary = nearkin.train(
        beetles, tmp_path, **options, validate=Dictionaries(files[:30]), stop_after=1
    )
    assert summary["before"]["queries"] == 30
    with pytest.raises(InputError, match=r"validate was given .* Pass it again"):
        nearkin.train(beetles, tmp_path, **options)
    assert nearkin.train(beetles, tmp_path, validate=Dictionaries(files[:30]))["finished"]


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        ([transforms.ToTensor(), transforms.Normalize(0.5, 0.2)], "Leave out any Normalize"),
        ([transforms.RandomRotation(30)], "random transforms"),
    ],
)
def test_transforms_that_would_mislead_are_refused(transform, message, beetles, trained):
    with pytest.raises(InputError, match=message):
        nearkin.evaluate(trained, ImageFolder(beetles, transforms.Compose(transform)))


class Net(nn.Module):
    """It calls `view`, and has tied weights."""

    def __init__(self, width=8):
        super().__init__()
        self.stem = nn.Conv2d(3, width, 5, stride=4, padding=2)
        self.first = self.second = nn.Conv2d(width, width, 3, stride=2, padding=1)

    def forward(self, images):
        cells = self.second(self.first(self.stem(images).relu()).relu())
        return cells.view(cells.shape[0], -1)


def test_a_module_trains_loads_and_exports(beetles, files, tmp_path):
    module, run = Net(), tmp_path / "run"
    start = module.stem.weight.clone()
    nearkin.train(beetles, run, backbone=module, **WITH_MODULE | {"holdout": 0})
    assert torch.equal(module.stem.weight, start)
    model = nearkin.load(run, backbone=Net())
    assert 0 < (model.module.backbone.stem.weight - start).abs().max() < 0.02
    nearkin.export(model, tmp_path / "model.onnx")
    exported = nearkin.load(tmp_path / "model.onnx")
    assert exported.embed(files[:5]) == pytest.approx(model.embed(files[:5]), abs=1e-3)
    with pytest.raises(InputError, match=r"nearkin.load\(path, backbone=Net"):
        nearkin.load(run)
    with pytest.raises(InputError, match="another module"):
        nearkin.load(run, backbone=Net(width=4))
    again = nearkin.train(beetles, tmp_path / "again", weights=model, steps=1, validate=beetles)
    assert again["before"]["map"] == pytest.approx(nearkin.evaluate(model, beetles)["map"])


@pytest.mark.parametrize("method", ["deepcluster", "vicregl"])
def test_a_module_that_returns_a_map_trains_without_labels(method, beetles, tmp_path):
    module = nn.Sequential(nn.Conv2d(3, 8, 5, stride=4), nn.BatchNorm2d(8), nn.ReLU())
    options = WITH_MODULE | {"method": method, "projector": 16, "small_views": 1, "size": 48}
    assert nearkin.train(beetles, tmp_path, backbone=module, **options)["finished"]


def test_objects_reach_other_processes(beetles, tmp_path):
    def stop_at_two(event):  # a local function, which pickle alone could not send
        if event.kind == "step" and event.step == 2:
            event.stop()

    options = {"backbone": Net(), **WITH_MODULE}
    nearkin.train(beetles, tmp_path / "alone", **options)
    summary = nearkin.train(
        ImageFolder(beetles), tmp_path / "two", **options, callbacks=[stop_at_two], processes=2
    )
    assert (summary["step"], summary["finished"]) == (2, False)
    assert losses(tmp_path / "two") == pytest.approx(losses(tmp_path / "alone")[:2], rel=1e-2)


def test_callbacks_hear_of_a_run_and_tensorboard_has_each_step_once(beetles, folder_run, tmp_path):
    heard = []

    def callback(event):
        heard.append((event.kind, event.step))
        if event.kind == "step" and event.step == 2:
            assert event.metrics["loss"] == losses(folder_run)[1]
            event.stop()

    options = {**OPTIONS, "log_to": "tensorboard", "callbacks": [callback]}
    nearkin.train(beetles, tmp_path, **options)
    assert heard == [
        ("start", 0), ("validation", 0), ("round", 0), ("step", 1), ("step", 2),
        ("validation", 2), ("checkpoint", 2), ("end", 2),
    ]  # fmt: skip
    assert nearkin.train(beetles, tmp_path, **options)["finished"]
    assert losses(tmp_path) == losses(folder_run)
    board = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert [x.value for x in board.Scalars("training/loss")] == pytest.approx(losses(folder_run))
    assert [x.step for x in board.Scalars("validation/map")] == [0, 2, 4]


def test_every_kind_of_image_gives_the_same_vector(trained, beetles, files):
    model, file = nearkin.load(trained), files[9]
    array = np.asarray(Image.open(file))
    forms = [str(file), file.read_bytes(), array, array / 255, Image.open(file)]
    forms.append(transforms.ToTensor()(array.copy()))
    expected = model.embed(file)
    for form in forms:
        assert model.embed(form) == pytest.approx(expected, abs=1e-5)
    assert model.embed(np.stack([array] * 2)) == pytest.approx(expected.repeat(2, 0), abs=1e-5)
    found = nearkin.search(model, beetles, forms, k=1)["queries"]
    assert [query["results"][0]["path"] for query in found] == ["beetle-0001/03.jpg"] * len(forms)


@pytest.mark.parametrize(
    ("call", "argument"),
    [
        (lambda run, data, out: nearkin.train(5, out), "data"),
        (lambda run, data, out: nearkin.train(iter([]), out), "data"),
        (lambda run, data, out: nearkin.train(data, None), "out"),
        (lambda run, data, out: nearkin.train(data, out, config=5), "config"),
        (lambda run, data, out: nearkin.train(data, out, backbone=Net), "backbone"),
        (lambda run, data, out: nearkin.train(data, out, validate=5), "validate"),
        (lambda run, data, out: nearkin.train(data, out, callbacks=print), "callbacks"),
        (lambda run, data, out: nearkin.load(Net()), "model"),
        (lambda run, data, out: nearkin.load(run).embed(5), "images"),
        (lambda run, data, out: nearkin.load(run).embed([None]), r"images\[0\]"),
        (lambda run, data, out: nearkin.evaluate(run, data, gallery=5), "gallery"),
        (lambda run, data, out: nearkin.search(run, data, {"a": 1}), "query"),
        (lambda run, data, out: nearkin.search(run, data, data, k="5"), "k"),
        (lambda run, data, out: nearkin.audit(run, data, out, against=5), "against"),
        (lambda run, data, out: nearkin.embed(run, data, 5), "out"),
        (lambda run, data, out: nearkin.export(None, out / "a.onnx"), "model"),
        (lambda run, data, out: nearkin.compress(5, data, out), "model"),
        (lambda run, data, out: nearkin.cluster(5, out, clusters=2), "vectors"),
        (lambda run, data, out: nearkin.report(None), "run"),
    ],
)
def test_a_wrong_type_is_named(call, argument, trained, beetles, tmp_path):
    with pytest.raises(InputError, match=f"^{argument} must be"):
        call(trained, beetles, tmp_path)


def test_the_users_logging_is_left_alone():
    program = """
import logging, sys
theirs = logging.getLogger("nearkin")
from nearkin.progress import log
log.info("by default")
theirs.setLevel(logging.ERROR)
log.warning("silenced")
theirs.setLevel(logging.NOTSET)
logging.basicConfig(stream=sys.stdout, level=logging.WARNING, format="root: %(message)s")
log.info("below the level")
log.warning("once")
print(theirs.level, theirs.handlers, theirs.propagate)
"""
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (ran.stderr, ran.stdout) == ("by default\n", "root: once\n0 [] True\n")


def cluster_on_one_rank(x):
    return nearkin.KMeans(3, distributed=False).fit(x).labels_.tolist() if rank() == 1 else None


def test_kmeans_can_stay_local_in_a_job():
    x = np.random.default_rng(0).normal(size=(60, 4))
    assert on_ranks(2, cluster_on_one_rank, x)[1] == nearkin.KMeans(3).fit(x).labels_.tolist()
