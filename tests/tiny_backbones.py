"""Tiny published models with random weights, saved as their libraries save them."""

import json

import timm
import torch
import transformers

MEAN, STD = (0.4, 0.5, 0.6), (0.3, 0.2, 0.25)
SIDE = 32

_VIT = {"hidden_size": 32, "num_hidden_layers": 4, "num_attention_heads": 2}
_PATCHES = {"image_size": SIDE, "patch_size": 8}
_TOWER = {**_VIT, **_PATCHES, "intermediate_size": 48}
_TEXT = {**_VIT, "intermediate_size": 8, "vocab_size": 8, "bos_token_id": 0, "eos_token_id": 1}
_DINOV2 = {**_VIT, **_PATCHES, "image_size": 56}
CONFIGS = {
    "dinov2": ("dinov2", _DINOV2),
    "dinov2-giant": ("dinov2_with_registers", {**_DINOV2, "use_swiglu_ffn": True}),
    "dinov3": ("dinov3_vit", {**_TOWER, "num_register_tokens": 2}),
    "vit": ("vit", _TOWER),
    "clip": ("clip", {"vision_config": _TOWER, "text_config": _TEXT}),
    "siglip": ("siglip", {"vision_config": _TOWER, "text_config": _TEXT}),
    "resnet": ("resnet", {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [2, 2]}),
}


def save_transformers_model(kind, folder):
    """Returns the image encoder. Every weight is random, so that a mix-up of any two shows."""
    torch.manual_seed(0)
    model_type, options = CONFIGS[kind]
    config = transformers.AutoConfig.for_model(model_type, **options)
    model = transformers.AutoModel.from_config(config).eval()
    for weight in model.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    model.save_pretrained(folder)
    processor = {"image_mean": MEAN, "image_std": STD, "size": {"height": SIDE, "width": SIDE}}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return getattr(model, "vision_model", model)


def save_timm_model(folder):
    torch.manual_seed(0)
    arguments = {"depth": 3, "img_size": SIDE}
    model = timm.create_model("test_vit", **arguments).eval()
    model.pretrained_cfg.update(mean=MEAN, std=STD, input_size=(3, SIDE, SIDE))
    timm.models._hub.save_for_hf(model, folder, model_args=arguments, safe_serialization=True)
    model.reset_classifier(0)
    return model
