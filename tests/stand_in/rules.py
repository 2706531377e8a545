"""What CUDA refuses, what makes the host wait, and what does not repeat bit for bit."""

import threading
import traceback
from dataclasses import dataclass, field

import torch

aten = torch.ops.aten

READS = {aten._local_scalar_dense, aten.item, aten.is_nonzero, aten.equal}
HAS_UNKNOWN_SHAPE = {
    *(aten.nonzero, aten.masked_select, aten.bincount, aten._coalesce),
    *(aten._unique2, aten.unique_dim, aten.unique_consecutive),
}
COPIES = {aten._to_copy, aten.copy_}
INDEXED_WRITES = {aten.index_put, aten.index_put_, aten._index_put_impl_}
ATOMIC_SUMS = {aten.index_add, aten.index_add_, aten.scatter_add, aten.scatter_add_}
FLOAT_PRODUCTS = {aten.mm, aten.addmm, aten.bmm, aten.mv}
FUSED_LISTS = {aten._fused_adamw_: 4, aten._fused_sgd_: 3}  # how many lists they walk in step


@dataclass
class Record:
    """Lines of nearkin. Waits count on the main thread only, as loader threads wait beside it."""

    waits: list = field(default_factory=list)
    unrepeatable: list = field(default_factory=list)
    float64: list = field(default_factory=list)


record = Record()


def calling_line():
    frames = traceback.walk_stack(None)
    lines = (f"{frame.f_code.co_filename}:{number}" for frame, number in frames)
    return next((line.rpartition("/nearkin/")[2] for line in lines if "/nearkin/" in line), "")


def note_wait():
    if threading.current_thread() is threading.main_thread():
        record.waits.append(calling_line())


def refuse(operation, reason):
    raise RuntimeError(f"CUDA refuses {operation}: {reason}.")


def check(operation, args, kwargs, tensors):
    """For an operation that touches the device. `tensors` are all of its tensor arguments."""
    kind = operation.overloadpacket
    on_host = [tensor for tensor in tensors if not tensor.is_cuda]
    if kind in COPIES:
        check_copy(args, kwargs, tensors)
    elif kind is aten.index or kind in INDEXED_WRITES:
        check_indexing(operation, *args[:3])
    elif on_host and len(on_host) < len(tensors):
        check_mixture(operation, args, on_host)
    if kind in READS | HAS_UNKNOWN_SHAPE:
        note_wait()
    if isinstance(kwargs.get("generator"), torch.Generator):
        refuse(operation, "the generator is on the host")
    if kind in FLOAT_PRODUCTS and not tensors[0].is_floating_point():
        refuse(operation, "it does not multiply integers")
    if kind in FUSED_LISTS:
        check_layouts(operation, filter(None, args[: FUSED_LISTS[kind]]))
    if kind in ATOMIC_SUMS and tensors[0].is_floating_point():
        note_atomic_sum()
    if any(tensor.is_cuda and tensor.dtype == torch.float64 for tensor in tensors):
        record.float64.append(calling_line())


def check_copy(args, kwargs, tensors):
    places = {tensor.device.type for tensor in tensors}
    if kwargs.get("device") is not None:
        places.add(kwargs["device"].type)
    if len(places) > 1 and not (kwargs.get("non_blocking") or args[2:] == (True,)):
        note_wait()


def check_indexing(operation, indexed, indices, values=None):
    if not indexed.is_cuda:
        refuse(operation, "a tensor on the host meets indices or values on the device")
    if values is not None and not values.is_cuda and values.ndim:
        refuse(operation, "the values are on the host")
    uploads = any(each is not None and not each.is_cuda for each in (*indices, values))
    if uploads or any(each is not None and each.dtype == torch.bool for each in indices):
        note_wait()


def check_mixture(operation, args, on_host):
    """Only elementwise operations take a number from the host, and they cannot write to it."""
    kind = operation.overloadpacket
    if kind is aten._has_compatible_shallow_copy_type:
        return
    takes_numbers = torch.Tag.pointwise in operation.tags or kind in (aten.fill_, aten.masked_fill_)
    writes_to_host = operation._schema.is_mutable and any(args[0] is each for each in on_host)
    if writes_to_host or not takes_numbers or any(tensor.ndim for tensor in on_host):
        refuse(operation, "its tensors are on two devices")


def check_layouts(operation, lists):
    for group in zip(*lists, strict=True):
        strides = {
            tuple(step for step, size in zip(each.stride(), each.shape, strict=True) if size > 1)
            for each in group
        }
        if len(strides) > 1:
            refuse(operation, "a weight, its gradient and its state differ in layout")


def note_atomic_sum():
    if not torch.are_deterministic_algorithms_enabled():
        record.unrepeatable.append(calling_line())
