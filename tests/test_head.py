import copy

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from pytorch_metric_learning import losses as reference

import nearkin
import oracles
from helpers import relative_error
from nearkin import AdaFace, ArcFace, CircleSoftmax, CosFace, InputError, MarginSoftmax, NormSoftmax
from nearkin.distributed.ranks import share
from nearkin.kernels import memory, products, tiles
from nearkin.losses.class_sampling import draw_classes, draw_count, draw_feature_mask

MARGINS = [NormSoftmax, CosFace, ArcFace, CircleSoftmax, AdaFace]
OPTIONS = [
    {},
    {"sample_rate": 0.3},
    {"label_smoothing": 0.1, "sample_rate": 0.5},
    {"sub_centers": 3},
    {"filter_above": 0.1, "label_smoothing": 0.1},
    {"sampled_features": 20, "sub_centers": 2, "sample_rate": 0.4, "filter_above": 0.4},
]


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    """So that small heads span several tiles, the last one ragged."""
    monkeypatch.setattr(tiles, "_CPU_TILE_VALUES", 1)


def batch(size=37, dim=33, classes=301, seed=0):
    source = torch.Generator().manual_seed(seed)
    embeddings = 3 * torch.randn(size, dim, generator=source)
    labels = torch.randint(classes, (size,), generator=source)
    labels[1], labels[2] = -100, labels[3]
    return embeddings.requires_grad_(), labels


def errors_against_float64(head, embeddings, labels):
    loss = head(embeddings, labels)
    loss.backward()
    gradient = head.centers.grad
    sample = gradient.coalesce().indices()[0].tolist() if gradient.is_sparse else None
    features = (
        head.sampled_features and draw_feature_mask(head.dim, head.sampled_features, 0, 0) > 0
    )
    wide = [x.detach().double().requires_grad_() for x in (embeddings, head.centers)]
    expected, top1, top5 = oracles.head_loss(head, *wide, labels, sample, features)
    expected.backward()
    pairs = [(loss, expected), (embeddings.grad, wide[0].grad), (gradient, wide[1].grad)]
    return max(relative_error(*pair) for pair in pairs), top1, top5


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("margin", MARGINS)
def test_matches_float64(margin, options):
    head = MarginSoftmax(301, 33, margin(), precision="fp32", **options)
    embeddings, labels = batch()
    with torch.no_grad():  # near their centres, so that accuracy is not simply zero
        embeddings[3:] += 180 * head.centers[labels[3:]].view(34, -1, 33)[:, 0]
    error, top1, top5 = errors_against_float64(head, embeddings, labels)
    assert error < 1e-4
    assert (float(head.top1), float(head.top5)) == pytest.approx((top1, top5))
    assert 0 < top1 < top5 < 1
    assert head.centers.grad.is_sparse == ("sample_rate" in options)


@pytest.mark.parametrize("dim", [32, 128, 512])
@pytest.mark.parametrize("rate", [1.0, 0.2])
@pytest.mark.parametrize("margin", [CosFace, ArcFace])
def test_bf16_is_close_to_float64(margin, rate, dim):
    head = MarginSoftmax(1001, dim, margin(), sample_rate=rate, precision="bf16")
    assert 1e-5 < errors_against_float64(head, *batch(64, dim, 1001))[0] < 3e-2


def test_the_onednn_route_matches_float64(monkeypatch):
    if not products._onednn_works():
        pytest.skip("this PyTorch has no oneDNN product")
    monkeypatch.setattr(products, "_onednn_is_faster", lambda: True)
    monkeypatch.setattr(products, "_LEAST_ONEDNN_WORK", 1)
    assert errors_against_float64(MarginSoftmax(301, 33, precision="fp32"), *batch())[0] < 1e-4


@pytest.mark.parametrize(
    ("ours", "sub_centers", "theirs"),
    [
        (NormSoftmax(20), 1, lambda: reference.NormalizedSoftmaxLoss(301, 33, temperature=0.05)),
        (CosFace(64, 0.4), 1, lambda: reference.CosFaceLoss(301, 33, margin=0.4, scale=64)),
        (ArcFace(64, 0.5), 1, lambda: reference.ArcFaceLoss(301, 33, margin=28.64789, scale=64)),
        (
            ArcFace(64, 0.5),
            3,
            lambda: reference.SubCenterArcFaceLoss(
                num_classes=301, embedding_size=33, margin=28.64789, sub_centers=3
            ),
        ),
    ],
)
def test_matches_pytorch_metric_learning(ours, sub_centers, theirs):
    head, theirs = MarginSoftmax(301, 33, ours, sub_centers=sub_centers, precision="fp32"), theirs()
    theirs.W.data = head.centers.detach().view(-1, 33).T.clone()
    embeddings, labels = batch()
    results = [loss(embeddings, labels.abs()) for loss in (head, theirs)]
    assert relative_error(*results) < 1e-5
    assert relative_error(*(torch.autograd.grad(x, embeddings)[0] for x in results)) < 1e-4


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("margin", MARGINS)
def test_stays_finite_at_the_extremes(margin, precision):
    head = MarginSoftmax(10, 8, margin(scale=256), precision=precision)
    head.centers.data[9] = 0
    rows = head.centers.detach()
    embeddings = torch.stack([rows[0], -rows[1], torch.zeros(8), rows[4], rows[5]]).requires_grad_()
    loss = head(embeddings, torch.tensor([0, 1, 2, 3, 9]))
    loss.backward()
    assert all(x.isfinite().all() for x in (loss, embeddings.grad, head.centers.grad))
    assert loss > 69  # where a clamped probability would have capped it


def test_arcface_keeps_falling_past_the_half_turn():
    logits = ArcFace()(torch.linspace(-1, 1, 500), torch.ones(500))
    assert (logits.diff() > 0).all()


@pytest.mark.parametrize("rate", [1.0, 0.5])
@pytest.mark.parametrize("size", [0, 4])
def test_a_batch_with_nothing_to_learn_is_a_connected_zero(size, rate):
    head = MarginSoftmax(10, 8, AdaFace(), sample_rate=rate, label_smoothing=0.1)
    embeddings = torch.randn(size, 8, requires_grad=True)
    loss = head(embeddings, torch.full((size,), -100))
    loss.backward()
    assert loss == 0
    assert not embeddings.grad.any()
    assert not head.centers.grad.to_dense().any()
    nearkin.RowSGD(head.parameters(), momentum=0.9).step()


def test_one_class_has_no_loss():
    embeddings = torch.randn(4, 8, requires_grad=True)
    loss = MarginSoftmax(1, 8)(embeddings, torch.zeros(4, dtype=torch.long))
    loss.backward()
    assert loss == 0
    assert not embeddings.grad.any()


@pytest.mark.parametrize("labels", [[0.0, 1.0], [0, 10], [-1, 0], [0], [[0], [1]], [True, False]])
def test_bad_labels_are_refused(labels):
    with pytest.raises(InputError, match=r"[Ll]abel"):
        MarginSoftmax(10, 8)(torch.randn(2, 8), torch.tensor(labels))


@pytest.mark.parametrize(
    "options",
    [
        {"sample_rate": 0},
        {"sample_rate": 1.5},
        {"precision": "int4"},
        {"margin": 0.4},
        {"sampled_features": 9},
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(InputError, match=next(iter(options))):
        MarginSoftmax(10, 8, **options)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("rate", [1.0, 0.3])
def test_behaves_as_a_module(rate, precision):
    first, second = batch(seed=1), batch(seed=2)
    heads = [MarginSoftmax(301, 33, sample_rate=rate, precision=precision) for _ in range(3)]
    before = heads[0].centers.detach().clone()
    for inputs in (first, second):
        heads[0](*inputs).backward()
    (heads[1](*first) + heads[1](*second)).backward()
    with torch.no_grad():
        assert not heads[2](*first).requires_grad
    with torch.autocast("cpu", torch.bfloat16):
        scaled = 512 * (heads[2](*first) + heads[2](*second))
    scaled.backward(retain_graph=True)
    scaled.backward()
    assert relative_error(heads[1].centers.grad, heads[0].centers.grad) < 1e-6
    assert relative_error(heads[2].centers.grad / 1024, heads[0].centers.grad) < 1e-6
    assert torch.equal(heads[0].centers, before)


@pytest.mark.parametrize("rate", [1.0, 0.3])
def test_a_step_between_forward_and_backward_is_noticed(rate):
    head = MarginSoftmax(301, 33, sample_rate=rate)
    head(*batch()).backward()
    stale = head(*batch())
    nearkin.RowSGD(head.parameters()).step()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        stale.backward()


@pytest.mark.parametrize("rate", [1.0, 0.5])
def test_a_gradient_is_reused_only_once_nobody_holds_it(rate, monkeypatch):
    monkeypatch.setattr(memory, "_HUGE_PAGE_BYTES", 1)
    head = MarginSoftmax(301, 33, sample_rate=rate, precision="bf16")

    def gradient_row(seed):
        head.zero_grad()
        head(*batch(seed=seed)).backward()
        return (head.centers.grad._values() if rate < 1 else head.centers.grad).detach()[0]

    held = gradient_row(0)
    address, values = held.data_ptr(), held.clone()
    assert gradient_row(1).data_ptr() != address
    assert torch.equal(held, values)
    del held
    assert gradient_row(0).data_ptr() == address
    assert copy.deepcopy(head)(*batch()) == head(*batch())


def test_state_dict_carries_the_draws_on():
    head = MarginSoftmax(301, 33, AdaFace(), sample_rate=0.2)
    first = head(*batch())
    restored = MarginSoftmax(301, 33, AdaFace(), sample_rate=0.2)
    restored.load_state_dict(copy.deepcopy(head.state_dict()))
    assert restored(*batch()) == head(*batch()) != first


def test_evaluation_mode_uses_every_class():
    sampled = MarginSoftmax(301, 33, sample_rate=0.1, sampled_features=4).eval()
    assert sampled(*batch()) == MarginSoftmax(301, 33)(*batch())


def test_positives_do_not_crowd_out_negatives():
    head = MarginSoftmax(1000, 8, sample_rate=0.01)
    head(torch.randn(50, 8), torch.arange(50)).backward()
    rows = set(head.centers.grad.coalesce().indices()[0].tolist())
    assert rows >= set(range(50))
    assert 59 <= len(rows) <= 60


def test_a_margin_can_be_added_from_outside():
    class Squared(nearkin.Margin):
        def forward(self, cosines, norms):
            return self.scale * cosines * cosines.abs()

    head, (embeddings, labels) = MarginSoftmax(301, 33, Squared(10, 0), precision="fp32"), batch()
    cosines, labels = F.normalize(embeddings) @ F.normalize(head.centers).T, labels.abs()
    logits = 10 * torch.where(F.one_hot(labels, 301) > 0, cosines * cosines.abs(), cosines)
    assert relative_error(head(embeddings, labels), F.cross_entropy(logits, labels)) < 1e-6


@given(st.integers(1, 500), st.floats(0.001, 1), st.integers(1, 7), st.integers(0, 99))
def test_negatives_do_not_depend_on_the_ranks(classes, rate, ranks, step):
    whole = draw_classes(classes, rate, range(classes), 0, step)
    parts = [draw_classes(classes, rate, share(classes, r, ranks), 0, step) for r in range(ranks)]
    assert torch.equal(torch.cat(parts), whole)
    assert len(whole.unique()) == draw_count(classes, rate)
    assert (whole.diff() > 0).all()


@pytest.mark.parametrize("rate", [0.1, 0.7])
def test_every_class_is_drawn_about_equally(rate):
    draws = torch.cat([draw_classes(101, rate, range(101), 0, step) for step in range(2000)])
    shares = draws.bincount(minlength=101) / 2000
    assert (shares / shares.mean() - 1).abs().max() < 0.25
