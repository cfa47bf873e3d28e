"""Checks of message passing: its direction, self-loops, normalisation and isolated nodes."""

import torch

from lightning_gnn.checks.compare import relative_error
from lightning_gnn.checks.findings import Finding, NotApplicable
from lightning_gnn.checks.pairs import goes_both_ways
from lightning_gnn.checks.probes import CHAINS, EncoderProbe, probe_of
from lightning_gnn.checks.tracing import count_added_loops
from lightning_gnn.checks.trial import Trial, spread

# Training suffers if the embeddings of hubs are so many times larger or smaller than usual ones.
MAX_GROWTH = 100
_REVERSE = "Set add_reverse_edges=True (--data.add_reverse_edges true), or swap the edges' ends."
_FLOW = "Aggregate at edge_index[1], which is a row of the CSR; in PyG, flow='source_to_target'."


def require_message_passing(trial: Trial) -> EncoderProbe:
    """The trial's probe. Ends the check if the encoder uses no edges."""
    if trial.encoder.hops == 0:
        raise NotApplicable("The encoder declares that it passes no messages.")
    return probe_of(trial)


def _require_inputs(trial: Trial) -> None:
    spec = trial.encoder.spec
    if spec is not None and not (spec.num_features or spec.featureless_nodes):
        raise NotApplicable("The encoder takes no inputs of nodes, so none can be changed.")


def direction(trial: Trial) -> Finding:
    """Changes one node of a chain, and looks which of the others change with it."""
    _require_inputs(trial)
    probe = probe_of(trial)
    encoder = trial.encoder
    forward = probe.influence(1)[2]
    backward = probe.influence(2)[1] or probe.influence(1)[0]
    if encoder.hops == 0:
        if forward or backward:
            return Finding("fail", "It declares hops=0, but nodes pass messages.", "Correct hops.")
        return Finding("pass", "It declares hops=0, and no node receives a message.")
    if not forward:
        evidence = "On the chain 0 -> 1 -> 2, node 2 receives no message from node 1"
        if backward:
            evidence += " but sends one to it, so messages flow backwards."
            return Finding("fail", evidence, _FLOW)
        remedy = f"{_FLOW} An encoder that uses no edges declares hops = 0."
        return Finding("fail", f"{evidence}, and sends none to it.", remedy)
    if backward and encoder.follows_edges and not encoder.couples_graphs:
        return _undeclared_flow(trial, reaches_isolated=probe.influence(2)[4])

    graph = trial.train.graph
    seeds = trial.task.training_nodes(trial.train)
    sends = graph.csr.col.bincount(minlength=graph.num_nodes) > 0
    only_sends = sends & (graph.block.degree_without_loops() == 0) & (graph.csr.counts == 0)
    # A link has a seed in each of two roles, and the worse role counts.
    share = float(only_sends[seeds.view(len(seeds), -1)].double().mean(0).max())
    senders = f"{share:.0%} of the training seeds only send messages."
    if share > 0.5:
        return Finding("warn", f"The encoder follows the edges, but {senders}", _REVERSE)
    back = "as declared, some flow back" if backward else "nothing flows back"
    evidence = f"On 0 -> 1 -> 2, node 2 receives messages from node 1, and {back}. {senders}"
    return Finding("pass", evidence)


def _undeclared_flow(trial: Trial, reaches_isolated: bool) -> Finding:
    """The finding for messages that go against the edges, or where there is no edge.

    They do no harm yet if every step sees all of a single graph, with all edges in both directions.
    """
    graph = trial.train.graph
    declare = "If that is meant, declare follows_edges = False."
    harmless = trial.sampler.whole_graph and graph.graph_ptr is None
    if reaches_isolated:
        evidence = "A node changes the output of others to which no edge joins it."
        remedy = f"Look for a mean or a norm over all nodes, as in PyG's LayerNorm. {declare}"
    else:
        evidence = "On the chain 0 -> 1 -> 2, a node changes the output of one before it."
        remedy = f"{_FLOW} {declare}"
        harmless = harmless and goes_both_ways(graph)
    return Finding("warn" if harmless else "fail", evidence, remedy)


def self_loops(trial: Trial) -> Finding:
    """Looks whether a node's own features reach its embedding once, twice or not at all."""
    _require_inputs(trial)
    probe = require_message_passing(trial)
    graph = trial.train.graph
    loops = graph.csr.counts - graph.block.degree_without_loops().round()
    if "edge_type" not in graph.edge_attrs and 2 * (loops > 1).sum() > graph.num_nodes:
        remedy = "Add them once, or not at all."
        return Finding("warn", "Most nodes have several self-loops.", remedy)
    added = count_added_loops(probe.encoder, probe.chains())
    if added > 1:
        evidence = f"A layer passes messages over {added} self-loops at a node that has none."
        return Finding("warn", evidence, "Add them once. Many of PyG's layers add their own.")

    num_looped = int((loops > 0).sum())
    mostly_looped = 2 * num_looped > graph.num_nodes
    in_data = f"{num_looped:,} of {graph.num_nodes:,} nodes have one."
    if not probe.influence(2)[2]:
        evidence = "Without a self-loop, a node's own features do not reach its embedding."
        if not mostly_looped:
            remedy = "Let the encoder add self-loops, or set residual or ego."
            return Finding("warn", f"{evidence} {in_data}", remedy)
    elif relative_error(probe(probe.chains(loops=True)), probe(probe.chains())) <= probe.tolerance:
        evidence = "A node's own features count once, with a self-loop or without."
    else:
        evidence = "A node's own features count anyway, and through a self-loop once more."
        if mostly_looped:
            remedy = "Do not add self-loops to the data for this encoder."
            return Finding("warn", f"{evidence} {in_data}", remedy)
    return Finding("pass", f"{evidence} {in_data}")


def normalization(trial: Trial) -> Finding:
    """Repeats the edges of a ring, and watches the embeddings as the degree grows."""
    probe = require_message_passing(trial)
    degrees = trial.train.graph.csr.counts
    degrees = degrees[degrees > 0].sort().values
    if not len(degrees):
        raise NotApplicable("The training graph has no edge.")
    median, highest = (min(2000, int(degrees[int(q * len(degrees))])) for q in (0.5, 0.999))
    ring = torch.stack([torch.arange(8), torch.arange(8).roll(1)])
    isolated, at_median, at_highest, at_multiple = (
        probe(probe.with_edges(8, ring.repeat(1, degree)))
        for degree in (0, median, highest, 32 * min(median, 100))
    )
    effect = float((at_multiple - isolated).norm() / (at_median - isolated).norm())
    # Dividing twice makes it fall as 1 / degree. An encoder that prunes faint edges loses it all.
    if 0.005 < effect < 0.1 and median <= 100:
        return Finding(
            "warn",
            f"With 32 times the median degree, the neighbours have {effect:.0%} of their effect.",
            "The messages are divided by the degree twice. Divide once.",
        )
    growth = float(at_highest.norm() / at_median.norm()) if at_median.any() else 1.0
    evidence = (
        f"From the median degree, {median:,}, to the highest but for outliers, {highest:,}, the "
        f"embeddings' size changes by a factor of {growth:,.2f}."
    )
    if not 1 / MAX_GROWTH < growth < MAX_GROWTH:
        remedy = "Aggregate by mean, divide by block.degree() once, or set norm='layer'."
        return Finding("warn", evidence, remedy)
    return Finding("pass", evidence)


def isolated_nodes(trial: Trial) -> Finding:
    """Looks for NaN at nodes without incoming edges, and counts such nodes in validation."""
    probe = probe_of(trial)
    edgeless = probe.with_edges(4 * CHAINS, torch.empty(2, 0, dtype=torch.long))
    parameters = [p for p in probe.encoder.parameters() if p.requires_grad]
    for graph in (probe.chains(), edgeless) if probe.graph.num_edges else (edgeless,):
        embeddings = probe.encoder(graph.as_batch())
        results = [embeddings]
        if embeddings.requires_grad:
            loss = embeddings.square().sum()
            results += torch.autograd.grad(loss, parameters, materialize_grads=True)
        if not all(result.to_dense().isfinite().all() for result in results):
            broken = "a gradient" if embeddings.isfinite().all() else "an embedding"
            return Finding(
                "fail",
                f"A node without incoming edges gives {broken} of NaN or infinity. Hiding or "
                "sampling edges makes such nodes in any graph.",
                "Clamp a degree to at least 1 before dividing by it.",
            )
    val = trial.split.stages["val"]
    seeds = trial.seeds(val, spread(len(val), 2000)).nodes
    share = float((val.graph.block.degree_without_loops()[seeds] == 0).double().mean())
    evidence = f"{share:.1%} of the validation seeds have no edge from another node"
    if share > 0.5 and trial.encoder.hops != 0:
        remedy = f"Check that the edges' ids are the nodes' ids. {_REVERSE}"
        return Finding("warn", f"{evidence}, so the graph cannot inform them.", remedy)
    return Finding("pass", f"{evidence}. Such nodes get finite embeddings and gradients.")
