"""Groups, intervals, strangers and the expected Recall@1, against naive versions."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import nearkin
import oracles
from helpers import flat, on_ranks
from nearkin.evaluation.scoring import rank_all
from nearkin.metrics.bursts import find_bursts
from nearkin.metrics.comparison import Comparison
from nearkin.metrics.expectation import Contest, _mistakes, expected_recall
from nearkin.metrics.intervals import is_clearly_better, share_interval, sums_by_identity
from nearkin.metrics.retrieval import summarise
from nearkin.metrics.strangers import stranger_metrics
from nearkin.models.trained_classes import NONE, TrainedClasses
from nearkin.records import as_dict


def herd(identities, each, seed=0, noise=1.0, width=9):
    """Vectors, labels and days. Some identities are harder than others."""
    random = np.random.default_rng(seed)
    labels = np.repeat(np.arange(identities), each)
    spreads = noise * random.uniform(0.5, 1.5, (identities, 1))
    centers = random.normal(size=(identities, width))
    vectors = centers[labels] + spreads[labels] * random.normal(size=(len(labels), width))
    return oracles.unit(vectors), labels, random.integers(3, size=len(labels))


@given(st.integers(0, 999), st.booleans(), st.booleans())
def test_matches_inside_a_group_do_not_count(seed, split, with_cameras):
    x, y, days = herd(10, 8, seed)
    cameras = np.random.default_rng(seed + 1).integers(2, size=len(y))
    groups = np.where(days == 0, None, days)  # an image without a group shares it with nothing
    q, g = (slice(0, None, 2), slice(1, None, 2)) if split else (slice(None), slice(None))

    def left_out(i, j):
        shares_group = groups[q][i] is not None and groups[q][i] == groups[g][j]
        shares_camera = with_cameras and cameras[q][i] == cameras[g][j]
        return (i == j and not split) or (y[q][i] == y[g][j] and (shares_group or shares_camera))

    arguments = {"query_groups": groups[q], "query_cameras": cameras[q] if with_cameras else None}
    if split:
        arguments |= {"gallery": x[g], "gallery_labels": y[g], "gallery_groups": groups[g]}
        arguments |= {"gallery_cameras": cameras[g] if with_cameras else None}
    expected = oracles.retrieval(x[q] @ x[g].T, y[q], y[g], left_out)
    found = nearkin.retrieval_metrics(x[q], y[q], **arguments)
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-4)
    pairs = itertools.product(range(len(y[q])), range(len(y[g])))
    genuine = sum(y[q][i] == y[g][j] and not left_out(i, j) for i, j in pairs)
    counted = nearkin.verification_metrics(x[q], y[q], **arguments)["genuine_pairs"]
    assert counted == (genuine if split else genuine // 2)


def test_the_interval_is_scipys_bootstrap_of_identities():
    x, y, _ = herd(150, 12, noise=0.6)
    scores = x @ x.T - 9 * np.eye(len(y))
    by_identity = (y[scores.argmax(1)] == y).reshape(150, 12).mean(1)
    expected = stats.bootstrap([by_identity], np.mean, method="percentile", rng=0)
    found = nearkin.retrieval_metrics(x, y)["recall_at_1_interval"]
    assert found == pytest.approx(list(expected.confidence_interval), abs=0.006)
    renamed = nearkin.retrieval_metrics(x, [f"cow {999 - label}" for label in y])
    assert renamed["recall_at_1_interval"] == found


@pytest.mark.parametrize("identities", [4, 15])
def test_intervals_cover_with_few_identities(identities):
    random, covered = np.random.default_rng(0), 0
    labels = np.repeat(np.arange(identities), 30)
    for _ in range(300):
        hits = random.random(len(labels)) < random.beta(3, 3, identities)[labels]
        low, high = share_interval(sums_by_identity(labels, hits.astype(float)))
        covered += low <= 0.5 <= high
    assert 0.88 < covered / 300 < 0.99


def test_a_perfect_score_still_has_an_interval():
    low, high = nearkin.retrieval_metrics(*herd(4, 3, noise=0)[:2])["recall_at_1_interval"]
    wilson = stats.binomtest(12, 12).proportion_ci(method="wilson")
    assert (low, high) == pytest.approx((wilson.low, 1), abs=1e-3)


def test_a_paired_comparison_sees_a_steady_lead_and_not_noise():
    random = np.random.default_rng(0)
    labels = np.arange(16)
    base = random.uniform(0.1, 0.9, 16)

    def wins(lead):
        rival = base + lead + random.normal(0, 0.02, 16)
        return is_clearly_better(sums_by_identity(labels, rival), sums_by_identity(labels, base))

    assert sum(wins(0) for _ in range(100)) <= 7
    assert all(wins(0.03) for _ in range(20))


def scored_with_strangers():
    x, y, _ = herd(20, 10, noise=0.7)
    is_enrolled = (y < 14) & (np.arange(len(y)) % 10 < 6)
    comparison = Comparison.of(x[~is_enrolled], y[~is_enrolled], x[is_enrolled], y[is_enrolled])
    rankings = rank_all(comparison)
    strangers = stranger_metrics(comparison, rankings, 0.8)
    return comparison, as_dict(summarise(comparison, rankings)) | as_dict(strangers)


def metrics_with_strangers():
    return scored_with_strangers()[1]


def test_strangers_and_the_curve_on_any_number_of_processes():
    comparison, found = scored_with_strangers()
    asked, enrolled = comparison.labels
    scores = comparison.queries.numpy() @ comparison.gallery.numpy().T
    is_stranger = ~np.isin(asked, enrolled)
    assert found["strangers"] == is_stranger.sum() == 60
    for point in (found, *found["stranger_curve"]):
        is_accepted = scores.max(1) >= (point["threshold"] or -1)
        is_named = is_accepted & (enrolled[scores.argmax(1)] == asked)
        assert point["strangers_accepted"] == is_accepted[is_stranger].mean()
        assert point["named_right"] == is_named[~is_stranger].mean()
    rates = [point["strangers_accepted"] for point in found["stranger_curve"]]
    assert rates == pytest.approx([0, 1 / 60, 0.05, 0.1, 0.2, 0.5, 1])
    for spread in on_ranks(3, metrics_with_strangers):
        assert flat(spread) == pytest.approx(flat(found), abs=1e-6)


def test_mistakes_against_half_the_identities_are_exact():
    halves = list(itertools.combinations(range(7), 3))
    expected = [np.mean([min(half) < rivals for half in halves]) for rivals in range(8)]
    assert _mistakes(Contest(np.arange(8.0), 7))[1] == pytest.approx(expected)


def test_a_small_gallery_predicts_a_larger_one():
    errors, naive_errors = [], []
    for seed in range(6):
        x, y, _ = herd(240, 6, seed, noise=0.8, width=24)
        truth = nearkin.retrieval_metrics(x, y)["recall_at_1"]
        few = rank_all(Comparison.of(x[:360], y[:360]))
        errors.append(expected_recall(y[:360], [Contest(few["rivals"], 59)], 240)[0] - truth)
        naive_errors.append(few["recall_at_1"].mean() - truth)
    assert abs(np.mean(errors)) < 0.03 < 0.08 < np.mean(naive_errors)


@pytest.mark.parametrize(
    ("spread_in_a_burst", "shuffled", "evidence"),
    [(0.7, False, "file next to it"), (0.1, True, "near-copy"), (50, False, None)],
)
def test_bursts(spread_in_a_burst, shuffled, evidence):
    random = np.random.default_rng(0)
    labels = np.repeat(np.arange(12, dtype=np.int32), 24)
    x = random.normal(size=(96, 32)).repeat(3, 0) + spread_in_a_burst * random.normal(
        size=(288, 32)
    )
    order = random.permutation(288) if shuffled else np.arange(288)
    found = find_bursts(torch.from_numpy(oracles.unit(x)[order]), labels[order])
    assert evidence in found if evidence else found is None


def test_trained_classes_take_two_bytes_each_and_are_never_forgotten():
    names = [f"product {number}" for number in range(60_000)]
    first = NONE.including(names[:30_000])
    second = TrainedClasses.from_json(first.including(names[20_000:40_000]).as_json())
    assert second.contains(names[:40_000]).all()
    assert second.contains(names[40_000:]).mean() == pytest.approx(second.mistake_rate, rel=0.3)
    assert not second.among(names[40_000:]).any()
    assert second.among(names[39_000:]).sum() >= 1000
    assert sum(map(len, second.as_json()["filters"])) <= 2 * 40_000 + 8
    assert second.including(names[:40_000]) == second


@pytest.mark.parametrize("kind", ["identity", "camera", "domain"])
def test_samplers_take_an_identitys_images_from_different_groups(kind):
    labels, days = np.repeat(np.arange(8), 16), np.tile(np.repeat(np.arange(4), 4), 8)
    others = {"identity": (), "camera": (np.zeros(128),), "domain": (labels % 2,)}[kind]
    sampler = getattr(nearkin, f"{kind.title()}Sampler")(labels, *others, 16, groups=days, seed=0)
    drawn = np.array(list(sampler)).reshape(-1, 4)
    assert (np.sort(days[drawn]) == np.arange(4)).all()
