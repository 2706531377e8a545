import math

import pytest
import torch
from torch import nn

import nearkin
from helpers import relative_error
from nearkin import InputError
from nearkin.compression.equalizing import equalize_channels
from nearkin.compression.layers import compressed_layers
from nearkin.compression.quantization import InputRange
from nearkin.compression.weights import nearest_centroids

IMAGES = torch.randn(16, 4, 8, 8, generator=torch.Generator().manual_seed(1))


def network(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(
        nn.Conv2d(4, 16, 3),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.Conv2d(16, 16, 3, groups=2),
        nn.Conv2d(16, 16, 3, groups=16),
        nn.Flatten(),
        nn.Linear(64, 10),
    ).to(memory_format=torch.channels_last)


def weights(model):
    return [model[n].weight.detach() for n in (0, 3, 4, 6)]


def fit(model, steps=5):
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(steps):
        optimizer.zero_grad()
        (model(IMAGES) - 1).square().mean().backward()
        optimizer.step()


def test_pruning_keeps_the_largest_through_training():
    model, before = network(), weights(network())
    nearkin.prune(model, 0.3)
    for pruned, whole in zip(weights(model), before, strict=True):
        assert (pruned == 0).sum() == math.ceil(0.3 * whole.numel())
        assert whole[pruned == 0].abs().max() <= whole[pruned != 0].abs().min()
    masks = [w == 0 for w in weights(model)]
    fit(model)
    assert all(torch.equal(w == 0, mask) for w, mask in zip(weights(model), masks, strict=True))
    assert [nearkin.cubic_sparsity(s, 10, 0.8) for s in (0, 5, 10, 99)] == pytest.approx(
        [0, 0.7, 0.8, 0.8]
    )


def test_equal_weights_prune_to_the_exact_share():
    layer = nn.Linear(10, 10)
    nn.init.ones_(layer.weight)
    nearkin.prune(layer, 0.25)
    assert layer.weight.sum() == 75


def test_two_in_four(messages):
    model, before = network(), weights(network())
    nearkin.prune(model, pattern="2:4")
    for n in (0, 1, 3):
        pruned, whole = (
            w.movedim(1, -1).reshape(-1, 4).abs() for w in (weights(model)[n], before[n])
        )
        assert torch.equal(pruned != 0, whole >= whole.sort().values[:, 2:3])
    assert messages == ["4 has 1 inputs, not fours, so it is pruned freely."]


def test_nearest_centroids_against_a_full_search():
    rows, centroids = torch.randn(3, 500), torch.randn(3, 7)
    expected = (rows[..., None] - centroids[:, None]).abs().argmin(2)
    assert torch.equal(nearest_centroids(rows, centroids), expected)


@pytest.mark.parametrize("gradients", ["sum", "mean"])
@pytest.mark.parametrize("per_channel", [False, True])
def test_gradients_of_clustered_weights(per_channel, gradients):
    model = nn.Linear(30, 3)
    nearkin.prune(model, 0.4)
    nearkin.cluster_weights(model, 5, per_channel=per_channel, gradients=gradients)
    (layer,), slopes = compressed_layers(model).values(), torch.randn(3, 30)
    (model.weight * slopes).sum().backward()
    assert torch.equal(layer.latent.grad, slopes * (layer.weight != 0))
    centroids = layer.compression.centroids
    for row, values, found in zip(range(3), centroids, centroids.grad, strict=False):
        span = slice(row, row + 1) if per_channel else slice(None)
        members = [slopes[span][layer.weight[span] == value] for value in values[1:]]
        expected = [0, *(getattr(each, gradients)().item() for each in members)]
        assert found.tolist() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("start", ["kmeans++", "linear", "density", "random"])
def test_starts(start):
    model = nn.Linear(100, 20)
    whole = model.weight.detach().clone()
    nearkin.cluster_weights(model, 8, start=start)
    values = model.weight.unique()
    assert len(values) == 8
    if start == "linear":
        assert relative_error(values, torch.linspace(whole.min(), whole.max(), 8)) < 1e-6
    if start == "density":
        assert relative_error(values, whole.quantile(torch.linspace(0.01, 1, 8))) < 1e-6


@pytest.mark.parametrize("mode", ["QAT", "PQAT", "CQAT", "PCQAT"])
def test_what_each_mode_keeps(mode):
    model = network()
    nearkin.prune(model, 0.5)
    nearkin.cluster_weights(model, 6)
    modes = nearkin.quantize(
        model, [IMAGES], preserve_sparsity="P" in mode, preserve_clusters="C" in mode
    )
    assert set(modes.values()) == {mode}
    zeros = [w == 0 for w in weights(model)]
    fit(model, 20)
    for layer in compressed_layers(model).values():
        integers, steps = layer.compression.integers(layer.latent)
        assert torch.equal(integers * steps.view(-1, *[1] * (integers.ndim - 1)), layer.weight)
        assert (len(integers.unique()) <= 6) == ("C" in mode)
    kept = [bool((w[z] == 0).all()) for w, z in zip(weights(model), zeros, strict=True)]
    assert all(kept) == ("P" in mode)
    assert all(map(torch.equal, weights(model.train()), weights(model.eval())))


def test_clusters_from_elsewhere_and_fallbacks(messages):
    model = nn.Sequential(*(nn.Linear(64, 64) for _ in range(4)), nn.Linear(64, 2))
    with torch.no_grad():
        model[0].weight.copy_(torch.randint(1, 9, (64, 64)) / 8)  # clustered, with no zeros
        model[1].weight.copy_(torch.randint(-2, 3, (64, 64)) / 8)
        model[2].weight[::2] = 0  # 2,049 values
    modes = nearkin.quantize(model, [torch.randn(9, 64)])
    assert list(modes.values()) == ["CQAT", "PCQAT", "PQAT", "QAT", "QAT"]
    assert [message.split(":")[0] for message in messages] == [
        f"{name} falls back to {mode}" for name, mode in modes.items() if mode != "PCQAT"
    ]
    assert [len(model[n].weight.unique()) for n in (0, 1)] == [8, 5]


def test_activations_round_to_a_grid_with_an_exact_zero():
    rounding, inputs = InputRange(), torch.tensor([-9.0, 0, 0.304, 9], requires_grad=True)
    rounding.bounds = (-0.553, 1.997)
    (outputs := rounding(inputs)).sum().backward()
    assert outputs.tolist() == pytest.approx([-0.55, 0, 0.3, 2.0], abs=1e-6)
    assert inputs.grad.tolist() == [0, 1, 1, 0]


def compressed(seed):
    model = network(seed)
    nearkin.prune(model, 0.5, skip="3")
    nearkin.cluster_weights(model, 6 + seed, skip="3")
    nearkin.quantize(model, [IMAGES * (1 + seed)], skip=["3"])
    return model.eval()


def test_skipped_layers_and_saved_state():
    model, other, plain = compressed(0), compressed(1), network(2).eval()
    assert torch.equal(model[3].weight, network()[3].weight)
    assert type(model[3]) is nn.Conv2d
    other.load_state_dict(model.state_dict())
    for each in (model, other):
        fit(each)
    assert torch.equal(other(IMAGES), model(IMAGES))
    plain.load_state_dict(nearkin.plain_state_dict(model))
    assert all(map(torch.equal, weights(plain), weights(model)))
    with pytest.raises(InputError, match="No layer to skip is called 9"):
        nearkin.prune(network(), skip="9")


def test_recalibration_restores_what_a_norm_gave():
    model = network().eval()
    before = model[:2](IMAGES)
    with nearkin.recalibrating_norms(model, IMAGES), torch.no_grad():
        model[0].weight.mul_(3)
        model[0].bias.add_(2)
    assert relative_error(model[:2](IMAGES), before) < 1e-4


class SharedOutput(nn.Sequential):
    def forward(self, images):
        return (x := self[0](images)) + self[1](x)


@pytest.mark.parametrize("is_shared", [False, True])
def test_equalizing_changes_no_output(is_shared):
    model = (SharedOutput(*network()[:2]) if is_shared else network()).eval()
    model[0].weight.data[3] *= 5
    nearkin.prune(model)
    before = model(IMAGES)
    equalize_channels(model, IMAGES)
    assert relative_error(model(IMAGES), before) < 1e-5
    sizes = model[0].weight.flatten(1).norm(dim=1)
    assert (sizes.max() > 1.001 * sizes.min()) == is_shared
