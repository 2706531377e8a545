"""Compression, scored in onnxruntime: python benchmarks/compression.py DATA/SET [CASE…]

SET is omniglot or grocery, and the cases are `16`, `4` and `control`. It trains the original as
quality.py does, unless --model names one.
"""

import argparse
from pathlib import Path

import numpy as np

import nearkin
from harness import add_keep, print_hardware, print_row, runs_folder
from nearkin.data.readers import read_catalog
from quality import SETTINGS, score

CASES = {
    "16": {"sparsity": 0.5, "clusters": 16},
    "4": {"sparsity": 0.5, "clusters": 4},
    "control": {"sparsity": 0.5, "clusters": 16, "preserve": False},  # ends with plain QAT
}


def main(root: Path, cases: list[str], model: Path | None, epochs: float, folder: Path) -> None:
    print_hardware()
    if model is None:
        nearkin.train(
            root / "train", model := folder / "original", holdout=0, **SETTINGS[root.name]
        )
    test = read_catalog(root / "test")
    files = [test.image(row) for row in range(len(test))]
    gallery = nearkin.load(model).embed(files)
    exported = nearkin.load(nearkin.export(model, folder / "float32.onnx")["out"])
    cosine = min((exported.embed(files[:n]) * gallery[:n]).sum(1).min() for n in (1, 7))
    print(f"Original: {score(gallery, test)}. Cosine of its float32 export: {cosine:.7f}")
    print_row(
        "Case", "Recall@1 / mAP", "On the original's gallery", "Bytes", "Smaller", "Zipped",
        "Images/s", "Faster", "Most values", "Fewest zeros", "All zeros", "In float",
    )  # fmt: skip
    for name in cases or CASES:
        summary = nearkin.compress(
            model, root / "train", folder / name, epochs=epochs, holdout=0, **CASES[name]
        )
        figures, vectors = summary["compression"], nearkin.load(folder / name).embed(files)
        old, new, layers = figures["original"], figures["compressed"], figures["layers"]
        zeros, sizes = ([layer[key] for layer in layers] for key in ("zeros", "weights"))
        print_row(
            name,
            score(vectors, test),
            score(vectors, test, gallery),
            f"{new['bytes']:,}",
            f"{old['bytes'] / new['bytes']:.2f}×",
            f"{new['zipped_bytes']:,}",
            round(new["images_per_second"]),
            f"{new['images_per_second'] / old['images_per_second']:.2f}×",
            max(layer["values"] for layer in layers),
            f"{min(zeros):.1%}",
            f"{np.average(zeros, weights=sizes):.1%}",
            ", ".join(figures["float_operators"]),
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("cases", nargs="*", metavar="CASE")
    parser.add_argument("--model", type=Path)
    parser.add_argument("--epochs", type=float, default=3)
    add_keep(parser)
    given = parser.parse_args()
    with runs_folder(given.keep) as kept:
        main(given.root, given.cases, given.model, given.epochs, kept)
