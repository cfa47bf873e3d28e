"""Negatives of evaluation that the user gives in a file."""

import numpy as np
from numpy import ndarray as Array

from lightning_gnn.errors import InputError
from lightning_gnn.tasks.link import user_ids
from lightning_gnn.tasks.link.index import equal_keys, padded, unique_rows
from lightning_gnn.tasks.link.negatives.queries import Queries


def read_negatives(path: str, queries: Queries, stage: str, rank_against: str) -> Array:
    """``[queries, count, 3]`` sources, targets and relations, padded with -1.

    A query gets the rows with its source, relation and time. If all links share their negatives,
    the rows are dealt out in turn instead.
    """
    known = queries.known
    rows = user_ids.read_pairs(known.links, path, f"{stage} negatives")
    relation = 2 * rows.relation

    def refuse(bad: Array, problem: str) -> None:
        if bad.any():
            raise InputError(
                f"Row {bad.argmax() + 1} of the {stage} negatives {problem} "
                f"(rows like it: {bad.sum():,})."
            )

    if known.links.timed and (rows.time is None or rank_against != "own"):
        raise InputError(
            "A negative belongs to the event with its source and time. Give the files a column "
            "time, and leave rank_against out."
        )
    is_link = known.contains(rows.source, relation, rows.target, rows.time)
    refuse(is_link, "is a link of the data. Remove it")
    if not known.links.loops:
        refuse(rows.source == rows.target, "pairs a node with itself. Remove it")
    if known.node_time is not None:
        too_early = known.node_time[rows.target] > rows.time
        refuse(too_early, "names a node that does not exist yet. Remove it")

    if rank_against == "shared":
        row_keys = np.arange(len(rows)) % len(queries)
        query_keys = np.arange(len(queries))
    else:
        sources = np.append(queries.source, rows.source)
        times = None if queries.time is None else np.append(queries.time, rows.time)
        keys = unique_rows(sources, np.append(queries.relation, relation), times)[0]
        query_keys, row_keys = np.split(keys, [len(queries)])
        unmatched = ~np.isin(row_keys, query_keys)
        refuse(unmatched, f"matches no {stage} link in source, relation and time. Correct it")
    query, row = equal_keys(query_keys, row_keys)
    return padded(query, np.stack([rows.source, rows.target, relation], 1)[row], len(queries))
