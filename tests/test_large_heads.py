"""What only heads of very many classes use: the C kernels, near negatives and plain SGD."""

import subprocess

import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
from test_head import batch, errors_against_float64

import nearkin
from helpers import TINY, on_ranks, plan_run, relative_error
from nearkin import InputError, MarginSoftmax, NormSoftmax
from nearkin.distributed.ranks import own_rows
from nearkin.kernels import dispatch
from nearkin.kernels.counting import multiply_adds
from nearkin.kernels.native import compiling
from nearkin.kernels.native.softmax import NativeSoftmax
from nearkin.kernels.softmax import NegativeRule
from nearkin.kernels.softmax_choice import choose_softmax
from nearkin.training import heads

needs_c = pytest.mark.skipif(not compiling.can_compile(), reason="It needs Linux and cc")


@pytest.fixture
def in_c(monkeypatch):
    monkeypatch.setenv("NEARKIN_KERNELS", "c")


@needs_c
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("bf16", 5e-2)])
@pytest.mark.parametrize("rate", [1.0, 0.3])
@pytest.mark.parametrize("margin", [nearkin.CosFace, nearkin.ArcFace])
def test_the_c_softmax_matches_float64(margin, rate, precision, tolerance, in_c):
    head = MarginSoftmax(4999, 33, margin(scale=32), sample_rate=rate, precision=precision)
    chosen = choose_softmax(head.centers, NegativeRule(32), torch.float32, is_plain=True)
    assert chosen is NativeSoftmax
    assert errors_against_float64(head, *batch(classes=4999))[0] < tolerance


@needs_c
def test_the_c_softmax_goes_backward_twice(in_c):
    head = MarginSoftmax(301, 33, precision="fp32")
    embeddings, labels = batch()
    loss = head(embeddings, labels)
    first, second = (
        torch.autograd.grad(loss, (embeddings, head.centers), retain_graph=True) for _ in range(2)
    )
    assert all(relative_error(*pair) < 1e-6 for pair in zip(first, second, strict=True))


@needs_c
@pytest.mark.parametrize(
    ("ours", "theirs", "options"),
    [
        (nearkin.RowSGD, torch.optim.SGD, {}),
        (nearkin.RowSGD, torch.optim.SGD, {"momentum": 0.9, "weight_decay": 0.1}),
        (nearkin.RowAdamW, torch.optim.AdamW, {"weight_decay": 0.1}),
    ],
)
def test_the_c_updates_match_pytorch_on_their_rows(ours, theirs, options, in_c):
    start, *gradients = dispatch.samples(torch.device("cpu"), (9, 33), *[(3, 33)] * 4)
    rows = torch.tensor([0, 4, 8])
    table, chosen = start.clone().requires_grad_(), start[rows].requires_grad_()
    optimizers = ours([table], lr=0.1, **options), theirs([chosen], lr=0.1, **options)
    for gradient in gradients:
        table.grad = torch.sparse_coo_tensor(rows[None], gradient, (9, 33), check_invariants=True)
        chosen.grad = gradient.clone()
        for optimizer in optimizers:
            optimizer.step()
    assert relative_error(table, start.index_copy(0, rows, chosen)) < 1e-6


@needs_c
def test_pytorch_takes_over_from_a_broken_compiler(monkeypatch, messages):
    for name, value in {"_C_FROM_VALUES": 0, "_passed": set(), "_failed": set()}.items():
        monkeypatch.setattr(dispatch, name, value)
    compiling.library.cache_clear()
    failure = subprocess.CompletedProcess([], 1, stderr="omp.h is missing")
    monkeypatch.setattr(compiling.subprocess, "run", lambda *_, **__: failure)
    for _ in range(2):
        assert errors_against_float64(MarginSoftmax(301, 33, precision="fp32"), *batch())[0] < 1e-4
    assert len([message for message in messages if "omp.h is missing" in message]) == 1


def family_head(**options):
    """400 classes in 50 families, with ids c, c + 50 … as relatives; and images of some."""
    families, own, noise = dispatch.samples(torch.device("cpu"), (50, 32), (400, 32), (8, 32))
    centers = F.normalize(families.repeat(8, 1) + 0.2 * own)
    head = MarginSoftmax(400, 32, NormSoftmax(10), precision="fp32", **options)
    head.centers.data = centers[head.rows.start : head.rows.stop].clone()
    labels = torch.arange(8) * 51
    return head, centers[labels] + 0.05 * noise, labels


def negative_sums(**options):
    """Of one image over many draws, relative to its target's term. Its loss is log(1 + that)."""
    head, embeddings, labels = family_head(**options)
    mine = slice(own_rows(8).start, own_rows(8).stop)
    for _ in range(50):  # as many images as classes, after which there are cells
        head(embeddings[mine], labels[mine])
    first = slice(own_rows(1).start, own_rows(1).stop)
    return np.expm1([head(embeddings[first], labels[first]).item() for _ in range(200)])


@pytest.mark.parametrize("kernels", ["torch", pytest.param("c", marks=needs_c)])
def test_near_negatives_keep_the_sum_right_and_steady(kernels, monkeypatch):
    monkeypatch.setenv("NEARKIN_KERNELS", kernels)
    full = negative_sums()[0]
    near = negative_sums(sample_rate=0.1, near_negatives=16)
    at_random = negative_sums(sample_rate=0.1) / 0.1
    assert near.mean() == pytest.approx(full, rel=0.05)
    assert near.std() < at_random.std() / 3


def test_unweighed_near_negatives_are_a_softmax_over_the_sample():
    options = {"sample_rate": 0.1, "near_negatives": 16, "weigh_negatives": False}
    head, embeddings, labels = family_head(**options)
    for _ in range(50):
        head(embeddings, labels)
    loss = head(embeddings, labels)
    loss.backward()
    sample = head.centers.grad.coalesce().indices()[0]
    assert len(sample) > 40 + 2 * len(labels)  # more than the drawn classes and the batch's own
    logits = 10 * F.normalize(embeddings) @ F.normalize(head.centers[sample]).T
    expected = F.cross_entropy(logits, torch.searchsorted(sample, labels))
    assert loss.item() == pytest.approx(expected.item(), rel=1e-4)


@pytest.mark.parametrize(("options", "weighs"), [({}, False), ({"near_negatives": 8}, True)])
def test_named_cells_keep_their_weights(options, weighs, beetles, monkeypatch):
    monkeypatch.setattr(heads, "_CHEAP_CLASSES", 5)
    head = plan_run(beetles, **TINY, **options).create_method().head
    assert (head.near is not None, head.weigh_negatives) == (True, weighs)


def test_near_negatives_are_as_good_on_two_ranks():
    first, second = on_ranks(2, near_sums)
    assert (first == second).all()
    assert first.mean() == pytest.approx(negative_sums()[0], rel=0.05)
    assert first.std() < negative_sums(sample_rate=0.1).std() / 0.1 / 3


def near_sums():
    return negative_sums(sample_rate=0.1, near_negatives=16)


def test_near_negatives_need_sampling(beetles):
    with pytest.raises(InputError, match="--near-negatives needs a --sample-rate"):
        plan_run(beetles, **TINY, near_negatives=8)


@pytest.mark.parametrize(
    ("options", "kind"),
    [
        ({}, nearkin.RowSGD),
        ({"head_lr": 0.02}, nearkin.RowAdamW),
        ({"head_optimizer": "same"}, nearkin.RowAdamW),
    ],
)
def test_many_classes_get_plain_sgd_unless_told(options, kind, beetles, monkeypatch):
    monkeypatch.setattr(heads, "_CHEAP_CLASSES", 5)
    optimizer = plan_run(beetles, **TINY, **options).create_method().create_optimizers()[-1]
    assert type(optimizer) is kind
    assert not optimizer.defaults.get("momentum")


@pytest.mark.parametrize(
    ("options", "has_cells"), [({}, True), ({"sample_rate": 1}, False), ({"head_lr": 0.1}, False)]
)
def test_many_sampled_classes_get_near_negatives(options, has_cells, beetles, monkeypatch):
    monkeypatch.setattr(heads, "_CHEAP_CLASSES", 5)
    method = plan_run(beetles, **TINY, **options).create_method()
    assert ("head.near.cells" in method.tables) == has_cells


@pytest.mark.parametrize(("classes", "dim"), [(200_000, 512), (2_000_000, 512), (8_000_000, 128)])
def test_only_a_tiny_network_lowers_the_default_rate(classes, dim):
    resnet = multiply_adds(timm.create_model("resnet18").eval(), torch.zeros(1, 3, 32, 32))
    dense = multiply_adds(torch.nn.Linear(128, 256), torch.zeros(3, 128))
    assert dense == 128 * 256
    assert heads.sample_rate_beside(resnet, classes, dim, 512) == heads.default_sample_rate(classes)
    assert 0 < heads.sample_rate_beside(dense, classes, dim, 64) < 0.01


@pytest.mark.parametrize(("options", "is_lower"), [({}, True), ({"near_negatives": 0}, False)])
def test_a_lower_rate_needs_near_negatives(options, is_lower, beetles, monkeypatch):
    monkeypatch.setattr(heads, "_CHEAP_CLASSES", 5)
    monkeypatch.setattr(heads, "_MOST_HEAD_SHARE", 1e-6)
    rate = plan_run(beetles, **TINY, **options).settings.head.sample_rate
    assert (rate < 0.1) == is_lower
