"""How an encoder passes messages."""

import torch

from lightning_gnn.checks.findings import Finding, NotApplicable
from lightning_gnn.checks.pairs import goes_both_ways
from lightning_gnn.checks.probes import CHAINS, Probes, gap, probes_of
from lightning_gnn.checks.trial import Trial, spread
from lightning_gnn.checks.watching import loops_added

# The factor on an output's size, from usual to high degrees, beyond which training suffers.
GROWTH = 100
_REVERSE = "Set add_reverse_edges=True (--data.add_reverse_edges true), or swap the edges' ends."


def _using_edges(trial: Trial) -> Probes:
    if trial.encoder.hops == 0:
        raise NotApplicable("The encoder declares that it passes no messages.")
    return probes_of(trial)


def _repeatable(trial: Trial) -> Probes:
    if determinism(trial).status == "fail":
        raise NotApplicable("The encoder is random in evaluation, so outputs cannot be compared.")
    return probes_of(trial)


def direction(trial: Trial) -> Finding:
    probes, encoder = probes_of(trial), trial.encoder
    forward, backward = probes.hearing(1)[2], probes.hearing(2)[1] or probes.hearing(1)[0]
    turn = "Aggregate at edge_index[1], which is a row of the CSR; in PyG, flow='source_to_target'."
    if encoder.hops == 0:
        if forward or backward:
            return Finding(
                "fail", "It declares hops=0, but nodes hear each other.", "Correct hops."
            )
        return Finding("pass", "It declares hops=0, and no node hears another.")
    if not forward:
        said = "hears node 2, so messages flow backwards" if backward else "hears nothing of node 2"
        return Finding(
            "fail",
            f"On the chain 0 -> 1 -> 2, node 2 does not hear node 1, and node 1 {said}.",
            turn if backward else f"{turn} An encoder that uses no edges declares hops = 0.",
        )
    if backward and encoder.follows_edges and not encoder.couples_graphs:
        return _reaching_back(trial, probes.hearing(2)[4], turn)
    graph, nodes = trial.train.graph, trial.task.training_nodes(trial.train)
    sends = torch.zeros(graph.num_nodes, dtype=torch.bool).index_fill_(
        0, graph.csr.col.long(), True
    )
    deaf = (graph.block.degree_without_loops() == 0) & sends & (graph.csr.counts == 0)
    share = float(deaf[nodes.view(len(nodes), -1)].double().mean(0).max())
    only_send = f"{share:.0%} of the training seeds only send messages."
    if share > 0.5:
        return Finding("warn", f"The encoder follows the edges, but {only_send}", _REVERSE)
    back = "as declared, node 1 also hears 2" if backward else "nothing flows back"
    return Finding("pass", f"On 0 -> 1 -> 2, node 2 hears node 1, and {back}. {only_send}")


def _reaching_back(trial: Trial, everywhere: bool, turn: str) -> Finding:
    """It does no harm yet where every step sees all of one graph, with all edges both ways."""
    graph, declare = trial.train.graph, "If that is meant, declare follows_edges = False."
    harmless = trial.sampler.whole_graph and graph.graph_ptr is None
    if everywhere:
        said = "A node changes the output of others to which no edge joins it."
        remedy = f"Look for a mean or a norm over all nodes, as in PyG's LayerNorm. {declare}"
    else:
        said = "On the chain 0 -> 1 -> 2, a node changes the output of one before it."
        remedy, harmless = f"{turn} {declare}", harmless and goes_both_ways(graph)
    return Finding("warn" if harmless else "fail", said, remedy)


def determinism(trial: Trial) -> Finding:
    probes = probes_of(trial)
    first = probes(probes.graph)
    with torch.no_grad():  # which goes on with the generator
        found = gap(probes.encoder(probes.graph.as_batch()), first)
    if found > probes.tolerance:
        return Finding(
            "fail",
            f"In evaluation mode, two calls on one graph differ by {found:.1e}.",
            "Pass training=self.training to dropout, and keep no state between calls.",
        )
    return Finding("pass", "In evaluation mode, two calls give the same vectors.")


def permutation(trial: Trial) -> Finding:
    probes = _repeatable(trial)
    graph, size = probes.graph, probes.graph.num_nodes
    edges, slots = graph.as_batch().edge_index, torch.arange(graph.num_edges)
    new = torch.randperm(size, generator=torch.Generator().manual_seed(0))
    expected = probes(probes.rebuilt(torch.arange(size), edges, slots))
    other = probes.rebuilt(new.argsort(), new[edges], slots)
    if (found := gap(probes(other)[new], expected)) > probes.tolerance:
        return Finding(
            "fail",
            f"Renumbering {size} nodes changes their vectors by {found:.1e} of their size.",
            "Use a node's position only to index. Look for a flatten, sort or slice over nodes.",
        )
    other.n_id = graph.n_id
    if gap(probes(other)[new], expected) > probes.tolerance:
        return Finding(
            "warn",
            "The vectors depend on n_id, so the model is bound to this numbering of the nodes.",
            "Take inputs from self.inputs(batch), which gives featureless nodes embeddings by id.",
        )
    return Finding("pass", f"Renumbering {size} nodes only permutes the vectors ({found:.0e}).")


def neighbor_order(trial: Trial) -> Finding:
    _using_edges(trial)
    probes = _repeatable(trial)
    graph, nodes = probes.graph, torch.arange(probes.graph.num_nodes)
    edges, slots = graph.as_batch().edge_index, torch.arange(graph.num_edges)
    order = torch.randperm(graph.num_edges, generator=torch.Generator().manual_seed(0))
    expected = probes(probes.rebuilt(nodes, edges, slots))
    if (
        found := gap(probes(probes.rebuilt(nodes, edges[:, order], order)), expected)
    ) > probes.tolerance:
        return Finding(
            "fail",
            f"Listing the same edges in another order changes the vectors by {found:.1e}.",
            "Aggregate by sum, mean, maximum or attention, and not in sequence as an LSTM does.",
        )
    return Finding("pass", f"Shuffling {len(order):,} edges changes nothing ({found:.0e}).")


def self_loops(trial: Trial) -> Finding:
    probes, graph = _using_edges(trial), trial.train.graph
    loops = graph.csr.counts - graph.block.degree_without_loops().round()
    looped = int((loops > 0).sum())
    most, has = 2 * looped > graph.num_nodes, f"{looped:,} of {graph.num_nodes:,} nodes have one."
    if "edge_type" not in graph.edge_attrs and 2 * int((loops > 1).sum()) > graph.num_nodes:
        return Finding(
            "warn", "Most nodes have several self-loops.", "Add them once, or not at all."
        )
    if (added := loops_added(probes.encoder, probes.chains())) > 1:
        said = f"A layer passes messages over {added} self-loops at a node that has none."
        return Finding("warn", said, "Add them once. Many of PyG's layers add their own.")
    if not probes.hearing(2)[2]:
        said = f"Without a self-loop, a node's own features do not reach its vector. {has}"
        if most:
            return Finding("pass", said)
        return Finding("warn", said, "Let the encoder add self-loops, or set residual or ego.")
    if gap(probes(probes.chains(loops=True)), probes(probes.chains())) <= probes.tolerance:
        return Finding("pass", f"A node hears itself once, with a self-loop or without. {has}")
    said = f"A node hears itself anyway, and through a self-loop once more. {has}"
    if most:
        return Finding("warn", said, "Do not add self-loops to the data for this encoder.")
    return Finding("pass", said)


def normalization(trial: Trial) -> Finding:
    probes, degrees = _using_edges(trial), trial.train.graph.csr.counts
    degrees = degrees[degrees > 0].sort().values
    if not len(degrees):
        raise NotApplicable("The training graph has no edge.")
    usual, high = (min(2000, int(degrees[int(q * len(degrees))])) for q in (0.5, 0.999))
    ring = torch.stack([torch.arange(8), torch.arange(8).roll(1)])
    degrees_ = 0, usual, high, 32 * min(usual, 100)
    alone, small, large, huge = (probes(probes.shaped(8, ring.repeat(1, d))) for d in degrees_)
    fading = float((huge - alone).norm() / (small - alone).norm())
    # It must fall as 1 / degree. An encoder that prunes faint edges loses all of it.
    if 0.005 < fading < 0.1 and usual <= 100:
        said = f"With 32 times the median degree, the neighbours have {fading:.0%} of their effect."
        return Finding("warn", said, "The messages are divided by the degree twice. Divide once.")
    growth = float(large.norm() / small.norm()) if small.any() else 1.0
    said = (
        f"From the median degree, {usual:,}, to the highest but for outliers, {high:,}, the "
        f"vectors' size changes by a factor of {growth:,.2f}."
    )
    if not 1 / GROWTH < growth < GROWTH:
        remedy = "Aggregate by mean, divide by block.degree() once, or set norm='layer'."
        return Finding("warn", said, remedy)
    return Finding("pass", said)


def isolated_nodes(trial: Trial) -> Finding:
    probes = probes_of(trial)
    bare = probes.shaped(4 * CHAINS, torch.empty(2, 0, dtype=torch.long))
    for graph in (probes.chains(), bare) if probes.graph.num_edges else (bare,):
        vectors = probes.encoder(graph.as_batch())
        learned = [each for each in probes.encoder.parameters() if each.requires_grad]
        gradients: tuple[torch.Tensor, ...] = ()
        if vectors.requires_grad:
            gradients = torch.autograd.grad(vectors.square().sum(), learned, materialize_grads=True)
        if not all(each.to_dense().isfinite().all() for each in (vectors, *gradients)):
            what = "gradient" if vectors.isfinite().all() else "vector"
            return Finding(
                "fail",
                f"A node without incoming edges gives a {what} of NaN or infinity. Hiding or "
                "sampling edges makes such nodes in any graph.",
                "Clamp a degree to at least 1 before dividing by it.",
            )
    stage = trial.split.stages["val"]
    nodes = trial.seeds(stage, spread(len(stage), 2000)).nodes
    share = float((stage.graph.block.degree_without_loops()[nodes] == 0).double().mean())
    said = f"{share:.1%} of the validation seeds have no edge from another node"
    if share > 0.5 and trial.encoder.hops != 0:
        remedy = f"Check that the edges' ids are the nodes' ids. {_REVERSE}"
        return Finding("warn", f"{said}, so the graph cannot inform them.", remedy)
    return Finding("pass", f"{said}. Such nodes get finite vectors and gradients.")
