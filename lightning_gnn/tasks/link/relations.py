"""Which relations are predicted, and which others only repeat them backwards."""

from collections.abc import Sequence

import numpy as np
from numpy import ndarray as Array
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from lightning_gnn.errors import InputError, suggest
from lightning_gnn.graph import Graph

# Two relations mirror each other if this share of the pairs of each does.
MIRRORED = 0.9

Chosen = str | int | Sequence[str | int] | None


def names_of(graph: Graph) -> tuple[str, ...]:
    return graph.schema.relations or tuple(map(str, range(max(1, graph.spec.num_relations))))


def short(name: str) -> str:
    """``buys`` for PyG's ``user/buys/item``."""
    return name.split("/")[1] if name.count("/") == 2 else name


def partners(
    graph: Graph, edges: Sequence[Array], relation: Chosen, reverses: Chosen, scored: Array | None
) -> Array:
    """For each relation: itself if it is a target, the target that it mirrors, or -1.

    Args:
        graph: Knows the relations' names.
        edges: The sources, targets and relations of the edges, but for added reverses.
        relation: The targets. By default all that are not named as the reverse of another.
        reverses: Their mirrors. By default those named so, and those whose edges say so.
        scored: Under a given split, the relations that have held-out edges.
    """
    names, present = names_of(graph), np.unique(edges[2])
    place = {name: code for code, name in enumerate(names)}
    by_name = np.array([place.get(_forward(name), -1) for name in names])
    if relation is None:
        targets = present[by_name[present] < 0]
        if scored is not None and reverses is None:  # else it would keep its twin's held-out links
            twin = twins(edges, graph.num_nodes, len(names))[targets]
            targets = targets[
                np.isin(targets, scored) | ~np.isin(twin, twin[np.isin(targets, scored)])
            ]
    elif not len(targets := _codes(graph, "relation", relation, present)):
        raise InputError("relation=[] predicts nothing. Name a relation, or leave it out.")
    if reverses is not None:
        mirrors = _codes(graph, "reverse_relations", reverses, present)
        if relation is not None and np.isin(mirrors, targets).any():
            raise InputError("A relation is in both relation and reverse_relations. Choose one.")
        targets = np.setdiff1d(targets, mirrors)
    found = np.full(len(names), -1)
    if len(others := np.setdiff1d(present, targets)) and len(targets):
        shared, sizes = _overlaps(edges, graph.num_nodes, others, targets, len(names))
        shared = shared.toarray()
        best = targets[shared.argmax(1)]
        if reverses is not None:
            found[others] = np.where(np.isin(others, mirrors), best, -1)
        else:
            alike = shared.max(1) >= MIRRORED * np.maximum(sizes[others], sizes[best])
            named = np.where(np.isin(by_name[others], targets), by_name[others], -1)
            found[others] = np.where(alike & (by_name[others] < 0), best, named)
    found[targets] = targets
    return found


def twins(edges: Sequence[Array], size: int, count: int) -> Array:
    """``[relations]`` the same number for those that mirror each other."""
    if len(every := np.arange(count)) == 1 or not len(edges[0]):
        return every
    shared, sizes = _overlaps(edges, size, every, every, count)
    shared = shared.tocoo()
    shared.data = shared.data >= MIRRORED * np.maximum(sizes[shared.row], sizes[shared.col])
    shared.eliminate_zeros()
    return connected_components(shared, directed=False)[1]


def _forward(name: str) -> str:
    """The relation that PyG's ``ToUndirected`` would have made this one from, or ""."""
    if not short(name).startswith("rev_"):
        return ""
    parts = name.split("/") if name.count("/") == 2 else [name]
    parts[len(parts) // 2] = short(name).removeprefix("rev_")
    return "/".join(parts[::-1])


def _codes(graph: Graph, option: str, chosen: Chosen, present: Array) -> Array:
    if "edge_type" not in graph.edge_attrs:
        raise InputError(f"{option} has no effect, since the edges have no types. Leave it out.")
    names, codes = names_of(graph), []
    for wanted in map(str, [chosen] if isinstance(chosen, str | int) else chosen or ()):
        found = [code for code in present if wanted == names[code]]
        found = found or [code for code in present if wanted == short(names[code])]
        if not found:
            known = [names[code] for code in present]
            raise InputError(
                f"{option} names {wanted!r}, which no edge of the data has."
                f"{suggest(wanted, known)} Its relations: {', '.join(known[:12])}"
                f"{', ...' * (len(known) > 12)}."
            )
        codes += found
    return np.unique(np.array(codes, np.int64))


def _overlaps(
    edges: Sequence[Array], size: int, others: Array, targets: Array, count: int
) -> tuple[sparse.csr_array, Array]:
    """``[others, targets]`` the pairs that one has backwards; and each relation's pairs."""
    source, target, relation = edges
    keys = np.append(source * size + target, target * size + source)
    pairs = np.unique(keys, return_inverse=True)[1]
    rows = np.append(relation, relation + count)
    matrix = sparse.csr_array((np.ones(len(keys)), (rows, pairs)), (2 * count, pairs.max() + 1))
    matrix.data[:] = 1
    return matrix[others + count] @ matrix[targets].T, np.diff(matrix.indptr)[:count]
