"""The raw folders of OGB's graph-level data sets."""

import gzip
from pathlib import Path
from typing import Any

import numpy as np

from lightning_gnn import Graph, InputError
from lightning_gnn.datasets import Dataset, TablesDataset
from lightning_gnn.graph import Names, Schema
from lightning_gnn_molecules.features import ATOMS, BONDS, SCHEMA, fits, one_hot

_STAGES = {"train": "train", "val": "valid", "test": "test"}


class OGBDataset(Dataset):
    """A graph-level dataset of the Open Graph Benchmark, with its split.

    It reads a downloaded folder such as ``ogbg_molhiv``, needs no package ``ogb``, and writes
    nothing. See Hu et al. 2020, "Open Graph Benchmark: Datasets for Machine Learning on Graphs".
    Atoms and bonds get the same categories as in ``smiles``. Other features are taken as numbers.

    Args:
        path: The folder that holds ``raw`` and ``split``.
        split: The folder under ``split``. By default the only one.
        directed: Keep the edges as they are stored. By default each goes both ways, as OGB has it
            for molecules and proteins.
    """

    def __init__(self, path: str, split: str | None = None, directed: bool = False) -> None:
        self.path = Path(path).expanduser().resolve()
        self.split, self.directed = split, directed

    def config(self) -> dict[str, Any]:
        """The options with an absolute path, so that a checkpoint works from any folder."""
        config = super().config()
        return config | {"init_args": config["init_args"] | {"path": str(self.path)}}

    def load(self) -> Graph:
        """Read all graphs into one collection, or the one graph of a set for node prediction."""
        if any(self.path.glob("raw/node-label.csv*")):
            return TablesDataset(str(self.path), split=self.split, directed=self.directed).load()
        node_counts = self._read("raw/num-node-list")[:, 0].astype(int)
        edge_counts = self._read("raw/num-edge-list")[:, 0].astype(int)
        edges = self._read("raw/edge").astype(int)
        if len(node_counts) != len(edge_counts) or len(edges) != edge_counts.sum():
            raise InputError(
                f"The files in {self.path / 'raw'} do not fit together. Download them anew."
            )
        graph_ptr = np.cumsum([0, *node_counts])
        edge_index = edges.T + np.repeat(graph_ptr[:-1], edge_counts)
        x, edge_attr, schema = self._features()
        if not self.directed:
            edge_index = np.concatenate([edge_index, edge_index[::-1]], 1)
            edge_attr = None if edge_attr is None else np.tile(edge_attr, (2, 1))

        y = self._read("raw/graph-label")
        known = y[~np.isnan(y)]
        are_counts = (known % 1 == 0).all() and known.min() >= 0
        if are_counts and (y.shape[1] == 1 or known.max() <= 1):  # classes, or several flags
            y = np.nan_to_num(y, nan=-1).astype(int)
        return Graph(
            edge_index,
            x,
            edge_attr=edge_attr,
            num_nodes=int(graph_ptr[-1]),
            graph_attrs={"y": y, **self._masks(len(node_counts))},
            graph_ptr=graph_ptr,
            schema=schema,
            names=Names(undirected=not self.directed),
        )

    def _features(self) -> tuple[Any, Any, Schema]:
        """``x`` and ``edge_attr``, which are one-hot if they fit the categories of molecules."""
        x, edge_attr = (
            self._read(name).astype(np.float32) if (self.path / f"{name}.csv.gz").exists() else None
            for name in ("raw/node-feat", "raw/edge-feat")
        )
        if fits(x, ATOMS) and fits(edge_attr, BONDS):
            return one_hot(x, ATOMS), one_hot(edge_attr, BONDS).toarray(), SCHEMA
        return x, edge_attr, Schema()

    def _masks(self, count: int) -> dict[str, np.ndarray]:
        splits = sorted(folder.name for folder in self.path.glob("split/*") if folder.is_dir())
        if self.split is None and len(splits) > 1:
            raise InputError(f"{self.path} has the splits {splits}. Set split to one of them.")
        if self.split is None and not splits:
            return {}
        folder = f"split/{self.split or splits[0]}"
        return {
            f"{stage}_mask": np.isin(np.arange(count), self._read(f"{folder}/{name}"))
            for stage, name in _STAGES.items()
        }

    def _read(self, name: str) -> np.ndarray:
        """``[rows, columns]``, with NaN for empty cells."""
        path = self.path / f"{name}.csv.gz"
        try:
            with gzip.open(path, "rt") as file:
                if not name.endswith("label"):
                    return np.loadtxt(file, delimiter=",", ndmin=2)
                rows = (line.strip().split(",") for line in file)
                return np.array([[float(cell.strip('"') or "nan") for cell in row] for row in rows])
        except (OSError, ValueError, EOFError) as error:
            raise InputError(
                f"{path} cannot be read ({error}). Give the folder of one of OGB's graph-level "
                "data sets whose labels are numbers, such as ogbg_molhiv."
            ) from error
