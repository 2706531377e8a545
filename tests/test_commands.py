import csv
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

import nearkin
import public_outputs
from helpers import TINY, flat
from nearkin import InputError
from nearkin.cli import build_parser, main
from oracles import unit


@pytest.fixture
def run_json(capsys):
    def run(*arguments):
        assert main([*map(str, arguments), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return run


def read_store(folder):
    with (folder / "items.csv").open(encoding="utf-8", newline="") as file:
        return np.load(folder / "embeddings.npy"), list(csv.DictReader(file))


def test_help_does_not_import_torch():
    command = [sys.executable, "-X", "importtime", "-m", "nearkin", "train", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--holdout" in result.stdout
    assert "torch" not in result.stderr


def test_every_command_has_help():
    commands = build_parser()._subparsers._group_actions[0].choices
    assert all("--json" in parser.format_help() for parser in commands.values())


def test_a_command_leaves_the_garbage_collector_running(tmp_path):
    program = (
        "import gc; from nearkin.cli import build_parser, main\n"
        "status = main(['cluster', 'absent.npy', '--clusters=2', '--out=clusters'])\n"
        "print(status, gc.isenabled(), gc.get_freeze_count() > 0)"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert printed.split() == ["2", "True", "True"]


def test_every_public_name_exists_and_is_documented():
    assert all(getattr(nearkin, name).__doc__ for name in nearkin.__all__)


def test_a_mistyped_flag(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["train", "x", "--out", "y", "--epoch", "3"])
    assert "Did you mean --epochs?" in capsys.readouterr().err


@pytest.mark.slow
def test_the_demo_gains_on_unseen_individuals(tmp_path, capsys, run_json, pytestconfig):
    assert main(["demo", "--out", str(tmp_path)]) == 0
    assert "synthetic" in capsys.readouterr().out
    summary = nearkin.demo(tmp_path)
    assert summary["held_out"] == "classes"
    assert summary["after"]["recall_at_1"] > summary["before"]["recall_at_1"] + 0.4
    assert "synthetic" in (tmp_path / "report.html").read_text()
    assert summary["gallery"]["named"] > summary["gallery"]["known_photos"] / 2
    assert summary["gallery"]["turned_away"] > summary["gallery"]["strangers"] * 0.7
    names = sorted(each["label"] or "" for each in summary["whole_photo"]["results"])
    assert len(names) == 7
    assert len({f"beetle-{number:04}" for number in range(300, 306)} & set(names)) >= 4
    assert (tmp_path / summary["whole_photo"]["picture"]).is_file()
    printed = [("demo", run_json("demo", "--out", tmp_path))]
    public_outputs.check("demo", printed, pin=pytestconfig.getoption("pin_outputs"))


def test_embed_and_eval_agree(trained, beetles, tmp_path, run_json):
    table = beetles / "beetles.csv"
    manifest = run_json("embed", trained, table, "--out", tmp_path)
    vectors, items = read_store(tmp_path)
    assert manifest["space_id"] == nearkin.load(trained).space_id
    assert items[7] == {
        "path": "beetle-0001/01.jpg",
        "label": "beetle-0001",
        "camera": "camera-2",
        "domain": "",
    }
    np.testing.assert_array_equal(
        vectors, nearkin.load(trained).embed(beetles / i["path"] for i in items)
    )
    labels, cameras = ([item[key] for item in items] for key in ("label", "camera"))
    expected = nearkin.retrieval_metrics(vectors, labels, query_cameras=cameras)
    assert flat(run_json("eval", trained, table)) == pytest.approx(flat(expected))
    assert flat(run_json("eval", trained, table, "--gallery", table)) == pytest.approx(
        flat(expected)
    )
    reranked = nearkin.retrieval_metrics(vectors, labels, query_cameras=cameras, rerank=True)
    assert flat(run_json("eval", trained, table, "--rerank")) == pytest.approx(flat(reranked))
    verified = run_json("eval", trained, table, "--verify")["verification"]
    assert verified.pop("at_model_threshold")["threshold"] == nearkin.load(trained).threshold
    assert verified == nearkin.verification_metrics(vectors, labels, query_cameras=cameras)
    assert run_json("cluster", tmp_path, "--clusters", 5, "--out", tmp_path / "c")["points"] == 240


def test_embed_and_eval_on_more_processes_than_batches(trained, beetles, tmp_path, run_json):
    (tmp_path / "two.csv").write_text(
        f"path\n{beetles}/beetle-0003/00.jpg\n{beetles}/beetle-0001/00.jpg"
    )
    for processes in (1, 3):
        run_json(
            "embed",
            trained,
            tmp_path / "two.csv",
            "--out",
            tmp_path / f"{processes}",
            "--processes",
            processes,
        )
    alone, spread = read_store(tmp_path / "1"), read_store(tmp_path / "3")
    np.testing.assert_allclose(spread[0], alone[0], atol=1e-5)
    assert spread[1] == alone[1]
    assert flat(run_json("eval", trained, beetles, "--processes", 2)) == pytest.approx(
        flat(run_json("eval", trained, beetles)), abs=1e-4
    )


def test_search(trained, beetles, tmp_path, run_json, capsys):
    query = beetles / "beetle-0005" / "02.jpg"
    nearkin.embed(trained, beetles, tmp_path)
    vectors, items = read_store(tmp_path)
    scores, threshold = vectors @ vectors[32], nearkin.load(trained).threshold
    for gallery in (beetles, tmp_path):
        results = run_json("search", trained, gallery, query, "-k", 200)["queries"][0]["results"]
        assert [r["path"] for r in results[:9]] == [
            items[i]["path"] for i in (-scores).argsort()[:9]
        ]
        assert [r["match"] for r in results] == list(np.sort(scores)[::-1][:200] >= threshold)
    assert main(["search", str(trained), str(tmp_path), str(query), "--threshold", "0.9999"]) == 0
    assert [line.split()[1] for line in capsys.readouterr().out.splitlines()[1:]] == ["match"] + [
        "unknown"
    ] * 4

    nearkin.embed(trained, beetles, tmp_path, dim=5)
    np.testing.assert_allclose(read_store(tmp_path)[0], unit(vectors[:, :5]), atol=1e-6)
    best = nearkin.search(trained, tmp_path, query)["queries"][0]["results"][0]
    assert (best["path"], best["match"]) == ("beetle-0005/02.jpg", None)

    nearkin.train(beetles, tmp_path / "other", **TINY, steps=1)
    with pytest.raises(InputError, match="another model"):
        nearkin.search(tmp_path / "other", tmp_path, query)


def test_labels_cannot_crash_or_steer_the_terminal(trained, beetles, tmp_path, monkeypatch):
    image, table = beetles / "beetle-0000" / "00.jpg", tmp_path / "t.csv"
    table.write_text(f"path,label\n{image},é\x1b[2J", encoding="utf-8")
    with (tmp_path / "out").open("w", encoding="ascii") as terminal:
        monkeypatch.setattr(sys, "stdout", terminal)
        assert main(["search", str(trained), str(table), str(image)]) == 0
    assert r"\xe9\x1b[2J" in (tmp_path / "out").read_text()


def test_the_market_protocol(trained, beetles, tmp_path):
    def place(folder, identity, camera, beetle, photo):
        target = tmp_path / "market" / folder / f"{identity}_c{camera}s1_{beetle}{photo}.jpg"
        target.parent.mkdir(parents=True, exist_ok=True)
        return shutil.copy(beetles / f"beetle-{beetle:04d}" / f"{photo:02d}.jpg", target)

    for beetle in (1, 2, 3):
        place("query", f"{beetle:04d}", 1, beetle, 0)
        place("bounding_box_test", f"{beetle:04d}", 1, beetle, 0)  # same camera: left out
        place("bounding_box_test", "-1", 2, beetle, 0)  # junk: ignored
        place("bounding_box_train", f"{beetle + 10:04d}", 1, beetle + 10, 0)
    for beetle in (1, 2):
        place("bounding_box_test", f"{beetle:04d}", 2, beetle, 0)
    place("bounding_box_test", "0000", 2, 1, 0)  # a distractor that ties with the match
    metrics = nearkin.evaluate(trained, tmp_path / "market")
    assert [metrics[k] for k in ("queries", "skipped_queries", "recall_at_1", "map")] == [
        2,
        1,
        0.5,
        0.75,
    ]
    nearkin.train(tmp_path / "market", tmp_path / "run", weights=trained, steps=1)
    assert "3 images of 3 classes" in (tmp_path / "run" / "report.html").read_text()


def test_a_failed_embed_loses_nothing(trained, beetles, tmp_path):
    data, out = shutil.copytree(beetles / "beetle-0000", tmp_path / "data"), tmp_path / "out"
    nearkin.embed(trained, data, out)
    before = {file.name: file.read_bytes() for file in out.iterdir()}
    for number in range(11):
        (data / f"bad{number}.jpg").write_text("not an image")
    with pytest.raises(InputError, match=r"11 of 17 .*bad0\.jpg"):
        nearkin.embed(trained, data, out)
    assert {file.name: file.read_bytes() for file in out.iterdir()} == before
    with pytest.raises(InputError, match="not empty"):
        nearkin.embed(trained, beetles, data)
    with pytest.raises(InputError, match="needs labels"):
        nearkin.evaluate(trained, data)
