"""Write a float32 ONNX file, and check it against PyTorch."""

from typing import Any

from nearkin.cli.common import add_model
from nearkin.cli.parser import Parser


def add_arguments(parser: Parser) -> None:
    parser.introduce("nearkin export run/ --out model.onnx")
    add_model(parser)
    parser.add_argument("--out", metavar="FILE.onnx", required=True, help="The file to write.")


def describe(result: dict[str, Any]) -> str:
    return (
        f"Wrote {result['out']} ({result['bytes'] / 1e6:.1f} MB). Its cosine to PyTorch is "
        f"{result['cosine']:.6f}."
    )
