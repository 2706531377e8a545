"""Training speed beside a bare loop over one batch: python benchmarks/throughput.py DATA SIZE

nearkin's time is the wall clock between two of its steps, in the first epoch, so it includes
decoding, augmentation, the neck, the head and logging.
"""

import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import timm
import torch

import nearkin
from harness import isolated, print_hardware, timed
from nearkin.kernels.hardware import FLOAT_TYPES, choose_precision
from nearkin.settings.train import QUICK_BACKBONE


class Job(NamedTuple):
    size: int
    backbone: str = QUICK_BACKBONE
    is_pretrained: bool = True
    device: str = "cpu"
    batch: int = 64
    warmup: int = 5
    steps: int = 30


def bare(job: Job) -> float:
    device = torch.device(job.device)
    model = timm.create_model(job.backbone, pretrained=job.is_pretrained, num_classes=0)
    model.to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    images = torch.randn(job.batch, job.size, job.size, 3, device=device).permute(0, 3, 1, 2)
    dtype = FLOAT_TYPES[choose_precision("auto", device)]

    def run(steps: int) -> None:
        for _ in range(steps):
            with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
                features = model(images)
            features.float().square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
        torch.get_device_module(device).synchronize()

    with torch.backends.cudnn.flags(enabled=True, benchmark=True):
        run(job.warmup)
        return job.batch * job.steps / timed(run, job.steps)[1]


def ours(data: Path, job: Job) -> float:
    ends: dict[int, float] = {}

    def note(event: nearkin.Event) -> None:
        if event.kind == "step":
            ends[event.step] = time.perf_counter()

    last = job.warmup + job.steps
    with tempfile.TemporaryDirectory() as run:
        nearkin.train(
            data,
            run,
            backbone=job.backbone,
            size=job.size,
            batch_size=job.batch,
            holdout=0,
            steps=last + 1,
            device=job.device,
            callbacks=[note],
            **({} if job.is_pretrained else {"weights": "none"}),
        )
    return job.batch * job.steps / (ends[last] - ends[job.warmup])


if __name__ == "__main__":
    print_hardware()
    given = Job(int(sys.argv[2]))
    baseline, speed = isolated(bare, given), isolated(ours, Path(sys.argv[1]), given)
    print(f"Images/s: bare loop {baseline:.1f}, nearkin {speed:.1f}; {speed / baseline:.0%}")
