"""What each process of `run_on_processes` runs. Arguments: FOLDER LAUNCHER_PID COMMAND…"""

import logging
import os
import pickle
import signal
import sys
import time
import traceback
from pathlib import Path

from nearkin.distributed.cores import own_cores
from nearkin.errors import NearkinError, Stopped
from nearkin.files import replacing
from nearkin.progress import owning_console
from nearkin.startup import importing_torch


def _write(path: Path, value: object) -> None:
    with replacing(path) as partial:
        partial.write_bytes(pickle.dumps(value))


def main() -> None:
    folder, rank = Path(sys.argv[1]), os.environ["RANK"]
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # the launcher reports it, once
    # Set before the job's imports start their thread pools.
    os.environ.setdefault("OMP_NUM_THREADS", str(own_cores()))
    os.environ["NEARKIN_LAUNCHER_PID"] = sys.argv[2]
    sys.argv = sys.argv[3:]  # a run records the command that the user typed
    if sys.platform == "linux":
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    try:
        with importing_torch():
            function, args, log_level = pickle.loads((folder / "job").read_bytes())
        logging.getLogger("nearkin").setLevel(log_level)
        with owning_console():
            result = function(*args)
        if rank == "0":
            _write(folder / "result", result)
    except Exception as error:
        expected = isinstance(error, NearkinError | OSError)
        failure = (
            error if expected else NearkinError(f"Rank {rank} failed:\n{traceback.format_exc()}")
        )
        try:
            _write(folder / f"failure-{time.time_ns()}-{rank}", failure)
        except OSError:  # the temporary folder's disk is full
            print(f"[rank {rank}] Error: {failure}", file=sys.stderr, flush=True)
        if not isinstance(error, Stopped):
            os._exit(1)  # at once: the other ranks may be waiting in a collective


if __name__ == "__main__":
    main()
