"""Tensors that claim to be on a GPU, around data on the CPU."""

import os

import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map

from stand_in import rules

DEVICE = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))


class DeviceTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, inner):
        layout = {"layout": inner.layout}
        if not inner.is_sparse:
            layout |= {"strides": inner.stride(), "storage_offset": inner.storage_offset()}
        tensor = cls._make_wrapper_subclass(
            cls, inner.shape, dtype=inner.dtype, device=DEVICE, **layout
        )
        tensor.inner = inner
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return perform(operation, args, kwargs or {})

    # These never reach the dispatcher.

    def tolist(self):
        return self.cpu().tolist()

    def record_stream(self, stream):
        pass

    def __repr__(self):
        return f"DeviceTensor({self.inner})"

    def __format__(self, spec):
        return format(self.cpu(), spec)

    def __deepcopy__(self, memo):
        if id(self) not in memo:
            twin = memo[id(self)] = self.detach().clone().requires_grad_(self.requires_grad)
            twin._is_param = isinstance(self, torch.nn.Parameter)
        return memo[id(self)]


class Creating(TorchDispatchMode):
    """Catches the operations that make a tensor on the device from none that is there."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        is_for_device = getattr(kwargs.get("device"), "type", None) == "cuda"
        if is_for_device or DeviceTensor in types:
            return perform(operation, args, kwargs)
        return operation(*args, **kwargs)


def perform(operation, args, kwargs):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    rules.check(operation, args, kwargs, tensors)
    inner_args, inner_kwargs = tree_map(on_cpu, (args, kwargs))
    with torch._C._DisableAutocast(), torch.no_grad():
        result = operation(*inner_args, **inner_kwargs)
    if (kwargs.get("device") or DEVICE).type != "cuda":
        return result
    written = {id(on_cpu(each)): each for each in tensors} if operation._schema.is_mutable else {}

    def on_device(value):
        if not isinstance(value, torch.Tensor):
            return value
        return written[id(value)] if id(value) in written else DeviceTensor(value)

    result = tree_map(on_device, result)
    if torch.Tag.inplace_view in operation.tags:
        return return_and_correct_aliasing(operation, args, kwargs, result)
    return result


def on_cpu(value):
    if isinstance(value, torch.device):
        return torch.device("cpu")
    return value.inner if isinstance(value, DeviceTensor) else value
