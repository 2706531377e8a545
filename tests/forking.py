"""Real Python processes that start in milliseconds, as forks of a server that holds the imports.

`Forked` is a `subprocess.Popen`. Its process is a true child of the caller, with its own pipes,
signals, variables, command line, random state and exit status. A test of what gets imported needs
a fresh interpreter instead, and every system but Linux gets one.
"""

import atexit
import ctypes
import gc
import os
import pickle
import runpy
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

PRELOADED = (
    "matplotlib.backends.backend_svg",
    "matplotlib.figure",
    "nearkin.cli",
    "nearkin.distributed.agent",
    "nearkin.workflows.cluster",
    "nearkin.workflows.compress",
    "nearkin.workflows.embed",
    "nearkin.workflows.evaluate",
    "nearkin.workflows.train",
    "pytest",
    "sklearn.manifold",
)
# These are read at start-up or on import, so a process that changes one cannot be a fork.
READ_ONCE = ("CUDA_", "HF_", "HOME", "LANG", "LC_", "OMP_", "PYTHON", "TRITON_", "XDG_")

_ROOM = 2**16  # bytes, for a command line or for the variables
_PR_SET_CHILD_SUBREAPER = 36

_lock = threading.Lock()
_settings = None  # the server's values of READ_ONCE
_server = None  # a socket, from the first fork on


class Request(NamedTuple):
    command: list[str]
    variables: dict[str, str]
    folder: Path
    new_session: bool


class Forked(subprocess.Popen):
    """Forks for `python SCRIPT`, `python -m MODULE` and `python -c PROGRAM`."""

    def __init__(self, args, *, env=None, cwd=None, start_new_session=False, **options):
        command, variables = list(map(str, args)), dict(os.environ if env is None else env)
        self._request = Request(command, variables, Path(cwd or ".").absolute(), start_new_session)
        self._can_fork = (
            sys.platform == "linux"
            and command[0] == sys.executable
            and (command[1] in ("-c", "-m") or not command[1].startswith("-"))
            and _read_once(variables) == _settings
            and options.keys() <= {"stdin", "stdout", "stderr", "text"}
        )
        super().__init__(command, env=env, cwd=cwd, start_new_session=start_new_session, **options)

    def _execute_child(self, *arguments):
        if not self._can_fork:
            return super()._execute_child(*arguments)
        pipes = arguments[10:16]  # both ends of standard input, output and error; or -1
        childs_ends = pipes[0], pipes[3], pipes[5]
        streams = [number if end == -1 else end for number, end in enumerate(childs_ends)]
        self.pid = _ask_server(self._request, streams)
        self._child_created = True
        return self._close_pipe_fds(*pipes)


def enable():
    """From now on `Forked` forks, and so does torchrun's agent for its ranks."""
    global _settings
    _settings = _read_once(os.environ)
    handler = "torch.distributed.elastic.multiprocessing.subprocess_handler.subprocess_handler"
    import_module(handler).Popen = Forked


def _read_once(variables):
    return {name: value for name, value in variables.items() if name.startswith(READ_ONCE)}


def _ask_server(request, streams):
    """The new process is orphaned at birth, and this one adopts it."""
    global _server
    with _lock:
        _server = _server or _start_server()
        _adopt_orphans(True)
        try:
            socket.send_fds(_server, [pickle.dumps(request)], streams)
            return int(_server.recv(_ROOM))
        except BaseException:
            _server = None  # its late answer must not be taken for the next one
            raise
        finally:
            _adopt_orphans(False)


def _adopt_orphans(is_on):
    assert ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(is_on), 0, 0, 0) == 0


def _start_server():
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        os.posix_spawn(
            sys.executable,
            [sys.executable, "-P", "-c", "import forking; forking.main()", " " * _ROOM],
            _settings | {"PATH": os.environ["PATH"], "ROOM": " " * _ROOM},
            file_actions=[(os.POSIX_SPAWN_DUP2, theirs.fileno(), 0)],
        )
    return ours


def main():
    """The server. It ends when its client does."""
    global _server
    client = socket.socket(fileno=os.dup(0))
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    atexit.register(_exit_at_once, status := [1])  # the first to be registered runs last
    settings = _read_once(os.environ)
    gc.disable()
    for name in PRELOADED:
        import_module(name)
    gc.freeze()
    gc.enable()
    os.environ.clear()
    os.environ.update(settings)
    enable()

    while True:
        request, streams = _serve(client)
        if not any("processes" in word for word in request.command):
            break
        # It will start ranks, and only a descendant's orphans can be adopted.
        _server, next_client = socket.socketpair(type=socket.SOCK_SEQPACKET)
        if os.fork():
            next_client.close()
            break
        _close(_server.detach(), client.detach(), *streams)
        _server, client = None, next_client

    _become(request, streams)
    with client:
        client.send(b"%d" % os.getpid())
    status[0] = _run(*request.command[1:])


def _serve(client):
    """Returns only in a new process, once the client has adopted it."""
    nothing = os.open(os.devnull, os.O_RDWR)
    for number in range(3):  # an open pipe would keep its reader waiting
        os.dup2(nothing, number)
    os.close(nothing)
    while True:
        message, streams, *_ = socket.recv_fds(client, 2 * _ROOM, 3)
        if not message:
            os._exit(0)
        if go_between := os.fork():
            _close(*streams)
            os.waitpid(go_between, 0)
            continue
        go_between = os.getpid()
        if os.fork():
            os._exit(0)
        while os.getppid() == go_between:
            time.sleep(0.001)
        return pickle.loads(message), streams


def _close(*descriptors):
    for descriptor in descriptors:
        os.close(descriptor)


def _become(request, streams):
    """Take on all that a new interpreter would have of its own."""
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    _close(*streams)
    if request.new_session:
        os.setsid()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.chdir(request.folder)
    os.environ.update(request.variables)
    _show_in_proc(request)
    tempfile.tempdir = None
    import_module("numpy").random.seed()  # or ranks would agree by accident
    import_module("torch").default_generator.seed()


def _show_in_proc(request):
    """psutil reads the command line, and the variables behind it, from the process's memory."""
    start = ctypes.c_void_p.in_dll(ctypes.CDLL(None), "program_invocation_name").value
    shown = {"cmdline": request.command, "environ": map("=".join, request.variables.items())}
    for name, words in shown.items():
        room = len(Path("/proc/self", name).read_bytes())
        text = os.fsencode("\0".join(words))[: room - 1]
        ctypes.memmove(start, text.ljust(room, b"\0"), room)
        start += room


def _run(first, *rest):
    """Do what `python` does with these arguments, and return the exit status."""
    try:
        if first == "-c":
            sys.argv, sys.path[:0] = [first, *rest[1:]], [""]
            exec(rest[0], vars(sys.modules["__main__"]))
        elif first == "-m":
            sys.argv, sys.path[:0] = list(rest), [str(Path.cwd())]
            runpy.run_module(rest[0], run_name="__main__", alter_sys=True)
        else:
            sys.argv, sys.path[:0] = [first, *rest], [str(Path(first).parent.resolve())]
            runpy.run_path(first, run_name="__main__")
    except SystemExit as ending:
        if ending.code is None or isinstance(ending.code, int):
            return ending.code or 0
        print(ending.code, file=sys.stderr)
        return 1
    return 0


def _exit_at_once(status):
    """Taking PyTorch's modules apart would cost more than most of these processes do."""
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(status[0])
