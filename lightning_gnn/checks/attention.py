"""Whether learned edge weights sum to 1 where the encoder says that they do."""

import copy
import inspect
from typing import Any

import torch
from torch import Tensor, nn

from lightning_gnn.checks.findings import Finding, NotApplicable
from lightning_gnn.checks.probes import probes_of
from lightning_gnn.checks.trial import Trial
from lightning_gnn.graph import CSR, Graph
from lightning_gnn.ops import backend

_WORDS = {"dst": "incoming", "src": "outgoing"}

Weights = tuple[dict[str, Tensor], Tensor]
"""Each edge's ends, and ``[edges, heads]``."""


def attention(trial: Trial) -> Finding:
    declared, probes = trial.encoder.attends_over, probes_of(trial)
    if declared is None:
        raise NotApplicable("The encoder declares that its edge weights are not normalised.")
    generator = torch.Generator().manual_seed(0)
    graph = probes.shaped(24, torch.randint(24, (2, 80), generator=generator))
    other = copy.deepcopy(probes.encoder).requires_grad_(False)
    for each in other.parameters():
        each.add_(torch.randn(each.shape, generator=generator), alpha=0.1)
    # Attention is the weights that change with the parameters.
    fixed = [weights for _, weights in _watched(probes.encoder, graph)]
    learned = [
        (ends, weights)
        for ends, weights in _watched(other, graph)
        if not any(torch.equal(weights, each) for each in fixed)
    ]
    if not learned:
        raise NotApplicable(
            "No learned edge weights pass through lightning_gnn.ops or a PyG layer."
        )
    opposite = "src" if declared == "dst" else "dst"
    for ends, weights in learned:
        low, high = _sums(ends[declared], weights)
        if _even(low, high):
            continue
        said = f"Over a node's {_WORDS[declared]} edges, attention sums to {low:.3g} to {high:.3g}"
        if _even(*_sums(ends[opposite], weights)):
            return Finding(
                "fail",
                f"{said}: it is normalised over the {_WORDS[opposite]} ones.",
                f"Take the softmax over {declared!r}, or declare attends_over = {opposite!r}.",
            )
        return Finding(
            "fail" if weights.isnan().any() or _is_distribution(weights) else "warn",
            f"{said}.",
            "Normalise with ops.edge_softmax. For gates, declare attends_over = None.",
        )
    low, high = _sums(learned[0][0][declared], learned[0][1])
    return Finding(
        "pass", f"Attention sums to {high:.6g} over each node's {_WORDS[declared]} edges."
    )


def _even(low: float, high: float) -> bool:
    """A solver may scale all weights alike."""
    return low > 0 and high - low <= 1e-4 * high


def _is_distribution(weights: Tensor) -> bool:
    """The mark of a softmax over all edges, or over the heads."""
    sums = [weights.sum(0), *[weights.sum(1)] * (weights.shape[1] > 1)]
    return any(bool(((each - 1).abs() < 1e-4).all()) for each in sums)


def _sums(groups: Tensor, weights: Tensor) -> tuple[float, float]:
    index = groups.unique(return_inverse=True)[1]
    sums = weights.new_zeros(int(index.max()) + 1, weights.shape[1]).index_add_(0, index, weights)
    return float(sums.min()), float(sums.max())


@torch.no_grad()
def _watched(encoder: nn.Module, graph: Graph) -> list[Weights]:
    found: list[Weights] = []

    def from_ops(csr: CSR, weights: Tensor) -> None:
        if csr.num_edges and csr.num_rows == graph.num_nodes:
            found.append(({"dst": csr.row, "src": csr.col}, weights.clone()))

    def from_pyg(layer: nn.Module, args: Any, options: Any, _: Any) -> None:
        pair = layer.forward(*args, **options | {"return_attention_weights": True})[1]
        if isinstance(pair, tuple) and isinstance(pair[0], Tensor) and pair[0].dim() == 2:
            edges, weights = pair
            found.append(({"dst": edges[1], "src": edges[0]}, weights.reshape(len(weights), -1)))

    hooks = [
        layer.register_forward_hook(from_pyg, with_kwargs=True)
        for layer in encoder.modules()
        if "return_attention_weights" in inspect.signature(layer.forward).parameters
    ]
    try:
        with backend.watching(from_ops):
            torch.default_generator.manual_seed(0)
            encoder(graph.as_batch())
    finally:
        for hook in hooks:
            hook.remove()
    return found
