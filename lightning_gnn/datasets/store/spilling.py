"""Sort more edges than memory holds into a graph's arrays, through files."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray as Array

from lightning_gnn.graph import CSR, Block, Graph
from lightning_gnn.graph.block import COUNT, LOOP_COUNT, LOOP_WEIGHT, WEIGHT
from lightning_gnn.graph.ids import mix
from lightning_gnn.graph.kernels import counting_sort
from lightning_gnn.graph.reverse import survey
from lightning_gnn.graph.validate import shared

# How many edges are sorted at once. Only a node with more incoming edges makes a bucket larger.
BUCKET_EDGES = 1 << 22
Columns = dict[str, Array]
"""``source`` and ``target`` as int32, and the edges' attributes."""


class Reverses(NamedTuple):
    """Which reverse edges are added, and how, so that they equal those that are added in memory.

    Attributes:
        keys: The attributes in which a reverse that is there must agree. None adds all.
        type_offset: What a reverse adds to ``edge_type``.
        by_source: Whether a node's added edges are ordered by their sources, or by their rows.
    """

    keys: tuple[str, ...] | None
    type_offset: int = 0
    by_source: bool = False


class Counts(NamedTuple):
    """Of the rows: all, those that repeat another, the self-loops, and those that get a reverse."""

    rows: int
    repeats: int
    loops: int
    reverses: int


class Files:
    """Columns on disk, to which rows are appended."""

    def __init__(self, folder: Path, name: str) -> None:
        self.prefix = folder / name
        self.dtypes: dict[str, np.dtype] = {}

    def append(self, columns: Columns) -> None:
        for name, values in columns.items():
            with open(f"{self.prefix}.{name}", "ab") as file:
                file.write(np.ascontiguousarray(values, self.dtypes.setdefault(name, values.dtype)))  # type: ignore[arg-type]

    def pop(self) -> Columns:
        """Read all rows, and delete the files."""
        columns = {n: np.fromfile(f"{self.prefix}.{n}", dtype) for n, dtype in self.dtypes.items()}
        for name in columns:
            Path(f"{self.prefix}.{name}").unlink()
        return columns

    def mapped(self) -> dict[str, torch.Tensor]:
        """All rows, without reading them."""
        return {n: shared(np.memmap(f"{self.prefix}.{n}", t, "r")) for n, t in self.dtypes.items()}


def _distribute(buckets: list[Files], keys: Array, columns: Columns) -> None:
    """Append each row to the bucket of its key, in the rows' order."""
    pointers, order = counting_sort(keys.astype(np.int32), len(buckets))
    ordered = {name: values.take(order) for name, values in columns.items()}
    for bucket, start, end in zip(buckets, pointers, pointers[1:], strict=False):
        if end > start:
            bucket.append({name: values[start:end] for name, values in ordered.items()})


def sort_edges(
    graph: Graph,
    chunks: Callable[[], Iterator[Columns]],
    num_rows: int,
    reverses: Reverses | None,
    folder: Path,
    advance: Callable[[float], None],
) -> Counts:
    """Give ``graph`` the edges of these chunks, in arrays that are mapped from ``folder``.

    ``advance`` is told each share of the work that is done.
    """
    size = graph.num_nodes
    lacks_reverse, repeats = _survey(chunks, num_rows, size, reverses, folder, advance)
    degrees, loops = np.zeros(size, np.int64), 0
    for start, columns in _numbered(chunks()):
        is_mirrored = lacks_reverse[start : start + len(columns["source"])]
        np.add.at(degrees, columns["target"], 1)
        np.add.at(degrees, columns["source"][is_mirrored], 1)
        loops += int((columns["source"] == columns["target"]).sum())
    rowptr = np.append(0, degrees.cumsum())
    bounds = np.unique([*rowptr.searchsorted(np.arange(0, rowptr[-1], BUCKET_EDGES)), size])
    buckets = [Files(folder, f"targets-{i}") for i in range(len(bounds) - 1)]
    bucket_of = np.arange(len(buckets), dtype=np.int16).repeat(np.diff(bounds))
    num_reverses = int(rowptr[-1]) - num_rows
    marks_reverses = num_reverses > 0 or bool(reverses and reverses.by_source)

    for is_reversed in (False, True)[: 1 + (num_reverses > 0)]:  # added edges follow all rows
        for start, columns in _numbered(chunks()):
            count = len(columns["source"])
            columns["e_id"] = np.arange(start, start + count)
            if marks_reverses:
                columns["edge_reversed"] = np.full(count, is_reversed)
            if is_reversed:
                columns = _mirrored(columns, lacks_reverse[start : start + count], reverses)
            _distribute(buckets, bucket_of[columns["target"]], columns)
            advance(0.3 * len(columns["source"]) / rowptr[-1])

    out, totals = Files(folder, "sorted"), np.zeros((size, 4), np.float32)
    is_weighted = False
    for bucket, first, last in zip(buckets, bounds, bounds[1:], strict=False):
        if columns := bucket.pop():
            columns = _by_target(columns, first, last, bool(reverses and reverses.by_source))
            totals[first:last] = _totals(columns, first, last)
            is_weighted |= bool((columns.get("edge_weight", np.ones(1)) != 1).any())
            advance(0.3 * len(columns.pop("target")) / rowptr[-1])
            out.append(columns)

    graph.edge_attrs = out.mapped()
    graph.csr = CSR._trusted(torch.from_numpy(rowptr), graph.edge_attrs.pop("source"), size)
    graph.e_id = graph.edge_attrs.pop("e_id")
    weight = graph.edge_attrs["edge_weight"] if is_weighted else None
    graph.remember(block=Block(graph.csr, torch.from_numpy(totals), weight))
    return Counts(num_rows, repeats, loops, num_reverses)


def _numbered(chunks: Iterator[Columns]) -> Iterator[tuple[int, Columns]]:
    start = 0
    for columns in chunks:
        yield start, dict(columns)
        start += len(columns["source"])


def _survey(
    chunks: Callable[[], Iterator[Columns]],
    num_rows: int,
    size: int,
    reverses: Reverses | None,
    folder: Path,
    advance: Callable[[float], None],
) -> tuple[Array, int]:
    """A mask of the rows that get a reverse, and the number of repeated rows.

    All rows between two nodes meet in one bucket.
    """
    lacks_reverse = np.memmap(folder / "lacks-reverse", bool, "w+", shape=num_rows)
    buckets = [Files(folder, f"pairs-{i}") for i in range(math.ceil(num_rows / BUCKET_EDGES))]
    for start, columns in _numbered(chunks()):
        source, target = columns["source"], columns["target"]
        pairs = np.minimum(source, target).astype(np.uint64) << np.uint64(32)
        pairs |= np.maximum(source, target).astype(np.uint64)
        keys = (mix(pairs) >> np.uint64(32)).astype(np.uint32) % np.uint32(len(buckets))
        _distribute(buckets, keys, columns | {"row": np.arange(start, start + len(source))})
        advance(0.2 * len(source) / num_rows)
    repeats = 0
    for columns in filter(None, map(Files.pop, buckets)):
        source, target, rows = (columns.pop(name) for name in ("source", "target", "row"))
        one_way, count = survey(source, target, size, columns.values())
        repeats += count
        if reverses is not None and reverses.keys is None:
            one_way[:] = True
        elif reverses is not None and set(reverses.keys or ()) != columns.keys():
            one_way = survey(source, target, size, map(columns.__getitem__, reverses.keys or ()))[0]
        lacks_reverse[rows] = one_way & (reverses is not None)
        advance(0.2 * len(rows) / num_rows)
    return lacks_reverse, repeats


def _mirrored(columns: Columns, mask: Array, reverses: Reverses | None) -> Columns:
    columns = {name: values[mask] for name, values in columns.items()}
    columns["source"], columns["target"] = columns["target"], columns["source"]
    if reverses and reverses.type_offset:
        columns["edge_type"] += reverses.type_offset
    return columns


def _by_target(columns: Columns, first: int, last: int, reverses_by_source: bool) -> Columns:
    order = np.arange(len(columns["target"]))
    if reverses_by_source:
        order = np.where(columns["edge_reversed"], columns["source"], -1).argsort(kind="stable")
    order = order[
        counting_sort((columns["target"][order] - first).astype(np.int32), last - first)[1]
    ]
    return {name: values.take(order) for name, values in columns.items()}


def _totals(columns: Columns, first: int, last: int) -> Array:
    """``Block.totals`` of the nodes from ``first`` to ``last``."""
    rows, weight = columns["target"] - first, columns.get("edge_weight")
    totals = np.zeros((last - first, 4))
    is_loop = columns["source"] == columns["target"]
    for count, summed, chosen in ((COUNT, WEIGHT, slice(None)), (LOOP_COUNT, LOOP_WEIGHT, is_loop)):
        totals[:, count] = totals[:, summed] = np.bincount(rows[chosen], minlength=last - first)
        if weight is not None:
            totals[:, summed] = np.bincount(rows[chosen], weight[chosen], last - first)
    return totals
