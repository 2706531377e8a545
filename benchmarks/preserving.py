"""The stand-alone steps beside TensorFlow's: python benchmarks/preserving.py PYTHON

PYTHON is that of an environment with tensorflow, tf-keras and tensorflow-model-optimization. Both
sides start from the same weights, and train for an epoch after each step. See
docs/results/methods.md.
"""

import argparse
import copy
import json
import subprocess
import zlib
from pathlib import Path

import numpy as np
import onnxruntime
import torch
import torch.nn.functional as F
from torch import Tensor, nn

import nearkin
from fashion import FOLDER, read_fashion
from harness import add_keep, print_hardware, print_row, runs_folder

PLAN = {"sparsity": 0.5, "clusters": 8, "rate": 1e-4, "batch": 128, "seeds": [0, 1]}
FIRST_EPOCHS, FIRST_RATE = 5, 2e-3
CALIBRATING = 1024  # images

Data = tuple[Tensor, Tensor]


def classifier() -> nn.Sequential:
    return nn.Sequential(
        *(nn.Conv2d(1, 16, 3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(16, 32, 3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(800, 128), nn.ReLU(), nn.Linear(128, 10)),
    )


def in_keras_layout(model: nn.Sequential) -> list[np.ndarray]:
    """Channels come last there, also in the map that is flattened."""
    weights = [each.detach() for each in model.parameters()]
    weights[4] = weights[4].unflatten(1, (32, 5, 5)).permute(0, 2, 3, 1).flatten(1)
    return [w.permute((2, 3, 1, 0) if w.ndim == 4 else (1, 0)[-w.ndim :]).numpy() for w in weights]


def tuned(model: nn.Module, data: Data, rate: float = PLAN["rate"], epochs: int = 1) -> nn.Module:
    optimizer = torch.optim.Adam(model.parameters(), rate)
    for _ in range(epochs):
        for rows in torch.randperm(len(data[0])).split(PLAN["batch"]):
            F.cross_entropy(model(data[0][rows]), data[1][rows]).backward()
            optimizer.step()
            optimizer.zero_grad()
    return model


def measured(model: nn.Module, train: Data, test: Data, file: Path) -> dict:
    layers = nearkin.export_module(model, train[0][:CALIBRATING], file)["layers"]
    (logits,) = onnxruntime.InferenceSession(file).run(None, {"images": test[0].numpy()})
    return {
        "accuracy": float(np.mean(logits.argmax(1) == test[1].numpy())),
        "zeros": [each["zeros"] for each in layers],
        "values": [each["values"] for each in layers],
        "bytes": file.stat().st_size,
        "zipped": len(zlib.compress(file.read_bytes())),
    }


def results(start: nn.Module, train: Data, test: Data, file: Path, seed: int) -> dict[str, dict]:
    def after(model: nn.Module, step, *arguments, **options) -> nn.Module:
        step(model := copy.deepcopy(model), *arguments, **options)
        return tuned(model, train)

    def clustered(model: nn.Module) -> nn.Module:
        return after(model, nearkin.cluster_weights, PLAN["clusters"], seed=seed)

    torch.manual_seed(seed)
    sparse = after(start, nearkin.prune, PLAN["sparsity"])
    stages = {"QAT": start, "PQAT": sparse, "CQAT": clustered(start), "PCQAT": clustered(sparse)}
    found = {"float32": measured(start, train, test, file)}
    for name, model in stages.items():
        keeps = {"preserve_sparsity": "P" in name, "preserve_clusters": "C" in name}
        rounded = after(model, nearkin.quantize, [train[0][:CALIBRATING]], **keeps)
        found[name] = measured(rounded, train, test, file)
    return found


def print_side(side: str, seeds: list[dict[str, dict]]) -> None:
    for name in seeds[0]:
        runs = [each[name] for each in seeds]
        accuracies = np.array([100 * each["accuracy"] for each in runs])
        zipped = np.mean([each["zipped"] for each in runs])
        print_row(
            name,
            side,
            f"{accuracies.mean():.2f} ± {np.ptp(accuracies) / 2:.2f}",
            f"{min((share for each in runs for share in each['zeros']), default=0):.1%}",
            max((count for each in runs for count in each["values"]), default=""),
            f"{zipped:,.0f}",
            f"{zipped / seeds[0]['float32']['bytes']:.1%}",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", type=Path)
    parser.add_argument("--fashion", type=Path, default=FOLDER)
    add_keep(parser)
    given = parser.parse_args()
    parts = (read_fashion(given.fashion, part) for part in ("train", "t10k"))
    train, test = ((torch.tensor(x)[:, None] / 255, torch.tensor(y)) for x, y in parts)
    print_hardware()
    torch.manual_seed(0)
    start = tuned(tuned(classifier(), train, FIRST_RATE, FIRST_EPOCHS), train)
    with runs_folder(given.keep) as folder:
        if not (theirs := folder / "tensorflow.json").exists():
            np.savez(folder / "weights.npz", *in_keras_layout(start))
            (folder / "plan.json").write_text(json.dumps(PLAN))
            script = Path(__file__).with_name("tensorflow_steps.py")
            subprocess.run([given.python, script, folder, given.fashion], check=True)
        ours = [results(start, train, test, folder / "model.onnx", s) for s in PLAN["seeds"]]
        print_row("Steps", "Side", "Accuracy", "Fewest zeros", "Most values", "Zipped", "Share")
        print_side("TensorFlow", json.loads(theirs.read_text()))
        print_side("nearkin", ours)


if __name__ == "__main__":
    main()
