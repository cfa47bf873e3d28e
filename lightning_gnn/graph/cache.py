"""Values derived from immutable structure, computed once."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import torch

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

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name != "_cache"}
