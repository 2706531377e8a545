"""A threshold from held-out classes, on new ones: python benchmarks/threshold.py OMNIGLOT [RUN]"""

import sys
from pathlib import Path

import nearkin
from harness import print_row, runs_folder

if __name__ == "__main__":
    root = Path(sys.argv[1])
    with runs_folder(Path(sys.argv[2]) if len(sys.argv) > 2 else None) as run:
        summary = nearkin.train(
            root / "train", run, recipe="quick", size=64, epochs=3, false_accept_rate=0.01
        )
        tested = nearkin.evaluate(run, root / "test", verify=True)["verification"]
    print(summary["verdict"])
    print_row("Pairs", "Threshold", "False accepts", "True accepts")
    for name, point in (
        ("Held-out classes", summary["calibration"]),
        ("test/", tested["at_model_threshold"]),
    ):
        rates = (f"{point[f'{kind}_accept_rate']:.2%}" for kind in ("false", "true"))
        print_row(name, f"{point['threshold']:.3f}", *rates)
    auc, error = tested["roc_auc"], tested["equal_error_rate"]
    print(f"On test/: ROC AUC {auc:.4f}, equal error rate {error:.2%}")
