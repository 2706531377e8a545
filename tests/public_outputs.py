"""A tour of every command's `--json` output and every HTTP answer, by the public names alone.

Each group is a function that yields (name, output). It runs in a folder that `prepare` has filled.
"""

import io
import json
import shlex
import shutil
from collections import defaultdict
from contextlib import redirect_stdout
from pathlib import Path

import httpx
from PIL import Image

from nearkin.cli import main

SMALL = "--batch-size 32 --augment drawings --precision fp32 --device cpu --log-every 1"
NEW_MODEL = f"--backbone test_resnet --weights none --size 32 --dim 16 {SMALL}"

_PINNED = Path(__file__).with_name("public_outputs.json")
_KEYED_BY_DATA = ("float_operators", "parts")


def prepare(folder, *, beetles, strays, trained, exported):
    """The inputs, under short names: 12 strays are known by 4 photos, and 4 are strangers."""
    shutil.copytree(beetles, folder / "beetles")
    shutil.copytree(strays, folder / "strays")
    shutil.copytree(trained, folder / "trained")
    shutil.copy(exported, folder / "model.onnx")
    photos = {path: int(path.parent.name[-4:]) - 100 for path in sorted(strays.glob("*/*.jpg"))}
    tables = {
        "known": [path for path, who in photos.items() if who < 12 and path.stem < "04"],
        "asked": [path for path in photos if path.stem >= "04"],
        "strangers": [path for path, who in photos.items() if who >= 12],
    }
    for name, paths in tables.items():
        rows = (
            f"strays/{p.parent.name}/{p.name},{p.parent.name},day {p.stem},farm {photos[p] % 2}\n"
            for p in paths
        )
        (folder / f"{name}.csv").write_text("path,label,group,farm\n" + "".join(rows))
    shutil.copytree(strays, folder / "flawed")
    shutil.copy(strays / "beetle-0100/00.jpg", folder / "flawed/beetle-0101/copy.jpg")
    (folder / "flawed/beetle-0102/bad.jpg").write_text("not an image")


def run(*commands):
    for command in commands:
        with redirect_stdout(io.StringIO()) as printed:
            status = main([*shlex.split(command), "--json"])
        assert status == 0, command
        yield (
            command.replace(f" {NEW_MODEL}", "").replace(f" {SMALL}", ""),
            json.loads(printed.getvalue()),
        )


def answering():
    return run(
        "inspect beetles/beetles.csv",
        "inspect known.csv flawed",
        "eval trained strays",
        "eval trained flawed --rerank",
        "eval model.onnx asked.csv --gallery known.csv --verify",
        "eval trained asked.csv --gallery known.csv --match-details",
        "embed trained flawed --out embedded",
        "embed model.onnx known.csv --out with-details --match-details",
        "search trained embedded strays/beetle-0100/05.jpg",
        "search model.onnx with-details strays/beetle-0100 -k 2 --match-details --html found.html",
        "cluster embedded --clusters 5 --out clusters",
        "cluster embedded --out groups",
        "audit trained flawed --against known.csv --out audited",
    )


def training():
    return run(
        f"train beetles --out supervised --steps 6 --holdout 0.25 {NEW_MODEL}",
        f"train beetles --out stopped --steps 6 --holdout 0 --stop-after 2 {NEW_MODEL}",
        f"train strays --out unlabelled --method cluster --steps 4 --rounds 2 {NEW_MODEL}",
        f"train beetles --out neck --weights trained --tune neck --holdout 0.25 {SMALL}",
        f"train beetles --out tried --steps 8 --holdout 0.25 --trials 2 --refit {NEW_MODEL}",
        "report supervised",
    )


def shrinking():
    return run(
        "export trained --out exported.onnx",
        f"distill trained beetles --out student --steps 4 --holdout 0.25 {NEW_MODEL}",
        f"compress trained beetles --out small --sparsity 0.5 --steps 6 --holdout 0.25 {SMALL}",
    )


def detecting():
    """The stored run is finished, so this takes no step."""
    shutil.copytree(Path(__file__).parent / "fixtures/detector-1", "stored")
    Image.new("RGB", (96, 96), "grey").save("stored/empty.png")
    return run(
        "train-detector stored/frames/boxes.csv --out stored/run",
        "train-detector stored/frames/boxes.csv --out stored/stopped --stop-after 3",
        "detect stored/run stored/frames/0.png stored/empty.png --out found.csv",
    )


def doctor():
    return run("doctor strays --device cpu")


def gallery():
    return run(
        "gallery add herd known.csv --model model.onnx",
        "gallery add herd flawed/beetle-0102 --label beetle-0102",
        "gallery info herd",
        "identify herd strays/beetle-0100/00.jpg strays/beetle-0115/00.jpg",
        "identify herd flawed/beetle-0102",
        "identify herd asked.csv --where 'farm=farm 1' --match-details",
        "gallery calibrate herd --strangers strangers.csv --false-accept-rate 0.1",
        "eval model.onnx asked.csv --gallery herd",
        "search model.onnx herd strays/beetle-0100/05.jpg",
        "gallery describe herd known.csv",
        "gallery relabel herd beetle-0101 Zoë",
        "gallery remove herd --label beetle-0103",
        "gallery review herd strays/beetle-0115",
        "gallery reindex herd",
        "gallery upgrade herd model.onnx --embed-again --force",
        "gallery upgrade herd model.onnx --dry-run --on asked.csv",
        "gallery undo herd",
        "gallery history herd",
    )


def http(serving):
    """`serving(gallery, *flags)` runs the server, and yields its address."""
    list(run("gallery add served known.csv --model model.onnx"))
    list(run("gallery review served strays/beetle-0114"))
    known, new = (Path(f"strays/beetle-{n}/00.jpg").read_bytes() for n in ("0100", "0115"))
    asking, enrolling = (
        {"files": {"image": known}},
        {"files": {"image": new}, "data": {"label": "new"}},
    )
    requests = {
        "GET /health": {},
        "GET /info": {},
        "GET /review?limit=100": {},
        "GET /review/candidates?id=-2": {},
        "POST /review/discard": {"json": {"ids": [-2]}},
        "GET /identity?label=beetle-0100": {},
        "POST /bin": {"json": {"ids": [0]}},
        "GET /bin": {},
        "GET /history": {},
        "POST /undo": {},
        "POST /identify": asking,
        "POST /identify?k=2&where=farm=farm 0": asking,
        "POST /identify # a stranger": {"files": {"image": new}},
        "POST /identify # no image": {"files": {"image": b"text"}},
        "POST /identify?k=0": asking,
        "GET /labels?containing=010&offset=1&limit=2": {},
        "GET /items?label=beetle-0101": {},
        "GET /items/0/thumbnail": {},
        "POST /items": enrolling,
        "POST /items # again": enrolling,
        "POST /items/batch": {"files": [("image", new), ("image", b"")], "data": {"label": "b"}},
        "PUT /records?label=new": {"json": {"price": 1.5}},
        "PATCH /records?label=new": {"json": {"stores": ["north"]}},
        "GET /records?label=new": {},
        "POST /identify/batch?size=1": {"files": [("image", new)], "data": {"box": "0,0,32,32"}},
        "GET /ready": {},
        "GET /metrics": {},
        "PATCH /labels": {"json": {"old": "new", "new": "newer"}},
        "DELETE /items/1": {},
        "DELETE /items/1 # again": {},
        "DELETE /labels?label=newer": {},
        "GET /labels # from another site": {"headers": {"Origin": "null"}},
    }
    with serving("served") as address:
        yield from _ask(address, requests)
    token = {"headers": {"Authorization": "Bearer a-long-token"}}
    requests = {
        "POST /identify # with details": asking | token,
        "POST /identify # too large": {"files": {"image": bytes(150_000)}} | token,
        "GET /labels # no token": {},
    }
    flags = "--match-details", "--token=a-long-token", "--max-upload-mb=0.1"
    with serving("served", *flags) as address:
        yield from _ask(address, requests)


def _ask(address, requests):
    with httpx.Client(base_url=address, trust_env=False, timeout=120) as client:
        for name, options in requests.items():
            answer = client.request(*name.split(" # ")[0].split(" ", 1), **options)
            kind = answer.headers["content-type"].split(";")[0]
            body = answer.json() if kind == "application/json" else None
            yield name, {f"{answer.status_code} {kind}": body}


def check(group, outputs, *, pin):
    everything = json.loads(_PINNED.read_text("utf-8"))
    pinned = everything.setdefault(group, {})
    found = {name: kinds_in(output) for name, output in outputs}
    broken = list(broken_promises(pinned, found))
    assert not broken, f"Programs may rely on these: {broken}"
    if pin:
        pinned |= {name: kinds | pinned.get(name, {}) for name, kinds in found.items()}
        _PINNED.write_text(json.dumps(everything, indent=1, ensure_ascii=False) + "\n", "utf-8")
    assert found.keys() == pinned.keys(), "Pin the new outputs with --pin-outputs."


def kinds_in(output):
    """Each path, such as `results[].label`, with the kinds of value there, such as `None str`."""
    kinds = defaultdict(set)

    def note(value, path):
        kinds[path].add("None" if value is None else type(value).__name__)
        if isinstance(value, dict):
            for key, each in value.items():
                name = "*" if _key(path) in _KEYED_BY_DATA else key
                note(each, f"{path}.{name}" if path else name)
        elif isinstance(value, list):
            for each in value:
                note(each, f"{path}[]")

    note(output, "")
    return {path: " ".join(sorted(names)) for path, names in kinds.items() if path}


def broken_promises(pinned, found):
    """Yields (output, path, what is wrong). Both arguments map outputs' names to `kinds_in`."""
    nullable = {_key(path) for each in pinned.values() for path in each if "None" in each[path]}
    for name, promised in pinned.items():
        given = found.get(name, {})
        empty = [
            f"{path}[]" for path in given if given[path] == "list" and f"{path}[]" not in given
        ]
        for path, kinds in promised.items():
            allowed = set(kinds.replace("float", "float int").split())
            if _key(path) in nullable and allowed.isdisjoint({"dict", "list"}):
                allowed.add("None")
            if path not in given:
                if not path.startswith(tuple(empty)):
                    yield name, path, "is gone"
            elif kinds != "None" and not allowed.issuperset(given[path].split()):
                yield name, path, f"was {kinds}, and is {given[path]}"


def _key(path):
    return path.rpartition(".")[2]
