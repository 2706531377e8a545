"""What a run validates on, which model it keeps, and what it then says."""

import csv
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

import nearkin
from helpers import TINY, flat, plan_run
from nearkin import InputError
from nearkin.cli import main
from nearkin.data.catalog import Catalog, Record
from nearkin.data.holdout import default_holdout
from nearkin.models.model_file import read_description, save_model
from nearkin.runs.listeners.selection import Candidate, KeepValidated
from nearkin.runs.results import Results
from nearkin.runs.run_folder import RunFolder

QUICK = {**TINY, "steps": 6, "lr": 5e-3}
VERSION_1 = Path(__file__).parent / "fixtures/version-1"


def write(path, files, **columns):
    """A table of these files, with a function of the file for each further column."""
    with path.open("w", newline="") as table:
        writer = csv.writer(table)
        writer.writerow(["path", "label", *columns])
        for file in files:
            writer.writerow([file, file.parent.name, *(cell(file) for cell in columns.values())])
    return path


def day(file):
    return f"2025-04-{1 + 9 * (int(file.stem) // 2):02d}"


def labels_of(catalog):
    return set(catalog.labels.names)


@pytest.fixture(scope="module")
def files(beetles):
    return sorted(beetles.glob("*/*.jpg"))


@pytest.fixture(scope="module")
def dated(files, tmp_path_factory):
    return write(tmp_path_factory.mktemp("dated") / "t.csv", files, date=day)


@pytest.fixture(scope="module")
def new_to_trained(trained, beetles, files):
    held_out = labels_of(plan_run(beetles, **TINY, holdout=0.25).split.validation)
    return [file for file in files if file.parent.name in held_out]


def test_dates_or_capture_times_are_groups(trained, beetles, dated, files, tmp_path, messages):
    vectors = nearkin.load(trained).embed(files)
    labels = [file.parent.name for file in files]
    expected = nearkin.retrieval_metrics(vectors, labels, query_groups=list(map(day, files)))
    assert flat(nearkin.evaluate(trained, dated)) == pytest.approx(flat(expected))
    assert any("share their `date` do not count" in message for message in messages)
    plain = nearkin.evaluate(trained, beetles)
    assert nearkin.evaluate(trained, dated, columns="group=none") == plain != expected

    for file in files:
        exif = Image.Exif()
        taken = f"{day(file).replace('-', ':')} 1{file.stem[1]}:00:00"
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = taken
        (tmp_path / file.parent.name).mkdir(exist_ok=True)
        Image.open(file).save(tmp_path / file.parent.name / f"{file.stem}.png", exif=exif.tobytes())
    assert flat(nearkin.evaluate(trained, tmp_path)) == pytest.approx(flat(expected))
    assert any("share their EXIF capture day" in message for message in messages)


def test_found_groups_that_leave_no_queries_are_not_used(trained, files, tmp_path, messages):
    table = write(tmp_path / "t.csv", files, date=lambda file: "2025-04-01")
    assert nearkin.evaluate(trained, table)["queries"] == 240
    assert any("probably too high" in message for message in messages)
    with pytest.raises(InputError, match="different cameras and groups"):
        nearkin.evaluate(trained, table, columns="group=date")


def test_a_run_on_bursts_says_so_everywhere(files, tmp_path):
    table = write(tmp_path / "t.csv", [file for file in files[::2] for _ in range(3)])
    summary = nearkin.train(table, tmp_path / "run", **QUICK)
    assert "probably too high" in summary["verdict"]
    assert "Give a table with a `group` column" in (tmp_path / "run/report.html").read_text()


def test_the_verdict_faces_every_identity(dated, files, tmp_path):
    summary = nearkin.train(dated, tmp_path, **QUICK, margin=0.2, alpha=0.5)
    held_out = labels_of(plan_run(dated, **QUICK).split.validation)
    vectors = nearkin.load(tmp_path).embed(files)
    labels, days = np.array([f.parent.name for f in files]), np.array(list(map(day, files)))
    scores = vectors @ vectors.T - 9 * ((labels[:, None] == labels) & (days[:, None] == days))
    is_right = (labels[scores.argmax(1)] == labels)[np.isin(labels, list(held_out))]
    expected = summary["expected"]
    assert (expected["identities"], expected["measured_identities"]) == (40, 16)
    (by_photos,) = expected["breakdowns"]["photos"]
    assert (by_photos["name"], by_photos["recall_at_1"]) == ("4–9", is_right.mean())
    assert [row["name"] for row in expected["breakdowns"]["time"]] == ["8–30 days"]
    low, high = summary["expected_recall_at_1_interval"]
    assert low < summary["expected_recall_at_1"] <= is_right.mean() + 1e-9
    assert summary["expected_recall_at_1"] < min(high, summary["after"]["recall_at_1"])
    assert "a new identity from another date" in summary["verdict"]
    assert not expected["has_bursts"]
    assert "does not use --alpha" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("classes", "each", "held_out"),
    [(10, 20, 1), (30, 14, 12), (100, 40, 19), (200, 2, 66), (2000, 5, 200)],
)
def test_the_default_holdout_is_what_an_interval_needs(classes, each, held_out):
    records = (Record(str(row), str(row % classes)) for row in range(classes * each))
    assert round(classes * default_holdout(Catalog.of_files(Path(), records))) == held_out


def test_too_little_data_is_called_that(files, tmp_path):
    summary = nearkin.train(
        write(tmp_path / "t.csv", files[:36]), tmp_path / "run", **QUICK | {"batch_size": 8}
    )
    assert summary["verdict"].startswith("The data is too small to judge")
    assert summary["calibration"] is None


def test_a_later_slice_of_time_and_a_given_gallery(dated, beetles, files, tmp_path):
    split = plan_run(dated, **QUICK, holdout_by="time").split
    assert list(split.validation.groups.names) == ["2025-04-19"]
    assert list(split.gallery.groups.names) == ["2025-04-01", "2025-04-10"]
    with pytest.raises(InputError, match="needs photos of several days"):
        plan_run(beetles, **QUICK, holdout_by="time")

    tables = {
        "data": files[:120],
        "validate": files[120::6],
        "validate_gallery": [file for file in files[120:] if file.stem != "00"],
    }
    tables = {name: write(tmp_path / f"{name}.csv", rows) for name, rows in tables.items()}
    summary = nearkin.train(out=tmp_path / "run", **tables, **QUICK)
    truth = nearkin.evaluate(
        tmp_path / "run", tables["validate"], gallery=tables["validate_gallery"]
    )
    assert summary["expected_recall_at_1"] == pytest.approx(truth["recall_at_1"])
    assert summary["expected"]["identities"] == 20


@pytest.mark.parametrize("keep", ["auto", "best"])
def test_an_earlier_model_needs_a_clear_lead(keep, trained, beetles, tmp_path):
    """The model hardly moves in these steps, so any lead is noise."""
    options = {"weights": trained, "steps": 8, "validate_every": 1, "lr": 1e-4, "keep": keep}
    summary = nearkin.train(beetles, tmp_path, **options, freeze_norms=True, batch_size=128)
    lines = map(json.loads, (tmp_path / "metrics.jsonl").read_text().splitlines())
    scores = [line["validation"]["map"] for line in lines if "validation" in line]
    assert np.argmax(scores) < 8
    assert summary["kept_step"] == (8 if keep == "auto" else np.argmax(scores))
    assert read_description(tmp_path / "last.safetensors")[1].step == 8


@pytest.mark.parametrize(("harmed", "kept_step"), [("map", 0), ("recall_at_1", 0), (None, 9)])
def test_clear_harm_to_either_figure_keeps_the_earlier_model(harmed, kept_step, trained, tmp_path):
    run, model = RunFolder(tmp_path), nearkin.load(trained).module
    metadata = read_description(trained / "model.safetensors")[1]
    noise = np.resize([0.3, -0.29], 12)
    for step, path, lead in ((0, run.best_model, 1), (9, run.last_model, 0)):
        notes = {}
        for metric in ("map", "recall_at_1"):
            scores = 0.4 + lead * (np.full(12, 0.2) if metric == harmed else noise)
            notes[f"{metric}_by_identity"] = json.dumps([[1, score] for score in scores])
        validation = {"map": 0.4 + lead / 100}
        save_model(path, model, replace(metadata, step=step, validation=validation), notes)
    keeper = KeepValidated(None, Results(run), None, "auto", None)
    assert keeper._choose(Candidate.read(run.last_model)) == kept_step
    assert read_description(run.model)[1].step == kept_step


@pytest.mark.parametrize("options", [{}, {"method": "vicreg", "projector": 16}], ids=str)
def test_a_checkpoint_is_a_model(options, beetles, files, tmp_path):
    nearkin.train(beetles, tmp_path / "run", **QUICK, **options)
    checkpoint = shutil.copytree(tmp_path / "run/checkpoints/step-00000006", tmp_path / "moved")
    last = nearkin.load(tmp_path / "run/last.safetensors")
    assert nearkin.load(checkpoint).space_id == last.space_id
    old = nearkin.load(VERSION_1 / "run/checkpoints/step-00000040")
    assert old.space_id == nearkin.load(VERSION_1 / "run").space_id


def test_no_ancestors_class_is_held_out(trained, beetles, new_to_trained, tmp_path):
    never_trained = {file.parent.name for file in new_to_trained}
    first = plan_run(beetles, weights=trained, seed=1, holdout=0.1).split.validation
    assert labels_of(first) < never_trained
    nearkin.train(beetles, tmp_path, weights=trained, seed=1, holdout=0.1, steps=1)
    second = plan_run(beetles, weights=tmp_path, seed=2).split.validation
    assert labels_of(second) == labels_of(first)


def test_a_version_1_ancestor_is_known_by_its_checkpoint(tmp_path):
    options = {"weights": VERSION_1 / "run", "holdout": 0.5, "steps": 1}
    assert plan_run(VERSION_1 / "images", **options).split.kind == "nothing"
    options["weights"] = VERSION_1 / "run/model.safetensors"
    summary = nearkin.train(VERSION_1 / "images", tmp_path, **options)
    assert "its starting model may have" in summary["verdict"]


def test_validating_or_evaluating_on_trained_classes_is_pointed_out(
    trained, beetles, new_to_trained, tmp_path, messages
):
    nearkin.evaluate(trained, write(tmp_path / "t.csv", new_to_trained))
    assert not any("trained on" in message for message in messages)
    nearkin.evaluate(trained, beetles)
    assert any("trained on 30 of these 40 classes" in message for message in messages)
    summary = nearkin.train(beetles, tmp_path / "run", **QUICK, validate=beetles)
    assert summary["calibration"] is None
    assert "threshold is not stored" in summary["warnings"][0]
    assert "classes that it never trained on," not in summary["verdict"]


def test_refit_trains_on_everything_and_keeps_the_verdict(beetles, tmp_path):
    options = {**TINY, "epochs": 2, "lr": 5e-3}
    first = nearkin.train(beetles, tmp_path / "first", **options)
    nearkin.train(beetles, tmp_path / "whole", **options, holdout=0)

    def stop_in_the_second_run(event):
        if event.run.name == "refit" and event.step == 3:
            event.stop()

    run = tmp_path / "run"
    assert not nearkin.train(
        beetles, run, **options, refit=True, callbacks=[stop_in_the_second_run]
    )["finished"]
    summary = nearkin.train(beetles, run)
    assert summary["finished"]
    assert summary["expected_recall_at_1"] == first["expected_recall_at_1"]
    assert "These figures come from a first run" in summary["verdict"]
    model = nearkin.load(run)
    assert model.space_id == nearkin.load(tmp_path / "whole").space_id
    assert model.threshold == first["calibration"]["threshold"]
    assert nearkin.train(beetles, run) == summary


def test_a_run_reads_back_no_result_and_its_folder_tells_the_same(beetles, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        for reader in ("results.read_json", "results.read_description", "session.read_config"):
            patch.setattr(f"nearkin.runs.{reader}", None)
        patch.setattr(Candidate, "read", None)
        summary = nearkin.train(beetles, tmp_path, **QUICK, refit=True)
    assert summary["refitted"]
    assert nearkin.train(beetles, tmp_path) == summary


def test_strangers_in_eval_and_search(trained, new_to_trained, tmp_path, capsys):
    enrolled = [file for file in new_to_trained[:42] if file.stem < "04"]
    gallery = write(tmp_path / "gallery.csv", enrolled)
    queries = write(tmp_path / "q.csv", [f for f in new_to_trained if f not in enrolled])
    strangers = write(tmp_path / "strangers.csv", new_to_trained[42:])
    metrics = nearkin.evaluate(trained, queries, gallery=gallery)
    assert [metrics[key] for key in ("queries", "strangers", "skipped_queries")] == [14, 18, 0]
    found = nearkin.search(trained, gallery, strangers, k=1)
    matches = [query["results"][0]["match"] for query in found["queries"]]
    assert metrics["strangers_accepted"] == np.mean(matches)
    assert 0.01 < found["expected_strangers_accepted"] < 0.5
    assert main(["eval", str(trained), str(strangers), "--gallery", str(gallery)]) == 0
    assert "18 more are strangers" in capsys.readouterr().out
    assert main(["search", str(trained), str(gallery), str(strangers)]) == 0
    assert "of strangers to match something" in capsys.readouterr().err


def test_an_audit_reports_groups_on_both_sides(trained, files, tmp_path):
    ours = write(
        tmp_path / "a.csv", [f for f in files[:24] if f.stem in ("00", "02", "04")], date=day
    )
    theirs = write(tmp_path / "b.csv", [files[1], files[7], files[63]], date=day)
    summary = nearkin.audit(trained, ours, tmp_path / "audit", against=theirs)
    with (tmp_path / "audit/findings.csv").open() as table:
        rows = [row for row in csv.DictReader(table) if row["kind"] == "shared_group"]
    assert [(row["path"], row["score"]) for row in rows] == [
        ("2025-04-01", "0.5"),
        ("2025-04-10", "0.0"),
    ]
    assert "2 groups on both sides" in summary["verdict"]
