"""Contrastive self-supervised learning: InfoNCE, Deep Graph Infomax and CCA-SSG."""

import math
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from lightning_gnn import ops
from lightning_gnn.errors import InputError, check_choice, check_count, check_range
from lightning_gnn.graph import Batch, Graph, GraphSpec, Proposal, features
from lightning_gnn.graph.devices import placed
from lightning_gnn.tasks.base import Encode, Objective, Rows, Task
from lightning_gnn.tasks.graph import Readout
from lightning_gnn.tasks.graph.collection import seeds_by_graph
from lightning_gnn.tasks.heads import at_least_float32
from lightning_gnn.tasks.pretraining.augmentations import Augmentation, EdgeDrop, FeatureMask, View
from lightning_gnn.tasks.pretraining.base import (
    PretrainingObjective,
    PretrainingTask,
    resolve_options,
)

# The options that each method reads, with their defaults.
_OPTIONS: dict[str, dict[str, Any]] = {
    "infonce": {"temperature": 0.5, "group_size": 512, "augmentations": None},
    "dgi": {},
    "cca": {"decorrelation": 1e-3, "augmentations": None},
}
# With more similarities than this in a step, they are recomputed in the backward pass.
KEPT_SIMILARITIES = 1 << 24


class ContrastiveTask(PretrainingTask):
    """Self-supervised learning of node or graph embeddings, by comparing views of the data.

    ``predict`` writes the embeddings. With ``u`` and ``v`` for two augmented views, the losses are:

        infonce   -log( exp(uᵢ · vᵢ / τ) / Σₓ exp(uᵢ · x / τ) ), averaged with u and v swapped
        dgi       -( log sigmoid(hᵢ · W s) + log(1 - sigmoid(cᵢ · W s)) ) / 2
        cca       ‖uᵢ - vᵢ‖² / 2 + λ ( ‖UᵀU / n - I‖² + ‖VᵀV / n - I‖² )

    In ``infonce`` the embeddings pass a projection MLP and have length 1, and ``x`` runs over all
    other embeddings of both views. In ``dgi``, ``h`` is a node's embedding, ``c`` its embedding
    under shuffled features, and ``s`` the sigmoid of the mean or readout of ``h``. In ``cca`` each
    channel is standardised over the step's ``n`` items.

    The papers are Zhu et al. 2020, "Deep Graph Contrastive Representation Learning" (GRACE); You et
    al. 2020, "Graph Contrastive Learning with Augmentations" (GraphCL); Velickovic et al. 2019,
    "Deep Graph Infomax" (https://arxiv.org/abs/1809.10341); and Zhang et al. 2021, "From Canonical
    Correlation Analysis to Self-supervised Graph Neural Networks" (CCA-SSG).

    Args:
        method: ``infonce`` tells an item's second view from the views of other items (GRACE,
            GraphCL). ``dgi`` tells real nodes from nodes with shuffled features, given a summary
            of their graph or mini-batch (Deep Graph Infomax). ``cca`` makes two views agree and
            their channels uncorrelated (CCA-SSG).
        augmentations: Applied in turn to make each view. By default ``edge_drop``, and
            ``feature_mask`` if there are features.
        temperature: The temperature of ``infonce``. By default 0.5.
        group_size: ``infonce`` compares a step's items within random groups of at most this size,
            so that its cost is linear. By default 512.
        decorrelation: The weight of ``cca``'s decorrelation term. By default 0.001.
        level: Whether nodes or graphs are embedded. By default graphs, if the data is a collection.
        readout: Pools node embeddings on the level of graphs. By default ``mean``.
        probe: If the data has labels, evaluate a linear model on the frozen embeddings, and select
            the best epoch by it. The task ``node`` or ``graph`` here sets the probe's split, and
            false leaves the labels unused.
        split_seed: Seeds the split, if the data has none. By default 0.

    Example:
        >>> from lightning_gnn import Graph
        >>> from lightning_gnn.tasks.pretraining import ContrastiveTask, EdgeDrop
        >>> task = ContrastiveTask("infonce", augmentations=[EdgeDrop(0.3), "node_drop"])
        >>> task.split(Graph([range(99), range(1, 100)])).counts
        {'train': 90, 'val': 5, 'test': 5}
    """

    def __init__(
        self,
        method: Literal["infonce", "dgi", "cca"] = "infonce",
        augmentations: list[Augmentation | str] | None = None,
        *,
        temperature: float | None = None,
        group_size: int | None = None,
        decorrelation: float | None = None,
        level: Literal["node", "graph"] | None = None,
        readout: Readout | str | None = None,
        probe: bool | Task | str = True,
        split_seed: int | None = None,
    ) -> None:
        self._set_options(level, readout, probe, split_seed)
        check_choice("method", method, _OPTIONS)
        if augmentations is not None:
            if not isinstance(augmentations, list | tuple):
                raise InputError(f"augmentations={augmentations!r} cannot work. Give a list.")
            augmentations = list(map(Augmentation.create, augmentations))
            self._init_args["augmentations"] = augmentations
        self.method = method
        self._options = resolve_options(
            _OPTIONS[method],
            f"method={method!r}",
            augmentations=augmentations,
            temperature=temperature,
            group_size=group_size,
            decorrelation=decorrelation,
        )
        if temperature is not None:
            check_range("temperature", temperature)
        if group_size is not None:
            check_count("group_size", group_size, 2)
        if decorrelation is not None:
            check_range("decorrelation", decorrelation)

    def check_sampler(self, proposal: Proposal) -> None:
        """Refuse mini-batches of one item, unless the method is ``dgi``."""
        if self.method != "dgi" and len(proposal.items) < 2 and proposal.region is None:
            raise InputError(f"{self.method} compares the items of a step. Raise the batch size.")

    def objective(self, spec: GraphSpec, width: int) -> Objective:
        """Make the method's loss, with its projection head or discriminator if it has one."""
        readout = self._build_readout(spec, width)
        if self.method == "dgi":
            _require_features(spec, "dgi")
            return Infomax(spec, readout, width)
        options = self._options.copy()
        augmentations = options.pop("augmentations")
        if augmentations is None:
            augmentations = [EdgeDrop(), FeatureMask()] if spec.num_features else [EdgeDrop()]
        for augmentation in augmentations:
            if augmentation.needs_features:
                _require_features(spec, augmentation.plugin_name())
        if self.method == "cca":
            return CanonicalCorrelation(spec, readout, augmentations, **options)
        return InfoNCE(spec, readout, augmentations, width, **options)

    def _describe_pretext(self, graph: Graph) -> dict[str, Any]:
        return {"method": self.method}


def _require_features(spec: GraphSpec, needed_by: str) -> None:
    if not spec.num_features:
        raise InputError(
            f"{needed_by} changes features, and the nodes have none. Add some with a transform "
            "such as degree or random_walk, or leave it out."
        )


class TwoViews(PretrainingObjective):
    """The base of the objectives that compare two augmented views of a mini-batch."""

    def __init__(
        self, spec: GraphSpec, readout: Readout | None, augmentations: list[Augmentation]
    ) -> None:
        super().__init__(spec, readout)
        self.augmentations = augmentations

    def embed_view(self, encoder: Encode, batch: Batch, random: np.random.Generator) -> Tensor:
        """The ``[items, width]`` embeddings in one random view."""
        view = View(batch)
        for augmentation in self.augmentations:
            view = augmentation.apply(view, random)
        embeddings = encoder(view.batch)
        if self.readout is None:
            return embeddings
        graphs = seeds_by_graph(batch)
        if view.present is not None:
            graphs = graphs.keep(placed(view.present, graphs.device)[batch.seed_index])
        return self.readout(embeddings, graphs).to(embeddings.dtype)


class InfoNCE(TwoViews):
    """The loss of GRACE and GraphCL, within random groups of a step's items."""

    def __init__(
        self,
        spec: GraphSpec,
        readout: Readout | None,
        augmentations: list[Augmentation],
        width: int,
        temperature: float,
        group_size: int,
    ) -> None:
        super().__init__(spec, readout, augmentations)
        self.temperature = temperature
        self.group_size = group_size
        in_dim = width if readout is None else readout.out_dim
        self.project = nn.Sequential(nn.Linear(in_dim, width), nn.ELU(), nn.Linear(width, width))

    def pretext(self, encoder: Encode, batch: Batch, random: np.random.Generator) -> Rows:
        projected = [self.project(self.embed_view(encoder, batch, random)) for _ in range(2)]
        views = functional.normalize(at_least_float32(torch.stack(projected)), dim=2)
        count = views.shape[1]
        order = placed(torch.from_numpy(random.permutation(count)), views.device)
        groups = views.index_select(1, order).tensor_split(math.ceil(count / self.group_size), 1)
        if 4 * count * min(count, self.group_size) > KEPT_SIMILARITIES:
            losses = [checkpoint(self._losses, group, use_reentrant=False) for group in groups]
        else:
            losses = list(map(self._losses, groups))
        return {"loss": torch.cat(losses).index_select(0, order.argsort())}

    def _losses(self, views: Tensor) -> Tensor:
        """``[items]`` from ``[2, items, width]``. Negatives are the other items, in both views."""
        count = views.shape[1]
        both = views.flatten(0, 1)
        logits = (both @ (both.t() / self.temperature)).fill_diagonal_(-torch.inf)
        positives = torch.arange(2 * count, device=views.device).roll(count)
        return functional.cross_entropy(logits, positives, reduction="none").view(2, count).mean(0)


class CanonicalCorrelation(TwoViews):
    """The loss of CCA-SSG, which needs neither negatives nor weights."""

    def __init__(
        self,
        spec: GraphSpec,
        readout: Readout | None,
        augmentations: list[Augmentation],
        decorrelation: float,
    ) -> None:
        super().__init__(spec, readout, augmentations)
        self.decorrelation = decorrelation

    def pretext(self, encoder: Encode, batch: Batch, random: np.random.Generator) -> Rows:
        views = torch.stack([self.embed_view(encoder, batch, random) for _ in range(2)])
        with torch.autocast(views.device.type, enabled=False):
            views = at_least_float32(views)
            views = views - views.mean(1, keepdim=True)
            views = views * (views.square().mean(1, keepdim=True) + 1e-8).rsqrt()
            identity = torch.eye(views.shape[2], device=views.device)
            correlation = (views.mT @ views / views.shape[1] - identity).square().sum()
        distance = (views[0] - views[1]).square().sum(1) / 2
        return {"loss": distance + self.decorrelation * correlation}


class Infomax(PretrainingObjective):
    """Deep Graph Infomax. The summary is that of each graph, or of all of a step's nodes."""

    def __init__(self, spec: GraphSpec, readout: Readout | None, width: int) -> None:
        super().__init__(spec, readout)
        self.compare = nn.Linear(width if readout is None else readout.out_dim, width, bias=False)

    def pretext(self, encoder: Encode, batch: Batch, random: np.random.Generator) -> Rows:
        real = encoder(batch)
        assert batch.features is not None
        order = placed(torch.from_numpy(random.permutation(batch.num_nodes)), real.device)
        corrupted = encoder(batch.replace(x=features.take(batch.features, order)))
        if self.readout is None:
            summary = self.compare(real.mean(0).sigmoid()).to(real.dtype)
            return {"loss": _discriminator_loss(real @ summary, corrupted @ summary)}
        graphs = seeds_by_graph(batch)
        summaries = self.compare(self.readout(real, graphs).to(real.dtype).sigmoid())
        node_losses = _discriminator_loss(
            ops.sddmm(graphs, summaries, real), ops.sddmm(graphs, summaries, corrupted)
        )
        return {"loss": ops.spmm(graphs, node_losses, reduce="mean")[:, 0]}


def _discriminator_loss(real_logits: Tensor, corrupted_logits: Tensor) -> Tensor:
    return (functional.softplus(-real_logits) + functional.softplus(corrupted_logits)) / 2
