"""Random graphs of any size."""

from typing import Literal

import numpy as np
import torch

from lightning_gnn.datasets.base import Dataset
from lightning_gnn.errors import MAX_WIDTH, check_choice, check_count, check_range
from lightning_gnn.graph import Graph

# Class centres are added to so many rows at a time, which avoids a second feature matrix.
CHUNK = 1 << 16


class SyntheticDataset(Dataset):
    """An undirected random graph for node classification, with homophily and noisy features.

    Both the edges and the features, ``[nodes, features]``, carry information about the class:

        x_i = signal · c_y(i) + noise,    c_y a random unit vector, noise ~ N(0, I)
        P(an edge joins one class) ≈ homophily + (1 - homophily) / classes

    Edges are drawn independently, so a pair can be joined more than once. There are no self-loops.

    Args:
        kind: ``block`` is a stochastic block model. ``power_law`` has the same blocks, with
            expected degrees that follow a power law (Chung and Lu 2002, "The average distances
            in random graphs with given expected degrees").
        nodes: The number of nodes.
        degree: The mean in-degree.
        features: The width of the features: a class's centre plus standard normal noise.
        classes: The number of classes, which are of equal size.
        homophily: The probability that an edge is drawn within a class. The others ignore classes.
        signal: The distance of each class's centre from the origin.
        exponent: The exponent of the degree distribution, for ``power_law``.
        seed: Determines the whole graph.

    Example:
        >>> from lightning_gnn.datasets import SyntheticDataset
        >>> graph = SyntheticDataset(nodes=100, degree=4).load()
        >>> graph.num_nodes, graph.num_edges
        (100, 400)
    """

    def __init__(
        self,
        kind: Literal["block", "power_law"] = "block",
        nodes: int = 2000,
        degree: float = 10.0,
        features: int = 32,
        classes: int = 5,
        homophily: float = 0.7,
        signal: float = 1.5,
        exponent: float = 2.5,
        seed: int = 0,
    ) -> None:
        check_choice("kind", kind, ("block", "power_law"))
        check_count("classes", classes, 2, most=MAX_WIDTH)
        check_count("nodes", nodes, 2 * classes, most=200_000_000)
        check_count("features", features, most=MAX_WIDTH)
        check_count("seed", seed, 0)
        check_range("degree", degree, ends="[)")
        check_range("homophily", homophily, 0, 1, "[]")
        check_range("signal", signal, ends="[)")
        check_range("exponent", exponent, 2)
        self.kind, self.nodes, self.degree, self.features = kind, nodes, degree, features
        self.classes, self.homophily, self.signal = classes, homophily, signal
        self.exponent, self.seed = exponent, seed

    def load(self) -> Graph:
        """Draw the graph."""
        random = np.random.default_rng(self.seed)
        # Nodes are drawn by rank: rank r is in class r % classes, and a low rank is a hub.
        # The shuffle keeps a node's index from revealing either.
        node_of = random.permutation(self.nodes).astype(np.int32)
        labels = np.empty(self.nodes, np.int64)
        labels[node_of] = np.arange(self.nodes) % self.classes

        edges = self._draw_edges(random, round(self.nodes * self.degree / 2))
        while len(loops := np.flatnonzero(edges[0] == edges[1])):
            edges[:, loops] = self._draw_edges(random, len(loops))
        edges = node_of[edges]

        centres = random.standard_normal((self.classes, self.features), np.float32)
        centres *= self.signal / np.linalg.norm(centres, axis=1, keepdims=True)
        x = random.standard_normal((self.nodes, self.features), np.float32)
        for start in range(0, self.nodes, CHUNK):
            x[start : start + CHUNK] += centres[labels[start : start + CHUNK]]
        edges = np.concatenate([edges, edges[::-1]], 1)
        return Graph(torch.from_numpy(edges), torch.from_numpy(x), labels)

    def _draw_edges(self, random: np.random.Generator, count: int) -> np.ndarray:
        """``[2, count]`` ranks of sources and targets."""
        power = (self.exponent - 1) / (self.exponent - 2) if self.kind == "power_law" else 1
        edges = (random.random((2, count)) ** power * self.nodes).astype(np.int32)
        same_class = edges[1] - edges[1] % self.classes + edges[0] % self.classes
        same_class[same_class >= self.nodes] -= self.classes
        edges[1] = np.where(random.random(count) < self.homophily, same_class, edges[1])
        return edges
