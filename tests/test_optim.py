import copy
from functools import partial

import pytest
import torch

import nearkin
from helpers import relative_error
from nearkin.kernels import tiles
from nearkin.optim.schedule import warmup_cosine

SGD = {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.01}
PAIRS = [
    (partial(nearkin.RowSGD, **SGD), partial(torch.optim.SGD, **SGD)),
    (partial(nearkin.RowSGD, lr=0.1), partial(torch.optim.SGD, lr=0.1)),
    (partial(nearkin.RowAdamW, lr=0.1), partial(torch.optim.AdamW, lr=0.1)),
]


@pytest.mark.parametrize("shape", [(150, 7), (150, 3, 5)])
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(("ours", "theirs"), PAIRS)
def test_each_row_moves_as_its_own_parameter_would(ours, theirs, sparse, shape, monkeypatch):
    monkeypatch.setattr(tiles, "_CPU_TILE_VALUES", 1)
    torch.manual_seed(0)
    table = torch.nn.Parameter(torch.randn(shape))
    rows = [torch.nn.Parameter(row.detach().double()) for row in table]
    optimizers = ours([table]), theirs(rows)
    schedulers = [torch.optim.lr_scheduler.ExponentialLR(each, 0.8) for each in optimizers]
    for _ in range(5):
        chosen = torch.randint(150, (120,)) if sparse else torch.arange(150)  # with repeats
        values = torch.randn(len(chosen), *shape[1:])
        with torch.sparse.check_sparse_tensor_invariants():
            gradient = torch.sparse_coo_tensor(chosen[None], values, shape)
        table.grad = gradient if sparse else gradient.to_dense()
        for index, row in enumerate(gradient.to_dense().double()):
            rows[index].grad = row if index in chosen else None
        for stepping in (*optimizers, *schedulers):
            stepping.step()
    assert relative_error(table, torch.stack(rows)) < 1e-6


def train_step(head, optimizer, scaler=None, factor=1.0):
    scaler = scaler or torch.amp.GradScaler("cpu", enabled=False)
    embeddings = torch.randn(8, 6, generator=torch.Generator().manual_seed(0))
    scaler.scale(factor * head(embeddings, torch.arange(8))).backward()
    scaler.step(optimizer)
    scaler.update()
    optimizer.zero_grad()


@pytest.mark.parametrize("rate", [1.0, 0.2])
@pytest.mark.parametrize("create", [pair[0] for pair in PAIRS])
def test_grad_scaler_and_state_dict(create, rate):
    plain, scaled = (nearkin.MarginSoftmax(50, 6, sample_rate=rate, precision="fp32") for _ in "ab")
    optimizer, other = create(plain.parameters()), create(scaled.parameters())
    scaler = torch.amp.GradScaler("cpu", init_scale=1024)
    train_step(plain, optimizer)
    train_step(scaled, other, scaler)
    restored = create(scaled.parameters())
    restored.load_state_dict(copy.deepcopy(other.state_dict()))
    train_step(plain, optimizer)
    train_step(scaled, restored, scaler)
    train_step(scaled, restored, scaler, factor=torch.inf)
    assert relative_error(scaled.centers, plain.centers) < 1e-5
    assert scaler.get_scale() == 512


def test_clipping_matches_pytorch():
    torch.manual_seed(0)
    ours, theirs = ([torch.zeros(s, requires_grad=True) for s in [(), 5, (9, 4)]] for _ in "ab")
    for a, b in zip(ours, theirs, strict=True):
        b.grad = torch.randn_like(b)
        a.grad = b.grad.to_sparse(1).clone() if b.ndim == 2 else b.grad.clone()
    norm = nearkin.clip_grad_norm(ours[:2], ours[2:], 0.5)
    assert relative_error(norm, torch.nn.utils.clip_grad_norm_(theirs, 0.5)) < 1e-6
    assert all(relative_error(a.grad, b.grad) < 1e-6 for a, b in zip(ours, theirs, strict=True))


@pytest.mark.parametrize(
    ("total", "warmup", "expected"),
    [
        (1000, 0.1, {0: 0.01, 99: 1, 100: 1, 550: 0.55, 1000: 0.1}),
        (100, 0.1, {0: 0.04, 24: 1, 100: 0.1}),
        (10, 0.1, {0: 0.04, 4: 0.2, 10: 0.02}),
        (50, 1, {0: 0.02, 49: 1, 50: 1}),
        (1, 0, {0: 1}),
    ],
)
def test_schedule(total, warmup, expected):
    assert {s: warmup_cosine(s, total, warmup, floor=0.1) for s in expected} == pytest.approx(
        expected
    )
