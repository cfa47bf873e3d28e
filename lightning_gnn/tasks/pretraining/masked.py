"""The masked task."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch

from lightning_gnn.errors import InputError, check_choice, check_range
from lightning_gnn.graph import Graph, GraphSpec, Proposal, Seeds, Stage
from lightning_gnn.tasks.base import Objective, Split, Task
from lightning_gnn.tasks.graph import Readout
from lightning_gnn.tasks.link import LinkTask, UniformNegatives
from lightning_gnn.tasks.pretraining import attributes
from lightning_gnn.tasks.pretraining.base import HELD_OUT, PretrainingTask, only_embeds
from lightning_gnn.tasks.pretraining.edges import MaskedEdges

# The options that each target reads, with their defaults.
_OPTIONS: dict[str, dict[str, Any]] = {
    "attributes": {"rate": 0.5, "exponent": 3.0, "token": True, "decoder": "neighbors"},
    "edges": {"rate": 0.7, "degree_weight": 0.003},
}


class MaskedTask(PretrainingTask):
    """Learn vectors without labels, by restoring what is hidden. ``predict`` writes them.

    Args:
        target: ``attributes`` hides the features of some nodes (GraphMAE, Hou et al. 2022). The
            loss is cross-entropy for each categorical feature, and the scaled cosine error for the
            others. ``edges`` hides some edges, and tells them from random pairs (MaskGAE, Li et
            al. 2023).
        rate: The share that is hidden. By default 0.5 of the nodes, or 0.7 of the edges.
        exponent: For ``attributes``: of the cosine error. By default 3.
        token: For ``attributes``: put a learned vector in the place of hidden features, as is the
            default. Zeros instead keep sparse features sparse, which is much faster.
        decoder: For ``attributes``: ``neighbors``, the default, hides those nodes' vectors again,
            and attends to their neighbours'. ``mlp`` reads their own.
        degree_weight: For ``edges``: of the error in how many edges each node lost. By default
            0.003.
        level: Whether nodes or graphs get vectors. By default graphs, in a collection.
        readout: For graphs: one without weights. By default ``mean``.
        probe: If the data has labels, score a linear model on the vectors, and choose the epoch by
            it. The task ``node`` or ``graph`` here gives its split; false leaves labels unused.
        split_seed: Fixes the split, if the data has none. By default 0.
    """

    def __init__(
        self,
        target: Literal["attributes", "edges"] = "attributes",
        rate: float | None = None,
        *,
        exponent: float | None = None,
        token: bool | None = None,
        decoder: Literal["neighbors", "mlp"] | None = None,
        degree_weight: float | None = None,
        level: Literal["node", "graph"] | None = None,
        readout: Readout | str | None = None,
        probe: bool | Task | str = True,
        split_seed: int | None = None,
    ) -> None:
        self._take(level, readout, probe, split_seed)
        check_choice("target", target, _OPTIONS)
        given = {
            "rate": rate,
            "exponent": exponent,
            "token": token,
            "decoder": decoder,
            "degree_weight": degree_weight,
        }
        given = {name: value for name, value in given.items() if value is not None}
        for name in given.keys() - _OPTIONS[target].keys():
            raise InputError(f"{name} has no effect with target={target!r}. Leave it out.")
        own: dict[str, Any] = _OPTIONS[target] | given
        self.target, self._options = target, own
        check_range("rate", own["rate"], 0, 1)
        check_range("exponent", own.get("exponent", 1), 1, ends="[)")
        check_range("degree_weight", own.get("degree_weight", 0), ends="[)")
        check_choice("decoder", decoder, ("neighbors", "mlp", None))
        if self.readout is not None and list(self.readout.built(2).parameters()):
            raise InputError(
                "This task would not train the readout's weights. Use sum, mean or max."
            )
        pairs, shares = UniformNegatives(keep_source=False), [1 - 2 * HELD_OUT, HELD_OUT, HELD_OUT]
        self._links = LinkTask(
            "mlp",
            negatives=pairs,
            eval_negatives=pairs,
            split="random",
            fractions=shares,
            split_seed=split_seed or 0,
            region_share=own["rate"],
        )

    def _describe(self, graph: Graph) -> dict[str, Any]:
        if self.target == "edges":
            return {"target": "edges", "directed": self._links.links_of(graph).directed}
        return {"target": "attributes"}

    def after_transforms(self, split: Split) -> Split:
        categories = attributes.categories_of(split.stages["train"].graph)
        return replace(split, targets=split.targets | {"categories": categories})

    def _without_labels(self, graph: Graph) -> tuple[dict[str, Stage], dict[str, Any]]:
        if self.target == "attributes":
            return super()._without_labels(graph)
        split = self._links.split(graph)
        return split.stages, split.protocol

    def _pretext(self, stage: Stage) -> Stage:
        return stage if self.target == "attributes" else self._links.training_on_all(stage.graph)

    def seeds(self, stage: Stage, proposal: Proposal, seed: int) -> Seeds:
        if only_embeds(stage.targets):
            return super().seeds(stage, proposal, seed)
        in_region = proposal.region is not None or proposal.whole_graph
        if self.target == "edges":
            seeds = self._links.seeds(stage, proposal, seed)
            if stage.name == "train" and not in_region:  # the sampler's own edges are too few
                seeds.targets["hide_more"] = torch.empty(0)
            return seeds
        nodes, kept = super().seeds(stage, proposal, seed).nodes, None
        random = np.random.default_rng(seed)
        if in_region or stage.of_graphs:
            count = max(1, round(self._options["rate"] * len(nodes)))
            kept = torch.from_numpy(np.sort(random.choice(len(nodes), count, replace=False)))
        around = self._options["decoder"] == "neighbors"
        seeds = attributes.seeds_for(stage.graph, nodes, kept, proposal, around, random)
        seeds.kept = None if stage.of_graphs else kept
        return seeds

    def objective(self, spec: GraphSpec, width: int) -> Objective:
        readout = self._readout(spec, width)
        if self.target == "attributes":
            return attributes.MaskedAttributes(spec, readout, width, **self._options)
        targets = spec.targets | {"scorer": "mlp", "monitor": "auroc"}
        links = self._links.objective(replace(spec, targets=targets), width)
        return MaskedEdges(spec, readout, width, links, **self._options)
