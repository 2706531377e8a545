"""Scored in onnxruntime: python benchmarks/small_models.py DATA SET CHECK [-- FLAGS]

DATA holds cattle/, grocery/ and omniglot/. `direct` trains ResNet-18, `distill` distils --model
into it, and `compress` compresses --model. FLAGS go to that command.
See docs/results/small-models.md.
"""

import argparse
import json
import shlex
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

import nearkin
from accuracy import PARTS
from harness import add_keep, print_hardware, print_row, runs_folder
from nearkin.cli import main as run_command
from nearkin.data.catalog import Catalog
from nearkin.data.readers import read_catalog
from quality import score


def embed_test(model: Path, test: Catalog, folder: Path) -> Any:
    """Kept, since several checks search one original's gallery."""
    loaded = nearkin.load(model)
    is_original = loaded.metadata.agreement is None and model.suffix != ".onnx"
    kept = folder / f"{loaded.space_id}-{len(test)}.npy"
    if is_original and kept.exists():
        return np.load(kept)
    vectors = loaded.embed(map(test.image, range(len(test))))
    if is_original:
        np.save(kept, vectors)
    return vectors


def report(run: Path, original: Path | None, test: Catalog, folder: Path) -> None:
    file = run / "model.onnx"
    if not file.exists():
        nearkin.export(run, file)
    vectors = embed_test(file, test, folder)
    print_row("Recall@1 / mAP", score(vectors, test))
    print_row("Bytes", f"{file.stat().st_size:,}")
    if (run / "compression.json").exists():
        report_compression(json.loads((run / "compression.json").read_text()))
    if original is None:
        return
    print_row("Doubt", nearkin.load(file).metadata.space_doubt)
    gallery = embed_test(original, test, folder)
    print_row("On the original's gallery", score(vectors, test, gallery))
    print_row("The original, in PyTorch", score(gallery, test))
    print_row("Cosine to the original", f"{(vectors * gallery).sum(1).mean():.3f}")


def report_compression(figures: dict[str, Any]) -> None:
    old = figures["original"]
    new = figures["compressed"]
    print_row("Smaller than float32 ONNX", f"{old['bytes'] / new['bytes']:.2f}×")
    print_row("Faster", f"{new['images_per_second'] / old['images_per_second']:.2f}×")
    print_row("Zipped bytes", f"{new['zipped_bytes']:,}")
    print_row("Values in each layer", [layer["values"] for layer in figures["layers"]])
    print_row("In float", figures["float_operators"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("set", choices=PARTS)
    parser.add_argument("check", choices=("direct", "distill", "compress"))
    parser.add_argument("--model", type=Path, help="The teacher, or the model to compress.")
    parser.add_argument("--name", help="Of the run's folder. Default: SET-CHECK.")
    add_keep(parser)
    end = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    given = parser.parse_args(sys.argv[1:end])
    if (given.model is None) != (given.check == "direct"):
        parser.error("distill and compress need --model, and direct takes none")
    training, test = (given.data / part for part in PARTS[given.set])
    print_hardware()
    with runs_folder(given.keep) as folder:
        run = folder / (given.name or f"{given.set}-{given.check}")
        command = (
            ["train", "--recipe=quick"] if given.model is None else [given.check, str(given.model)]
        )
        command += [str(training), "--out", str(run), *sys.argv[end + 1 :]]
        print(f"nearkin {shlex.join(command)}", flush=True)
        started = time.process_time()
        if status := run_command(command):
            sys.exit(status)
        print_row("CPU seconds", round(time.process_time() - started))
        report(run, given.model, read_catalog(test), folder)


if __name__ == "__main__":
    main()
