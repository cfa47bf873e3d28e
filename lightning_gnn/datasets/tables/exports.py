"""Exports that hold both nodes and edges: Neo4j's single CSV file, and OGB's raw folder."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from lightning_gnn._tabular.decoding import read_bytes
from lightning_gnn._tabular.headers import Vocabulary
from lightning_gnn._tabular.sources import existing_file, from_arrow, is_path
from lightning_gnn._tabular.table import Table
from lightning_gnn.datasets.tables.networks import Bundle
from lightning_gnn.errors import InputError

# The columns of APOC's export, in Gremlin's words.
_APOC = {"_id": "~id", "_labels": "~label", "_start": "~from", "_end": "~to", "_type": "~label"}


def split_apoc(table: Table) -> Bundle | None:
    """The nodes' rows fill the columns before ``_start``, and the edges' rows the others."""
    names = [header.raw for header in table.headers]
    if not {"_id", "_start", "_end"} <= set(names):
        return None
    for index, header in enumerate(table.headers):
        table.headers[index] = header._replace(normalized=_APOC.get(header.raw, header.normalized))
    if "_labels" in names:
        labels = table.columns[names.index("_labels")].cast(pa.string())
        table.columns[names.index("_labels")] = pc.utf8_ltrim(labels, ":")
    first = names.index("_start")
    is_edge = np.asarray(pc.not_equal(table.columns[first].cast(pa.string()), "").fill_null(False))
    if is_edge.all() or not is_edge.any():
        raise InputError(f"{table.name} has only nodes or only relationships. Export both.")
    return Bundle(
        table.select(np.flatnonzero(~is_edge), range(first)),
        table.select(np.flatnonzero(is_edge), range(first, len(names))),
    )


def read_ogb(source: Any, split: Any, vocabulary: Vocabulary) -> Bundle | None:
    """The tables of a folder such as ``ogbn_arxiv``, or None if ``source`` is something else.

    ``split`` is the option that chooses among several folders under ``split``.
    """
    folders = [Path(source), Path(source, "raw")] if is_path(source) else []
    raw = next((folder for folder in folders if _file(folder, "edge")), None)
    if raw is None or not (_file(raw, "num-node-list") or _file(raw, "node-label")):
        return None
    counts = _numbers(raw, "num-node-list")
    if counts is not None and len(counts) > 1:
        raise InputError(
            f"{source} holds {len(counts):,} graphs. Read it with the dataset ogb of the package "
            "lightning-gnn-molecules."
        )
    x, y, edges = (_numbers(raw, name) for name in ("node-feat", "node-label", "edge"))
    assert edges is not None
    size = len(y) if y is not None else int(counts.item())  # type: ignore[union-attr]
    node_columns = {"~id": np.arange(size)} | _column("features", x, as_vectors=True)
    if y is not None:
        are_whole = not (np.nan_to_num(y) % 1).any()
        node_columns |= _column("class" if are_whole else "label", y)
    node_columns |= _split_column(raw.parent / "split", split, size)
    edge_columns = {"~from": edges[:, 0], "~to": edges[:, -1]}
    edge_columns |= _column("features", _numbers(raw, "edge-feat"), as_vectors=True)
    try:
        tables = pa.table(node_columns), pa.table(edge_columns)
    except pa.ArrowInvalid as error:
        raise InputError(f"The files in {raw} do not fit together ({error}).") from error
    nodes, edge_table = (
        from_arrow(f"the {item} of {raw.parent.name}", table, vocabulary)
        for item, table in zip(("nodes", "edges"), tables, strict=True)
    )
    if unread := sorted(path.name for path in raw.glob("*_*.csv*")):  # such as node_year
        nodes.facts.append(f"{', '.join(unread)} not read")
    return Bundle(nodes, edge_table)


def _file(folder: Path, name: str) -> Path | None:
    return next((p for end in (".csv.gz", ".csv") if (p := folder / (name + end)).is_file()), None)


def _numbers(folder: Path, name: str) -> np.ndarray | None:
    """``[rows, columns]``, with NaN for an empty cell; or None without such a file."""
    if (path := _file(folder, name)) is None:
        return None
    try:
        table = csv.read_csv(
            pa.BufferReader(read_bytes(existing_file(path))),
            csv.ReadOptions(autogenerate_column_names=True),
            csv.ParseOptions(ignore_empty_lines=False),
        )
        return np.column_stack([column.cast(pa.float64()).to_numpy() for column in table.columns])
    except pa.ArrowException as error:
        raise InputError(f"{path} cannot be read as numbers ({error}). Copy it again.") from error


def _column(name: str, matrix: np.ndarray | None, as_vectors: bool = False) -> dict[str, Any]:
    if matrix is None:
        return {}
    if matrix.shape[1] == 1 and not as_vectors:
        return {name: matrix[:, 0]}
    return {name: pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1])}


def _split_column(folder: Path, chosen: Any, size: int) -> dict[str, Any]:
    names = sorted(path.name for path in folder.glob("*") if _file(path, "train"))
    if not names:
        return {}
    if chosen not in names and (chosen is not None or len(names) > 1):
        raise InputError(f"{folder} has the splits {names}. Set split to one of them.")
    stages = np.full(size, "", object)
    for stage in ("train", "valid", "test"):
        listed = _numbers(folder / (chosen or names[0]), stage)
        rows = np.empty(0, int) if listed is None else listed.ravel().astype(int)
        if ((rows < 0) | (rows >= size)).any() or (stages[rows] != "").any():
            raise InputError(
                f"The {stage} nodes in {folder} are not in the graph, or not only there."
            )
        stages[rows] = stage
    return {chosen or "split": pa.array(stages, pa.string())}
