"""Masked autoencoding of node features or of edges."""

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
from lightning_gnn.tasks.pretraining.base import (
    HELD_OUT_SHARE,
    MASK_WHOLE_BATCH,
    PretrainingTask,
    resolve_options,
    wants_embeddings,
)
from lightning_gnn.tasks.pretraining.edges import MaskedEdges

# The options that each target reads, with their defaults.
_OPTIONS: dict[str, dict[str, Any]] = {
    "attributes": {"rate": 0.5, "exponent": 3.0, "token": True, "decoder": "neighbors"},
    "edges": {"rate": 0.7, "degree_weight": 0.003},
}


class MaskedTask(PretrainingTask):
    """Self-supervised learning of node or graph embeddings, by reconstructing what is masked.

    ``predict`` writes the embeddings. For a masked node with features ``x`` and reconstruction
    ``z``, the loss is the scaled cosine error ``(1 - cos(x, z)) ** exponent``, averaged with a
    cross-entropy for each categorical feature. This follows Hou et al. 2022, "GraphMAE:
    Self-Supervised Masked Graph Autoencoders".

    Masked edges are told from random pairs of nodes by binary cross-entropy, while a regression
    predicts how many edges each node lost. This follows Li et al. 2023, "What's Behind the Mask:
    Understanding Masked Graph Modeling for Graph Autoencoders" (MaskGAE).

    Args:
        target: What is masked: ``attributes``, the features of some nodes (GraphMAE), or
            ``edges`` (MaskGAE).
        rate: The share that is masked. By default 0.5 of the nodes, or 0.7 of the edges.
        exponent: For ``attributes``, the exponent of the cosine error. By default 3.
        token: For ``attributes``, whether a learned mask token replaces masked features, which is
            the default. Otherwise zeros do, which keeps sparse features sparse and is much faster.
        decoder: For ``attributes``, what the decoder reads. ``neighbors``, the default, attends to
            the embeddings of a node's unmasked neighbours. ``mlp`` reads the node's own.
        degree_weight: For ``edges``, the weight of the degree regression. By default 0.003.
        level: Whether nodes or graphs are embedded. By default graphs, if the data is a collection.
        readout: Pools node embeddings on the level of graphs. It must have no weights. By default
            ``mean``.
        probe: If the data has labels, evaluate a linear model on the frozen embeddings, and select
            the best epoch by it. The task ``node`` or ``graph`` here sets the probe's split, and
            false leaves the labels unused.
        split_seed: Seeds the split, if the data has none. By default 0.

    Example:
        >>> import torch
        >>> from lightning_gnn import Graph
        >>> from lightning_gnn.tasks import MaskedTask
        >>> graph = Graph([[0], [1]], x=torch.rand(20, 3), y=torch.arange(20) % 2)
        >>> MaskedTask("attributes", rate=0.3).split(graph).summary
        'attributes, on nodes; probe: binary, 2 classes, of which 1 (50%) is the positive one'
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
        self._set_options(level, readout, probe, split_seed)
        check_choice("target", target, _OPTIONS)
        self.target = target
        self._options = resolve_options(
            _OPTIONS[target],
            f"target={target!r}",
            rate=rate,
            exponent=exponent,
            token=token,
            decoder=decoder,
            degree_weight=degree_weight,
        )
        check_range("rate", self._options["rate"], 0, 1)
        if exponent is not None:
            check_range("exponent", exponent, 1, ends="[)")
        if degree_weight is not None:
            check_range("degree_weight", degree_weight, ends="[)")
        check_choice("decoder", decoder, ("neighbors", "mlp", None))
        if self.readout is not None and list(self.readout.built(2).parameters()):
            raise InputError(
                "This task would not train the readout's weights. Use sum, mean or max."
            )
        random_pairs = UniformNegatives(keep_source=False)
        self._link_task = LinkTask(
            "mlp",
            negatives=random_pairs,
            eval_negatives=random_pairs,
            split="random",
            fractions=[1 - 2 * HELD_OUT_SHARE, HELD_OUT_SHARE, HELD_OUT_SHARE],
            split_seed=split_seed or 0,
            region_share=self._options["rate"],
        )

    def after_transforms(self, split: Split) -> Split:
        """Note which of the transformed features are categorical."""
        categories = attributes.categorical_columns(split.stages["train"].graph)
        return replace(split, targets=split.targets | {"categories": categories})

    def seeds(self, stage: Stage, proposal: Proposal, seed: int) -> Seeds:
        """Choose the nodes or edges that a step masks and reconstructs."""
        if wants_embeddings(stage.targets):
            return super().seeds(stage, proposal, seed)
        # In a region, a share of the items is masked. A sampler that expands seeds proposes only
        # a few of its mini-batch's items: all of them are masked, and the objective masks more.
        in_region = proposal.region is not None or proposal.whole_graph
        if self.target == "edges":
            seeds = self._link_task.seeds(stage, proposal, seed)
            if stage.name == "train" and not in_region:
                seeds.targets[MASK_WHOLE_BATCH] = torch.empty(0)
            return seeds

        nodes = super().seeds(stage, proposal, seed).nodes
        random = np.random.default_rng(seed)
        chosen = None
        if in_region or stage.kind == "graph":
            count = max(1, round(self._options["rate"] * len(nodes)))
            chosen = torch.from_numpy(np.sort(random.choice(len(nodes), count, replace=False)))
            nodes = nodes[chosen]
        seeds = attributes.masked_seeds(
            stage.graph,
            nodes,
            proposal.region,
            random,
            with_neighbors=self._options["decoder"] == "neighbors",
            mask_whole_batch=chosen is None,
        )
        if stage.kind == "node":
            seeds.kept = chosen
        return seeds

    def objective(self, spec: GraphSpec, width: int) -> Objective:
        """Make the decoder of the features or of the edges."""
        readout = self._build_readout(spec, width)
        if self.target == "attributes":
            return attributes.MaskedAttributes(spec, readout, width, **self._options)
        targets = spec.targets | {"scorer": "mlp", "monitor": "auroc"}
        links = self._link_task.objective(replace(spec, targets=targets), width)
        return MaskedEdges(spec, readout, width, links, **self._options)

    def _describe_pretext(self, graph: Graph) -> dict[str, Any]:
        if self.target == "attributes":
            return {"target": "attributes"}
        return {"target": "edges", "directed": self._link_task.links_of(graph).directed}

    def _split_without_labels(self, graph: Graph) -> tuple[dict[str, Stage], dict[str, Any]]:
        if self.target == "attributes":
            return super()._split_without_labels(graph)
        split = self._link_task.split(graph)
        return split.stages, split.protocol

    def _pretext_stage(self, stage: Stage) -> Stage:
        if self.target == "attributes":
            return stage
        return self._link_task.training_on_all(stage.graph)
