"""Values derived from immutable structure, computed once."""

import hashlib
from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeVar

import torch
from torch import Tensor

T = TypeVar("T")


class Cached:
    """Keeps derived values for as long as the object lives. They are not pickled."""

    def cached(self, key: Hashable, make: Callable[[], T]) -> T:
        """The value under ``key``, made on first use without gradients."""
        store = self.__dict__.setdefault("_cache", {})
        if key not in store:
            # Validation may come first, and autograd cannot save what inference mode made.
            with torch.inference_mode(False), torch.no_grad():
                store[key] = make()
        return store[key]

    def remember(self, **values: Any) -> None:
        """Take values that were computed before, such as those of a store."""
        self.__dict__.setdefault("_cache", {}).update(values)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name != "_cache"}


def digest(tensors: Mapping[str, Tensor | None]) -> str:
    """A hash of named tensors."""
    state = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        if tensor is not None and tensor.numel():
            state.update(f"{name}{list(tensor.shape)}{tensor.dtype}".encode())
            state.update(tensor.to_dense().contiguous().flatten().view(torch.uint8).numpy().data)
    return state.hexdigest()[:16]
