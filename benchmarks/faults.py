"""Long fault runs: python benchmarks/faults.py [kills] [nodes]

kills: SIGKILL at 20 random moments must leave the final model identical to an undisturbed run's.
nodes: two torchrun agents act as two machines on loopback, and one is killed and restarted.
"""

import json
import os
import random
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import psutil

from nearkin.data.synthetic import write_beetles
from nearkin.distributed.cores import usable_cores

FLAGS = (
    "--backbone test_resnet --weights none --size 32 --dim 16 --batch-size 32 --sample-rate 0.5 "
    "--steps 300 --log-every 1 --checkpoint-every 3 --device cpu"
)


def start(data: Path, run: Path, *extra: str, launcher: tuple[str, ...] = ()) -> subprocess.Popen:
    arguments = [*launcher, "-m", "nearkin", "train", data, "--out", run, *FLAGS.split(), *extra]
    with (run.parent / "output.log").open("a") as log:
        environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
        return subprocess.Popen(
            [sys.executable, *arguments], stdout=log, stderr=log, env=environment
        )


def steps(run: Path) -> list[int]:
    file = run / "metrics.jsonl"
    lines = file.read_text().split("\n")[:-1] if file.exists() else []
    return [json.loads(line)["step"] for line in lines if '"loss"' in line]


def wait_for(condition: Callable[[], object], process: subprocess.Popen) -> None:
    deadline = time.monotonic() + 180
    while not condition():
        if process.poll() is not None or time.monotonic() > deadline:
            process.kill()
            raise SystemExit("The trainer ended or stalled.")
        time.sleep(0.002)


def same_result(run: Path, reference: Path) -> bool:
    """The kept model and the whole last checkpoint, byte for byte; and each step logged once."""
    files = [reference / "model.safetensors", *reference.glob("checkpoints/step-00000300/*")]
    same = all(f.read_bytes() == (run / f.relative_to(reference)).read_bytes() for f in files)
    return same and steps(run) == list(range(1, 301))


def kills(data: Path, run: Path, reference: Path) -> bool:
    chance, during_save = random.Random(0), 0
    for kill in range(20):
        reached, process = len(steps(run)), start(data, run, "--processes", "2")
        if kill % 5 == 0:  # while it starts or loads
            time.sleep(chance.uniform(1, 10))
        else:
            wait_for(lambda reached=reached: len(steps(run)) > reached + 3, process)
            time.sleep(chance.uniform(0, 0.6))
        if kill % 5 in (1, 3):
            wait_for(lambda: any(run.glob("checkpoints/.step-*/*")), process)
        victims = psutil.Process(process.pid).children() if kill % 2 else []
        for victim in victims:
            victim.kill()
        process.kill()
        process.wait()
        time.sleep(0.3)
        during_save += any(run.glob("checkpoints/.step-*"))
    print(f"20 kills by step {len(steps(run))}; {during_save} left a half-written checkpoint.")
    return start(data, run, "--processes", "2").wait() == 0 and same_result(run, reference)


def nodes(data: Path, run: Path, reference: Path) -> bool:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def agent(is_host: bool) -> subprocess.Popen:
        options = (
            "-m torch.distributed.run --nnodes 2 --nproc-per-node 1 --max-restarts 3 "
            f"--rdzv-backend c10d --rdzv-endpoint 127.0.0.1:{port} --rdzv-id faults "
            f"--local-addr 127.0.0.1 --rdzv-conf is_host={int(is_host)}"
        )
        return start(data, run, launcher=tuple(options.split()))

    os.environ["OMP_NUM_THREADS"] = str(max(1, usable_cores() // 2))  # as --processes 2 has it
    os.environ["TORCH_DISABLE_SHARE_RDZV_TCP_STORE"] = "1"  # see docs/reference/scaling.md
    agents = [agent(True), agent(False)]
    try:
        wait_for(lambda: len(steps(run)) > 100, agents[0])
        agents[1].kill()
        agents.append(agent(False))
        return agents[0].wait(300) == agents[2].wait(60) == 0 and same_result(run, reference)
    finally:
        for each in agents:
            each.kill()


def main(parts: list[str], folder: Path) -> None:
    data, reference = write_beetles(folder / "data", range(101), 6, size=32), folder / "undisturbed"
    start(data, reference, "--processes", "2").wait()
    for part in parts:
        identical = {"kills": kills, "nodes": nodes}[part](data, folder / part, reference)
        print(f"{part}: finished, and identical to an undisturbed run: {identical}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        try:
            main(sys.argv[1:] or ["kills", "nodes"], Path(name))
        except BaseException:
            print((Path(name) / "output.log").read_text()[-6000:], file=sys.stderr)
            raise
