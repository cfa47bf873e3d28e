"""Which links, and with them which edges, belong to which stage."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy import ndarray as Array

from lightning_gnn._cpu.jit import array
from lightning_gnn.errors import InputError, warn
from lightning_gnn.graph import Graph, timeline
from lightning_gnn.tasks import splits
from lightning_gnn.tasks.link.index import numbered
from lightning_gnn.tasks.link.links import Links, given_stages
from lightning_gnn.tasks.splits import STAGES

FRACTIONS = {"random": (0.85, 0.05, 0.1), "time": splits.BY_TIME, "per_source": splits.BY_TIME}
# The share of the training links that validates, if a given split has no validation set.
SPARED = 0.1


@dataclass(frozen=True, eq=False)
class Division:
    """A split of links.

    Attributes:
        of_link: ``[links]`` 0, 1 or 2 for train, val or test.
        of_slot: ``[slots]`` the same for every edge of the graph.
        protocol: How it was made.
    """

    of_link: Array
    of_slot: Array
    protocol: dict[str, Any]

    def graph(self, links: Links, stage: int) -> Graph:
        """The edges up to and including a stage."""
        keep = self.of_slot <= stage
        return links.graph if keep.all() else links.graph.keep_edges(torch.from_numpy(keep))


def divide(links: Links, fractions: list[float] | None, seed: int) -> Division:
    protocol: dict[str, Any] = {"split": links.method}
    if links.method == "given":
        if fractions is not None:
            raise InputError(
                "fractions has no effect, because the data has a split of its own. Set "
                "split='random' or 'time', or leave fractions out."
            )
        of_edge = _given(links, seed, protocol)
    else:
        protocol["fractions"] = fractions = list(fractions or FRACTIONS[links.method])
        if links.method == "time":
            times: Any = links.edges.time
            of_edge = splits.time_cuts(times[links.chosen], fractions).searchsorted(times)
        elif links.method == "random":
            protocol["split_seed"] = seed
            of_edge = _at_random(links, links.chosen, fractions, seed)
        else:
            of_edge = _per_source(links, fractions)
    of_link = of_edge[links.chosen]
    for name, count in zip(STAGES, np.bincount(of_link, minlength=3), strict=True):
        if not count:
            raise InputError(
                f"The {name} split has none of the {len(of_link):,} link(s) (split: "
                f"{links.method}). Give more links or distinct times, or change the split."
            )
    return Division(of_link, _of_slots(links, of_edge, protocol), protocol)


def _of_slots(links: Links, of_edge: Array, protocol: dict[str, Any]) -> Array:
    """An added reverse goes with its edge. Other relations go by their own stage and time."""
    graph, e_id = links.graph, array(links.graph.e_id)
    by_id = np.full(e_id.max() + 1, -1, np.int8)
    by_id[links.edges.e_id] = of_edge
    others = np.zeros(len(e_id), np.int8)
    if links.method == "given":
        others = np.maximum(others, given_stages(graph))  # type: ignore[arg-type]
    if links.timed:
        times: Any = links.edges.time[links.chosen]  # type: ignore[index]
        parts = [times[of_edge[links.chosen] == stage] for stage in range(3)]
        ranges = [[part.min().item(), part.max().item()] for part in parts]
        protocol["time_ranges"] = dict(zip(STAGES, ranges, strict=True))
        cuts = np.array([ranges[0][1], ranges[1][1]], times.dtype)
        others = np.maximum(others, cuts.searchsorted(timeline.arrivals(graph)))
    return np.maximum(by_id[e_id], others)


def _at_random(links: Links, rows: Array, fractions: Any, seed: int) -> Array:
    """``[edges]`` a stage for each group that has one of ``rows``, and 0 for the others."""
    groups, of_group = np.unique(links.group[rows]), np.zeros(links.group.max() + 1, np.int8)
    for stage, part in enumerate(splits.by_fractions(torch.from_numpy(groups), fractions, seed)):
        of_group[array(part)] = stage
    return of_group[links.group]


def _per_source(links: Links, fractions: list[float]) -> Array:
    """A pair belongs to the source of its first edge. Equal times keep the order of the data."""
    rows, edges = links.chosen, links.edges
    rows = rows[np.lexsort((edges.e_id[rows], edges.time[rows]))]  # type: ignore[index]
    rows = rows[np.sort(numbered(links.group[rows])[1])]
    sources = edges.turned(links.turn).source[rows]
    rank, size = splits.ranks(sources), np.bincount(sources)[sources]
    of_group = np.zeros(links.group.max() + 1, np.int8)
    stages = np.digitize((rank + 0.5) / size, np.cumsum(fractions)[:2])
    of_group[links.group[rows]] = np.where(rank == 0, 0, stages)
    return of_group[links.group]


def _given(links: Links, seed: int, protocol: dict[str, Any]) -> Array:
    edges, own = links.edges, ~links.mirror
    assert edges.stage is not None
    if (lacking := own & (edges.stage < 0)).any():
        raise InputError(
            f"The edge {_name(links, lacking)} is in no split (edges like it: {lacking.sum():,}). "
            "Give each one train, val or test, or choose another split."
        )
    of_link = np.zeros(links.link.max() + 1, np.int8)
    np.maximum.at(of_link, links.link[own], edges.stage[own])
    stages = np.maximum(of_link[links.link], edges.stage * ~own)
    if (twice := own & (edges.stage < stages)).any():
        row = int(twice.argmax())
        raise InputError(
            f"The link {_name(links, twice)} is in both {STAGES[edges.stage[row]]} and "
            f"{STAGES[stages[row]]} (edges like it: {twice.sum():,}), so scores would be too high. "
            + "Keep each link in one split, or use split='random'."
            + " If its two directions are different links, set directed=True."
            * (not links.directed),
            check="disjoint_splits",
        )
    if not (stages[links.chosen] == 1).any() and (training := stages[links.chosen] == 0).any():
        rows, shares = links.chosen[training], (1 - SPARED, SPARED)
        if edges.time is not None and links.timed:
            spared = splits.time_cuts(edges.time[rows], shares).searchsorted(edges.time)
        else:
            spared, protocol["split_seed"] = _at_random(links, rows, shares, seed), seed
        stages = np.maximum(stages, spared)
        protocol["completed"] = "val is a tenth of the training links"
    trained = np.unique(links.group[links.chosen][stages[links.chosen] == 0])
    if count := int(np.isin(links.group[links.chosen][stages[links.chosen] == 2], trained).sum()):
        protocol["test_links_with_reverse_in_training"] = count
        if 2 * count > (total := int((stages[links.chosen] == 2).sum())):
            warn(
                f"{count:,} of {total:,} test links have their reverse in training, which gives "
                "them away. If the links have no direction, set directed=False and split pairs."
            )
    return stages


def _name(links: Links, mask: Array) -> str:
    row = int(mask.argmax())
    ends = torch.tensor([links.edges.source[row], links.edges.target[row]])
    return " - ".join(map(repr, links.graph.identify(ends)["id"].tolist()))
