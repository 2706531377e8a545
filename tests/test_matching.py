"""The parts that match details, alone."""

import math

import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter

from nearkin.errors import InputError
from nearkin.matching.features import find_features, side_of
from nearkin.matching.fusion import Evidence, fit_weight, probing
from nearkin.matching.geometry import count_support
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
    torch.manual_seed(0)
    table, queries = torch.randn(40, 5), torch.randn(30, 5)
    cell_of_row = torch.randint(9, (40,))  # the tenth cell is empty
    opened = torch.stack([torch.randperm(11)[:2] - 1 for _ in queries])
    is_hidden = torch.rand(30, 40) < 0.2
    lists, order = InvertedLists.sort(table, cell_of_row, 10)
    products, rows = lists.top_k(queries, opened, k, lambda q, cell: is_hidden[q][:, order[cell]])
    for n, query in enumerate(queries):
        seen = [r for r in range(40) if cell_of_row[r] in opened[n] and not is_hidden[n, r]]
        best = sorted(seen, key=lambda r: -float(table[r] @ query))[:k]
        assert order[rows[n, : len(best)]].tolist() == best
        assert rows[n, len(best) :].tolist() == [-1] * (k - len(best))
        assert torch.allclose(products[n, : len(best)], table[best] @ query, atol=1e-5)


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
    torch.manual_seed(0)
    query = gallery[3]
    shuffled = query._replace(points=query.points[torch.randperm(len(query.points))])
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
