"""Making PyTorch believe in the device, and in NCCL."""

import ctypes
import os
import threading
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path

import torch
import torch._dynamo  # it lists the functions of torch.cuda, and must see the real ones
import torch.distributed as dist

from stand_in.tensors import DEVICE, Creating, DeviceTensor, on_cpu

TESTED_RELEASE = "2.14."
HOOKS_SYMBOL = "_ZN2at6detail12getCUDAHooksEv"
HAS_PRIMARY_CONTEXT = 4  # its place among the virtual methods of at::CUDAHooksInterface

lasting = ExitStack()


def why_unavailable():
    """It leans on private parts of PyTorch, down to the layout of a C++ class."""
    if torch.__version__.startswith(TESTED_RELEASE) and torch.version.cuda and os.name == "posix":
        return None
    return f"The stand-in needs Linux's CUDA build of torch {TESTED_RELEASE}x: {torch.__version__}"


def install(capability=(9, 0)):
    os.environ["NEARKIN_KERNELS"] = "torch"
    pretend_to_have_cuda(capability)
    pretend_to_have_nccl()
    deny_primary_context()
    lasting.enter_context(using_device())
    run = threading.Thread.run
    threading.Thread.run = using_device()(run)


@contextmanager
def using_device():
    """All of these hold for one thread."""
    torch._C._ensureCUDADeviceGuardSet()
    torch._C._set_only_lift_cpu_tensors(True)
    with Creating(), torch.autograd.set_multithreading_enabled(False):
        yield


def giving(value):
    return lambda *args, **kwargs: value


class Stream:
    __init__ = synchronize = giving(None)


def pretend_to_have_cuda(capability):
    without_effect = (
        *("_lazy_init", "set_device", "synchronize", "default_stream"),
        *("manual_seed", "manual_seed_all", "set_rng_state"),
    )
    answers = dict.fromkeys(without_effect) | {
        "is_available": True,
        "device_count": 2,
        "current_device": DEVICE.index,
        "get_device_name": "Stand-in",
        "get_device_capability": capability,
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "mem_get_info": (80e9, 80e9),
        "get_rng_state": torch.zeros(16, dtype=torch.uint8),
        "stream": nullcontext(),
        "device": nullcontext(),
    }
    for name, answer in answers.items():
        setattr(torch.cuda, name, giving(answer))
    torch.cuda.Stream = Stream
    torch.backends.cudnn.enabled = False
    torch.Tensor.pin_memory = torch.Tensor.clone
    can_share = torch._has_compatible_shallow_copy_type

    def can_share_here(first, second):  # or `Module.to` would put one kind's data in the other
        if DeviceTensor in (type(first), type(second)):
            return first is second
        return can_share(first, second)

    torch._has_compatible_shallow_copy_type = can_share_here


def pretend_to_have_nccl():
    """The default group is gloo underneath, and takes only tensors that are on the device."""
    join = dist.init_process_group
    dist.init_process_group = lambda backend=None, **options: join("gloo", **options)
    dist.get_backend = giving("nccl")
    dist.distributed_c10d._abort_process_group = giving(None)
    reduce, gather = dist.all_reduce, dist.all_gather

    def inner(tensor, group):
        if tensor.is_cuda != (group is None):
            raise RuntimeError(f"NCCL and gloo each refuse the other's tensors: {tensor.device}.")
        return on_cpu(tensor)

    def all_reduce(tensor, op=dist.ReduceOp.SUM, group=None):
        reduce(inner(tensor, group), op, group)

    def all_gather(parts, tensor, group=None):
        gather([inner(part, group) for part in parts], inner(tensor, group), group)

    dist.all_reduce, dist.all_gather = all_reduce, all_gather
    torch.nn.parallel.DistributedDataParallel = AveragingReplica


class AveragingReplica(torch.nn.Module):
    """DDP's reducer is C++ that asks for CUDA streams. This averages gradients as it does."""

    def __init__(self, module, **options):
        super().__init__()
        self.module = module
        self.is_syncing = True

    @contextmanager
    def no_sync(self):
        self.is_syncing = False
        yield
        self.is_syncing = True

    def forward(self, *inputs):
        outputs = self.module(*inputs)
        if self.is_syncing:
            engine = torch.autograd.Variable._execution_engine
            learning = [output for output in outputs if output.requires_grad]
            torch.autograd.graph.register_multi_grad_hook(
                learning, lambda _: engine.queue_callback(self.average), mode="any"
            )
        return outputs

    def average(self):
        for parameter in self.parameters():
            if parameter.grad is not None:
                mean = parameter.grad.contiguous() / dist.get_world_size()
                dist.all_reduce(mean)
                parameter.grad.copy_(mean)


def deny_primary_context():
    """Autograd asks the driver for one, through a C++ method that no Python name reaches."""
    library = ctypes.CDLL(str(Path(torch.__file__).parent / "lib/libtorch_cpu.so"))
    get_hooks = ctypes.CFUNCTYPE(ctypes.POINTER(ctypes.c_void_p))((HOOKS_SYMBOL, library))
    hooks = get_hooks()  # an object's first word points to its table of methods
    header = 2  # words before the methods
    header_bytes = header * ctypes.sizeof(ctypes.c_void_p)
    table_type = ctypes.c_void_p * 80
    table = table_type.from_buffer_copy(table_type.from_address(hooks[0] - header_bytes))
    answer_no = ctypes.CFUNCTYPE(ctypes.c_bool)(giving(False))
    table[header + HAS_PRIMARY_CONTEXT] = ctypes.cast(answer_no, ctypes.c_void_p)
    hooks[0] = ctypes.addressof(table) + header_bytes
    for needed_until_exit in (table, answer_no):
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(needed_until_exit))
