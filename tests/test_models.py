import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from PIL import Image
from safetensors import safe_open

import nearkin
from helpers import TINY, relative_error
from nearkin import InputError
from nearkin.kernels import products
from nearkin.kernels.attention import QuickAttention
from nearkin.models.backbones import find_backbone
from nearkin.models.embedder import Embedder
from nearkin.models.spec import ModelSpec
from nearkin.models.whitening import fit_neck, whitening


@pytest.mark.parametrize(
    ("backbone", "options"),
    [
        ("test_vit", {"size": "32x48"}),
        ("test_vit", {"pooling": "avg"}),
        ("test_convnext", {}),
        ("test_efficientnet", {"pooling": "gem", "last_stride": 1}),
        ("mobilenetv3_small_050", {"dim": 2000}),
        ("swin_tiny_patch4_window7_224", {"size": 64}),
    ],
)
def test_any_backbone_trains_saves_and_loads(backbone, options, beetles, tmp_path):
    settings = {**TINY, "backbone": backbone, "batch_size": 4, **options}
    nearkin.train(beetles / "beetles.csv", tmp_path, **settings, steps=1)
    vectors = nearkin.load(tmp_path).embed(sorted(beetles.glob("*/00.jpg"))[:3])
    assert vectors.shape == (3, settings["dim"])
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-5)


@pytest.mark.parametrize("backbone", ["resnet18", "test_resnet"])
def test_last_stride_and_bnneck(backbone):
    spec = ModelSpec(backbone, (64, 32), "stretch", (0,) * 3, (1,) * 3, "gem", 1, 1, "bn")
    embedder = Embedder(spec)
    assert embedder.backbone.forward_features(torch.zeros(1, 3, 64, 32)).shape[2:] == (4, 2)
    assert [p.requires_grad for p in embedder.neck.parameters()] == [True, False]


@pytest.mark.parametrize("name", ["test_resnet", "test_vit"])
def test_a_backbone_lists_each_parameter_once_from_the_input_on(name):
    adapter = find_backbone(name)
    network = adapter.build((32, 32), pretrained=False)
    layers = adapter.layers(network)
    names = [name for name, _ in network.named_parameters()]
    assert sorted(name for layer in layers for name in layer) == sorted(names)
    assert len(layers) > 3
    assert names[0] in layers[0]
    assert names[-1] in layers[-1]


def test_gem_lies_between_the_mean_and_the_maximum():
    cells = torch.rand(2, 3, 4, 5) + 0.5
    torch.testing.assert_close(nearkin.GeM(1)(cells), cells.mean((2, 3)))
    torch.testing.assert_close(nearkin.GeM()(cells), cells.pow(3).mean((2, 3)).pow(1 / 3))
    assert relative_error(nearkin.GeM(150)(cells), cells.amax((2, 3))) < 0.03


@pytest.mark.parametrize("count", [5, 500], ids=["singular", "full rank"])
@pytest.mark.parametrize("dim", [8, 60])
def test_the_starting_projection_is_stable(count, dim):
    torch.manual_seed(0)
    features = torch.randn(count, 40, dtype=torch.float64)
    nudged = features + 1e-6 * torch.randn_like(features)
    assert relative_error(whitening(nudged, dim, 0), whitening(features, dim, 0)) < 1e-4


@pytest.mark.parametrize("standardise", [False, True])
def test_a_fitted_neck_half_whitens(standardise):
    torch.manual_seed(0)
    features = torch.randn(4000, 6) @ torch.randn(6, 6) * torch.arange(1, 7) + 5
    neck = torch.nn.Sequential(torch.nn.BatchNorm1d(6), torch.nn.Linear(6, 6, bias=False)).eval()
    fit_neck(neck, features, 0, standardise=standardise)
    scaled = features / (features.std(0) if standardise else features.var(0).mean().sqrt())
    before, after = (torch.linalg.eigvalsh(x.T.cov()) for x in (scaled, neck(features)))
    expected = before / (before + 0.01).sqrt()
    assert relative_error(after / after.sum(), expected / expected.sum()) < 1e-3


def test_paths_and_pil_images_give_the_same_vectors(trained, beetles):
    model, files = nearkin.load(trained / "model.safetensors"), sorted(beetles.glob("*/00.jpg"))
    vectors = model.embed(files)
    assert vectors.dtype == np.float32
    np.testing.assert_array_equal(model.embed(map(Image.open, files)), vectors)
    np.testing.assert_allclose(model.embed(str(files[3])), vectors[3:4], atol=1e-5)
    assert model.embed([]).shape == (0, 16)


@pytest.mark.usefixtures("pretrained_weights")
def test_a_pretrained_backbone_as_it_is(beetles):
    model = nearkin.load("timm:resnet18.a1_in1k", size=32, device="cpu")
    backbone = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(32, crop_pct=1.0)
    image = Image.open(beetles / "beetle-0000" / "00.jpg")
    expected = torch.nn.functional.normalize(backbone(transform(image)[None]))
    assert relative_error(model.embed([image]), expected) < 1e-4


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": "pt"}, "not written by nearkin"),
        ({"format_version": "99"}, "Upgrade"),
        ({"spec": "{"}, "damaged"),
        (None, "damaged"),
    ],
)
def test_bad_model_files_are_named_as_such(change, message, trained, tmp_path):
    source, path = trained / "model.safetensors", tmp_path / "m.safetensors"
    with safe_open(source, "pt") as file:
        metadata = file.metadata()
    safetensors.torch.save_file(
        safetensors.torch.load_file(source), path, metadata | (change or {})
    )
    if change is None:
        path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match=message):
        nearkin.load(path)


def test_quick_dense_layers_give_a_transformers_own_output(monkeypatch):
    if not products._onednn_works():
        pytest.skip("this PyTorch has no oneDNN product")
    calls = []
    onednn = products._onednn_products
    monkeypatch.setattr(products, "_onednn_is_faster", lambda: True)
    monkeypatch.setattr(products, "_LEAST_ONEDNN_WORK", 1)
    monkeypatch.setattr(products, "_onednn_products", lambda *a: calls.append(a) or onednn(*a))
    network, images = timm.create_model("test_vit", img_size=32).eval(), torch.rand(3, 3, 32, 32)
    expected = network(images).detach()
    with products.quick_dense_layers(images.device):
        network(images).sum().backward()  # the private operator has no gradient
        assert not calls
        with torch.no_grad():
            assert relative_error(network(images), expected) < 1e-5
    assert calls


@pytest.mark.parametrize("tokens", [9, 130])
@pytest.mark.parametrize("options", [{"attn_mask": None}, {"is_causal": True}, {"scale": 0.1}])
def test_quick_attention_and_its_gradient_match_float64(tokens, options):
    inputs = torch.randn(3, 2, 2, tokens, 8).bfloat16().requires_grad_()
    exact = inputs.detach().double().requires_grad_()
    expected = torch.nn.functional.scaled_dot_product_attention(*exact, **options)
    with torch.autocast("cpu"), QuickAttention():
        found = torch.nn.functional.scaled_dot_product_attention(*inputs, **options)
    for each in (expected, found):
        each.square().sum().backward()
    assert relative_error(found.double(), expected) < 0.03
    assert relative_error(inputs.grad.double(), exact.grad) < 0.03
