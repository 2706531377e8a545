from functools import partial

import pytest
import torch
from pytorch_metric_learning import distances, losses, miners, reducers

import oracles
from helpers import relative_error
from nearkin import CircleLoss, MultiSimilarityLoss, NPairLoss, TripletLoss
from nearkin.seeds import uniform_at

LOSSES = [
    NPairLoss,
    partial(NPairLoss, mining_margin=0.1),
    TripletLoss,
    partial(TripletLoss, None, normalize=True),
    partial(TripletLoss, mining="soft"),
    CircleLoss,
    MultiSimilarityLoss,
    partial(MultiSimilarityLoss, mining_margin=0.1),
]


def batch(ragged=True):
    source = torch.Generator().manual_seed(0)
    labels = torch.arange(32) // 4
    embeddings = torch.randn(8, 12, generator=source)[labels] + torch.randn(
        32, 12, generator=source
    )
    if ragged:
        labels[0], labels[5], labels[6] = 99, -100, -100
    return embeddings.requires_grad_(), labels


def assert_same(ours, theirs, *inputs):
    assert relative_error(ours, theirs) < 1e-5
    gradients = (
        torch.autograd.grad(loss, x)[0] for loss, x in zip((ours, theirs), inputs, strict=True)
    )
    assert relative_error(*gradients) < 1e-4


@pytest.mark.parametrize("create", LOSSES)
def test_matches_a_loop_over_anchors(create):
    loss, (embeddings, labels) = create(), batch()
    wide = embeddings.detach().double().requires_grad_()
    expected = oracles.pair_loss(loss, wide, labels, uniform_at(range(32), 0, 0, "positives"))
    assert_same(loss(embeddings, labels), expected, embeddings, wide)


@pytest.mark.parametrize("name", ["circle", "similarity", "triplet", "soft margin"])
def test_matches_pytorch_metric_learning(name):
    options = {"distance": distances.LpDistance(normalize_embeddings=False)}
    hardest, options["reducer"] = miners.BatchHardMiner(**options), reducers.MeanReducer()
    ours, theirs, miner = {
        "circle": (CircleLoss(), losses.CircleLoss(reducer=reducers.MeanReducer()), None),
        "similarity": (MultiSimilarityLoss(), losses.MultiSimilarityLoss(), None),
        "triplet": (TripletLoss(), losses.TripletMarginLoss(0.3, **options), hardest),
        "soft margin": (
            TripletLoss(None),
            losses.TripletMarginLoss(0, smooth_loss=True, **options),
            hardest,
        ),
    }[name]
    embeddings, labels = batch(ragged=False)
    expected = theirs(embeddings, labels, miner and miner(embeddings, labels))
    assert_same(ours(embeddings, labels), expected, embeddings, embeddings)


@pytest.mark.parametrize("labels", [[0, 1, 2, 3], [7, 7, 7, 7], [-100] * 4, [0], []])
@pytest.mark.parametrize("create", LOSSES)
def test_no_valid_pair_is_a_connected_zero(create, labels):
    embeddings = torch.randn(len(labels), 5, requires_grad=True)
    loss = create()(embeddings, torch.tensor(labels, dtype=torch.long))
    loss.backward()
    assert loss == 0
    assert not embeddings.grad.any()


@pytest.mark.parametrize("create", [*LOSSES, partial(NPairLoss, 1000.0)])
def test_copies_and_zeros_stay_finite(create):
    embeddings = torch.tensor([[1.0, 0], [1, 0], [1, 0], [-1, 0], [0, 0]], requires_grad=True)
    loss = create()(embeddings, torch.tensor([0, 0, 1, 1, 1]))
    loss.backward()
    assert loss.isfinite()
    assert embeddings.grad.isfinite().all()
