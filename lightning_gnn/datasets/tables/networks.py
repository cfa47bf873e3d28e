"""NetworkX graphs, the graph files that NetworkX reads, and SciPy's matrices, as tables."""

import io
import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from scipy import sparse

from lightning_gnn._tabular.decoding import as_utf8, check_archive, read_bytes
from lightning_gnn._tabular.headers import Vocabulary
from lightning_gnn._tabular.sources import existing_file, from_arrow, is_path, to_array
from lightning_gnn._tabular.table import Table
from lightning_gnn.errors import InputError

_FORMATS = {".graphml": "GraphML", ".gexf": "GEXF", ".gml": "GML", ".json": "node-link JSON"}
_FORMATS |= {".net": "Pajek", ".paj": "Pajek"}


class Bundle(NamedTuple):
    """The tables of a source that has both nodes and edges, and whether it says it is directed."""

    nodes: Table | None
    edges: Table
    directed: bool | None = None


def read_network(source: Any, vocabulary: Vocabulary, has_nodes: bool) -> Bundle | None:
    """The tables of the graph that ``source`` is or names, or None if it is something else."""
    if hasattr(source, "is_multigraph"):
        return _tables(source, "the graph", vocabulary)
    if not is_path(source) or Path(source).is_dir():
        return None
    suffix = Path(re.sub(r"\.(gz|bz2|xz|zst)$", "", str(source).lower())).suffix
    if suffix in (".mat", ".npz"):
        return _read_matrix(existing_file(source), vocabulary, has_nodes)
    if suffix not in _FORMATS:
        return None
    path = existing_file(source)
    data = read_bytes(path)
    try:
        network = _parse(_FORMATS[suffix], path, data)
    except InputError:
        raise
    except Exception as error:  # the parsers and NetworkX each have their own classes
        raise InputError(
            f"{path} is not {_FORMATS[suffix]} that can be read ({error!r})."
        ) from error
    return None if network is None else _tables(network, path.name, vocabulary)


def _parse(form: str, path: Path, data: bytes) -> Any:
    """The NetworkX graph, or None for a plain table that has such a suffix."""
    import networkx

    if form == "GraphML":
        return networkx.read_graphml(io.BytesIO(data))
    if form == "GEXF":
        return _named_by_labels(networkx.read_gexf(io.BytesIO(data)), rename=False)
    text = as_utf8(path, data)[0].decode()
    if form == "GML":
        return _named_by_labels(networkx.parse_gml(text, label="id"), rename=True)
    if form == "Pajek":
        lines = [line for line in text.splitlines() if line.strip() and not line.startswith("%")]
        return _parse_pajek(path, lines) if lines and lines[0].startswith("*") else None
    if not re.search(r'"nodes"\s*:\s*\[', text):  # JSON Lines
        return None
    document = json.loads(text)
    network = networkx.node_link_graph(document, edges="links" if "links" in document else "edges")
    if len(network) != len(document["nodes"]):
        raise InputError(
            f"The nodes of {path} repeat an id, or its links name others. Give each node an id, "
            "and use those in the links."
        )
    return network


def _named_by_labels(network: Any, rename: bool) -> Any:
    """In GML and GEXF, labels that all differ are the nodes' names, and not classes."""
    import networkx

    names = networkx.get_node_attributes(network, "label")
    if len(set(map(str, names.values()))) < len(network):
        return network
    for attributes in network.nodes.values():
        del attributes["label"]
    return networkx.relabel_nodes(network, names) if rename else network


def _parse_pajek(path: Path, lines: list[str]) -> Any:
    """NetworkX needs a line for each vertex, and loses edges if there are several sections."""
    import networkx

    headings = {i: line.split()[0].lower() for i, line in enumerate(lines) if line[0] == "*"}
    start = next(i for i, heading in headings.items() if heading == "*vertices")
    ends = [*list(headings)[1:], len(lines)]
    sections = [
        (i, end) for i, end in zip(headings, ends, strict=True) if i > start and end > i + 1
    ]
    if len(sections) != 1 or headings[sections[0][0]] not in ("*edges", "*arcs", "*matrix"):
        raise InputError(
            f"{path} has the sections {[headings[i] for i, _ in sections]}. Keep one of *Edges, "
            "*Arcs and *Matrix."
        )
    vertices = lines[start + 1 : ends[list(headings).index(start)]]
    if len(vertices) < (count := int(lines[start].split()[1])) <= 100 * len(lines):
        listed = {line.split()[0] for line in vertices}
        vertices += [f"{i} {i}" for i in range(1, count + 1) if str(i) not in listed]
    network = networkx.parse_pajek([f"*vertices {count}", *vertices, *lines[slice(*sections[0])]])
    if len(network) != count:
        raise InputError(f"The vertices of {path} repeat a name, or its edges name others.")
    for attributes in network.nodes.values():  # of the drawing
        for name in ("id", "x", "y", "shape"):
            attributes.pop(name, None)
    return network


def _tables(network: Any, name: str, vocabulary: Vocabulary) -> Bundle:
    def table(item: str, ids: dict[str, Iterable], attributes: Iterable[Mapping]) -> Table:
        defaults = network.graph.get(f"{item}_default", {})
        rows = [{**defaults, **row} for row in attributes]
        keys = dict.fromkeys(key for row in rows for key in row)
        columns = [pa.array(map(str, nodes), pa.string()) for nodes in ids.values()]
        columns += [to_array([row.get(key) for row in rows]) for key in keys]
        arrow = pa.table(columns, [*ids, *map(str, keys)])
        return from_arrow(f"the {item}s of {name}", arrow, vocabulary)

    edges = list(network.edges(data=True))
    sources, targets, attributes = ([edge[i] for edge in edges] for i in range(3))
    return Bundle(
        table("node", {"~id": network}, network.nodes.values()),
        table("edge", {"~from": sources, "~to": targets}, attributes),
        network.is_directed(),
    )


def _read_matrix(path: Path, vocabulary: Vocabulary, has_nodes: bool) -> Bundle:
    """An entry is an edge from its row to its column. Ids count from 0."""
    import scipy.io

    try:
        check_archive(path)
        contents = {"": sparse.load_npz(path)} if path.suffix == ".npz" else scipy.io.loadmat(path)
        square = {
            name: matrix
            for name, matrix in contents.items()
            if sparse.issparse(matrix) and matrix.shape[0] == matrix.shape[1]
        }
        (matrix,) = square.values()
        if hasattr(matrix, "check_format"):
            matrix.check_format()
        coo = sparse.coo_array(matrix)
    except InputError:
        raise
    except Exception as error:  # each kind of damage raises something else
        raise InputError(
            f"{path} does not hold one square sparse matrix ({error}). Save the adjacency matrix "
            "alone, with scipy.sparse.save_npz."
        ) from error
    coo.eliminate_zeros()
    columns = {"~from": coo.row, "~to": coo.col, "weight": coo.data.astype(np.float64)}
    edges = from_arrow(str(path), pa.table(columns), vocabulary)
    if unread := [name for name in contents if name not in square and not name.startswith("__")]:
        edges.facts.append(f"{', '.join(unread)} not read")
    nodes = from_arrow(
        f"the rows of {path.name}", pa.table({"~id": np.arange(coo.shape[0])}), vocabulary
    )
    return Bundle(None if has_nodes else nodes, edges, directed=bool((coo != coo.T).nnz))
