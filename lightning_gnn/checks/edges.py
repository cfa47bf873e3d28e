"""Whether an item's messages hold the very edge that is asked for, or its future."""

import numpy as np
import torch
from torch import Tensor

from lightning_gnn.checks.findings import Finding, NotApplicable
from lightning_gnn.checks.labels import correlations, feature_name, feature_rows
from lightning_gnn.checks.pairs import Pairs, is_directed, is_link_stage, named
from lightning_gnn.checks.trial import Trial, spread
from lightning_gnn.graph import Graph

# The links of a stage that are looked for.
MOST = 5000
# Another relation that joins this share of the held-out links repeats them.
REPEATS = 0.8


def held_out_edges(trial: Trial) -> Finding:
    if not is_link_stage(trial.train):
        raise NotApplicable("No edge is predicted.")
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
    if count and (leak := degree_feature(trial, "held-out")):
        return leak
    held = f"None of {count:,} held-out links is a message, and " if count else "Here "
    return doubt or Finding("pass", f"{held}training steps do not see their own links.")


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
    everything, visible = (
        correlations(x, _degrees(graph, nodes)).max(1) for graph in (whole, seen)
    )
    if not (telling := (everything > 1 - 1e-6) & (visible < 1 - 1e-5)).any():
        return None
    return Finding(
        "fail",
        f"The {feature_name(whole.schema.columns, int(telling.argmax()))} is the degree in the "
        f"whole graph, with the {which} edges counted.",
        "Leave it out. The transform degree and featureless='degree' count only visible edges.",
    )


def _degrees(graph: Graph, nodes: Tensor) -> np.ndarray:
    inward, outward = graph.csr.counts, graph.csr.col.bincount(minlength=graph.num_nodes)
    counts = torch.stack([inward[nodes], outward[nodes], (inward + outward)[nodes]], 1).double()
    return torch.cat([counts, counts.log1p()], 1).numpy()
