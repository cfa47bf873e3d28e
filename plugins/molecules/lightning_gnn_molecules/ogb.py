"""The raw folders of OGB's graph-level data sets."""

import gzip
from pathlib import Path
from typing import Any

import numpy as np

from lightning_gnn import Graph, InputError
from lightning_gnn.datasets import Dataset
from lightning_gnn.graph import Names
from lightning_gnn_molecules import features

_STAGES = {"train": "train", "val": "valid", "test": "test"}


class OGBDataset(Dataset):
    """A downloaded folder such as ``ogbg_molhiv``. It needs no package ``ogb``, and writes nothing.

    Atoms and bonds get the same categories as in ``smiles``. Other features are taken as numbers.

    Args:
        path: The folder that holds ``raw`` and ``split``.
        split: The folder under ``split``. By default the only one.
        directed: Otherwise each edge goes both ways, as OGB has it for molecules and proteins.
    """

    def __init__(self, path: str, split: str | None = None, directed: bool = False) -> None:
        self.path, self.split, self.directed = Path(path).expanduser().resolve(), split, directed

    def config(self) -> dict[str, Any]:
        """With the resolved path, so that a checkpoint finds the folder from any other."""
        config = super().config()
        return config | {"init_args": config["init_args"] | {"path": str(self.path)}}

    def load(self) -> Graph:
        sizes, counts = (
            self._read(f"raw/num-{w}-list")[:, 0].astype(int) for w in ("node", "edge")
        )
        ptr, edges = np.cumsum([0, *sizes]), self._read("raw/edge").astype(int)
        if len(sizes) != len(counts) or len(edges) != counts.sum():
            raise InputError(
                f"The files in {self.path / 'raw'} do not fit together. Download them anew."
            )
        edges = (edges + np.repeat(ptr[:-1], counts)[:, None]).T
        x, attr = (
            self._read(f"raw/{w}-feat") if (self.path / f"raw/{w}-feat.csv.gz").exists() else None
            for w in ("node", "edge")
        )
        more: dict[str, Any] = {}
        if (
            x is not None
            and attr is not None
            and features.fits(x, features.ATOMS)
            and features.fits(attr, features.BONDS)
        ):
            more = {"x": features.one_hot(x, features.ATOMS), "schema": features.SCHEMA}
            attr = features.one_hot(attr, features.BONDS).toarray()
        elif x is not None:
            more = {"x": x.astype(np.float32)}
        if not self.directed:
            edges = np.concatenate([edges, edges[::-1]], 1)
        if attr is not None:
            more["edge_attr"] = np.tile(attr.astype(np.float32), (2 - self.directed, 1))
        y = self._read("raw/graph-label")
        known = y[~np.isnan(y)]
        if (known % 1 == 0).all() and known.min() >= 0 and (y.shape[1] == 1 or known.max() <= 1):
            y = np.nan_to_num(y, nan=-1).astype(int)
        attributes, names = {"y": y, **self._masks(len(sizes))}, Names(undirected=not self.directed)
        return Graph(
            edges,
            num_nodes=int(ptr[-1]),
            graph_attrs=attributes,
            graph_ptr=ptr,
            names=names,
            **more,
        )

    def _masks(self, count: int) -> dict[str, np.ndarray]:
        found = sorted(each.name for each in self.path.glob("split/*") if each.is_dir())
        if self.split is None and len(found) > 1:
            raise InputError(f"{self.path} has the splits {found}. Set split to one of them.")
        if self.split is None and not found:
            return {}
        folder = f"split/{self.split or found[0]}"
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
