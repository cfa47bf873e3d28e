"""Whether an item's messages hold the very edge that is asked for, or its future."""

import copy
from dataclasses import replace

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from lightning_gnn.checks.findings import Finding, NotApplicable
from lightning_gnn.checks.labels import correlations, feature_name, feature_rows
from lightning_gnn.checks.pairs import Pairs, is_directed, is_link_stage, named
from lightning_gnn.checks.probes import gap
from lightning_gnn.checks.trial import Trial, spread
from lightning_gnn.graph import CSR, Batch, Graph, timeline

# The links of a stage that are looked for.
MOST = 5000
# Another relation that joins this share of the held-out links repeats them.
REPEATS = 0.8


def held_out_edges(trial: Trial) -> Finding:
    if not is_link_stage(trial.train):
        raise NotApplicable("The task does not predict whether edges exist.")
    if trial.timed:
        raise NotApplicable("Events may see earlier held-out ones; see future_edges.")
    directed, doubt, count = is_directed(trial), None, 0
    for stage in (trial.raw.stages[name] for name in ("val", "test")):
        if not is_link_stage(stage):
            continue
        links = Pairs.of_items(stage, spread(len(stage), MOST))
        count += len(links)
        for seen in (trial.raw.stages["train"], stage):
            own, other = _found(links, seen.graph, links.slots_near(seen.graph), directed)
            if len(own):
                example = named(stage.graph, links.source[own[0]], links.target[own[0]])
                return Finding(
                    "fail",
                    f"{len(own):,} of {len(links):,} {stage.name} links, such as {example}, are in "
                    f"the message graph of {seen.name}, as they are or reversed.",
                    "Remove held-out links from the message graph in both directions.",
                )
            if other[0] >= REPEATS * len(links) and len(links) >= 10:
                doubt = Finding(
                    "warn",
                    f"{other[0]:,} of {len(links):,} {stage.name} links have {other[1]}.",
                    "If that repeats them, name it in the task's reverse_relations, set "
                    "directed=False, or remove it from the data.",
                )
    for batch in trial.batches:
        assert batch.asked is not None and batch.asked.items is not None
        links, graph = Pairs.of_items(trial.train, batch.asked.items), batch.graph
        slots = torch.arange(graph.num_edges) if batch.graph_slots is None else batch.graph_slots
        own = _found(links, graph, slots[graph.e_id[slots] >= 0], directed)[0]
        if len(own):
            said = f"{len(own):,} of a training step's {len(links):,} links are among its messages"
            if getattr(trial.task, "hide_targets", True):
                remedy = "The task must list them in Seeds.hide, and the sampler leave those out."
                return Finding("fail", f"{said}.", remedy)
            said += ", as no link in evaluation is."
            doubt = doubt or Finding("warn", said, "Leave hide_targets at true.")
    if getattr(trial.task, "hide_targets", True) and _reads_hidden(trial, trial.batches[0]):
        return Finding(
            "fail",
            "Rewiring a step's hidden links in the graph behind its batch changes its loss.",
            "Read the batch's edges, not those of batch.graph, which has the step's own links.",
        )
    if count and (leak := degree_feature(trial, "held-out")):
        return leak
    held = f"None of {count:,} held-out links is a message, and " if count else "Here "
    return doubt or Finding("pass", f"{held}training steps do not see their own links.")


def _reads_hidden(trial: Trial, batch: Batch) -> bool:
    _, graph, cut = trial.steps, copy.copy(batch.graph), batch._cut
    if cut.hidden is None or batch.asked is None:
        return False
    col = graph.csr.col.clone()
    col[cut.hidden] = col[cut.hidden].roll(1)
    graph.csr = CSR(graph.csr.rowptr, col, graph.num_nodes)
    other = Batch._of(replace(cut, graph=graph)).for_step(batch.asked, batch.step_seed or 0, 1)
    return gap(trial.rows(other)["loss"], trial.rows(batch)["loss"]) > 1e-4


def _found(
    links: Pairs, graph: Graph, slots: Tensor, directed: bool
) -> tuple[np.ndarray, tuple[int, str]]:
    """The links that are edges; and the most that one other kind of edge joins, with its name."""
    edges = Pairs.of_edges(graph, slots)
    rows, places, turned = links.among(edges)
    relation = edges.relation[places]
    same = (relation == links.relation[rows]) & ~(turned & directed)
    kinds = 2 * relation + (turned & directed)
    counts = np.bincount(np.unique((kinds * len(links) + rows)[~same]) // len(links), minlength=1)
    code, back = divmod(int(counts.argmax()), 2)
    what = "an edge in the other direction" if back else "an edge"
    if "edge_type" in graph.edge_attrs:
        what += f" of the relation {(graph.schema.relations or range(code + 1))[code]!r}"
    return np.unique(rows[same]), (int(counts.max()), f"{what} between their ends")


def degree_feature(trial: Trial, which: str) -> Finding | None:
    """A failure if a feature of the data counts edges that training must not know."""
    whole, seen = trial.data.graph, trial.raw.stages["train"].graph
    if whole.features is None or seen.num_nodes != whole.num_nodes or whole.num_nodes < 20:
        return None
    nodes = spread(whole.num_nodes, MOST)
    x = feature_rows(whole, nodes)
    for (what, everything), visible in zip(
        _counts(whole, nodes).items(), _counts(seen, nodes).values(), strict=False
    ):
        strength = np.abs(correlations(x, stats.rankdata(everything)[:, None]))[:, 0]
        for column in np.argsort(-strength)[:5]:
            own = x[:, [column]].toarray()[:, 0]
            if _alike(own, everything) and not _alike(own, visible):
                return Finding(
                    "fail",
                    f"The {feature_name(whole.schema.columns, int(column))} is the {what} in the "
                    f"whole graph, or rises with it, so it tells of the {which} edges.",
                    "Leave it out. featureless='degree' and the transforms see only what they may.",
                )
    return None


def _alike(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether both put the nodes in the same order, or in the opposite."""
    varied = np.ptp(first) > 0 and np.ptp(second) > 0
    return varied and abs(stats.spearmanr(first, second).statistic) > 1 - 1e-6


def _counts(graph: Graph, nodes: Tensor) -> dict[str, np.ndarray]:
    csr = graph.csr
    inward, outward = csr.counts, csr.col.bincount(minlength=graph.num_nodes)
    found = {"degree": inward + outward, "in-degree": inward, "out-degree": outward}
    if (times := timeline.edge_times(graph)) is not None and len(times):
        ages, last = (
            torch.from_numpy(times - times.min()).double(),
            torch.zeros(len(inward)).double(),
        )
        for end in (csr.row, csr.col):
            last.scatter_reduce_(0, end.long(), ages, "amax")
        found["time of the last edge"] = last
    return {name: values[nodes].numpy() for name, values in found.items()}
