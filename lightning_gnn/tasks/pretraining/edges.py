"""The pretext of MaskGAE: reconstruct masked edges."""

import numpy as np
import torch
from torch import Tensor, nn

from lightning_gnn.graph import Batch, GraphSpec
from lightning_gnn.tasks.base import Encode, Objective, Rows
from lightning_gnn.tasks.graph import Readout
from lightning_gnn.tasks.pretraining.augmentations import EdgeDrop, View
from lightning_gnn.tasks.pretraining.base import MASK_WHOLE_BATCH, PretrainingObjective


class MaskedEdges(PretrainingObjective):
    """Link prediction on the masked edges, plus a regression on how many each node has lost."""

    def __init__(
        self,
        spec: GraphSpec,
        readout: Readout | None,
        width: int,
        links: Objective,
        rate: float,
        degree_weight: float,
    ) -> None:
        super().__init__(spec, readout)
        self.links = links
        self.edge_drop = EdgeDrop(rate)
        self.degree_weight = degree_weight
        if degree_weight:
            self.degree = nn.Linear(width, 1)

    def pretext(self, encoder: Encode, batch: Batch, random: np.random.Generator) -> Rows:
        view = View(batch)
        if MASK_WHOLE_BATCH in batch.targets:
            view = self.edge_drop.apply(view, random)
        embeddings = encoder(view.batch)
        rows = self.links(lambda _: embeddings, batch)
        is_training_step = "hits_at" not in batch.targets
        if self.degree_weight and is_training_step:
            rows["loss"] = rows["loss"] + self.degree_weight * self._degree_loss(
                embeddings, batch.targets
            )
        return rows

    def _degree_loss(self, embeddings: Tensor, targets: Rows) -> Tensor:
        """``[links]`` each node's error, spread over its links so that the mean is over nodes."""
        sides = targets["valid"].shape[1]
        links = torch.stack([targets[end][::sides, 0] for end in ("source", "target")], 1)
        lost = links.flatten().bincount(minlength=len(embeddings))
        errors = (self.degree(embeddings)[:, 0] - lost).square() / lost.clamp(min=1)
        link_errors = errors.index_select(0, links.flatten()).view(-1, 2).sum(1)
        return link_errors * len(links) / (lost > 0).sum()

    def metrics(self, rows: Rows) -> dict[str, float]:
        return super().metrics(rows) if "part" in rows else self.links.metrics(rows)

    def outcomes(self, rows: Rows) -> Rows:
        return super().outcomes(rows) if "part" in rows else self.links.outcomes(rows)
