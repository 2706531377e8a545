"""A gallery's speed and size: python benchmarks/gallery_speed.py MODEL PHOTOS CHECK…

PHOTOS is a folder with JPEG files somewhere in it. See docs/results/galleries.md.
"""

import argparse
import http.client
import json
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import numpy as np
import psutil

import nearkin
from harness import print_hardware, timed
from kmeans_data import fill_with_identities

NEARKIN = (sys.executable, "-m", "nearkin")
CLIENTS, SERVING_SECONDS, TURNS = 32, 4, 2


def in_turns(functions: Sequence[Callable[[int], object]], repeats: int) -> list[float]:
    """Median seconds. They alternate, so that a busy moment slows all alike."""
    turns = [[timed(function, turn)[1] for function in functions] for turn in range(repeats + 1)]
    return [median(seconds) for seconds in zip(*turns[1:], strict=True)]


def enrol(model: Path, photos: list[Path], folder: Path, total: int) -> nearkin.Gallery:
    """Each photo is its own identity. Generated vectors make up the total."""
    gallery = nearkin.Gallery.create(folder, model)
    gallery.add(photos, [str(photo) for photo in photos])
    others = np.empty((total - len(gallery), gallery.info()["dim"]), np.float32)
    gallery.add_vectors(fill_with_identities(others, 500), np.arange(len(others)) // 20)
    return gallery


def exported(model: Path, folder: Path) -> Path:
    if not (file := folder / "model.onnx").exists():
        nearkin.export(model, file)
    return file


def warm(model: Path, photos: list[Path], folder: Path) -> None:
    for kind, path in {"PyTorch": model, "ONNX": exported(model, folder)}.items():
        gallery, loaded = enrol(path, photos[:100], folder / kind, 10_000), nearkin.load(path)
        calls = [lambda n, f=f: f([photos[n]]) for f in (loaded.embed, gallery.identify)]
        embed, identify = in_turns(calls, 50)
        print(f"{kind}: embed {1e3 * embed:.1f} ms, identify among 10,000 {1e3 * identify:.1f} ms.")


def shell(model: Path, photos: list[Path], folder: Path) -> None:
    onnx = exported(model, folder)
    nearkin.embed(onnx, photos[:500], folder / "embedded")
    nearkin.Gallery.create(folder / "herd", onnx).add(folder / "embedded", range(500))
    commands = [("search", onnx, folder / "embedded"), ("identify", folder / "herd")]
    calls = [
        lambda n, c=command: subprocess.run(
            [*NEARKIN, *c, photos[n]], capture_output=True, check=True
        )
        for command in commands
    ]
    search, identify = in_turns(calls, 3)
    print(f"search {search:.2f} s, identify {identify:.2f} s: {identify / search:.2f} of the time.")


def disk(model: Path, photos: list[Path], folder: Path) -> None:
    single, bulk = (nearkin.Gallery.create(folder / name, model) for name in ("single", "bulk"))
    vectors = fill_with_identities(np.empty((5000, bulk.info()["dim"]), np.float32), 500)
    labels = np.arange(len(vectors)) // 10

    def megabytes(gallery: nearkin.Gallery) -> float:
        model = (gallery.folder / gallery.info()["model"]).stat().st_size  # it is there twice
        return (sum(p.stat().st_blocks for p in gallery.folder.rglob("*")) * 512 - 2 * model) / 1e6

    bulk.add_vectors(vectors, labels)
    seconds, sizes = [], []
    for vector, label in zip(vectors, labels, strict=True):
        seconds.append(timed(single.add_vectors, vector, label)[1])
        if len(seconds) > len(vectors) - 100:
            sizes.append(megabytes(single))
    print(
        f"Without the model: one add {megabytes(bulk):.1f} MB; 5,000 adds {sizes[-1]:.1f} MB, and "
        f"at most {max(sizes):.1f} MB over the last 100. "
        f"An add takes {1e3 * median(seconds):.0f} ms."
    )


def request(
    connection: http.client.HTTPConnection, path: str, photo: Path, label: str = ""
) -> tuple[int, dict]:
    """The standard library's client leaves the server more of the cores than others do."""
    field = '--edge\r\nContent-Disposition: form-data; name="{}"{}\r\n\r\n'
    opening = field.format("label", "") + f"{label}\r\n" if label else ""
    opening += field.format("image", '; filename="a"')
    body = opening.encode() + photo.read_bytes() + b"\r\n--edge--\r\n"
    connection.request("POST", path, body, {"Content-Type": "multipart/form-data; boundary=edge"})
    response = connection.getresponse()
    return response.status, json.loads(response.read())


def load_server(port: int, photos: list[Path], spare: Iterator[Path]) -> tuple[Counter, float]:
    """What the clients saw, and the seconds until their last answer. A writer enrols `spare`."""
    start = time.monotonic()
    end, finished = start + SERVING_SECONDS, []

    def ask(client: int) -> Counter:
        connection, seen = http.client.HTTPConnection("127.0.0.1", port), Counter()
        while time.monotonic() < end:
            photo = photos[(client * 7 + seen.total()) % len(photos)]
            status, answer = request(connection, "/identify", photo)
            is_right = status == 200 and answer["label"] == str(photo)
            seen["right" if is_right else "wrong" if status == 200 else status] += 1
        finished.append(time.monotonic())
        return seen

    with ThreadPoolExecutor(CLIENTS) as pool:
        results, changes = pool.map(ask, range(CLIENTS)), Counter()
        connection = http.client.HTTPConnection("127.0.0.1", port)
        while time.monotonic() < end and (photo := next(spare, None)):
            status, item = request(connection, "/items", photo, "visitor")
            changes[f"add {status}"] += 1
            if item["id"] % 5 == 4:
                connection.request("DELETE", f"/items/{item['id']}")
                (response := connection.getresponse()).read()
                changes[f"remove {response.status}"] += 1
            time.sleep(1)
        return sum(results, changes), max(finished) - start


def serve(model: Path, photos: list[Path], folder: Path) -> None:
    gallery = enrol(model, photos[:300], folder / "served", 10_000)
    known = [Path(label) for label in gallery.labels() if not label.isdigit()]
    loaded = nearkin.load(model)
    loaded.embed(known[:64])
    loads = {"Alone": iter(()), "With a writer": iter(photos[300:])}
    seen, embedded, served = Counter(), [], {name: [] for name in loads}
    command = [*NEARKIN, "serve", gallery.folder, "--port=0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            port = next(filter(None, (re.search(r":(\d+)/", line) for line in server.stderr)))[1]
            for _ in range(TURNS):  # they alternate, so that a busy moment slows all alike
                for name, spare in loads.items():
                    embedded.append(len(known) / timed(loaded.embed, known)[1])
                    counts, seconds = load_server(int(port), known, spare)
                    served[name].append(counts["right"] / seconds)
                    seen += counts
            megabytes = psutil.Process(server.pid).memory_info().rss / 1e6
        finally:
            server.terminate()
    print(f"{dict(seen)}. The server ends at {megabytes:.0f} MB.")
    print(f"embed: {np.round(embedded)} photos a second.")
    for name, rates in served.items():
        print(f"{name}: {np.round(rates)}, or {median(rates) / median(embedded):.0%} of embed's.")


CHECKS = {check.__name__: check for check in (warm, shell, disk, serve)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("photos", type=Path)
    parser.add_argument("checks", nargs="+", choices=CHECKS)
    arguments = parser.parse_args()
    print_hardware()
    with tempfile.TemporaryDirectory() as folder:
        for check in dict.fromkeys(arguments.checks):
            CHECKS[check](arguments.model, sorted(arguments.photos.rglob("*.jpg")), Path(folder))


if __name__ == "__main__":
    main()
