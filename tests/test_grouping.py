"""Unknown photos become identities."""

import csv
import shutil

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

import nearkin


@pytest.mark.parametrize("sizes", [[1], [3] * 40, [20] * 30, [300, 100, 30, 10, 5, 5]], ids=len)
def test_the_number_of_groups_is_found(sizes, tmp_path):
    random = np.random.default_rng(0)
    truth = random.permutation(np.repeat(np.arange(len(sizes)), sizes))
    points = random.normal(size=(len(sizes), 64))[truth] + random.normal(0, 0.5, (len(truth), 64))
    np.save(tmp_path / "points.npy", points)
    summary = nearkin.cluster(tmp_path / "points.npy", tmp_path / "groups")
    assert adjusted_rand_score(truth, np.load(tmp_path / "groups/labels.npy")) > 0.95
    assert np.load(tmp_path / "groups/centers.npy").shape == (summary["clusters"], 64)


def test_flags_of_k_means_need_a_number(tmp_path):
    with pytest.raises(nearkin.InputError, match=r"Without --clusters.*max_iter"):
        nearkin.cluster(tmp_path / "points.npy", tmp_path / "groups", max_iter=3)


def test_the_corrected_table_is_enrolled(herd, trained, strays, browser, tmp_path):
    (tmp_path / "photos").mkdir()
    for photo in strays.glob("beetle-011[2-5]/*.jpg"):
        shutil.copy(photo, tmp_path / "photos" / f"{photo.parent.name}-{photo.name}")
    nearkin.embed(trained, tmp_path / "photos", tmp_path / "unknown")
    summary = nearkin.cluster(tmp_path / "unknown", tmp_path / "groups")
    page = browser.new_page(viewport={"width": 390, "height": 800})
    page.goto((tmp_path / "groups/groups.html").as_uri())
    assert page.evaluate("[...document.images].filter(i => i.naturalWidth).length") >= 12
    assert page.evaluate("document.documentElement.scrollWidth") <= 390

    with (tmp_path / "groups/groups.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert len({row["label"] for row in rows}) == summary["clusters"]
    rows[0]["label"], rows[1]["label"] = "Rosa", ""
    with (tmp_path / "corrected.csv").open("w", newline="") as file:
        csv.writer(file, delimiter=";").writerows([rows[0], *(row.values() for row in rows)])
    done = herd.add(tmp_path / "corrected.csv")
    assert (done["added"], done["unlabelled"]) == (23, 1)
    assert herd.identify(rows[0]["path"])[0]["label"] == "Rosa"


def groups_page(vectors, trained, beetles, browser, folder, clusters=None):
    """Of as many images, with these in the place of their own vectors."""
    (folder / "photos").mkdir()
    for number, photo in zip(range(len(vectors)), sorted(beetles.glob("*/*.jpg")), strict=False):
        shutil.copy(photo, folder / f"photos/{number:03}.jpg")
    nearkin.embed(trained, folder / "photos", folder / "unknown")
    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    np.save(folder / "unknown/embeddings.npy", units.astype(np.float32))
    nearkin.cluster(folder / "unknown", folder / "groups", clusters=clusters)
    page = browser.new_page()
    page.goto((folder / "groups/groups.html").as_uri())
    return page


def test_the_page_shows_every_image_and_trusts_tight_groups(trained, beetles, browser, tmp_path):
    random = np.random.default_rng(0)
    truth = np.repeat(np.arange(71), [20] + [3] * 70)
    vectors = random.normal(size=(71, 16))[truth] + random.normal(0, 0.05, (len(truth), 16))
    page = groups_page(vectors, trained, beetles, browser, tmp_path, clusters=71)
    assert (page.locator("img").count(), page.locator("section").count()) == (len(truth), 71)
    assert page.locator("section:not(:has(.warning))").count() > 50


def test_unrelated_images_make_no_sure_group(trained, beetles, browser, tmp_path):
    vectors = np.random.default_rng(0).normal(size=(20, 16))
    page = groups_page(vectors, trained, beetles, browser, tmp_path)
    several = page.locator("section:has(figure + figure)")
    assert several.filter(has_text="Doubtful:").count() == several.count() > 0
