"""What test_triton.py runs in processes of their own: Triton reads its mode when it is imported."""

import sys

import torch

import nearkin
import oracles
from helpers import relative_error
from nearkin.kernels import dispatch
from nearkin.kernels.nearest import NearestCenter
from nearkin.losses.class_sampling import draw_feature_mask

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
# The interpreter's bf16 products are wrong.
PRECISIONS = {"fp32": 1e-4, "fp16": 5e-3} | ({"bf16": 3e-2} if DEVICE.type == "cuda" else {})


def nearest():
    for count, centers, dim in ((1, 1, 1), (70, 131, 37), (130, 65, 96)):
        points, table = torch.randn(count, dim), torch.randn(centers, dim)
        table[-1] = table[0]  # the first wins a tie
        found = NearestCenter(table.to(DEVICE))(points).cpu()
        distances = torch.cdist(points.double(), table[: max(1, centers - 1)].double())
        assert torch.equal(found, distances.argmin(1))


def softmax():
    cases = [
        (2, 1, 5, nearkin.CosFace, {}),
        (301, 37, 33, nearkin.ArcFace, {"sample_rate": 0.4, "label_smoothing": 0.1}),
        (150, 70, 20, nearkin.AdaFace, {"filter_above": 0.3, "sampled_features": 11}),
        (40, 5, 300, nearkin.NormSoftmax, {}),
        (40, 5, 9, nearkin.CircleSoftmax, {"sub_centers": 2}),  # takes the PyTorch path
    ]
    for precision, tolerance in PRECISIONS.items():
        for classes, batch, dim, margin, options in cases:
            if precision != "fp32" and "filter_above" in options:
                continue  # rounding moves cosines across the filter's edge
            head = nearkin.MarginSoftmax(classes, dim, margin(), precision=precision, **options)
            embeddings, labels = torch.randn(batch, dim), torch.randint(classes, (batch,))
            wide = [x.detach().double().requires_grad_() for x in (embeddings, head.centers)]
            embeddings = embeddings.to(DEVICE).requires_grad_()
            (loss := head.to(DEVICE)(embeddings, labels)).backward()
            gradient, kept = head.centers.grad.cpu(), head.sampled_features
            sample = gradient.coalesce().indices()[0].tolist() if gradient.is_sparse else None
            features = kept and draw_feature_mask(dim, kept, 0, 0) > 0
            expected, _, top5 = oracles.head_loss(head, *wide, labels, sample, features)
            expected.backward()
            found = (loss.cpu(), embeddings.grad.cpu(), gradient)
            errors = list(map(relative_error, found, (expected, wide[0].grad, wide[1].grad)))
            assert max(errors) < tolerance, (precision, margin, errors)
            assert precision != "fp32" or abs(head.top5 - top5) < 1e-6


def rows():
    options = {"lr": 0.1, "weight_decay": 0.05}
    for ours, theirs, extra in (
        (nearkin.RowSGD, torch.optim.SGD, {}),
        (nearkin.RowSGD, torch.optim.SGD, {"momentum": 0.9}),
        (nearkin.RowAdamW, torch.optim.AdamW, {}),
    ):
        table = torch.randn(9, 3, 167, device=DEVICE).requires_grad_()
        apart = [row.double().requires_grad_() for row in table.detach().cpu()]
        optimizers = ours([table], **options, **extra), theirs(apart, **options, **extra)
        for sampled in ([0, 4, 8], [4], [1, 4, 7, 8]):
            values = torch.randn(len(sampled), 3, 167)
            with torch.sparse.check_sparse_tensor_invariants():
                table.grad = torch.sparse_coo_tensor([sampled], values, table.shape).to(DEVICE)
            for row, value in zip(sampled, values, strict=True):
                apart[row].grad = value.double()
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()
        assert relative_error(table.cpu(), torch.stack(apart)) < 1e-5


def interpret():
    for case in (nearest, softmax, rows):
        case()
    loaded = {name.rpartition(".")[2] for name in sys.modules if ".fused." in name}
    assert loaded >= {"nearest", "softmax", "rows"}


def self_checks():
    """Sound kernels pass their checks. A wrong one, and one that cannot run, give way."""
    from nearkin.kernels.fused import nearest as fused_nearest
    from nearkin.kernels.fused import rows as fused_rows

    dispatch._has_triton_target = lambda device: True
    NearestCenter(torch.eye(5, device=DEVICE))(torch.eye(5))
    head = nearkin.MarginSoftmax(50, 8, sample_rate=0.5, precision="fp16").to(DEVICE)
    head(torch.randn(4, 8, device=DEVICE), torch.arange(4)).backward()
    for kind in (nearkin.RowSGD, nearkin.RowAdamW):
        kind(head.parameters()).step()
    assert (len(dispatch._passed), dispatch._failed) == (4, set())

    dispatch._passed.clear()
    fused_nearest.nearest_rows = lambda points, *_: points.new_zeros(len(points)).long()
    fused_rows.sgd_rows = None
    nearest()
    rows()


if __name__ == "__main__":
    torch.manual_seed(0)
    globals()[sys.argv[1]]()
