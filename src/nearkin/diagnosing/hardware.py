"""Checks of the device, its kernels, and the links between ranks."""

import torch

from nearkin.diagnosing.findings import Finding, seconds_each
from nearkin.distributed.collectives import all_sum
from nearkin.distributed.cores import own_cores
from nearkin.distributed.ranks import alone, rank, world_size
from nearkin.kernels import dispatch
from nearkin.kernels.hardware import CPU, choose_precision
from nearkin.kernels.nearest import NearestCenter
from nearkin.losses.margin_softmax import MarginSoftmax
from nearkin.optim.rows import RowAdamW
from nearkin.runs.run_folder import describe_launch
from nearkin.training.memory_plan import free_memory
from nearkin.wording import counted

_REDUCED_VALUES = 1 << 22
_SLOW_LINK = 1.0  # GB a second; a ResNet-50's gradients then take a tenth of a second


def check_device(device: torch.device) -> Finding:
    detail = (
        f"{describe_launch(device)['device']} with {free_memory(device) / 1e9:.0f} GB free and "
        f"{counted(own_cores(), 'core')}. Training uses {choose_precision('auto', device)}."
    )
    if device != CPU:
        return Finding("ok", detail)
    if torch.cuda.is_available():
        return Finding("warning", detail, "There is a GPU. Use --device cuda.")
    if torch.backends.mps.is_available():
        return Finding("warning", detail, "There is an Apple GPU. You can try --device mps.")
    cause = "this PyTorch has no CUDA" if torch.version.cuda is None else "check `nvidia-smi`"
    return Finding("ok", detail, f"PyTorch sees no GPU. If you expected one: {cause}.")


def check_kernels(device: torch.device) -> Finding:
    """The head, its optimiser and k-means' search, against float32 on the CPU."""
    with alone():
        found = _head_and_search(device, "auto")
        expected = _head_and_search(CPU, "fp32")
    if not dispatch.agree(found, expected, torch.bfloat16):
        advice = "Set NEARKIN_KERNELS=torch, or give --precision fp32."
        return Finding("failed", "The class head's results differ from the CPU's.", advice)
    if names := dispatch.failed_kernels(device):
        return Finding(
            "warning",
            f"PyTorch stands in for Triton in {' and '.join(names)}.",
            "That is slower with very many classes. Triton needs a C compiler on the PATH.",
        )
    return Finding("ok", "The class head and k-means' search agree with float32 on the CPU.")


def _head_and_search(device: torch.device, precision: str) -> list[torch.Tensor]:
    (embeddings,) = dispatch.samples(device, (64, 128))
    head = MarginSoftmax(2000, 128, sample_rate=0.5, precision=precision).to(device)
    head(embeddings.requires_grad_(), torch.arange(64)).backward()
    assert embeddings.grad is not None
    RowAdamW(head.parameters(), lr=1e-4).step()
    centers = head.centers.detach()
    nearest = NearestCenter(centers)(centers[:100].cpu())
    return [result.cpu().float() for result in (embeddings.grad, centers, nearest)]


def check_collectives(device: torch.device) -> Finding:
    if world_size() == 1:
        gpus = torch.cuda.device_count() if device.type == "cuda" else 0
        advice = f"Add --processes {gpus} to check all the GPUs." if gpus > 1 else ""
        return Finding("ok", "There is one process, so none are needed.", advice)
    values = torch.full((_REDUCED_VALUES,), float(rank()), device=device)
    total = sum(range(world_size()))
    is_right = [bool((all_sum(each) == total).all()) for each in (values, values[:8].cpu())]
    speed = values.nbytes / seconds_each(lambda: all_sum(values), device, 5) / 1e9
    advice = "Run again with NCCL_DEBUG=INFO, and check NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME."
    if not all(is_right):
        return Finding("failed", "A sum over the processes came out wrong.", advice)
    detail = f"{world_size()} processes add up tensors at {speed:.1f} GB a second."
    if device != CPU and speed < _SLOW_LINK:
        return Finding("warning", detail, f"They may be on a slow network. {advice}")
    return Finding("ok", detail)
