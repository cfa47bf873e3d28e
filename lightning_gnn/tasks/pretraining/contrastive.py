"""The contrastive task."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from lightning_gnn import ops
from lightning_gnn.errors import InputError, check_choice, check_count, check_range
from lightning_gnn.graph import CSR, Batch, Graph, GraphSpec, Proposal, features
from lightning_gnn.graph.devices import placed
from lightning_gnn.tasks.base import Objective, Rows, Task
from lightning_gnn.tasks.graph import Readout, items
from lightning_gnn.tasks.pretraining.augmentations import Augmentation, EdgeDrop, FeatureMask, View
from lightning_gnn.tasks.pretraining.base import PretrainingObjective, PretrainingTask

# The options that each method reads, with their defaults.
_OPTIONS: dict[str, dict[str, Any]] = {
    "infonce": {"temperature": 0.5, "group_size": 512, "augmentations": None},
    "dgi": {},
    "cca": {"decorrelation": 1e-3, "augmentations": None},
}
# With more similarities than this in a step, they are computed again for backward.
KEPT_SIMILARITIES = 1 << 24


class ContrastiveTask(PretrainingTask):
    """Learn vectors without labels, by comparing views. ``predict`` writes them.

    Args:
        method: ``infonce`` tells an item's other view from those of other items (GRACE, Zhu et
            al. 2020; GraphCL, You et al. 2020). ``dgi`` tells nodes from nodes with shuffled
            features, given the mean of their graph or step (Velickovic et al. 2019). ``cca`` makes
            two views agree and their columns uncorrelated (CCA-SSG, Zhang et al. 2021).
        augmentations: Applied in turn to make each view. By default ``edge_drop``, and
            ``feature_mask`` if there are features.
        temperature: For ``infonce``. By default 0.5.
        group_size: For ``infonce``: a step's items are compared within random groups of at most
            this many, so that the cost is linear. By default 512.
        decorrelation: For ``cca``: the weight of that term. By default 0.001.
        level: Whether nodes or graphs get vectors. By default graphs, in a collection.
        readout: For graphs. By default ``mean``.
        probe: If the data has labels, score a linear model on the vectors, and choose the epoch by
            it. The task ``node`` or ``graph`` here gives its split; false leaves labels unused.
        split_seed: Fixes the split, if the data has none. By default 0.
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
        self._take(level, readout, probe, split_seed)
        check_choice("method", method, _OPTIONS)
        if augmentations is not None:
            if not isinstance(augmentations, list | tuple):
                raise InputError(f"augmentations={augmentations!r} cannot work. Give a list.")
            augmentations = self._init_args["augmentations"] = list(
                map(Augmentation.create, augmentations)
            )
        numbers = {
            "temperature": temperature,
            "group_size": group_size,
            "decorrelation": decorrelation,
        }
        given = {
            k: v for k, v in (numbers | {"augmentations": augmentations}).items() if v is not None
        }
        for name in given.keys() - _OPTIONS[method].keys():
            raise InputError(f"{name} has no effect with method={method!r}. Leave it out.")
        for name in given.keys() & numbers.keys():
            check_count(name, given[name], 2) if name == "group_size" else check_range(
                name, given[name]
            )
        self._options: dict[str, Any] = _OPTIONS[method] | given
        self.method = method

    def _describe(self, graph: Graph) -> dict[str, Any]:
        return {"method": self.method}

    def check_sampler(self, proposal: Proposal) -> None:
        if self.method != "dgi" and len(proposal.items) < 2 and proposal.region is None:
            raise InputError(f"{self.method} compares the items of a step. Raise the batch size.")

    def objective(self, spec: GraphSpec, width: int) -> Objective:
        readout, own = self._readout(spec, width), self._options
        views = own.get("augmentations")
        if views is None:
            views = [EdgeDrop(), *[FeatureMask()] * _has_features(spec)]
        needy = [each.plugin_name() for each in views if each.needs_features]
        if not _has_features(spec) and (needy or self.method == "dgi"):
            raise InputError(
                f"{needy[0] if needy else 'dgi'} changes features, and the nodes have none. Add "
                "some with a transform such as degree or random_walk, or leave it out."
            )
        if self.method == "dgi":
            return Infomax(spec, readout, width)
        if self.method == "cca":
            return Correlation(spec, readout, views, own["decorrelation"])
        return InfoNCE(spec, readout, views, width, own["temperature"], own["group_size"])


def _has_features(spec: GraphSpec) -> bool:
    return spec.num_features > 0


class TwoViews(PretrainingObjective):
    def __init__(self, spec: GraphSpec, readout: Readout | None, views: list[Augmentation]) -> None:
        super().__init__(spec, readout)
        self.augmentations = views

    def view(
        self, encoder: Callable[[Batch], Tensor], batch: Batch, random: np.random.Generator
    ) -> Tensor:
        """``[items, width]`` for one random view."""
        view = View(batch)
        for augmentation in self.augmentations:
            view = augmentation.apply(view, random)
        vectors = encoder(view.batch)
        if self.readout is None:
            return vectors
        graphs = items.seeds_by_graph(batch)
        if view.present is not None:
            graphs = graphs.keep(placed(view.present, graphs.device)[batch.seed_index])
        return self.readout(vectors, graphs).to(vectors.dtype)


class InfoNCE(TwoViews):
    def __init__(
        self,
        spec: GraphSpec,
        readout: Readout | None,
        views: list[Augmentation],
        width: int,
        temperature: float,
        group_size: int,
    ) -> None:
        super().__init__(spec, readout, views)
        self.temperature, self.group_size = temperature, group_size
        inputs = width if readout is None else readout.out_dim
        self.project = nn.Sequential(nn.Linear(inputs, width), nn.ELU(), nn.Linear(width, width))

    def pretext(
        self, encoder: Callable[[Batch], Tensor], batch: Batch, random: np.random.Generator
    ) -> Rows:
        views = torch.stack([self.project(self.view(encoder, batch, random)) for _ in range(2)])
        views = functional.normalize(
            views.to(torch.promote_types(views.dtype, torch.float32)), dim=2
        )
        order = placed(torch.from_numpy(random.permutation(count := views.shape[1])), views.device)
        groups = views.index_select(1, order).tensor_split(-(-count // self.group_size), 1)
        again = 4 * count * min(count, self.group_size) > KEPT_SIMILARITIES
        losses = [
            checkpoint(self._losses, each, use_reentrant=False) if again else self._losses(each)
            for each in groups
        ]
        return {"loss": torch.cat(losses).index_select(0, order.argsort())}

    def _losses(self, views: Tensor) -> Tensor:
        """Each of ``[2, items, width]`` against all others, of either view."""
        both, count = views.flatten(0, 1), views.shape[1]
        logits = (both @ (both.t() / self.temperature)).fill_diagonal_(-torch.inf)
        partners = torch.arange(2 * count, device=views.device).roll(count)
        return functional.cross_entropy(logits, partners, reduction="none").view(2, count).mean(0)


class Correlation(TwoViews):
    def __init__(
        self, spec: GraphSpec, readout: Readout | None, views: list[Augmentation], weight: float
    ) -> None:
        super().__init__(spec, readout, views)
        self.weight = weight

    def pretext(
        self, encoder: Callable[[Batch], Tensor], batch: Batch, random: np.random.Generator
    ) -> Rows:
        views = torch.stack([self.view(encoder, batch, random) for _ in range(2)])
        with torch.autocast(views.device.type, enabled=False):
            views = views.to(torch.promote_types(views.dtype, torch.float32))
            views = views - views.mean(1, keepdim=True)
            views = views * (views.square().mean(1, keepdim=True) + 1e-8).rsqrt()
            identity = torch.eye(views.shape[2], device=views.device)
            excess = (views.mT @ views / views.shape[1] - identity).square().sum()
        return {"loss": (views[0] - views[1]).square().sum(1) / 2 + self.weight * excess}


class Infomax(PretrainingObjective):
    def __init__(self, spec: GraphSpec, readout: Readout | None, width: int) -> None:
        super().__init__(spec, readout)
        self.compare = nn.Linear(width if readout is None else readout.out_dim, width, bias=False)

    def pretext(
        self, encoder: Callable[[Batch], Tensor], batch: Batch, random: np.random.Generator
    ) -> Rows:
        real, x = encoder(batch), batch.features
        assert x is not None
        order = placed(torch.from_numpy(random.permutation(batch.num_nodes)), real.device)
        fake = encoder(batch.replace(x=features.take(x, order)))
        if self.readout is None:
            summary = self.compare(real.mean(0).sigmoid()).to(real.dtype)
            return {"loss": _told_apart(real @ summary, fake @ summary)}
        graphs: CSR = items.seeds_by_graph(batch)
        summaries = self.compare(self.readout(real, graphs).to(real.dtype).sigmoid())
        losses = _told_apart(*(ops.sddmm(graphs, summaries, each) for each in (real, fake)))
        return {"loss": ops.spmm(graphs, losses, reduce="mean")[:, 0]}


def _told_apart(real: Tensor, fake: Tensor) -> Tensor:
    return (functional.softplus(-real) + functional.softplus(fake)) / 2
