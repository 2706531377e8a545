import json
import shutil

import pytest
import safetensors.torch
import torch

import nearkin
from helpers import TINY, last_state, losses, training_lines
from nearkin import InputError
from nearkin.training import checkpoints

OPTIONS = {**TINY, "steps": 12, "log_every": 1, "checkpoint_every": 2, "sample_rate": 0.5}


@pytest.fixture(scope="module")
def undisturbed(beetles, tmp_path_factory):
    run = tmp_path_factory.mktemp("undisturbed")
    nearkin.train(beetles, run, **OPTIONS)
    return run


@pytest.fixture
def stopped(beetles, tmp_path):
    assert not nearkin.train(beetles, tmp_path / "run", **OPTIONS, stop_after=6)["finished"]
    return tmp_path / "run"


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"optimizer": "sgd", "accumulate": 2, "clip_norm": 1, "holdout": 0},
        {"loss": "adaface", "pair_loss": "npair", "freeze_steps": 5, "sampled_features": 8},
        {"near_negatives": 4, "head_optimizer": "plain", "sample_rate": 0.1, "batch_size": 12},
        {"precision": "fp16", "batch_size": 4, "backbone": "test_vit"},
    ],
    ids=str,
)
def test_resuming_is_bit_exact(options, beetles, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "_PIECE_BYTES", 500)
    options = OPTIONS | options
    nearkin.train(beetles, tmp_path / "whole", **options, workers=2)
    for stop_after in (3, 8, None):
        nearkin.train(beetles, tmp_path / "parts", **options, stop_after=stop_after, workers=0)
    assert losses(tmp_path / "parts") == losses(tmp_path / "whole")
    assert last_state(tmp_path / "parts") == last_state(tmp_path / "whole")


def test_moved_data_resumes_and_a_finished_run_says_so(
    stopped, undisturbed, beetles, tmp_path, messages
):
    moved = shutil.copytree(beetles, tmp_path / "moved")
    nearkin.train(moved, stopped, log_every=1, checkpoint_every=5, device="cpu")
    assert last_state(stopped) == last_state(undisturbed)
    assert sorted(f.name for f in (stopped / "checkpoints").iterdir()) == [
        "step-00000010",
        "step-00000012",
    ]
    shutil.rmtree(stopped / "checkpoints")
    assert nearkin.train(moved, stopped, **OPTIONS)["finished"]
    assert messages[-1].endswith("already finished.")


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[-1] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("shared.safetensors", flip_a_bit),
        ("optimizer.head.centers.row_steps-0.safetensors", flip_a_bit),
        ("head.centers-0.safetensors", lambda path: path.unlink()),
        ("manifest.json", lambda path: path.write_text("")),
        (
            "manifest.json",
            lambda path: path.write_text(path.read_text().replace('"step": 6', '"step": 7')),
        ),
    ],
)
def test_a_damaged_checkpoint_falls_back(name, damage, stopped, undisturbed, beetles, messages):
    damage(stopped / "checkpoints" / "step-00000006" / name)
    with (stopped / "metrics.jsonl").open("a") as file:
        file.write('{"step": 7, "lo')
    nearkin.train(beetles, stopped, **OPTIONS)
    assert any("step-00000006 is damaged" in message for message in messages)
    assert "Resuming after step 4." in messages
    assert [line["step"] for line in training_lines(stopped)] == list(range(1, 13))
    assert last_state(stopped) == last_state(undisturbed)


def test_with_no_whole_checkpoint(stopped, undisturbed, beetles):
    for file in stopped.glob("checkpoints/*/shared.safetensors"):
        flip_a_bit(file)
    with pytest.raises(InputError, match="Every checkpoint"):
        nearkin.train(beetles, stopped, **OPTIONS)
    shutil.rmtree(stopped / "checkpoints")
    nearkin.train(beetles, stopped, **OPTIONS)
    assert losses(stopped) == losses(undisturbed)


def test_changes_are_refused_by_name(stopped, beetles, tmp_path):
    before, data = last_state(stopped), shutil.copytree(beetles, tmp_path / "data")
    with pytest.raises(InputError, match="--batch-size was 32 and is now 16"):
        nearkin.train(data, stopped, **OPTIONS | {"batch_size": 16})
    (data / "beetle-0003" / "00.jpg").unlink()
    with pytest.raises(InputError, match="number of images was 240 and is now 239"):
        nearkin.train(data, stopped, **OPTIONS)
    assert last_state(stopped) == before


def test_checkpoints_by_time(beetles, tmp_path):
    nearkin.train(beetles, tmp_path, **TINY, steps=5, checkpoint_minutes=1e-9, keep_checkpoints=3)
    assert [f.name[-1] for f in checkpoints.list_checkpoints(tmp_path / "checkpoints")] == list(
        "543"
    )


def test_a_rank_reads_only_its_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "_PIECE_BYTES", 10 * 3 * 4)
    table = torch.randn(45, 3)
    folder = checkpoints.save_checkpoint(
        tmp_path, 1, {}, {"t": checkpoints.Shard(table, range(45))}, {}
    )
    for start in (0, 30, 40):
        (folder / f"t-{start}.safetensors").unlink()
    shard = checkpoints.Shard(torch.empty(12, 3), range(15, 27))
    checkpoints.Checkpoint.open(folder).read_rows("t", shard)
    assert torch.equal(shard.values, table[15:27])


def test_accumulation_updates_a_row_once(beetles, tmp_path):
    nearkin.train(beetles, tmp_path, **OPTIONS | {"steps": 1, "accumulate": 6})
    folder = tmp_path / "checkpoints" / "step-00000001"
    steps = safetensors.torch.load_file(folder / "optimizer.head.centers.row_steps-0.safetensors")
    assert steps["rows"].tolist() == [1] * 24
    assert json.loads((folder / "manifest.json").read_text())["position"] == 6
    shared = safetensors.torch.load_file(folder / "shared.safetensors")
    assert shared["head.draws"] == shared["network.embedder.neck.0.num_batches_tracked"] == 6
