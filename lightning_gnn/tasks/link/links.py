"""Which edges of a graph are the links to predict, and which other edges would leak them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy import ndarray as Array

from lightning_gnn.graph import Graph
from lightning_gnn.graph.timeline import Timeline
from lightning_gnn.tasks.link import relations
from lightning_gnn.tasks.link.index import take


@dataclass(frozen=True, eq=False)
class Edges:
    """A list of edges, without the reverse edges that were added for message passing.

    Attributes:
        e_id: ``[edges]`` their ids.
        source: ``[edges]``.
        target: ``[edges]``.
        relation: ``[edges]``, all 0 if the edges have no types.
        time: ``[edges]``, or None.
        stage: ``[edges]`` the data's ``edge_split``, or None.
    """

    e_id: Array
    source: Array
    target: Array
    relation: Array
    time: Any = None
    stage: Any = None

    def __len__(self) -> int:
        return len(self.e_id)

    def __getitem__(self, index: Array) -> "Edges":
        return Edges(*(take(values, index) for values in vars(self).values()))

    @property
    def triples(self) -> list[Array]:
        """The sources, the targets and the relations."""
        return [self.source, self.target, self.relation]

    @property
    def pairs(self) -> torch.Tensor:
        """``[edges, 2]`` the ends, as the items of a stage."""
        return torch.from_numpy(np.stack([self.source, self.target], 1))

    def flipped(self, mask: Array) -> "Edges":
        """The same edges, with source and target swapped where ``mask`` is true."""
        source = np.where(mask, self.target, self.source)
        return replace(self, source=source, target=np.where(mask, self.source, self.target))


@dataclass(frozen=True, eq=False)
class Links:
    """The links of a graph. One link may be listed as several edges: repeated, or in reverse.

    A *mirror* is an edge of a relation that repeats a predicted relation backwards, such as PyG's
    ``rev_buys``. A node's *kind* is its type and, in a collection, its graph.

    Attributes:
        graph: The graph, with a time for each edge if the split needs one.
        method: How to split: ``random``, ``time``, ``per_source`` or ``given``.
        timed: Whether each link is an event, which is predicted from what came before it.
        directed: Whether ``u -> v`` and ``v -> u`` are different links.
        loops: Whether a node may link to itself.
        edges: The edges of the predicted relations, and their mirrors, flipped to match.
        mirror: ``[edges]`` whether each is a mirror.
        link: ``[edges]`` equal for the edges that state the same link.
        group: ``[edges]`` equal for the edges that are held out and hidden together.
        chosen: ``[links]`` the edge that represents each link, ordered by the user's ids.
        flip: ``[edges]`` the undirected ones whose listed target serves as the source.
        timed_by_nodes: Whether a link has no time of its own, and takes that of its newer end.
        partners: ``[relations]`` the predicted relation that each is or mirrors, or -1.
        kinds: ``[nodes]`` each node's kind. A negative has the kind of the node that it replaces.
        order: ``[nodes]`` all nodes in the order of the user's ids.
    """

    graph: Graph
    method: str
    timed: bool
    directed: bool
    loops: bool
    edges: Edges
    mirror: Array
    link: Array
    group: Array
    chosen: Array
    flip: Array
    timed_by_nodes: bool
    partners: Array
    kinds: Array
    order: Array

    @property
    def listed(self) -> Edges:
        """One edge for each link, with its ends as the data lists them."""
        return self.edges[self.chosen]

    @property
    def predicted(self) -> dict[int, str]:
        """The names of the relations that are predicted, by their codes."""
        names = relations.names_of(self.graph)
        return {code: name for code, name in enumerate(names) if self.partners[code] == code}

    @property
    def multi_relational(self) -> bool:
        """Whether several relations are predicted, as in a knowledge graph."""
        return len(self.predicted) > 1

    @property
    def bipartite(self) -> bool:
        """Whether no link joins two nodes of one type."""
        return bool((self.kinds[self.edges.source] != self.kinds[self.edges.target]).all())

    def edge_ids_by(self, group: Array, num_groups: int) -> tuple[Array, Array]:
        """The ids of the edges in each group, as a CSR, for ``[edges]`` groups."""
        groups = Timeline.of(group, None, num_groups)
        return groups.rowptr, self.edges.e_id[groups.order]
