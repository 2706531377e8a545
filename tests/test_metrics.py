import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve

import nearkin
import oracles
from nearkin import InputError, retrieval_metrics, verification_metrics
from nearkin.kernels.neighbors import top_k
from nearkin.metrics import comparison


@pytest.fixture(autouse=True, scope="module")
def small_blocks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(comparison, "_SCORES_PER_BLOCK", 1)
        yield


def clustered(count, classes, seed=0, noise=1.0):
    random = np.random.default_rng(seed)
    labels = random.integers(classes, size=count)
    vectors = random.normal(size=(classes, 9))[labels] + noise * random.normal(size=(count, 9))
    return vectors, labels, random.integers(3, size=count)


@given(st.integers(0, 999), st.integers(2, 30), st.booleans(), st.booleans(), st.floats(0.2, 2))
def test_matches_a_full_sort(seed, classes, split, with_cameras, noise):
    x, y, c = clustered(90, classes, seed, noise)
    q, g = (slice(37), slice(37, None)) if split else (slice(None), slice(None))

    def left_out(i, j):
        return (i == j and not split) or (with_cameras and (y[q][i], c[q][i]) == (y[g][j], c[g][j]))

    expected = oracles.retrieval(oracles.unit(x[q]) @ oracles.unit(x[g]).T, y[q], y[g], left_out)
    gallery = (x[g], y[g]) if split else (None, None)
    cameras = (c[q], c[g] if split else None) if with_cameras else ()
    found = retrieval_metrics(x[q], y[q], *gallery, *cameras)
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-4)


def test_map_matches_scikit_learn():
    x, y, _ = clustered(200, 5)
    scores = oracles.unit(x[:50]) @ oracles.unit(x[50:]).T
    expected = np.mean([average_precision_score(y[50:] == y[i], scores[i]) for i in range(50)])
    assert retrieval_metrics(x[:50], y[:50], x[50:], y[50:])["map"] == pytest.approx(expected)


@pytest.mark.parametrize("width", [3, 67, 512])
@pytest.mark.parametrize("length", [0, 1])
def test_a_collapsed_model_scores_badly(width, length):
    vectors = np.tile(length * np.random.default_rng(0).normal(size=width), (203, 1))
    metrics = retrieval_metrics(vectors, np.arange(203) % 7)
    assert metrics["recall_at_10"] == metrics["map_at_r"] == 0


@pytest.mark.parametrize("count", [725, 1031, 2003])
def test_ties_hold_across_tiles(count, monkeypatch):
    monkeypatch.setattr(comparison, "_SCORES_PER_BLOCK", 1 << 25)
    vectors = np.tile(np.random.default_rng(0).normal(size=512), (count, 1))
    assert retrieval_metrics(vectors, np.arange(count)[::-1] // 5)["recall_at_10"] == 0


def test_one_camera_leaves_nothing_out():
    x, y, _ = clustered(60, 5)
    assert retrieval_metrics(x, y, query_cameras=["a"] * 60) == retrieval_metrics(x, y)


def test_text_tensors_and_missing_labels():
    x, y, _ = clustered(60, 5)
    assert retrieval_metrics(
        torch.tensor(x, requires_grad=True), [f"c{n}" for n in y]
    ) == retrieval_metrics(x, y)
    assert retrieval_metrics(x, [None, "", *y[2:]])["skipped_queries"] == 2


def test_an_array_given_as_its_own_gallery_is_a_gallery():
    x, y, _ = clustered(60, 5)
    assert retrieval_metrics(x, y, x, y)["recall_at_1"] == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[1, 0], [np.nan, 1]], [0, 0]), "Row 1 .* not finite"),
        (([[1, 0], [0, 1]], [0]), "Expected 2 labels"),
        (([1, 0], [0, 0]), "shape"),
        (([[1, 0], [0, 1]], [0, 1]), "No query has a possible match"),
        (([[1, 0]], [0], [[1, 0, 0]], [0]), "width"),
        (([[1, 0]], [0], [[1, 0]]), "gallery_labels"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(InputError, match=message):
        retrieval_metrics(*arguments)


@pytest.mark.parametrize(("rows", "k"), [(5, 9), (700, 1), (700, 10), (20_011, 21)])
def test_top_k_is_exact(rows, k):
    torch.manual_seed(0)
    queries, table = torch.randn(150, 7), torch.randn(rows, 7)
    scores, found = top_k(queries, table, k)
    torch.testing.assert_close(scores, (queries @ table.T).topk(min(k, rows)).values)
    torch.testing.assert_close(scores, (queries @ table.T).gather(1, found))


@pytest.mark.parametrize(("count", "k1", "k2"), [(150, 20, 6), (150, 5, 1), (12, 20, 6)])
def test_reranking_equals_the_dense_form(count, k1, k2):
    x, _, _ = clustered(count, 8)
    expected = 0.7 * oracles.jaccard_distances(x, k1, k2) + 0.3 * (
        1 - oracles.unit(x) @ oracles.unit(x).T
    )
    split = nearkin.Reranker(x[:7], x[7:], k1=k1, k2=k2).similarities()
    np.testing.assert_allclose(1 - split, expected[:7, 7:], atol=1e-5)
    np.testing.assert_allclose(
        1 - nearkin.Reranker(x, k1=k1, k2=k2).similarities(), expected, atol=1e-5
    )


def test_reranking_helps_and_survives_copies():
    x, y, _ = clustered(300, 12, noise=0.6)
    assert retrieval_metrics(x, y, rerank=True)["map"] > retrieval_metrics(x, y)["map"] + 0.02
    assert np.isfinite(nearkin.Reranker(np.ones((50, 4))).similarities()).all()


def test_verification_matches_scikit_learn(messages):
    x, y, c = clustered(300, 10)
    i, j = np.triu_indices(300, 1)
    kept = (y[i] != y[j]) | (c[i] != c[j])
    same, scores = (y[i] == y[j])[kept], (oracles.unit(x) @ oracles.unit(x).T)[i, j][kept]
    false, true, _ = roc_curve(same, scores, drop_intermediate=False)
    found = verification_metrics(x, y, query_cameras=c, false_accept_rates=[0.01, 1e-5])
    assert (found["genuine_pairs"], found["impostor_pairs"]) == (same.sum(), (~same).sum())
    assert found["roc_auc"] == pytest.approx(roc_auc_score(same, scores), abs=1e-5)
    assert found["equal_error_rate"] == pytest.approx(
        false[np.abs(false + true - 1).argmin()], abs=1e-3
    )
    point = found["at_false_accept_rate"]["0.01"]
    assert point["true_accept_rate"] == pytest.approx(true[false <= 0.01].max(), abs=2e-3)
    assert 0.0099 < np.mean(scores[~same] >= point["threshold"]) <= 0.01
    assert [message.split(":")[0] for message in messages] == [
        "Too few pairs for a false-accept rate of 1e-05"
    ]


def test_a_collapsed_model_verifies_at_chance():
    found = verification_metrics(np.ones((40, 4)), np.arange(40) % 4)
    assert (found["roc_auc"], found["equal_error_rate"]) == (0.5, 0.5)
    assert found["at_false_accept_rate"]["0.01"]["true_accept_rate"] == 0
