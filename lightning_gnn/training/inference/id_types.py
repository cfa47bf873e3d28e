"""Ids are text within a graph, and become integers again in predictions."""

from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from lightning_gnn.graph import Graph
from lightning_gnn.graph.id_index import are_integers, has_integer_id
from lightning_gnn.graph.label_rows import entities
from lightning_gnn.tasks import LinkTask, NodeTask, Task


def integer_columns(task: Task, graph: Graph) -> frozenset[str]:
    """Those of ``id``, ``source``, ``target`` and ``graph`` that can hold only integers."""

    def find() -> frozenset[str]:
        is_integer, names = has_integer_id(graph), graph.names
        graphs = bool(names.graphs) and not names.digits_are_text and are_integers(names.graphs)
        sources: Any = slice(None)
        targets: Any = slice(None)
        is_mixed = is_integer.any() and not is_integer.all()  # else no edge needs to be read
        if is_mixed and isinstance(task, LinkTask):
            links = task.links_of(graph).listed
            sources, targets = links.source, links.target
        elif is_mixed and not isinstance(task, NodeTask):
            added = graph.edge_attrs.get("edge_reversed")
            given = slice(None) if added is None else ~added.numpy()
            sources, targets = graph.csr.col.numpy()[given], graph.csr.row.numpy()[given]
        nodes = entities(graph)
        ids = is_integer if nodes is None else is_integer[nodes.numpy()]
        verdicts = {
            "id": graphs if task.of_graphs(graph) else ids.all(),
            "source": is_integer[sources].all(),
            "target": is_integer[targets].all(),
            "graph": graphs,
        }
        return frozenset(name for name, verdict in verdicts.items() if verdict)

    if graph.names.ids is None and not graph.names.graphs:  # indices stand in for ids
        return frozenset(("id", "source", "target"))
    return graph.cached(("integer_columns", type(task)), find)


def with_integers(table: pa.Table, names: Iterable[str]) -> pa.Table:
    """The table in which these columns of text are integers, unless some cell is none."""
    for name in set(names).intersection(table.column_names):
        column = table[name]
        if column.type in (pa.string(), pa.large_string()) and are_integers(column):
            table = table.set_column(table.column_names.index(name), name, column.cast(pa.int64()))
    return table
