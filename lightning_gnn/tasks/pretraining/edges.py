"""Restore hidden edges."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from lightning_gnn.graph import Batch, GraphSpec
from lightning_gnn.tasks.base import Objective, Rows
from lightning_gnn.tasks.graph import Readout
from lightning_gnn.tasks.pretraining.augmentations import EdgeDrop, View
from lightning_gnn.tasks.pretraining.base import PretrainingObjective


class MaskedEdges(PretrainingObjective):
    """The objective of the task ``link``, and a regression on each end's number of hidden links."""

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
        self.links, self.drop, self.degree_weight = links, EdgeDrop(rate), degree_weight
        self.degree = nn.Linear(width, 1) if degree_weight else None

    def pretext(
        self, encoder: Callable[[Batch], Tensor], batch: Batch, random: np.random.Generator
    ) -> Rows:
        targets = batch.targets
        vectors = encoder(
            self.drop.apply(View(batch), random).batch if "hide_more" in targets else batch
        )
        rows = self.links(lambda _: vectors, batch)
        if self.degree is None or "hits_at" in targets:
            return rows
        sides = targets["valid"].shape[1]
        ends = torch.stack([targets[end][::sides, 0] for end in ("source", "target")], 1)
        lost = ends.flatten().bincount(minlength=len(vectors))
        errors = (self.degree(vectors)[:, 0] - lost).square() / lost.clamp(min=1)
        # A node's error is spread over its links, so that the mean is one over the nodes.
        shares = (
            errors.index_select(0, ends.flatten()).view(-1, 2).sum(1) * len(ends) / (lost > 0).sum()
        )
        return rows | {"loss": rows["loss"] + self.degree_weight * shares}

    def metrics(self, rows: Rows) -> dict[str, float]:
        return self.links.metrics(rows) if "valid" in rows else super().metrics(rows)

    def outcomes(self, rows: Rows) -> Rows:
        return self.links.outcomes(rows) if "valid" in rows else super().outcomes(rows)
