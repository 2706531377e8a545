"""Enrolling, answering and looking after a gallery."""

import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import nearkin
from helpers import FARMS, TINY
from nearkin import Gallery, InputError
from nearkin.cli import main
from nearkin.embedding.encoder import Encoder
from nearkin.galleries import upgrading
from nearkin.galleries.local.backend import LocalBackend
from nearkin.galleries.local.index import folder as index_folder

FIRST, SECOND = "beetle-0100", "beetle-0101"


def unit(rows):
    return (rows / np.linalg.norm(rows, axis=-1, keepdims=True)).astype(np.float32)


def naive_scores(query, vectors, labels):
    """Each label's best cosine to the mean of its nearest 1 to 5 vectors."""
    scores = {}
    for label in set(labels):
        own = sorted(vectors[np.array(labels) == label], key=lambda vector: -vector @ query)
        scores[label] = max(unit(np.mean(own[:count], 0)) @ query for count in range(1, 6))
    return scores


def all_bytes(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def run(capsys, *arguments):
    assert main([*map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.fixture(scope="module")
def other_model(beetles, trained, tmp_path_factory):
    """In another space, and narrower."""
    out = tmp_path_factory.mktemp("other") / "run"
    nearkin.train(beetles, out, **TINY | {"weights": trained, "dim": 12}, steps=12, holdout=0)
    return out


def test_answers_equal_a_naive_search(herd, exported, strays):
    model, items = nearkin.load(exported), herd.items()
    vectors, labels = model.embed(i["path"] for i in items), [i["label"] for i in items]
    photos = sorted(strays.glob("*/05.jpg"))
    threshold = herd.info()["threshold"]
    answers = herd.identify(photos, k=3)
    for query, answer in zip(model.embed(photos), answers, strict=True):
        scores = naive_scores(query, vectors, labels)
        best = sorted(scores, key=scores.get, reverse=True)[:3]
        assert [each["label"] for each in answer["candidates"]] == best
        assert [each["score"] for each in answer["candidates"]] == pytest.approx(
            [scores[label] for label in best], abs=1e-4
        )
        assert answer["label"] == (best[0] if scores[best[0]] >= threshold else None)
        nearest = np.argmax(np.where(np.array(labels) == best[0], vectors @ query, -2))
        assert answer["candidates"][0]["path"] == items[nearest]["path"]
    assert herd.identify(items[5]["path"])[0]["label"] == items[5]["label"]


def test_every_form_of_photo_gets_the_same_answer(herd, strays):
    path = strays / FIRST / "05.jpg"
    image = Image.open(path)
    answers = herd.identify([path, str(path), path.read_bytes(), image, np.asarray(image)])
    assert [a["score"] for a in answers] == pytest.approx([answers[0]["score"]] * 5, abs=1e-5)


@pytest.mark.parametrize("level", [0, 128, 255])
def test_a_blank_frame_is_unknown_and_is_not_enrolled(level, herd):
    noise = np.random.default_rng(0).integers(-3, 4, (90, 120, 3))
    frame = (level + noise).clip(0, 255).astype(np.uint8)
    (answer,) = herd.identify([frame], threshold=-1)
    assert (answer["label"], answer["reason"]) == (None, "blank")
    assert list(herd.add([frame], "nobody")["skipped_images"].values()) == ["it is blank"]
    assert "nobody" not in herd.labels()


def test_photos_of_one_group_share_an_answer(herd, strays, tmp_path):
    photos = [strays / name / f"0{n}.jpg" for name in (FIRST, SECOND) for n in (4, 5)]
    rows = "".join(f"{photo},{photo.parent.name}\n" for photo in photos)
    (tmp_path / "asked.csv").write_text("path,group\n" + rows)
    alone = [{c["label"]: c["score"] for c in a["candidates"]} for a in herd.identify(photos, k=12)]
    together = herd.identify(tmp_path / "asked.csv", together=True)
    for first in (0, 2):
        means = {name: (alone[first][name] + alone[first + 1][name]) / 2 for name in alone[0]}
        assert together[first]["candidates"] == together[first + 1]["candidates"]
        assert together[first]["candidates"][0]["label"] == max(means, key=means.get)
        assert together[first]["score"] == pytest.approx(max(means.values()), abs=1e-5)


def test_users_columns_are_kept_and_filter_as_text(herd, strays):
    assert {item["columns"]["farm"] for item in herd.items()} == set(FARMS)
    for parity, farm in enumerate(FARMS):
        (answer,) = herd.identify(strays / FIRST / "05.jpg", k=20, where={"farm": farm})
        assert {int(each["label"][-1]) % 2 for each in answer["candidates"]} == {parity}
        assert len(answer["candidates"]) == 6
    assert herd.identify(strays / FIRST / "05.jpg", where={"farm": "x"})[0]["candidates"] == []
    with pytest.raises(InputError, match="Did you mean farm"):
        herd.identify(strays / FIRST / "05.jpg", where={"fram": "north"})


def test_adding_again_changes_nothing(herd, strays, tmp_path, messages):
    before = all_bytes(herd.folder)
    copy = shutil.copy(strays / FIRST / "00.jpg", tmp_path / "copy.jpg")
    done = herd.add([copy, strays / FIRST / "01.jpg"], labels=[FIRST, "someone else"])
    assert (done["added"], done["already_enrolled"]) == (0, 2)
    assert "1 image stayed under the label that came first" in messages[-1]
    assert all_bytes(herd.folder) == before


def test_a_reader_sees_each_change_and_ids_are_never_reused(herd):
    reader, vectors = Gallery.open(herd.folder), np.eye(16)[:3]
    assert herd.add_vectors(vectors * 7, ["a", "b'; --", "a"]).tolist() == [48, 49, 50]
    assert reader.nearest(vectors, k=1)[1].tolist() == [[48], [49], [50]]
    assert herd.relabel("a", "b'; --") == 2
    assert reader.labels()["b'; --"] == 3
    assert herd.remove(ids=[50]) == 1
    assert herd.add_vectors(vectors[2], "c").tolist() == [51]
    scores, ids = reader.nearest(vectors[2], k=53)
    assert (scores[0, 0], ids[0, 0]) == (1, 51)
    assert ids[0, -2:].tolist() == [-1, -1]
    assert [item["id"] for item in reader.items()] == [*range(50), 51]


def test_a_removed_identity_leaves_the_disk(herd, strays):
    herd.identify(strays / FIRST / "05.jpg", match_details=True)
    herd.add([(strays / FIRST / "04.jpg").read_bytes()], FIRST)
    ids = np.array([item["id"] for item in herd.items(FIRST)])
    vectors = LocalBackend.open(herd.folder).read(lambda view: view.vectors(ids))
    traces = [vector.tobytes() for vector in vectors] + [herd.thumbnail(id)[-200:] for id in ids]
    traces.append((strays / FIRST / "04.jpg").read_bytes()[-200:])
    assert all(trace in all_bytes(herd.folder) for trace in traces)
    assert herd.remove(labels=[FIRST]) == 5
    left = all_bytes(herd.folder)
    assert not any(trace in left for trace in [*traces, FIRST.encode()])
    (answer,) = herd.identify(strays / SECOND / "00.jpg", k=20, match_details=True)
    assert answer["label"] == SECOND
    assert len(answer["candidates"]) == 11


def test_it_can_be_moved_emptied_and_filled_again(herd, strays, tmp_path):
    moved = pickle.loads(pickle.dumps(Gallery.open(herd.folder.rename(tmp_path / "ä b#%"))))
    assert moved.remove(paths=strays / FIRST / "00.jpg") == 1
    assert moved.remove(list(moved.labels())) == 47
    assert moved.identify(strays / FIRST / "00.jpg")[0]["reason"] == "nothing enrolled"
    assert moved.add(strays / FIRST, labels=7)["added"] == 6
    assert moved.labels() == {"7": 6}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda g: g.remove([FIRST, "beetle-01000"]), "no label beetle-01000. Did you mean"),
        (lambda g: g.remove(paths=["nowhere.jpg"]), "no image nowhere.jpg"),
        (lambda g: g.remove(), "Say what to remove"),
        (lambda g: g.relabel(FIRST, " "), "A label must have"),
        (lambda g: g.add_vectors(np.ones((2, 3)), "a"), r"shape \(n, 16\)"),
        (lambda g: g.add_vectors(np.eye(16)[:2], ["a"]), "1 labels for 2"),
        (lambda g: g.add_vectors(np.eye(17, 16), "a"), "Row 16 of vectors is zero"),
        (lambda g: g.add([Image.linear_gradient("L")]), "None of the images has a label"),
        (lambda g: g.calibrate(false_accept_rate=5), "between 0 and 1"),
        (lambda g: g.identify([b"not an image"]), "Cannot read"),
        (lambda g: Gallery.create(g.folder, g.folder / g.info()["model"]), "a gallery already"),
        (lambda g: Gallery.open(g.folder / "index"), "is not a gallery"),
    ],
)
def test_bad_input_is_explained_and_changes_nothing(change, message, herd):
    before = herd.items()
    with pytest.raises(InputError, match=message):
        change(herd)
    assert herd.items() == before


def test_a_large_gallery_gets_an_index_with_exact_scores(exported, tmp_path, monkeypatch):
    monkeypatch.setattr(index_folder, "MOST_EXACT", 1000)
    random = np.random.default_rng(0)
    owners = random.integers(300, size=3100)
    points = unit(random.normal(size=(300, 16))[owners] + 0.3 * random.normal(size=(3100, 16)))
    vectors, queries = points[:3000], points[3000:]
    gallery = Gallery.create(tmp_path / "large", exported)
    for part in np.split(np.arange(3000), [800, 2900]):
        gallery.add_vectors(vectors[part], owners[part])
    assert any((gallery.folder / "cells").iterdir())
    gallery.remove([owners[3000]])
    cosines = np.where(owners[:3000] == owners[3000], -2, queries @ vectors.T)
    scores, ids = gallery.nearest(queries)
    assert scores == pytest.approx(np.take_along_axis(cosines, ids, 1), abs=1e-6)
    exact = np.argsort(-cosines)[:, :10]
    assert np.mean([np.isin(*pair).mean() for pair in zip(ids, exact, strict=True)]) > 0.93
    rare = gallery.nearest(queries[1], k=3, where={"label": owners[7]})[1]
    assert (
        rare[0].tolist() == np.argsort(-cosines[1] + 9 * (owners[:3000] != owners[7]))[:3].tolist()
    )


def test_the_threshold_keeps_its_promise_and_follows_the_gallery(exported, tmp_path):
    random = np.random.default_rng(1)
    points = unit(random.normal(size=(900, 1, 16)) + 0.35 * random.normal(size=(900, 4, 16)))
    strangers, gallery = points[400:, 0], Gallery.create(tmp_path / "herd", exported)
    gallery.calibrate(false_accept_rate=0.1)
    thresholds = []
    for first, end in ((0, 50), (50, 400)):
        gallery.add_vectors(points[first:end].reshape(-1, 16), np.arange(first, end).repeat(4))
        info = gallery.info()
        cosines = np.einsum("sd,ind->sin", strangers, points[:end])
        nearest = np.take_along_axis(points[None, :end], np.argsort(-cosines)[..., None], 2)
        best = np.einsum("sd,sind->sin", strangers, unit(nearest.cumsum(2))).max((1, 2))
        assert 0.04 < np.mean(best >= info["threshold"]) < 0.15
        assert (info["threshold_basis"], info["warning"]) == ("identities", None)
        thresholds.append(info["threshold"])
    assert thresholds[1] > thresholds[0] + 0.03
    assert "cannot support a rate of 0.01%" in gallery.calibrate(false_accept_rate=1e-4)["warning"]


def test_trained_identities_do_not_set_the_threshold(exported, beetles, strays, tmp_path):
    gallery = Gallery.create(tmp_path / "herd", exported)
    names = np.array([path.name for path in sorted(beetles.glob("*/"))])
    trained_on = names[nearkin.load(exported).metadata.trained_classes.among(names)]
    files = [file for name in trained_on for file in (beetles / name).iterdir()]
    gallery.add(files, [file.parent.name for file in files])
    assert gallery.info()["threshold_basis"] == "model"
    assert "--strangers" in gallery.info()["warning"]
    (tmp_path / "known.csv").write_text(f"path,label\n{strays / FIRST / '00.jpg'},{trained_on[0]}")
    with pytest.raises(InputError, match="enrolled or were trained on"):
        gallery.calibrate(tmp_path / "known.csv")
    assert gallery.calibrate(strays, false_accept_rate=0.2)["threshold_basis"] == "strangers"
    assert 0.05 < np.mean([bool(answer["label"]) for answer in gallery.identify(strays)]) <= 0.2
    assert gallery.calibrate([])["threshold_basis"] == "model"


def test_an_embed_folder_is_taken_without_embedding(
    herd, trained, other_model, strays, tmp_path, monkeypatch
):
    nearkin.embed(other_model, strays, tmp_path / "foreign")
    with pytest.raises(InputError, match="another model"):
        herd.add(tmp_path / "foreign")
    nearkin.embed(trained, strays, tmp_path / "own")
    monkeypatch.delattr(Encoder, "__call__")
    done = herd.add(tmp_path / "own")
    assert (done["added"], done["already_enrolled"]) == (48, 48)
    assert herd.thumbnail(95).startswith(b"\xff\xd8")


def test_search_and_eval_take_a_gallery(herd, enrolled, trained, other_model, strays, tmp_path):
    table, queries = enrolled.parent / "herd.csv", tmp_path / "queries.csv"
    rows = (f"{file},{file.parent.name}\n" for file in sorted(strays.glob("*/0[45].jpg")))
    queries.write_text("path,label\n" + "".join(rows))
    found, expected = (nearkin.evaluate(trained, queries, gallery=g) for g in (herd, table))
    assert found["map"] == pytest.approx(expected["map"], abs=1e-3)
    assert found["strangers"] == 8
    photo, page = strays / SECOND / "01.jpg", tmp_path / "found.html"
    found = nearkin.search(trained, herd.folder, photo, html=page, match_details=True)
    assert found["queries"][0]["results"][0]["path"] == str(photo)
    assert page.read_text().count("data:image") >= 6
    with pytest.raises(InputError, match="gallery upgrade"):
        nearkin.search(other_model, herd, photo)


def test_an_upgrade_resumes_while_the_old_model_answers(herd, other_model, strays, monkeypatch):
    photo = strays / "beetle-0115/00.jpg"
    herd.calibrate([strays / "beetle-0113", strays / "beetle-0114"], false_accept_rate=0.3)
    before = herd.identify(photo)
    with monkeypatch.context() as patch:
        patch.setattr(upgrading.Upgrade, "_deal_with_missing", lambda *_: sys.exit())
        with pytest.raises(SystemExit):
            herd.upgrade(other_model, force=True)
    assert herd.identify(photo) == before
    herd.add([Image.open(photo)], "late")
    items = herd.items()
    done = herd.upgrade(other_model, force=True)
    assert done["embedded"] == 1
    assert done["comparison"]["is_fair"]
    model, info = nearkin.load(other_model), herd.info()
    assert (info["space_id"], info["threshold_basis"]) == (model.space_id, "strangers")
    assert herd.items() == items
    scores, ids = herd.nearest(model.embed([item["path"] for item in items[:-1]] + [photo]), k=1)
    assert ids[:, 0].tolist() == [item["id"] for item in items]
    assert scores.min() > 0.9999
    assert [path.name for path in herd.folder.glob("model-*")] == [info["model"]]


def test_missing_images_stop_an_upgrade_and_are_listed(exported, other_model, strays, tmp_path):
    photos = shutil.copytree(strays, tmp_path / "photos")
    gallery = Gallery.create(tmp_path / "herd", exported)
    gallery.add(photos)
    photos.rename(tmp_path / "moved")
    (tmp_path / "moved" / FIRST / "00.jpg").unlink()
    shutil.copy(strays / SECOND / "00.jpg", tmp_path / "moved" / FIRST / "01.jpg")
    before = gallery.info()
    with pytest.raises(InputError, match="2 enrolled images cannot be embedded again"):
        gallery.upgrade(other_model, images=tmp_path / "moved", force=True)
    listed = (gallery.folder / "missing.csv").read_text()
    assert f"{FIRST}/00.jpg" in listed
    assert "has changed" in listed
    assert gallery.info() == before
    assert gallery.upgrade(other_model, use_thumbnails=True, force=True)["embedded"] == 2
    assert (len(gallery), gallery.info()["dim"]) == (96, 12)


def test_a_clearly_worse_model_is_refused(herd, beetles, tmp_path):
    nearkin.train(beetles, tmp_path / "poor", **TINY | {"dim": 2}, steps=1, holdout=0)
    with pytest.raises(InputError, match=r"clearly worse.*Recall@1 goes from"):
        herd.upgrade(tmp_path / "poor")
    assert herd.info()["dim"] == 16


def test_a_model_in_the_same_space_switches_without_embedding(herd, trained, strays):
    before = herd.identify(strays / FIRST / "05.jpg")[0]["score"]
    assert herd.upgrade(trained)["embedded"] == 0
    assert herd.info()["model"].endswith(".safetensors")
    assert herd.identify(strays / FIRST / "05.jpg")[0]["score"] == pytest.approx(before, abs=1e-4)


def test_the_commands(trained, strays, tmp_path, capsys):
    folder, photo = tmp_path / "herd", strays / FIRST / "00.jpg"
    assert main(["gallery", "add", str(folder), str(strays)]) == 2
    assert "--model MODEL" in capsys.readouterr().err
    for added in (96, 0):
        assert run(capsys, "gallery", "add", folder, strays, "--model", trained)["added"] == added
    run(capsys, "gallery", "relabel", folder, FIRST, "Zoë")
    run(capsys, "gallery", "remove", folder, "--label", SECOND, "--path", f"{FIRST}/05.jpg")
    run(capsys, "gallery", "calibrate", folder, "--false-accept-rate", 0.2)
    info = run(capsys, "gallery", "info", folder)
    assert (info["images"], info["labels"], info["false_accept_rate"]) == (89, 15, 0.2)
    (tmp_path / "broken.jpg").write_bytes(photo.read_bytes()[:100])
    named, broken = run(capsys, "identify", folder, photo, tmp_path / "broken.jpg")["results"]
    assert (named["path"], named["label"], len(named["candidates"])) == (str(photo), "Zoë", 5)
    assert (broken["label"], broken["reason"]) == (None, "unreadable")
    assert main(["identify", str(folder), str(photo), "--where", "label=Zoë"]) == 0
    assert capsys.readouterr().out == f"{photo}: Zoë 1.000\n"


def test_an_onnx_answer_imports_no_heavy_library(enrolled, strays):
    command = ["-X", "importtime", "-m", "nearkin", "identify", enrolled, strays / FIRST / "00.jpg"]
    done = subprocess.run([sys.executable, *command], capture_output=True, text=True, check=True)
    assert FIRST in done.stdout.partition(": ")[2]
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "onnxruntime" in imported
    assert not imported & {"torch", "lancedb", "pandas", "scipy"}


def test_a_version_1_gallery_opens_answers_and_changes(tmp_path):
    stored = shutil.copytree(Path(__file__).parent / "fixtures/version-1", tmp_path / "stored")
    gallery = Gallery.open(stored / "gallery")
    photo = stored / "images/beetle-0001/00.jpg"
    assert gallery.identify(photo, where={"farm": "north"})[0]["label"] == "beetle-0001"
    assert gallery.info()["threshold_basis"] == "strangers"
    assert gallery.add([photo], "beetle-0001")["already_enrolled"] == 1
    gallery.remove(["beetle-0000"])
    gallery.upgrade(stored / "run", images=stored / "images", embed_again=True)
    assert gallery.identify(photo)[0]["score"] == pytest.approx(1, abs=1e-4)
    assert all(gallery.thumbnail(item["id"]) for item in gallery.items())
