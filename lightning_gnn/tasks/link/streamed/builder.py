"""Build the stages of a large graph from the split of its sample."""

from dataclasses import fields
from typing import Any

import numpy as np
import torch
from numpy import ndarray as Array

from lightning_gnn._cpu.jit import array
from lightning_gnn.graph import Graph
from lightning_gnn.graph.on_demand import without_slots
from lightning_gnn.tasks.link.builder import StageBuilder
from lightning_gnn.tasks.link.edge_split import EdgeSplit, split_edges
from lightning_gnn.tasks.link.negatives.queries import Queries
from lightning_gnn.tasks.link.stage import LinkStage
from lightning_gnn.tasks.link.streamed.known import StreamedKnown
from lightning_gnn.tasks.link.streamed.links import StreamedLinks
from lightning_gnn.tasks.link.streamed.training import LinkMarks, StreamedStage


def split_sample(links: StreamedLinks, fractions: list[float] | None, seed: int) -> EdgeSplit:
    """``fractions`` are shares of all links. The default ones are shares of the sample."""
    if fractions and links.share < 1:
        val, test = (fraction / links.share for fraction in fractions[1:])
        fractions = [1 - val - test, val, test]
    split = split_edges(links, fractions, seed)
    protocol: dict[str, Any] = split.protocol | {"out_of_core": True}
    if "fractions" in protocol:
        val, test = (float(f"{part * links.share:.6g}") for part in protocol["fractions"][1:])
        protocol["fractions"] = [round(1 - val - test, 12), val, test]
    if "completed" in protocol:
        protocol["completed"] = f"val is {links.share / 10:.2%} of the training links"
    return split._replace(protocol=protocol)


class StreamedBuilder(StageBuilder):
    """A stage's graph is a view of the whole one, without the sample's held-out edges."""

    links: StreamedLinks
    known_type = StreamedKnown
    _marks: LinkMarks

    def _held_out(self, last_stage: int) -> Array:
        return self.links.slots[self.split.of_slot > last_stage]

    def _without_later_edges(self, last_stage: int) -> Graph:
        return without_slots(self.links.whole, torch.from_numpy(self._held_out(last_stage)))

    def _for_training(self, stage: LinkStage) -> LinkStage:
        self._marks = LinkMarks.of(self.links, self._held_out(0))
        options = {field.name: getattr(stage, field.name) for field in fields(LinkStage)}
        options |= {"items": self._marks.pairs(self.links.whole), "targets": {}}
        return StreamedStage(**options, marks=self._marks, sampled=stage.items)

    def _has_training_edges(self) -> Array:
        return self._marks.is_source | (np.diff(array(self._message_graph(0).csr.rowptr)) > 0)

    def _look_for_shortcuts(self, stage: LinkStage, queries: Queries, pairs: Array) -> None:
        """It would take a list of all links."""
