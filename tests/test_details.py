"""`--match-details` on the commands, with identities that differ only in fine patterns."""

import csv
import json
import shutil

import numpy as np
import pytest
from PIL import ExifTags, Image
from test_matching import pattern

import nearkin
from helpers import TINY, on_ranks
from nearkin.cli import main

IDENTITIES = 16
SHIFTS = [(0, 0), (7, 2), (2, 8), (9, 9), (5, 5)]  # the last view is the query


def view(identity, number):
    x, y = SHIFTS[number]
    return pattern(identity, (60, 50)).crop((x, y, x + 50, y + 40))


def write_rows(path, rows, header=("path", "label")):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def rows_of(identities, numbers):
    return [(f"{i}-{n}.png", f"animal{i}") for i in identities for n in numbers]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Queries include three strangers. The model has seen none of this, and has a threshold."""
    folder = tmp_path_factory.mktemp("patterns")
    for identity in range(IDENTITIES + 3):
        for number in range(5):
            view(identity, number).save(folder / f"{identity}-{number}.png")
    write_rows(folder / "gallery.csv", rows_of(range(IDENTITIES), range(4)))
    write_rows(folder / "queries.csv", rows_of(range(IDENTITIES + 3), [4]))
    return folder


@pytest.fixture(scope="module")
def stored(trained, data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored") / "gallery"
    nearkin.embed(trained, data / "gallery.csv", folder, match_details=True)
    return folder


@pytest.fixture(scope="module")
def measured(trained, data):
    gallery = data / "gallery.csv"
    return nearkin.evaluate(trained, data / "queries.csv", gallery=gallery, match_details=True)


def test_details_find_what_the_embedding_cannot(trained, data, measured):
    plain = nearkin.evaluate(trained, data / "queries.csv", gallery=data / "gallery.csv")
    assert measured["details"]["recall_at_1_without"] == plain["recall_at_1"] < 0.5
    assert measured["details"]["basis"] == "gallery"
    assert measured["recall_at_1"] == 1


def test_search_ranks_as_eval_scores_and_both_hold_the_cosine_to_the_threshold(
    trained, data, stored
):
    asked = (trained, stored, data / "queries.csv")
    cosines = [
        {result["path"]: result["score"] for result in query["results"]}
        for query in nearkin.search(*asked, k=64)["queries"]
    ]
    every = [q["results"] for q in nearkin.search(*asked, k=64, match_details=True)["queries"]]
    firsts = sorted(results[0]["score"] for results in every)
    threshold = (firsts[8] + firsts[9]) / 2
    found = nearkin.search(*asked, k=3, match_details=True, threshold=threshold)["queries"]
    for query, results, its_cosines in zip(found, every, cosines, strict=True):
        assert [r["path"] for r in query["results"]] == [r["path"] for r in results[:3]]
        assert {r["path"]: r["score"] for r in results} == pytest.approx(its_cosines, abs=1e-5)
        assert results == sorted(results, key=lambda r: -r["combined_score"])
    metrics = nearkin.evaluate(
        trained, asked[2], gallery=stored, match_details=True, threshold=threshold
    )
    accepted = [query["results"][0]["match"] for query in found]
    assert sum(accepted) == 10
    assert metrics["named_right"] == pytest.approx(np.mean(accepted[:IDENTITIES]))
    assert metrics["strangers_accepted"] == pytest.approx(np.mean(accepted[IDENTITIES:]))


def test_stored_details_need_no_images_and_go_when_the_folder_is_rewritten(
    trained, data, measured, tmp_path, messages
):
    images, out = shutil.copytree(data, tmp_path / "images"), tmp_path / "out"
    rows = [("missing.png", "animal0"), *rows_of(range(IDENTITIES), range(4))]
    write_rows(images / "gallery.csv", rows)
    (images / "missing.png").write_text("not an image")
    command = ["embed", str(trained), str(images / "gallery.csv"), f"--out={out}"]
    assert main([*command, "--match-details"]) == 0
    images.rename(tmp_path / "away")
    arguments = {"data": data / "queries.csv", "gallery": out, "match_details": True}
    again = nearkin.evaluate(trained, **arguments)
    assert again["details"] == pytest.approx(measured["details"], abs=1e-3)
    assert again["map"] == pytest.approx(measured["map"], abs=1e-3)

    (tmp_path / "away").rename(images)
    assert main(command) == 0
    assert not (out / "details.safetensors").exists()
    assert nearkin.evaluate(trained, **arguments, details_weight=1)["recall_at_1"] == 1
    assert any("holds no details" in message for message in messages)
    shutil.rmtree(images)
    with pytest.raises(nearkin.InputError, match="embed --match-details"):
        nearkin.evaluate(trained, **arguments)


def test_eval_takes_an_embed_folder_as_its_gallery(trained, data, stored, tmp_path, messages):
    queries, gallery = data / "queries.csv", data / "gallery.csv"
    nearkin.embed(trained, gallery, tmp_path / "short", dim=8)
    for folder, dim in [(stored, None), (tmp_path / "short", 8)]:
        expected = nearkin.evaluate(trained, queries, gallery=gallery, dim=dim)
        found = nearkin.evaluate(trained, queries, gallery=folder)
        assert found["map"] == pytest.approx(expected["map"], abs=2e-3)
        assert found["threshold"] == expected["threshold"]
    assert not any("find themselves" in message for message in messages)
    nearkin.evaluate(trained, gallery, gallery=stored)
    assert any("64 of the queries are also in" in message for message in messages)


def embed_and_evaluate(trained, data, out):
    nearkin.embed(trained, data / "gallery.csv", out, match_details=True)
    return nearkin.evaluate(trained, data / "queries.csv", gallery=out, match_details=True)


def test_two_processes_give_what_one_does(trained, data, measured, tmp_path):
    found, on_second_rank = on_ranks(2, embed_and_evaluate, trained, data, tmp_path / "out")
    assert found == on_second_rank
    for name in ("recall_at_1", "map", "named_right", "strangers_accepted", "details"):
        assert found[name] == pytest.approx(measured[name], abs=0.01)


def test_images_that_query_each_other_are_weighed_on_other_identities(trained, data, capsys):
    """Odd identities' labels are mixed up, so only even ones can show that details help."""
    rows = rows_of(range(IDENTITIES), range(5))
    mixed = [
        (path, f"{(i + 2 * n) % IDENTITIES if i % 2 else i:02}")
        for (path, _), (i, n) in zip(rows, np.ndindex(IDENTITIES, 5), strict=True)
    ]
    table = write_rows(data / "mixed.csv", sorted(mixed, key=lambda row: row[1]))
    assert main(["eval", str(trained), str(table), "--match-details", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["details"]["basis"] == "other queries"
    assert found["details"]["weight"] > 0
    assert found["recall_at_1"] <= found["details"]["recall_at_1_without"]


def test_copies_from_one_day_do_not_set_the_weight(trained, data, tmp_path):
    """Each identity shows another pattern on its second day."""
    rows = [(f"{i}-{n}.png", i // 2, i % 2) for i in range(16) for n in range(3)]
    table = write_rows(data / "days.csv", rows, ("path", "label", "group"))
    weights = [
        nearkin.embed(trained, table, tmp_path, columns=columns, match_details=True)["details"]
        for columns in (None, "group=none")
    ]
    assert weights[0] == {"weight": 0, "basis": "gallery"}
    assert weights[1]["weight"] > 0


def test_a_gallery_that_the_model_trained_on_is_recognised(data, tmp_path):
    nearkin.train(data / "gallery.csv", tmp_path / "run", **TINY, steps=2, holdout=0)
    found = nearkin.search(
        tmp_path / "run", data / "gallery.csv", data / "3-4.png", match_details=True
    )
    assert found["details"]["basis"] == "trained gallery"
    assert found["queries"][0]["results"][0]["label"] == "animal3"


@pytest.mark.parametrize("width", [1280, 390])
def test_the_page_joins_the_same_places_of_a_turned_and_boxed_photo(
    width,
    trained,
    data,
    tmp_path,
    browser,
):
    scene = pattern(99, (120, 100))
    scene.paste(view(5, 4), (60, 10))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    scene.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "scene.png", exif=exif)
    query = write_rows(tmp_path / "q.csv", [("scene.png", "[60, 10, 50, 40]")], ("path", "box"))
    gallery = [data / f"{identity}-0.png" for identity in range(8)]
    found = nearkin.search(trained, gallery, query, match_details=True, html=tmp_path / "a.html")
    best = found["queries"][0]["results"][0]
    assert found["details"]["basis"] == "default"
    assert best["path"].endswith("5-0.png")

    page = browser.new_page(viewport={"width": width, "height": 800})
    page.goto((tmp_path / "a.html").as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert f"20 of {best['matched_points']} matched points" in page.inner_text("body")
    drawing = page.locator("svg").first
    left, right = (image.bounding_box() for image in drawing.locator("image").all())
    assert left["width"] > 100
    dots = [dot.bounding_box() for dot in drawing.locator("circle").all()]
    middles = np.array([[d["x"] + d["width"] / 2, d["y"] + d["height"] / 2] for d in dots])
    in_query = (middles[::2] - (left["x"], left["y"])) * 50 / left["width"]
    in_result = (middles[1::2] - (right["x"], right["y"])) * 50 / right["width"]
    assert len(in_query) == 20
    assert np.abs(in_query + SHIFTS[4] - in_result).max() < 1.5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"details_weight": 0.1}, "needs --match-details"),
        ({"match_details": True, "details_weight": -1}, "a number from 0"),
        ({"match_details": True, "details_weight": float("nan")}, "a number from 0"),
        ({"match_details": True, "rerank": True}, "only one"),
    ],
)
def test_bad_arguments_are_named(arguments, message, data):
    with pytest.raises(nearkin.InputError, match=message):
        nearkin.evaluate("no model is opened", data / "gallery.csv", **arguments)


def test_damaged_details_are_named_and_leave_plain_search_working(trained, data, stored, tmp_path):
    folder = shutil.copytree(stored, tmp_path / "copy")
    manifest = json.loads((folder / "manifest.json").read_text())
    (folder / "manifest.json").write_text(json.dumps(manifest | {"details": {"weight": "x"}}))
    with pytest.raises(nearkin.InputError, match="does not describe"):
        nearkin.search(trained, folder, data / "0-4.png", match_details=True)
    (folder / "details.safetensors").unlink()
    with pytest.raises(nearkin.InputError, match="embed --match-details` again"):
        nearkin.search(trained, folder, data / "0-4.png", match_details=True)
    assert nearkin.search(trained, folder, data / "0-4.png")["queries"]
