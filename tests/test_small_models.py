"""`distill`, budgets for `compress`, and earning the original's space."""

import html
import json
import re
import shutil
import tomllib

import numpy as np
import pytest
import safetensors.torch
import torch
from scipy import linalg
from torch import nn

import nearkin
from helpers import COMPRESSION, TINY, flags, last_state, losses
from nearkin.cli import main
from nearkin.losses.imitation import cell_loss, gallery_loss
from nearkin.models.agreement import doubt_about, doubt_between
from nearkin.models.teachers import Teachers, on_grid
from nearkin.models.whitening import turn_neck
from nearkin.records import from_dict
from nearkin.runs.outcomes import Summary
from nearkin.runs.results import Results
from nearkin.runs.run_folder import RunFolder
from nearkin.runs.sentences import verdict_of

STUDENT = TINY | {"size": 24, "lr": 5e-3, "log_every": 1}
FIT = {"images": 99, "is_held_out": True, "cosine_to_original": 0.97, "neighbors_found": 0.9}


@pytest.fixture(scope="module")
def files(beetles):
    return sorted(beetles.glob("*/*.jpg"))


@pytest.fixture(scope="module")
def student(trained, beetles, tmp_path_factory):
    run = tmp_path_factory.mktemp("student") / "run"
    nearkin.distill(trained, beetles, run, **STUDENT, steps=60, validate_every=60)
    return run


def test_a_student_lives_in_its_teachers_space(student, trained, files):
    ours, theirs = nearkin.load(student), nearkin.load(trained)
    assert (ours.size, ours.space_id) == ((24, 24), theirs.space_id)
    is_new = ~theirs.metadata.trained_classes.contains(file.parent.name for file in files)
    held_out = [file for file, new in zip(files, is_new, strict=True) if new]
    queries, gallery = ours.embed(held_out), theirs.embed(held_out)
    agreement = ours.metadata.agreement
    assert agreement["images"] == len(held_out)
    assert agreement["cosine_to_original"] == pytest.approx((queries * gallery).sum(1).mean(), 1e-4)
    assert agreement["cosine_to_original"] > 0.5
    labels = np.array([file.parent.name for file in held_out])
    scores = queries @ gallery.T - 9 * np.eye(len(labels))
    assert agreement["recall_at_1"] == pytest.approx((labels[scores.argmax(1)] == labels).mean())
    assert ours.threshold not in (None, theirs.threshold)


def test_a_student_that_lags_is_compared_with_direct_training(trained, beetles, tmp_path):
    options = STUDENT | {"steps": 40, "validate_every": 40, "keep": "last", "holdout": 0.25}
    summary = nearkin.distill(trained, beetles, tmp_path / "student", **options | {"lr": 1e-9})
    del options["lr"]
    direct = nearkin.train(beetles, tmp_path / "direct", **options)["after"]["recall_at_1"]
    assert summary["distillation"]["direct"]["recall_at_1"] == pytest.approx(direct)
    assert f"the same network has a Recall@1 of {direct:.1%}" in summary["verdict"]
    assert not (tmp_path / "student/direct").exists()
    record = Results(RunFolder(tmp_path / "student")).record
    for rival, words in ((1.0, "student is worse"), (0.0, "student is no worse")):
        summary["distillation"]["direct"]["recall_at_1"] = rival
        assert words in verdict_of(from_dict(Summary, summary), record)


def test_trained_classes_cannot_tell_whether_direct_training_is_better(trained, beetles, tmp_path):
    teacher = tmp_path / "teacher"
    nearkin.train(beetles, teacher, **TINY | {"weights": trained, "steps": 1, "holdout": 0})
    summary = nearkin.distill(teacher, beetles, tmp_path / "student", **STUDENT, steps=1)
    assert "direct" not in summary["distillation"]
    assert "cannot tell whether training on the labels alone" in summary["verdict"]


def test_teachers_stay_out_of_checkpoints(student):
    (shared,) = student.glob("checkpoints/*/shared.safetensors")
    names = {name for name in safetensors.torch.load_file(shared) if "optimizer" not in name}
    own = safetensors.torch.load_file(student / "model.safetensors")
    predictor = {"network.predictor.weight", "network.predictor.bias"}
    assert names == {f"network.embedder.{name}" for name in own} | predictor


@pytest.fixture(scope="module")
def short(trained, beetles, tmp_path_factory):
    """A student of one step, beside `embed` folders from it and from its teacher."""
    folder = tmp_path_factory.mktemp("short")
    nearkin.distill(trained, beetles, folder / "run", **STUDENT, steps=1, holdout=0)
    nearkin.embed(trained, beetles, folder / "teacher's")
    nearkin.embed(folder / "run", beetles, folder / "student's")
    return folder / "run"


def test_a_short_run_is_flagged(short):
    metadata = nearkin.load(short).metadata
    assert "not fit for its original's gallery" in metadata.space_doubt
    assert metadata.space_doubt in html.unescape((short / "report.html").read_text())
    assert metadata.agreement["is_held_out"]
    assert "no match threshold" in (short / "warnings.jsonl").read_text()


def test_a_search_warns_where_a_poor_fit_meets_the_vectors(short, trained, files, herd, messages):
    for model, vectors, warns in [
        (short, short.parent / "teacher's", True),
        (trained, short.parent / "student's", True),
        (short, herd.folder, True),
        (trained, short.parent / "teacher's", False),
        (short, short.parent / "student's", False),
        (trained, herd.folder, False),
    ]:
        messages.clear()
        nearkin.search(model, vectors, files[0])
        assert any("not fit" in message for message in messages) == warns


def test_a_gallery_refuses_a_poor_fit_unless_told(short, herd):
    before = herd.info()
    with pytest.raises(nearkin.InputError, match=r"not fit .* --embed-again"):
        herd.upgrade(short)
    with pytest.raises(nearkin.InputError, match=r"not fit .* --force"):
        herd.add(short.parent / "student's")
    assert herd.info() == before
    assert herd.upgrade(short, force=True)["embedded"] == 0
    with pytest.raises(nearkin.InputError, match="not fit"):
        herd.add(short.parent / "teacher's")
    assert herd.add(short.parent / "teacher's", force=True)["added"] == 240


def test_a_faithful_copy_of_a_poor_student_fits_that_students_gallery():
    poor = FIT | {"cosine_to_original": 0.5}
    copy = FIT | {"inherited": poor}
    assert doubt_between(copy, poor) is None
    assert doubt_between(poor, copy) is None
    assert doubt_between(copy, None)


@pytest.mark.parametrize(
    "changes",
    [
        {"cosine_to_original": 0.71},
        {"cosine_to_original": float("nan")},
        {"neighbors_found": 0.3},
        {"is_held_out": False},
        {"images": 0},
        {"inherited": FIT | {"cosine_to_original": 0.5}},
        {"recall_at_1": 0.55, "original_recall_at_1": 0.64, "is_loss_beyond_noise": True},
    ],
)
def test_each_shortfall_raises_a_doubt(changes):
    assert doubt_about(FIT) is None
    assert "fit for its original's gallery" in doubt_about(FIT | changes)


def test_replayed_views_resume_and_run_on_two_processes(trained, beetles, tmp_path, monkeypatch):
    options = STUDENT | {"steps": 7, "batch_size": 60, "teacher_views": 1, "optimizer": "sgd"}
    options |= {"validate_every": 7}
    embed = Teachers.embed
    calls = []
    monkeypatch.setattr(Teachers, "embed", lambda *a, **k: calls.append(1) or embed(*a, **k))
    nearkin.distill(trained, beetles, tmp_path / "whole", **options)
    assert len(calls) == 3  # one epoch
    for stop_after in (4, None):
        nearkin.distill(trained, beetles, tmp_path / "parts", **options, stop_after=stop_after)
    assert last_state(tmp_path / "parts") == last_state(tmp_path / "whole")
    nearkin.distill(trained, beetles, tmp_path / "two", **options, processes=2)
    assert losses(tmp_path / "two") == pytest.approx(losses(tmp_path / "whole"), rel=1e-2)


def test_several_teachers_give_a_new_space_without_labels(trained, student, beetles, tmp_path):
    command = ["distill", str(trained), str(beetles / "beetle-0000"), "--out", str(tmp_path)]
    options = flags(**STUDENT | {"dim": 32, "batch_size": 6, "steps": 2})
    assert main([*command, "--also", str(student), *options]) == 0
    joined = nearkin.load(tmp_path)
    assert (joined.dim, joined.metadata.agreement) == (32, None)
    assert joined.space_id != nearkin.load(trained).space_id
    assert main([*command, *options]) == 2  # it was started from other teachers


def test_a_mirrored_teachers_embedding_of_a_mirror_image_is_known(trained):
    teacher = nearkin.load(trained).module
    teacher.spec = type(teacher.spec)(**vars(teacher.spec) | {"mirror": True})
    teachers = Teachers([teacher, teacher])
    images = torch.rand(3, 3, 32, 32)
    expected = teachers.embed(images.flip(3)).embeddings
    mirrored = teachers.of_mirror_images(teachers.embed(images, with_cells=True))
    assert torch.allclose(mirrored.embeddings, expected, atol=1e-5)
    assert mirrored.cells.shape == (3, sum(teachers.channels), 4, 4)


@pytest.mark.parametrize("size", [(1, 1), (2, 2), (6, 6), (7, 3)])
def test_a_map_of_any_size_is_pooled_to_the_grid(size):
    cells = torch.randn(2, 3, *size)
    expected = torch.nn.functional.adaptive_avg_pool2d(cells, 4)
    assert torch.allclose(on_grid(cells), expected, atol=1e-6)


def test_the_cell_loss_ignores_what_all_images_share():
    targets = torch.randn(6, 5, 4, 4)
    centred = targets - targets.mean(0)
    ideal = centred / centred.square().mean((0, 2, 3)).sqrt()[:, None, None]
    disguised = targets * torch.rand(5, 1, 1).add(0.5) + torch.randn(5, 4, 4)
    assert cell_loss(ideal, disguised, 6) == pytest.approx(0, abs=1e-5)
    assert cell_loss(-ideal, disguised, 6) == pytest.approx(2, abs=1e-5)


def test_the_student_learns_its_teachers_cells(student):
    lines = map(json.loads, (student / "metrics.jsonl").read_text().splitlines())
    first, *_, last = (line["cell_loss"] for line in lines if "cell_loss" in line)
    assert last < 0.7 * first


def test_mixup_blends_its_share_of_the_views(trained, beetles, tmp_path, monkeypatch):
    embed = Teachers.embed
    seen = []
    monkeypatch.setattr(Teachers, "embed", lambda *a, **k: seen.append(a[1]) or embed(*a, **k))
    options = STUDENT | {"steps": 1, "batch_size": 60, "holdout": 0}
    for mixup in (0, 0.5, 1):
        nearkin.distill(trained, beetles, tmp_path / str(mixup), **options, mixup=mixup)
    plain, half, whole = seen
    assert 15 < (half != plain).flatten(1).any(1).sum() < 45
    assert (whole != plain).flatten(1).any(1).all()
    assert (whole - plain).abs().max() <= 0.5


def test_solving_the_neck_changes_nothing_else(trained, beetles, files, tmp_path):
    options = STUDENT | {"steps": 4, "validate_every": 2, "keep": "last", "label_weight": 0}
    nearkin.distill(trained, beetles, tmp_path / "trained", **options)
    nearkin.distill(trained, beetles, tmp_path / "solved", **options, solve_neck=True)
    assert losses(tmp_path / "solved") == losses(tmp_path / "trained")
    wanted = nearkin.load(trained).embed(files)
    plain, solved = (
        (nearkin.load(tmp_path / name).embed(files) * wanted).sum(1).mean()
        for name in ("trained", "solved")
    )
    assert solved > plain + 0.05


def test_a_turned_neck_keeps_whitened_distances_and_faces_the_targets():
    source = torch.Generator().manual_seed(0)
    features, deviations = torch.randn(2, 200, 6, generator=source) * torch.arange(1, 7)
    targets = features @ torch.randn(6, 6, generator=source)
    neck = nn.Sequential(nn.BatchNorm1d(6), nn.Linear(6, 6, bias=False), nn.BatchNorm1d(6)).eval()
    turn_neck(neck, features, targets, deviations, shrinkage=0)
    found = neck(features).detach().numpy()
    covariance = (deviations.T @ deviations).numpy()
    whitened = (features - features.mean(0)).numpy() @ np.linalg.inv(linalg.sqrtm(covariance))
    expected = whitened @ linalg.orthogonal_procrustes(whitened, targets.numpy())[0]
    assert found / found.std() == pytest.approx(expected / expected.std(), abs=1e-3)


def test_an_onnx_teacher_has_no_cells(exported, beetles, tmp_path):
    with pytest.raises(nearkin.InputError, match="needs feature maps"):
        nearkin.distill(exported, beetles, tmp_path / "run", **STUDENT, steps=1, cell_weight=1)
    nearkin.distill(exported, beetles, tmp_path / "run", **STUDENT, steps=1)
    assert tomllib.loads((tmp_path / "run/config.toml").read_text())["cell_weight"] == 0


def test_the_label_loss_against_a_loop():
    embeddings, targets = torch.nn.functional.normalize(torch.randn(2, 5, 4), dim=2)
    labels = torch.tensor([0, 1, -1, 0, 2])
    known = [0, 1, 3, 4]
    expected = 0
    for row in known:
        shares = (16 * targets[known] @ embeddings[row]).softmax(0)
        expected -= shares[labels[known] == labels[row]].sum().log() / 5
    assert gallery_loss(embeddings, targets, labels) == pytest.approx(float(expected), abs=1e-4)


@pytest.mark.slow
def test_a_size_budget_with_removed_channels_resumes(compressed, trained, beetles, tmp_path):
    megabytes = 0.13
    options = {"max_mb": megabytes, "remove_channels": 0.25, "steps": 4, "batch_size": 16}
    nearkin.compress(trained, beetles, tmp_path, **options, stop_after=1)
    summary = nearkin.compress(trained, beetles, tmp_path, **options)
    assert 0.85 * megabytes < (tmp_path / "model.onnx").stat().st_size / 1e6 <= megabytes
    layers = summary["compression"]["layers"]
    assert len({layer["bits"] for layer in layers}) > 2
    whole = json.loads((compressed / "compression.json").read_text())["layers"]
    assert sum(x["weights"] for x in layers) < 0.9 * sum(x["weights"] for x in whole)
    assert summary["before"]["map"] == pytest.approx(
        nearkin.load(trained).metadata.validation["map"]
    )
    assert summary["calibration"]  # on the classes that the original held out, unasked
    assert summary["compression"]["agreement"]["cosine_to_original"] > 0.8


def test_a_loss_budget_grows_only_while_it_loses_too_much(trained, beetles, tmp_path, messages):
    summary = nearkin.compress(trained, beetles, tmp_path, max_loss=4, steps=2, stop_after=1)
    least = 100 * summary["before"]["recall_at_1"] - 4
    tries = re.findall(r"With ([\d.]+) MB of weights, Recall@1 is ([\d.]+)%", "\n".join(messages))
    sizes, recalls = np.array(tries, float).T
    assert np.array_equal(np.diff(sizes) > 0, recalls[:-1] < least)
    assert tomllib.loads((tmp_path / "config.toml").read_text())["layers"]


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (["--max-mb=1", "--max-loss=1"], "not both"),
        (["--max-mb=1", "--sparsity=0.5"], "Leave out --sparsity"),
        (["--max-loss=1", "--holdout=0"], "needs labelled images"),
        (["--layers=nek.1=4"], "no layer is called nek.1"),
        (["--layers=neck.1=four"], "NAME=VALUES"),
        (["--layers=neck.1=2/0.5"], "give 0 or 3 to"),
    ],
)
def test_impossible_budgets(extra, message, trained, beetles, tmp_path, capsys):
    assert main(["compress", str(trained), str(beetles), f"--out={tmp_path / 'run'}", *extra]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_a_compression_without_compensation_resumes(trained, beetles, tmp_path):
    for step in (1, 2):
        options = {**COMPRESSION, "compensate": False, "stop_after": step}
        assert nearkin.compress(trained, beetles, tmp_path, **options)["step"] == step


def test_a_headline_from_ten_images_claims_no_gain(compressed, trained, beetles):
    summary = nearkin.compress(trained, beetles, compressed, **COMPRESSION)
    summary["before"] |= {"recall_at_1": 0.8}
    summary["after"] |= {"recall_at_1": 0.9, "queries": 10}
    verdict = verdict_of(from_dict(Summary, summary), Results(RunFolder(compressed)).record)
    assert "too few" in verdict
    assert "90.0%" not in verdict.split("too few")[0]


def test_the_report_plots_related_runs(student, compressed, trained, tmp_path, messages):
    run = shutil.copytree(student, tmp_path / "run")
    page = nearkin.report(run, compare=[compressed, trained]).read_text("utf-8")
    for text in ("Accuracy against size", "Accuracy against latency", "teacher", ": compressed"):
        assert text in page
    assert [message for message in messages if f"leaves out {trained}" in message]
