"""Train a model. The same command again resumes the run."""

from typing import Any

from nearkin.cli.parser import Parser
from nearkin.cli.settings import add_run_arguments, describe_run
from nearkin.settings.config import recipe_names
from nearkin.settings.train import TRAIN_OPTIONS


def add_arguments(parser: Parser) -> None:
    parser.introduce(
        "nearkin train photos/ --out run/",
        "nearkin train photos/ --out run/ --minutes 10",
        common="--minutes --recipe --backbone --size --epochs --augment --holdout --validate "
        "--columns --processes --json",
    )
    add_run_arguments(parser, TRAIN_OPTIONS)
    parser.add_argument(
        "--recipe",
        choices=recipe_names(),
        metavar="NAME",
        help=f"A preset, which --config and flags override: {', '.join(recipe_names())}.",
    )


def describe(summary: dict[str, Any]) -> str:
    return describe_run(summary)
