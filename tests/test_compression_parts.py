"""What `compress` measures and chooses, against naive versions."""

import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from onnx import helper
from onnx.reference import ReferenceEvaluator
from torch import nn

from nearkin.compression.budget import Choice, Cost, best_within, estimate_errors, total_bytes
from nearkin.compression.channels import Link, find_links, remove_channels, widened
from nearkin.compression.compensation import Compensation
from nearkin.compression.layers import choose_layers
from nearkin.compression.moments import input_moments
from nearkin.compression.sensitivity import output_sensitivities
from nearkin.compression.smoothing import smooth_activations
from nearkin.exporting.graph import Graph
from nearkin.exporting.packing import store_integers, stored_bytes


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def correlated(rows, width):
    return torch.randn(rows, width // 4) @ torch.randn(width // 4, width) + torch.randn(rows, width)


@pytest.mark.parametrize("groups", [1, 2])
def test_moments_give_each_channels_mean_square(groups):
    layer = nn.Conv2d(4, 6, 3, stride=2, padding=1, dilation=2, groups=groups, bias=False)
    images = torch.randn(30, 4, 9, 11) + torch.randn(30, 1, 1, 1)
    moments = input_moments(layer, {"": layer}, images.split(8))[""]
    found = Compensation.of(moments, groups).output_squares(layer.weight.detach())
    assert torch.allclose(found, layer(images).square().mean((0, 2, 3)), rtol=0.04)


def test_removed_inputs_are_made_up_for_by_least_squares():
    inputs = correlated(500, 100).double()
    weight = torch.randn(7, 100).double()
    mask = (torch.rand(100) < 0.6).expand(7, -1)
    found = Compensation.of((inputs.T @ inputs)[None], 1, mask).pruned(weight, mask)
    best = torch.linalg.lstsq(inputs[:, mask[0]], inputs @ weight.T).solution.T
    assert torch.allclose(found[:, mask[0]], best)
    assert not found[~mask].any()


@pytest.mark.parametrize("codebooks", [1, 12])
def test_compensated_snapping_beats_the_nearest_centroid(codebooks):
    inputs = correlated(2000, 80)
    weight = torch.randn(12, 80)
    centroids = torch.linspace(-2, 2, 6) * (1 + torch.arange(codebooks)[:, None] / 50)
    found = Compensation.of((inputs.T @ inputs)[None], 1).snapped(weight, centroids, None)
    choices = centroids.expand(12, -1)
    nearest = choices.gather(1, (weight[:, :, None] - choices[:, None]).abs().argmin(2))
    assert (found[:, :, None] == choices[:, None]).any(2).all()
    assert (inputs @ (found - weight).T).norm() < 0.6 * (inputs @ (nearest - weight).T).norm()


def test_pruning_spares_the_channels_that_matter():
    compensation = Compensation.of(torch.eye(8)[None], 1)
    importance = compensation.importance(torch.ones(3, 8), torch.tensor([5.0, 1.0, 0.0]))
    assert importance[0, 0] > importance[1, 0] > importance[2, 0] > 0


def test_sensitivities_are_squared_columns_of_the_jacobian():
    model = nn.Sequential(nn.Linear(3, 4), nn.ReLU(inplace=True), nn.Linear(4, 5))
    inputs = torch.randn(20_000, 3)
    found = output_sensitivities(model, choose_layers(model), inputs.split(5000))
    awake = (model[0](inputs) > 0).float().mean(0)
    assert torch.allclose(found["0"], awake * model[2].weight.square().sum(0), rtol=0.1)
    assert torch.allclose(found["2"], torch.ones(5), rtol=0.1)


def test_estimated_errors_are_those_of_quantising_a_normal_distribution():
    errors = estimate_errors(torch.randn(40, 400), 1, torch.eye(400)[None] / 400, torch.ones(40))
    known = {Choice(0, 0): 0, Choice(4, 0): 0.1175, Choice(3, 0): 0.1902}  # Max, 1960
    assert {choice: errors[choice] / 40 for choice in known} == pytest.approx(known, rel=0.1)


def test_the_budget_is_spent_nearly_as_well_as_by_trying_everything():
    choices = [Choice(2**bits, 0) for bits in (1, 2, 3, 4)]
    layers = {"a": (100, 50.0), "b": (400, 1.0), "c": (300, 9.0), "d": (50, 0.1)}
    costs = {
        name: {c: Cost(size * bits, weight / 4**bits) for bits, c in enumerate(choices, 1)}
        for name, (size, weight) in layers.items()
    }

    def error(chosen):
        return sum(costs[name][choice].error for name, choice in chosen.items())

    every = [dict(zip(layers, c, strict=True)) for c in itertools.product(choices, repeat=4)]
    for limit in (850, 1500, 2200, 3400):
        found = best_within(costs, limit)
        assert total_bytes(costs, found) <= limit
        assert error(found) <= 1.1 * min(error(c) for c in every if total_bytes(costs, c) <= limit)


@pytest.mark.parametrize(
    ("values", "zeros", "bits"),
    [(2, 0, 1), (3, 0, 1.6), (4, 0, 2), (6, 0, 2.67), (16, 0, 4), (17, 0, 8), (16, 0.5, 3),
     (3, 0.75, 1.25), (1, 1, 1)],
)  # fmt: skip
@pytest.mark.parametrize("per_channel", [False, True])
def test_packed_integers_unpack_in_the_reference_runtime(values, zeros, bits, per_channel):
    random = np.random.default_rng(0)
    codebook = random.choice(np.r_[-50:0, 1:50], max(1, values - bool(zeros)), replace=False)
    integers = random.choice(codebook, (37, 301, 3)) * (random.random((37, 301, 3)) >= zeros)
    if per_channel:
        integers += np.arange(37)[:, None, None]
    integers = integers.astype(np.int8)
    empty = helper.make_graph([], "", [], [])
    graph = Graph(helper.make_model(empty, opset_imports=[helper.make_opsetid("", 21)]))
    name = store_integers(graph, "w", integers, 0)
    model = graph.model([graph.add("Identity", [name], "out")])
    assert np.array_equal(ReferenceEvaluator(model).run(None, {})[0], integers)
    if not per_channel:
        size = sum(len(tensor.raw_data) for tensor in model.graph.initializer)
        assert 8 * size / integers.size == pytest.approx(bits, abs=0.05)
        assert size <= stored_bytes(integers.size, values, int((integers == 0).sum())) + 16


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 16, 1)
        self.first = nn.Conv2d(16, 32, 3, padding=1)
        self.norm = nn.BatchNorm2d(32)
        self.second = nn.Conv2d(32, 16, 3, padding=1)

    def forward(self, images):
        stream = self.stem(images)
        return stream + self.second(F.relu(self.norm(self.first(stream))))


def test_removing_channels_that_repeat_others_changes_little():
    model = Block().eval()
    for values in (model.first.weight, model.first.bias):
        values.data[1::2] = values.data[::2]
    model.second.weight.data[:, 1::2] *= 0.3
    images = torch.randn(64, 3, 8, 8)
    before = model(images) - model.stem(images)
    layers = choose_layers(model)
    links = find_links(model, layers, images[:2])
    assert links == [Link("first", ("norm",), "second")]  # the residual sum reads the stem too
    remove_channels(model, links, 0.5, input_moments(model, layers, [images]))
    assert model.second.weight.shape == (16, 16, 3, 3)
    assert (model(images) - model.stem(images) - before).norm() < 0.05 * before.norm()
    wide = Block().eval()
    wide.load_state_dict(widened(model.state_dict(), wide.state_dict()))
    assert torch.allclose(wide(images), model(images), atol=1e-5)


@pytest.mark.parametrize("is_read_twice", [False, True])
def test_smoothing_tames_an_outlier_and_keeps_the_output(is_read_twice):
    class Model(nn.Sequential):
        def forward(self, inputs):
            normed = self[0](inputs)
            return self[1](normed) + is_read_twice * normed

    model = Model(nn.LayerNorm(16), nn.Linear(16, 16))
    model[0].weight.data[3] = 100
    inputs = torch.randn(50, 16)
    before = model(inputs)
    smooth_activations(model, choose_layers(model), inputs)
    assert torch.allclose(model(inputs), before, atol=1e-3)
    assert (model[0](inputs).abs().max() > 100) == is_read_twice
