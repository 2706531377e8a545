import json

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from sklearn import cluster as reference
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score

import nearkin
from helpers import on_ranks
from nearkin import InputError, KMeans
from nearkin.cli import main
from nearkin.clustering import assignment, cells, two_level
from nearkin.clustering.cells import Sketch
from nearkin.clustering.points import Points
from nearkin.distributed.ranks import rank, world_size
from nearkin.kernels import nearest
from nearkin.kernels.native.compiling import can_compile
from nearkin.kernels.neighbors import best_few
from oracles import unit

ALGORITHMS = ["lloyd", "two-level"]


def blobs(count=3000, centers=40, dim=12, noise=1.0, seed=0):
    random = np.random.default_rng(seed)
    labels = random.integers(centers, size=count)
    points = 2 * random.normal(size=(centers, dim))[labels] + noise * random.normal(
        size=(count, dim)
    )
    return points.astype(np.float32), labels


def inertia(x, kmeans):
    x = unit(x) if kmeans.spherical else np.asarray(x, np.float64)
    return np.square(x - kmeans.cluster_centers_[kmeans.labels_]).sum()


@pytest.mark.parametrize("start", ["points", "one is empty"])
@pytest.mark.parametrize("max_iter", [1, 4, 300])
def test_lloyd_matches_scikit_learn(max_iter, start):
    x, _ = blobs()
    init = x[:25].copy()
    if start != "points":
        init[3] = 100
    options = {"init": init, "max_iter": max_iter, "tol": 0, "algorithm": "lloyd"}
    ours = KMeans(25, spherical=False, precision="fp32", **options).fit(x)
    theirs = reference.KMeans(25, n_init=1, **options).fit(x.astype(np.float64))
    np.testing.assert_array_equal(ours.labels_, theirs.labels_)
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-5)
    assert (ours.inertia_, ours.n_iter_) == pytest.approx((theirs.inertia_, theirs.n_iter_))


@pytest.mark.parametrize("offset", [0, 30])
def test_spherical_lloyd_matches_a_plain_loop(offset):
    x = blobs()[0] + offset
    centers = unit(x[:25])
    for _ in range(5):
        labels = (unit(x) @ centers.T).argmax(1)
        centers = unit([unit(x)[labels == k].sum(0) for k in range(25)])
    ours = KMeans(25, init=x[:25], max_iter=5, tol=0, precision="fp32").fit(x)
    np.testing.assert_allclose(ours.cluster_centers_, centers, atol=1e-6)


@pytest.mark.parametrize("spherical", [True, False])
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_results_describe_themselves(algorithm, spherical):
    x, _ = blobs()
    before, kmeans = x.copy(), KMeans(100, algorithm=algorithm, spherical=spherical)
    labels = kmeans.fit_predict(x)
    assert (x == before).all()
    assert kmeans.inertia_ == pytest.approx(inertia(x, kmeans), rel=1e-5)
    assert (kmeans.cluster_sizes_ == np.bincount(labels)).all()
    assert kmeans.cluster_sizes_.min() > 0
    exact = cdist(unit(x) if spherical else x, kmeans.cluster_centers_).argmin(1)
    assert (kmeans.predict(x) == exact).all()
    assert (labels == exact).mean() >= (1 if algorithm == "lloyd" else 0.99)
    assert (clone(kmeans).fit(x).labels_ == labels).all()
    assert (kmeans.set_params(random_state=1).fit(x).labels_ != labels).any()


def test_finds_clusters_that_are_far_apart():
    x, truth = blobs(noise=0.1)
    assert adjusted_rand_score(truth, KMeans(40).fit_predict(x)) == 1


@pytest.mark.parametrize("noise", [1, 100], ids=["clustered", "no structure"])
def test_two_level_keeps_lloyds_quality(noise):
    x, _ = blobs(12_000, 300, 48, noise)
    lloyd, near = (
        np.mean([KMeans(600, algorithm=name, random_state=s).fit(x).inertia_ for s in range(3)])
        for name in ALGORITHMS
    )
    assert 1 - near / len(x) / 2 > 0.999 * (1 - lloyd / len(x) / 2)  # mean cosines


def test_streaming_without_pooling_keeps_the_quality(monkeypatch):
    x, _ = blobs(12_000, 300, 48)
    whole = KMeans(100, algorithm="two-level").fit(x)
    monkeypatch.setattr(two_level, "_MOST_POOLED_POINTS", 0)
    streamed = KMeans(100, algorithm="two-level", memory_gb=1e-3).fit(x)
    assert streamed.inertia_ == pytest.approx(whole.inertia_, rel=0.01)
    assert streamed.inertia_ == pytest.approx(inertia(x, streamed), rel=1e-5)


def test_auto_says_when_it_trades_quality(monkeypatch, messages):
    x, _ = blobs(20_000, 300, 16, noise=100)
    assert KMeans(20).fit(x).algorithm_ == "lloyd"
    assert KMeans(1000).fit(x).algorithm_ == "two-level"
    assert not messages
    monkeypatch.setattr(two_level, "_MOST_COMPARED", 10)
    KMeans(1000).fit(x)
    assert "trades some quality" in messages[0]


def test_wide_rows_that_vary_in_few_directions_start_from_a_sketch():
    def sketch(rows):
        points = Points(rows, False, 1e9)
        return Sketch(points, points.gather(torch.arange(2048))).rows

    noise = np.random.default_rng(0).normal(size=(4000, 300)).astype(np.float32)
    x = np.tile(blobs(4000, 300)[0], 25) + 25 + 0.2 * noise
    assert (sketch(x).shape, sketch(noise)) == ((4000, 64), None)
    found = KMeans(150, spherical=False, algorithm="two-level").fit(x)
    assert found.inertia_ == pytest.approx(inertia(x, found), rel=1e-4)
    assert found.inertia_ < 1.03 * reference.KMeans(150, init=x[:150]).fit(x).inertia_


def test_waiting_points_cost_little_quality(monkeypatch, messages):
    x, _ = blobs(20_000, 800, 32)
    everyone = KMeans(2000).fit(x)
    monkeypatch.setattr(two_level, "_WAITING_FROM_COMPARED", 0)
    some = KMeans(2000).fit(x)
    assert "trades some quality" in messages[-1]
    assert some.inertia_ == pytest.approx(inertia(x, some), rel=1e-5)
    assert some.inertia_ < 1.02 * everyone.inertia_


AWKWARD = {
    "plain": lambda x: x,
    "large": lambda x: 1e6 * x,
    "tiny": lambda x: 1e-6 * x,
    "off-centre": lambda x: x + 1e4,
    "one axis dominates": lambda x: x * np.array([1e3] + [1] * 11, np.float32),
    "two far groups": lambda x: x + 300 * (np.arange(len(x), dtype=np.float32) % 2)[:, None],
    "outliers": lambda x: (
        x * np.where(np.arange(len(x)) % 500 == 499, 50, 1).astype(np.float32)[:, None]
    ),
}


@pytest.mark.parametrize("spherical", [True, False])
@pytest.mark.parametrize("precision", ["int8", "bf16"])
@pytest.mark.parametrize("kind", AWKWARD)
def test_low_precision_is_as_good_as_float32(kind, precision, spherical):
    x = AWKWARD[kind](blobs()[0])
    options = {"spherical": spherical, "max_iter": 8, "tol": 0}
    rounded, exact = (KMeans(40, precision=name, **options).fit(x) for name in (precision, "fp32"))
    assert inertia(x, rounded) < 1.005 * inertia(x, exact)
    assert (rounded.labels_ == rounded.predict(x)).all()
    if kind in ("plain", "large", "tiny", "off-centre") and nearest.int8_is_exact():
        assert rounded.precision_ == precision


@pytest.mark.skipif("int8" not in nearest.fast_precisions(), reason="The CPU has no int8 products")
@pytest.mark.parametrize("kind", AWKWARD)
def test_cells_in_int8_keep_the_quality(kind, monkeypatch):
    monkeypatch.setattr(cells, "_FEWEST_CELLS_TO_ROUND", 1)
    x = AWKWARD[kind](blobs(6000, 300)[0])
    options = {"algorithm": "two-level", "spherical": False}
    rounded, exact = (KMeans(600, precision=name, **options).fit(x) for name in ("auto", "fp32"))
    assert inertia(x, rounded) < 1.02 * inertia(x, exact)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_auto_uses_what_the_cpu_has(algorithm, monkeypatch):
    monkeypatch.setattr(assignment, "fast_precisions", lambda _: ["int8", "bf16"])
    monkeypatch.setattr(assignment, "_FEWEST_CENTERS_TO_ROUND", 1)
    x, _ = blobs(20_000)
    auto, exact = (KMeans(40, algorithm=algorithm, precision=p).fit(x) for p in ("auto", "fp32"))
    assert auto.precision_ in ("int8", "bf16")
    assert auto.inertia_ < 1.005 * exact.inertia_


def test_the_nearest_centre_across_tiles():
    torch.manual_seed(0)
    points, centers = torch.randn(700, 9), torch.randn(4500, 9)
    centers[4400] = centers[7] = points[0]
    found = nearest.NearestCenter(centers)(points)
    assert (found.numpy() == cdist(points, centers).argmin(1)).all()
    assert found[0] == 7


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_every_form_of_input(algorithm, tmp_path):
    x = blobs()[0].astype(np.float16)
    np.save(tmp_path / "x.npy", x)
    forms = [
        x,
        x.astype(np.float64),
        np.asfortranarray(x),
        x.astype(">f4"),
        torch.tensor(x).float().requires_grad_(),
    ]
    expected = KMeans(40, algorithm=algorithm).fit(x.astype(np.float32))
    for form in forms:
        assert KMeans(40, algorithm=algorithm).fit(form).inertia_ == pytest.approx(
            expected.inertia_, rel=1e-4
        )
    streamed = KMeans(40, algorithm=algorithm, memory_gb=1e-5).fit(np.load(tmp_path / "x.npy", "r"))
    assert (streamed.labels_ == expected.labels_).all()


def test_float64_keeps_digits_that_float32_lacks():
    x, truth = blobs(noise=0.1)
    kmeans = KMeans(40, spherical=False).fit(x.astype(np.float64) + 1e10)
    assert adjusted_rand_score(truth, kmeans.labels_) == 1
    assert kmeans.inertia_ == pytest.approx(0.01 * x.size, rel=0.05)


def test_counts_and_sums_outlast_float32():
    kmeans = KMeans(1, spherical=False, max_iter=1).fit(
        (np.arange(2**24 + 2) % 2).astype(np.float16)[:, None]
    )
    assert (kmeans.cluster_sizes_[0], kmeans.cluster_centers_[0, 0]) == (2**24 + 2, 0.5)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("clusters", [30, 45])
def test_few_distinct_points(algorithm, clusters, messages):
    x = blobs(30)[0][np.random.default_rng(0).zipf(1.3, 4000) % 30]
    kmeans = KMeans(clusters, algorithm=algorithm).fit(x)
    assert len(set(kmeans.labels_)) == 30
    assert kmeans.inertia_ < 1e-6
    assert np.isfinite(kmeans.cluster_centers_).all()
    assert any("fewer distinct points" in message for message in messages) == (clusters > 30)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_as_many_clusters_as_points(algorithm):
    assert sorted(KMeans(300, algorithm=algorithm).fit_predict(blobs(300)[0])) == list(range(300))


def test_zero_rows_take_no_part(messages):
    x, _ = blobs()
    padded = np.insert(x, [0, 50], 0, axis=0)
    kmeans, expected = KMeans(40).fit(padded), KMeans(40).fit(x)
    assert (kmeans.labels_ == np.insert(expected.labels_, [0, 50], 0)).all()
    assert (kmeans.predict(padded) == kmeans.labels_).all()
    assert messages[0].startswith("2 rows are all zeros")


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        ([[1, 2], [np.nan, 0], [3, 4], [np.inf, 0]], {}, "NaN.*: 1, 3"),
        (np.ones((1, 2)), {}, "2 clusters of 1 points"),
        (np.ones((0, 2)), {}, "2 clusters of 0 points"),
        (np.zeros((5, 2)), {}, "5 zero rows"),
        (np.ones(5), {}, "shape"),
        ([[1, 2], [3]], {}, "same width"),
        ([["a"], ["b"]], {}, "numbers"),
        (np.eye(3), {"init": np.eye(3)}, "init must have shape"),
        (np.eye(3), {"algorithm": "elkan"}, "algorithm"),
    ],
)
def test_bad_input(x, options, message):
    with pytest.raises(InputError, match=message):
        KMeans(2, **options).fit(x)


def fit_own_rows():
    own = slice(
        *{1: [0, 3000], 2: [0, 2950, 3000], 3: [0, 50, 50, 3000]}[world_size()][rank() :][:2]
    )
    x, _ = blobs()
    far = np.concatenate([x[:95], np.full((5, 12), 100) * np.arange(1, 6)[:, None]])
    cases = [
        KMeans(100, algorithm="lloyd", precision="int8"),
        KMeans(100, algorithm="two-level"),
        KMeans(100, spherical=False, init=far),
    ]
    fits = [(k.fit(x[own]).labels_, k.cluster_centers_, k.inertia_) for k in cases]
    wide = KMeans(100, algorithm="two-level").fit(np.tile(x, 25)[own])  # starts from a sketch
    fits.append((wide.labels_, wide.cluster_centers_, wide.inertia_))
    x[2990] = np.nan
    with pytest.raises(InputError, match="2990"):
        KMeans(5).fit(x[own])
    return fits


@pytest.mark.parametrize("processes", [2, 3])
def test_ranks_with_any_number_of_rows(processes):
    ranks = on_ranks(processes, fit_own_rows)
    for (labels, _, objective), *fits in zip(fit_own_rows(), *ranks, strict=True):
        assert all((centers == fits[0][1]).all() for _, centers, _ in fits)
        assert all(found == pytest.approx(objective, rel=5e-4) for *_, found in fits)
        together = np.concatenate([own for own, *_ in fits])
        assert (together == labels).mean() > 0.99
        assert len(set(together)) == 100


def test_the_command(tmp_path, capsys):
    x, _ = blobs()
    np.save(tmp_path / "x.npy", x)
    command = [
        "cluster",
        str(tmp_path / "x.npy"),
        "--clusters",
        "40",
        "--out",
        str(tmp_path / "out"),
    ]
    assert main([*command, "--json", "--processes", "2"]) == 0
    summary = json.loads(capsys.readouterr().out)
    labels, centers = (np.load(tmp_path / "out" / f"{name}.npy") for name in ("labels", "centers"))
    assert (labels == KMeans(40).fit_predict(x)).all()
    assert summary["mean_cosine"] == pytest.approx((unit(x) * centers[labels]).sum(1).mean())
    assert summary["sizes"]["max"] == np.bincount(labels).max()
    assert main([*command, "--euclidean"]) == 0
    assert "Sizes: min" in capsys.readouterr().out
    (tmp_path / "text.npy").write_text("1,2")
    for vectors, out, message in [
        ("text.npy", "o", "not a whole .npy"),
        ("x.npy", ".", "not empty"),
    ]:
        with pytest.raises(InputError, match=message):
            nearkin.cluster(tmp_path / vectors, tmp_path / out, clusters=2)


@pytest.mark.skipif(not can_compile(), reason="There is no C compiler")
@pytest.mark.parametrize(("centers", "dim"), [(1, 4), (17, 5), (49, 32), (1100, 12), (300, 600)])
def test_the_c_kernel_finds_the_nearest_centre(centers, dim, monkeypatch):
    source = torch.Generator().manual_seed(0)
    points, table = (torch.randn(count, dim, generator=source) for count in (203, centers))
    table[-1] = table[0]  # the first wins a tie
    rows = torch.randperm(203, generator=source)[:101]
    searches = [nearest.NearestCenter(table)]
    if "int8" in nearest.fast_precisions():  # some points fall off its grid
        searches.append(nearest.NearestCenterInt8(table, points[:20]))
    monkeypatch.setenv("NEARKIN_KERNELS", "torch")
    expected = [search(points) for search in searches]
    assert torch.equal(expected[0], (points[:, None] - table).double().square().sum(2).argmin(1))
    monkeypatch.setenv("NEARKIN_KERNELS", "c")
    for search, labels in zip(searches, expected, strict=True):
        assert torch.equal(search(points), labels)
        assert torch.equal(search(points, rows), labels[rows])


@pytest.mark.skipif(not can_compile(), reason="There is no C compiler")
@pytest.mark.parametrize("rows", [4, 1100])
def test_the_c_kernel_finds_the_best_few_with_a_bias(rows, monkeypatch):
    monkeypatch.setenv("NEARKIN_KERNELS", "c")
    source = torch.Generator().manual_seed(0)
    points, table = (torch.randn(count, 12, generator=source) for count in (203, rows))
    found = best_few(points, table, 4, table.square().sum(1) / -2)
    assert np.array_equal(found, cdist(points, table).argsort(1)[:, :4])
