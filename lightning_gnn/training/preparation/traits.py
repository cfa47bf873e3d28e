"""A few facts about the training data, by which the defaults and ``auto`` choose their settings."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lightning_gnn.graph import Graph, Stage, features
from lightning_gnn.graph.label_rows import has_entities
from lightning_gnn.tasks import EdgeTask, MaskedTask
from lightning_gnn.tasks.link.stage import LinkStage
from lightning_gnn.training.preparation import pairing
from lightning_gnn.training.preparation.prepared import PreparedData

# Homophily is measured around at most so many training nodes, and needs so many labelled edges.
HOMOPHILY_NODES = 20_000
HOMOPHILY_EDGES = 30
LENGTH_NODES = 2000
# Features up to this width are taken for a table's columns.
TABLE_WIDTH = 128


@dataclass(frozen=True)
class Traits:
    """What kind of problem the data poses. No held-out label or edge enters.

    Attributes:
        problem: ``nodes``, ``typed nodes``, ``timed nodes``, ``featureless nodes``, ``graphs``,
            ``links``, ``recommendation``, ``relations``, ``events``, ``contrastive``, ``masked``,
            or ``graph pretraining``.
        items: The number of training items.
        labelled_share: For nodes, the share of them that are training items.
        mean_degree: The edges for each node.
        features: The width of the node features.
        feature_length: The typical Euclidean length of a node's features.
        homophily: For nodes, the correlation of the training labels at the two ends of an edge.
            For classes this is the adjusted homophily. None if too few edges have two labels.
        edge_inputs: Which of ``edge_weight`` and ``edge_attr`` the edges have.
        large: Whether the graph is too large for full-batch training.
    """

    problem: str
    items: int
    labelled_share: float
    mean_degree: float
    features: int
    feature_length: float
    homophily: float | None
    edge_inputs: tuple[str, ...]
    large: bool

    @property
    def few_labels(self) -> bool:
        """Whether the problem is semi-supervised, so that the graph must spread the labels."""
        return self.labelled_share < 0.2

    @property
    def has_columns(self) -> bool:
        """Whether the features are few, as a table's are, and not a bag of words."""
        return 0 < self.features <= TABLE_WIDTH

    @property
    def has_long_features(self) -> bool:
        """Whether small weights suffice, as with counts of words, so that strong decay is safe."""
        return self.feature_length >= 2

    @property
    def is_heterophilous(self) -> bool:
        """Whether the training labels show that a neighbour's label says little about a node's."""
        return self.homophily is not None and self.homophily < 0.25

    @classmethod
    def of(cls, prepared: PreparedData) -> "Traits":
        """Measure the training stage."""
        stage, spec = prepared.split.stages["train"], prepared.spec
        graph = stage.graph
        problem = _problem(prepared)
        on_nodes = problem.endswith("nodes")
        edge_inputs = {"edge_weight": spec.weighted, "edge_attr": spec.num_edge_features}
        return cls(
            problem=problem,
            items=len(stage),
            labelled_share=len(stage) / graph.num_nodes if on_nodes else 1.0,
            mean_degree=graph.num_edges / graph.num_nodes,
            features=spec.num_features,
            feature_length=_feature_length(stage.graph),
            homophily=_homophily(stage) if on_nodes and "y" in stage.targets else None,
            edge_inputs=tuple(name for name, present in edge_inputs.items() if present),
            large=stage.kind != "graph" and not pairing.fits_one_batch(graph),
        )


def _problem(prepared: PreparedData) -> str:
    task, spec, stage = prepared.task, prepared.spec, prepared.split.stages["train"]
    if not task.uses_labels:
        if stage.kind == "graph":
            return "graph pretraining"
        return "masked" if isinstance(task, MaskedTask) else "contrastive"
    if stage.kind == "graph":
        return "graphs"
    timed = task.has_cutoffs(prepared.graph)
    if isinstance(task, EdgeTask):
        return (
            "timed edges" if timed else "featureless edges" if spec.featureless_nodes else "edges"
        )
    if timed and stage.kind == "node" and has_entities(prepared.graph):
        return "entities"
    if stage.kind == "link":
        if timed:
            return "events"
        if isinstance(stage, LinkStage) and stage.known.links.multi_relational:
            return "relations"
        is_bipartite = isinstance(stage, LinkStage) and stage.known.links.bipartite
        return "recommendation" if is_bipartite else "links"
    if timed:
        return "timed nodes"
    if spec.num_relations > 1:
        return "typed nodes"
    has_embeddings = not spec.num_features and spec.featureless == "embeddings"
    return "featureless nodes" if has_embeddings else "nodes"


def _feature_length(graph: Graph) -> float:
    if graph.features is None:
        return 0.0
    nodes = torch.arange(0, graph.num_nodes, graph.num_nodes // LENGTH_NODES + 1)
    rows = features.take(graph.features, nodes)
    values = rows.values if isinstance(rows, features.SparseRows) else features.dense(rows)
    return float(values.double().square().sum() / len(nodes)) ** 0.5


def _homophily(stage: Stage) -> float | None:
    item_of_node = torch.full((stage.graph.num_nodes,), -1)
    item_of_node[stage.items] = torch.arange(len(stage))
    sampled = torch.arange(0, len(stage), len(stage) // HOMOPHILY_NODES + 1)
    csr, _ = stage.graph.csr.take(stage.items[sampled])
    target, source = sampled[csr.row], item_of_node[csr.col]
    labelled = (source >= 0) & (source != target)
    if labelled.sum() < HOMOPHILY_EDGES:
        return None
    y = stage.targets["y"]
    stride = int(labelled.sum()) // (10 * HOMOPHILY_NODES) + 1
    return _correlation(y[source[labelled][::stride]], y[target[labelled][::stride]])


def _correlation(left: Tensor, right: Tensor) -> float | None:
    if left.dim() == 1 and not left.is_floating_point():
        counts = torch.cat([left, right]).unique(return_counts=True)[1].double()
        by_chance = (counts / counts.sum()).square().sum()
        correlation = ((left == right).double().mean() - by_chance) / (1 - by_chance)
    else:
        both = torch.stack([left, right]).double()
        centred = (both - both.nanmean((0, 1))).nan_to_num(0)
        correlation = (centred[0] * centred[1]).mean() / centred.square().mean()
    return float(correlation) if correlation.isfinite() else None
