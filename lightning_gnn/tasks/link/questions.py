"""What ``predict`` is asked: the scores of given pairs, or each source's best new links."""

from typing import Any

import numpy as np
import torch
from numpy import ndarray as Array

from lightning_gnn._cpu.jit import array
from lightning_gnn.errors import InputError, check_count
from lightning_gnn.graph import Seeds, timeline
from lightning_gnn.graph.timeline import Timeline
from lightning_gnn.tasks.link import named, steps, tables
from lightning_gnn.tasks.link.index import numbered, spread
from lightning_gnn.tasks.link.known import Known
from lightning_gnn.tasks.link.links import Edges, Links
from lightning_gnn.tasks.link.scorers.base import Scorer
from lightning_gnn.tasks.link.steps import LinkStage

DEFAULT_TOP_K = 10
# The most rows that one step writes.
STEP_ROWS = 1 << 22


def stage_of(links: Links, scorer: Scorer, pairs: Any, top_k: int | None) -> LinkStage:
    """Every edge is a message. An event without a time comes just after the last one."""
    if pairs is not None and top_k is not None:
        raise InputError("pairs and top_k are two kinds of question. Give one of them.")
    graph, edges = links.graph, links.edges[links.chosen]
    known = Known(links, graph, edges, np.ones(len(edges), bool))
    if pairs is None:
        check_count("top_k", top_k := DEFAULT_TOP_K if top_k is None else top_k)
        sorts, pool = named.sorts(links), known.pool()
        rows, places = spread(*pool.runs(sorts[:, 0], None))
        targets = {"relation": sorts[rows, 1], "kind": sorts[rows, 2]}
        more: dict[str, Any] = {"step_items": max(1, STEP_ROWS // top_k), "top_k": top_k}
        items = pool.nodes[places]
    else:
        asked = named.read_pairs(links, pairs, "pairs")
        items, more = np.stack([asked.source, asked.target], 1), {}
        targets = {"relation": asked.relation}
        if asked.time is not None:
            targets["time"], (targets["group"], members) = asked.time, _own_events(links, asked)
            more = {"members": members}
        elif links.timed:
            targets["time"] = np.full(len(asked), timeline.after_all(graph))
    tensors = {name: torch.from_numpy(values) for name, values in targets.items()}
    return LinkStage(
        "predict", graph, torch.from_numpy(items), tensors, known=known, scorer=scorer, **more
    )


def _own_events(links: Links, asked: Edges) -> tuple[Array, tuple[Array, Array]]:
    """A group for each pair, with the edges between its ends at its time, which it must not see."""
    both = [
        np.append(*(getattr(e, n) for e in (asked, links.edges)))
        for n in ("source", "target", "time")
    ]
    group = numbered(np.minimum(*both[:2]), np.maximum(*both[:2]), both[2])[0]
    line = Timeline.of(group[len(asked) :], None, int(group.max()) + 1)
    return group[: len(asked)], (line.rowptr, links.edges.e_id[line.order])


def seeds(stage: LinkStage, items: Array) -> Seeds:
    relation, graph = stage.column("relation", items), stage.graph
    if stage.top_k is None:
        targets = {"pair": torch.from_numpy(np.column_stack([array(stage.items)[items], relation]))}
        if "group" in stage.targets:  # the pairs came with their times
            targets["time"] = stage.targets["time"][items]
        queries, none = stage.queries(items), np.empty((len(items), 0, 2), np.int64)
        return steps.scoring_seeds(
            stage, items, queries, none, stage.scorer, "time" in targets, targets
        )
    asked = array(stage.items)[items], 2 * relation, stage.column("kind", items)
    targets = tables.table_targets(stage.known, *asked)
    targets["top"], time = torch.empty(stage.top_k, 0), None
    if stage.known.links.timed:
        targets["now"] = torch.from_numpy(np.array([timeline.after_all(graph)]))
        time = targets["now"].expand(graph.num_nodes)
    return Seeds(torch.arange(graph.num_nodes), time, targets=targets)
