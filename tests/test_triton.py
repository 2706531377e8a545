import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from packaging.version import Version

import nearkin
from helpers import with_gpu

triton = pytest.importorskip("triton")

HERE = Path(__file__).parent


def run(*arguments, **variables):
    command = [sys.executable, *map(str, arguments)]
    ran = subprocess.run(command, env=with_gpu() | variables, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    return ran.stderr


@pytest.fixture(scope="module")
def mode(has_gpu):
    if has_gpu:
        return {"TRITON_INTERPRET": "0"}
    if Version(triton.__version__) < Version("3.7") and Version(np.__version__) >= Version("2.4"):
        pytest.skip("Before Triton 3.7, its interpreter needs NumPy 2.3 or older to run a loop")
    return {"TRITON_INTERPRET": "1"}


@pytest.mark.slow
def test_triton_kernels_match_float64(mode):
    run(HERE / "triton_cases.py", "interpret", NEARKIN_KERNELS="triton", **mode)


@pytest.mark.slow
def test_triton_kernels_check_themselves_and_fall_back(mode):
    warnings = run(HERE / "triton_cases.py", "self_checks", NEARKIN_KERNELS="auto", **mode)
    assert warnings.count("nearest rows disagrees with PyTorch") == 1
    assert warnings.count("row updates cannot run") == 1


@pytest.mark.slow
def test_triton_kernels_compile_within_shared_memory(tmp_path):
    """The widest rows, on the two chips with the least of it and the one that must not spill."""
    for cases in (("--dims=512", "--chips", 75, 86, 90), ("--dims=128", "--chips=90")):
        check = HERE.parent / "benchmarks/kernel_limits.py", *cases
        run(*check, TRITON_INTERPRET="0", TRITON_CACHE_DIR=str(tmp_path))


def test_the_triton_switch_is_checked(monkeypatch):
    monkeypatch.setenv("NEARKIN_KERNELS", "fast")
    with pytest.raises(nearkin.InputError, match="NEARKIN_KERNELS must be one of"):
        nearkin.MarginSoftmax(5, 4)(torch.ones(2, 4), torch.arange(2))


@pytest.mark.slow
def test_the_triton_benchmark_needs_few_packages(tmp_path):
    absent = ["matplotlib", "onnx", "onnxruntime", "openpyxl", "psutil", "pyarrow", "tomli_w"]
    program = (
        f"import runpy, sys; sys.modules |= dict.fromkeys({absent}); del sys.argv[0]\n"
        f"sys.path.insert(0, {str(HERE.parent / 'benchmarks')!r})\n"
        "runpy.run_path(sys.argv[0], run_name='__main__')"
    )
    run("-c", program, HERE.parent / "benchmarks/gpu.py", "--toy", "--out", tmp_path / "gpu.json")
    results = json.loads((tmp_path / "gpu.json").read_text())
    assert results["failed"] == []
    assert results["head_step"]["speed_up"] > 0
    assert len(results["methods"]) >= 5


@pytest.mark.slow
def test_the_triton_benchmark_times_whole_runs(tmp_path):
    parts = "--parts", "whole_job", "transformers", "default_training", "serving", "detector"
    run(HERE.parent / "benchmarks/gpu.py", "--toy", *parts, "--out", tmp_path / "gpu.json")
    results = json.loads((tmp_path / "gpu.json").read_text())
    assert results["transformers"]["distilled"]["last"] > 0
    assert results["whole_job"]["share"] > 0
    default = results["default_training"]
    assert "needs pretrained weights" in str(default) or 0 <= default["recall_at_1"] <= 1
    assert "% of embed" in results["serving"][-1]
    assert results["detector"]["detecting_seconds"] > 0
