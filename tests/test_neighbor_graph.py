import numpy as np
import pytest
import torch

import nearkin
from nearkin.clustering import descent, neighbor_graph
from nearkin.clustering.neighbor_graph import nearest_others, nearest_rows
from nearkin.data.catalog import Catalog, Record
from nearkin.embedding.folder import write_embed_folder
from nearkin.kernels.native.compiling import can_compile
from nearkin.kernels.native.neighbors import NeighborLists
from nearkin.retrieval import thresholds
from oracles import unit


@pytest.fixture(autouse=True)
def few_are_many(monkeypatch):
    monkeypatch.setattr(neighbor_graph, "MOST_EXACT", 100)
    monkeypatch.setattr(neighbor_graph, "_ROWS_PER_PIECE", 50)


def identities(count, seed=0):
    centers = np.random.default_rng(0).normal(size=(150, 12))
    noise = np.random.default_rng(seed + 1).normal(size=(count, 12))
    return torch.tensor(unit(centers[np.arange(count) % 150] + 0.4 * noise)).float()


def recall(found, products):
    exact = products.topk(found.shape[1]).indices
    return float((exact[:, :, None] == found[:, None]).any(2).float().mean())


@pytest.mark.parametrize("k", [2, 20])
def test_most_neighbours_are_found_with_exact_cosines(k):
    queries, table = identities(3500, seed=1), identities(3000)
    done = []
    cosines, rows = nearest_rows(queries, table, k, done.append)
    products = queries @ table.T
    assert 0.95 <= recall(rows, products) < 1  # all of them would mean that no cells were used
    torch.testing.assert_close(cosines, products.gather(1, rows))
    assert (cosines.diff() <= 0).all()
    assert (rows.sort().values.diff() > 0).all()
    assert sum(done) == len(queries)


@pytest.fixture(params=["torch", "c"])
def kernels(request, monkeypatch):
    if request.param == "c" and not can_compile():
        pytest.skip("There is no C compiler")
    monkeypatch.setenv("NEARKIN_KERNELS", request.param)


@pytest.mark.parametrize("first_probes", [1, 8])
def test_a_set_finds_its_own_neighbours(kernels, first_probes, monkeypatch):
    monkeypatch.setattr(descent, "_FIRST_PROBES", first_probes)
    points = identities(3000)
    cosines, rows = nearest_rows(points, points, 25)
    products = points @ points.T
    assert 0.95 <= recall(rows, products) < 1
    torch.testing.assert_close(cosines, products.gather(1, rows))
    assert (cosines.diff() <= 0).all()
    assert (rows.sort().values.diff() > 0).all()


@pytest.mark.skipif(not can_compile(), reason="There is no C compiler")
def test_a_round_meets_the_neighbours_of_neighbours():
    points, source = identities(200), torch.Generator().manual_seed(0)
    lists = NeighborLists(points, 4)
    for askers in torch.arange(200).split(20):
        lists.offer(askers, points, torch.randperm(200, generator=source)[:9])
    before = lists.rows(slice(None), 4)
    lists.descend([torch.arange(200)])
    met = before[before].flatten(1)
    for point, cosines in enumerate(lists.cosines):
        candidates = torch.cat([before[point], met[point]]).unique()
        assert (cosines >= (points[candidates] @ points[point]).topk(4).values - 1e-6).all()


def test_vectors_without_clusters_keep_their_recall():
    points = torch.tensor(unit(np.random.default_rng(0).normal(size=(1500, 64)))).float()
    assert recall(nearest_others(points, 10), (points @ points.T).fill_diagonal_(-1)) >= 0.95


def test_ranks_that_share_the_queries_find_the_same(kernels):
    points = identities(3000)
    shares = [nearest_others(points, 5, rows) for rows in (range(7), range(7, 3000), range(0))]
    assert (torch.cat(shares) == nearest_others(points, 5)).float().mean() > 0.999


def test_copies_and_zero_rows(kernels):
    points = identities(2000)
    points[:600], points[600:620] = points[0].clone(), 0
    found = nearest_others(points, 30)
    assert (found != torch.arange(2000)[:, None]).all()
    assert (found[:600] < 600).all()
    assert (found.sort().values.diff() > 0).all()


@pytest.fixture
def large_folder(trained, beetles, tmp_path, monkeypatch):
    """A folder with awkward names that counts as large, and a photo to search it with."""
    model, files = nearkin.load(trained), sorted(beetles.glob("*/00.jpg"))
    labels = ['say "hi"', "two\nlines", "=1+1", "", "é,\r\n"] * 8
    records = [Record(f'{row}"\n.jpg', label) for row, label in enumerate(labels)]
    folder = tmp_path / "vectors"
    catalog = Catalog.of_files(tmp_path, records)
    write_embed_folder(folder, catalog, [model.embed(files)], model.dim, model.space_id)
    expected = nearkin.search(model, folder, files[-2:], k=12)["queries"]
    monkeypatch.setattr(thresholds, "_MOST_COMPARISONS", 1)
    return lambda **options: nearkin.search(model, folder, files[-2:], k=12, **options), expected


def test_a_large_folder_is_searched_without_parsing_it(large_folder, tmp_path, monkeypatch):
    search, expected = large_folder
    monkeypatch.setattr("nearkin.embedding.folder.read_items", None)
    assert search(html=tmp_path / "found.html")["queries"] == expected


def test_a_large_folder_with_a_lost_row_is_refused(large_folder, tmp_path):
    items = tmp_path / "vectors/items.csv"
    items.write_bytes(items.read_bytes().rpartition(b'"39')[0])
    with pytest.raises(nearkin.InputError, match="40 vectors but 39 items"):
        large_folder[0]()
