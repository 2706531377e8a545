"""What --tune and --layer-decay let learn, and the necks that are solved for."""

import shutil

import numpy as np
import pytest
import safetensors.torch
import scipy.linalg
import timm
import torch
import torch.nn.functional as F

import nearkin
from helpers import last_state, losses, plan_run, relative_error, training_lines
from nearkin import InputError
from nearkin.models.backbones import find_backbone
from nearkin.models.embedder import Embedder
from nearkin.models.spec import ModelSpec
from nearkin.models.tuning import add_lora, merge_lora
from nearkin.models.whitening import fit_neck
from nearkin.training.neck_samples import class_deviations, neighbor_deviations
from tiny_backbones import MEAN, STD, save_transformers_model


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    for kind in ("dinov2", "resnet", "siglip"):
        save_transformers_model(kind, folder / kind)
    return folder


@pytest.fixture
def settings(sources):
    quick = {"steps": 3, "batch_size": 8, "dim": 16, "holdout": 0, "log_every": 1}
    return {"backbone": sources / "dinov2", "augment": "photos", "precision": "fp32", **quick}


def changes(run, source):
    """How far each tensor of the backbone has moved."""
    before, after = (nearkin.load(model).module.backbone.state_dict() for model in (source, run))
    assert before.keys() == after.keys()
    return {name: (after[name] - before[name]).double() for name in before}


@pytest.mark.parametrize(
    ("kind", "learning"),
    [("dinov2", ("blocks.2", "blocks.3", "norm")), ("resnet", ("encoder.stages.1",))],
)
def test_only_the_last_blocks_change(kind, learning, settings, sources, beetles, tmp_path):
    nearkin.train(beetles, tmp_path, **settings | {"backbone": sources / kind}, tune="last-2")
    for name, change in changes(tmp_path, sources / kind).items():
        assert change.any() == name.startswith(learning), name


def test_lora_is_saved_as_a_plain_model_with_low_rank_changes(settings, beetles, tmp_path):
    nearkin.train(beetles, tmp_path, **settings, tune="lora", lora_rank=2)
    for name, change in changes(tmp_path, settings["backbone"]).items():
        is_dense = name.startswith("blocks") and change.ndim == 2
        assert change.any() == is_dense, name
        assert not is_dense or torch.linalg.matrix_rank(change, rtol=1e-3) == 2


@pytest.mark.parametrize("kind", ["dinov2", "resnet", "siglip"])
def test_merging_lora_changes_no_embedding(kind, sources, beetles):
    embedder = plan_run(beetles, backbone=sources / kind, tune="lora").setup.embedder.eval()
    images = torch.rand(4, 3, 32, 32)
    before = embedder(images)
    for weight in embedder.backbone.parameters():
        weight.data += 0.05 * weight.requires_grad * torch.randn_like(weight)
    assert relative_error(embedder(images), before) > 0.01
    assert relative_error(merge_lora(embedder)(images), embedder(images)) < 1e-4


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("beit_base_patch16_224", {"depth": 1, "num_heads": 2}),
        ("eva02_tiny_patch14_224", {"depth": 1, "num_heads": 2, "patch_size": 16}),
        ("swinv2_tiny_window8_256", {"depths": (1,), "num_heads": (2,)}),
    ],
)
def test_lora_trains_layers_whose_weight_is_read_directly(name, options):
    network = timm.create_model(name, img_size=32, embed_dim=16, num_classes=0, **options)
    for weight in network.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    spec = ModelSpec("module:Own", (32, 32), "stretch", MEAN, STD)
    embedder = Embedder(spec, adapter=find_backbone(spec.backbone, network))
    add_lora(embedder, 2)
    images = torch.rand(2, 3, 32, 32)
    embedder(images)[:, 0].sum().backward()
    updates = {name: weight for name, weight in embedder.named_parameters() if "lora_B" in name}
    assert any("qkv" in name for name in updates)
    assert [name for name, weight in updates.items() if weight.grad is None] == []
    for weight in updates.values():
        weight.data.normal_(std=0.3)
    assert relative_error(merge_lora(embedder)(images), embedder(images)) < 1e-4


@pytest.mark.parametrize(
    "options",
    [
        {"tune": "lora"},
        {"tune": "last-1"},
        {"tune": "lora", "method": "vicreg", "projector": "8-8"},
    ],
    ids=str,
)
def test_checkpoints_share_frozen_weights_and_stay_whole(options, settings, beetles, tmp_path):
    settings |= options | {"checkpoint_every": 1}
    nearkin.train(beetles, tmp_path / "whole", **settings)
    nearkin.train(beetles, tmp_path / "run", **settings, stop_after=2)
    nearkin.train(beetles, tmp_path / "run", **settings)
    assert last_state(tmp_path / "run") == last_state(tmp_path / "whole")

    earlier, last = sorted((tmp_path / "run/checkpoints").iterdir())
    assert (earlier / "frozen.safetensors").samefile(last / "frozen.safetensors")
    for file in set(last.glob("*.safetensors")) - {last / "frozen.safetensors"}:
        assert not [name for name in safetensors.torch.load_file(file) if "patch_embed" in name]
    alone = shutil.copytree(last, tmp_path / "alone")
    assert nearkin.load(alone).space_id == nearkin.load(tmp_path / "run").space_id


def test_layer_decay_scales_each_block_s_step(settings, beetles, tmp_path):
    settings |= {"steps": 1, "optimizer": "sgd", "lr": 0.1, "warmup": 0}
    for decay in (1, 0.5):
        nearkin.train(beetles, tmp_path / str(decay), **settings, layer_decay=decay)
    full, decayed = (changes(tmp_path / name, settings["backbone"]) for name in ("1", "0.5"))
    shares = {"blocks.3.mlp.fc1.weight": 1, "blocks.1.norm1.bias": 0.25, "pos_embed": 0.0625}
    for name, share in shares.items():
        assert relative_error(decayed[name], share * full[name]) < 0.01


@pytest.mark.parametrize("tune", ["lora", "neck"])
def test_two_processes_agree_with_one(tune, settings, sources, beetles, tmp_path):
    settings |= {"backbone": sources / "siglip", "tune": tune}
    for processes in (1, 2):
        nearkin.train(beetles, tmp_path / str(processes), **settings, processes=processes)
    assert losses(tmp_path / "2") == pytest.approx(losses(tmp_path / "1"), rel=1e-3)


@pytest.mark.parametrize("method", ["supervised", "vicreg"])
def test_tuning_the_neck_embeds_each_image_once(
    method, settings, beetles, tmp_path, monkeypatch, messages
):
    counts = []
    pooled = Embedder._pooled
    monkeypatch.setattr(Embedder, "_pooled", lambda m, x: counts.append(len(x)) or pooled(m, x))
    settings |= {"holdout": 0.25, "tune": "neck", "method": method, "keep": "last"}
    summary = nearkin.train(beetles, tmp_path, **settings)
    assert sum(counts) == 240 + 21  # 4 images try the backbone, 16 time it, and one checks for NaN
    assert summary["after"]["map"] != summary["before"]["map"]
    assert any("does not use" in message and "--steps" in message for message in messages)
    assert not any("steps of batch" in message for message in messages)
    assert [line["epoch"] for line in training_lines(tmp_path)] == [1]
    assert not any(change.any() for change in changes(tmp_path, settings["backbone"]).values())
    assert nearkin.train(beetles, tmp_path, **settings)["finished"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tune": "last-5"}, "has 4 blocks"),
        ({"tune": "last-0"}, "last-N such as"),
        ({"tune": "neck", "neck": "bn", "dim": None}, "--neck linear"),
    ],
)
def test_impossible_tuning_is_refused(options, message, settings, beetles):
    with pytest.raises(InputError, match=message):
        plan_run(beetles, **settings | options)


def test_a_solved_neck_is_that_of_the_trained_backbone(settings, beetles, tmp_path):
    nearkin.train(beetles, tmp_path / "trained", **settings, lr=0.01)
    nearkin.train(beetles, tmp_path / "solved", **settings, lr=0.01, solve_neck=True)
    nearkin.train(beetles, tmp_path / "later", weights=tmp_path / "trained", tune="neck", holdout=0)
    files = sorted(beetles.glob("*/00.jpg"))
    trained, solved, later = (
        nearkin.load(tmp_path / run).embed(files) for run in ("trained", "solved", "later")
    )
    assert relative_error(solved, later) < 1e-3
    assert relative_error(solved, trained) > 0.01
    checkpoint = next((tmp_path / "solved/checkpoints").iterdir())
    assert nearkin.load(checkpoint).space_id == nearkin.load(tmp_path / "solved").space_id


def test_a_mirroring_model_joins_both_views(settings, beetles, tmp_path):
    images = torch.rand(3, 3, 32, 32)
    models = []
    for mirror in (False, True):
        nearkin.train(beetles, tmp_path / str(mirror), **settings, mirror=mirror)
        models.append(nearkin.load(tmp_path / str(mirror)).module)
    plain, mirroring = models
    first, second = (plain.project(plain.features(view)) for view in (images, images.flip(3)))
    signs = torch.tensor([1] * 12 + [-1] * 4)
    assert relative_error(mirroring(images), F.normalize(first + signs * second)) < 1e-4


def bare_neck(width, dim):
    return torch.nn.Sequential(
        torch.nn.BatchNorm1d(width), torch.nn.Linear(width, dim, False)
    ).eval()


def test_the_within_class_neck_gives_mahalanobis_products():
    random = np.random.default_rng(0)
    labels = np.repeat(np.arange(20), 5)
    rows = random.normal(size=(20, 6))[labels] + random.normal(size=(100, 6)) @ random.normal(
        size=(6, 6)
    )
    within = np.mean([np.cov(rows[labels == label].T, bias=True) for label in range(20)], axis=0)
    centered = rows - rows.mean(0)
    expected = (
        centered @ scipy.linalg.inv(within + 0.5 * np.trace(within) / 6 * np.eye(6)) @ centered.T
    )

    features = torch.from_numpy(rows).float()
    neck = bare_neck(6, 6)
    fit_neck(neck, features, 0, deviations=class_deviations(features, labels), shrinkage=0.5)
    products = neck(features) @ neck(features).T
    assert relative_error(products / products.trace(), expected / expected.trace()) < 1e-4


def test_neighbor_deviations_match_a_loop():
    features = torch.randn(40, 5, generator=torch.Generator().manual_seed(0))
    cosines = F.cosine_similarity(features[:, None], features, dim=2)
    nearest = cosines.argsort(descending=True)[:, 1:11].tolist()
    mutual = [[other for other in nearest[row] if row in nearest[other]] for row in range(40)]
    expected = [features[row] - features[rows].mean(0) for row, rows in enumerate(mutual) if rows]
    assert relative_error(neighbor_deviations(features, features), torch.stack(expected)) < 1e-5


@pytest.mark.parametrize("has_labels", [False, True])
def test_new_images_still_match_after_a_fit_to_fewer_images_than_features(has_labels):
    torch.manual_seed(0)
    labels = np.repeat(np.arange(10), 6)
    features = torch.randn(10, 400)[labels] + torch.randn(60, 400)  # matches have cosine 0.5
    fitted, new = features[::2], features[1::2].view(10, 3, 400)
    neck = bare_neck(400, 400)
    fit_neck(
        neck, fitted, 0, deviations=class_deviations(fitted, labels[::2]) if has_labels else None
    )
    assert F.cosine_similarity(neck(new[:, 0]), neck(new[:, 1])).mean() > 0.25
