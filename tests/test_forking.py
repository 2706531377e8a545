"""The forks that stand in for new interpreters must behave as those do."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from forking import Forked
from helpers import on_ranks, python

ABOUT_ITSELF = """
import atexit, os, sys
atexit.register(print, "at exit")
print(__name__, sys.argv, os.getcwd(), os.getppid(), os.environ["GIVEN"], "ROOM" in os.environ)
"""


@pytest.mark.parametrize("ending", ["", "sys.exit(3)", "sys.exit('why')", "1 / 0", "os._exit(4)"])
@pytest.mark.parametrize("how", ["-c", "-m", "script"])
def test_a_fork_runs_and_ends_as_a_new_interpreter_does(how, ending, tmp_path):
    program = ABOUT_ITSELF + "sys.stdout.flush()\n" + ending
    (tmp_path / "program.py").write_text(program)
    arguments = {"-c": ["-c", program], "-m": ["-m", "program"], "script": ["program.py"]}[how]
    options = {"cwd": tmp_path, "env": os.environ | {"GIVEN": "yes"}}
    forked = python(*arguments, "a b", **options, check=False)
    fresh = subprocess.run(forked.args, **options, capture_output=True, text=True)
    assert (forked.returncode, forked.stdout) == (fresh.returncode, fresh.stdout)
    assert forked.stderr.splitlines()[-1:] == fresh.stderr.splitlines()[-1:]


def test_a_fork_is_a_child_that_takes_input_and_signals():
    command = [sys.executable, "-c", "print(input(), flush=True); input()"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with Forked(command, env=os.environ | {"GIVEN": "yes"}, **pipes) as process:
        os.write(process.stdin.fileno(), b"echo\n")
        assert process.stdout.readline() == b"echo\n"
        seen = psutil.Process(process.pid)
        assert (seen.ppid(), seen.environ()["GIVEN"]) == (os.getpid(), "yes")
        assert seen.cmdline()[:3] == command
        process.terminate()
        assert process.wait() == -signal.SIGTERM


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux forks")
def test_a_setting_that_is_read_on_import_gets_a_new_interpreter():
    program = "import sys; print('torch' in sys.modules)"
    assert python("-c", program).stdout == "True\n"
    assert python("-c", program, env=os.environ | {"HF_HOME": "other"}).stdout == "False\n"


def random_numbers():
    import numpy as np
    import torch

    return np.random.rand(), torch.rand(1, dtype=torch.float64).item()


def test_ranks_do_not_share_their_random_state():
    first, second = on_ranks(2, random_numbers)
    assert not set(first) & set(second)
