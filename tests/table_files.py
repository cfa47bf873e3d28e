from pathlib import Path

from lightning_gnn.datasets import TablesDataset
from lightning_gnn.graph.features import dense
from lightning_gnn.graph.schema import starts


def write(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def load(edges, nodes=None, **options):
    """The graph of two files with this content."""
    nodes = None if nodes is None else write("nodes.csv", nodes)
    return TablesDataset(write("edges.csv", edges), nodes, **options).load()


def pairs(graph):
    """Each edge by its ends' ids, in the order of the rows, with reverses after their rows."""
    batch, ids = graph.as_batch(), graph.names.ids.to_pylist()
    ends = batch.n_id[batch.edge_index].t().tolist()
    return [(ids[a], ids[b]) for _, (a, b) in sorted(zip(batch.e_id.tolist(), ends, strict=True))]


def values(graph, name, owner=""):
    """A node column as it was typed: numbers with None for a gap, or lists of categories."""
    column, start = next(
        (c, s) for c, s in starts(graph.schema.columns) if (c.name, c.owner) == (name, owner)
    )
    rows = dense(graph.features)[:, start : start + column.width].tolist()
    if column.values:
        return [[value for value, on in zip(column.values, row, strict=True) if on] for row in rows]
    return [None if row[1:] == [1] else row[0] * column.scale + column.mean for row in rows]
