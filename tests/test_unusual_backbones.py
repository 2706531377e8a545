"""Backbones that break the usual pattern, a cache without the hub, and an older transformers."""

import json
import shutil
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers
from PIL import Image
from torch import nn

import nearkin
from helpers import losses, plan_run, relative_error
from nearkin import InputError
from tiny_backbones import save_transformers_model

FIXTURES = Path(__file__).parent / "fixtures"
IMAGES = FIXTURES / "version-1/images"
FILES = sorted(IMAGES.glob("*/00.jpg"))

SQUARE = {"height": 32, "width": 32}
TOWER = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 8}
TOWER |= {"image_size": 32, "intermediate_size": 16}


def save(folder, model_type, processor, **options):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **options)
    model = transformers.AutoModel.from_config(config).eval()
    for weight in model.parameters():
        weight.data += 0.2 * torch.randn_like(weight)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return model


def photos():
    return [Image.open(file).resize((32, 32)) for file in FILES]


def assert_embeds_as(folder, expected):
    assert relative_error(nearkin.load(folder).embed(photos()), F.normalize(expected)) < 1e-4


def test_a_masked_autoencoder_sees_every_patch_in_its_place(tmp_path):
    processor = transformers.ViTImageProcessor(size=SQUARE)
    model = save(tmp_path, "vit_mae", processor, **TOWER)
    model.config.mask_ratio = 0.0
    pixels = processor(photos(), return_tensors="pt").pixel_values
    output = model(pixels)
    assert_embeds_as(tmp_path, output.last_hidden_state[:, 0])

    embedder = nearkin.load(tmp_path).module
    (tokens,) = embedder.adapter.tokens(embedder.backbone, pixels, 1)
    in_place = output.last_hidden_state[:, 1:].take_along_dim(output.ids_restore[..., None], 1)
    assert relative_error(tokens.patches.flatten(2).mT, in_place) < 1e-4


@pytest.mark.parametrize("model_type", ["mobilevit", "efficientnet"])
def test_colours_are_prepared_as_the_image_processor_does(model_type, tmp_path):
    if model_type == "mobilevit":
        processor = transformers.MobileViTImageProcessor(size=32, crop_size=SQUARE)
        options = {"hidden_sizes": [8] * 3, "neck_hidden_sizes": [8] * 7}
    else:
        processor = transformers.EfficientNetImageProcessor(size=SQUARE, include_top=True)
        options = {"width_coefficient": 0.1, "depth_coefficient": 0.1, "hidden_dim": 128}
    model = save(tmp_path, model_type, processor, **options)
    pixels = processor(photos(), return_tensors="pt").pixel_values
    assert_embeds_as(tmp_path, model(pixels).pooler_output)

    seen = []
    loaded = nearkin.load(tmp_path)
    first = next(m for m in loaded.module.modules() if isinstance(m, nn.Conv2d))
    first.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    loaded.embed(photos())
    assert relative_error(seen[-1][: len(pixels), :, :32, :32], pixels) < 1e-4
    assert plan_run(IMAGES, backbone=tmp_path, holdout=0).setup.embedder.spec.pooling == "backbone"


def test_the_first_patch_of_aimv2_is_no_class_token(tmp_path):
    processor = transformers.CLIPImageProcessor(size=32, crop_size=SQUARE)
    model = save(tmp_path, "aimv2_vision_model", processor, **TOWER, use_head=False)
    output = model(**processor(photos(), return_tensors="pt"))
    assert_embeds_as(tmp_path, output.last_hidden_state.mean(1))


def test_naflex_gets_its_images_as_patches(tmp_path):
    processor = transformers.Siglip2ImageProcessor(patch_size=8, max_num_patches=16)
    tower = {name: value for name, value in TOWER.items() if name != "image_size"}
    model = save(tmp_path, "siglip2_vision_model", processor, **tower, num_patches=16)
    assert_embeds_as(tmp_path, model(**processor(photos(), return_tensors="pt")).pooler_output)


def test_tokens_that_are_not_patches_are_not_read_as_a_map(tmp_path):
    options = TOWER | {"image_size": [32, 32], "num_detection_tokens": 3}
    save(tmp_path, "yolos", transformers.ViTImageProcessor(size=SQUARE), **options)
    with pytest.raises(InputError, match="not in the order of its patches"):
        plan_run(IMAGES, backbone=tmp_path, holdout=0)


def test_a_config_may_write_a_float_as_a_whole_number(tmp_path):
    options = {"embed_dim": 4, "depths": [1], "num_heads": [1], "image_size": 32, "window_size": 2}
    save(tmp_path, "swinv2", transformers.ViTImageProcessor(size=SQUARE), **options)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"mlp_ratio": 4}))
    assert nearkin.load(tmp_path).dim == 4
    (tmp_path / "config.json").write_text(json.dumps(config | {"mlp_ratio": "four"}))
    with pytest.raises(InputError, match=r"config\.json"):
        nearkin.load(tmp_path)


class Faulty(nn.Conv2d):
    def __init__(self, fault):
        super().__init__(3, 8, 3)
        self.fault = fault

    def forward(self, images):
        return self.fault(super().forward(images))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (F.dropout, "different vectors"),
        (lambda maps: maps / maps.std(), "different vectors"),
        (lambda maps: maps[:1], "one vector for each image"),
        (torch.sqrt, "not finite"),
        (lambda maps, mask: maps, "cannot run"),
    ],
)
def test_a_backbone_that_fails_its_trial_is_refused(fault, message, tmp_path):
    with pytest.raises(InputError, match=message):
        nearkin.train(IMAGES, tmp_path / "run", backbone=Faulty(fault), steps=1, holdout=0)
    assert not (tmp_path / "run").exists()


@pytest.fixture
def cached(tmp_path, monkeypatch):
    """The folder of owner/name in the hub's cache, with the hub out of reach."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    repository, commit = tmp_path / "models--owner--name", "0" * 40
    save_transformers_model("dinov2", repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    return repository / "snapshots" / commit


def test_offline_a_cached_model_needs_no_image_processor(cached, messages):
    (cached / "preprocessor_config.json").unlink()
    assert nearkin.load("owner/name").space_id == nearkin.load(cached).space_id
    assert "cache holds no preprocessor_config.json" in messages[0]


def test_offline_the_cached_form_of_the_weights_is_used(cached):
    expected = nearkin.load("owner/name").space_id
    weights = (cached / "model.safetensors").rename(cached / "model-1.safetensors")
    with pytest.raises(InputError, match="out of reach"):
        nearkin.load("owner/name")
    index = {"weight_map": {"layernorm.weight": weights.name}}
    (cached / "model.safetensors.index.json").write_text(json.dumps(index))
    assert nearkin.load("owner/name").space_id == expected


OLDER = FIXTURES / "transformers-5.0"  # runs of version 3, stopped at step 2 of 6; CLIP's with LoRA
WHOLE_RUNS = json.loads((OLDER / "losses.json").read_text())


@pytest.mark.parametrize("kind", WHOLE_RUNS)
def test_runs_from_transformers_5_0_open_and_resume(kind, tmp_path):
    run = shutil.copytree(OLDER / kind, tmp_path / "run")
    for model in (run, run / "checkpoints/step-00000002"):
        assert (
            relative_error(nearkin.load(model).embed(FILES), np.load(OLDER / f"{kind}.npy")) < 1e-4
        )
    assert nearkin.train(IMAGES, run, log_every=1)["finished"]
    assert losses(run) == pytest.approx(WHOLE_RUNS[kind], rel=1e-3)
