"""What each form of DATA costs: python benchmarks/reading.py GROCERY [--only forms|names]

"forms" trains on the same images as folders, a zip file, Parquet and shards on a local S3 server
(moto's, in another process). "names" starts on a million-row table of whole paths, and on one of
bare names. The sides take turns, and each figure is a ratio to the first side.
"""

import argparse
import io
import json
import logging
import os
import socket
import subprocess
import sys
import tarfile
import tempfile
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from harness import print_hardware, print_row
from nearkin.progress import log

SHARDS = 4
ROWS, FILES_PER_FOLDER = 1_000_000, 1000


@contextmanager
def local_bucket() -> Iterator[str]:
    import fsspec

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    os.environ.update(AWS_EC2_METADATA_DISABLED="true", NO_PROXY="127.0.0.1")
    endpoint = f"http://127.0.0.1:{port}"
    fsspec.config.conf["s3"] = {"endpoint_url": endpoint, "key": "test", "secret": "test"}
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None and not is_listening(port):
                time.sleep(0.2)
            fsspec.filesystem("s3").mkdir("photos")
            yield "s3://photos"
        finally:
            server.terminate()


def is_listening(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def write_forms(train: Path, folder: Path, bucket: str) -> dict[str, str]:
    """The same images in the same order, in each form."""
    import fsspec
    import pyarrow
    from pyarrow import parquet

    from nearkin.data.readers import read_catalog

    records = list(read_catalog(train))
    contents = [(train / record.path).read_bytes() for record in records]
    with zipfile.ZipFile(folder / "photos.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for record, content in zip(records, contents, strict=True):
            archive.writestr(record.path, content)
    cells = [{"bytes": content, "path": None} for content in contents]
    table = pyarrow.table({"image": cells, "label": [record.label for record in records]})
    parquet.write_table(table, folder / "photos.parquet", row_group_size=100)
    for shard in range(SHARDS):
        rows = range(shard * len(records) // SHARDS, (shard + 1) * len(records) // SHARDS)
        with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
            for row in rows:
                for kind, content in (("jpg", contents[row]), ("cls", records[row].label.encode())):
                    member = tarfile.TarInfo(f"{row:06d}.{kind}")
                    member.size = len(content)
                    archive.addfile(member, io.BytesIO(content))
        fsspec.filesystem("s3").pipe(f"{bucket}/shard-{shard}.tar", buffer.getvalue())
    return {
        "Folders": str(train),
        "Zip": str(folder / "photos.zip"),
        "Parquet": str(folder / "photos.parquet"),
        "Shards on S3": f"{bucket}/shard-{{0..{SHARDS - 1}}}.tar",
    }


def train_once(data: str, steps: int) -> tuple[list[float], float, float]:
    """The losses, the median images a second of a step, and the whole command's CPU seconds."""
    import nearkin

    # Without the cache, every step reads its images.
    settings = {"weights": "none", "size": 64, "batch_size": 32, "holdout": 0, "cache_gb": 0}
    with tempfile.TemporaryDirectory() as run:
        started = time.process_time()
        nearkin.train(data, run, steps=steps, log_every=1, **settings)
        seconds = time.process_time() - started
        lines = map(json.loads, (Path(run) / "metrics.jsonl").read_text().splitlines())
        taken = [line for line in lines if "loss" in line]
    speed = median(line["images_per_second"] for line in taken)
    return [line["loss"] for line in taken], speed, seconds


def compare_forms(grocery: Path, steps: int, repeats: int) -> None:
    with tempfile.TemporaryDirectory() as folder, local_bucket() as bucket:
        forms = write_forms(grocery / "train", Path(folder), bucket)
        train_once(forms["Folders"], 2)  # the first run also pays for imports
        runs = {name: [] for name in forms}
        for _ in range(repeats):
            for name, data in forms.items():
                runs[name].append(train_once(data, steps))
    print_row("Form", "Same losses", "Images a second", "Of the folders' speed", "CPU time")
    speeds = {name: median(run[1] for run in own) for name, own in runs.items()}
    seconds = {name: median(run[2] for run in own) for name, own in runs.items()}
    for name, own in runs.items():
        is_same = all(run[0] == runs["Folders"][0][0] for run in own)
        share = f"{speeds[name] / speeds['Folders']:.0%}"
        whole = f"{seconds[name] / seconds['Folders']:.2f} ×"
        print_row(name, is_same, f"{speeds[name]:.0f}", share, whole)


def write_large_tables(folder: Path) -> None:
    with (folder / "paths.csv").open("w") as paths, (folder / "names.csv").open("w") as names:
        print("path,label", file=paths)
        print("path,label", file=names)
        for row in range(ROWS):
            inner = f"images/{row // FILES_PER_FOLDER:04d}"
            if row % FILES_PER_FOLDER == 0:
                (folder / inner).mkdir(parents=True)
                (original := folder / inner / ".original").touch()
            name = f"photo-{row * 7919 % ROWS:08d}.jpg"
            os.link(original, folder / inner / name)
            print(f"{inner}/{name},product-{row // 10}", file=paths)
            print(f"{name},product-{row // 10}", file=names)


def compare_names(repeats: int) -> None:
    from nearkin.data.readers import read_catalog

    seconds = {"paths.csv": [], "names.csv": []}
    with tempfile.TemporaryDirectory() as folder:
        write_large_tables(Path(folder))
        for _ in range(repeats):
            for table, own in seconds.items():
                started = time.process_time()
                catalog = read_catalog(Path(folder) / table)
                own.append(time.process_time() - started)
                catalog.image(ROWS - 1).size()  # fails unless it was found
    print_row(f"{ROWS:,} rows", "CPU seconds to read", "Ratio")
    for table, own in seconds.items():
        print_row(table, f"{median(own):.1f}", f"{median(own) / median(seconds['paths.csv']):.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("grocery", type=Path, help="A folder with class folders in train/.")
    parser.add_argument("--only", choices=["forms", "names"])
    parser.add_argument("--steps", type=int, default=12)
    parser.add_argument("--repeats", type=int, default=3)
    asked = parser.parse_args()
    print_hardware()
    log.setLevel(logging.WARNING)
    if asked.only != "names":
        compare_forms(asked.grocery, asked.steps, asked.repeats)
    if asked.only != "forms":
        compare_names(asked.repeats)
