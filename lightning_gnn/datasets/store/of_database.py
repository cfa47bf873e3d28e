"""Convert a database with one table in memory at a time, and its edges sorted on disk."""

import copy
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from lightning_gnn._tabular.sources import is_path
from lightning_gnn._tabular.table import Table
from lightning_gnn.datasets.database import DatabaseDataset, urls
from lightning_gnn.datasets.database.holding import EdgeChunks, Holding
from lightning_gnn.datasets.store.spilling import Columns, Files, sort_edges
from lightning_gnn.datasets.tables.options import leaves
from lightning_gnn.graph import CSR, Graph
from lightning_gnn.graph.features import SparseRows


def bytes_of(dataset: DatabaseDataset) -> int:
    """The size of its files. That of a server is not known."""
    paths = [Path(p) for p in leaves(dataset.source) if is_path(p) and not urls.is_url(p)]
    return sum(f.stat().st_size for path in paths for f in (path, *path.rglob("*")) if f.is_file())


class OnDisk(Holding):
    """Keeps all in files of ``folder``, which are mapped. ``advance`` gets shares of 1."""

    def __init__(self, folder: Path, advance: Callable[[float], None]) -> None:
        self.folder, self.advance = folder, advance
        self._tables = 0

    def table(self, table: Table) -> Table:
        self._tables += 1
        path = str(self.folder / f"table-{self._tables}.arrow")
        # A stream, unlike Arrow's file format, lets each chunk have a dictionary of its own.
        rows = pa.table(table.columns, list(map(str, range(len(table.columns)))))
        with pa.OSFile(path, "wb") as file, pa.ipc.new_stream(file, rows.schema) as writer:
            writer.write_table(rows)
        del rows
        table.columns[:] = pa.ipc.open_stream(pa.memory_map(path)).read_all().columns
        pa.default_memory_pool().release_unused()
        return table

    def features(self, blocks: Iterable[Any]) -> SparseRows:
        entries, rows = Files(self.folder, "entries"), Files(self.folder, "rows")
        rows.append({"rowptr": np.zeros(1, np.int64)})
        count = width = 0
        for block in map(sparse.csr_array, blocks):
            rows.append({"rowptr": block.indptr[1:] + np.int64(count)})
            columns = block.indices.astype(np.int32, copy=False) + np.int32(width)
            entries.append({"col": columns, "values": block.data.astype(np.float32, copy=False)})
            count, width = count + block.nnz, width + block.shape[1]
            self.advance(0.5 / self._tables)
        mapped = entries.mapped()
        return SparseRows(CSR(rows.mapped()["rowptr"], mapped["col"], width), mapped["values"])

    def with_edges(self, graph: Graph, chunks: EdgeChunks, count: int) -> Graph:
        if not count:
            return super().with_edges(graph, chunks, count)

        def columns() -> Iterator[Columns]:
            for source, target, relation in chunks():
                ends = {"source": source.astype(np.int32), "target": target.astype(np.int32)}
                yield ends | {"edge_type": np.full(len(source), relation, np.int64)}

        graph = copy.copy(graph)
        sort_edges(graph, columns, count, None, self.folder, lambda share: self.advance(share / 2))
        return graph
