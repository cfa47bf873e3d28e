"""Attributes of a PyG ``Data`` that are computed when they are first read.

PyG has no public hook for that: every method of a ``Data`` reads the private dictionary
``_store._mapping``. This file alone names it, and tests/graph/test_lazy.py pins what it relies on.
"""

from collections.abc import Callable, Iterator, MutableMapping
from dataclasses import dataclass
from typing import Any

from torch_geometric.data import Data


@dataclass(eq=False, repr=False)
class LazyMapping(MutableMapping[str, Any]):
    """A mapping that computes each value when it is first read.

    Attributes:
        computed: The values that have been read or assigned.
        factories: The function that computes each value.
    """

    computed: dict[str, Any]
    factories: dict[str, Callable[[], Any]]

    def __getitem__(self, key: str) -> Any:
        if key not in self.computed:
            self.computed[key] = self.factories[key]()
        return self.computed[key]

    def __setitem__(self, key: str, value: Any) -> None:
        self.computed[key] = value

    def __delitem__(self, key: str) -> None:
        if key not in self:
            raise KeyError(key)
        self.computed.pop(key, None)
        self.factories.pop(key, None)

    def __contains__(self, key: object) -> bool:
        return key in self.computed or key in self.factories

    def __iter__(self) -> Iterator[str]:
        return iter(self.factories | self.computed)

    def __len__(self) -> int:
        return len(self.factories | self.computed)

    def __copy__(self) -> "LazyMapping":
        return LazyMapping(dict(self.computed), dict(self.factories))


def make_lazy(data: Data) -> None:
    """Let an empty ``Data`` keep its attributes in a ``LazyMapping``."""
    vars(data._store)["_mapping"] = LazyMapping({}, {})


def lazy_attributes(data: Data) -> LazyMapping:
    """The mapping that ``make_lazy`` gave to ``data``, or to what it was copied from."""
    return data._store._mapping
