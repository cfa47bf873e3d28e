"""Whether learned edge weights sum to 1 where the encoder says that they do."""

import torch
from torch import Tensor

from lightning_gnn.checks.findings import Finding, NotApplicable
from lightning_gnn.checks.probes import probes_of
from lightning_gnn.checks.trial import Trial, copied
from lightning_gnn.checks.watching import edge_weights

_WORDS = {"dst": "incoming", "src": "outgoing"}


def attention(trial: Trial) -> Finding:
    declared, probes = trial.encoder.attends_over, probes_of(trial)
    if declared is None:
        raise NotApplicable("The encoder declares that its edge weights are not normalised.")
    generator = torch.Generator().manual_seed(0)
    edges = torch.randint(24, (2, 80), generator=generator)
    graph = probes.shaped(24, edges[:, edges[0] != edges[1]])
    other = copied(probes.encoder).requires_grad_(False)
    for each in other.parameters():
        each.add_(torch.randn(each.shape, generator=generator), alpha=0.1)
    # Attention is the weights that change with the parameters.
    fixed = [weights for _, weights in edge_weights(probes.encoder, graph)]
    learned = [
        (ends, weights)
        for ends, weights in edge_weights(other, graph)
        if not any(torch.equal(weights, each) for each in fixed)
    ]
    if not learned:
        raise NotApplicable(
            "No learned edge weights pass through lightning_gnn.ops or PyG's softmax."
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
