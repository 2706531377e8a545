"""Group stored vectors, such as photos of unknown identities."""

from typing import Any

from nearkin.cli.common import add_device, add_processes
from nearkin.cli.parser import Parser


def add_arguments(parser: Parser) -> None:
    parser.introduce(
        "nearkin cluster vectors/ --out groups/",
        "nearkin cluster vectors.npy --clusters 10000 --out clusters/",
        common="--clusters --euclidean --seed --device --processes --json",
    )
    add = parser.add_argument
    add("vectors", metavar="VECTORS", help="A .npy file, or a folder that `embed` wrote.")
    add(
        "--clusters",
        type=int,
        metavar="N",
        help="Make this many groups, by k-means. Default: find the number too.",
    )
    add("--out", metavar="DIR", required=True, help="The folder to write.")
    add("--euclidean", dest="spherical", action="store_false", help="Use distance, not cosine.")
    add(
        "--algorithm",
        choices=("auto", "lloyd", "two-level"),
        help="The kind of k-means. auto goes by the size.",
    )
    add(
        "--precision",
        choices=("auto", "fp32", "bf16", "int8"),
        help="How points are compared with centres. auto goes by the hardware.",
    )
    add("--init", metavar="FILE", help="A .npy file of centres to start from.")
    add("--max-iter", type=int, metavar="N", help="The most steps of k-means. Default: 100.")
    add("--tol", type=float, metavar="F", help="Stop when a step gains less than this share.")
    add(
        "--memory-gb",
        type=float,
        metavar="GB",
        help="How much of the input is in memory at a time. Default: 2.",
    )
    add("--seed", type=int, metavar="N", help="Decides every random choice. Default: 0.")
    add_device(parser)
    add_processes(parser)


def describe(summary: dict[str, Any]) -> str:
    cosine, sizes = summary["mean_cosine"], summary["sizes"]
    steps = (
        f", after {summary['iterations']} steps of {summary['algorithm']} in {summary['precision']}"
    )
    to_check = " Check groups.html, and correct groups.csv." if "table" in summary else ""
    return (
        f"{summary['clusters']:,} clusters of {summary['points']:,} points"
        f"{'' if summary['algorithm'] == 'louvain' else steps}.{to_check}\n"
        f"Inertia {summary['inertia']:.6g}"
        f"{'' if cosine is None else f', mean cosine to the centre {cosine:.4f}'}.\n"
        f"Sizes: {', '.join(f'{name} {size:,}' for name, size in sizes.items())}; "
        f"{summary['empty_clusters']:,} empty."
    )
