"""A whole head step beside Partial FC v2 written plainly: python benchmarks/head_step.py"""

from collections.abc import Callable

import torch
import torch.nn.functional as F

import nearkin
from harness import GB, isolated, median_seconds, peak_gb, print_hardware, print_row
from nearkin.kernels.hardware import choose_precision

BATCH, DIM, SCALE, MARGIN = 256, 512, 64.0, 0.4
SGD = {"lr": 0.1, "momentum": 0.9, "weight_decay": 5e-4}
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


def products_alone(rows: int) -> float:
    """Seconds for the three float32 products that any exact head needs, with tiles in cache."""
    tile, embeddings, out = (
        torch.randn(1024, DIM),
        torch.randn(DIM, BATCH),
        torch.empty(1024, BATCH),
    )
    return median_seconds(lambda: torch.mm(tile, embeddings, out=out), 200) * 3 * rows / 1024


def main() -> None:
    print_hardware()
    print_row("Classes, rate", "Head", "Seconds", "Speed-up", "Peak GB", "Above centres + momentum")
    for classes, rate in CASES:
        case, tables = f"{classes:,}, {rate:g}", 2 * classes * DIM * 4 / GB
        plain = None
        for precision in dict.fromkeys(
            [None, choose_precision("auto", torch.device("cpu")), "fp32"]
        ):
            seconds, peak = isolated(measure, classes, rate, precision)
            plain = plain or seconds
            name = f"nearkin, {precision}" if precision else "plain"
            print_row(
                case,
                name,
                f"{seconds:.2f}",
                f"{plain / seconds:.1f}×",
                f"{peak:.2f}",
                f"{peak - tables:.2f}",
            )
        floor = products_alone(int(classes * rate))
        print_row(
            case, "three fp32 products alone", f"{floor:.2f}", f"{plain / floor:.1f}×", "", ""
        )


if __name__ == "__main__":
    main()
