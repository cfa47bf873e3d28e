"""A dataset plugin: who rated whom, and how."""

from pathlib import Path
from typing import Any

from lightning_gnn import Graph
from lightning_gnn.datasets import Dataset, TablesDataset


class RatingsDataset(Dataset):
    """A table whose first columns are rater, rated and rating, as in SNAP's Bitcoin OTC file.

    Args:
        path: The file. Its ratings become ``edge_label``, and later columns are ignored.
    """

    def __init__(self, path: str) -> None:
        # The constructor only stores options. It also runs when a checkpoint is loaded.
        self.path = Path(path).expanduser().resolve()

    def config(self) -> dict[str, Any]:
        """Store the absolute path, so that a checkpoint finds the file from any folder."""
        return super().config() | {"init_args": {"path": str(self.path)}}

    def load(self) -> Graph:
        """Read the file. Each call must give the same graph."""
        # The built-in reader deals with formats, headers and ids. It takes the ratings as weights.
        columns: dict[str, Any] = {"source": 0, "target": 1, "weight": 2, "edge_features": []}
        weighted = TablesDataset(str(self.path), directed=True, verbose=False, **columns).load()
        edges = weighted.as_batch()
        file_order = edges.e_id.argsort()
        # As weights the ratings would reach the encoder, so they become labels instead.
        return Graph(
            edges.edge_index[:, file_order],
            num_nodes=weighted.num_nodes,
            edge_attrs={"edge_label": edges.edge_weight[file_order]},
            names=weighted.names,  # the user's ids, for the prediction file
        )
