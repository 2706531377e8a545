from itertools import repeat

import numpy as np
import pytest

from nearkin.clustering import inverted
from oracles import unit


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


@pytest.mark.parametrize("count", [1, 3, 20, 99])
def test_probing_gives_the_nearest_cells_in_order(count, monkeypatch):
    monkeypatch.setattr(inverted, "_TILE_VALUES", 500)
    queries, centers = normal(70, 8), normal(30, 8, seed=1)
    expected = np.argsort(-queries @ centers.T)[:, :count]
    np.testing.assert_array_equal(inverted.probe(queries, centers, count), expected)
    needed = inverted.probes_needed(queries @ centers.T, expected)
    assert (needed == np.arange(expected.shape[1]) + 1).all()


def test_lists_visits_and_runs_agree_with_loops():
    opened = np.random.default_rng(0).integers(-1, 400, (90, 3))
    cells = opened.ravel()
    expected = {cell: np.flatnonzero(cells == cell).tolist() for cell in set(cells) - {-1}}
    assert {cell: places.tolist() for cell, places in inverted.visits(opened)} == expected
    assert not list(inverted.visits(opened[:, :0]))
    order, starts = inverted.Lists.of(cells + 1, 500)
    some = np.array([499, *opened[0] + 1])
    rows = order[inverted.runs(starts[some], starts[some + 1])]
    assert rows.tolist() == [row for cell in some for row in np.flatnonzero(cells + 1 == cell)]


def test_fitted_centres_keep_clusters_apart():
    truth = np.arange(600) % 6
    rows = unit(normal(6, 16)[truth] + 0.2 * normal(600, 16, seed=1)).astype(np.float32)
    centers = inverted.fit_centers(repeat(rows), 6, steps=5)
    np.testing.assert_array_equal(inverted.assign(rows, centers), truth)
    means = unit(np.stack([rows[truth == cell].mean(0) for cell in range(6)]))
    np.testing.assert_allclose(centers, means, atol=1e-6)
