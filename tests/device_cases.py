"""What runs on a GPU, or else on its stand-in: python device_cases.py FOLDER CASE…

FOLDER links to the fixtures `beetles` and `trained`. What the cases return goes to `results.json`.
"""

import json
import sys
from pathlib import Path

import pytest
import stand_in
import torch

if not torch.cuda.is_available():
    stand_in.install()

from stand_in import record

import nearkin
import shortcuts
from helpers import LABEL_FREE, TINY, flags, losses
from nearkin.cli import main
from nearkin.clustering import neighbor_graph
from nearkin.diagnosing import feeding
from nearkin.distributed.messages import on_leader
from nearkin.embedding import encoder, torch_encoder

FOLDER = Path(sys.argv[1])
BEETLES, TRAINED = FOLDER / "beetles", FOLDER / "trained"
PHOTO = BEETLES / "beetle-0000/00.jpg"
ON_DEVICE = TINY | {"device": "cuda", "weights": TRAINED, "log_every": 1, "holdout": 0}
IMITATING = {"steps": 3, "batch_size": 8, "augment": "drawings"}


def command(*arguments, **settings):
    assert main([*map(str, arguments), *flags(**settings)]) == 0


def train(name, **settings):
    nearkin.train(BEETLES, FOLDER / name, **ON_DEVICE | {"steps": 2} | settings)
    return losses(FOLDER / name)


def supervised():
    """Stopped and resumed."""
    options = {"steps": 3, "sample_rate": 0.5, "pair_loss": "npair", "holdout": 0.25}
    train("supervised", **options, stop_after=1)
    return train("supervised", **options)


def repeated():
    """The losses of an unbroken run, and of one that was stopped and resumed."""
    options = {"steps": 6, "sample_rate": 0.5, "augment": "markings", "deterministic": True}
    train("resumed", **options, stop_after=3)
    return train("unbroken", **options), train("resumed", **options)


def compiled():
    return train("eager", steps=3), train("compiled", steps=3, compile=True)


def variations():
    small = {"batch_size": 8, "augment": "markings"}
    train("bf16", **small, precision="bf16", loss="adaface", clip_norm=1, solve_neck=True)
    train("fp16", **small, precision="fp16", accumulate=2, optimizer="sgd", sample_rate=0.5)
    train("lora", **small, tune="lora", gradient_checkpointing=True, sub_centers=2, blur=0.5)
    train("neck", tune="neck")
    train("near", steps=3, near_negatives=4, sample_rate=0.1, head_optimizer="plain")


def label_free():
    for method in LABEL_FREE:
        train(method, method=method, batch_size=8, rounds=1, neighbors=2, clustering="graph")


def imitating():
    student = {name: TINY[name] for name in ("backbone", "weights", "size")}
    command("distill", TRAINED, BEETLES, **IMITATING, **student, out=FOLDER / "student")
    command("compress", TRAINED, BEETLES, **IMITATING, sparsity=0.5, out=FOLDER / "small")


def measuring():
    command("embed", TRAINED, BEETLES, out=FOLDER / "vectors")
    command("cluster", FOLDER / "vectors", clusters=40, out=FOLDER / "clusters")
    points = torch.randn(600, 16, generator=torch.Generator().manual_seed(0))
    nearkin.KMeans(100, algorithm="two-level", max_iter=2).fit(points)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(neighbor_graph, "MOST_EXACT", 10)
        neighbor_graph.nearest_others(points[:, :3].to("cuda"), 3)
    return [nearkin.evaluate(TRAINED, BEETLES, rerank=rerank)["map"] for rerank in (False, True)]


def answering():
    command("cluster", FOLDER / "vectors", out=FOLDER / "groups")
    command("search", TRAINED, FOLDER / "vectors", PHOTO)
    command("search", TRAINED, PHOTO.parent, PHOTO, "--match-details")
    command("audit", TRAINED, BEETLES, against=PHOTO.parent, out=FOLDER / "audit")
    command("export", TRAINED, out=FOLDER / "model.onnx")
    command("gallery", "add", FOLDER / "herd", BEETLES, model=TRAINED)
    command("gallery", "upgrade", FOLDER / "herd", TRAINED, "--embed-again")
    return nearkin.Gallery.open(FOLDER / "herd").identify(PHOTO)[0]["candidates"][0]["label"]


def doctor():
    feeding._SIZE, feeding._SECONDS = (16, 16), 0
    feeding._training_speed = lambda device: 1.0  # ResNet-18 in emulated bf16 would take minutes
    return [check["status"] for check in nearkin.doctor(BEETLES)["checks"]]


def half_precision():
    """The least cosine to float32, and whether anything was rounded."""
    model, files = nearkin.load(TRAINED), sorted(BEETLES.glob("*/00.jpg"))
    exact = model.embed(files)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(encoder._PIXELS_PER_BATCH, "cuda", 0)
        patch.setattr(torch_encoder, "_HALF_FROM_BATCHES", 2)
        half = model.embed(files)
    return float((exact * half).sum(1).min()), float(abs(exact - half).max())


def waits():
    """The lines that wait in the four steps after the first."""
    found = []
    for rate in (1.0, 0.5):
        seen = {}

        def watch(event, seen=seen):
            if event.kind == "step":
                seen[event.step] = len(record.waits)

        settings = {"precision": "bf16", "batch_size": 8, "augment": "markings", "log_every": 5}
        train(f"waits-{rate}", **settings, steps=6, sample_rate=rate, callbacks=[watch])
        found.append(record.waits[seen[1] : seen[5]])
    return found


def unrepeatable():
    counts = []
    for is_on in (False, True):
        record.unrepeatable.clear()
        train(f"deterministic-{is_on}", steps=1, deterministic=is_on)
        counts.append(len(record.unrepeatable))
    return counts


def float64():
    return sorted({line.partition(":")[0] for line in record.float64})


def planted_faults():
    device, host = torch.ones(3, device="cuda"), torch.ones(3)
    faults = {
        "two devices": lambda: device + host,
        "on the host meets indices": lambda: host[device.long()],
        "values are on the host": lambda: device.index_put_((device.long(),), host),
        "generator": lambda: device.normal_(generator=torch.Generator()),
        "integers": lambda: device.long()[None] @ device.long()[:, None],
        "numpy": device.numpy,
        "NCCL": lambda: torch.distributed.all_reduce(host),
    }
    for message, fault in faults.items():
        with pytest.raises((RuntimeError, TypeError), match=message):
            fault()
    before = len(record.waits)
    for wait in (device.sum().item, device.tolist, device.nonzero, lambda: host.to("cuda")):
        wait()
    device[device > 0] = device[0]
    host.to("cuda", non_blocking=True)
    return len(record.waits) - before


if __name__ == "__main__":
    shortcuts.take(pytest.MonkeyPatch())
    results = {name: globals()[name]() for name in sys.argv[2:]}
    on_leader(lambda: (FOLDER / "results.json").write_text(json.dumps(results)))
