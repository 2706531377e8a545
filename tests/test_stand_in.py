"""Every command and method on a stand-in for a CUDA device. The cases are in device_cases.py."""

import pytest
import stand_in

import nearkin
from helpers import TINY, losses

if reason := stand_in.why_unavailable():
    pytest.skip(reason, allow_module_level=True)

pytestmark = pytest.mark.slow

TWO_RANKS = ("-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2")
# Apple's GPUs have no float64. These files ask `widest_float`, and no others may use it.
FLOAT64_ON_CUDA = {
    *("optim/rows.py", "optim/gradients.py", "compression/weights.py", "losses/pairs.py"),
    "training/stepping.py",  # inside PyTorch's loss scaler
}


@pytest.fixture
def on_device(device_cases):
    def run(*cases, launcher=()):
        results = device_cases(*cases, "float64", launcher=launcher)
        assert launcher or set(results["float64"]) <= FLOAT64_ON_CUDA  # a Mac has one GPU
        return results

    return run


def test_training_on_the_device(on_device):
    found = on_device("planted_faults", "waits", "unrepeatable", "variations", "doctor")
    assert found["planted_faults"] == 5
    assert all(1 <= len(in_four_steps) / 4 <= 2 for in_four_steps in found["waits"])
    by_default, when_deterministic = found["unrepeatable"]
    assert by_default > 0 == when_deterministic
    assert found["doctor"] == ["ok"] * 4


def test_using_a_model_on_the_device(on_device, trained, beetles):
    found = on_device("half_precision", "measuring", "answering", "label_free", "imitating")
    least_cosine, largest_difference = found["half_precision"]
    assert least_cosine > 0.999
    assert largest_difference > 1e-5
    on_cpu = [nearkin.evaluate(trained, beetles, rerank=each)["map"] for each in (False, True)]
    assert found["measuring"] == pytest.approx(on_cpu, abs=1e-3)
    assert found["answering"] == "beetle-0000"


def test_two_ranks_on_devices_agree_with_one_cpu(on_device, trained, beetles, tmp_path):
    cases = ("planted_faults", "supervised", "label_free", "imitating", "measuring", "doctor")
    found = on_device(*cases, launcher=TWO_RANKS)
    options = {"steps": 3, "sample_rate": 0.5, "pair_loss": "npair", "holdout": 0.25}
    nearkin.train(beetles, tmp_path / "cpu", **TINY | options | {"weights": trained}, log_every=1)
    assert found["supervised"] == pytest.approx(losses(tmp_path / "cpu"), rel=1e-2)
    assert found["measuring"][0] == pytest.approx(nearkin.evaluate(trained, beetles)["map"], 1e-3)
    assert "failed" not in found["doctor"]
