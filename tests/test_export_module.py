"""The stand-alone steps, from a user's own module to its ONNX file."""

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

import nearkin


@pytest.fixture
def model():
    torch.manual_seed(0)
    convolving = nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2)
    return nn.Sequential(*convolving, nn.Flatten(), nn.Linear(256, 64), nn.ReLU(), nn.Linear(64, 9))


def error_of(file, model, inputs):
    (found,) = onnxruntime.InferenceSession(file).run(None, {"images": inputs.numpy()})
    expected = model.eval()(inputs).detach().numpy()
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def test_the_file_keeps_zeros_and_clusters_and_the_module_trains_on(model, tmp_path):
    images, file = torch.rand(64, 3, 10, 10), tmp_path / "small.onnx"
    float_bytes = 4 * sum(each.numel() for each in model.parameters())
    nearkin.prune(model, 0.5, skip="7")
    nearkin.cluster_weights(model, 8)
    nearkin.quantize(model, [images], weight_bits=7, skip="7")
    written = nearkin.export_module(model, images, file)

    assert [layer["name"] for layer in written["layers"]] == ["0", "5"]
    assert all(layer["values"] <= 8 and layer["zeros"] >= 0.5 for layer in written["layers"])
    assert written["bytes"] == file.stat().st_size < float_bytes / 3
    assert model.training
    assert written["error"] == pytest.approx(error_of(file, model, images), abs=1e-4)
    assert error_of(file, model, torch.rand(5, 3, 10, 10)) < 0.03
    model(images).sum().backward()
    assert model[0].parametrizations.weight[0].centroids.grad.any()


def test_one_layer_and_one_input_are_enough(tmp_path):
    torch.manual_seed(0)
    layer, rows = nn.Linear(32, 8), torch.randn(50, 32)
    nearkin.quantize(layer, [rows], preserve_sparsity=False, preserve_clusters=False, weight_bits=7)
    nearkin.export_module(layer, rows[:1], file := tmp_path / "layer.onnx")
    assert error_of(file, layer, rows) < 0.01


@pytest.mark.parametrize(
    ("inputs", "out", "message"),
    [
        (torch.rand(2, 3, 10, 10), "model.pt", "must name an .onnx file"),
        ([torch.rand(2, 3, 10, 10)], "model.onnx", "one tensor"),
        (torch.rand(0, 3, 10, 10), "model.onnx", "one tensor"),
    ],
)
def test_bad_arguments_write_nothing(model, inputs, out, message, tmp_path):
    with pytest.raises(nearkin.InputError, match=message):
        nearkin.export_module(model, inputs, tmp_path / out)
    assert not list(tmp_path.iterdir())
