import pytest
import torch

import nearkin
from helpers import TINY, losses, on_ranks, plan_run, relative_error
from nearkin.data.synthetic import write_beetles
from nearkin.training.stepping import Stepper

CASES = {
    "full": {},
    "sampled": {"sample_rate": 0.2},
    "accumulated, with pairs": {"sample_rate": 0.2, "accumulate": 2, "pair_loss": "triplet"},
    "fused norm layers": {"backbone": "test_efficientnet", "augment": "photos"},
    "a rank with no images": {
        "batch_size": 2,
        "lr": 1e-6,  # norms over two images would amplify rounding at a real rate
        "accumulate": 2,
        "size": 64,
        "neck": "bn",
        "dim": None,
    },
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_beetles(tmp_path_factory.mktemp("101"), range(101), 3, size=32)


def create_stepper(data, **options):
    method = plan_run(data, **TINY | options, holdout=0, steps=10).create_method()
    method.initialize()
    return Stepper(method)


def batches(stepper, step):
    method, count = stepper.method, stepper.method.setup.batches.accumulate
    planned = {p: method.sampler.local_batch(p) for p in range(step * count, (step + 1) * count)}
    return [method.load(p, indices) for p, indices in planned.items()]


def gradients(stepper, given):
    loss = stepper.accumulate_gradients(given)["loss"]
    backbone = torch.cat([p.grad.flatten() for p in stepper.method.embedder.backbone.parameters()])
    return loss, backbone, stepper.method.head.centers.grad.to_dense()


def run_cases(data, earlier_run):
    results = {}
    for name, options in {
        **CASES,
        "started from data": {"weights": earlier_run, "dim": 24},
    }.items():
        first, again = (create_stepper(data, **options) for _ in range(2))
        curve = [again.take(batches(again, step))["loss"] for step in range(10)]
        results[name] = *gradients(first, batches(first, 0)), curve
    return results


@pytest.fixture(scope="module")
def alone(data, trained):
    return run_cases(data, trained)


@pytest.mark.parametrize("processes", [2, 3])
@pytest.mark.slow
def test_the_process_count_changes_nothing(processes, alone, data, trained):
    ranks = on_ranks(processes, run_cases, data, trained)
    for name, (loss, backbone, head, curve) in alone.items():
        found = [results[name] for results in ranks]
        assert relative_error(torch.cat([each[2] for each in found]), head) < 1e-3, name
        for its_loss, its_backbone, _, its_curve in found:
            assert its_loss == pytest.approx(loss, rel=1e-4), name
            assert relative_error(its_backbone, backbone) < 1e-3, name
            assert its_curve == pytest.approx(curve, rel=1e-2), name


def test_accumulation_is_the_mean_of_its_batches(data):
    together, apart = (create_stepper(data, accumulate=3, sample_rate=0.2) for _ in range(2))
    loss, *averaged = gradients(together, batches(together, 0))
    singles = [gradients(apart, [batch]) for batch in batches(apart, 0)]  # gradients add up
    assert loss == pytest.approx(sum(single[0] for single in singles) / 3)
    assert all(
        relative_error(a, b / 3) < 1e-5 for a, b in zip(averaged, singles[-1][1:], strict=True)
    )


def test_a_run_moves_between_process_counts(data, tmp_path):
    options = {**TINY, "steps": 10, "sample_rate": 0.2, "log_every": 1, "clip_norm": 5}
    nearkin.train(data, tmp_path / "whole", **options)
    for processes, stop_after in ((3, 3), (1, 6), (2, None)):
        nearkin.train(
            data, tmp_path / "moved", **options, processes=processes, stop_after=stop_after
        )
    assert losses(tmp_path / "moved") == pytest.approx(losses(tmp_path / "whole"), rel=1e-2)
    assert sorted(f.name for f in (tmp_path / "moved" / "logs").iterdir()) == [
        f"rank-{r}.log" for r in range(3)
    ]
