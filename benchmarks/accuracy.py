"""Accuracy on real photos: python benchmarks/accuracy.py DATA CHECK… [--keep DIR] [-- FLAGS]

DATA holds cattle/, grocery/ and omniglot/. FLAGS are added to `nearkin train`.
See docs/results/accuracy.md.
"""

import argparse
import shlex
import sys
import time
from pathlib import Path

import nearkin
from harness import add_keep, print_hardware, print_row, runs_folder
from nearkin.cli import main as run_command
from nearkin.data.readers import read_catalog
from quality import score

PARTS = {
    "cattle": ("cattle/train.csv", "cattle/test.csv"),
    "grocery": ("grocery/train", "grocery/test"),
    "omniglot": ("omniglot/train", "omniglot/test"),
}
ACCURATE = "--holdout 0 --recipe accurate"
DINOV2 = "--holdout 0 --backbone facebook/dinov2-small --size 98"
RESNET = "--holdout 0 --backbone resnet18.a1_in1k --size 96 --epochs 6"
# A check's name begins with its set's.
CHECKS = {
    "cattle-default": "",
    "grocery-default": "",
    "omniglot-default": "",
    "cattle-quick": "--recipe quick",
    "grocery-quick": "--recipe quick",
    "cattle": ACCURATE,
    "cattle-resnet": RESNET,
    "cattle-trials": f"{RESNET} --trials 4",
    "grocery": ACCURATE,
    "grocery-neck": f"{DINOV2} --tune neck",
    "grocery-neck-no-labels": f"{DINOV2} --tune neck --method vicreg",
    "grocery-no-labels": "--holdout 0 --backbone facebook/dinov2-small --size 126 --method vicreg",
}


def measure(check: str, root: Path, run: Path, more_flags: list[str]) -> None:
    """Other programs on the machine disturb CPU seconds less than the clock."""
    training, testing = (root / part for part in PARTS[check.partition("-")[0]])
    command = ["train", str(training), "--out", str(run), *CHECKS[check].split(), *more_flags]
    print(f"nearkin {shlex.join(command)}", flush=True)
    clock, started = time.monotonic(), time.process_time()
    if status := run_command(command):
        sys.exit(status)
    clock, trained = time.monotonic() - clock, time.process_time()
    test = read_catalog(testing)
    figures = score(nearkin.load(run).embed(map(test.image, range(len(test)))), test)
    embedding = (time.process_time() - trained) / len(test) * len(read_catalog(training))
    print_row(check, figures, round(trained - started), round(clock), round(embedding))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("checks", nargs="+", choices=CHECKS)
    add_keep(parser)
    end = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    arguments = parser.parse_args(sys.argv[1:end])
    print_hardware()
    print_row("Check", "Recall@1 / mAP", "CPU seconds", "By the clock", "To embed as many images")
    with runs_folder(arguments.keep) as folder:
        for check in arguments.checks:
            measure(check, arguments.data, folder / check, sys.argv[end + 1 :])


if __name__ == "__main__":
    main()
