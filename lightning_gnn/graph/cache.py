"""Values that are derived from immutable structure, and so are computed once."""

import functools
import hashlib
from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeVar

import torch
from torch import Tensor

from lightning_gnn.graph.tracing import tracing
from lightning_gnn.graph.virtual import chunks_of

T = TypeVar("T")
Owner = TypeVar("Owner", bound="Cached")


class Cached:
    """Keeps derived values for as long as the object lives. They are not copied or pickled."""

    def cached(self, key: Hashable, make: Callable[[], T]) -> T:
        """The value under ``key``. On first use ``make`` computes it, without gradients."""
        if tracing():  # what is there becomes an input of the traced program
            kept = getattr(self, "_cache", {})
            return kept[key] if key in kept else make()
        cache = self.__dict__.setdefault("_cache", {})
        if key not in cache:
            # Validation may come first, and autograd cannot save what inference mode made.
            with torch.inference_mode(False), torch.no_grad():
                cache[key] = make()
        return cache[key]

    def remember(self, **values: Any) -> None:
        """Fill the cache with values that were computed before, such as those of a store."""
        self.__dict__.setdefault("_cache", {}).update(values)

    def remembered(self, *keys: str) -> dict[str, Any]:
        """Those of these values that the cache holds, for a copy in which they stay true."""
        return {key: value for key, value in self.__dict__.get("_cache", {}).items() if key in keys}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name != "_cache"}


def memoized(function: Callable[[Owner], T]) -> Callable[[Owner], T]:
    """Keep a function's result in the cache of its one argument, under the function's name."""
    key = function.__name__
    return functools.wraps(function)(lambda self: self.cached(key, lambda: function(self)))


def digest(tensors: Mapping[str, Tensor | None]) -> str:
    """A hash of the names, shapes, types and values of tensors. Empty ones do not count."""
    state = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        if tensor is not None and tensor.numel():
            state.update(f"{name}{list(tensor.shape)}{tensor.dtype}".encode())
            for chunk in chunks_of(tensor.to_dense()):
                state.update(chunk.contiguous().flatten().view(torch.uint8).numpy().data)
    return state.hexdigest()[:16]
