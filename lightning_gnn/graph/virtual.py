"""A tensor whose rows are read on demand, from a store's parts or through another tensor."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from lightning_gnn.errors import InputError, warn

# Code that takes a whole array gets a copy in memory. Beyond this size it comes with a warning,
# and is refused if it would have to come from other machines.
WHOLE_BYTES = 1 << 28
CHUNK_BYTES = 1 << 25

_SIZES = (Tensor.dim, Tensor.size, Tensor.numel, Tensor.element_size, Tensor.__len__)
_FACTS = (Tensor.is_floating_point, Tensor.is_complex, Tensor.is_contiguous, Tensor.__hash__)
_PROPERTIES = ("shape", "dtype", "device", "layout", "ndim", "nbytes", "is_cpu", "requires_grad")
_NEED_NO_VALUES = {*_SIZES, *_FACTS, *(getattr(Tensor, name).__get__ for name in _PROPERTIES)}
_CHANGE_NOTHING = {Tensor.contiguous, Tensor.detach, Tensor.cpu, Tensor.to_dense}


class VirtualTensor(Tensor):
    """Indexing it by rows reads only those. Any other operation gets all of it, in memory.

    So a sampler that reads a few rows works at any size, and no code gets a wrong value.

    Args:
        name: What it holds, for messages.
        shape: Its shape.
        dtype: Its type.
        read: Gives the rows at an int64 index that is in range.
        is_remote: Tells whether some rows are on other machines.
    """

    def __new__(cls, name: str, shape: Sequence[int], dtype: torch.dtype, *_: Any) -> Any:
        with torch.inference_mode(False):
            return Tensor._make_wrapper_subclass(cls, tuple(shape), dtype=dtype)

    def __init__(
        self,
        name: str,
        shape: Sequence[int],
        dtype: torch.dtype,
        read: Callable[[Tensor], Tensor],
        is_remote: Callable[[], bool],
    ) -> None:
        self.label, self.read, self.is_remote = name, read, is_remote
        self._whole: Tensor | None = None

    @staticmethod
    def through(
        source: Tensor, shape: Sequence[int], dtype: torch.dtype, read: Callable[[Tensor], Tensor]
    ) -> "VirtualTensor":
        """One whose ``read`` takes its values from ``source``, which may be virtual too."""
        if isinstance(source, VirtualTensor):
            return VirtualTensor(source.label, shape, dtype, read, source.is_remote)
        return VirtualTensor("edges", shape, dtype, read, lambda: False)

    def rows(self, index: Tensor) -> Tensor:
        """``self[index]``, for a list of row numbers."""
        if len(index) and not 0 <= int(index.min()) <= int(index.max()) < len(self):
            raise IndexError("a row is out of range")
        index = index.long().contiguous()
        return self.read(index) if self._whole is None else self._whole.index_select(0, index)

    def whole(self) -> Tensor:
        """All rows, which are read once and then kept."""
        if self._whole is not None:
            return self._whole
        size = f"all {self.nbytes / 1e9:.2g} GB of the store's {self.label}"
        if self.nbytes > WHOLE_BYTES and self.is_remote():
            raise InputError(
                f"These options need {size} in one process, and its parts are on several machines. "
                "Use the task node or link with the sampler neighbor, and no transform."
            )
        if self.nbytes > WHOLE_BYTES:
            warn(f"These options copy {size} into memory. The sampler neighbor would not.")
        with torch.inference_mode(False):
            whole, start = torch.empty(self.shape, dtype=self.dtype), 0
            for chunk in chunks_of(self):
                whole[start : start + len(chunk)] = chunk
                start += len(chunk)
        self._whole = whole
        return whole

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return f"VirtualTensor({self.label}, shape={list(self.shape)}, dtype={self.dtype})"

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.whole().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> "VirtualTensor":
        return self  # nothing writes to it

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function in _NEED_NO_VALUES:
            return super().__torch_function__(function, types, args, kwargs)
        tensor = args[0] if args else None
        if isinstance(tensor, cls) and not kwargs:
            if function in _CHANGE_NOTHING or (
                function is Tensor.int and tensor.dtype is torch.int
            ):
                return tensor
            if (index := _row_index(function, len(tensor), *args[1:])) is not None:
                return tensor.rows(index.flatten()).view(*index.shape, *tensor.shape[1:])
        return cls.__torch_dispatch__(function, types, args, kwargs)

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        args, kwargs = tree_map_only(cls, cls.whole, (args, kwargs or {}))
        return function(*args, **kwargs)


def _row_index(function: Any, length: int, *args: Any) -> Tensor | None:
    """The rows that a call takes, if that is all that it does."""
    if function is Tensor.index_select and args[0] == 0:
        return args[1]
    if function is not Tensor.__getitem__:
        return None
    if isinstance(args[0], slice):
        return torch.arange(*args[0].indices(length))
    index = torch.from_numpy(args[0]) if isinstance(args[0], np.ndarray) else args[0]
    is_index = type(index) is Tensor and index.dtype in (torch.int32, torch.int64)
    return index.where(index >= 0, index + length) if is_index else None


def chunks_of(values: Tensor) -> Iterator[Tensor]:
    """The rows of any tensor in order, a few megabytes at a time if it is virtual."""
    if not isinstance(values, VirtualTensor):
        yield values
        return
    rows = max(1, CHUNK_BYTES // (8 + values.nbytes // max(1, len(values))))
    for start in range(0, len(values), rows):
        yield values.rows(torch.arange(start, min(start + rows, len(values))))


def in_memory(values: Any) -> Any:
    """An ordinary tensor in place of a virtual one, and anything else as it is."""
    return values.whole() if isinstance(values, VirtualTensor) else values
