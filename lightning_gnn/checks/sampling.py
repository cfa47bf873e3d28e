"""Checks of what the sampler's mini-batches hold, and of what that does to the embeddings."""

import numpy as np
import torch
from torch import Tensor

from lightning_gnn.checks.compare import positions_in, relative_error
from lightning_gnn.checks.findings import Finding, NotApplicable
from lightning_gnn.checks.invariance import require_determinism
from lightning_gnn.checks.probes import probe_of
from lightning_gnn.checks.trial import Trial, spread
from lightning_gnn.diagnostics.batches import degrees_of
from lightning_gnn.diagnostics.mapping import mapping_failures
from lightning_gnn.encoders import Encoder
from lightning_gnn.graph import Batch, Graph, Seeds, Stage, features
from lightning_gnn.samplers import NeighborSampler
from lightning_gnn.training import embed
from lightning_gnn.training.inference import layerwise, memory
from lightning_gnn.training.ranks import Ranks

# A mini-batch with at most so many edges is never too large.
FEW_EDGES = 20_000
_SMALLER = "Lower fanouts, batch_size or layers, or use the sampler layerwise or cluster."


def id_mapping(trial: Trial) -> Finding:
    """Follows the local indices of mini-batches and stages back to the data."""
    val = trial.split.stages["val"]
    total = 0
    for batch in (*trial.batches, trial.evaluation_batch(val, spread(len(val), 64))):
        failures, checked = mapping_failures(batch, 100_000)
        if batch.batch is None and (repeats := batch.num_nodes - len(batch.graph_nodes.unique())):
            failures["nodes that are in it twice"] = repeats
        if failures:
            return Finding(
                "fail",
                f"A batch has {'; '.join(f'{n:,} {fault}' for fault, n in failures.items())}.",
                "Give Batch.sampled the graph's index of each node, the slot of each edge, and a "
                "CSR over positions in nodes, whose rows are destinations.",
            )
        total += checked
    for stage in (trial.raw.labelled or trial.raw).stages.values():
        if wrong := _misaligned(stage, trial.data.graph):
            return Finding(
                "fail",
                f"In the stage {stage.name}, {wrong} are not those of the same ids in the data.",
                "Make a stage's graph with graph.subgraph, and number its items as that does.",
            )
    return Finding("pass", f"{total:,} seeds, nodes and edges lead back to the right ones.")


def _misaligned(stage: Stage, graph: Graph) -> str | None:
    """In words, what a stage holds that differs from what ``graph`` has for the same ids."""
    in_graph = positions_in(graph.n_id, stage.graph.n_id)
    x, data_x = stage.graph.features, graph.features
    if x is not data_x and x is not None and data_x is not None:
        nodes = spread(len(in_graph), 256)
        rows = features.take(x, nodes), features.take(data_x, in_graph[nodes])
        if relative_error(*map(features.dense, rows)):
            return "the nodes' features"
    y, data_y = stage.targets.get("y"), graph.node_attrs.get("y")
    if y is None or data_y is None or stage.kind != "node":
        return None
    # A task may encode its labels as it likes, but equal ones must stay equal.
    items = spread(len(stage), 5000)
    original, encoded = (
        labels.reshape(len(items), -1).double().nan_to_num(-1)
        for labels in (data_y[in_graph[stage.items[items]]], y[items])
    )
    pairs = torch.cat([original, encoded], 1)
    return "the items' labels" if len(pairs.unique(dim=0)) > len(original.unique(dim=0)) else None


def sampled_vs_exact(trial: Trial) -> Finding:
    """Compares the embeddings from mini-batches with those from the whole graph."""
    require_determinism(trial)
    sampler, encoder = trial.sampler, trial.encoder
    approximates = not (sampler.whole_graph or sampler.keeps_graphs or sampler.defines_model)
    if finding := _differs_without_sampling(trial, approximates):
        return finding
    if not approximates:
        reason = "no edge is left out"
        if sampler.defines_model:
            reason = "evaluation samples as training does"
        return Finding("pass", f"Seeds get the whole graph's embeddings, and {reason}.")

    estimated, true = sum(map(_seed_degrees, trial.batches), torch.zeros(2)).tolist()
    if encoder.hops != 0 and true > 100 and not 0.6 < estimated / true < 1.6:
        return Finding(
            "warn",
            f"With their sampling weights, the seeds' edges stand for {estimated / true:.0%} of "
            "their degrees, so sums and means differ in scale between training and evaluation.",
            "Sample more edges. A sampler gives Batch.sampled a sample_weight of degree / drawn.",
        )
    batch = trial.batches[0]
    assert batch.asked is not None
    seeds = Seeds(batch.asked.nodes)  # with no edge hidden, as in evaluation
    seeds.region = batch.asked.region
    rows = spread(len(seeds), 256)
    trial.model.eval()
    with torch.no_grad():
        sampled = encoder(sampler.sample(batch.graph, seeds))[rows]
        exact = _exact_embeddings(encoder, batch.graph, seeds.nodes[rows])
    scale = exact.norm().clamp(min=1e-30)
    error = float((sampled - exact).norm() / scale)
    size = float(sampled.norm() / scale)
    evidence = (
        f"A batch's embeddings are {error:.0%} off the exact ones, at {size:.0%} of their size."
    )
    if error > 1 or (error and not 0.5 < size < 2):
        remedy = "Sample more edges, or aggregate with block.sample_weight."
        return Finding("warn", evidence, remedy)
    return Finding("pass", evidence)


def _differs_without_sampling(trial: Trial, approximates: bool) -> Finding | None:
    """A finding if a way to compute embeddings that drops no edge differs from the full batch."""
    probe = probe_of(trial)
    graph, encoder = probe.graph, probe.encoder
    full = probe(graph)
    if full.shape != (graph.num_nodes, encoder.out_dim):
        evidence = f"For {graph.num_nodes} nodes, the output has the shape {list(full.shape)}."
        remedy = f"Return a row for each seed, {encoder.out_dim} (out_dim) wide."
        return Finding("fail", evidence, remedy)
    seeds = spread(graph.num_nodes, 3)[[-1, 0, -1]]  # unsorted, and one of them twice
    if relative_error(probe(graph.as_batch(Seeds(seeds))), full[seeds]) > probe.tolerance:
        evidence = "The rows of the output are not those of the seeds, in their order."
        return Finding("fail", evidence, "Return batch.at_seeds(rows).")
    error = relative_error(embed(encoder, graph, graph.num_nodes // 3 + 1), full)
    if error > probe.tolerance:
        evidence = f"Layer by layer, the embeddings are {error:.1e} off those of the whole graph."
        remedy = "Make passes agree with encode; take degrees from block.degree()."
        return Finding("fail", evidence, remedy)
    if graph.num_edges and trial.batches[0].batch is not None:
        before, after = (probe(probe.chains(node, apart=True)).chunk(2)[0] for node in (None, 1))
        if relative_error(after, before) > probe.tolerance:
            evidence = "A graph's embeddings depend on the other graphs of its batch."
            return Finding("fail", evidence, "Pool, normalise and attend by batch.batch.")
    if encoder.hops is None:
        return None
    batch = NeighborSampler([-1] * encoder.hops).sample(graph, Seeds(seeds))
    error = relative_error(probe(batch), full[seeds])
    if error <= probe.tolerance:
        return None
    evidence = (
        f"With all neighbours within hops={encoder.hops}, embeddings are {error:.1e} off the whole "
        "graph's."
    )
    if encoder.corrects_sampling:
        return Finding("fail", evidence, "Take degrees from block.degree(), and correct hops.")
    remedy = "The layers use the batch's own degrees. Use gcn, or the sampler full."
    return Finding("warn", evidence, remedy) if approximates else None


def _seed_degrees(batch: Batch) -> Tensor:
    """The seeds' total degree as the sampling weights estimate it, and as it is in the graph."""
    block = batch.block
    estimated = block.csr.row.bincount(block.sample_weight, batch.num_nodes)
    return torch.stack([estimated, block.degree()])[:, batch.seed_index].sum(1)


def _exact_embeddings(encoder: Encoder, graph: Graph, nodes: Tensor) -> Tensor:
    budget = memory.budget(torch.device("cpu"), Ranks())
    if encoder.passes() is not None:
        embeddings = layerwise.LayerwiseEmbeddings(
            graph, nodes, layerwise.Limits(budget / 2), Ranks()
        )
        return encoder(Batch.looked_up(graph, Seeds(nodes), embeddings))
    if layerwise.whole_bytes(encoder, graph) > 2 * budget:
        raise NotApplicable("This graph's exact embeddings do not fit in this machine's memory.")
    return encoder(graph.as_batch(Seeds(nodes)))


def fan_out(trial: Trial) -> Finding:
    """Counts a mini-batch hop by hop, and estimates the memory of a training step."""
    sampler = trial.sampler
    means = trial.statistics.means()
    hops = [f"+{value:,.0f}" for name, value in means.items() if name.endswith("/nodes")]
    growth = f" ({', '.join(hops)} by hop)" if hops else ""
    share = means["edges"] / max(1, trial.train.graph.num_edges)
    needed = trial.least_bytes
    if needed <= min(trial.memory, memory.total(torch.device("cpu"))):
        # A trainable weight comes with its gradient and the optimizer's two moments.
        weights = sum(p.nbytes * (4 if p.requires_grad else 1) for p in trial.model.parameters())
        # The backward pass holds gradients beside the activations that it has not yet used.
        needed = trial.batch_bytes + weights + int(1.5 * trial.steps.kept)
    evidence = (
        f"{means['seeds']:,.0f} seeds take {means['nodes']:,.0f} nodes{growth} and "
        f"{means['edges']:,.0f} edges, {share:.0%} of the graph's. A step needs about "
        f"{_format_bytes(needed)} of {_format_bytes(trial.memory)}."
    )
    remedy = "Use the sampler neighbor or cluster." if sampler.whole_graph else _SMALLER
    if needed > 0.7 * trial.memory:
        return Finding("fail" if needed > trial.memory else "warn", evidence, remedy)
    steps = sampler.num_steps(trial.train)
    if share > 0.5 and steps >= 4 and means["edges"] > FEW_EDGES and not sampler.defines_model:
        cost = f"So an epoch costs {share * steps:,.0f} times as much as one on the whole graph."
        remedy += " If the graph fits, use the sampler full."
        return Finding("warn", f"{evidence} {cost}", remedy)
    return Finding("pass", evidence)


def _format_bytes(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.1f} MB"


def truncation(trial: Trial) -> Finding:
    """Compares the degrees in the mini-batches with those in the graph."""
    if trial.sampler.whole_graph or trial.sampler.keeps_graphs or trial.encoder.hops == 0:
        raise NotApplicable("No neighbour whose messages the encoder would use is left out.")
    layers = "; ".join(
        f"{layer['truncated']:.0%} in {name.replace('_', ' ')} (a mean degree of "
        f"{layer['mean_true']:,.1f} becomes {layer['mean_sampled']:,.1f})"
        for name, layer in trial.statistics.layers().items()
    )
    degrees = [torch.from_numpy(np.stack(degrees_of(b)))[:, b.seed_index] for b in trial.batches]
    sampled, true = torch.cat(degrees, 1)
    kept = float((sampled / true)[true > 0].clamp(max=1).median()) if true.any() else 1.0
    evidence = f"Neighbourhoods cut: {layers}. The median seed keeps {kept:.0%} of its edges."
    if kept < 0.1 and not trial.sampler.defines_model:
        return Finding(
            "warn",
            evidence,
            "Training sees far less than evaluation does. Raise the first fan-out or the region.",
        )
    return Finding("pass", evidence)
