"""Searching a gallery in PostgreSQL beside bare SQL: python benchmarks/postgres_scale.py [ROWSxDIM]

It starts a server of its own, as the tests do. The vectors are those of gallery_scale.py. Each
label is stocked by one of 100 stores, so a filter keeps 1%. Bare SQL is one prepared statement on
an open connection: on the gallery's own index, and for the filter on a plain table with a column
`store`.
"""

import argparse
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import psycopg

import nearkin
from gallery_scale import LEAST_RECALL, K, generate, load, make_model
from harness import add_keep, isolated, print_row, runs_folder
from nearkin.galleries.postgres.session import packed

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from postgres_nodes import Node, url_of

STORES, ROUNDS = 100, 3

Search = Callable[[int], object]  # from a query's number to ids


def cpu_seconds(node: Node) -> float:
    """Of this process and of the server's, with those that have ended."""
    return time.process_time() + sum(sum(each.cpu_times()[:4]) for each in node.processes())


def enrol(node: Node, model: Path, vectors: np.ndarray) -> nearkin.Gallery:
    gallery = nearkin.Gallery.create(url_of(node, gallery="bench"), model)
    labels, started = len(vectors) // 20, cpu_seconds(node)
    gallery.add_vectors(vectors, np.arange(len(vectors)) % labels)
    gallery.describe({str(label): {"store": label % STORES} for label in range(labels)})
    ((size,),) = node.sql("SELECT pg_database_size('postgres')")
    print(f"Enrolled and indexed in {cpu_seconds(node) - started:.0f} CPU seconds.")
    print(f"The database holds {size / vectors.nbytes:.2f} times the raw vectors.", flush=True)
    return gallery


def bare_searches(node: Node, queries: np.ndarray) -> tuple[Callable[[int], Search], Search]:
    """The one without a filter takes a number of probes first."""
    node.sql(
        f"CREATE TABLE bare AS SELECT image, image % {STORES} AS store, vector "
        "FROM nearkin_bench.vectors ORDER BY image"
    )
    node.sql("CREATE INDEX ON bare (store)")
    node.sql("VACUUM ANALYZE")
    half, contents = f"halfvec({queries.shape[1]})", packed(queries)

    def searching(statement: str, setting: str, stores: bool = False) -> Search:
        connection = psycopg.connect(url_of(node), autocommit=True, prepare_threshold=0)
        connection.adapters.register_dumper(bytes, _Untyped)
        connection.execute(f"SET {setting}", prepare=False)

        def search(number: int) -> list[int]:
            values = [contents[number], *([number % STORES] if stores else [])]
            return [image for image, _ in connection.execute(statement, values, binary=True)]

        return search

    indexed = (
        f"SELECT image, vector::{half} <#> %s::vector::{half} FROM nearkin_bench.vectors "
        f"WHERE space = 0 AND is_enrolled ORDER BY 2 LIMIT {K}"
    )
    filtered = f"SELECT image, vector <#> %s FROM bare WHERE store = %s ORDER BY 2 LIMIT {K}"
    return (
        lambda probes: searching(indexed, f"ivfflat.probes = {probes}; SET enable_sort = off"),
        searching(filtered, "enable_seqscan = off", stores=True),
    )


class _Untyped(psycopg.adapt.Dumper):
    format = psycopg.pq.Format.BINARY

    def dump(self, obj: bytes) -> bytes:
        return obj


def measure(node: Node, search: Search, exact: np.ndarray) -> tuple[float, float, float]:
    """Recall, the mean CPU milliseconds of client and server, and the median on the clock."""
    found, seconds, before = [], [], cpu_seconds(node)
    for number in range(len(exact)):
        started = time.perf_counter()
        found.append(search(number))
        seconds.append(time.perf_counter() - started)
    spent = (cpu_seconds(node) - before) / len(exact)
    return np.mean(list(map(np.isin, exact, found))), 1e3 * spent, 1e3 * np.median(seconds)


def compare(node: Node, folder: Path, model: Path) -> None:
    (vectors, queries), exact = load(folder), np.load(folder / "exact.npy")
    in_store = [
        n % STORES + STORES * np.argsort(-(vectors[n % STORES :: STORES] @ query))[:K]
        for n, query in enumerate(queries)
    ]
    gallery = enrol(node, model, vectors)
    with_probes, bare_in_store = bare_searches(node, queries)
    ((own,),) = node.sql("SELECT (indexes::json -> '0' ->> 'probes')::int FROM nearkin_bench.state")
    fewest = 1
    while measure(node, with_probes(fewest), exact)[0] < LEAST_RECALL:
        fewest += 1 + fewest // 4

    def nearest_in_store(n: int) -> object:
        return gallery.nearest(queries[n], K, where={"store": n % STORES})[1]

    searches = {
        ("None", "`nearest`"): (lambda n: gallery.nearest(queries[n], K)[1], exact),
        ("None", f"Bare SQL, the gallery's {own} probes"): (with_probes(own), exact),
        ("None", f"Bare SQL, the fewest probes ({fewest})"): (with_probes(fewest), exact),
        ("1%", "`nearest`, another store each time"): (nearest_in_store, in_store),
        ("1%", "Bare SQL"): (bare_in_store, in_store),
    }
    rounds = [[measure(node, *each) for each in searches.values()] for _ in range(ROUNDS)]
    print_row("Filter", "Search", f"Recall@{K}", "Mean CPU ms", "Median ms")
    for titles, figures in zip(searches, np.median(rounds, axis=0), strict=True):
        print_row(*titles, *(f"{figure:.3f}" for figure in figures))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", nargs="?", default="300000x256")
    add_keep(parser)
    arguments = parser.parse_args()
    rows, dim = map(int, arguments.size.split("x"))
    with runs_folder(arguments.keep) as kept, Node(shared_buffers="2GB") as node:
        if not (model := kept / f"model-{dim}.onnx").exists():
            isolated(make_model, model, dim)
        if not (kept / arguments.size / "exact.npy").exists():
            isolated(generate, kept / arguments.size, rows, dim)
        compare(node.start_as_primary(), kept / arguments.size, model)


if __name__ == "__main__":
    main()
