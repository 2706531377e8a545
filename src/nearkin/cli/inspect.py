"""Say how data is read: its images, labels and parts, and what is not used."""

from typing import Any

from nearkin.cli.common import DATA_HELP, add_reading_options
from nearkin.cli.parser import Parser


def add_arguments(parser: Parser) -> None:
    parser.introduce("nearkin inspect photos/", "nearkin inspect products.csv --columns label=sku")
    parser.add_argument("data", metavar="DATA", nargs="+", help=DATA_HELP)
    add_reading_options(parser)


def describe(result: dict[str, Any]) -> str:
    from nearkin.data.readers.summary import summary_lines

    return "\n".join(line for summary in result["sets"] for line in summary_lines(summary))
