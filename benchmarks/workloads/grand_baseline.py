"""GRAND as a competent user writes it with PyG and torchdiffeq."""

import copy

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, normalize
from torch_geometric.utils import add_remaining_self_loops, scatter, softmax
from torchdiffeq import odeint

from lightning_gnn.encoders import GRAND


class Baseline(nn.Module):
    """Computes the same function as a built ``GRAND`` and a head, from copies of their weights.

    It integrates with dopri5 at the authors' tolerances, ``atol = 1e-7 s`` and ``rtol = 1e-9 s``,
    and differentiates directly, which is faster than their adjoint. With ``sparse`` its products
    are those of a ``SparseTensor``, and else a gather and a scatter, as in the authors' code.
    """

    def __init__(
        self, ours: GRAND, head: nn.Linear, edge_index: Tensor, scale: float, sparse: bool
    ) -> None:
        super().__init__()
        self.options = vars(ours).copy()
        self.scale = scale
        parts = (ours.input, ours.attention.query, ours.attention.key, head)
        self.input, self.query, self.key, self.head = copy.deepcopy(parts)
        self.rate, self.source = copy.deepcopy((ours.rate_logit, ours.source_weight))
        edges = add_remaining_self_loops(edge_index)[0]
        self.src, self.dst = edges[:, (edges[1] * edges.shape[1] + edges[0]).argsort()]
        self.fixed: tuple[str, int] | None = None  # a method and its steps, in place of dopri5
        self.matrix = None
        if sparse:
            from torch_sparse import SparseTensor

            self.matrix = SparseTensor(row=self.dst, col=self.src, is_sorted=True).fill_cache_()

    def attention(self, x: Tensor) -> Tensor:
        heads = self.options["heads"]
        query, key = (layer(x).view(len(x), heads, -1) for layer in (self.query, self.key))
        if self.options["score"] == "cosine":
            query, key = normalize(query, dim=2), normalize(key, dim=2)
        else:
            query = query / query.shape[2] ** 0.5
        scores = (query.index_select(0, self.dst) * key.index_select(0, self.src)).sum(2)
        group = self.dst if self.options["normalize"] == "rows" else self.src
        if self.options["normalizer"] == "softmax":
            return softmax(scores, group, num_nodes=len(x)).mean(1)
        z = scores - scores.max()
        kernel = (z + (z.square() + 4).sqrt()) / 2
        return (kernel / scatter(kernel, group, dim_size=len(x)).index_select(0, group)).mean(1)

    def diffuse(self, features: Tensor) -> Tensor:
        initial = self.input(dropout(features, self.options["input_dropout"], self.training))
        fixed = self.attention(initial) if self.options["variant"] == "l" else None
        rate = self.rate.sigmoid()
        forcing = self.source * initial.detach()

        def slope(t: Tensor, x: Tensor) -> Tensor:
            weights = self.attention(x) if fixed is None else fixed
            if self.matrix is not None:
                return rate * (self.matrix.set_value(weights, layout="coo") @ x - x) + forcing
            messages = weights[:, None] * x.index_select(0, self.src)
            return rate * (scatter(messages, self.dst, dim_size=len(x)) - x) + forcing

        times = torch.tensor([0, self.options["time"]])
        if self.fixed is not None:
            method, steps = self.fixed
            step = {"step_size": self.options["time"] / steps * (1 + 1e-6)}
            return odeint(slope, initial, times, method=method, options=step)[-1]
        return odeint(slope, initial, times, atol=1e-7 * self.scale, rtol=1e-9 * self.scale)[-1]

    def forward(self, features: Tensor) -> Tensor:
        state = self.diffuse(features).relu()
        return self.head(dropout(state, self.options["dropout"], self.training))
