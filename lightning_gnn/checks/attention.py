"""Checks that attention is normalised over the edges that the encoder declares."""

import torch
from torch import Tensor

from lightning_gnn.checks.findings import Finding, NotApplicable
from lightning_gnn.checks.probes import probe_of
from lightning_gnn.checks.tracing import WeightedEdges, trace_edge_weights
from lightning_gnn.checks.trial import Trial, copied
from lightning_gnn.encoders.grand.measured import COLLAPSED

_SIDES = {"dst": "incoming", "src": "outgoing"}


def attention(trial: Trial) -> Finding:
    """Sums the learned edge weights at each node of a small random graph."""
    declared = trial.encoder.attends_over
    probe = probe_of(trial)
    if declared is None:
        raise NotApplicable("The encoder declares that its edge weights are not normalised.")
    generator = torch.Generator().manual_seed(0)
    edge_index = torch.randint(24, (2, 80), generator=generator)
    graph = probe.with_edges(24, edge_index[:, edge_index[0] != edge_index[1]])

    # Of all edge weights, attention is those that change with the parameters.
    perturbed = copied(probe.encoder).requires_grad_(False)
    for parameter in perturbed.parameters():
        parameter.add_(torch.randn(parameter.shape, generator=generator), alpha=0.1)
    unperturbed = trace_edge_weights(probe.encoder, graph)
    learned = [
        edges
        for edges in trace_edge_weights(perturbed, graph)
        if not any(torch.equal(edges.weights, before.weights) for before in unperturbed)
    ]
    if not learned:
        raise NotApplicable(
            "No learned edge weights pass through lightning_gnn.ops or PyG's softmax."
        )

    side = _SIDES[declared]
    opposite = "src" if declared == "dst" else "dst"
    for edges in learned:
        low, high = _range_of_sums(edges, declared)
        if _is_normalized(low, high):
            continue
        evidence = f"Over a node's {side} edges, attention sums to {low:.3g} to {high:.3g}"
        if _is_normalized(*_range_of_sums(edges, opposite)):
            return Finding(
                "fail",
                f"{evidence}: it is normalised over the {_SIDES[opposite]} ones.",
                f"Take the softmax over {declared!r}, or declare attends_over = {opposite!r}.",
            )
        return Finding(
            "fail" if edges.weights.isnan().any() or _is_other_softmax(edges.weights) else "warn",
            f"{evidence}.",
            "Normalise with ops.edge_softmax. For gates, declare attends_over = None.",
        )
    _, total = _range_of_sums(learned[0], declared)
    return Finding("pass", f"Attention sums to {total:.6g} over each node's {side} edges.")


def attention_collapse(trial: Trial) -> Finding:
    """Measures how far a trained encoder's attention is from uniform weights."""
    if not trial.was_trained:
        raise NotApplicable("The model is untrained. Check a checkpoint, or read its run's report.")
    encoder = copied(trial.encoder).eval()
    with torch.no_grad():
        encoder(trial.batches[0])
    deviation = encoder.statistics().get("attention_deviation")
    if deviation is None:
        raise NotApplicable("The encoder does not measure its attention.")
    evidence = f"Attention moves {deviation:.2%} of a node's weight away from uniform weights."
    if deviation < COLLAPSED:
        return Finding(
            "warn",
            f"{evidence} The model is plain diffusion.",
            "Set uniform_attention=True, which is faster; or spare attention from weight decay.",
        )
    return Finding("pass", evidence)


def _range_of_sums(edges: WeightedEdges, end: str) -> tuple[float, float]:
    """The lowest and the highest sum of weights over the edges that share their ``end``."""
    nodes, index = getattr(edges, end).unique(return_inverse=True)
    weights = edges.weights
    sums = weights.new_zeros(len(nodes), weights.shape[1]).index_add_(0, index, weights)
    return float(sums.min()), float(sums.max())


def _is_normalized(low: float, high: float) -> bool:
    """The sums must be equal, but need not be 1, since a solver may scale all weights alike."""
    return low > 0 and high - low <= 1e-4 * high


def _is_other_softmax(weights: Tensor) -> bool:
    """Whether the weights sum to 1 over all edges of the graph, or over several heads."""
    dims = (0, 1) if weights.shape[1] > 1 else (0,)
    return any(((weights.sum(dim) - 1).abs() < 1e-4).all() for dim in dims)
