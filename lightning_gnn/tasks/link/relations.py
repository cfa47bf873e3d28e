"""Which relations are predicted, and which others only mirror them: repeat them backwards."""

from collections.abc import Sequence

import numpy as np
from numpy import ndarray as Array
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from lightning_gnn.errors import InputError, suggest
from lightning_gnn.graph import Graph

# Two relations mirror each other if this share of the pairs of each is reversed in the other.
MIRRORED = 0.9

Selection = str | int | Sequence[str | int] | None


def names_of(graph: Graph) -> tuple[str, ...]:
    """The name of each relation, which is its number if the data has no names."""
    return graph.schema.relations or tuple(map(str, range(max(1, graph.spec.num_relations))))


def short(name: str) -> str:
    """``buys`` for PyG's ``user/buys/item``."""
    return name.split("/")[1] if name.count("/") == 2 else name


def matching(wanted: str, names: dict[int, str]) -> list[int]:
    """The codes of the relations that have this full name, or else this short name."""
    exact = [code for code, name in names.items() if name == wanted]
    return exact or [code for code, name in names.items() if short(name) == wanted]


def partners(
    graph: Graph,
    triples: list[Array],
    relation: Selection,
    reverses: Selection,
    held_out: Array | None,
) -> Array:
    """For each relation: itself if it is predicted, the predicted one that it mirrors, or -1.

    Args:
        graph: Knows the names of the relations.
        triples: The sources, targets and relations of the edges, without added reverses.
        relation: Those to predict. By default all that are not named as the reverse of another.
        reverses: Their mirrors. By default those named so, and those whose edges say so.
        held_out: Under a given split, the relations that have held-out edges.
    """
    names = names_of(graph)
    present = np.unique(triples[2])
    code_of = {name: code for code, name in enumerate(names)}
    forward = np.array([code_of.get(_forward_name(name), -1) for name in names])
    if relation is None:
        predicted = present[forward[present] < 0]
        if held_out is not None and reverses is None:
            # A mirror without held-out edges is not predicted, or it would keep those of its twin.
            family = families(triples, graph.num_nodes, len(names))[predicted]
            is_scored = np.isin(predicted, held_out)
            predicted = predicted[is_scored | ~np.isin(family, family[is_scored])]
    else:
        predicted = _codes(graph, "relation", relation, present)
        if not len(predicted):
            raise InputError("relation=[] predicts nothing. Name a relation, or leave it out.")
    if reverses is not None:
        mirrors = _codes(graph, "reverse_relations", reverses, present)
        if relation is not None and np.isin(mirrors, predicted).any():
            raise InputError("A relation is in both relation and reverse_relations. Choose one.")
        predicted = np.setdiff1d(predicted, mirrors)

    partner = np.full(len(names), -1)
    partner[predicted] = predicted
    rest = np.setdiff1d(present, predicted)
    if len(rest) and len(predicted):
        shared, sizes = _overlaps(triples, graph.num_nodes, rest, predicted, len(names))
        shared = shared.toarray()
        closest = predicted[shared.argmax(1)]
        if reverses is not None:
            partner[rest] = np.where(np.isin(rest, mirrors), closest, -1)
        else:
            alike = shared.max(1) >= MIRRORED * np.maximum(sizes[rest], sizes[closest])
            by_name = np.where(np.isin(forward[rest], predicted), forward[rest], -1)
            partner[rest] = np.where(alike & (forward[rest] < 0), closest, by_name)
    return partner


def families(triples: list[Array], num_nodes: int, num_relations: int) -> Array:
    """``[relations]`` a number that is equal for the relations that mirror each other."""
    codes = np.arange(num_relations)
    if num_relations == 1 or not len(triples[0]):
        return codes
    shared, sizes = _overlaps(triples, num_nodes, codes, codes, num_relations)
    shared = shared.tocoo()
    shared.data = shared.data >= MIRRORED * np.maximum(sizes[shared.row], sizes[shared.col])
    shared.eliminate_zeros()
    return connected_components(shared, directed=False)[1]


def _forward_name(name: str) -> str:
    """The relation that PyG's ``ToUndirected`` would have made this one from, or ""."""
    if not short(name).startswith("rev_"):
        return ""
    parts = name.split("/") if name.count("/") == 2 else [name]
    parts[len(parts) // 2] = short(name).removeprefix("rev_")
    return "/".join(parts[::-1])


def _codes(graph: Graph, option: str, selection: Selection, present: Array) -> Array:
    if "edge_type" not in graph.edge_attrs:
        raise InputError(f"{option} has no effect, since the edges have no types. Leave it out.")
    all_names = names_of(graph)
    names = {code: all_names[code] for code in present}
    codes = []
    for wanted in map(str, [selection] if isinstance(selection, str | int) else selection or ()):
        matches = matching(wanted, names)
        if not matches:
            known = list(names.values())
            raise InputError(
                f"{option} names {wanted!r}, which no edge of the data has."
                f"{suggest(wanted, known)} Its relations: {', '.join(known[:12])}"
                f"{', ...' if len(known) > 12 else ''}."
            )
        codes += matches
    return np.unique(np.array(codes, np.int64))


def _overlaps(
    triples: list[Array], num_nodes: int, rows: Array, columns: Array, num_relations: int
) -> tuple[sparse.csr_array, Array]:
    """``[rows, columns]`` how many pairs two relations share in reverse; and each one's pairs."""
    source, target, relation = triples
    keys = np.append(source * num_nodes + target, target * num_nodes + source)
    pairs = np.unique(keys, return_inverse=True)[1]
    # A row for each relation, and then one for each relation reversed; a column for each pair.
    entries = np.append(relation, relation + num_relations), pairs
    matrix = sparse.csr_array((np.ones(len(keys)), entries), (2 * num_relations, pairs.max() + 1))
    matrix.data[:] = 1
    return matrix[rows + num_relations] @ matrix[columns].T, np.diff(matrix.indptr)
