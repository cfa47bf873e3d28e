"""Encoder and head as one module from tensors to a tensor, which is what ``export`` writes."""

from typing import Any

import torch
from torch import Tensor, nn

from lightning_gnn.encoders import GRAND, Encoder
from lightning_gnn.encoders.inputs import degree_rows
from lightning_gnn.errors import InputError
from lightning_gnn.graph import GraphSpec
from lightning_gnn.serving import plain_layers
from lightning_gnn.serving.plain_layers import Edges, scattered
from lightning_gnn.tasks import Objective, Task
from lightning_gnn.tasks.graph import MaxReadout, MeanReadout, SumReadout
from lightning_gnn.tasks.graph.task import GraphObjective
from lightning_gnn.tasks.heads import ClassificationHead, MultiLabelHead, RegressionHead
from lightning_gnn.tasks.link import DistMultScorer, DotScorer, MLPScorer
from lightning_gnn.tasks.link.objective import LinkObjective
from lightning_gnn.tasks.link.scorers.base import Pairs
from lightning_gnn.tasks.pretraining.base import PretrainingObjective

# Each input's shape, in which a name stands for any size, and its meaning.
INPUTS: dict[str, tuple[tuple[str | int, ...], str]] = {
    "x": (("nodes", "features"), "The node features, encoded and scaled as `features` says."),
    "edge_index": ((2, "edges"), "Sources and targets, with every reverse edge that training had."),
    "embedding_row": (("nodes",), "A node's place in `embedded_ids`, or -1 if it has features."),
    "edge_weight": (("edges",), "The edges' weights."),
    "edge_attr": (("edges", "edge_features"), "The edge features, as `edge_features` says."),
    "edge_type": (("edges",), "Each edge's place in `relations`."),
    "graph_sizes": (
        ("graphs",),
        "The number of nodes of each graph, whose nodes follow each other.",
    ),
    "edge_label_index": ((2, "pairs"), "The sources and targets of the links to score."),
    "edge_label_type": (("pairs",), "Each link's place in `relations`, or 0."),
}
_HEADS = (ClassificationHead, MultiLabelHead, RegressionHead)


class PlainModel(nn.Module):
    """Takes the tensors that ``names`` lists, in this order."""

    def __init__(self, encoder: Encoder, objective: Objective, task: Task, spec: GraphSpec) -> None:
        super().__init__()
        plain_layers.check_encoder(encoder)
        self.encoder: Any = encoder
        self.objective: Any = objective
        self.spec = spec
        self.factors = plain_layers.series_factors(encoder) if isinstance(encoder, GRAND) else None
        scorer = objective.scorer if isinstance(objective, LinkObjective) else None
        self.output = _checked_output(objective, task, spec)
        present = {
            "x": spec.num_features,
            "edge_index": True,
            "embedding_row": encoder.transductive or not spec.num_features,
            "edge_weight": spec.weighted and "edge_weight" in encoder.reads,
            "edge_attr": spec.num_edge_features and "edge_attr" in encoder.reads,
            "edge_type": spec.num_relations and "edge_type" in encoder.reads,
            "graph_sizes": isinstance(objective, GraphObjective),
            "edge_label_index": scorer is not None,
            "edge_label_type": scorer is not None and scorer.reads_relations,
        }
        self.names = [name for name in INPUTS if present[name]]

    def forward(self, *tensors: Tensor) -> Tensor:
        inputs = dict(zip(self.names, tensors, strict=True))
        x, (source, target) = inputs.get("x"), inputs["edge_index"]
        num_nodes = (inputs["embedding_row"] if x is None else x).shape[0]
        ones = torch.ones_like(source, dtype=self.encoder._precision.dtype)
        weight = inputs.get("edge_weight", ones)
        edges = Edges(
            source, target, num_nodes, weight, *map(inputs.get, ("edge_attr", "edge_type"))
        )
        if self.spec.featureless_nodes:
            x = self._filled(x, inputs.get("embedding_row"), edges)
        assert x is not None
        if self.factors is None:
            embeddings = plain_layers.convolve(self.encoder, x, edges)
        else:
            embeddings = plain_layers.diffuse(self.encoder, x, edges, self.factors)
        return self._head(embeddings, inputs)

    def _filled(self, x: Tensor | None, rows: Any, edges: Edges) -> Tensor:
        filled = self.encoder.filled
        if filled.by_node:
            out = filled.vectors[rows.clamp(min=0)] * (rows >= 0)[:, None]
        else:
            out = filled.vectors[degree_rows(edges.sum(edges.unweighted.weight))]
        return out if x is None else out + filled.linear(x)

    def _head(self, embeddings: Tensor, inputs: dict[str, Tensor]) -> Tensor:
        head = self.objective
        if isinstance(head, PretrainingObjective):
            return embeddings
        if isinstance(head, LinkObjective):
            source, target = inputs["edge_label_index"]
            relation = 2 * inputs.get("edge_label_type", torch.zeros_like(source))
            return _scores(head.scorer, head.scorer.transform(embeddings), source, target, relation)
        if isinstance(head, GraphObjective):
            embeddings, head = _pooled(head.readout, embeddings, inputs["graph_sizes"]), head.head
        output = head.head(embeddings)
        return head._in_units(output) if isinstance(head, RegressionHead) else output


def _checked_output(objective: Objective, task: Task, spec: GraphSpec) -> str:
    """What the model's output is. A model whose head has no plain form is refused."""
    head = objective.head if isinstance(objective, GraphObjective) else objective
    refused = ""
    if spec.cutoffs:
        refused = "cut-off times, under which the sampler is part of the model,"
    elif isinstance(objective, LinkObjective):
        if type(objective.scorer) in (DotScorer, DistMultScorer, MLPScorer):
            return "[pairs] the links' scores, as logits."
        refused = f"the scorer {objective.scorer.plugin_name()}"
    elif isinstance(objective, PretrainingObjective):
        return "[nodes, width] the embeddings."
    elif head is not objective and type(objective.readout) not in (
        SumReadout,
        MeanReadout,
        MaxReadout,
    ):
        refused = f"the readout {objective.readout.plugin_name()}"  # type: ignore[union-attr,operator]
    elif getattr(task, "label_hops", 0):
        refused = "label_hops, which reads the training labels,"
    elif type(head) not in _HEADS or hasattr(head, "pairs"):
        refused = f"this head of the task {task.plugin_name()}"
    if refused:
        raise InputError(f"A model with {refused} cannot be exported. Use Predictor or serve.")
    rows = "nodes" if head is objective else "graphs"
    if isinstance(head, RegressionHead):
        return f"[{rows}, targets] the predictions, in the labels' units."
    function = "softmax" if isinstance(head, ClassificationHead) else "sigmoid"
    return f"[{rows}, classes] logits, whose {function} gives the probabilities."


def _pooled(readout: nn.Module, embeddings: Tensor, sizes: Tensor) -> Tensor:
    ends = scattered(torch.ones_like(sizes), sizes.cumsum(0), embeddings.shape[0] + 1)
    graph_of_node = ends.cumsum(0)[:-1]
    pooled = scattered(embeddings, graph_of_node, sizes.shape[0], isinstance(readout, MaxReadout))
    return pooled / sizes.clamp(min=1)[:, None] if isinstance(readout, MeanReadout) else pooled


def _scores(
    scorer: Any, vectors: Tensor, source: Tensor, target: Tensor, relation: Tensor
) -> Tensor:
    if isinstance(scorer, MLPScorer):
        return scorer(vectors, Pairs(source[:, None], target[:, None], relation[:, None]))[:, 0]
    products = vectors[source] * vectors[target]
    return (products * scorer.relations[relation] if scorer.reads_relations else products).sum(1)
