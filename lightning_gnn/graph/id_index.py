"""Find nodes by the user's ids, in a time that does not grow with the graph."""

import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy import ndarray as Array

from lightning_gnn.errors import InputError
from lightning_gnn.graph.cache import memoized
from lightning_gnn.graph.ids import FEW_IDS, canonical, hashes

if TYPE_CHECKING:
    from lightning_gnn.graph.graph import Graph

# Integers that fit 64 bits, and that are written as they would be printed.
_INTEGER = r"^(0|-?[1-9]\d{0,17})$"


class IdIndex:
    """The sorted hashes of some ids, among which one may repeat, as it does between node types."""

    def __init__(self, ids: pa.Array) -> None:
        self.ids = ids.cast(pa.large_string())
        keys = hashes(canonical(self.ids))
        self._order = keys.argsort(kind="stable")
        self._keys = keys[self._order]

    def matches(
        self, wanted: pa.Array, allows: Callable[[Array], Array] | None = None
    ) -> tuple[Array, Array]:
        """Pairs of a position in ``wanted`` and one in ``ids``, sorted by the first.

        An id that is not there as it is spelled matches its equivalent spellings. ``allows``
        gives a mask of the positions in ``ids`` that may match at all.
        """
        wanted = wanted.cast(pa.large_string())
        spellings = canonical(wanted)
        keys = hashes(spellings)
        starts, ends = self._keys.searchsorted(keys), self._keys.searchsorted(keys, "right")
        counts = ends - starts
        rows = np.arange(len(keys)).repeat(counts)
        places = self._order[np.arange(len(rows)) + (ends - counts.cumsum())[rows]]
        if allows is not None:
            is_allowed = allows(places)
            rows, places = rows[is_allowed], places[is_allowed]
        candidates = self.ids.take(places)
        is_match = np.asarray(pc.equal(candidates, wanted.take(rows)), bool)
        if not is_match.all():
            is_equivalent = np.asarray(pc.equal(canonical(candidates), spellings.take(rows)), bool)
            is_match = is_match | (is_equivalent & ~np.isin(rows, rows[is_match]))
        return rows[is_match], places[is_match]


@memoized
def node_ids(graph: "Graph") -> pa.Array:
    """``[nodes]`` each node's id as text, which is its index if the data has no ids."""
    n_id = graph.n_id.numpy()
    ids = pa.array(n_id) if graph.names.ids is None else graph.names.ids.take(n_id)
    return ids.cast(pa.large_string())


@memoized
def node_index(graph: "Graph") -> IdIndex:
    """The index whose positions are the graph's nodes."""
    return IdIndex(node_ids(graph))


def are_integers(ids: Any) -> bool:
    """Whether texts can become integers and texts again without a change."""
    if len(ids) <= FEW_IDS:
        texts = ids.to_pylist() if hasattr(ids, "to_pylist") else ids
        return all(text is None or re.fullmatch(_INTEGER, text, re.ASCII) for text in texts)
    return pc.all(pc.match_substring_regex(ids, _INTEGER), min_count=0).as_py()


@memoized
def has_integer_id(graph: "Graph") -> Array:
    """``[nodes]`` whether all ids of each node's type were integers in the user's data."""
    is_integer = np.asarray(pc.match_substring_regex(node_ids(graph), _INTEGER), bool)
    types = graph.node_attrs.get("node_type")
    codes = np.zeros(graph.num_nodes, int) if types is None else types.numpy()
    return ~np.isin(codes, np.unique(codes[~is_integer])) & (not graph.names.digits_are_text)


def as_id_texts(ids: Any) -> pa.Array:
    """One id, or a list, array or column of them, as text."""
    if isinstance(ids, pa.Array | pa.ChunkedArray):
        ids = ids.to_pylist()
    ids = ids.tolist() if hasattr(ids, "tolist") else ids
    ids = ids if isinstance(ids, Sequence | set) and not isinstance(ids, str | bytes) else [ids]
    ids = [value.tolist() if hasattr(value, "tolist") else value for value in ids]
    for value in ids:
        if isinstance(value, bool) or not isinstance(value, str | int | float) or value != value:
            raise InputError(f"{repr(value)[:80]} is no id. Give a list of texts or integers.")
    return pa.array(list(map(str, ids)), pa.large_string())
