"""A method's and its optimisers' state, under names that outlast code changes and resharding."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from nearkin.distributed.messages import from_leader
from nearkin.distributed.ranks import world_size
from nearkin.models.weight_names import with_current_names
from nearkin.optim.rows import RowOptimizer
from nearkin.training.checkpoints import Checkpoint, Shard

_OPTIMIZER = "optimizer."


class TrainingState:
    """Gathers tensors for a checkpoint, and puts a checkpoint's tensors back.

    `tables` names the module's tensors that are split by rows, with this rank's rows of each.
    """

    def __init__(
        self, module: nn.Module, optimizers: Sequence[Optimizer], tables: Mapping[str, range]
    ) -> None:
        self._module = module
        self._optimizers = optimizers
        self._tables = tables

    def shared(self) -> dict[str, Tensor]:
        """What all ranks hold alike."""
        tensors = {k: v for k, v in self._module.state_dict().items() if k not in self._tables}
        for name, parameter, optimizer in self._parameters():
            if name not in self._tables:
                for key, value in optimizer.state.get(parameter, {}).items():
                    tensors[f"{_OPTIMIZER}{name}.{key}"] = value
        return tensors

    def shards(self) -> dict[str, Shard]:
        """This rank's rows of the tables and of their optimiser state."""
        tensors = self._module.state_dict()
        shards = {name: Shard(tensors[name], rows) for name, rows in self._tables.items()}
        for name, parameter, optimizer in self._parameters():
            if name in self._tables and isinstance(optimizer, RowOptimizer):
                for key, value in optimizer.row_state(parameter).items():
                    shards[f"{_OPTIMIZER}{name}.{key}"] = Shard(value, self._tables[name])
        return shards

    def restore(
        self, checkpoint: Checkpoint, prepare: Callable[[dict[str, Tensor]], None] | None = None
    ) -> None:
        """Read the shared tensors, which `prepare` sees first, and this rank's rows."""
        shared = with_current_names(checkpoint.read_shared(), self._module)
        shared = with_current_names(shared, self._module, _OPTIMIZER)
        if prepare is not None:
            prepare(shared)
        for name, tensor in self._module.state_dict().items():
            if name not in self._tables:
                tensor.copy_(shared[name])
        saved: dict[str, dict[str, Tensor]] = {}
        for full_name, value in shared.items():
            name, _, key = full_name.rpartition(".")
            saved.setdefault(name, {})[key] = value
        for name, parameter, optimizer in self._parameters():
            if name not in self._tables:
                state = saved.get(f"{_OPTIMIZER}{name}", {})
                optimizer.state[parameter] = {k: _placed(v, parameter) for k, v in state.items()}
        for name, shard in self.shards().items():
            checkpoint.read_rows(name, shard)

    def _parameters(self) -> Iterator[tuple[str, Tensor, Optimizer]]:
        names = {id(parameter): name for name, parameter in self._module.named_parameters()}
        for optimizer in self._optimizers:
            for group in optimizer.param_groups:
                for parameter in group["params"]:
                    yield names[id(parameter)], parameter, optimizer


def adopt_leaders_state(module: nn.Module) -> None:
    """Collective."""
    if world_size() > 1:
        state = {name: values.cpu() for name, values in module.state_dict().items()}
        module.load_state_dict(from_leader(state))


def _placed(value: Tensor, parameter: Tensor) -> Tensor:
    """Fused optimisers walk raw memory, so state must share a channels-last parameter's layout."""
    if value.shape == parameter.shape:
        return torch.empty_like(parameter).copy_(value)
    return value.to(parameter.device, copy=True)
