"""Measure how well a model finds images with the same label."""

import argparse
from typing import Any

import nearkin
from nearkin.cli.common import DATA_HELP, add_dim, add_embedding_options, add_model, add_processes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("data", metavar="DATA", help=DATA_HELP)
    parser.add_argument("--gallery", metavar="DATA", help="Default: each image queries the others.")
    parser.add_argument("--rerank", action="store_true", help="Rank by k-reciprocal distance.")
    parser.add_argument("--verify", action="store_true", help="Add same-or-different error rates.")
    parser.add_argument(
        "--false-accept-rates",
        type=float,
        nargs="+",
        metavar="RATE",
        help="Verify at these rates instead of 0.01 and 0.001.",
    )
    add_dim(parser)
    add_embedding_options(parser)
    add_processes(parser)


def run(**arguments: Any) -> dict[str, Any]:
    return nearkin.evaluate(**arguments)


def describe(metrics: dict[str, Any]) -> str:
    from nearkin.metrics.retrieval import METRIC_NAMES

    lines = [f"{name:<10}{metrics[key]:>7.1%}" for key, name in METRIC_NAMES.items()]
    lines.append(
        f"{metrics['queries']:,} queries scored; "
        f"{metrics['skipped_queries']:,} skipped for having no possible match."
    )
    if pairs := metrics.get("verification"):
        lines.append(
            f"ROC AUC {pairs['roc_auc']:.4f}, equal error rate {pairs['equal_error_rate']:.2%}"
        )
        points = [("Threshold", point) for point in pairs["at_false_accept_rate"].values()]
        if "at_model_threshold" in pairs:
            points.append(("The model's threshold", pairs["at_model_threshold"]))
        lines += [
            f"{name} {point['threshold']:.3f}: {point['true_accept_rate']:.1%} true accepts, "
            f"{point['false_accept_rate']:.3%} false accepts"
            for name, point in points
        ]
    return "\n".join(lines)
