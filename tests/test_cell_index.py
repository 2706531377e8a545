"""The gallery's index against exact search, over a database that is a few arrays."""

import errno
import os
import secrets
import shutil
from dataclasses import dataclass, replace

import numpy as np
import pytest
from test_forks import in_forks

from nearkin.galleries.local.index import Allowed, CellIndex, Version, cell_index, cells, folder
from nearkin.galleries.local.index.codes import PAGE_ROWS
from nearkin.galleries.local.index.segment import Segment
from nearkin.locks import holding
from oracles import unit

DIM, ROWS = 48, 6000


@pytest.fixture(autouse=True, scope="module")
def few_are_many():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(folder, "MOST_EXACT", 1000)
        patch.setattr(folder, "_MOST_UNINDEXED", 100)
        patch.setattr(cells, "_MOST_UNDIVIDED", 2000)
        patch.setattr(cells, "_STEPS", 5)
        patch.setattr(cell_index, "_MOST_FILTERED_VALUES", 30 * DIM)
        patch.setattr("nearkin.galleries.local.index.searching._LEAST_SCANNED", 100)
        yield


@dataclass(frozen=True)
class Database:
    """One snapshot. A change gives the next, and `removed_by` has each id's change, or 0."""

    vectors: np.ndarray
    removed_by: np.ndarray
    history: tuple[Version, ...]
    latest: bool = True
    dim = DIM

    @staticmethod
    def of(vectors, model="model"):
        return Database(vectors, np.zeros(len(vectors), int), (Version(model, 0, "first"),))

    def change(self, add=(), remove=()):
        version = Version(self.version.model, len(self.history), secrets.token_hex(4))
        vectors = np.concatenate([self.vectors, np.reshape(add, (-1, DIM))], dtype=np.float32)
        removed_by = np.concatenate([self.removed_by, np.zeros(len(add), int)])
        removed_by[list(remove)] = version.change
        return Database(vectors, removed_by, (*self.history, version))

    version = property(lambda self: self.history[-1])
    next_id = property(lambda self: len(self.vectors))
    ids = property(lambda self: np.flatnonzero(self.removed_by == 0))

    def descends_from(self, version):
        return version in self.history

    def is_latest(self):
        return self.latest

    def removed_since(self, change):
        return np.flatnonzero(self.removed_by > change)

    def vectors_between(self, start, stop):
        ids = self.ids[(self.ids >= start) & (self.ids < stop)]
        return (
            (ids[at : at + 999], self.vectors[ids[at : at + 999]]) for at in range(0, len(ids), 999)
        )

    def vectors_of(self, ids):
        assert not self.removed_by[ids].any()
        return self.vectors[ids]


def points(count, seed):
    """Around 300 identities in 20 groups; point `i` is of identity `i % 300`."""
    random = np.random.default_rng(0)
    centers = random.normal(size=(20, DIM))[np.arange(300) % 20] + random.normal(size=(300, DIM))
    noise = np.random.default_rng(seed + 1).normal(size=(count, DIM))
    return unit(centers[np.arange(count) % 300] + 0.8 * noise).astype(np.float32)


QUERIES = points(60, seed=99)


def recall(index, database, queries=QUERIES, k=10, allowed=None):
    """Also holds each answer to standing ids, without repeats, and exact, falling cosines."""
    among = None if allowed is None else Allowed(allowed)
    cosines, found = index.nearest(database, queries, k, among)
    ids = database.ids if allowed is None else np.asarray(allowed)
    exact = ids[np.argsort(-queries @ database.vectors[ids].T)[:, :k]]
    count = exact.shape[1]
    assert (found[:, count:] == -1).all()
    assert np.isneginf(cosines[:, count:]).all()
    cosines, found = cosines[:, :count], found[:, :count]
    assert np.isin(found, ids).all()
    assert (np.diff(np.sort(found)) > 0).all()
    assert (np.diff(cosines) <= 0).all()
    true = np.einsum("qd,qkd->qk", queries, database.vectors[found])
    np.testing.assert_allclose(cosines, true, atol=1e-6)
    return (exact[:, :, None] == found[:, None]).any(2).mean() if count else 1.0


def files(path):
    return sorted(path.glob("*.cells"))


@pytest.fixture(scope="module")
def built(tmp_path_factory, few_are_many):
    path, database = tmp_path_factory.mktemp("built"), Database.of(points(ROWS, 0))
    CellIndex(path).update(database)
    return path, database


@pytest.fixture
def indexed(built, tmp_path):
    return shutil.copytree(built[0], tmp_path / "cells"), built[1]


@pytest.fixture
def rows_read(monkeypatch):
    counts, read = [], Segment._read

    def counted(self, numbers):
        counts.append(len(numbers) * PAGE_ROWS)
        return read(self, numbers)

    monkeypatch.setattr(Segment, "_read", counted)
    return counts


def test_a_small_gallery_is_searched_exactly_and_has_no_files(tmp_path):
    index, database = CellIndex(tmp_path / "cells"), Database.of(points(0, 0))
    for change in [{}, {"add": points(4, 0)}, {"add": points(900, 1), "remove": range(2)}]:
        index.update(database := database.change(**change))
        assert recall(index, database) == 1
    assert recall(index, database, allowed=database.ids[::2]) == 1
    assert recall(index, database, allowed=database.ids[:0]) == 1
    assert not list(tmp_path.iterdir())


def test_a_query_reads_few_rows_and_finds_its_neighbours(indexed, rows_read):
    path, database = indexed
    assert recall(CellIndex(path), database) >= 0.95
    assert sum(rows_read) / len(QUERIES) < ROWS / 4
    assert recall(CellIndex(path), database, QUERIES[:2], k=ROWS + 5) == 1


@pytest.mark.parametrize("kind", ["close together", "copies", "no structure"])
def test_awkward_vectors(kind, tmp_path):
    vectors = points(3060, 0)
    if kind == "close together":
        vectors = unit(0.03 * vectors + np.eye(DIM, dtype=np.float32)[0]).astype(np.float32)
    elif kind == "no structure":
        vectors = unit(np.random.default_rng(0).normal(size=vectors.shape)).astype(np.float32)
    else:
        vectors[:] = vectors[0]
    index, database = CellIndex(tmp_path), Database.of(vectors[60:])
    if kind == "copies":
        assert index.nearest(database, vectors[:1], 3)[0] == pytest.approx(1, abs=1e-6)
    else:
        assert recall(index, database, vectors[:60]) >= 0.95


def test_rare_features_on_weak_axes_do_not_swamp_the_centres(tmp_path, rows_read):
    random = np.random.default_rng(0)
    vectors = np.zeros((ROWS + 60, DIM))
    vectors[:, :6] = random.normal(size=(len(vectors), 6))
    kinds = np.arange(len(vectors)) % 500
    for axis in range(6, DIM):  # each is used by one small clump
        vectors[kinds == axis, :6] = 0.03 * vectors[kinds == axis, :6] + random.normal(size=6)
        vectors[kinds == axis, axis] = 0.1
    vectors = unit(vectors).astype(np.float32)
    assert recall(CellIndex(tmp_path), Database.of(vectors[60:]), vectors[:60]) >= 0.95
    assert sum(rows_read) / 60 < ROWS / 4


@pytest.mark.parametrize("share", [0.001, 0.01, 0.5])
@pytest.mark.parametrize("place", ["near", "far", "anywhere"])
def test_filters(share, place, indexed):
    path, database = indexed
    index, recalls = CellIndex(path), []
    for number, query in enumerate(QUERIES[:20]):
        cosines = database.vectors @ query
        keys = {
            "near": -cosines,
            "far": cosines,
            "anywhere": np.random.default_rng(number).random(ROWS),
        }
        allowed = np.argsort(keys[place])[: round(share * ROWS)]
        recalls.append(recall(index, database, query[None], allowed=allowed))
    assert np.mean(recalls) >= 0.95


def test_a_reader_follows_a_writer_through_many_changes(indexed):
    path, database = indexed
    writer, reader, random = CellIndex(path), CellIndex(path), np.random.default_rng(0)
    for step, added in enumerate([1, 150, 0, 40, 200, 120, 1500, 0, 0]):
        removed = random.choice(database.ids, 2500 if step == 8 else 30, replace=False)
        before, database = database, database.change(points(added, step + 1), removed)
        if step % 2:  # between the commit and the index's update
            assert recall(reader, database) >= 0.9
        writer.update(database)
        assert recall(reader, database) >= 0.9
        assert recall(CellIndex(path), replace(before, latest=False), QUERIES[:20]) >= 0.9
        assert 1 <= len(files(path)) <= 3
    assert writer.check(database) == []
    assert sum(file.stat().st_size for file in files(path)) < 2 * DIM * len(database.ids)


def test_an_erased_image_leaves_only_its_id(indexed):
    path, database = indexed
    (file,) = files(path)

    def contents():
        segment = Segment(file.name, folder.SharedFile.open(file))
        pages = np.concatenate(list(segment.blocks()))
        codes = pages["code"].transpose(0, 2, 1).reshape(-1, DIM)
        centers = segment.centers["code"].transpose(0, 2, 1).reshape(-1, DIM)
        return segment, pages["id"].ravel(), codes.any(1) | (pages["scale"].ravel() != 0), centers

    segment, ids, has_bytes, centers = contents()
    cell = np.arange(*segment.starts[3:5])
    erased = [*cell, ROWS - 1]
    assert has_bytes[:ROWS].all()
    assert centers[3].any()
    after = database.change(remove=ids[erased])
    CellIndex(path).update(after)
    _, _, has_bytes, centers = contents()
    assert np.flatnonzero(~has_bytes[:ROWS]).tolist() == erased
    assert not centers[3].any()
    assert recall(CellIndex(path), after, database.vectors[ids[erased]]) >= 0.9

    # With the database restored from before, those images are found again.
    found = CellIndex(path).nearest(database, database.vectors[ids[erased]], 1)[1]
    np.testing.assert_array_equal(found[:, 0], ids[erased])


def test_an_erased_row_is_found_by_a_reader_to_whom_it_still_stands(indexed):
    path, database = indexed
    reader = CellIndex(path)
    expected = reader.nearest(database, QUERIES, 10)[1]
    CellIndex(path).update(database.change(remove=expected[:, 0]))
    for index in (reader, CellIndex(path)):
        np.testing.assert_array_equal(index.nearest(database, QUERIES, 10)[1], expected)


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize("damage", ["delete", "cut", "header", "centres", "rows", "moved", "ids"])
def test_damage_costs_only_time(damage, is_open, indexed):
    path, database = indexed
    index, (file,) = CellIndex(path), files(path)
    expected = CellIndex(path).nearest(database, QUERIES, 10)
    if is_open:
        index.nearest(database, QUERIES[:1], 10)
    content = bytearray(file.read_bytes())
    size, page = len(content), (DIM + 17) * PAGE_ROWS
    if damage == "cut":
        del content[size // 2 :]
    elif damage == "moved":
        content[-20 * page : -10 * page] = content[-30 * page : -20 * page]
    else:
        at = {"header": 100, "centres": 2 * page, "ids": size - 900}.get(damage, size // 2)
        content[at : at + 600] = bytes(600)
    if damage == "delete":
        file.unlink()
    else:
        file.write_bytes(content)
        assert index.check(database) == [file.name]
    np.testing.assert_array_equal(index.nearest(database, QUERIES, 10), expected)
    assert recall(index, database, QUERIES[:5], allowed=database.ids[::7]) >= 0.95


def test_an_index_of_another_history_or_model_is_built_again(indexed):
    path, database = indexed
    index = CellIndex(path)
    lost, restored = (database.change(add=points(300, seed)) for seed in (1, 2))
    upgraded = Database.of(points(2500, 3)[::-1], "another model")
    for state in (lost, restored, database, upgraded):
        assert recall(index, state) >= 0.95
        assert recall(CellIndex(path), state) >= 0.95
        assert bool(index.check(state)) == (state is restored or state is database)
        index.update(state)
        assert index.check(state) == []


def test_an_older_copy_of_the_index_is_erased_again(built, indexed):
    path, database = indexed
    after = database.change(remove=range(0, ROWS, 50))
    CellIndex(path).update(after)
    erased = files(path)[0].read_bytes()
    shutil.copytree(built[0], path, dirs_exist_ok=True)
    assert recall(CellIndex(path), after) >= 0.9
    CellIndex(path).update(after)
    assert files(path)[0].read_bytes() == erased


def test_an_old_snapshot_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(cell_index, "_MOST_HELD_VALUES", 0)
    database = replace(Database.of(points(1500, 0)), latest=False)
    assert recall(CellIndex(tmp_path), database) == 1
    assert not files(tmp_path)


def test_a_reader_does_not_wait_for_a_writer_and_then_uses_its_work(tmp_path, rows_read):
    database, reader = Database.of(points(1500, 0)), CellIndex(tmp_path)
    with holding(tmp_path / "lock"):
        assert recall(reader, database) == 1
    assert not rows_read
    CellIndex(tmp_path).update(database)
    rows_read.clear()
    assert recall(reader, database) == 1
    assert rows_read


@pytest.mark.parametrize("code", [errno.EROFS, errno.ENOSPC])
def test_a_folder_that_cannot_be_written(code, built, tmp_path, monkeypatch, rows_read):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(folder, "holding" if code == errno.EROFS else "replacing", refuse)
    index, database = CellIndex(tmp_path), built[1]
    index.update(database)
    assert recall(index, database) >= 0.95
    assert 0 < sum(rows_read) / len(QUERIES) < ROWS / 4
    assert not files(tmp_path)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="There is no fork here.")
def test_forks_answer_as_their_parent(indexed):
    path, database = indexed
    index = CellIndex(path)
    expected = index.nearest(database, QUERIES, 10)
    in_forks(
        lambda _: np.testing.assert_array_equal(index.nearest(database, QUERIES, 10), expected)
    )
