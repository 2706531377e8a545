"""Every GPU check and timing: python benchmarks/gpu.py [--out FILE.json] [--toy]

It runs from a clone, installed or not. With --toy, or without a GPU, the sizes are tiny and the
times mean nothing. A part that fails is recorded, and the others still run.
"""

import argparse
import io
import json
import os
import subprocess
import sys
import tempfile
import tomllib
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from importlib.util import find_spec
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "src"))

import throughput

import nearkin
from harness import median_seconds, plan_run, timed
from head_step import DIM, MARGIN, SCALE, SGD, plain_head
from nearkin.data.synthetic import write_beetles, write_scenes
from nearkin.kernels import dispatch
from nearkin.kernels.determinism import algorithms
from nearkin.kernels.nearest import NearestCenterBf16
from nearkin.methods import METHODS
from nearkin.planning.distill import plan_distillation
from nearkin.planning.requests import read_request
from nearkin.settings.distill import DISTILL_OPTIONS
from nearkin.settings.train import QUICK_BACKBONE
from nearkin.training.stepping import Stepper

DEVICE = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")


def seconds(work: Callable[[], Any], toy: bool) -> float:
    def finished() -> None:
        work()
        if DEVICE.type == "cuda":
            torch.cuda.synchronize()

    return median_seconds(finished, *((1, 0) if toy else (15, 3)))


def on_each_path(measure: Callable[[], float]) -> dict[str, float]:
    """As nearkin would choose, and on the PyTorch path."""
    results = {}
    for mode in ("torch", "auto"):
        os.environ["NEARKIN_KERNELS"] = mode
        results[mode] = measure()
    return results


def oracles(toy: bool) -> str:
    """The tests' cases: every kernel against float64, on awkward shapes."""
    if DEVICE.type != "cuda":
        return "needs a GPU; without one, the tests interpret the kernels"
    paths = os.pathsep.join([str(ROOT / "src"), str(ROOT / "tests")])
    variables = os.environ | {"NEARKIN_KERNELS": "triton", "PYTHONPATH": paths}
    command = [sys.executable, ROOT / "tests/triton_cases.py", "interpret"]
    ran = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=200)
    if ran.returncode:
        raise RuntimeError(ran.stderr[-2000:])
    return "passed"


def head_step(toy: bool) -> dict[str, Any]:
    """The target on an H100 is a speed-up of 5."""
    classes, batch = (2000, 16) if toy else (2_000_000, 1024)

    def measure(head: Any, optimizer: torch.optim.Optimizer) -> float:
        def step() -> None:
            embeddings = torch.randn(batch, DIM, device=DEVICE, requires_grad=True)
            head(embeddings, torch.randint(classes, (batch,), device=DEVICE)).backward()
            optimizer.step()
            optimizer.zero_grad()

        return seconds(step, toy)

    plain = measure(*plain_head(classes, 0.1, str(DEVICE)))
    head = nearkin.MarginSoftmax(classes, DIM, nearkin.CosFace(SCALE, MARGIN), sample_rate=0.1)
    optimizer = nearkin.RowSGD(head.to(DEVICE).parameters(), **SGD)
    ours = on_each_path(lambda: measure(head, optimizer))
    return {"seconds": {"plain": plain, **ours}, "speed_up": plain / ours["auto"]}


def assignment(toy: bool) -> dict[str, Any]:
    """The target on an H100 is 350 TFLOP/s."""
    count, clusters = (256, 64) if toy else (500_000, 32_768)
    results = {}
    for dim in (128, 512):
        points = torch.randn(count, dim, device=DEVICE)
        search = NearestCenterBf16(torch.randn(clusters, dim, device=DEVICE))
        times = on_each_path(lambda s=search, p=points: seconds(lambda: s(p), toy))
        results[f"width {dim}"] = {k: 2e-12 * count * clusters * dim / t for k, t in times.items()}
    return {"tflops": results}


def large_offsets(toy: bool) -> dict[str, float]:
    """A step must move the last row of a table of over 2³¹ values, as the PyTorch path does."""
    classes, moves = 300 if toy else 4_300_000, []
    head = nearkin.MarginSoftmax(classes, DIM, sample_rate=0.01).to(DEVICE)
    embeddings, labels = torch.randn(8, DIM, device=DEVICE), classes - 1 - torch.arange(8)
    start = head.centers.detach().clone()

    def step() -> float:
        head.draws.zero_()
        head.centers.data.copy_(start)
        (loss := head(embeddings, labels)).backward()
        (optimizer := nearkin.RowSGD(head.parameters())).step()
        optimizer.zero_grad()
        moves.append(head.centers.detach()[-2000:] - start[-2000:])
        return loss.item()

    losses = on_each_path(step)
    if not dispatch.agree(moves[1:], moves[:1], torch.bfloat16):
        raise RuntimeError("The two paths moved the last rows differently.")
    return losses


def kmeans(toy: bool) -> dict[str, Any]:
    count, clusters = (600, 20) if toy else (500_000, 10_000)
    source = torch.Generator().manual_seed(0)
    x = torch.randn(clusters, 128, generator=source).repeat(count // clusters, 1)
    x += 0.8 * torch.randn(x.shape, generator=source)
    fits = {
        name: timed(nearkin.KMeans(clusters, algorithm=name).fit, x)
        for name in ("lloyd", "two-level")
    }
    return {name: {"seconds": t, "inertia": fit.inertia_} for name, (fit, t) in fits.items()}


def take_steps(plan: Any) -> dict[str, float]:
    """The first step also prepares kernels, so it is not timed."""
    method = plan.create_method()
    stepper = Stepper(method, recomputes=plan.runtime.gradient_checkpointing)
    method.initialize()
    method.before_round(0)
    batches = [method.load(n, method.images_for(n)) for n in range(stepper.total_steps)]
    first = stepper.take(batches[:1])["loss"]
    losses, took = timed(lambda: [stepper.take([batch])["loss"] for batch in batches[1:]])
    method.health()
    method.finished_model()
    return {"first": first, "last": losses[-1], "seconds_a_step": took / len(losses)}


@contextmanager
def small_job(toy: bool) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Images, and the settings for a few steps on them."""
    backbone, side, steps = ("test_resnet", 32, 2) if toy else ("resnet18", 128, 20)
    with tempfile.TemporaryDirectory() as folder:
        table = write_beetles(Path(folder), range(16 if toy else 64), 4, side)
        options = {"backbone": backbone, "weights": "none", "size": (side, side), "steps": steps}
        yield table, options | {"holdout": 0}


def methods(toy: bool) -> dict[str, Any]:
    """A few steps of each method, in the device's own precision, and on a GPU in fp16 too."""
    cases = {name: {"method": name} for name in METHODS}
    if DEVICE.type == "cuda":
        cases["fp16"] = {"precision": "fp16"}
        cases["deterministic"] = {"deterministic": True}
    results = {}
    with small_job(toy) as (table, options):
        for name, case in cases.items():
            with algorithms(True, "deterministic" in case):
                results[name] = take_steps(plan_run(table, DEVICE, **options, **case))
    return results


def transformers(toy: bool) -> dict[str, Any]:
    """Each way to tune a ViT, and then its distillation. Its weights start at random."""
    vit = {"backbone": "test_vit" if toy else "vit_small_patch16_224"}
    cases = {
        "all": {"layer_decay": 0.9},
        "last-2": {"tune": "last-2"},
        "checkpointed": {"gradient_checkpointing": True},
    }
    if find_spec("peft") and not toy:
        cases["lora"] = {"tune": "lora"}
    with small_job(toy) as (table, options):
        teacher = table.parent / "teacher"
        nearkin.train(table, teacher, **options | vit, device=DEVICE.type)
        tuning = options | vit | {"weights": teacher}
        results = {
            name: take_steps(plan_run(table, DEVICE, **tuning, **case))
            for name, case in cases.items()
        }
        request = read_request(table, options, DISTILL_OPTIONS)
        results["distilled"] = take_steps(plan_distillation([teacher], *request, DEVICE))
    return results


def whole_job(toy: bool) -> dict[str, float]:
    """Images a second. The target is 90% of the bare loop."""
    job = throughput.Job(224, "resnet50", False, DEVICE.type, batch=256, warmup=10, steps=40)
    if toy:
        job = job._replace(size=32, backbone="test_resnet", batch=8, warmup=1, steps=2)
    with tempfile.TemporaryDirectory() as folder:
        photos = sorted(write_beetles(Path(folder), range(16), 4, 2 * job.size).parent.glob("*/*"))
        # Each row is decoded anew, as in a first epoch.
        rows = islice(cycle(photos), job.batch * (job.warmup + job.steps + 1))
        (data := Path(folder, "linked")).mkdir()
        for number, photo in enumerate(rows):
            (data / photo.parent.name).mkdir(exist_ok=True)
            (data / photo.parent.name / f"{number}.jpg").hardlink_to(photo)
        bare, ours = throughput.bare(job), throughput.ours(data, job)
    return {"bare": bare, "nearkin": ours, "share": ours / bare}


def default_training(toy: bool) -> dict[str, Any] | str:
    """`train` with no model named, from its choice to its verdict. It takes half a minute."""
    try:
        hf_hub_download(f"timm/{QUICK_BACKBONE}", "model.safetensors")
    except LocalEntryNotFoundError:
        return "needs pretrained weights, in Hugging Face's cache or over a connection"
    beetles, side, length = (24, 32, {"steps": 2}) if toy else (200, 224, {"minutes": 0.5})
    with tempfile.TemporaryDirectory() as folder:
        table = write_beetles(Path(folder, "beetles"), range(beetles), 4, side)
        summary, took = timed(nearkin.train, table, run := Path(folder, "run"), **length)
        settings = tomllib.loads((run / "config.toml").read_text())
    chosen = {name: settings[name] for name in ("backbone", "size")}
    return chosen | {"seconds": took, "recall_at_1": summary["expected_recall_at_1"]}


def detector(toy: bool) -> dict[str, float]:
    network, count, steps = ("test_resnet", 6, 2) if toy else ("resnet18", 40, 200)
    with tempfile.TemporaryDirectory() as folder:
        scenes, run = write_scenes(Path(folder, "scenes"), range(64), count), Path(folder, "run")
        options = {"backbone": network, "weights": "none", "size": 144, "collages": 0}
        _, training = timed(nearkin.train_detector, scenes, run, steps=steps, **options)
        _, detecting = timed(nearkin.detect, run, scenes, Path(folder, "found.csv"))
    return {"training_seconds": training, "detecting_seconds": detecting}


def serving(toy: bool) -> list[str]:
    """A server on the device, under 32 clients and a writer, beside batched `embed`."""
    import gallery_speed  # which needs psutil

    if not find_spec("uvicorn"):
        raise ModuleNotFoundError(name="uvicorn")
    if toy:
        gallery_speed.SERVING_SECONDS = gallery_speed.TURNS = 1
    with small_job(toy) as (table, options), redirect_stdout(io.StringIO()) as printed:
        nearkin.train(table, run := table.parent / "run", **options | {"steps": 2})
        photos = write_beetles(table.parent / "asked", range(80), 4, options["size"][0]).parent
        gallery_speed.serve(run, sorted(photos.glob("*/*.jpg")), table.parent)
    return printed.getvalue().splitlines()


# The most telling come first, in case the time runs out.
PARTS = (
    *(head_step, oracles, default_training, serving, whole_job, assignment),
    *(large_offsets, kmeans, methods, transformers, detector),
)


def main(out: Path, toy: bool, names: list[str]) -> None:
    name = torch.cuda.get_device_name(DEVICE) if DEVICE.type == "cuda" else "CPU"
    results: dict[str, Any] = {"device": name, "torch": torch.__version__, "toy": toy, "failed": []}
    for part in (part for part in PARTS if part.__name__ in names):
        try:
            results[part.__name__] = part(toy)
        except ModuleNotFoundError as missing:  # whole runs need all of nearkin's dependencies
            results[part.__name__] = f"needs {missing.name}"
        except Exception:
            results[part.__name__] = traceback.format_exc()
            results["failed"].append(part.__name__)
        results["kernels_that_fell_back"] = sorted(kernel for kernel, _ in dispatch._failed)
        print(part.__name__, results[part.__name__], flush=True)
        out.write_text(json.dumps(results, indent=2))
    sys.exit(bool(results["failed"]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("gpu.json"))
    parser.add_argument("--toy", action="store_true")
    every = [part.__name__ for part in PARTS]
    parser.add_argument("--parts", nargs="+", choices=every, default=every)
    given = parser.parse_args()
    main(given.out, given.toy or DEVICE.type != "cuda", given.parts)
