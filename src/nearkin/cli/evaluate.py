"""Measure how well a model finds images with the same label."""

from typing import Any

from nearkin.cli.common import (
    DATA_HELP,
    add_details,
    add_dim,
    add_embedding_options,
    add_model,
    add_processes,
    add_workers,
)
from nearkin.cli.parser import Parser
from nearkin.wording import percent, span, with_interval


def add_arguments(parser: Parser) -> None:
    parser.introduce(
        "nearkin eval run/ test-photos/",
        "nearkin eval run/ queries/ --gallery photos/",
        common="--gallery --match-details --rerank --verify --threshold --size --columns "
        "--processes --json",
    )
    add_model(parser)
    parser.add_argument("data", metavar="DATA", help=DATA_HELP)
    parser.add_argument(
        "--gallery",
        metavar="DATA",
        help="What the queries search: images, a gallery or an `embed` folder. "
        "Default: each other.",
    )
    parser.add_argument(
        "--rerank", action="store_true", help="Favour images with the same neighbours."
    )
    add_details(parser)
    parser.add_argument("--verify", action="store_true", help="Also test pairs: same or different?")
    parser.add_argument(
        "--false-accept-rates",
        type=float,
        nargs="+",
        metavar="RATE",
        help="Verify at these rates instead of 0.01 and 0.001.",
    )
    parser.add_argument(
        "--threshold",
        type=float,
        metavar="T",
        help="The cosine below which a query is turned away. Default: the model's.",
    )
    add_dim(parser)
    add_embedding_options(parser)
    add_processes(parser)
    add_workers(parser)


def describe(metrics: dict[str, Any]) -> str:
    lines = _describe_retrieval(metrics) if metrics["queries"] else []
    if "decision" in metrics:
        lines += _describe_decision(metrics["decision"])
    lines.append(
        f"{metrics['queries']:,} queries scored; "
        f"{metrics['skipped_queries']:,} skipped for having no possible match."
    )
    if "strangers" in metrics:
        lines += _describe_strangers(metrics)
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


def _describe_retrieval(metrics: dict[str, Any]) -> list[str]:
    from nearkin.metrics.rankings import METRIC_NAMES

    lines = []
    for key, name in METRIC_NAMES.items():
        line = f"{name:<10}{metrics[key]:>7.1%}"
        if interval := metrics.get(f"{key}_interval"):
            line += f"  95% interval {span(interval)}"
        if chance := metrics.get(f"chance_{key}"):
            line += f", chance {chance:.1%}"
        lines.append(line)
    if details := metrics.get("details"):
        lines.append(
            f"Without details: Recall@1 {details['recall_at_1_without']:.1%}, "
            f"mAP {details['map_without']:.1%}."
        )
    return lines


def _describe_decision(decision: dict[str, Any]) -> list[str]:
    means = "with" if decision["with_details"] else "without"
    rule = f"A gallery's decision at {percent(decision['false_accept_rate'])}, {means} details,"
    result = f"lets in {with_interval(decision, 'strangers_accepted')} of the strangers"
    if decision["queries"]:
        result = f"names {with_interval(decision, 'named_right')} right, and {result}"
    lines = [f"{rule} {result}."]
    if decision["is_sample"]:
        lines.append(
            f"That is on a sample: {decision['queries']:,} known queries, "
            f"{decision['strangers']:,} strangers and "
            f"{decision['gallery_images']:,} gallery images."
        )
    return lines


def _describe_strangers(metrics: dict[str, Any]) -> list[str]:
    threshold = metrics["threshold"]
    rule = "With no threshold" if threshold is None else f"At a pair threshold of {threshold:.3f}"
    result = f"{rule}, {with_interval(metrics, 'strangers_accepted')} of them are accepted"
    if metrics["queries"]:
        result += f", and {with_interval(metrics, 'named_right')} of the others are named right"
    lines = [
        f"{metrics['strangers']:,} more are strangers, whose label is not in the gallery.",
        f"{result}.",
        "Threshold  Strangers accepted  Named right",
    ]
    for point in metrics["stranger_curve"]:
        cosine = "none" if point["threshold"] is None else f"{point['threshold']:.3f}"
        named = "" if point["named_right"] is None else f"{point['named_right']:.1%}"
        lines.append(f"{cosine:>9}{point['strangers_accepted']:>20.1%}{named:>13}")
    return lines
