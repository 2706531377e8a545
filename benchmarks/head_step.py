"""A whole head step beside Partial FC v2 written plainly: python benchmarks/head_step.py"""

from collections.abc import Callable

import torch
import torch.nn.functional as F

import nearkin
from harness import isolated, median_seconds, peak_gb, print_hardware, print_row
from nearkin.kernels.hardware import FLOAT_TYPES, choose_precision

BATCH, DIM, SCALE, MARGIN = 256, 512, 64.0, 0.4
SGD = {"lr": 0.1, "momentum": 0.9, "weight_decay": 5e-4}
TILE = 1024
CASES = [(1_000_000, 0.1), (200_000, 1.0)]

Loss = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


def plain_head(
    classes: int, rate: float, device: str = "cpu"
) -> tuple[Loss, torch.optim.Optimizer]:
    centers = torch.nn.Parameter(torch.empty(classes, DIM, device=device).normal_(0, 0.01))

    def loss(embeddings: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        sampled = centers
        if rate < 1:
            priority = torch.rand(classes, device=device)
            priority[labels] = 2
            rows = priority.topk(int(rate * classes)).indices.sort().values
            sampled, labels = centers[rows], torch.searchsorted(rows, labels)
        cosines = F.normalize(embeddings) @ F.normalize(sampled).T
        cosines[torch.arange(len(labels), device=device), labels] -= MARGIN
        return F.cross_entropy(SCALE * cosines, labels)

    return loss, torch.optim.SGD([centers], **SGD)


def measure(classes: int, rate: float, precision: str | None) -> tuple[float, float]:
    """Seconds a step and peak GB; of the plain head if there is no precision."""
    if precision is None:
        head, optimizer = plain_head(classes, rate)
    else:
        margin = nearkin.CosFace(SCALE, MARGIN)
        head = nearkin.MarginSoftmax(classes, DIM, margin, sample_rate=rate, precision=precision)
        optimizer = nearkin.RowSGD(head.parameters(), **SGD)

    def step() -> None:
        embeddings = torch.randn(BATCH, DIM, requires_grad=True)
        head(embeddings, torch.randint(classes, (BATCH,))).backward()
        optimizer.step()
        optimizer.zero_grad()

    return median_seconds(step), peak_gb()


def products_alone(rows: int, precision: str) -> float:
    """Seconds for the three products that any exact head needs, with tiles in cache."""
    dtype = FLOAT_TYPES[precision]
    centers, embeddings = torch.randn(TILE, DIM).to(dtype), torch.randn(BATCH, DIM).to(dtype)
    logits, of_centers, of_embeddings = centers @ embeddings.T, centers.clone(), embeddings.clone()

    def multiply() -> None:
        torch.mm(centers, embeddings.T, out=logits)
        torch.mm(logits.T, centers, out=of_embeddings)
        torch.mm(logits, embeddings, out=of_centers)

    return median_seconds(multiply, 200) * rows / TILE


def main() -> None:
    print_hardware()
    print_row("Classes, rate", "Head", "Seconds", "Speed-up", "Times its products", "Peak GB")
    for classes, rate in CASES:
        case = f"{classes:,}, {rate:g}"
        plain, peak = isolated(measure, classes, rate, None)
        print_row(case, "Plain", f"{plain:.2f}", "", "", f"{peak:.2f}")
        for precision in dict.fromkeys([choose_precision("auto", torch.device("cpu")), "fp32"]):
            seconds, peak = isolated(measure, classes, rate, precision)
            floor = products_alone(int(classes * rate), precision)
            ratios = f"{plain / seconds:.1f}×", f"{seconds / floor:.2f}"
            print_row(case, f"nearkin, {precision}", f"{seconds:.2f}", *ratios, f"{peak:.2f}")


if __name__ == "__main__":
    main()
