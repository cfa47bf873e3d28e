"""What the sampler's batches hold, and what that does to the encoder's vectors."""

import torch
from torch import Tensor

from lightning_gnn.checks.findings import Finding, NotApplicable
from lightning_gnn.checks.messages import determinism
from lightning_gnn.checks.probes import gap, probes_of
from lightning_gnn.checks.trial import Trial, spread
from lightning_gnn.diagnostics.batches import degrees_of
from lightning_gnn.diagnostics.mapping import mapping_failures
from lightning_gnn.graph import Batch, Graph, Seeds, Stage, features
from lightning_gnn.samplers import NeighborSampler
from lightning_gnn.training import embed
from lightning_gnn.training.inference import evaluator, memory
from lightning_gnn.training.ranks import Ranks

# Below so many edges, no batch is too large.
SMALL = 20_000
_SMALLER = "Lower fanouts, batch_size or layers, or use the sampler layerwise or cluster."


def id_mapping(trial: Trial) -> Finding:
    val, count = trial.split.stages["val"], 0
    for batch in (*trial.batches, trial.evaluation_batch(val, spread(len(val), 64))):
        failures, checked = mapping_failures(batch, 100_000)
        if batch.batch is None and (repeats := batch.num_nodes - len(batch.graph_nodes.unique())):
            failures["nodes that are in it twice"] = repeats
        if failures:
            return Finding(
                "fail",
                f"A batch has {'; '.join(f'{n:,} {what}' for what, n in failures.items())}.",
                "Give Batch.sampled the graph's index of each node, the slot of each edge, and a "
                "CSR over positions in nodes, whose rows are destinations.",
            )
        count += checked
    for stage in (trial.raw.labelled or trial.raw).stages.values():
        if what := _differing(trial.data.graph, stage):
            return Finding(
                "fail",
                f"In the stage {stage.name}, {what} are not those of the same ids in the data.",
                "Make a stage's graph with graph.subgraph, and number its items as that does.",
            )
    return Finding("pass", f"{count:,} seeds, nodes and edges lead back to the right ones.")


def _differing(graph: Graph, stage: Stage) -> str | None:
    order, own = graph.n_id.argsort(), stage.graph

    def there(nodes: Tensor) -> Tensor:
        return order[
            torch.searchsorted(graph.n_id[order], own.n_id[nodes]).clamp(max=len(order) - 1)
        ]

    if (
        own.features is not graph.features
        and own.features is not None
        and graph.features is not None
    ):
        nodes = spread(own.num_nodes, 256)
        rows = features.take(own.features, nodes), features.take(graph.features, there(nodes))
        if gap(*map(features.dense, rows)):
            return "the nodes' features"
    given, y = graph.node_attrs.get("y"), stage.targets.get("y")
    if given is None or y is None or stage.of_graphs or stage.items.dim() > 1:
        return None
    # A task may code its labels as it likes, but equal ones must stay equal.
    items = spread(len(stage), 5000)
    theirs = given[there(stage.items[items])].reshape(len(items), -1).double().nan_to_num(-1)
    both = torch.cat([theirs, y[items].reshape(len(items), -1).double().nan_to_num(-1)], 1)
    return "the items' labels" if len(both.unique(dim=0)) > len(theirs.unique(dim=0)) else None


def sampled_vs_exact(trial: Trial) -> Finding:
    if determinism(trial).status == "fail":
        raise NotApplicable("The encoder is random in evaluation, so outputs cannot be compared.")
    sampler, encoder = trial.sampler, trial.encoder
    leaves_out = not (sampler.whole_graph or sampler.keeps_graphs or sampler.defines_model)
    if found := _with_all_neighbours(trial, leaves_out):
        return found
    if not leaves_out:
        why = (
            "evaluation samples as training does"
            if sampler.defines_model
            else "no edge is left out"
        )
        return Finding("pass", f"Seeds get the whole graph's vectors, and {why}.")
    stood, true = (sum(each) for each in zip(*map(_weighted_degrees, trial.batches), strict=True))
    if encoder.hops != 0 and true > 100 and not 0.6 < stood / true < 1.6:
        return Finding(
            "warn",
            f"With their sampling weights, the seeds' edges stand for {stood / true:.0%} of their "
            "degrees, so sums and means differ in scale between training and evaluation.",
            "Sample more edges. A sampler gives Batch.sampled a sample_weight of degree / drawn.",
        )
    batch = trial.batches[0]
    assert batch.asked is not None
    asked = Seeds(batch.asked.nodes)  # with nothing hidden, as in evaluation
    asked.region, own = batch.asked.region, spread(len(asked), 256)
    trial.model.eval()
    with torch.no_grad():
        sampled = encoder(sampler.sample(batch.graph, asked))[own]
        exact = _exact(trial, batch.graph, asked.nodes[own])
    error, size = (
        float(each.norm() / exact.norm().clamp(min=1e-30)) for each in (sampled - exact, sampled)
    )
    said = f"A batch's vectors are {error:.0%} off the exact ones, at {size:.0%} of their size."
    if error > 1 or (error and not 0.5 < size < 2):
        return Finding("warn", said, "Sample more edges, or aggregate with block.sample_weight.")
    return Finding("pass", said)


def _with_all_neighbours(trial: Trial, leaves_out: bool) -> Finding | None:
    probes, hops = probes_of(trial), trial.encoder.hops
    graph, encoder = probes.graph, probes.encoder
    whole, seeds = probes(graph), spread(graph.num_nodes, 3)[[-1, 0, -1]]
    if whole.shape != (graph.num_nodes, encoder.out_dim):
        said = f"For {graph.num_nodes} nodes, the output has the shape {list(whole.shape)}."
        return Finding(
            "fail", said, f"Return a row for each seed, {encoder.out_dim} (out_dim) wide."
        )
    if gap(probes(graph.as_batch(Seeds(seeds))), whole[seeds]) > probes.tolerance:
        said = "The rows of the output are not those of the seeds, in their order."
        return Finding("fail", said, "Return batch.at_seeds(rows).")
    if (found := gap(embed(encoder, graph, graph.num_nodes // 3 + 1), whole)) > probes.tolerance:
        said = f"Layer by layer, the vectors are {found:.1e} off those of the whole graph."
        return Finding(
            "fail", said, "Make passes agree with encode; take degrees from block.degree()."
        )
    if graph.num_edges and trial.batches[0].batch is not None:
        first, second = (probes(probes.chains(each, apart=True)) for each in (None, 1))
        if gap(second[: len(first) // 2], first[: len(first) // 2]) > probes.tolerance:
            said = "A graph's vectors depend on the other graphs of its batch."
            return Finding("fail", said, "Pool, normalise and attend by batch.batch.")
    if hops is None:
        return None
    batch = NeighborSampler([-1] * hops).sample(graph, Seeds(seeds))
    if (found := gap(probes(batch), whole[seeds])) <= probes.tolerance:
        return None
    said = f"With all neighbours within hops={hops}, vectors are {found:.1e} off the whole graph's."
    if encoder.corrects_sampling:
        return Finding("fail", said, "Take degrees from block.degree(), and correct hops.")
    remedy = "The layers use the batch's own degrees. Use gcn, or the sampler full."
    return Finding("warn", said, remedy) if leaves_out else None


def _weighted_degrees(batch: Batch) -> tuple[float, float]:
    block, seeds = batch.block, batch.seed_index
    weight = torch.ones(block.csr.num_edges) if block.sample_weight is None else block.sample_weight
    sums = torch.zeros(batch.num_nodes).index_add_(0, block.csr.row, weight.float())
    return float(sums[seeds].sum()), float(block.degree()[seeds].sum())


def _exact(trial: Trial, graph: Graph, nodes: Tensor) -> Tensor:
    budget, seeds = memory.budget(torch.device("cpu"), Ranks()), Seeds(nodes)
    if trial.encoder.passes() is not None:
        vectors = evaluator.Vectors(graph, nodes, evaluator.Limits(budget / 2), Ranks())
        return trial.encoder(Batch.looked_up(graph, seeds, vectors))
    if evaluator.whole_bytes(trial.encoder, graph) > 2 * budget:
        raise NotApplicable("The exact vectors of this graph do not fit in this machine's memory.")
    return trial.encoder(graph.as_batch(seeds))


def fan_out(trial: Trial) -> Finding:
    means, graph = trial.statistics.means(), trial.train.graph
    hops = [f"+{value:,.0f}" for name, value in means.items() if name.endswith("/nodes")]
    growth = f" ({', '.join(hops)} by hop)" * bool(hops)
    share = means["edges"] / max(1, graph.num_edges)
    said = (
        f"{means['seeds']:,.0f} seeds take {means['nodes']:,.0f} nodes{growth} and "
        f"{means['edges']:,.0f} edges, {share:.0%} of the graph's."
    )
    needed = trial.least_bytes
    if needed <= min(trial.memory, memory.total(torch.device("cpu"))):
        weights = sum(
            each.nbytes * (4 if each.requires_grad else 1) for each in trial.model.parameters()
        )
        # The backward pass holds gradients beside what it has not yet used.
        needed = trial.batch_bytes + weights + int(1.5 * trial.steps.kept)
    said += f" A step needs about {_size(needed)} of {_size(trial.memory)}."
    remedy = "Use the sampler neighbor or cluster." if trial.sampler.whole_graph else _SMALLER
    if needed > 0.7 * trial.memory:
        return Finding("fail" if needed > trial.memory else "warn", said, remedy)
    steps = trial.sampler.num_steps(trial.train)
    if share > 0.5 and steps >= 4 and means["edges"] > SMALL and not trial.sampler.defines_model:
        said += f" So an epoch costs {share * steps:,.0f} times as much as one on the whole graph."
        return Finding("warn", said, f"{remedy} If the graph fits, use the sampler full.")
    return Finding("pass", said)


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.1f} MB"


def truncation(trial: Trial) -> Finding:
    if trial.sampler.whole_graph or trial.sampler.keeps_graphs or trial.encoder.hops == 0:
        raise NotApplicable("No neighbour that the encoder would hear is left out.")
    layers = [
        f"{own['truncated']:.0%} in {name.replace('_', ' ')} (a mean degree of "
        f"{own['mean_true']:,.1f} becomes {own['mean_sampled']:,.1f})"
        for name, own in trial.statistics.layers().items()
    ]
    shares = []
    for batch in trial.batches:
        drawn, true = (torch.from_numpy(each)[batch.seed_index] for each in degrees_of(batch))
        shares.append((drawn / true)[true > 0].clamp(max=1))
    kept = float(torch.cat(shares).median()) if sum(map(len, shares)) else 1.0
    said = (
        f"Neighbourhoods cut: {'; '.join(layers)}. The median seed keeps {kept:.0%} of its edges."
    )
    if kept < 0.1 and not trial.sampler.defines_model:
        remedy = (
            "Training sees far less than evaluation does. Raise the first fan-out or the region."
        )
        return Finding("warn", said, remedy)
    return Finding("pass", said)
