"""The stage of ``predict``: the scores of given pairs, or each source's best new links."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy import ndarray as Array

from lightning_gnn._cpu.jit import array
from lightning_gnn.errors import InputError, check_count
from lightning_gnn.graph import Seeds, timeline
from lightning_gnn.tasks.link import all_candidates, steps, user_ids
from lightning_gnn.tasks.link.index import expand_ranges, unique_rows
from lightning_gnn.tasks.link.known import KnownEdges
from lightning_gnn.tasks.link.links import Edges, Links
from lightning_gnn.tasks.link.records import GivenPairsStep, TopKStep, flatten
from lightning_gnn.tasks.link.scorers.base import Scorer
from lightning_gnn.tasks.link.stage import LinkColumns, LinkStage
from lightning_gnn.tasks.link.streamed.known import StreamedKnown
from lightning_gnn.tasks.link.streamed.links import StreamedLinks

DEFAULT_TOP_K = 10
# The most rows that one step writes.
STEP_ROWS = 1 << 22


def predict_stage(links: Links, scorer: Scorer, pairs: Any, top_k: int | None) -> LinkStage:
    """Every edge passes messages. An event without a time comes just after the last one."""
    if pairs is not None and top_k is not None:
        raise InputError("pairs and top_k are two kinds of question. Give one of them.")
    known = links.graph.cached(("all_known", id(links)), lambda: _all_known(links))
    make_stage = partial(LinkStage, "predict", known.graph, known=known, scorer=scorer)
    if pairs is None:
        top_k = DEFAULT_TOP_K if top_k is None else top_k
        check_count("top_k", top_k)
        source_kind, relation, target_kind = user_ids.link_types(links).T
        types, positions = expand_ranges(*known.pool().runs(source_kind, None))
        sources = torch.from_numpy(known.pool().nodes[positions])
        targets = flatten(LinkColumns(relation[types], kind=target_kind[types]))
        return make_stage(sources, targets, max(1, STEP_ROWS // top_k), kind="node", top_k=top_k)

    edges = user_ids.read_pairs(links, pairs, "pairs")
    time = edges.time
    group = group_edges = None
    if time is not None:
        group, group_edges = _simultaneous_edges(links, edges)
    elif links.timed:
        time = np.full(len(edges), timeline.after_all(links.graph))
    targets = flatten(LinkColumns(edges.relation, group, time))
    return make_stage(edges.pairs, targets, kind="link", group_edges=group_edges)


def _all_known(links: Links) -> KnownEdges:
    visible = np.ones(len(links.chosen), bool)
    if isinstance(links, StreamedLinks):
        return StreamedKnown(links, links.whole, links.listed, visible)
    return KnownEdges(links, links.graph, links.listed, visible)


def _simultaneous_edges(links: Links, pairs: Edges) -> tuple[Array, tuple[Array, Array]]:
    """A group for each pair, with the edges between its ends at its time, which it must not see."""
    source = np.append(pairs.source, links.edges.source)
    target = np.append(pairs.target, links.edges.target)
    time = np.append(pairs.time, links.edges.time)
    group, first = unique_rows(np.minimum(source, target), np.maximum(source, target), time)
    return group[: len(pairs)], links.edge_ids_by(group[len(pairs) :], len(first))


def predict_seeds(stage: LinkStage, items: Array) -> Seeds:
    """The seeds of one step of that stage."""
    columns = stage.columns
    nodes, relation = array(stage.items)[items], columns.relation[items]
    if stage.top_k is None:
        has_times = columns.group is not None  # the user gave them
        no_negatives = np.empty((len(items), 0, 2), np.int64)
        seeds, grid = steps.grid_seeds(stage, items, stage.queries(items), no_negatives, has_times)
        pair = torch.from_numpy(np.column_stack([nodes, relation]))
        time = torch.from_numpy(columns.time[items]) if has_times else None
        seeds.targets = flatten(GivenPairsStep(pair, grid, time))
        return seeds

    step, num_nodes = top_k_step(stage, items), stage.graph.num_nodes
    time = None if step.table.cutoff is None else step.table.cutoff.expand(num_nodes)
    return Seeds(torch.arange(num_nodes), time, targets=flatten(step))


def top_k_step(stage: LinkStage, items: Array) -> TopKStep:
    """The candidates of some sources, and the known links among them."""
    assert stage.top_k is not None
    columns, sources = stage.columns, array(stage.items)[items]
    relation, kind = 2 * columns.relation[items], columns.kind[items]
    table = all_candidates.candidate_table(stage.known, sources, relation, kind)
    if stage.known.links.timed:
        table = table._replace(cutoff=torch.from_numpy(np.array([timeline.after_all(stage.graph)])))
    return TopKStep(stage.top_k, table)


def with_top_k(stage: LinkStage, top_k: int) -> LinkStage:
    """The same sources, each of which gets another number of links."""
    return replace(stage, top_k=top_k, step_items=max(1, STEP_ROWS // top_k))
