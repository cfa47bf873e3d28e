"""Draw edges uniformly from ranges of slots."""

import torch
from torch import Tensor

from lightning_gnn.ops.backends.triton import launching
from lightning_gnn.ops.backends.triton.sampling_kernels import draw_rows

# A program draws so many edges.
TILE = 512


def draw_evenly(
    nodes: Tensor, starts: Tensor, degrees: Tensor, fanout: int, replace: bool, seed: int
) -> tuple[Tensor, Tensor, Tensor]:
    """For each node the number of edges drawn; for each edge its slot and sampling weight."""
    counts = (degrees > 0) * fanout if replace else degrees.clamp(max=fanout)
    ends = counts.cumsum(0)
    slots = ends.new_empty(int(ends[-1]) if len(ends) else 0)
    weights = torch.empty_like(slots, dtype=torch.float32)
    width = launching.power_of_two(fanout)
    tiles = {"FANOUT": fanout, "REPLACE": replace, "R": max(TILE // width, 1), "F": width}
    signed_seed = (seed + 2**63) % 2**64 - 2**63
    arguments = len(nodes), signed_seed, nodes, starts, degrees, ends, slots, weights
    if len(slots):
        launching.launch(draw_rows, (-(-len(nodes) // tiles["R"]),), *arguments, **tiles)
    return counts, slots, weights
