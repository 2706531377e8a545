"""The parser, and the arguments that several commands share."""

import argparse
from typing import Any, NoReturn

from nearkin.errors import did_you_mean
from nearkin.settings.train import DEVICES, OPTIONS
from nearkin.settings.values import flag

DATA_HELP = "A folder of images, a CSV table with a path column, or a Market-1501 style folder."


class Parser(argparse.ArgumentParser):
    """Passes on only the flags that were typed, so that defaults live in the functions alone."""

    def __init__(self, **options: Any) -> None:
        # Abbreviations are off: a new flag would break scripts that rely on one.
        super().__init__(**options, argument_default=argparse.SUPPRESS, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        _, _, unknown = message.partition("unrecognized arguments: ")
        hint = did_you_mean(unknown.split()[0], map(flag, OPTIONS)) if unknown.strip() else ""
        self.exit(2, f"Error: {message}.{hint} See `{self.prog} --help`.\n")


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="A run folder, a model file, or timm:NAME.")
    parser.add_argument("--size", help="The input size of timm:NAME: N or HxW.")
    add_device(parser)


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", choices=DEVICES)


def add_processes(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--processes", type=int, metavar="N", help="Local processes to start.")


def add_dim(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dim", type=int, metavar="N", help="Keep the first N features.")
