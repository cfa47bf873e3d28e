"""A graph in parts: which process holds which part, and arrays that are spread over them.

A part is a range of nodes, with their features and their incoming edges. The nodes keep their
numbers, so a mini-batch is the same however the graph is divided.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import pairwise
from typing import TYPE_CHECKING, TypeVar

import numpy as np
import torch
from torch import Tensor

from lightning_gnn.errors import InputError
from lightning_gnn.graph.exchange import Exchange
from lightning_gnn.graph.rows import gathered
from lightning_gnn.graph.virtual import VirtualTensor

if TYPE_CHECKING:
    from lightning_gnn.graph.graph import Graph

T = TypeVar("T")
# The edges that a pass over a graph holds at once.
CHUNK_EDGES = 1 << 22


class Parts:
    """The parts of one graph, as one process sees them.

    Args:
        name: The store, for messages.
        identity: Equal in all processes that have the same store.
        bounds: ``[parts + 1]`` the first node of each part.
        present: The parts that are on this process's disk.
        open_part: Opens a part's files, and raises ``InputError`` if they are damaged.

    Attributes:
        held: The parts that this process reads from its own disk.
        exchange: Reaches the other parts. None if there are none.
        group: The ranks that hold the same parts as this one, and so share a machine.
    """

    def __init__(
        self,
        name: str,
        identity: Hashable,
        bounds: Sequence[int],
        present: Sequence[int],
        open_part: Callable[[int], object],
    ) -> None:
        self.name, self.identity, self.bounds = name, identity, list(bounds)
        self.held = list(present)
        self.exchange: Exchange | None = None
        self.group: tuple[int, ...] = ()
        self._open_part = open_part
        self._holders: list[int] = []  # the rank that this one asks for each part
        self._spreads: list[Spread] = []
        self._names: Counter[str] = Counter()

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def check_complete(self, present: Sequence[int], where: str) -> None:
        """Refuse to go on if a part is missing."""
        if missing := sorted(set(range(len(self))) - set(present)):
            raise InputError(
                f"The store {self.name} lacks part-{missing[0]} {where} ({len(missing)} of its "
                f"{len(self)} parts are missing). Copy each part to a machine that takes part in "
                "the run, and start the run on all of them."
            )

    def open_all(self) -> None:
        """For a process that is on its own."""
        self.check_complete(self.held, "here")
        for part in self.held:
            self._open_part(part)

    def connect(self, machine: Hashable) -> None:
        """Give each part to one of the machines that have it. All ranks call this together."""
        if self.group:
            return
        exchange = Exchange()
        identities, places = zip(
            *exchange.gather((self.identity, (machine, tuple(self.held)))), strict=True
        )
        if len(set(identities)) > 1:
            raise InputError(
                f"The machines have different stores under {self.name}. Copy it again from the "
                "output of one convert."
            )
        groups = {
            place: [r for r, other in enumerate(places) if other == place] for place in places
        }
        self.check_complete([part for _, present in groups for part in present], "on every machine")
        having = [[place for place in groups if part in place[1]] for part in range(len(self))]
        owners: dict[int, Hashable] = {}
        for part in sorted(range(len(self)), key=lambda part: len(having[part])):
            owners[part] = min(having[part], key=list(owners.values()).count)
        place = places[exchange.rank]
        held = sorted(part for part, owner in owners.items() if owner == place)
        with exchange.together():
            for part in held:
                self._open_part(part)
        self.held, self.group = held, tuple(groups[place])
        if len(groups) == 1:
            return
        holding = [groups[owners[part]] for part in range(len(self))]
        self._holders = [ranks[exchange.rank % len(ranks)] for ranks in holding]
        self.exchange = exchange
        for spread in self._spreads:
            exchange.offer(spread.name, spread)
        with exchange.together():
            for spread in self._spreads:
                spread.fill_cache()

    def spread(
        self,
        name: str,
        like: Tensor,
        bounds: Sequence[int],
        shard: Callable[[int], Tensor],
        most_read: Tensor | None = None,
    ) -> VirtualTensor:
        """An array of which each part has some rows. All ranks make theirs in the same order.

        Args:
            name: What it holds.
            like: An empty tensor with its type and the shape of its rows.
            bounds: ``[parts + 1]`` the first row of each part.
            shard: Gives the rows of a part that is held.
            most_read: The rows of which to keep a copy, where they are on other machines.
        """
        self._names[name] += 1
        name += f" ({self._names[name]})" * (self._names[name] > 1)
        spread = Spread(self, name, like, bounds, shard, most_read)
        if self.exchange is None:
            self._spreads.append(spread)
        else:
            self.exchange.offer(name, spread)
        shape = bounds[-1], *like.shape[1:]
        return VirtualTensor(name, shape, like.dtype, spread, lambda: self.exchange is not None)


class Spread:
    """Reads rows of one array from the parts that are held, a cache, and the other machines."""

    def __init__(
        self,
        parts: Parts,
        name: str,
        like: Tensor,
        bounds: Sequence[int],
        shard: Callable[[int], Tensor],
        most_read: Tensor | None,
    ) -> None:
        self.parts, self.name, self.like, self.shard = parts, name, like, shard
        self.bounds = np.asarray(bounds)
        self._most_read = most_read
        self._cache = like
        self._place_in_cache: np.ndarray | None = None

    def fill_cache(self) -> None:
        if self._most_read is None:
            return
        is_held = np.isin(self._part_of(self._most_read.numpy()), self.parts.held)
        rows = self._most_read[torch.from_numpy(~is_held)]
        with torch.inference_mode(False):
            self._cache = torch.cat([self(chunk.long()) for chunk in rows.split(1 << 16)])
        if len(rows):
            self._place_in_cache = np.full(self.bounds[-1], -1, np.int32)
            self._place_in_cache[rows.numpy()] = np.arange(len(rows))

    def _part_of(self, rows: np.ndarray) -> np.ndarray:
        return self.bounds[1:-1].searchsorted(rows, "right")

    def __call__(self, index: Tensor) -> Tensor:
        parts, rows = self.parts, index.numpy()
        exchange, count = parts.exchange, len(parts)
        # A row's origin is a part that is held, or else the cache, or else a rank.
        origins = np.arange(count, dtype=np.int16)
        if exchange is not None:
            is_held = np.isin(origins, parts.held)
            origins = np.where(is_held, origins, count + 1 + np.int16(parts._holders))  # type: ignore[arg-type]
        origin = origins[self._part_of(rows)]
        if self._place_in_cache is not None:
            origin[self._place_in_cache[rows] >= 0] = count
        order = origin.argsort(kind="stable")
        sizes = np.bincount(origin, minlength=count + 1 + (exchange.size if exchange else 0))
        *local, cached, remote = np.split(rows[order], sizes[: count + 1].cumsum())

        pieces = []
        for part, wanted in enumerate(local):
            if len(wanted):
                if part not in parts.held:
                    parts.check_complete(parts.held, "here")
                within = torch.from_numpy(wanted - self.bounds[part])
                pieces.append(gathered(self.shard(part), within))
        if self._place_in_cache is not None and len(cached):
            pieces.append(gathered(self._cache, torch.from_numpy(self._place_in_cache[cached])))
        if exchange is not None and len(remote):
            counts = sizes[count + 1 :].tolist()
            pieces.append(exchange.read(self.name, torch.from_numpy(remote), counts, self.like))
        if len(pieces) == 1 and np.count_nonzero(sizes) == 1:
            return pieces[0]
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        return gathered(torch.cat([self.like, *pieces]), torch.from_numpy(places))


def exchange_of(graph: "Graph") -> Exchange | None:
    """What reaches the parts of a graph that are on other machines, if there are any."""
    return None if graph._parts is None else graph._parts.exchange


def together(graph: "Graph") -> AbstractContextManager[None]:
    """A block that all ranks enter, and in which each may read any of the graph."""
    exchange = exchange_of(graph)
    return nullcontext() if exchange is None else exchange.together()


def scanned(graph: "Graph", visit: Callable[[int, int], T]) -> list[T]:
    """``visit(start, stop)`` for consecutive ranges of all slots, each on a rank that holds it."""
    exchange, parts = exchange_of(graph), graph._parts
    if exchange is None or parts is None:
        return [visit(*ends) for ends in _ranges(0, graph.num_edges)]
    firsts = graph.csr.rowptr[parts.bounds].tolist()
    ranges = [ends for part in parts.held for ends in _ranges(firsts[part], firsts[part + 1])]
    ranges = ranges[parts.group.index(exchange.rank) :: len(parts.group)]
    with exchange.together():
        of_ranks = exchange.gather({ends: visit(*ends) for ends in ranges})
    results = {ends: result for of_rank in of_ranks for ends, result in of_rank.items()}
    return [results[ends] for ends in sorted(results)]


def on_any_rank(graph: "Graph", mask: np.ndarray) -> np.ndarray:
    """The union of the masks that the ranks have made, each from its own parts."""
    if (exchange := exchange_of(graph)) is None:
        return mask
    bits = np.bitwise_or.reduce(exchange.gather(np.packbits(mask)))
    return np.unpackbits(bits, count=len(mask)).astype(bool)


def _ranges(start: int, stop: int) -> Iterator[tuple[int, int]]:
    return pairwise([*range(start, stop, CHUNK_EDGES), stop])
