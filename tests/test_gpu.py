"""Every command and method on a real GPU. The cases are in device_cases.py."""

import math
from functools import partial

import pytest

import nearkin
from helpers import TINY, losses, with_gpu

pytestmark = pytest.mark.slow


@pytest.fixture
def on_gpu(has_gpu, request):
    if not has_gpu:
        pytest.skip("PyTorch sees no GPU")
    return partial(request.getfixturevalue("device_cases"), env=with_gpu())


@pytest.mark.parametrize(
    "launcher",
    [(), ("-m", "torch.distributed.run", "--standalone", "--nproc-per-node=1")],
    ids=["alone", "torchrun"],
)
def test_a_gpu_trains_as_a_cpu_does(launcher, on_gpu, trained, beetles, tmp_path):
    found = on_gpu("supervised", "doctor", launcher=launcher)
    options = {"steps": 3, "sample_rate": 0.5, "pair_loss": "npair", "holdout": 0.25}
    nearkin.train(beetles, tmp_path / "cpu", **TINY | options | {"weights": trained}, log_every=1)
    assert found["supervised"] == pytest.approx(losses(tmp_path / "cpu"), rel=2e-2)
    assert "failed" not in found["doctor"]


@pytest.mark.parametrize("case", ["variations", "label_free", "imitating"])
def test_every_method_trains_on_a_gpu(case, on_gpu, tmp_path):
    on_gpu(case)
    runs = [log.parent for log in tmp_path.glob("*/metrics.jsonl") if not log.parent.is_symlink()]
    assert len(runs) >= 2
    assert all(math.isfinite(loss) for run in runs for loss in losses(run))


def test_a_deterministic_run_resumes_bit_for_bit(on_gpu):
    unbroken, resumed = on_gpu("repeated")["repeated"]
    assert len(unbroken) == 6
    assert resumed == unbroken


def test_a_compiled_network_has_the_same_losses(on_gpu):
    eager, compiled = on_gpu("compiled")["compiled"]
    assert compiled == pytest.approx(eager, rel=2e-2)


def test_a_gpu_answers_as_a_cpu_does(on_gpu, trained, beetles):
    found = on_gpu("half_precision", "measuring", "answering")
    assert found["half_precision"][0] > 0.999
    on_cpu = [nearkin.evaluate(trained, beetles, rerank=each)["map"] for each in (False, True)]
    assert found["measuring"] == pytest.approx(on_cpu, abs=5e-3)
    assert found["answering"] == "beetle-0000"
