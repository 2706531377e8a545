"""The parts that match details, alone."""

import math

import numpy as np
import pytest
from PIL import Image, ImageFilter
from scipy import ndimage

from nearkin.errors import InputError
from nearkin.evaluation.fusion import fit_weight, probing
from nearkin.matching.evidence import Evidence
from nearkin.matching.features import Features, find_features, side_of
from nearkin.matching.filters import blur, eighths_of_a_turn, is_extreme
from nearkin.matching.geometry import count_support
from nearkin.matching.hamming import near_signatures
from nearkin.matching.index import DetailIndex
from nearkin.matching.index_file import load_index, save_index
from nearkin.matching.lists import InvertedLists
from nearkin.metrics.comparison import Comparison


def pattern(seed, size=(90, 70)):
    noise = np.random.default_rng(seed).integers(256, size=size[::-1], dtype=np.uint8)
    return Image.fromarray(noise).filter(ImageFilter.GaussianBlur(1))


@pytest.fixture(scope="module")
def gallery():
    return [find_features(pattern(seed)) for seed in range(30)]


@pytest.fixture(scope="module")
def index(gallery):
    return DetailIndex.build(gallery)


@pytest.mark.parametrize("k", [1, 7])
def test_lists_find_the_best_rows_of_the_opened_cells(k):
    random = np.random.default_rng(0)
    table, queries = (random.standard_normal((n, 5), np.float32) for n in (40, 30))
    cell_of_row = random.integers(9, size=40)  # the tenth cell is empty
    opened = np.stack([random.permutation(11)[:2] - 1 for _ in queries])
    lists, order = InvertedLists.sort(table, cell_of_row, 10)
    for query, cells, rows in zip(queries, opened, lists.top_k(queries, opened, k), strict=True):
        seen = [row for row in range(40) if cell_of_row[row] in cells]
        best = sorted(seen, key=lambda row: -table[row] @ query)[:k]
        assert order[rows[: len(best)]].tolist() == best
        assert rows[len(best) :].tolist() == [-1] * (k - len(best))


@pytest.mark.parametrize("rows, wanted", [(50, 10**6), (3000, 10**6), (3000, 1000)])
def test_hits_are_the_signatures_that_differ_least(rows, wanted):
    random = np.random.default_rng(0)
    table, asked = (random.integers(2**64, size=n, dtype=np.uint64) for n in (rows, 20))
    lists, _ = InvertedLists.sort(table, random.integers(6, size=rows), 7)
    points, cells = np.arange(20) // 2, np.arange(20) % 7
    visited = sorted(
        (point, (int(bits) ^ int(lists.table[row])).bit_count(), row)
        for point, cell, bits in zip(points, cells, asked, strict=True)
        for row in range(*lists.starts[cell : cell + 2])
    )
    hits = list(zip(*near_signatures(lists, points, cells, asked, wanted), strict=True))
    limit = sorted(distance for _, distance, _ in visited)[len(hits) - 1]
    assert hits == [(point, row) for point, distance, row in visited if distance <= limit]
    assert len(hits) == pytest.approx(min(wanted, len(visited)), rel=0.5)


@pytest.mark.parametrize("shape", [(2, 40), (37, 53)])
def test_filters_agree_with_scipy(shape):
    pixels, other = np.random.default_rng(0).standard_normal((2, *shape), np.float32)
    assert np.allclose(
        blur(pixels, 1.3), ndimage.gaussian_filter(pixels, 1.3, truncate=3), atol=1e-5
    )
    highest, lowest = ndimage.maximum_filter(pixels, 5), ndimage.minimum_filter(pixels, 5)
    assert np.array_equal(is_extreme(pixels), (pixels == highest) | (pixels == lowest))
    assert np.allclose(
        eighths_of_a_turn(pixels, other) * 45, np.degrees(np.arctan2(pixels, other)), atol=0.1
    )


def test_features_come_back_from_their_bytes(gallery):
    again = Features.from_bytes(gallery[0].to_bytes())
    assert all(map(np.array_equal, again, gallery[0]))


def test_support_is_what_a_loop_counts():
    random = np.random.default_rng(0)
    here = random.random((60, 2)) / 3
    pairs = np.hstack([here, here + random.normal(0.2, 0.015, (60, 2))]).astype(np.float32)

    def agree(first, second):
        step, other_step = np.split(first - second, 2)
        near, other_near = math.hypot(*step), math.hypot(*other_step)
        is_alike = math.dist(step, other_step) < 0.01 + near / 4
        return is_alike and near < 0.15 and min(near, other_near) > 0.03

    expected = [sum(agree(first, second) for second in pairs) for first in pairs]
    assert count_support(pairs).tolist() == expected
    assert 0 < np.mean(expected) < 30


def test_a_cropped_enlarged_and_dimmed_view_is_found_with_its_points_in_place(index):
    view = pattern(7).crop((8, 4, 88, 68)).resize((100, 80), Image.Resampling.BICUBIC)
    ((best, second, *_),) = index.search([find_features(view.point(lambda x: 0.6 * x + 20))])
    assert best.row == 7
    assert best.strength > 10 * second.strength
    in_view = best.pairs[:30, :2] * side_of((100, 80))
    in_original = best.pairs[:30, 2:] * side_of((90, 70))
    assert np.abs(in_view * 0.8 + (8, 4) - in_original).max() < 2


def test_the_same_details_in_another_arrangement_count_for_little(index, gallery):
    query = gallery[3]
    shuffled = query._replace(points=np.random.default_rng(0).permutation(query.points))
    in_place, scattered = index.search([query, shuffled])
    assert in_place[0].strength > 10 * scattered[0].strength


def test_each_query_misses_only_what_is_hidden_from_it(index, gallery):
    found = index.search([gallery[2], gallery[2]], [np.array([2, 5]), np.array([], int)])
    first, second = ([match.row for match in matches] for matches in found)
    assert not {2, 5} & set(first)
    assert second[0] == 2


@pytest.mark.parametrize("size", [(1, 1), (3000, 2), (40, 40)])
def test_blank_and_tiny_images_match_nothing(size, index, gallery, tmp_path):
    blank = find_features(Image.new("RGB", size, "red"))
    assert list(index.search([blank])) == [[]]
    save_index(tmp_path / "index", DetailIndex.build([blank]))
    assert list(load_index(tmp_path / "index").search([gallery[0], blank])) == [[], []]


def test_a_gallery_of_one_image_is_searched(gallery):
    (same,), other = DetailIndex.build(gallery[:1]).search(gallery[:2])
    assert same.strength > 10 * sum(match.strength for match in other)


def test_a_saved_index_answers_alike_and_a_damaged_one_is_refused(index, gallery, tmp_path):
    save_index(path := tmp_path / "index", index)
    (before,), (after,) = (each.search(gallery[:1]) for each in (index, load_index(path)))
    assert [match[:2] for match in before] == [match[:2] for match in after]
    content = path.read_bytes()
    damaged = {
        "Cannot read": content[:-100],
        "Upgrade nearkin": content.replace(b'"format_version":"1"', b'"format_version":"2"'),
        "checksum": content[:-100] + bytes(100),
        "damaged": content.replace(b'"images":"30"', b'"images":"10"'),
    }
    for number, (message, changed) in enumerate(damaged.items()):
        (other := tmp_path / str(number)).write_bytes(changed)
        with pytest.raises(InputError, match=message):
            load_index(other)


def weight_for(noise, points_to, groups=None, expected_recall=None):
    """40 identities of 4 images. `points_to` gives the image that a probe's details speak for."""
    random = np.random.default_rng(0)
    labels = np.arange(160) // 4
    vectors = random.normal(size=(40, 32))[labels] + noise * random.normal(size=(160, 32))
    comparison = Comparison.of(vectors, labels, groups=(groups, None))
    rows = np.arange(0, 160, 2)
    evidence = [Evidence(np.array([points_to(row)]), np.float32([2])) for row in rows]
    return fit_weight(probing(comparison, rows), evidence, expected_recall)


def test_details_get_weight_only_if_they_help():
    assert weight_for(2, lambda row: row + 1) > 0.1
    assert weight_for(2, lambda row: (row + 9) % 160) == 0
    assert weight_for(2, lambda row: row) == 0  # finding itself is no help


def test_matches_inside_a_group_earn_no_weight():
    assert weight_for(2, lambda row: row + 1, groups=np.arange(160) // 2) == 0


def test_a_model_that_knows_the_gallery_by_heart_does_not_silence_details():
    assert weight_for(0.2, lambda row: row + 1) == 0
    assert weight_for(0.2, lambda row: row + 1, expected_recall=0.5) > 0
    assert weight_for(0.2, lambda row: (row + 9) % 160, expected_recall=0.5) == 0


def test_a_model_that_half_knows_the_gallery_is_taken_to_be_weak():
    """Details are right a third of the time, which only helps cosines that are worse than that."""

    def points_to(row):
        return row + 1 if row % 3 == 0 else (row + 9) % 160

    assert weight_for(1.0, points_to) == 0
    assert weight_for(1.0, points_to, expected_recall=0.9) > 0
