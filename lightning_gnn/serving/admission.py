"""Turn the user's new rows into additions to a graph: find their ends, and fill in attributes."""

import json
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from numpy import ndarray as Array
from torch import Tensor

from lightning_gnn.datasets.tables.new_rows import MAX_SIZE, NewEdges, NewNodes, RowReader
from lightning_gnn.datasets.tables.nodes import KEY_SEPARATOR, id_in_key
from lightning_gnn.datasets.tables.vocabulary import ENDS
from lightning_gnn.errors import InputError, suggest, warn
from lightning_gnn.graph import Column, Graph, GraphSpec, Schema, timeline, timescale
from lightning_gnn.graph.cache import memoized
from lightning_gnn.graph.features import dense, take
from lightning_gnn.graph.id_index import IdIndex
from lightning_gnn.graph.label_rows import IS_ENTITY
from lightning_gnn.graph.reverse import survey
from lightning_gnn.graph.schema import starts
from lightning_gnn.graph.unseen import UNSEEN
from lightning_gnn.serving.additions import Additions, Mirroring
from lightning_gnn.serving.extending import blank
from lightning_gnn.tasks.link.relations import matching, names_of

_OF_MESSAGES = ("edge_type", "edge_weight", "edge_time", "edge_attr")


def mirroring_of(graph: Graph, add_reverse_edges: bool) -> Mirroring:
    """How the dataset, or the data's option, added reverse edges to this graph."""
    present = graph.edge_attrs.keys()
    if graph.names.undirected:
        return Mirroring("missing", tuple(name for name in _OF_MESSAGES if name in present))
    if add_reverse_edges and "edge_type" in present:
        return Mirroring("relations")
    return (
        Mirroring("missing", (*present & {"edge_time"},))
        if add_reverse_edges
        else Mirroring("none")
    )


@memoized
def is_symmetric(graph: Graph) -> bool:
    """Whether each edge has a reverse of its own relation."""
    types = [graph.edge_attrs[name].numpy() for name in graph.edge_attrs.keys() & {"edge_type"}]
    ends = graph.csr.col.numpy(), graph.csr.row.numpy()
    return graph.names.undirected or not survey(*ends, graph.num_nodes, types)[0].any()


@memoized
def relation_types(graph: Graph) -> Array:
    """``[kinds, 3]`` the distinct source types, relations and target types of the user's edges."""
    added = graph.edge_attrs.get("edge_reversed")
    slots = torch.arange(graph.num_edges) if added is None else (~added).nonzero()[:, 0]
    types = graph.node_attrs.get("node_type", torch.zeros_like(graph.n_id)).long()
    relations = graph.edge_attrs.get("edge_type", torch.zeros_like(graph.e_id)).long()
    columns = types[graph.csr.col[slots]], relations[slots], types[graph.csr.row[slots]]
    shape = [int(values.max()) + 1 if len(values) else 1 for values in (types, relations, types)]
    keys = np.unique(np.ravel_multi_index([column.numpy() for column in columns], shape))
    return np.stack(np.unravel_index(keys if len(keys) else [0], shape), 1)


class Admission:
    """Reads new rows for one model.

    Args:
        dataset: The dataset whose options say how the rows are read, if there is one.
        spec: The model's.
        graph: The data in the model's order and scale.
        reads_attributes: Whether the encoder may read attributes such as ``pos``.
    """

    def __init__(self, dataset: Any, spec: GraphSpec, graph: Graph, reads_attributes: bool) -> None:
        self.spec = spec
        self.schema = _with_columns(graph)
        self.is_collection = graph.graph_ptr is not None
        self.reader = RowReader(dataset, self.schema, self.is_collection)
        self.required = json.loads(graph.spec.attributes or "{}") if reads_attributes else {}
        owners = {column.owner for column in self.schema.columns if column.kind != "type"}
        self.is_featureless = np.array([t not in owners for t in self.schema.node_types or [""]])

    def admit(self, earlier: Additions, nodes: Any, edges: Any) -> Additions:
        """The ``earlier`` additions, followed by these rows. Nothing is changed."""
        additions = earlier
        for part in self.reader.nodes(nodes) if nodes is not None else ():
            self._refuse_known(additions, part)
            additions += self._nodes(additions, part)
        for rows in self.reader.edges(edges) if edges is not None else ():
            additions = self._with_edges(additions, rows)
        return _by_graph(earlier, additions) if self.is_collection else additions

    def _refuse_known(self, additions: Additions, part: NewNodes) -> None:
        rows, nodes = additions.matches(part.keys)
        if len(repeated := rows[additions.types_of(nodes) == part.types[rows]]):
            raise InputError(
                f"{part.table.locate(int(repeated[0]))}: the node "
                f"{id_in_key(part.keys[int(repeated[0])].as_py())!r} is in the graph already. List "
                "only new nodes; to change one, load the Predictor with the changed data."
            )

    def _nodes(self, earlier: Additions, part: NewNodes) -> Additions:
        graph, count, types = earlier.graph, len(part.keys), torch.from_numpy(part.types)
        attributes = {name: blank(name, like, count) for name, like in graph.node_attrs.items()}
        attributes |= self._named_attributes(graph.node_attrs, part.table, count)
        if "node_type" in attributes:
            attributes["node_type"] = types.to(attributes["node_type"].dtype)
        if IS_ENTITY in attributes:
            old_types = graph.node_attrs.get("node_type", torch.zeros_like(graph.n_id))
            attributes[IS_ENTITY] = torch.isin(types, old_types[graph.node_attrs[IS_ENTITY]][:1])
        if "node_time" in attributes:
            attributes["node_time"] = _node_times(earlier, part)
        if graph.embedding_rows is not None:
            attributes |= self._embedding_rows(part)
        ids = part.keys.cast(pa.large_string())
        none = Additions.none(graph, earlier.mirroring)
        return replace(none, ids=ids, x=part.x, node_attrs=attributes)

    def _named_attributes(
        self, like: dict[str, Tensor], table: Any, count: int
    ) -> dict[str, Tensor]:
        """Further attributes, which a user's network may read, from the columns of their names."""
        attributes = {}
        for name in (like.keys() & self.required) - {"node_type", "node_time", *_OF_MESSAGES}:
            cells = table.columns[table.require("An attribute of the graph", name)].to_pylist()
            try:
                values = torch.tensor(cells, dtype=like[name].dtype)
                attributes[name] = values.view(count, *like[name].shape[1:])
            except (TypeError, ValueError, RuntimeError) as error:
                shape = list(like[name].shape[1:])
                raise InputError(f"{name!r} of {table.name} must hold numbers: {shape}.") from error
        return attributes

    def _embedding_rows(self, part: NewNodes) -> dict[str, Tensor]:
        """The model may have learned an embedding for a node that this graph lacks."""
        is_featureless, rows = self.is_featureless[part.types], np.full(len(part.keys), -1)
        if self.spec.featureless != "embeddings":
            return {"embedding_row": torch.from_numpy(is_featureless - 1)}
        if self.spec.embedded_ids:
            keys = part.keys.to_pylist()
            if names := self.schema.node_types:
                keys = [f"{names[code]}\t{key}" for code, key in zip(part.types, keys, strict=True)]
            positions, trained_rows = self._embedded.matches(pa.array(keys))
            rows[positions] = trained_rows
        is_unseen = torch.from_numpy(is_featureless & (rows < 0))
        return {"embedding_row": torch.from_numpy(rows), UNSEEN: is_unseen}

    @cached_property
    def _embedded(self) -> IdIndex:
        return IdIndex(pa.array(json.loads(self.spec.embedded_ids)))

    def _with_edges(self, additions: Additions, edges: NewEdges) -> Additions:
        graph, count = additions.graph, len(edges.table)
        kinds = relation_types(graph)
        fits = self._stated_kinds(graph, edges, kinds)
        ends = _ends_by_kind(additions, edges, kinds)
        for side, keys in enumerate(edges.keys):
            # As in the dataset, the nodes of a type without features are those that edges name.
            if (is_new := ~((ends[side] >= 0) & fits).any(1)).any():
                additions += self._implied(additions, edges, keys, is_new, fits, kinds[:, 2 * side])
                ends = _ends_by_kind(additions, edges, kinds)
        fits &= (ends >= 0).all(0)
        if (unclear := fits.sum(1) != 1).any():
            raise InputError(
                f"{edges.table.locate(int(unclear.argmax()))} fits "
                f"{'several' if fits[unclear.argmax()].any() else 'none'} of the graph's relations "
                "and node types. Give the edges as {relation: table}, or with a column relation."
            )
        chosen = fits.argmax(1)
        pairs = ends[:, np.arange(count), chosen]
        attributes = self._edge_attributes(graph, edges, kinds[chosen, 1])
        one_way = (
            additions.mirroring.kind == "none"
            and survey(pairs[0], pairs[1], additions.num_nodes)[0].any()
        )
        if one_way and graph.num_edges and is_symmetric(graph):
            warn(
                "Each edge of the graph is there in both directions, and a new one is not. "
                "Messages flow from source to target, so list its reverse too."
            )
        none = Additions.none(graph, additions.mirroring)
        return additions + replace(none, ends=pairs, edge_attrs=attributes)

    def _stated_kinds(self, graph: Graph, edges: NewEdges, kinds: Array) -> Array:
        """``[rows, kinds]`` whether the relation and types that a row states allow a kind."""
        fits = np.ones((len(edges.table), len(kinds)), bool)
        if edges.relations is not None:
            names = dict(enumerate(names_of(graph)))
            codes = {name: matching(name, names) for name in set(edges.relations)}
            if unknown := [name for name in codes if not np.isin(codes[name], kinds[:, 1]).any()]:
                raise InputError(
                    f"The relation {unknown[0]!r} of {edges.table.name} is not in the graph."
                    f"{suggest(unknown[0], names.values())} Correct it, or train a new model."
                )
            allowed = {name: np.isin(kinds[:, 1], codes[name]) for name in codes}
            fits &= np.array([allowed[name] for name in edges.relations])
        for stated, types in zip(edges.types, kinds.T[::2], strict=True):
            if stated is not None and self.schema.node_types:
                fits &= np.array(stated)[:, None] == np.array(self.schema.node_types)[types]
        return fits

    def _implied(
        self,
        earlier: Additions,
        edges: NewEdges,
        keys: pa.Array,
        new: Array,
        fits: Array,
        of: Array,
    ) -> Additions:
        """The nodes that only some edges name. ``of`` is the type at their end of each kind."""
        types = of[fits.argmax(1)]
        is_clear = fits.any(1) & ~(fits & (of != types[:, None])).any(1)
        if (bad := new & ~(is_clear & self.is_featureless[types])).any():
            row, end = int(bad.argmax()), ENDS[keys is edges.keys[1]]
            raise InputError(
                f"{edges.table.locate(row)}: the {end} {id_in_key(keys[row].as_py())!r} is no node "
                "that can stand there. Correct it, or give that node in nodes."
            )
        distinct = dict.fromkeys(zip(keys.filter(new).to_pylist(), types[new], strict=True))
        ids, codes = zip(*distinct, strict=True)
        x = None
        if self.schema.columns:
            x = torch.zeros(len(ids), earlier.graph.spec.num_features)
            markers = {c.owner: at for c, at in starts(self.schema.columns) if c.kind == "type"}
            x[range(len(ids)), [markers[self.schema.node_types[code]] for code in codes]] = 1
        return self._nodes(earlier, NewNodes(edges.table, pa.array(ids), np.array(codes), x, None))

    def _edge_attributes(
        self, graph: Graph, edges: NewEdges, relations: Array
    ) -> dict[str, Tensor]:
        table, count, like = edges.table, len(relations), graph.edge_attrs
        given: dict[str, Any] = {"edge_type": relations} if "edge_type" in like else {}
        if "edge_weight" in like and graph.spec.num_relations > 1:
            given["edge_weight"] = np.ones(count)  # as in a relation's file without that column
        given |= edges.attributes
        for name in ("edge_weight", "edge_time"):
            if (name in given) != (name in like):
                role = name.removeprefix("edge_")
                problem = (
                    "have no such column. Add it" if name in like else "have one. Leave it out"
                )
                raise InputError(
                    f"The graph's edges have {'a' if name in like else 'no'} {role}, and "
                    f"{table.name} {problem}."
                )
        if np.abs(given.get("edge_weight", 0)).max() > MAX_SIZE * graph.cached(
            "weight", lambda: _largest_weight(graph)
        ):
            raise InputError(f"{table.name} have a weight far beyond the graph's. Correct it.")
        if "edge_time" in given:
            _check_times(graph, table.name, given["edge_time"])
        if (
            "edge_weight" in given
            and given["edge_weight"].min() < 0 <= -graph.spec.negative_weights
        ):
            raise InputError(f"{table.name} have a negative weight, unlike the graph. Correct it.")
        attributes = {name: blank(name, values, count) for name, values in like.items()}
        attributes |= self._named_attributes(like, table, count)
        for name, values in given.items():
            values = dense(values) if not isinstance(values, np.ndarray) else torch.tensor(values)
            dtype = values.dtype if name == "edge_time" else like[name].dtype
            attributes[name] = values.to(dtype).view(count, *like[name].shape[1:])
        return attributes


def _ends_by_kind(additions: Additions, edges: NewEdges, kinds: Array) -> Array:
    """``[2, rows, kinds]`` the nodes that each row would join as each kind of edge, or -1."""
    cells, nodes = additions.matches(pa.concat_arrays(edges.keys))
    sides, rows = np.divmod(cells, len(edges.table))
    matches, columns = np.nonzero(additions.types_of(nodes)[:, None] == kinds.T[2 * sides])
    ends = np.full((2, len(edges.table), len(kinds)), -1)
    ends[sides[matches], rows[matches], columns] = nodes[matches]
    return ends


def _with_columns(graph: Graph) -> Schema:
    """The graph's schema, in which features without names are the vectors x and edge_attr."""
    schema, spec = graph.schema, graph.spec
    if spec.num_features and not schema.columns:
        schema = replace(schema, columns=(Column("x", "vector", size=spec.num_features),))
    if spec.num_edge_features and not schema.edge_columns:
        column = Column("edge_attr", "vector", size=spec.num_edge_features)
        schema = replace(schema, edge_columns=(column,))
    return schema


def _largest_weight(graph: Graph) -> float:
    weights = graph.edge_attrs.get("edge_weight", torch.ones(0))
    return max(1.0, float(weights.abs().max())) if len(weights) else 1.0


def _check_times(graph: Graph, name: str, times: Array) -> None:
    def sample() -> Array:
        known = np.concatenate(list(timeline.named_times(graph).values()))
        return known[:: len(known) // 1000 + 1]

    columns = {f"the times of {name}": times, "the graph's times": graph.cached("sample", sample)}
    timescale.report(timescale.unit_conflict(columns))


def _node_times(earlier: Additions, part: NewNodes) -> Tensor:
    """Without times, the nodes must be of types that have always existed."""
    graph = earlier.graph
    if part.times is not None:
        _check_times(graph, part.table.name, part.times)
        return torch.tensor(part.times)
    times = graph.node_attrs["node_time"]
    of_these_types = times.numpy()[
        np.isin(earlier.types_of(np.arange(graph.num_nodes)), part.types)
    ]
    if (of_these_types != times.min().item()).any():
        raise InputError("The graph's nodes have times, and the new ones none. Add that column.")
    return times.min().repeat(len(part.keys))


def _by_graph(earlier: Additions, additions: Additions) -> Additions:
    """In a collection, the nodes of a new graph follow each other, and lose its id from theirs."""
    graph, first = earlier.graph, len(earlier.ids)
    parts = pc.split_pattern(additions.ids[first:], KEY_SEPARATOR, max_splits=1)
    graphs = pc.list_element(parts, 0).dictionary_encode()
    names, codes = graphs.dictionary.to_pylist(), graphs.indices.to_numpy()
    known = {*(graph.names.graphs or map(str, range(graph.num_graphs))), *dict(earlier.graphs)}
    if repeated := known.intersection(names):
        raise InputError(
            f"The graph {min(repeated)!r} is there already. Give the new one a new id."
        )
    order = torch.from_numpy(np.append(np.arange(first), first + codes.argsort(kind="stable")))
    ids = pa.concat_arrays([earlier.ids, pc.list_element(parts, 1)]).take(order.numpy())
    x = None if additions.x is None else take(additions.x, order)
    return replace(
        additions,
        ids=ids,
        x=x,
        node_attrs={name: values[order] for name, values in additions.node_attrs.items()},
        ends=graph.num_nodes + order.argsort().numpy()[additions.ends - graph.num_nodes],
        graphs=(*earlier.graphs, *zip(names, np.bincount(codes).tolist(), strict=True)),
    )
