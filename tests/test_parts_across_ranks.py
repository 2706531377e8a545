"""The parts on 2 and 3 real processes, against one."""

from contextlib import nullcontext

import pytest
import torch
from torch import nn

import nearkin
from helpers import on_ranks, relative_error
from nearkin.distributed.batch_norm import GlobalBatchNormMode
from nearkin.distributed.ranks import rank, world_size

# Uneven, and on three ranks one has no images. Labels are low, so the last rank has no positives.
CUTS = {1: [0, 24], 2: [0, 7, 24], 3: [0, 19, 19, 24]}


def create_losses():
    def head(classes=101, margin=None, **options):
        return nearkin.MarginSoftmax(classes, 12, margin, precision="fp32", **options)

    return {
        "softmax": head(margin=nearkin.NormSoftmax(), label_smoothing=0.1),
        "cosface, sampled": head(sample_rate=0.2, label_smoothing=0.1),
        "arcface, sub-centres": head(margin=nearkin.ArcFace(), sub_centers=3, sample_rate=0.02),
        "circle, filtered": head(margin=nearkin.CircleSoftmax(), filter_above=0.4),
        "adaface, features": head(margin=nearkin.AdaFace(), sampled_features=8),
        "many seed blocks": head(10_000, sample_rate=0.01),
        "a rank with no classes": head(2),
        "a rank with no classes, sampled": head(2, sample_rate=0.5),
        "npair": nearkin.NPairLoss(mining_margin=0.1),
        "triplet": nearkin.TripletLoss(),
        "soft triplet": nearkin.TripletLoss(None, mining="soft"),
        "circle": nearkin.CircleLoss(),
        "multi-similarity": nearkin.MultiSimilarityLoss(),
    }


def run_parts():
    own = slice(*CUTS[world_size()][rank() : rank() + 2])
    results = {}
    for name, loss in create_losses().items():
        torch.manual_seed(0)
        network = nn.Sequential(
            nn.Conv2d(3, 5, 3), nn.BatchNorm2d(5), nn.Tanh(), nn.Flatten(), nn.Linear(20, 12)
        )
        model = nn.parallel.DistributedDataParallel(network) if world_size() > 1 else network
        images, labels = (
            torch.randn(24, 3, 4, 4) + 2,
            torch.arange(24) % min(6, getattr(loss, "num_classes", 6)),
        )
        labels[4] = -100
        mine = images[own]
        with nearkin.global_batch_norm(counted=len(mine) > 0):
            embeddings = model(mine if len(mine) else images[:1])[: len(mine)]
        value = loss(embeddings, labels[own])
        value.backward()
        results[name] = {
            "loss": value.detach(),
            "norm": nearkin.clip_grad_norm(network.parameters(), loss.parameters(), 0.1),
            "network": torch.cat([p.grad.flatten() for p in network.parameters()]),
            "statistics": torch.cat([network[1].running_mean, network[1].running_var]),
        }
        if isinstance(loss, nearkin.MarginSoftmax):
            gradient = loss.centers.grad.to_dense().clone()
            nearkin.RowAdamW(loss.parameters()).step()
            results[name]["accuracy"] = torch.stack([loss.top1, loss.top5])
            results[name]["rows"] = torch.stack([loss.centers.detach(), gradient], dim=1)
    return results, faults_on_one_rank(), nearkin.ShuffledSampler(10, 2).seed


def faults_on_one_rank():
    is_last, head, seen = rank() == world_size() - 1, nearkin.MarginSoftmax(10, 4), []
    for bad in (torch.tensor([10]), torch.tensor([1.0])):
        with pytest.raises(nearkin.InputError) as error:
            head(torch.ones(1, 4), bad if is_last else torch.tensor([1]))
        seen.append(str(error.value))
    optimizer, scaler = nearkin.RowSGD(head.parameters()), torch.amp.GradScaler("cpu", init_scale=8)
    before = head.centers.detach().clone()
    scaler.scale(head(torch.ones(1, 4), torch.tensor([1]))).backward()
    assert not nearkin.agree_on_overflow(optimizer)
    if is_last:
        head.centers.grad[0, 0] = torch.nan
    seen.append(nearkin.agree_on_overflow(optimizer))
    scaler.step(optimizer)
    scaler.update()
    return *seen, scaler.get_scale(), torch.equal(head.centers, before)


@pytest.fixture(scope="module", params=[2, 3])
def ranks(request):
    return on_ranks(request.param, run_parts)


@pytest.fixture(scope="module")
def alone():
    return run_parts()


@pytest.mark.parametrize("name", create_losses())
def test_losses_and_gradients_agree(name, ranks, alone):
    for key, expected in alone[0][name].items():
        found = [results[name][key] for results, *_ in ranks]
        if key == "rows":
            assert relative_error(torch.cat(found)[:, 1], expected[:, 1]) < 1e-4
            assert relative_error(torch.cat(found)[:, 0], expected[:, 0]) < 1e-2
        else:
            assert all(relative_error(each, expected) < 1e-4 for each in found), key


@pytest.mark.parametrize("shape", [(6, 5), (6, 5, 3, 4)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_global_batch_norm_matches_pytorchs(dtype, shape):
    torch.manual_seed(0)
    x, upstream, results = (torch.randn(shape) + 3).to(dtype), torch.randn(shape), []
    for context in (nullcontext(), GlobalBatchNormMode(counted=True)):
        norm = (nn.BatchNorm1d if len(shape) == 2 else nn.BatchNorm2d)(5)
        with context:
            y = norm(x.requires_grad_())
        gradients = torch.autograd.grad((y * upstream).sum(), [x, *norm.parameters()])
        results.append([y, norm.running_mean, norm.running_var, *gradients])
    tolerance = 1e-5 if dtype == torch.float32 else 2e-2
    assert all(relative_error(*pair) < tolerance for pair in zip(*results, strict=True))


def test_a_fault_on_one_rank_reaches_all(ranks, alone):
    assert alone[1][2:] == (True, 4.0, True)
    assert all(faults == alone[1] for _, faults, _ in ranks)


def test_ranks_agree_on_a_random_seed(ranks, alone):
    assert len({seed for *_, seed in ranks} - {alone[2]}) == 1
