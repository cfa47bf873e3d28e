"""What a score of links depends on, as data and in words."""

from typing import Any

import numpy as np

from lightning_gnn.errors import warn
from lightning_gnn.graph import timeline
from lightning_gnn.tasks.link import baselines, relations
from lightning_gnn.tasks.link.stages import Builder

# With fewer sources or targets than this, two sides may well be chance.
SIDE_NODES = 20


def protocol_of(built: Builder) -> dict[str, Any]:
    task, links, names = built.task, built.links, relations.names_of(built.links.graph)
    found: dict[str, Any] = built.division.protocol | {
        "directed": links.directed,
        "self_links": links.loops,
    }
    if "edge_type" in links.graph.edge_attrs:
        found["relations"] = [names[code] for code in links.targets]
        found["reverse_relations"] = mirrors(built)
    if not links.loops and (count := int((links.edges.source == links.edges.target).sum())):
        found["self_loops_not_predicted"] = count
    if links.timed:
        found["messages"] = "the edges before each link's time, earlier held-out ones included"
        found["nodes"] = "exist, with their features, from " + (
            "the start" if timeline.node_times(links.graph) is None else "their node_time on"
        )
        barred = "the events at a link's own time"
    else:
        found["messages"] = "training edges" + ", and validation edges in test" * task.val_messages
        if timeline.has_times(links.graph):
            found["messages"] += "; static, so a link's messages may be later than it is"
        barred = "the links of the stage and of earlier stages"
    drawn = task.eval_negatives.config() | {"count": task.num_eval_negatives}
    return found | {
        "split_seed": task.split_seed,
        "hide_targets": task.hide_targets,
        "loss": task.loss,
        "scorer": built.scorer.config(),
        "negatives": task.negatives.config() | {"count": task.num_negatives},
        "eval_negatives": task.negatives_file or drawn,
        "filter": barred,
        "rank_against": built.rank_against,
        "both_ends": {"training": built.both_ends, "evaluation": built.evaluated_ends == 2},
        "baseline": baselines.fitting(links).name,
        **built.facts,
    }


def mirrors(built: Builder) -> list[str]:
    links, names = built.links, relations.names_of(built.links.graph)
    return [
        names[code] for code in np.setdiff1d(np.flatnonzero(links.partners >= 0), links.targets)
    ]


def summary_of(built: Builder) -> str:
    links, names = built.links, relations.names_of(built.links.graph)
    kind = "bipartite" if links.bipartite else "directed" if links.directed else "undirected"
    what = f"{kind} {'events' if links.timed else 'links'}"
    if len(links.targets) > 1:
        what += f" of {len(links.targets):,} relations"
    elif "edge_type" in links.graph.edge_attrs:
        what += f" of {names[links.targets[0]]!r}"
    if reverses := mirrors(built):
        what += (
            f", held out with {', '.join(map(repr, reverses[:3]))}{', ...' * (len(reverses) > 3)}"
        )
    hidden = "" if built.task.hide_targets else ", targets not hidden"
    return f"{what}; scorer {built.scorer.plugin_name()}, loss {built.task.loss}{hidden}"


def note_of(built: Builder) -> str:
    """What a reader of the scores has to know."""
    task = built.task
    name, count = task.eval_negatives.plugin_name(), task.num_eval_negatives
    drawn = (
        "the given negatives"
        if task.negatives_file
        else f"{count:,} {name} negative{'s' * (count > 1)} a link"
    )
    ranked = {
        "own": "a link's own",
        "shared": "those of all links",
        "all": "all candidates that are no known link",
    }[built.rank_against]
    note = f"AUROC and AP are against {drawn}, and ranks against {ranked}"
    note += ", from both ends." if built.evaluated_ends == 2 else "."
    if built.rank_against == "all" and not built.links.timed:
        note += " Validation knows no test link, and so ranks against those too."
    if (share := built.facts.get("share_of_negatives_with_joined_ends", {}).get("test", 0)) >= 0.01:
        note += f" {share:.0%} of the test's negatives are easy: their ends have another link,"
        note += " as no held-out link's do."
    if mirrored := built.division.protocol.get("test_links_with_reverse_in_training"):
        note += f" {mirrored:,} test link(s) have their reverse in training."
    if shares := built.facts.get("share_of_negatives_drawn_uniformly"):
        parts = " and ".join(f"{share:.0%} in {stage}" for stage, share in shares.items())
        note += f" For want of {name} negatives, {parts} are uniform."
    return f"{note} The baseline is {baselines.fitting(built.links).name}."


def warn_of_easy_links(built: Builder) -> None:
    links, edges = built.links, built.edges[built.division.of_link == 0]
    if len(links.targets) > 1 and not built.scorer.reads_relations:
        warn(
            f"{len(links.targets):,} relations are predicted, which the scorer "
            f"{built.scorer.plugin_name()} cannot tell apart. Use distmult or mlp, or set relation."
        )
    own = links.edges[links.chosen][built.division.of_link == 0]  # as they were listed
    sides = np.unique(own.source), np.unique(own.target)
    large = min(map(len, sides)) >= SIDE_NODES and len(edges) >= 2 * min(map(len, sides))
    if large and not links.kinds.any() and not np.isin(*sides).any():
        warn(
            "No node is both a source and a target, as with users and items, but the nodes have no "
            "types. Sources are then drawn as negatives, which are too easy. Give node_type; for "
            "tables, set source_type and target_type."
        )
