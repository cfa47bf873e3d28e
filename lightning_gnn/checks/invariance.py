"""Checks that embeddings depend neither on chance nor on the order of nodes and edges."""

import torch

from lightning_gnn.checks.compare import relative_error
from lightning_gnn.checks.findings import Finding, NotApplicable
from lightning_gnn.checks.messages import require_message_passing
from lightning_gnn.checks.probes import probe_of
from lightning_gnn.checks.trial import Trial


def determinism(trial: Trial) -> Finding:
    """Calls the encoder twice in evaluation mode."""
    probe = probe_of(trial)
    first = probe(probe.graph)
    with torch.no_grad():  # Unlike the probe, this call does not reset the random seed.
        error = relative_error(probe.encoder(probe.graph.as_batch()), first)
    if error > probe.tolerance:
        return Finding(
            "fail",
            f"In evaluation mode, two calls on one graph differ by {error:.1e}.",
            "Pass training=self.training to dropout, and keep no state between calls.",
        )
    return Finding("pass", "In evaluation mode, two calls give the same embeddings.")


def require_determinism(trial: Trial) -> None:
    """Ends a check that compares outputs, if the encoder is random in evaluation mode."""
    if determinism(trial).status == "fail":
        raise NotApplicable("The encoder is random in evaluation, so outputs cannot be compared.")


def permutation(trial: Trial) -> Finding:
    """Renumbers the nodes, which must only permute their embeddings."""
    require_determinism(trial)
    probe = probe_of(trial)
    size = probe.graph.num_nodes
    edge_index = probe.graph.as_batch().edge_index
    slots = torch.arange(probe.graph.num_edges)
    new_index = torch.randperm(size, generator=torch.Generator().manual_seed(0))
    expected = probe(probe.assemble(torch.arange(size), edge_index, slots))
    permuted = probe.assemble(new_index.argsort(), new_index[edge_index], slots)
    error = relative_error(probe(permuted)[new_index], expected)
    if error > probe.tolerance:
        return Finding(
            "fail",
            f"Renumbering {size} nodes changes their embeddings by {error:.1e} of their size.",
            "Use a node's position only to index. Look for a flatten, sort or slice over nodes.",
        )
    permuted.n_id = probe.graph.n_id  # Each node gets another node's id.
    if relative_error(probe(permuted)[new_index], expected) > probe.tolerance:
        return Finding(
            "warn",
            "The embeddings depend on n_id, so the model is bound to this numbering of the nodes.",
            "Take inputs from self.inputs(batch), which gives featureless nodes embeddings by id.",
        )
    return Finding("pass", f"Renumbering {size} nodes only permutes the embeddings ({error:.0e}).")


def neighbor_order(trial: Trial) -> Finding:
    """Shuffles the edges, which must change nothing."""
    probe = require_message_passing(trial)
    require_determinism(trial)
    count = probe.graph.num_edges
    nodes = torch.arange(probe.graph.num_nodes)
    edge_index = probe.graph.as_batch().edge_index
    order = torch.randperm(count, generator=torch.Generator().manual_seed(0))
    expected = probe(probe.assemble(nodes, edge_index, torch.arange(count)))
    error = relative_error(probe(probe.assemble(nodes, edge_index[:, order], order)), expected)
    if error > probe.tolerance:
        return Finding(
            "fail",
            f"Listing the same edges in another order changes the embeddings by {error:.1e}.",
            "Aggregate by sum, mean, maximum or attention, and not in sequence as an LSTM does.",
        )
    return Finding("pass", f"Shuffling {count:,} edges changes nothing ({error:.0e}).")
