"""Looks for columns of an entity that were filled in after the cut-offs of its labels."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy import ndarray as Array
from scipy import sparse, stats

from lightning_gnn.checks.findings import Finding
from lightning_gnn.checks.trial import spread
from lightning_gnn.graph import Column, Graph, Stage, features, timeline
from lightning_gnn.graph.schema import starts

ENTITIES = 5000
# A date is suspect if it lies after the cut-off in more than this share of the label rows.
LATE_SHARE = 0.1
# A number is suspect if it follows a total over all time so closely, and the past's less so.
CLOSE, LEAD = 0.95, 0.02
_REMEDY = "List it in ignore, unless it was known in advance. If it dates the row, add it to times."


def filled_in_later(graph: Graph, train: Stage) -> Finding | None:
    """A warning about the first suspect column, if there is one."""
    if graph.features is None or "time" not in train.targets:
        return None
    chosen = spread(len(train), ENTITIES)
    nodes, cutoffs = train.items[chosen], train.targets["time"][chosen].numpy()
    for column, dates in _values(graph, nodes, ("age",)):
        is_late = dates[~np.isnan(dates)] > cutoffs[~np.isnan(dates)] + 1e-6 * column.scale
        if is_late.mean() > LATE_SHARE:
            evidence = f"lies after the cut-off in {is_late.mean():.0%} of the labels that have it"
            return Finding("warn", f"The feature {column} {evidence}.", _REMEDY)

    nodes = nodes.unique()
    totals = list(_totals(graph, nodes, float(np.median(cutoffs))))
    for column, values in _values(graph, nodes, ("number",)):
        for what, of_all_time, of_the_past in totals:
            closeness = _correlation(values, of_all_time)
            if closeness > max(CLOSE, _correlation(values, of_the_past) + LEAD):
                return Finding(
                    "warn",
                    f"The feature {column} follows {what} over all time, the future included "
                    f"(rank correlation {closeness:.2f}), so it was probably filled in later.",
                    "List it in ignore.",
                )
    return None


def _values(
    graph: Graph, nodes: torch.Tensor, kinds: tuple[str, ...]
) -> Iterator[tuple[Column, Array]]:
    """The columns of these kinds that some of the nodes have, with NaN for the others."""
    rows = features.take(graph.features, nodes)  # type: ignore[arg-type]
    if isinstance(rows, features.SparseRows):
        matrix = sparse.csr_array((rows.values, rows.csr.col, rows.csr.rowptr), rows.shape).tocsc()
    else:
        matrix = sparse.csc_array(features.dense(rows).float().numpy())
    for column, start in starts(graph.schema.columns):
        entries = slice(*matrix.indptr[start : start + 2])
        if column.kind in kinds and entries.stop > entries.start:
            values = np.full(len(nodes), np.nan)
            values[matrix.indices[entries]] = column.mean + column.scale * np.float64(
                matrix.data[entries]
            )
            yield column, values


def _totals(graph: Graph, nodes: torch.Tensor, cutoff: float) -> Iterator[tuple[str, Array, Array]]:
    """Each relation's count and sums at the nodes, over all time and before the cut-off."""
    incoming, slots = graph.csr.take(nodes)
    is_past = timeline.arrivals(graph)[slots.numpy()] < cutoff
    types = graph.edge_attrs.get("edge_type")
    relations = np.zeros(len(slots), int) if types is None else types[slots].numpy()
    for relation in np.unique(relations):
        edges = np.flatnonzero(relations == relation)
        name = graph.schema.relations[relation] if graph.schema.relations else "its edges"
        summed = {f"the count of {name}": np.ones(len(edges))}
        for column, values in _values(graph, incoming.col[edges].long(), ("number",)):
            summed[f"the sum of {column}"] = np.nan_to_num(values)
        owners = incoming.row.numpy()[edges]
        for what, values in summed.items():
            whole, past = (
                np.bincount(owners, v, len(nodes)) for v in (values, values * is_past[edges])
            )
            yield what, whole, past


def _correlation(values: Array, totals: Array) -> float:
    values, totals = values[~np.isnan(values)], totals[~np.isnan(values)]
    if len(values) < 30 or not (np.ptp(values) and np.ptp(totals)):
        return 0.0
    return float(stats.spearmanr(values, totals).statistic)
