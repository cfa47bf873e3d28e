"""Read tables whose edges do not fit in memory, to the graph that memory would give.

One pass over the edges keeps only the rows that bring something new: an id, a relation or a stage.
The dataset reads those as it reads any table, and so decides the nodes, their order and their
features. All other rows wait on disk as numbers, which that small graph then translates.
"""

import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy import ndarray as Array

from lightning_gnn._tabular import chunks
from lightning_gnn._tabular.memory import Memory
from lightning_gnn._tabular.sources import is_path
from lightning_gnn._tabular.table import Table
from lightning_gnn.datasets.database import DatabaseDataset
from lightning_gnn.datasets.store import of_database
from lightning_gnn.datasets.store.numbering import Numbering
from lightning_gnn.datasets.store.spilling import Columns, Files, Reverses, sort_edges
from lightning_gnn.datasets.tables import attributes, times
from lightning_gnn.datasets.tables.build import describe_counts
from lightning_gnn.datasets.tables.dataset import TablesDataset, announce
from lightning_gnn.datasets.tables.edges import read_edges
from lightning_gnn.datasets.tables.nodes import KEY_SEPARATOR, read_nodes
from lightning_gnn.datasets.tables.options import EdgeOptions, NodeOptions, as_list, leaves
from lightning_gnn.datasets.tables.reader import Reader, short_name
from lightning_gnn.datasets.tables.vocabulary import ENDS
from lightning_gnn.errors import InputError
from lightning_gnn.graph import Graph

# The columns whose few values decide an edge's type, stage and direction.
_OF_KIND = ("relation", "split", "direction", "source type", "target type")


class NeedsMemory(InputError):
    """These tables can only be read whole."""


def bytes_of_edges(dataset: Any) -> int:
    """The size of the files with the edges, or 0 if the data is something else."""
    if type(dataset) is DatabaseDataset:
        return of_database.bytes_of(dataset)
    paths = list(leaves(dataset.edges)) if isinstance(dataset, TablesDataset) else []
    files = (
        file for p in paths if is_path(p) and Path(p).exists() for file in chunks.files_of(Path(p))
    )
    return sum(file.stat().st_size for file in files)


@dataclass(eq=False)
class _Scan:
    """One table of edges after its pass.

    Attributes:
        kept: Its rows that bring something new.
        spilled: For each chunk, the numbers of its rows' ends and kinds, and their own attributes.
        firsts: For the ends and the kind, the row in ``kept`` at which each number first comes.
    """

    kept: Table | None = None
    spilled: list[Files] = field(default_factory=list)
    firsts: dict[str, Array] = field(default_factory=dict)
    rows: int = 0


def load(
    dataset: Any, add_reverse_edges: bool, folder: Path, advance: Callable[[float], None]
) -> Graph:
    """The dataset's graph, with its edges mapped from ``folder``. ``advance`` gets shares of 1."""
    if type(dataset) is DatabaseDataset:
        if add_reverse_edges:
            raise NeedsMemory("add_reverse_edges is set, which a database's keys do not need")
        return dataset._read(None, True, of_database.OnDisk(folder, advance))
    _check_suits(dataset)
    reader, total = dataset._reader(None), bytes_of_edges(dataset)
    spaces = read_nodes(reader, replace(dataset._record(NodeOptions), label=[]))
    is_keyed = isinstance(dataset.edges, Mapping)
    entries = dataset.edges if is_keyed else dict(enumerate(as_list(dataset.edges)))
    scans: dict[Any, list[_Scan]] = {key: [] for key in entries}
    for key, paths in entries.items():
        for path in map(Path, as_list(paths)):
            known = [space.keys for space in spaces.values()]
            stream = chunks.read_chunks(path, reader.formats["edges"], reader.vocabulary, known)
            scanner = _Scanner(dataset, reader, key, list(entries), spaces, path)
            prefix = f"{sum(map(len, scans.values()))}"
            for chunk, size in stream:
                scanner.add(chunk, Files(folder, f"rows-{prefix}-{len(scanner.scan.spilled)}"))
                advance(0.45 * size / total)
            scans[key].append(scanner.finish())
    del spaces, scanner

    small = copy.copy(dataset)
    small.edges = {key: [scan.kept for scan in group] for key, group in scans.items()}
    small.edges = small.edges if is_keyed else [table for (table,) in small.edges.values()]
    sample = small._build(None, labelled=True)
    in_order = [scan for group in scans.values() for scan in group]
    translate = _translation(sample, in_order)

    graph = sample.with_reverse_edges() if add_reverse_edges else sample
    reverses = _reverses(sample, add_reverse_edges)
    graph, rows = copy.copy(graph), sum(scan.rows for scan in in_order)
    counts = sort_edges(
        graph, translate, rows, reverses, folder, lambda share: advance(0.55 * share)
    )

    summary = describe_counts(graph.num_nodes, *counts, directed=not graph.names.undirected)
    graph.decisions = tuple(_with_counts(d, in_order, summary) for d in sample.decisions)
    dataset.notes = announce(graph, dataset.verbose, dataset.notes)
    return graph


def _check_suits(dataset: Any) -> None:
    if type(dataset) is not TablesDataset:
        raise NeedsMemory("only the datasets tables and database are read in chunks")
    for path in leaves(dataset.edges):
        if not is_path(path) or not all(map(chunks.can_be_chunked, chunks.files_of(Path(path)))):
            raise NeedsMemory("only edges in Parquet or plain text files are read in chunks")
    if dataset.edge_features or dataset.edge_label is not None or dataset.graphs is not None:
        raise NeedsMemory("edge features, edge labels and collections are not read in chunks")


class _Scanner:
    """Takes the chunks of one table in turn. The first decides the roles of the columns."""

    def __init__(
        self, dataset: Any, reader: Reader, key: Any, keys: list[Any], spaces: Any, path: Path
    ) -> None:
        self.dataset, self.key, self.keys, self.spaces, self.path = dataset, key, keys, spaces, path
        self.reader = replace(reader, memory=Memory(), decisions=[], tables=[])
        self.scan = _Scan()
        self._first: Table | None = None
        self._numberings = {name: Numbering() for name in (*ENDS, "kind")}
        self._kept: list[Table] = []
        self._places: list[Array] = []
        self._firsts: dict[str, list[Array]] = {name: [] for name in self._numberings}

    def add(self, chunk: Table, files: Files) -> None:
        if not len(chunk):
            return
        if self._first is None:
            self._first = self._with_roles(chunk)
        table = replace(
            chunk, roles={i: r for i, r in self._first.roles.items() if i < len(chunk.columns)}
        )
        columns, new_rows = self._own_attributes(table), {}
        for name, texts in self._texts(table).items():
            columns[name], new_rows[name] = self._numberings[name].add(texts)
        # What has always existed is dated before the earliest time.
        earliest = [columns["edge_time"].argmin()] if "edge_time" in columns else []
        rows = np.unique(np.concatenate([*new_rows.values(), np.array(earliest, int)]))
        for name, positions in new_rows.items():
            self._firsts[name].append(sum(map(len, self._places)) + rows.searchsorted(positions))
        self._kept.append(chunk.select(rows, range(len(chunk.columns))))
        self._places.append(self.scan.rows + rows)
        self.scan.rows += len(chunk)
        files.append(columns)
        self.scan.spilled.append(files)
        # A later chunk reads decimal marks and dates as the earlier ones did.
        decided = self.reader.memory.decided
        self.reader = replace(self.reader, memory=Memory(dict(decided), decided))

    def _with_roles(self, chunk: Table) -> Table:
        table = replace(chunk, headers=list(chunk.headers), columns=list(chunk.columns), roles={})
        edges = {key: [table] if key == self.key else [] for key in self.keys}
        options = replace(self.dataset._record(EdgeOptions), edges=edges)
        read_edges(replace(self.reader, decisions=[], tables=[]), options, self.spaces)
        if table.has("graph_id"):
            raise NeedsMemory("a collection of graphs is not read in chunks")
        if table.free and self.dataset.edge_features is None:
            raise NeedsMemory(
                f"{table.titles(table.free)} of {short_name(table)} would be edge features, which "
                "are not read in chunks (edge_features=[] leaves them out)"
            )
        return replace(table, columns=[])

    def _texts(self, table: Table) -> dict[str, pa.Array]:
        """What tells the nodes at each end apart, and the kinds of edge."""

        def joined(roles: Any) -> pa.Array:
            parts = [self.reader.cells(table, role).text() for role in filter(table.has, roles)]
            parts = [part.fill_null("") for part in parts] or [
                pa.chunked_array([pa.repeat("", len(table))])
            ]
            is_one = len(parts) == 1
            return (
                parts[0] if is_one else pc.binary_join_element_wise(*parts, KEY_SEPARATOR)
            ).combine_chunks()

        return {end: joined((f"{end} type", end)) for end in ENDS} | {"kind": joined(_OF_KIND)}

    def _own_attributes(self, table: Table) -> Columns:
        options, columns = self.dataset._record(times.TimeOptions), {}
        if table.has("weight"):
            columns["edge_weight"] = attributes._weights(self.reader, table)
        unit = options.unit_of(replace(table, name=str(self.path)), self.key, "edges")
        if (
            values := times.read_times(self.reader, table, unit, options.time_resolution)
        ) is not None:
            columns["edge_time"] = values
        return columns

    def finish(self) -> _Scan:
        if not self._kept:
            raise InputError(f"{self.path} has no rows. Check the export.")
        columns = []
        for parts in zip(*(table.columns for table in self._kept), strict=True):
            if len({part.type for part in parts}) > 1:
                parts = tuple(part.cast(pa.string()) for part in parts)
            columns.append(
                pa.chunked_array([c for part in parts for c in part.chunks], parts[0].type)
            )
        name, places = str(self.path), np.concatenate(self._places)
        first = self._kept[0]
        facts = (
            [f"{len(chunks.files_of(self.path)):,} part file(s)"]
            if self.path.is_dir()
            else first.facts
        )
        self.scan.kept = replace(
            first,
            name=name,
            columns=columns,
            facts=facts,
            locate=lambda row: f"{name}, row {places[row] + 1:,}",
        )
        self.scan.firsts = {name: np.concatenate(rows) for name, rows in self._firsts.items()}
        return self.scan


def _translation(sample: Graph, scans: list[_Scan]) -> Callable[[], Iterator[Columns]]:
    """A function that reads all rows from disk, as the sample has read the first of their like."""
    added = sample.edge_attrs.get("edge_reversed")
    slots = np.arange(sample.num_edges) if added is None else np.flatnonzero(~added.numpy())
    slot_of_row = np.empty(len(slots), np.int64)
    slot_of_row[sample.e_id.numpy()[slots]] = slots
    dtypes = {n: v.numpy().dtype for n, v in sample.edge_attrs.items() if n != "edge_reversed"}
    for files in (files for scan in scans for files in scan.spilled if "edge_time" in files.dtypes):
        dtypes["edge_time"] = np.result_type(dtypes["edge_time"], files.dtypes["edge_time"])
    tables, start = [], 0
    for scan in scans:
        first = {name: slot_of_row[start + rows] for name, rows in scan.firsts.items()}
        ends = {"source": sample.csr.col.numpy(), "target": sample.csr.row.numpy()}
        by_kind = {name: sample.edge_attrs[name].numpy()[first["kind"]] for name in dtypes}
        tables.append(({end: nodes[first[end]] for end, nodes in ends.items()}, by_kind))
        start += len(scan.kept or ())

    def read() -> Iterator[Columns]:
        for scan, (nodes, by_kind) in zip(scans, tables, strict=True):
            for files in scan.spilled:
                columns = {name: values.numpy() for name, values in files.mapped().items()}
                values = {
                    n: columns[n] if n in columns else by_kind[n][columns["kind"]] for n in dtypes
                }
                yield {end: nodes[end][columns[end]] for end in ENDS} | {
                    name: values[name].astype(dtype, copy=False) for name, dtype in dtypes.items()
                }

    return read


def _reverses(sample: Graph, add_reverse_edges: bool) -> Reverses | None:
    """As the dataset adds them to undirected edges, or as ``Graph.with_reverse_edges`` does."""
    names = sample.edge_attrs.keys() - {"edge_reversed"}
    if sample.names.undirected:
        return Reverses(tuple(names))
    if not add_reverse_edges:
        return None
    if "edge_type" in names:
        return Reverses(None, len(sample.schema.relations), by_source=True)
    return Reverses(tuple(names & {"edge_time", "edge_split"}), by_source=True)


def _with_counts(decision: Any, scans: list[_Scan], summary: str) -> Any:
    """A line about the sample, with the numbers of all rows."""
    if decision.topic == "direction" and not decision.remedy:
        return replace(decision, text=summary)
    for scan in scans if decision.topic == "table" else ():
        assert scan.kept is not None
        before, after = (
            f"{short_name(scan.kept)}: {n:,} rows" for n in (len(scan.kept), scan.rows)
        )
        if decision.text.startswith(before):
            return replace(decision, text=decision.text.replace(before, after, 1))
    return decision
