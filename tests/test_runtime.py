"""nearkin-runtime: the same source, where only its own dependencies can be imported."""

import json
import re
import signal
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import httpx
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from scipy import special

import nearkin
from nearkin.installation import LEFT_OUT_OF_RUNTIME
from nearkin.metrics.intervals import students_t

ROOT = Path(__file__).parent.parent
STORED = ROOT / "tests/fixtures/version-1"
WHOLE, RUNTIME = (
    tomllib.loads((folder / "pyproject.toml").read_text()) for folder in (ROOT, ROOT / "runtime")
)
BLOCKED = sorted({*LEFT_OUT_OF_RUNTIME, "lancedb", "pyarrow"})

JOBS = """
import contextlib, io, json, shutil, sys
blocked, stored = json.loads(sys.argv[1]), sys.argv[2]
sys.modules.update(dict.fromkeys(blocked))  # importing them now fails
import numpy as np
import nearkin
from nearkin.cli import main
from nearkin.galleries.local.index import cells, folder

def run(*arguments, status=0):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        with contextlib.redirect_stderr(io.StringIO()) as errors:
            assert main([*arguments, "--json"]) == status, errors.getvalue()
    return errors.getvalue() if status else json.loads(out.getvalue())

def refusal(job):
    try:
        job()
    except nearkin.InputError as error:
        return str(error)

model, images, photo = f"{stored}/float32.onnx", f"{stored}/images", sys.argv[3]
run("gallery", "add", "known", images, "--model", model)
run("gallery", "upgrade", "known", f"{stored}/int8.onnx", "--force")
run("gallery", "calibrate", "known", "--false-accept-rate", "0.05")
run("gallery", "copy", "known", "copy")
run("gallery", "export", "copy", "--out", "vectors")
assert run("gallery", "check", "copy")["ok"]
results = {"identify": run("identify", "known", photo, "--match-details")}

folder.MOST_EXACT = cells._MOST_UNDIVIDED = 1000
large = nearkin.Gallery.create("large", model)
vectors = np.random.default_rng(0).normal(size=(1500, nearkin.load(model).dim))
large.add_vectors(vectors, np.arange(1500) // 10)
results["nearest"] = large.nearest(vectors[:3], 1)[1].tolist()

with open("table.parquet", "wb") as file:
    file.write(b"PAR1")
results["parquet"] = refusal(lambda: nearkin.inspect("table.parquet"))
old = shutil.copytree(f"{stored}/gallery", "old")
assert refusal(lambda: nearkin.Gallery.open(old).info()) == results["parquet"]
results["commands"] = [
    run("train", images, "--out", "run", status=2),
    run("eval", model, images, status=2),
    run("doctor", status=2),
    run("gallery", "add", "other", images, "--model", f"{stored}/run", status=2),
]
results["calls"] = [
    refusal(lambda: nearkin.train),
    refusal(lambda: nearkin.KMeans),
    refusal(lambda: nearkin.load(f"{stored}/run")),
    refusal(lambda: nearkin.load(model).module),
    refusal(lambda: nearkin.embed(model, images, "out", processes=2)),
    refusal(lambda: large.upgrade(f"{stored}/run")),
]
print(json.dumps(results), flush=True)
main(["serve", "known", "--port", "0"])
"""


def test_it_enrols_upgrades_identifies_and_serves_and_says_what_needs_pytorch(tmp_path):
    photo = sorted(STORED.glob("images/*/*.jpg"))[4]
    command = [sys.executable, "-c", JOBS, json.dumps(BLOCKED), STORED, photo]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, **pipes) as process:
        try:
            said = []
            while (line := process.stderr.readline()) and "http://" not in line:
                said.append(line)
            assert line, "".join(said)
            address = re.search(r"http://\S+", line)[0]
            served = httpx.post(
                f"{address}identify", files={"image": photo.read_bytes()}, timeout=60
            )
            results = json.loads(process.stdout.readline())
        finally:
            process.send_signal(signal.SIGTERM)

    assert served.json()["candidates"][0]["label"] == photo.parent.name
    assert results["identify"]["results"][0]["candidates"][0]["label"] == photo.parent.name
    assert results["nearest"] == [[0], [1], [2]]
    assert list(tmp_path.glob("large/*/*.cells"))
    assert 'pip install "./runtime[parquet]"' in results["parquet"]
    (message,) = set(results["calls"])
    assert "needs PyTorch" in message
    assert "pip install ." in message
    assert {said.splitlines()[-1] for said in results["commands"]} == {f"Error: {message}"}
    assert not (tmp_path / "run").exists()


def _names(requirements):
    return {canonicalize_name(Requirement(text).name) for text in requirements}


def test_the_two_packages_agree():
    whole, runtime = WHOLE["project"], RUNTIME["project"]
    assert runtime["version"] == nearkin.__version__
    for key in ("license", "requires-python", "scripts"):
        assert runtime[key] == whole[key]
    offered = set(whole["dependencies"]).union(*whole["optional-dependencies"].values())
    assert set(runtime["dependencies"]).union(*runtime["optional-dependencies"].values()) <= offered

    # Each dependency is in the runtime, or is one whose absence it explains.
    modules = packages_distributions()
    explained = _names(
        name for module in [*LEFT_OUT_OF_RUNTIME, "pyarrow"] for name in modules[module]
    )
    needed = _names(whole["dependencies"] + whole["optional-dependencies"]["serve"])
    assert needed - _names(runtime["dependencies"]) == explained | {"lancedb"}
    contracts = {each["name"]: each for each in WHOLE["tool"]["importlinter"]["contracts"]}
    forbidden = contracts["nearkin-runtime needs only its own dependencies"]["forbidden_modules"]
    assert set(forbidden) == LEFT_OUT_OF_RUNTIME


@pytest.mark.parametrize("freedom", [1, 2, 3, 9, 40, 1999])
def test_students_t_is_scipys(freedom):
    assert students_t(freedom) == pytest.approx(special.stdtrit(freedom, 0.975), rel=1e-10)
