"""Backbones that timm and transformers publish, against those libraries' own outputs."""

import errno
import json
import os
import shutil
import sys
from itertools import chain
from unittest.mock import Mock

import huggingface_hub
import numpy as np
import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
import transformers
from huggingface_hub import errors as hub_errors
from PIL import Image

import nearkin
from helpers import LABEL_FREE, plan_run
from nearkin import InputError
from nearkin.models.backbones import find_backbone
from tiny_backbones import CONFIGS, MEAN, SIDE, STD, save_timm_model, save_transformers_model

QUICK = {"steps": 1, "batch_size": 8, "dim": 16, "holdout": 0, "augment": "photos"}


@pytest.fixture
def files(beetles):
    return sorted(beetles.glob("*/00.jpg"))[:3]


def normalised(files, size, mean=MEAN, std=STD):
    images = [Image.open(file).resize(size[::-1], Image.Resampling.BILINEAR) for file in files]
    pixels = (np.stack(images) / 255 - mean) / std
    return torch.from_numpy(pixels).float().permute(0, 3, 1, 2)


def lowest_cosine(vectors, expected):
    return F.cosine_similarity(torch.as_tensor(vectors), expected.detach().flatten(1)).min()


@pytest.mark.parametrize("size", [None, (48, 24)])
@pytest.mark.parametrize("kind", CONFIGS)
def test_a_transformers_folder_embeds_as_transformers_does(kind, size, files, tmp_path):
    reference = save_transformers_model(kind, tmp_path)
    options = {"interpolate_pos_encoding": True} if kind in ("vit", "clip", "siglip") else {}
    output = reference(normalised(files, size or (SIDE, SIDE)), **options)
    expected = output.last_hidden_state[:, 0] if kind == "vit" else output.pooler_output
    assert lowest_cosine(nearkin.load(tmp_path, size=size).embed(files), expected) > 0.999999


@pytest.mark.parametrize(
    "name", ["facebook/dinov2-small", "google/vit-base-patch16-224", "microsoft/resnet-50"]
)
@pytest.mark.slow
def test_a_model_from_the_hub_embeds_as_transformers_does(name, files):
    try:
        huggingface_hub.hf_hub_download(name, "model.safetensors")
    except hub_errors.LocalEntryNotFoundError:
        pytest.skip("The Hugging Face hub is out of reach")
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    reference = transformers.AutoModel.from_pretrained(name, use_kernels=False).eval()
    model = nearkin.load(name)
    assert model.size == (224, 224)
    with torch.no_grad():
        output = reference(
            normalised(files[:2], model.size, processor.image_mean, processor.image_std)
        )
    expected = output.pooler_output if "resnet" in name else output.last_hidden_state[:, 0]
    assert lowest_cosine(model.embed(files[:2]), expected) > 0.9999


@pytest.mark.parametrize("prefix", ["local-dir:", "timm:local-dir:", ""])
def test_a_timm_folder_embeds_as_timm_does(prefix, files, tmp_path):
    expected = save_timm_model(tmp_path)(normalised(files, (SIDE, SIDE)))
    assert lowest_cosine(nearkin.load(f"{prefix}{tmp_path}").embed(files), expected) > 0.999999


@pytest.mark.usefixtures("pretrained_weights")
def test_a_timm_model_by_its_place_on_the_hub(files):
    by_place = nearkin.load("hf-hub:timm/resnet18.a1_in1k", size=32).embed(files)
    np.testing.assert_allclose(
        by_place, nearkin.load("timm:resnet18.a1_in1k", size=32).embed(files)
    )


def test_the_space_does_not_depend_on_where_the_folder_is(tmp_path):
    save_transformers_model("dinov2", tmp_path / "a")
    copied = shutil.copytree(tmp_path / "a", tmp_path / "b")
    assert nearkin.load(tmp_path / "a").space_id == nearkin.load(copied).space_id


@pytest.mark.parametrize("kind", ["timm", "dinov2", "dinov3", "clip", "siglip", "resnet"])
def test_a_run_resumes_and_opens_without_its_repository(kind, beetles, files, tmp_path):
    source = tmp_path / "source"
    save_timm_model(source) if kind == "timm" else save_transformers_model(kind, source)
    settings = QUICK | {"backbone": source, "steps": 2}
    nearkin.train(beetles, tmp_path / "run", **settings, stop_after=1)
    shutil.rmtree(source)
    assert nearkin.train(beetles, tmp_path / "run", **settings)["finished"]
    alone = shutil.copy(tmp_path / "run/model.safetensors", tmp_path)
    assert nearkin.load(alone).embed(files).shape == (3, 16)


@pytest.mark.parametrize(
    ("method", "kind"), [*zip(LABEL_FREE, ["clip", "vit", "resnet", "dinov3"], strict=True)]
)
def test_methods_without_labels(method, kind, beetles, tmp_path):
    save_transformers_model(kind, tmp_path / "source")
    settings = QUICK | {"backbone": tmp_path / "source", "method": method}
    assert nearkin.train(beetles, tmp_path / "run", **settings)["finished"]


@pytest.mark.parametrize("kind", ["dinov2", "clip"])
@pytest.mark.slow
def test_export(kind, beetles, files, tmp_path):
    save_transformers_model(kind, tmp_path / "source")
    settings = QUICK | {
        "backbone": tmp_path / "source",
        "size": "40x24",
        "mirror": kind == "dinov2",
    }
    nearkin.train(beetles, tmp_path / "run", **settings)
    nearkin.export(tmp_path / "run", tmp_path / "model.onnx")
    exported, original = (nearkin.load(tmp_path / name) for name in ("model.onnx", "run"))
    np.testing.assert_allclose(exported.embed(files), original.embed(files), atol=1e-3)


@pytest.mark.parametrize("kind", ["dinov2-giant", "dinov3", "vit", "clip", "siglip", "resnet"])
def test_layers_are_the_input_and_then_each_block(kind, tmp_path):
    save_transformers_model(kind, tmp_path)
    adapter = find_backbone(str(tmp_path))
    network = adapter.build((SIDE, SIDE), pretrained=False)
    layers = adapter.layers(network)
    assert len(layers) == 1 + 4
    assert sorted(chain(*layers)) == sorted(name for name, _ in network.named_parameters())
    assert not [
        name for layer in layers[1:] for name in layer if "embed" in name or "token" in name
    ]


def test_sizes_follow_the_images_and_fit_the_patches(beetles, tmp_path, messages):
    def planned_size(backbone, **settings):
        return plan_run(
            beetles, backbone=backbone, weights="none", **settings
        ).setup.embedder.spec.size

    assert planned_size("vit_small_patch14_dinov2") == (42, 42)  # the images have 32 pixels
    save_transformers_model("dinov2", tmp_path)
    assert planned_size(tmp_path, size="30x43") == (32, 40)
    assert any("32x40" in message for message in messages)


def test_only_dinov2_works_without_the_extra(tmp_path, monkeypatch):
    for kind in ("dinov2", "vit"):
        save_transformers_model(kind, tmp_path / kind)
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert nearkin.load(tmp_path / "dinov2").dim == 32
    with pytest.raises(InputError, match=r"\.\[transformers\]"):
        nearkin.load(tmp_path / "vit")


@pytest.mark.parametrize("model_type", ["vit", "homemade"])
def test_a_repository_s_code_never_runs(model_type, tmp_path):
    save_transformers_model("vit", tmp_path)
    (tmp_path / "own.py").write_text("raise SystemExit('It ran.')")
    config = json.loads((tmp_path / "config.json").read_text())
    own_code = {"AutoConfig": "own.Config", "AutoModel": "own.Model"}
    config |= {"model_type": model_type, "auto_map": own_code}
    (tmp_path / "config.json").write_text(json.dumps(config))
    if model_type == "vit":
        assert nearkin.load(tmp_path).dim == 32
    else:
        with pytest.raises(InputError, match="never runs code"):
            nearkin.load(tmp_path)


@pytest.mark.parametrize("kind", ["dinov2", "vit"])
def test_missing_weights_are_not_left_random(kind, tmp_path):
    save_transformers_model(kind, tmp_path)
    weights = safetensors.torch.load_file(tmp_path / "model.safetensors")
    del weights["layernorm.weight"]
    safetensors.torch.save_file(weights, tmp_path / "model.safetensors", {"format": "pt"})
    with pytest.raises(InputError, match=r"do not fit|lacks 1 of"):
        nearkin.load(tmp_path)


def refusal(kind, status):
    return kind("No.", response=Mock(status_code=status, headers={}))


@pytest.mark.parametrize("model", ["owner/name", "hf-hub:owner/name", "timm:resnet18.a1_in1k"])
@pytest.mark.parametrize(
    ("error", "message"),
    [
        (OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)), "too full.*HF_HOME"),
        (refusal(hub_errors.GatedRepoError, 403), "is gated.*HF_TOKEN"),
        (refusal(hub_errors.RepositoryNotFoundError, 404), "does not exist"),
        (hub_errors.LocalEntryNotFoundError("Offline."), "out of reach"),
    ],
)
def test_a_failed_download_names_its_cause(model, error, message, monkeypatch):
    def fail(*arguments, **options):
        raise error

    monkeypatch.setattr("huggingface_hub.hf_hub_download", fail)
    monkeypatch.setattr("timm.models._hub.hf_hub_download", fail)
    with pytest.raises(InputError, match=message):
        nearkin.load(model)


@pytest.mark.parametrize("model", ["runs/typo", "old/model.safetensors"])
def test_a_mistyped_path_is_not_looked_for_on_the_hub(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    with pytest.raises(InputError, match="Give a run folder"):
        nearkin.load(model)
