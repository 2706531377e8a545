"""Train a detector, which finds the boxed things whatever their labels."""

from typing import Any

from nearkin.cli.parser import Parser
from nearkin.cli.settings import add_run_arguments, describe_run
from nearkin.settings.detector import DETECTOR_OPTIONS


def add_arguments(parser: Parser) -> None:
    parser.introduce(
        "nearkin train-detector boxes.csv --out detector/",
        "nearkin train-detector coco.json empty-frames/ --out detector/",
        common="--steps --size --backbone --weights --holdout --validate --ignore-labels "
        "--columns --json",
    )
    add_run_arguments(parser, DETECTOR_OPTIONS)


def describe(summary: dict[str, Any]) -> str:
    return describe_run(summary)
