"""Split the links, and with them all edges, into training, validation and test."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy import ndarray as Array

from lightning_gnn._cpu.jit import array
from lightning_gnn.errors import InputError, warn
from lightning_gnn.graph import timeline
from lightning_gnn.tasks import splits
from lightning_gnn.tasks.link.detection import given_stages
from lightning_gnn.tasks.link.index import unique_rows
from lightning_gnn.tasks.link.links import Links
from lightning_gnn.tasks.splits import STAGES

RANDOM_FRACTIONS = (0.85, 0.05, 0.1)
# How the training links are split again if a given split has no validation set.
TRAIN_VAL_FRACTIONS = (0.9, 0.1)


class EdgeSplit(NamedTuple):
    """The stage of each link and edge: 0, 1 or 2 for train, val or test.

    Attributes:
        of_link: ``[links]``.
        of_slot: ``[slots]`` for every edge of the graph, also of relations that are not predicted.
        protocol: How the split was made, as plain data.
    """

    of_link: Array
    of_slot: Array
    protocol: dict[str, Any]


def split_edges(links: Links, fractions: list[float] | None, seed: int) -> EdgeSplit:
    """Split by ``links.method``. No stage is empty."""
    protocol: dict[str, Any] = {"split": links.method}
    if links.method == "given":
        if fractions is not None:
            raise InputError(
                "fractions has no effect, because the data has a split of its own. Set "
                "split='random' or 'time', or leave fractions out."
            )
        of_edge = _as_given(links, seed, protocol)
    else:
        default = RANDOM_FRACTIONS if links.method == "random" else splits.BY_TIME
        protocol["fractions"] = fractions = list(fractions or default)
        if links.method == "per_source":
            of_edge = _per_source(links, fractions)
        else:
            of_edge = _by_fractions(links, links.chosen, fractions, seed, protocol)
    of_link = of_edge[links.chosen]
    for name, count in zip(STAGES, np.bincount(of_link, minlength=3), strict=True):
        if not count:
            raise InputError(
                f"The {name} split has none of the {len(of_link):,} link(s) (split: "
                f"{links.method}). Give more links or distinct times, or change the split."
            )
    return EdgeSplit(of_link, _stages_of_slots(links, of_edge, protocol), protocol)


def _stages_of_slots(links: Links, of_edge: Array, protocol: dict[str, Any]) -> Array:
    """An added reverse goes with its edge. Other relations go by their own stage and time."""
    e_id = array(links.graph.e_id)
    by_id = np.zeros(e_id.max() + 1, np.int8)
    by_id[links.edges.e_id] = of_edge
    stages = by_id[e_id]
    if links.method == "given":
        stages = np.maximum(stages, given_stages(links.graph))  # type: ignore[arg-type]
    if links.timed:
        times = links.edges.time[links.chosen]
        parts = [times[of_edge[links.chosen] == stage] for stage in range(3)]
        ranges = [[part.min().item(), part.max().item()] for part in parts]
        protocol["time_ranges"] = dict(zip(STAGES, ranges, strict=True))
        cuts = np.array([ranges[0][1], ranges[1][1]], times.dtype)
        stages = np.maximum(stages, cuts.searchsorted(timeline.arrivals(links.graph)))
    return stages


def _by_fractions(
    links: Links, rows: Array, fractions: Sequence[float], seed: int, protocol: dict[str, Any]
) -> Array:
    """``[edges]`` stages that divide the edges ``rows``: events by time, else groups at random."""
    if links.timed:
        return splits.time_cuts(links.edges.time[rows], fractions).searchsorted(links.edges.time)
    protocol["split_seed"] = seed
    groups = torch.from_numpy(np.unique(links.group[rows]))
    of_group = np.zeros(links.group.max() + 1, np.int8)
    for stage, part in enumerate(splits.by_fractions(groups, fractions, seed)):
        of_group[array(part)] = stage
    return of_group[links.group]


def _per_source(links: Links, fractions: list[float]) -> Array:
    """A pair belongs to the source of its first edge. Equal times keep the order of the data."""
    edges, rows = links.edges, links.chosen
    rows = rows[np.lexsort((edges.e_id[rows], edges.time[rows]))]
    rows = rows[np.sort(unique_rows(links.group[rows])[1])]
    sources = edges.flipped(links.flip).source[rows]
    rank = splits.ranks(sources)
    stages = np.digitize((rank + 0.5) / np.bincount(sources)[sources], np.cumsum(fractions)[:2])
    of_group = np.zeros(links.group.max() + 1, np.int8)
    of_group[links.group[rows]] = np.where(rank == 0, 0, stages)
    return of_group[links.group]


def _as_given(links: Links, seed: int, protocol: dict[str, Any]) -> Array:
    """``[edges]`` the data's stages. A mirror is held out at least as long as its link."""
    given = links.edges.stage
    original = ~links.mirror
    unassigned = original & (given < 0)
    if unassigned.any():
        raise InputError(
            f"The edge {_first_name(links, unassigned)} is in no split (edges like it: "
            f"{unassigned.sum():,}). Give each one train, val or test, or choose another split."
        )
    latest = np.zeros(links.link.max() + 1, np.int8)
    np.maximum.at(latest, links.link[original], given[original])
    stages = np.maximum(latest[links.link], given * links.mirror)
    twice = original & (given < stages)
    if twice.any():
        row = twice.argmax()
        remedy = "Keep each link in one split, or use split='random'."
        if not links.directed:
            remedy += " If its two directions are different links, set directed=True."
        raise InputError(
            f"The link {_first_name(links, twice)} is in both {STAGES[given[row]]} and "
            f"{STAGES[stages[row]]} (edges like it: {twice.sum():,}), so scores would be too high. "
            + remedy,
            check="disjoint_splits",
        )

    def links_in(stage: int) -> Array:
        return links.chosen[stages[links.chosen] == stage]

    if len(links_in(0)) and not len(links_in(1)):
        resplit = _by_fractions(links, links_in(0), TRAIN_VAL_FRACTIONS, seed, protocol)
        stages = np.maximum(stages, resplit)
        protocol["completed"] = "val is a tenth of the training links"
    leaked = np.isin(links.group[links_in(2)], links.group[links_in(0)])
    if leaked.any():
        protocol["test_links_with_reverse_in_training"] = int(leaked.sum())
        if leaked.mean() > 0.5:
            warn(
                f"{leaked.sum():,} of {len(leaked):,} test links have their reverse in training, "
                "which gives them away. If the links have no direction, set directed=False and "
                "split pairs."
            )
    return stages


def _first_name(links: Links, mask: Array) -> str:
    """The first edge in ``mask``, under the user's ids."""
    row = mask.argmax()
    ends = torch.tensor([links.edges.source[row], links.edges.target[row]])
    return " - ".join(map(repr, links.graph.identify(ends)["id"].tolist()))
