"""Identities in look-alike families, as vectors. It was designed before any heads were compared.

An identity is its family's traits, and a few faint ones of its own. A view adds a strong pose and
some noise, and a fixed random network mixes all of that. So a learner must undo the mixing, drop
the pose, and bring out the faint traits, which only relatives give it any reason to do.
"""

import torch
from torch import Tensor, nn

from nearkin.kernels.tiles import unit_rows

FAMILY, VIEWS = 20, 4  # identities in a family, and views of each
FAMILY_TRAITS, OWN_TRAITS, POSES, WIDTH = 24, 16, 16, 128
OWN_SIZE, FAMILY_NOISE, OWN_NOISE = 0.3, 0.25, 0.12
HIDDEN, DIM = 256, 32
UNSEEN = 1000  # identities, from families of their own


def views_of(identities: int, seed: int) -> Tensor:
    """(identities × VIEWS, WIDTH). Ids are shuffled, so relatives are not neighbours in a head."""
    source = torch.Generator().manual_seed(seed)

    def normal(*shape: int) -> Tensor:
        return torch.randn(shape, generator=source)

    families = torch.randperm(identities, generator=source) // FAMILY
    shared = normal(identities // FAMILY, FAMILY_TRAITS)[families].repeat_interleave(VIEWS, 0)
    own = normal(identities, OWN_TRAITS).repeat_interleave(VIEWS, 0)
    causes = [
        shared + FAMILY_NOISE * normal(*shared.shape),
        OWN_SIZE * own + OWN_NOISE * normal(*own.shape),
        normal(len(own), POSES),
    ]
    return torch.cat([_mix(part) for part in torch.cat(causes, 1).split(1 << 16)])


def _mix(causes: Tensor) -> Tensor:
    source = torch.Generator().manual_seed(0)
    first = torch.randn(causes.shape[1], WIDTH, generator=source) / causes.shape[1] ** 0.5
    second = torch.linalg.qr(torch.randn(WIDTH, WIDTH, generator=source)).Q
    return (causes @ first).tanh() @ second


def create_network(seed: int) -> nn.Module:
    torch.manual_seed(seed)
    return nn.Sequential(
        nn.Linear(WIDTH, HIDDEN), nn.GELU(), nn.Linear(HIDDEN, DIM), nn.BatchNorm1d(DIM)
    )


@torch.no_grad()
def mean_average_precision(network: nn.Module, views: Tensor) -> float:
    """In percent. Each view queries all the others."""
    units = unit_rows(network.eval()(views))
    network.train()
    cosines = (units @ units.T).fill_diagonal_(-2)
    matches = torch.arange(len(views)) // VIEWS * VIEWS
    matches = cosines.gather(1, matches[:, None] + torch.arange(VIEWS))
    matches = matches.sort(descending=True).values[:, :-1]  # without the query
    ranks = torch.stack([(cosines >= match[:, None]).sum(1) for match in matches.T], 1)
    return 100 * float((torch.arange(1, VIEWS) / ranks).mean())
