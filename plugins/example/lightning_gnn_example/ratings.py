"""A dataset: who rated whom, and how."""

from pathlib import Path

from lightning_gnn import Graph
from lightning_gnn.datasets import Dataset, TablesDataset


class RatingsDataset(Dataset):
    """A table whose first columns are rater, rated and rating, as SNAP's Bitcoin OTC file is.

    Args:
        path: The file. Its ratings become ``edge_label``, and later columns are left out.
    """

    def __init__(self, path: str) -> None:
        self.path = Path(path).expanduser().resolve()

    def config(self) -> dict:
        """With the resolved path, so that a checkpoint finds the file from any folder."""
        return super().config() | {"init_args": {"path": str(self.path)}}

    def load(self) -> Graph:
        columns = {"source": 0, "target": 1, "weight": 2, "edge_features": []}
        table = TablesDataset(str(self.path), directed=True, verbose=False, **columns).load()  # type: ignore[arg-type]
        edges = table.as_batch()
        rows = edges.e_id.argsort()
        labels = {"edge_label": edges.edge_weight[rows]}
        return Graph(
            edges.edge_index[:, rows],
            num_nodes=table.num_nodes,
            edge_attrs=labels,
            names=table.names,
        )
