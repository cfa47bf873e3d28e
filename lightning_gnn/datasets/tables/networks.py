"""NetworkX graphs and GraphML files, as a node table and an edge table."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa

from lightning_gnn._tabular.headers import Vocabulary
from lightning_gnn._tabular.sources import existing_file, from_arrow, is_path, to_array
from lightning_gnn._tabular.table import Table
from lightning_gnn.errors import InputError


def as_network(source: Any) -> Any:
    """The NetworkX graph that ``source`` is or names, or None."""
    if is_path(source) and str(source).lower().endswith((".graphml", ".graphml.gz")):
        import networkx

        path = existing_file(source)
        try:
            return networkx.read_graphml(path)
        except Exception as error:  # the XML parser and NetworkX each have their own classes
            raise InputError(f"{path} is not GraphML that can be read ({error!r}).") from error
    return source if hasattr(source, "is_multigraph") else None


def network_tables(network: Any, source: Any, vocabulary: Vocabulary) -> tuple[Table, Table]:
    """The node table and the edge table of the network that came from ``source``."""
    name = Path(source).name if is_path(source) else "the graph"

    def table(item: str, ids: dict[str, Iterable], attributes: Iterable[Mapping]) -> Table:
        rows = [{**network.graph.get(f"{item}_default", {}), **row} for row in attributes]
        keys = dict.fromkeys(key for row in rows for key in row)
        columns = [pa.array(map(str, nodes), pa.string()) for nodes in ids.values()]
        columns += [to_array([row.get(key) for row in rows]) for key in keys]
        arrow = pa.table(columns, [*ids, *map(str, keys)])
        return from_arrow(f"the {item}s of {name}", arrow, vocabulary)

    edges = list(network.edges(data=True))
    sources, targets, attributes = ([edge[i] for edge in edges] for i in range(3))
    return (
        table("node", {"~id": network}, network.nodes.values()),
        table("edge", {"~from": sources, "~to": targets}, attributes),
    )
