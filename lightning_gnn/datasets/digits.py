"""The default data, which needs no download."""

import numpy as np

from lightning_gnn.datasets.base import Dataset
from lightning_gnn.errors import check_count, check_range
from lightning_gnn.graph import Graph


class DigitsDataset(Dataset):
    """A k-nearest-neighbour graph of handwritten digits, for node classification.

    The nodes are scikit-learn's 1,797 images (Alpaydin and Kaynak 1998, "Optical Recognition of
    Handwritten Digits"), so ``x`` is ``[1797, 64]`` and there are 10 classes. The edges depend on
    the pixels only, never on the labels. The graph has its own masks: a few training labels for
    each class, 30 more for validation, and all other nodes for testing.

    Args:
        neighbors: The k of the k-nearest-neighbour graph, which is made undirected.
        labels_per_class: Training labels for each digit.
        seed: Chooses the labelled nodes.

    Example:
        >>> from lightning_gnn.datasets import DigitsDataset
        >>> int(DigitsDataset(labels_per_class=5).load().node_attrs["train_mask"].sum())
        50
    """

    def __init__(self, neighbors: int = 10, labels_per_class: int = 10, seed: int = 0) -> None:
        check_count("neighbors", neighbors)
        check_range("neighbors", neighbors, 1, 1796, "[]")
        check_count("labels_per_class", labels_per_class)
        check_range("labels_per_class", labels_per_class, 1, 140, "[]")
        check_count("seed", seed, 0)
        self.neighbors, self.labels_per_class, self.seed = neighbors, labels_per_class, seed

    def load(self) -> Graph:
        """Build the graph from the images that come with scikit-learn."""
        from sklearn.datasets import load_digits

        pixels, labels = load_digits(return_X_y=True)
        # Pixels are small integers, so these distances are exact and ties fall alike everywhere.
        squares = (pixels**2).sum(1)
        distance = squares[:, None] + squares - 2 * pixels @ pixels.T
        np.fill_diagonal(distance, np.inf)
        nearest = distance.argsort(1, kind="stable")[:, : self.neighbors]
        adjacency = np.zeros(distance.shape, bool)
        np.put_along_axis(adjacency, nearest, True, 1)

        random = np.random.default_rng(self.seed)
        rank = np.empty(len(labels), int)  # each image's place in a shuffle of its class
        for digit in range(10):
            members = np.flatnonzero(labels == digit)
            rank[members] = random.permutation(len(members))
        train, test = rank < self.labels_per_class, rank >= self.labels_per_class + 30
        return Graph(
            np.stack((adjacency | adjacency.T).nonzero()),
            (pixels / 16).astype(np.float32),
            labels,
            node_attrs={"train_mask": train, "val_mask": ~train & ~test, "test_mask": test},
        )
