"""`search` and `eval` decide as `identify` does."""

import numpy as np
import pytest
from PIL import Image

import nearkin
from nearkin.cli import evaluate as eval_command
from nearkin.evaluation import naming


def table(path, files, group=None):
    rows = (f"{f},{f.parent.name}" + (f",{group(f)}" if group else "") for f in files)
    path.write_text("\n".join(["path,label" + (",group" if group else ""), *rows]))
    return path


@pytest.fixture
def photos(strays):
    """Two new ones of each of the 12 enrolled strays, and of 4 strangers."""
    return sorted(strays.glob("*/0[45].jpg"))


@pytest.fixture
def lenient(herd):
    """It names some strangers and misses some known photos, so that both shares can be wrong."""
    herd.calibrate(false_accept_rate=0.3)
    return herd


def shares_of(gallery, photos):
    known = set(gallery.labels())
    labels = [answer["label"] for answer in gallery.identify(photos)]
    pairs = [(label, photo.parent.name) for label, photo in zip(labels, photos, strict=True)]
    return {
        "named_right": np.mean([label == own for label, own in pairs if own in known]),
        "strangers_accepted": np.mean([bool(label) for label, own in pairs if own not in known]),
    }


@pytest.mark.parametrize("details", ["off", "on"])
def test_search_marks_only_the_identity_that_identify_names(
    details, lenient, exported, photos, tmp_path
):
    info = lenient.calibrate(details=details)
    Image.new("RGB", (32, 32), "grey").save(blank := tmp_path / "blank.png")
    asked, page = [*photos, blank], tmp_path / "found.html"
    labels = [answer["label"] for answer in lenient.identify(asked)]
    named = sum(map(bool, labels))
    assert 0 < named < len(photos)
    found = nearkin.search(exported, lenient, asked, k=8, html=page)
    assert (found["threshold"], found["expected_strangers_accepted"]) == (info["threshold"], 0.3)
    assert [query["label"] for query in found["queries"]] == labels
    marks = [(r["match"], r["label"] == q["label"]) for q in found["queries"] for r in q["results"]]
    assert all(match is expected for match, expected in marks)
    assert f"Queries with a match: {named} of {len(asked)}" in page.read_text("utf-8")


def test_search_with_nobody_named_or_with_a_threshold(herd, exported, photos):
    herd.calibrate(false_accept_rate=1e-4)
    (query,) = nearkin.search(exported, herd, photos[-1])["queries"]
    assert query["label"] is None
    assert {each["match"] for each in query["results"]} == {False}
    bar = query["results"][2]["score"]
    (query,) = nearkin.search(exported, herd, photos[-1], threshold=bar)["queries"]
    assert [each["match"] for each in query["results"]] == [True] * 3 + [False] * 2
    assert "label" not in query


@pytest.mark.parametrize("details", ["off", "on"])
def test_eval_of_a_gallery_counts_what_identify_answers(
    details, lenient, exported, photos, tmp_path
):
    lenient.calibrate(details=details)
    found = nearkin.evaluate(exported, table(tmp_path / "asked.csv", photos), gallery=lenient)
    decision, expected = found["decision"], shares_of(lenient, photos)
    assert {key: decision[key] for key in expected} == pytest.approx(expected)
    assert (decision["false_accept_rate"], decision["with_details"]) == (0.3, details == "on")
    assert (decision["queries"], decision["strangers"], decision["is_sample"]) == (24, 8, False)
    assert f"names {expected['named_right']:.1%}" in eval_command.describe(found)


@pytest.mark.parametrize("details", ["off", "on"])
def test_eval_of_images_counts_what_their_gallery_would_answer(
    details, lenient, enrolled, exported, photos, tmp_path, monkeypatch
):
    monkeypatch.setattr(naming, "DEFAULT_RATE", 0.3)
    lenient.calibrate(details=details)
    asked, known = table(tmp_path / "asked.csv", photos), enrolled.parent / "herd.csv"
    found = nearkin.evaluate(exported, asked, gallery=known, match_details=details == "on")
    expected = shares_of(lenient, photos)
    assert {key: found["decision"][key] for key in expected} == pytest.approx(expected)
    assert found["decision"]["with_details"] == (details == "on")


def test_a_query_is_not_named_by_a_photo_of_its_own_group(exported, strays, tmp_path):
    files = sorted(strays.glob("*/0[0-3].jpg"))
    known = table(tmp_path / "known.csv", files[:48], group=lambda file: file.stem)
    named = [
        nearkin.evaluate(exported, table(tmp_path / "asked.csv", files, group), gallery=known)
        for group in (lambda file: "later", lambda file: file.stem)
    ]
    assert named[0]["decision"]["named_right"] == 1  # each finds itself
    assert named[1]["decision"]["named_right"] <= named[1]["recall_at_1"] < 1


def test_a_huge_evaluation_takes_a_sample_and_says_so(
    enrolled, exported, photos, tmp_path, monkeypatch
):
    monkeypatch.setattr(naming, "MOST_POOLED", 24)
    monkeypatch.setattr(naming, "_MOST_ASKED", 7)
    asked = table(tmp_path / "asked.csv", photos)
    found = nearkin.evaluate(exported, asked, gallery=enrolled.parent / "herd.csv")
    assert "sample: 7 known queries, 7 strangers and 24 gallery" in eval_command.describe(found)
    assert (found["queries"], found["strangers"]) == (24, 8)
