"""Checks that a link that is to be predicted is not among the edges that pass its messages."""

import copy
from dataclasses import replace

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from lightning_gnn.checks.columns import MAX_ITEMS, correlations, feature_name, feature_rows
from lightning_gnn.checks.compare import relative_error
from lightning_gnn.checks.findings import Finding, NotApplicable
from lightning_gnn.checks.pairs import Pairs, is_directed, is_link_stage, named
from lightning_gnn.checks.trial import Trial, spread
from lightning_gnn.graph import CSR, Batch, Graph, timeline

# Another relation that joins the ends of this share of the held-out links is taken to repeat them.
REPEATED_SHARE = 0.8


def held_out_edges(trial: Trial) -> Finding:
    """Looks for held-out links in the message graphs, and for a step's links in its mini-batch."""
    if not is_link_stage(trial.train):
        raise NotApplicable("The task does not predict whether edges exist.")
    if trial.timed:
        raise NotApplicable("Events may see earlier held-out ones; see future_edges.")
    directed = is_directed(trial)
    stages = trial.raw.stages
    warning = None
    num_held_out = 0
    for stage in filter(is_link_stage, (stages["val"], stages["test"])):
        links = Pairs.of_items(stage, spread(len(stage), MAX_ITEMS))
        num_held_out += len(links)
        for visible in (stages["train"], stage):
            graph = visible.graph
            leaked, repeated, kind = _match(links, graph, links.slots_near(graph), directed)
            if len(leaked):
                example = named(stage.graph, links.source[leaked[0]], links.target[leaked[0]])
                return Finding(
                    "fail",
                    f"{len(leaked):,} of {len(links):,} {stage.name} links, such as {example}, are "
                    f"in the message graph of {visible.name}, as they are or reversed.",
                    "Remove held-out links from the message graph in both directions.",
                )
            if repeated >= REPEATED_SHARE * len(links) and len(links) >= 10:
                warning = Finding(
                    "warn",
                    f"{repeated:,} of {len(links):,} {stage.name} links have {kind} between their "
                    "ends.",
                    "If that repeats them, name it in the task's reverse_relations, set "
                    "directed=False, or remove it from the data.",
                )

    in_training = _links_in_their_own_batch(trial, directed)
    if in_training and in_training.status == "fail":
        return in_training
    if num_held_out and (leak := degree_feature(trial.data.graph, stages["train"].graph)):
        return leak
    start = f"None of {num_held_out:,} held-out links is a message, and" if num_held_out else "Here"
    passed = Finding("pass", f"{start} training steps do not see their own links.")
    return warning or in_training or passed


def _links_in_their_own_batch(trial: Trial, directed: bool) -> Finding | None:
    """A finding if a training step passes messages along the links that it predicts."""
    hides_targets = getattr(trial.task, "hide_targets", True)
    for batch in trial.batches:
        assert batch.asked is not None and batch.asked.items is not None
        graph = batch.graph
        links = Pairs.of_items(trial.train, batch.asked.items)
        slots = torch.arange(graph.num_edges) if batch.graph_slots is None else batch.graph_slots
        count = len(_match(links, graph, slots[graph.e_id[slots] >= 0], directed)[0])
        if not count:
            continue
        evidence = f"{count:,} of a training step's {len(links):,} links are among its messages"
        if hides_targets:
            remedy = "The task must list them in Seeds.hide, and the sampler leave those out."
            return Finding("fail", f"{evidence}.", remedy)
        remedy = "Leave hide_targets at true."
        return Finding("warn", f"{evidence}, as no link in evaluation is.", remedy)
    if hides_targets and _reads_hidden_edges(trial, trial.batches[0]):
        return Finding(
            "fail",
            "Rewiring a step's hidden links in the graph behind its batch changes its loss.",
            "Read the batch's edges, not those of batch.graph, which has the step's own links.",
        )
    return None


def _reads_hidden_edges(trial: Trial, batch: Batch) -> bool:
    """Whether the loss changes if the edges that a mini-batch hides get other sources."""
    _ = trial.steps  # Train first: weights that start at zero would hide the leak.
    cut = batch._cut
    if cut.hidden is None or batch.asked is None:
        return False
    graph = copy.copy(batch.graph)
    col = graph.csr.col.clone()
    col[cut.hidden] = col[cut.hidden].roll(1)
    graph.csr = CSR(graph.csr.rowptr, col, graph.num_nodes)
    rewired = Batch._of(replace(cut, graph=graph)).for_step(batch.asked, batch.step_seed or 0, 1)
    return relative_error(trial.rows(rewired)["loss"], trial.rows(batch)["loss"]) > 1e-4


def _match(
    links: Pairs, graph: Graph, slots: Tensor, directed: bool
) -> tuple[np.ndarray, int, str]:
    """Looks for links among the edges in ``slots``.

    Returns:
        The positions of the links that are such edges; the most links whose ends are joined by
        one other kind of edge, which is a relation and a direction; and that kind in words.
    """
    edges = Pairs.of_edges(graph, slots)
    link, edge, turned = links.among(edges)
    backward = turned & directed
    relation = edges.relation[edge]
    is_link = (relation == links.relation[link]) & ~backward
    kind = 2 * relation + backward
    distinct = np.unique((kind * len(links) + link)[~is_link])  # A link counts once for a kind.
    counts = np.bincount(distinct // len(links), minlength=1)
    code, is_backward = divmod(int(counts.argmax()), 2)
    description = "an edge in the other direction" if is_backward else "an edge"
    if "edge_type" in graph.edge_attrs:
        names = graph.schema.relations
        description += f" of the relation {names[code] if names else code!r}"
    return np.unique(link[is_link]), counts.max(), description


def degree_feature(graph: Graph, train_graph: Graph, hidden: str = "held-out") -> Finding | None:
    """A failure if a feature counts edges of ``graph`` that ``train_graph`` lacks.

    ``hidden`` is the word for those edges in the evidence.
    """
    if graph.features is None or train_graph.num_nodes != graph.num_nodes or graph.num_nodes < 20:
        return None
    nodes = spread(graph.num_nodes, MAX_ITEMS)
    x = feature_rows(graph, nodes)
    in_training = _edge_statistics(train_graph, nodes).values()
    for (name, full), visible in zip(
        _edge_statistics(graph, nodes).items(), in_training, strict=False
    ):
        strength = np.abs(correlations(x, stats.rankdata(full)[:, None]))[:, 0]
        for column in np.argsort(-strength)[:5]:
            values = x[:, [column]].toarray()[:, 0]
            if _same_ranking(values, full) and not _same_ranking(values, visible):
                return Finding(
                    "fail",
                    f"The {feature_name(graph.schema.columns, column)} is the {name} in the "
                    f"whole graph, or rises with it, so it tells of the {hidden} edges.",
                    "Leave it out. featureless='degree' and the transforms see only what they may.",
                )
    return None


def _same_ranking(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether both put the nodes in the same order, or in opposite orders."""
    varied = np.ptp(first) > 0 and np.ptp(second) > 0
    return varied and abs(stats.spearmanr(first, second).statistic) > 1 - 1e-6


def _edge_statistics(graph: Graph, nodes: Tensor) -> dict[str, np.ndarray]:
    """By name, the ``[nodes]`` figures that users often compute from edges and keep as features."""
    csr = graph.csr
    incoming = csr.counts
    outgoing = csr.col.bincount(minlength=graph.num_nodes)
    statistics = {"degree": incoming + outgoing, "in-degree": incoming, "out-degree": outgoing}
    times = timeline.edge_times(graph)
    if times is not None and len(times):
        elapsed = torch.from_numpy(times - times.min()).double()
        latest = elapsed.new_zeros(graph.num_nodes)
        for end in (csr.row, csr.col):
            latest.scatter_reduce_(0, end.long(), elapsed, "amax")
        statistics["time of the last edge"] = latest
    return {name: values[nodes].numpy() for name, values in statistics.items()}
