"""What the scores of link prediction depend on, as data and in words."""

from typing import Any

import numpy as np

from lightning_gnn.errors import warn
from lightning_gnn.graph import timeline
from lightning_gnn.tasks.link import baselines, relations
from lightning_gnn.tasks.link.builder import StageBuilder
from lightning_gnn.tasks.link.links import Links

# With fewer sources or targets than this, a graph may well be bipartite by chance.
SIDE_NODES = 20


def protocol_of(builder: StageBuilder) -> dict[str, Any]:
    """``Split.protocol``, once all stages are made."""
    options, links = builder.options, builder.links
    protocol: dict[str, Any] = builder.split.protocol | {
        "directed": links.directed,
        "self_links": links.loops,
    }
    if "edge_type" in links.graph.edge_attrs:
        protocol["relations"] = list(links.predicted.values())
        protocol["reverse_relations"] = _mirror_names(links)
    self_loops = int((links.edges.source == links.edges.target).sum())
    if self_loops and not links.loops:
        protocol["self_loops_not_predicted"] = self_loops
    if links.timed:
        protocol["messages"] = "the edges before each link's time, earlier held-out ones included"
        start = "the start" if timeline.node_times(links.graph) is None else "their node_time on"
        protocol["nodes"] = f"exist, with their features, from {start}"
        filtered = "the events at a link's own time"
    else:
        protocol["messages"] = "training edges"
        if options.val_messages:
            protocol["messages"] += ", and validation edges in test"
        if timeline.has_times(links.graph):
            protocol["messages"] += "; static, so a link's messages may be later than it is"
        filtered = "the links of the stage and of earlier stages"
    eval_negatives = options.eval_negatives.config() | {"count": options.num_eval_negatives}
    return protocol | {
        "split_seed": options.split_seed,
        "hide_targets": options.hide_targets,
        "loss": options.loss,
        "scorer": builder.scorer.config(),
        "negatives": options.negatives.config() | {"count": options.num_negatives},
        "eval_negatives": options.negatives_file or eval_negatives,
        "filter": filtered,
        "rank_against": builder.rank_against,
        "both_ends": {"training": builder.both_ends, "evaluation": builder.evaluated_sides == 2},
        "baseline": baselines.baseline_for(links).name,
        **builder.facts,
    }


def _mirror_names(links: Links) -> list[str]:
    names = relations.names_of(links.graph)
    return [name for code, name in enumerate(names) if links.partners[code] not in (-1, code)]


def summary_of(builder: StageBuilder) -> str:
    """``Split.summary``: a line about what is predicted."""
    links = builder.links
    direction = "directed" if links.directed else "undirected"
    summary = "bipartite" if links.bipartite else direction
    summary += " events" if links.timed else " links"
    if links.multi_relational:
        summary += f" of {len(links.predicted):,} relations"
    elif "edge_type" in links.graph.edge_attrs:
        summary += f" of {min(links.predicted.values())!r}"
    if mirrors := _mirror_names(links):
        summary += f", held out with {', '.join(map(repr, mirrors[:3]))}"
        if len(mirrors) > 3:
            summary += ", ..."
    summary += f"; scorer {builder.scorer.plugin_name()}, loss {builder.options.loss}"
    return summary if builder.options.hide_targets else f"{summary}, targets not hidden"


def note_of(builder: StageBuilder) -> str:
    """``Split.note``: what a reader of the scores has to know."""
    options, facts = builder.options, builder.facts
    sampler, count = options.eval_negatives.plugin_name(), options.num_eval_negatives
    negatives = f"{count:,} {sampler} {'negatives' if count > 1 else 'negative'} a link"
    if options.negatives_file:
        negatives = "the given negatives"
    rivals = {
        "own": "a link's own",
        "shared": "those of all links",
        "all": "all candidates that are no known link",
    }[builder.rank_against]
    note = f"AUROC and AP are against {negatives}, and ranks against {rivals}"
    note += ", from both ends." if builder.evaluated_sides == 2 else "."
    if builder.rank_against == "all" and not builder.links.timed:
        note += " Validation knows no test link, and so ranks against those too."
    easy_share = facts.get("share_of_negatives_with_joined_ends", {}).get("test", 0)
    if easy_share >= 0.01:
        note += f" {easy_share:.0%} of the test's negatives are easy: their ends have another link,"
        note += " as no held-out link's do."
    if leaked := builder.split.protocol.get("test_links_with_reverse_in_training"):
        note += f" {leaked:,} test link(s) have their reverse in training."
    if shares := facts.get("share_of_negatives_drawn_uniformly"):
        parts = " and ".join(f"{share:.0%} in {stage}" for stage, share in shares.items())
        note += f" For want of {sampler} negatives, {parts} are uniform."
    return f"{note} The baseline is {baselines.baseline_for(builder.links).name}."


def warn_of_likely_mistakes(builder: StageBuilder) -> None:
    """Warn of a scorer that ignores the relations, and of a bipartite graph without node types."""
    links = builder.links
    if links.multi_relational and not builder.scorer.reads_relations:
        warn(
            f"{len(links.predicted):,} relations are predicted, which the scorer "
            f"{builder.scorer.plugin_name()} cannot tell apart. Use distmult or mlp, or set "
            "relation."
        )
    edges = links.listed[builder.split.of_link == 0]
    sources, targets = np.unique(edges.source), np.unique(edges.target)
    is_large = SIDE_NODES <= min(len(sources), len(targets)) <= len(edges) / 2
    if is_large and not links.kinds.any() and not np.isin(sources, targets).any():
        warn(
            "No node is both a source and a target, as with users and items, but the nodes have no "
            "types. Sources are then drawn as negatives, which are too easy. Give node_type; for "
            "tables, set source_type and target_type."
        )
