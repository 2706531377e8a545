"""Training speed beside a bare loop over one batch: python benchmarks/throughput.py DATA SIZE

nearkin's time is the wall clock between two lines of its log, in the first epoch, so it includes
decoding, augmentation, the neck, the head and logging.
"""

import sys
import tempfile
import threading
import time
from pathlib import Path

import timm
import torch

import nearkin
from harness import isolated, print_hardware, timed
from nearkin.kernels.hardware import has_fast_bf16
from nearkin.settings.train import DEFAULT_BACKBONE

BATCH, WARMUP, STEPS = 64, 5, 30


def bare(size: int) -> float:
    model = timm.create_model(DEFAULT_BACKBONE, pretrained=True, num_classes=0)
    model.to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    images = torch.randn(BATCH, 3, size, size).contiguous(memory_format=torch.channels_last)

    def run(steps: int) -> None:
        for _ in range(steps):
            with torch.autocast("cpu", torch.bfloat16, enabled=has_fast_bf16(images.device)):
                features = model(images)
            features.float().square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()

    run(WARMUP)
    return BATCH * STEPS / timed(run, STEPS)[1]


def ours(data: Path, size: int) -> float:
    seen: dict[int, float] = {}

    def watch(log: Path) -> None:
        while WARMUP + STEPS not in seen:
            seen.setdefault(log.read_text().count("\n") if log.exists() else 0, time.perf_counter())
            time.sleep(0.02)

    with tempfile.TemporaryDirectory() as run:
        threading.Thread(target=watch, args=[Path(run) / "metrics.jsonl"], daemon=True).start()
        nearkin.train(
            data,
            run,
            size=size,
            batch_size=BATCH,
            holdout=0,
            log_every=1,
            stop_after=WARMUP + STEPS,
            device="cpu",
        )
    return BATCH * STEPS / (seen[WARMUP + STEPS] - seen[WARMUP])


if __name__ == "__main__":
    print_hardware()
    size = int(sys.argv[2])
    baseline, speed = isolated(bare, size), isolated(ours, Path(sys.argv[1]), size)
    print(f"Images/s: bare loop {baseline:.1f}, nearkin {speed:.1f}; {speed / baseline:.0%}")
