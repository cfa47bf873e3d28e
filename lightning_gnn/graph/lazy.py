"""A mapping whose values are made when they are first read."""

from collections.abc import Callable, Iterator, MutableMapping
from typing import Any


class LazyMapping(MutableMapping[str, Any]):
    """Holds values, and recipes for values."""

    def __init__(self) -> None:
        self.made: dict[str, Any] = {}
        self.recipes: dict[str, Callable[[], Any]] = {}

    def __getitem__(self, key: str) -> Any:
        if key not in self.made:
            self.made[key] = self.recipes[key]()
        return self.made[key]

    def __setitem__(self, key: str, value: Any) -> None:
        self.made[key] = value

    def __delitem__(self, key: str) -> None:
        if key not in self:
            raise KeyError(key)
        self.made.pop(key, None)
        self.recipes.pop(key, None)

    def __contains__(self, key: object) -> bool:
        return key in self.made or key in self.recipes

    def __iter__(self) -> Iterator[str]:
        return iter(self.recipes | self.made)

    def __len__(self) -> int:
        return len(self.recipes | self.made)

    def __copy__(self) -> "LazyMapping":
        other = LazyMapping()
        other.made, other.recipes = dict(self.made), dict(self.recipes)
        return other
