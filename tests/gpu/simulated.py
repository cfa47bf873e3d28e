"""A device whose tensors live on the CPU. It refuses mixed devices, and counts what a GPU feels.

Importing this changes torch for the whole process.
"""

import threading
from collections import Counter
from types import SimpleNamespace

import torch
from lightning.pytorch.accelerators import CPUAccelerator
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch.utils import backend_registration
from torch.utils._pytree import tree_leaves, tree_map

from lightning_gnn.ops.backends.triton import launching

module = backend_registration._DummyBackendModule()
module.get_amp_supported_dtype = lambda: [torch.float16, torch.bfloat16]
module.get_rng_state = lambda device=None: torch.get_rng_state()
module.set_rng_state = lambda state, device=None: torch.set_rng_state(state)
backend_registration._setup_privateuseone_for_python_backend("simulated", module)
DEVICE = torch.device("simulated", 0)
aten = torch.ops.aten

counted = SimpleNamespace(launches=Counter(), reads=Counter(), uploaded_bytes=0)
# Their results have a value or a size that the host must wait for.
READS = {
    *("_local_scalar_dense", "nonzero", "masked_select", "bincount", "equal", "is_nonzero"),
    *("_unique2", "unique_dim", "unique_consecutive"),
}
ONLY_ALLOCATE = {"empty_like", "new_empty", "new_empty_strided", "_unsafe_view"}
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}


def reset():
    counted.launches, counted.reads, counted.uploaded_bytes = Counter(), Counter(), 0


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        layout = values.shape, values.stride(), values.storage_offset()
        tensor = cls._make_wrapper_subclass(cls, *layout, dtype=values.dtype, device=DEVICE)
        tensor.on_cpu = values
        return tensor

    def data_ptr(self):
        return self.on_cpu.data_ptr()

    def tolist(self):
        return self.cpu().tolist()

    def __reduce_ex__(self, protocol):
        return self.on_cpu.__reduce_ex__(protocol)

    def __repr__(self):
        return f"OnDevice({self.on_cpu})"

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return run(operation, args, kwargs or {})


def unwrapped(value):
    return value.on_cpu if isinstance(value, OnDevice) else value


def run(operation, args, kwargs):
    name = operation.overloadpacket.__name__
    if operation.has_kernel_for_dispatch_key("CompositeImplicitAutograd"):  # in inference mode
        return operation.decompose(*args, **kwargs)
    if name == "copy_":
        return copy(*args[:2])
    tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
    on_host = [x for x in tensors if not isinstance(x, OnDevice) and x.dim()]
    if on_host and not (name in INDEXING and isinstance(args[0], OnDevice)):
        raise RuntimeError(f"{operation} got tensors on the CPU and on the device.")
    leaves = torch.device(kwargs.get("device") or DEVICE).type == "cpu"
    by_mask = name in INDEXING and any(x is not None and x.dtype is torch.bool for x in args[1])
    repeats = name == "repeat_interleave" and kwargs.get("output_size") is None
    if name in READS or by_mask or repeats or (leaves and name == "_to_copy"):
        counted.reads[name] += 1
    if not operation.is_view and name not in ONLY_ALLOCATE:
        counted.launches[name] += 1

    host_kwargs = kwargs | {"device": "cpu"} if "device" in kwargs else kwargs
    result = operation(*tree_map(unwrapped, args), **tree_map(unwrapped, host_kwargs))
    if leaves:
        return result
    given = {id(unwrapped(x)): x for x in tensors if operation._schema.is_mutable}

    def wrapped(value):
        if not isinstance(value, torch.Tensor):
            return value
        if (same := given.get(id(value))) is None:
            # A view of an ordinary tensor stays one in inference mode.
            with torch.inference_mode(value.is_inference()):
                return OnDevice(value)
        if same.shape != value.shape:  # resized in place
            with torch._C._DisableTorchDispatch():
                same.data = OnDevice(value)
        return same

    return tree_map(wrapped, result)


def copy(target, source):
    counted.launches["copy_"] += 1
    if not isinstance(source, OnDevice):
        counted.uploaded_bytes += source.nbytes
    elif not isinstance(target, OnDevice):
        counted.reads["copy_"] += 1
    unwrapped(target).copy_(unwrapped(source))
    return target


def allocating(operation):
    return lambda *args, **kwargs: OnDevice(operation(*args, **kwargs | {"device": "cpu"}))


library = torch.library.Library("aten", "IMPL")
for factory in (aten.empty.memory_format, aten.empty_strided.default):
    library.impl(factory, allocating(factory), "PrivateUse1")
for factory in (aten.arange.default, aten.arange.start, aten.arange.start_step, aten.eye.default):
    library.impl(factory, lambda *a, _f=factory, **k: run(_f, a, k), "PrivateUse1")
library.impl("_copy_from", lambda source, target, *_: copy(target, source), "PrivateUse1")

interpret, one_at_a_time = launching.launch, threading.Lock()


def launch(kernel, grid, *args, **constants):
    assert all(isinstance(x, OnDevice) for x in args if isinstance(x, torch.Tensor)), kernel
    counted.launches["triton"] += bool(grid[0])
    with one_at_a_time:  # the interpreter keeps its place in a global variable
        interpret(kernel, grid, *map(unwrapped, args), **constants)


launching.launch = launch


class Accelerator(CPUAccelerator):
    def setup_device(self, device):
        pass


def trainer_arguments():
    return {"accelerator": "auto", "strategy": SingleDeviceStrategy(DEVICE, Accelerator())}
