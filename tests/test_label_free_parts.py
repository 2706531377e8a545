import numpy as np
import pytest
import torch
from sklearn.cluster import DBSCAN
from sklearn.linear_model import Ridge
from sklearn.metrics import adjusted_rand_score, top_k_accuracy_score

import nearkin
import oracles
from helpers import relative_error
from nearkin import InputError
from nearkin.clustering.graph import graph_clusters
from nearkin.clustering.neighbor_graph import nearest_others
from nearkin.clustering.neighborhoods import neighborhood_weights
from nearkin.clustering.pseudo_labels import as_classes, kmeans_labels
from nearkin.data.columns import Category
from nearkin.data.transforms import colours
from nearkin.data.transforms.augment import STRONG_PRESETS, Augmentation
from nearkin.losses.probe import probe_loss
from nearkin.metrics.health import effective_rank
from nearkin.metrics.probe import linear_probe
from nearkin.seeds import generator


def normal(*shapes):
    source = torch.Generator().manual_seed(0)
    return [(0.7 * torch.randn(s, generator=source)).double().requires_grad_() for s in shapes]


def assert_same(found, expected, inputs):
    assert relative_error(found, expected) < 1e-9
    for ours, theirs in zip(
        *(torch.autograd.grad(x, inputs) for x in (found, expected)), strict=True
    ):
        assert relative_error(ours, theirs) < 1e-9


@pytest.fixture
def lightly(monkeypatch):
    monkeypatch.setenv("LIGHTLY_DID_VERSION_CHECK", "True")  # or it asks its server for updates
    from lightly import loss

    return loss


@pytest.mark.parametrize("shape", [(7, 20), (20, 7)])
def test_vicreg(shape, lightly):
    views = normal(shape, shape)
    naive = oracles.vicreg_terms(*views) @ torch.tensor([25.0, 25.0, 2.0]).double()
    for expected in (naive, lightly.VICRegLoss()(*views)):
        assert_same(nearkin.VICRegLoss()(*views), expected, views)


@pytest.mark.parametrize("alpha", [0.0, 0.75])
def test_vicregl_with_a_small_view(alpha):
    views, cells = normal(*[(5, 6)] * 3), normal((5, 3, 2, 4), (5, 3, 2, 4), (5, 1, 2, 4))
    locations = [x.detach() for x in normal((5, 3, 2, 2), (5, 3, 2, 2), (5, 1, 2, 2))]
    found = nearkin.VICRegLLoss(alpha=alpha, matches=(4, 3))(views, cells, locations)
    expected = oracles.vicregl_loss(views, cells, locations, alpha, (4, 3))
    assert_same(found, expected, [*cells, *views[: 3 * bool(alpha)]])


def test_vicregl_against_lightly(lightly):
    """With every match kept and no covariance, which lightly defines in its own way."""
    views, cells = normal((5, 6), (5, 6)), normal((5, 2, 2, 4), (5, 2, 2, 4))
    locations = [x.detach() for x in normal((5, 2, 2, 2), (5, 2, 2, 2))]
    found = nearkin.VICRegLLoss(variance=0, covariance=0, matches=(4, 4))(views, cells, locations)
    theirs = lightly.VICRegLLoss(mu_param=0, nu_param=0, num_matches=(4, 4))
    assert relative_error(found, theirs(list(zip(views, cells, strict=True)), locations)) < 1e-6
    found = nearkin.VICRegLLoss(alpha=1)(views, [], [])
    theirs = lightly.VICRegLLoss(alpha=1.0)(list(zip(views, cells, strict=True)), locations)
    assert relative_error(found, theirs) < 1e-6


def test_vicreg_refuses_one_image_and_survives_half_precision():
    with pytest.raises(InputError, match="batch of 1 has no variance"):
        nearkin.VICRegLoss()(torch.ones(1, 4), torch.ones(1, 4))
    views = [(300 * view).detach().half() for view in normal((9, 8), (9, 8))]
    wide = nearkin.VICRegLoss()(*(view.double() for view in views))
    assert relative_error(nearkin.VICRegLoss()(*views), wide) < 1e-5


@pytest.mark.parametrize("preset", ["photos", "any-rotation"])
def test_locations_follow_the_crop_and_the_flip(preset):
    ramp = (torch.arange(128) + 0.5) * 255 / 128
    source = torch.stack(
        [ramp.expand(128, 128), ramp[:, None].expand(128, 128), ramp * torch.zeros(128, 1)], -1
    )
    geometry = Augmentation(**vars(STRONG_PRESETS[preset]) | {"jitter": 0})
    view = geometry.view(source.byte().expand(16, -1, -1, -1), (35, 21), range(16), 0)
    seen = view.images[:, :2, 3::7, 3::7].permute(0, 2, 3, 1) * 2 - 1  # each colour is a place
    locations = view.locations(5, 3)
    assert (seen - locations.clamp(-1, 1)).abs().max() < 0.02
    assert (locations[:, 0, 0, 0] > locations[:, 0, -1, 0]).any()


def test_colour_changes():
    red = torch.tensor([1.0, 0, 0]).view(1, 3, 1, 1)
    assert colours.turn_hue(red, torch.tensor([1 / 3])).flatten().tolist() == pytest.approx(
        [0, 1, 0], abs=1e-6
    )
    dot = torch.zeros(2, 3, 15, 15).index_fill_(2, torch.tensor([7]), 1)
    blurred = colours.blur(dot, torch.tensor([-1.0, 0.0]))[:, 0, :, 7]
    spreads = (blurred @ (torch.arange(15.0) - 7) ** 2).sqrt()
    assert spreads.tolist() == pytest.approx([0, 1.05], abs=0.01)


@pytest.mark.parametrize("kind", [nearkin.LARS, nearkin.LARC])
def test_layerwise_rates(kind):
    weights = [*normal((3, 4), (4,)), torch.zeros(2, 2).double().requires_grad_()]
    expected, velocities = [w.detach().clone() for w in weights], [0, 0, 0]
    optimizer = kind(weights, lr=0.5, weight_decay=0.1)
    for _ in range(3):
        for n, (weight, w) in enumerate(zip(weights, expected, strict=True)):
            g = weight.grad = w.cos()
            if kind is nearkin.LARC and w.any():
                g = (g + 0.1 * w) * 0.001 * w.norm() / (g.norm() + 0.1 * w.norm() + 1e-8)
            elif kind is nearkin.LARS and w.ndim > 1 and w.any():
                g = (g + 0.1 * w) * 0.001 * w.norm() / (g + 0.1 * w).norm()
            velocities[n] = 0.9 * velocities[n] + g
            w -= 0.5 * velocities[n]
        optimizer.step()
    assert all(relative_error(*pair) < 1e-12 for pair in zip(weights, expected, strict=True))


def test_projector():
    layers = list(nearkin.Projector(5, "8-3", "layer"))
    assert [type(layer).__name__ for layer in layers] == ["Linear", "LayerNorm", "ReLU", "Linear"]
    assert (layers[0].weight.shape, layers[3].weight.shape, layers[3].bias) == (
        (8, 5),
        (3, 8),
        None,
    )
    for spec, norm in (("8-0", "batch"), ("", "batch"), ("8", "group")):
        with pytest.raises(InputError, match="projector"):
            nearkin.Projector(5, spec, norm)


def groups(count, size, noise):
    centers, offsets = (x.detach().float() for x in normal((count, 1, 16), (count, size, 16)))
    return torch.nn.functional.normalize((centers + noise * offsets).flatten(0, 1))


def test_graph_clusters_are_dbscan_on_the_dense_distance():
    points = groups(8, 30, 0.9)
    rows = neighborhood_weights(points, 29, 6).toarray()
    overlaps = np.minimum(rows[:, None], rows).sum(2)
    dense = DBSCAN(0.3, min_samples=4, metric="precomputed").fit(
        (1 - overlaps / (2 - overlaps)).clip(0)
    )
    found, cores = graph_clusters(points, 0.3), dense.core_sample_indices_
    assert found.max() > 3
    assert (found == -1).any()
    assert ((found == -1) == (dense.labels_ == -1)).all()
    assert adjusted_rand_score(found[cores], dense.labels_[cores]) == 1


def test_zero_rows_get_no_label():
    points = groups(3, 10, 0.05).index_fill(0, torch.tensor([4]), 0)
    labels, _ = kmeans_labels(points, 3, 0, torch.device("cpu"))
    assert labels[4] == -1
    assert adjusted_rand_score(np.delete(labels, 4), np.delete(np.arange(30) // 10, 4)) == 1


def test_unlabelled_images_join_known_classes_or_form_new_ones():
    clusters = np.array([0, 0, 0, 0, 1, 1, 1, 2, 2, 3, -1])
    known = np.array([1, 1, 1, -1, 1, -1, -1, 0, -1, -1, -1])
    # Cluster 1 has only a stray of class 1, cluster 2 holds all of class 0, and 3 is one image.
    assert as_classes(clusters, known).tolist() == [1, 1, 1, 1, 1, 2, 2, 0, 0, -1, -1]


def test_the_validation_probe_is_ridge_regression():
    points, labels = (
        groups(12, 10, 1.2),
        Category(np.arange(120, dtype=np.int32) // 10, np.arange(12)),
    )
    fitted = labels.shuffled_places(generator("probe")) % 2 == 0
    ridge = Ridge(0.1 * 60 / 16, fit_intercept=False).fit(
        points[fitted], np.eye(12)[labels.codes[fitted]]
    )
    scores = ridge.predict(points[~fitted])
    expected = {f"top{k}": top_k_accuracy_score(labels.codes[~fitted], scores, k=k) for k in (1, 5)}
    assert linear_probe(points, labels) == pytest.approx(expected)
    assert 0.3 < expected["top1"] < expected["top5"]


def test_health_figures():
    assert effective_rank(torch.cat([torch.eye(6), -torch.eye(6)])) == pytest.approx(6)
    assert effective_rank(torch.ones(9, 6)) == 0
    assert (nearest_others(torch.ones(5, 2), 3) != torch.arange(5)[:, None]).all()


def test_the_probe_counts_only_labelled_images():
    logits = torch.tensor([[3.0, 0, 1], [0, 1, 2], [9, 0, 0]])
    loss, top1, top5 = probe_loss(logits, torch.tensor([0, 0, -1]))
    assert loss == torch.nn.functional.cross_entropy(logits[:2], torch.tensor([0, 0]))
    assert (top1, top5) == (0.5, 1)


@pytest.mark.parametrize("shape", [(5, 3), (3, 5)])
def test_vicreg_has_first_and_second_derivatives(shape):
    source = torch.Generator().manual_seed(0)
    views = [torch.randn(shape, generator=source).double().requires_grad_() for _ in range(2)]
    assert torch.autograd.gradcheck(nearkin.VICRegLoss(), views)
    assert torch.autograd.gradgradcheck(nearkin.VICRegLoss(), views)
