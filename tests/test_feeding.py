"""Decoding in subprocesses, the disk cache, and the kept index of archives."""

import os
import shutil
import subprocess
import sys

import numpy as np
import psutil
import pytest
import torch
from PIL import Image

import nearkin
from helpers import TINY, losses
from nearkin.data.images import bulk, loading, shared_buffers
from nearkin.data.images.loading import ImageCache, loading_with
from nearkin.data.readers import archives, read_catalog
from nearkin.distributed.subprocesses import in_subprocess
from small_data import column, shades, tar, write

SIZE = (20, 24)
SOME = [7, 3, 3, 200, 11]


def pixels(data, rule=None, indices=SOME, **options):
    with loading_with(1, **options):
        return ImageCache.of(read_catalog(data), SIZE, rule, 0).read(indices)[0]


def forbid_decoding(monkeypatch):
    monkeypatch.setattr(bulk.Decoding, "__call__", lambda *_: pytest.fail("It decoded here."))


@pytest.mark.parametrize("rule", [None, "stretch", "center-80"])
@pytest.mark.parametrize("packing", [None, "tar", "zip"])
def test_subprocesses_decode_the_same_pixels(rule, packing, beetles, tmp_path, monkeypatch):
    data = beetles
    if packing:
        data = shutil.make_archive(tmp_path / "all", packing, beetles)
    expected = pixels(data, rule)
    monkeypatch.setattr(loading, "_SUBPROCESSES_FROM_IMAGES", 0)
    forbid_decoding(monkeypatch)
    assert np.array_equal(pixels(data, rule), expected)


def test_an_image_that_fails_in_a_subprocess_is_named(beetles, tmp_path, monkeypatch):
    data = shutil.copytree(beetles, tmp_path / "data")
    monkeypatch.setattr(loading, "_SUBPROCESSES_FROM_IMAGES", 0)
    catalog = read_catalog(data)
    (data / catalog.paths[3]).write_text("gone bad")
    images = ImageCache.of(catalog, SIZE, None, 0)
    skipped = []
    images._skip = lambda *what: skipped.append(what)
    assert images.read([2, 3, 4])[1].tolist() == [True, False, True]
    assert skipped == [(3, "it is not an image in a known format")]


def test_a_subprocess_passes_on_errors_and_is_replaced_when_it_dies():
    with pytest.raises(ValueError, match="invalid literal"):
        in_subprocess(int, "seven")
    with pytest.raises(nearkin.NearkinError, match="ended with status 3"):
        in_subprocess(os._exit, 3)
    assert in_subprocess(int, "7") == 7


def test_a_subprocess_does_not_outlive_a_killed_parent():
    program = (
        "import os; from nearkin.distributed.subprocesses import in_subprocess\n"
        "print(in_subprocess(os.getpid), flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as parent:
        assert psutil.Process(int(parent.stdout.readline())).ppid() == parent.pid
        parent.kill()
        assert parent.communicate(timeout=30)[1] == b""  # the child holds this pipe until it ends


def test_the_disk_cache_serves_until_a_file_changes(beetles, tmp_path, monkeypatch):
    data, cache = shutil.copytree(beetles, tmp_path / "data"), tmp_path / "cache"
    expected = pixels(data)
    assert np.array_equal(pixels(data, cache_dir=cache), expected)
    with monkeypatch.context() as patch:
        forbid_decoding(patch)
        assert np.array_equal(pixels(data, cache_dir=cache), expected)
    Image.new("RGB", (32, 32), "white").save(data / read_catalog(data).paths[7])
    changed = pixels(data, cache_dir=cache)
    assert (changed[0] == 255).all()
    assert np.array_equal(changed[1:], expected[1:])


@pytest.mark.parametrize("damage", [lambda b: b[: len(b) // 2], lambda b: b[:5000] + b[5001:]])
def test_a_damaged_disk_cache_only_costs_time(damage, beetles, tmp_path):
    expected = pixels(beetles, cache_dir=tmp_path)
    (file,) = tmp_path.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert np.array_equal(pixels(beetles, cache_dir=tmp_path), expected)


def test_the_way_of_loading_does_not_change_a_run(beetles, tmp_path, monkeypatch):
    options = TINY | {"steps": 3, "holdout": 0, "log_every": 1, "cache_gb": 0}
    nearkin.train(beetles, tmp_path / "plain", **options, workers=0)
    monkeypatch.setattr(loading, "_SUBPROCESSES_FROM_IMAGES", 0)
    nearkin.train(beetles, tmp_path / "fed", **options, workers=2, cache_dir=tmp_path / "cache")
    assert losses(tmp_path / "fed") == losses(tmp_path / "plain")
    assert list((tmp_path / "cache").iterdir())


def test_large_archives_are_indexed_once(tmp_path, monkeypatch):
    monkeypatch.setenv("NEARKIN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(archives, "_LARGE_BYTES", 0)
    files = {"owl.tar": tar({"1.png": 0, "2.png": 1}), "wren.tar": tar({"1.png": 2})}
    data = write(tmp_path / "data", files)
    assert shades(read_catalog(data)) == [0, 1, 2]
    with monkeypatch.context() as patch:
        patch.setattr(archives, "scan_archives", None)
        again = read_catalog(data)
    assert (shades(again), column(again, "label")) == ([0, 1, 2], ["owl", "owl", "wren"])
    write(data, {"wren.tar": tar({"1.png": 3, "2.png": 4})})
    assert shades(read_catalog(data)) == [0, 1, 3, 4]
    for kept in (tmp_path / "cache").rglob("*.pickle"):
        kept.write_bytes(kept.read_bytes()[:100])
    assert shades(read_catalog(data)) == [0, 1, 3, 4]


@pytest.mark.skipif(not shared_buffers.CAN_SHARE_MEMORY, reason="It needs Linux")
def test_a_shared_buffer_is_lent_again_only_when_nothing_views_it():
    buffers = shared_buffers.SharedBuffers()

    def batch(value):
        with buffers.lend(6) as (path, content), path.open("r+b") as file:
            file.write(bytes([value] * 6))
        return path, torch.from_numpy(content.reshape(2, 3))[1]

    first_path, first = batch(1)
    second_path, second = batch(2)
    assert (first.tolist(), second.tolist()) == ([1] * 3, [2] * 3)
    del first
    assert batch(3)[0] == first_path != second_path
    assert second.tolist() == [2] * 3
