"""A model with the signature of PyG's, for the tools that are written for those."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing

from lightning_gnn.encoders import Encoder
from lightning_gnn.errors import InputError
from lightning_gnn.graph import Batch, Graph, Seeds
from lightning_gnn.tasks import Objective
from lightning_gnn.tasks.graph.task import GraphObjective
from lightning_gnn.tasks.heads import Head, RegressionHead
from lightning_gnn.tasks.link.all_candidates import to_device
from lightning_gnn.tasks.link.objective import LinkObjective
from lightning_gnn.tasks.link.scorers.base import Pairs


class PyGModel(MessagePassing):
    """``GraphModule.as_pyg``. It is a ``MessagePassing``, on which explainers set their masks."""

    def __init__(self, encoder: Encoder, objective: Objective) -> None:
        super().__init__()
        # No submodules, or PyG's layers within them would get the mask in the wrong order.
        self.parts = encoder, objective
        self.train(encoder.training)

    def train(self, mode: bool = True) -> "PyGModel":
        for part in self.parts:
            part.train(mode)
        return super().train(mode)

    def forward(
        self,
        x: Tensor | None,
        edge_index: Tensor,
        edge_weight: Tensor | None = None,
        edge_attr: Tensor | None = None,
        edge_type: Tensor | None = None,
        batch: Tensor | None = None,
        edge_label_index: Tensor | None = None,
        **node_attrs: Tensor,
    ) -> Tensor:
        encoder, objective = self.parts
        assert encoder.spec is not None
        if not isinstance(edge_index, Tensor):
            raise InputError("as_pyg() takes one edge_index with edge_type, and no dictionaries.")
        sizes = None if batch is None else batch.bincount().cpu()
        graph = Graph(
            edge_index,
            num_nodes=encoder.spec.featureless_nodes if x is None else len(x),
            node_attrs=node_attrs,
            edge_attrs={"edge_weight": edge_weight, "edge_attr": edge_attr, "edge_type": edge_type},
            graph_ptr=None if sizes is None else [0, *sizes.cumsum(0).tolist()],
        )
        targets = {"ptr": torch.tensor([0, graph.num_nodes]) if sizes is None else graph.graph_ptr}
        mask = self._edge_mask if self.explain else None
        if mask is not None:
            mask = (mask.sigmoid() if self._apply_sigmoid else mask)[graph.e_id]
        whole = graph.as_batch(Seeds(torch.arange(graph.num_nodes), targets=targets))  # type: ignore[arg-type]
        whole = whole.to(edge_index.device).replace(x, edge_mask=mask)
        if isinstance(objective, LinkObjective) and edge_label_index is not None:
            return _link_logits(objective, encoder, whole, edge_label_index)
        if not isinstance(objective, Head | GraphObjective):
            return encoder(whole)
        head: Any = objective if isinstance(objective, Head) else objective.head
        if head is objective and getattr(head.head, "in_features", 0) > encoder.out_dim:
            raise InputError("The head also reads the neighbours' labels. Train with label_hops=0.")
        output = objective(encoder, whole)["output"]
        return head._in_units(output) if isinstance(head, RegressionHead) else output


def _link_logits(objective: LinkObjective, encoder: Encoder, batch: Batch, links: Tensor) -> Tensor:
    scorer = objective.scorer
    if scorer.reads_relations or scorer.needs_time:
        raise InputError(
            f"The scorer {scorer.plugin_name()} needs more than edge_label_index gives."
        )
    source, target = links.cpu()[:, :, None]
    pairs = scorer.context(batch.graph, Pairs(source, target, torch.zeros_like(source)))
    scorer, vectors = objective.scorer_and_vectors(encoder, batch)
    return scorer(vectors, to_device(pairs, vectors.device))[:, 0]
