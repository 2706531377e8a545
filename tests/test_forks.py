"""What was open before a fork still reads rightly in the parent and in every child."""

import multiprocessing
import os
import threading

import numpy as np
import pytest

from nearkin.data.storage.large_files import LargeFiles
from nearkin.data.storage.spool import Spool
from nearkin.forks import ThreadLock

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="There is no fork here.")


def in_forks(check, count=4):
    """`check(number)` must pass in each of some processes that run at once."""
    context = multiprocessing.get_context("fork")
    together = context.Barrier(count)

    def run(number):
        together.wait()
        check(number)

    children = [context.Process(target=run, args=(n,), daemon=True) for n in range(count)]
    for child in children:
        child.start()
    for child in children:
        child.join(60)
    assert [child.exitcode for child in children] == [0] * count


def test_forks_read_an_open_archive_at_their_own_offsets(tmp_path):
    content = np.random.default_rng(0).bytes(1 << 16)
    path = tmp_path / "archive"
    path.write_bytes(content)
    files = LargeFiles()
    assert files.read(path, 5, 9) == content[5:14]

    def check(number):
        for offset in np.random.default_rng(number).integers(len(content), size=10_000).tolist():
            assert files.read(path, offset, 32) == content[offset : offset + 32]

    in_forks(check)


def test_forks_keep_their_own_bytes_in_a_spool_and_read_their_parents():
    spool = Spool()
    spool.put("before", b"the parent's")

    def check(number):
        for key in range(3000):
            assert spool.put(key, f"{number} {key}".encode())
            assert spool.get("before", 4) == b"parent's"
        assert all(spool.get(key) == f"{number} {key}".encode() for key in range(3000))

    in_forks(check)
    assert spool.get(0) is None
    check("parent")


def test_a_lock_excludes_threads_but_is_free_in_a_fork():
    lock, entered = ThreadLock(), threading.Event()

    def enter(_=None):
        with lock:
            entered.set()

    with lock:
        in_forks(enter, count=1)
        threading.Thread(target=enter).start()
        assert not entered.wait(0.05)
    assert entered.wait(60)
