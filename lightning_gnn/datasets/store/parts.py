"""A store in parts: the arrays of edges and features are divided among folders."""

import functools
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_gnn.datasets.store import arrays, layout
from lightning_gnn.errors import InputError
from lightning_gnn.graph import Graph
from lightning_gnn.graph.parts import Parts, scanned

# The nodes, from the one with the most edges out, and so the most often sampled, to the least.
MOST_READ = "most_read"


def folder_of(store: Path, part: int) -> Path:
    """Where a part's files are."""
    return store / f"part-{part}"


def _pointers(name: str, tensors: dict[str, Any]) -> str | None:
    """The array that gives each node's rows in a divided array; "" for one each; else None."""
    if name in ("col", "e_id") or name.startswith("edge."):
        return "rowptr"
    if name in ("x", "x.col"):
        return "x.rowptr" if "x.rowptr" in tensors else ""
    return None


def divide(tensors: dict[str, Tensor], count: int) -> tuple[list[int], dict[str, list[int]]]:
    """The first node of each part, and its first row in each array that is divided.

    The parts get about equally many bytes.
    """
    num_nodes = len(tensors["n_id"])
    if count > num_nodes:
        raise InputError(f"parts={count} is more than the {num_nodes:,} nodes. Use fewer parts.")
    first_rows = {
        name: tensors[pointers] if pointers else torch.arange(num_nodes + 1)
        for name in tensors
        if (pointers := _pointers(name, tensors)) is not None
    }
    bytes_before = torch.arange(num_nodes + 1)
    for name, rows in first_rows.items():
        bytes_before += rows * (tensors[name].shape[1:].numel() * tensors[name].element_size())
    nodes = torch.searchsorted(bytes_before, torch.arange(count + 1) * bytes_before[-1] // count)
    return nodes.tolist(), {name: rows[nodes].tolist() for name, rows in first_rows.items()}


def most_read(graph: Graph) -> Tensor:
    """The array ``MOST_READ``."""
    reads = np.zeros(graph.num_nodes, np.int64)
    scanned(graph, lambda start, stop: np.add.at(reads, graph.csr.col[start:stop].numpy(), 1))
    return torch.from_numpy((-reads).argsort(kind="stable").astype(np.int32))


def map_part(store: Path, manifest: dict[str, Any], part: int, verify: Any) -> dict[str, Tensor]:
    """A part's arrays. ``verify`` holds the names of those whose checksums are compared."""
    entries = manifest["parts"][part]["arrays"].items()
    folder = folder_of(store, part)
    return {name: arrays.map_array(folder, entry, name in verify) for name, entry in entries}


def map_graph(store: Path, manifest: dict[str, Any], verify: Any, cache: float) -> Graph:
    """The graph, which opens a part when it first reads it, or when the part is given to it."""
    listed = manifest["parts"]
    open_part = functools.cache(lambda part: map_part(store, manifest, part, verify))
    present = [part for part in range(len(listed)) if folder_of(store, part).is_dir()]
    bounds = [*(entry["first_node"] for entry in listed), manifest["nodes"]]
    parts = Parts(str(store), arrays.checksum(manifest), bounds, present, open_part)
    tensors = {name: arrays.map_array(store, entry) for name, entry in manifest["arrays"].items()}
    cached = tensors.pop(MOST_READ)[: round(cache * manifest["nodes"])]
    for name, entry in listed[0]["arrays"].items():
        like = torch.from_numpy(np.empty((0, *entry["shape"][1:]), entry["dtype"]))
        rows = np.cumsum([0, *(part["arrays"][name]["shape"][0] for part in listed)]).tolist()
        tensors[name] = parts.spread(
            _title(name),
            like,
            rows,
            lambda part, name=name: open_part(part)[name],  # type: ignore[misc]
            cached if _pointers(name, tensors) == "" else None,
        )
    graph = layout.from_arrays(tensors, manifest)
    graph._parts = parts
    return graph


def _title(name: str) -> str:
    titles = {"col": "edges", "e_id": "edge ids", "x": "features", "x.col": "features' columns"}
    return titles.get(name, f"values of {name.removeprefix('edge.')}")
