"""Crashes, full disks, rival commands and damaged files never cost data or give a wrong answer."""

import json
import resource
import shutil
from pathlib import Path

import numpy as np
import pytest

import nearkin
from helpers import COMPRESSION, TINY, python, start, wait_for
from nearkin import InputError, NearkinError, outputs
from nearkin.cli import main

VERSION_1 = Path(__file__).parent / "fixtures/version-1"


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.is_file()}


@pytest.fixture
def store(trained, beetles, tmp_path):
    nearkin.embed(trained, beetles / "beetle-0000", tmp_path / "store")
    return tmp_path / "store"


def test_a_second_embed_is_refused_and_a_killed_one_loses_nothing(store, trained, beetles):
    table = store.with_name("long.csv")
    table.write_text("path\n" + f"{beetles}/beetle-0000/00.jpg\n" * 100_000)
    before = contents(store)
    first = start("embed", trained, table, "--out", store)
    try:
        wait_for(lambda: any(store.parent.glob(".store*/new/embeddings.npy")), first)
        with pytest.raises(InputError, match="Another command is writing"):
            nearkin.embed(trained, beetles, store)
    finally:
        first.kill()
        first.communicate()
    assert contents(store) == before
    assert nearkin.embed(trained, beetles, store)["count"] == 240
    assert not list(store.parent.glob(".store*"))


def test_a_full_disk_leaves_the_old_store_working(store, trained, beetles, tmp_path):
    data = shutil.copytree(beetles, tmp_path / "data")
    (data / "beetle-0001/bad.jpg").write_text("no image")
    before = contents(store)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        with pytest.raises(NearkinError, match=f"Cannot write {store}"):
            nearkin.embed(trained, data, store)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(store) == before


@pytest.mark.parametrize("way", ["exchanged", "file by file", "from inside"])
def test_embed_says_what_it_replaced_and_keeps_the_users_files(
    way, store, trained, beetles, messages, monkeypatch
):
    (store / "notes").mkdir()
    (store / "notes/mine.txt").write_text("mine")
    (store / "skipped.csv").write_text("path,reason\n")
    if way == "file by file":
        monkeypatch.setattr(outputs, "_exchange", lambda *_: False)
    if way == "from inside":
        monkeypatch.chdir(store)
    nearkin.embed(trained, beetles, store)
    assert f"Replaced the 6 vectors of {beetles / 'beetle-0000'} in {store}." in messages
    assert len(np.load(store / "embeddings.npy")) == 240
    assert set(contents(store)) == {"embeddings.npy", "items.csv", "manifest.json"}
    assert (store / "notes/mine.txt").read_text() == "mine"
    assert Path.cwd().exists()


def test_cluster_killed_at_any_write_leaves_the_old_or_the_new_folder(tmp_path):
    program = """
import json, os, signal, sys
import numpy as np
import torch
from nearkin import cluster

torch.set_num_threads(1)
np.save("x.npy", np.random.default_rng(0).normal(size=(50, 4)))
for allowed in range(100):
    cluster("x.npy", "out", clusters=2)
    if os.fork() == 0:
        changes = iter(range(allowed))
        def die(event, arguments):
            if event.startswith(("os.re", "os.rm", "ctypes.dl")) and next(changes, None) is None:
                os.kill(os.getpid(), signal.SIGKILL)
        sys.addaudithook(die)
        cluster("x.npy", "out", clusters=5)
        os._exit(0)
    status = os.wait()[1]
    summary = json.load(open("out/clusters.json"))
    print(summary["clusters"], np.load("out/labels.npy").max() + 1, len(np.load("out/centers.npy")))
    if not status:
        break
"""
    states = python("-c", program, cwd=tmp_path).stdout.splitlines()
    assert set(states) == {"2 2 2", "5 5 5"}
    assert min(states.count(state) for state in states) >= 2


@pytest.mark.parametrize(
    ("name", "filling"),
    [
        ("new", b"\0"),
        ("new", b"\xff"),
        ("new ONNX", b"\0"),
        ("run/model.safetensors", b"\0"),
        ("run/model.safetensors", b"\xff"),
        ("float32.onnx", b"\xff"),
    ],
)
def test_a_damaged_model_is_refused(name, filling, trained, compressed, beetles, tmp_path, capsys):
    new = {"new": trained / "model.safetensors", "new ONNX": compressed / "model.onnx"}
    source = new.get(name, VERSION_1 / name)
    content = bytearray(source.read_bytes())
    length = 64 if name in new else 1 << 16
    content[len(content) // 2 : len(content) // 2 + length] = filling * length
    (tmp_path / source.name).write_bytes(content)
    assert main(["eval", str(tmp_path / source.name), str(beetles)]) == 2
    assert "is damaged" in capsys.readouterr().err


@pytest.mark.parametrize("value", [np.nan, np.inf, 0])
def test_a_damaged_row_of_embeddings_is_refused(value, store, trained, beetles, capsys):
    vectors = np.load(store / "embeddings.npy")
    vectors[3] = value
    np.save(store / "embeddings.npy", vectors)
    assert main(["search", str(trained), str(store), str(beetles / "beetle-0001"), "--json"]) == 2
    assert "row 3 is not a unit vector" in capsys.readouterr().err


def test_half_precision_embeddings_work_and_a_manifest_needs_its_space(store, trained, beetles):
    np.save(store / "embeddings.npy", np.load(store / "embeddings.npy").astype(np.float16))
    found = nearkin.search(trained, store, beetles / "beetle-0000/02.jpg")
    assert found["queries"][0]["results"][0]["path"] == "02.jpg"
    manifest = json.loads((store / "manifest.json").read_text())
    del manifest["space_id"]
    (store / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(InputError, match="has no space_id"):
        nearkin.search(trained, store, beetles / "beetle-0000/02.jpg")


def test_a_compressed_model_is_not_overwritten_and_is_rebuilt(
    compressed, trained, beetles, tmp_path
):
    run = shutil.copytree(compressed, tmp_path / "run")
    with pytest.raises(InputError, match="compressed model of its run"):
        nearkin.export(run, run / "model.onnx")
    (run / "model.onnx").unlink()
    with pytest.raises(InputError, match=r"model\.onnx is missing"):
        nearkin.load(run)
    nearkin.compress(trained, beetles, run, **COMPRESSION)
    assert (run / "model.onnx").read_bytes() == (compressed / "model.onnx").read_bytes()


def test_a_run_that_lost_its_checkpoints_keeps_its_model(beetles, tmp_path):
    options = {**TINY, "steps": 4, "holdout": 0}
    nearkin.train(beetles, tmp_path, **options, stop_after=2)
    shutil.rmtree(tmp_path / "checkpoints")
    earlier = (tmp_path / "model.safetensors").read_bytes()
    with pytest.raises(InputError, match="trained on other data"):
        nearkin.train(beetles / "beetles.csv", tmp_path, **options)
    assert (tmp_path / "model.safetensors").read_bytes() == earlier
    nearkin.train(beetles, tmp_path, **options, lr=1e-4)
    assert [file.read_bytes() for file in tmp_path.glob("earlier-*")] == [earlier]


def test_a_finished_run_with_a_cut_line_and_then_without_its_model(trained, beetles, tmp_path):
    run = shutil.copytree(trained, tmp_path / "run")
    lines = (run / "metrics.jsonl").read_bytes().splitlines()
    lines[5] = lines[5][:20] + b"\xff"
    (run / "metrics.jsonl").write_bytes(b"\n".join([*lines, b""]))
    assert nearkin.report(run).exists()
    assert nearkin.train(beetles, run)["finished"]
    (run / "model.safetensors").unlink()
    with pytest.raises(InputError, match=r"model\.safetensors is gone"):
        nearkin.train(beetles, run)


def test_running_out_of_memory_is_a_message(beetles, tmp_path):
    with pytest.raises(NearkinError, match="ran out of memory"):
        nearkin.train(beetles, tmp_path, **TINY | {"dim": 10**13})
