"""Neighbour sampling on a GPU, for a graph whose edges and features fit there.

It gives the very batch that the CPU gives. So a run resumes exactly wherever it samples, and the
first batch can be checked against the CPU's.
"""

import threading
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from lightning_gnn.errors import warn
from lightning_gnn.graph import CSR, Batch, Graph, Seeds, devices, residence
from lightning_gnn.graph.csr import pointers
from lightning_gnn.ops import backend, probation
from lightning_gnn.ops.backends import LaunchError

# A row's draws are one tile of the kernel.
MAX_FANOUT = 128
_ABSENT = torch.iinfo(torch.int32).max

_thread = threading.local()
_lock = threading.Lock()


def sampled(
    device: torch.device,
    graph: Graph,
    seeds: Seeds,
    fanouts: Sequence[int],
    replace: bool,
    seed: int,
    on_cpu: Callable[[], Batch],
) -> Batch:
    """The batch that ``on_cpu`` would give, drawn on the device if that is possible."""
    is_drawable = fanouts and all(0 < fanout <= MAX_FANOUT for fanout in fanouts)
    is_drawable = is_drawable and graph._parts is None and type(graph.csr.col) is Tensor
    if not is_drawable or seeds.time is not None or backend.name_on(device) != "triton":
        return on_cpu()

    def on_device() -> Batch:
        with probation.current(device):
            return _expand(device, graph, seeds, fanouts, replace, seed)

    with _lock:
        key = "samples_on", device, tuple(fanouts), replace
        works = graph.cached(key, lambda: _fits(device, graph) and _agree(on_device, on_cpu))
    return on_device() if works else on_cpu()


def _fits(device: torch.device, graph: Graph) -> bool:
    """Whether the features and the edges are on the device from here on."""

    def copy_edges() -> bool:
        arrays = graph.csr.rowptr, graph.csr.col
        # The threads' renumbering tables take about as much as a second rowptr.
        if 2 * arrays[0].nbytes + arrays[1].nbytes > devices.room(device):
            return False
        for array in arrays:
            residence.whole_on(device, array)
        return True

    return residence.fits_on(device, graph) and graph.csr.cached(("fits", device), copy_edges)


def _agree(on_device: Callable[[], Batch], on_cpu: Callable[[], Batch]) -> bool:
    def arrays(batch: Batch) -> list[Tensor]:
        block = batch.block
        indices = batch.graph_nodes, batch.graph_slots, batch.seed_index
        return [*indices, block.csr.rowptr, block.csr.col, block.sample_weight]  # type: ignore[list-item]

    expected = arrays(on_cpu())
    try:
        if all(map(torch.equal, arrays(on_device()), expected)):
            return True
        cause = "its batch differs from the CPU's"
    except (LaunchError, IndexError) as error:
        cause = str(error).strip().splitlines()[-1]
    warn(f"Sampling on the GPU does not work ({cause}). The CPU draws the same batches instead.")
    return False


def _expand(
    device: torch.device,
    graph: Graph,
    seeds: Seeds,
    fanouts: Sequence[int],
    replace: bool,
    seed: int,
) -> Batch:
    rowptr, col = (residence.whole_on(device, a) for a in (graph.csr.rowptr, graph.csr.col))
    hidden = devices.placed(graph.slots_of(seeds.hide), device)
    table = _borrow_table(device, graph.num_nodes)
    seed_index, frontier = _renumber(devices.placed(seeds.nodes.long(), device), table, 0)
    frontiers, reach, hops = [frontier], [len(frontier)], []
    for fanout in fanouts:
        bounds = rowptr[torch.stack([frontier, frontier + 1])]
        if len(hidden):  # the draw is among the visible slots, numbered without gaps
            bounds -= torch.searchsorted(hidden, bounds)
        counts, slots, weights = backend.on(device).draw_evenly(
            frontier, bounds[0], bounds[1] - bounds[0], fanout, replace, seed
        )
        if len(hidden):
            visible_before = hidden - torch.arange(len(hidden), device=device)
            slots += torch.searchsorted(visible_before, slots, right=True)
        sources, frontier = _renumber(col[slots].long(), table, reach[-1])
        hops.append((counts, sources, slots, weights))
        frontiers.append(frontier)
        reach.append(reach[-1] + len(frontier))
    nodes = torch.cat(frontiers)
    _thread.table = table.index_fill_(0, nodes, _ABSENT)

    # Ids, attributes and degrees are looked up in the graph on the CPU.
    counts, sources, slots, weights = (torch.cat(parts).cpu() for parts in zip(*hops, strict=True))
    counts = torch.cat([counts, counts.new_zeros(len(frontier))])
    return Batch.sampled(
        graph,
        seeds,
        nodes=nodes.cpu(),
        csr=CSR(pointers(counts), sources, len(nodes)),
        slots=slots,
        seed_index=seed_index.cpu().long(),
        reach=tuple(reach),
        sample_weight=weights,
    )


def _borrow_table(device: torch.device, num_nodes: int) -> Tensor:
    """This thread's table from nodes to positions. After an exception it is made anew."""
    table = vars(_thread).pop("table", None)
    if table is None or table.device != device or len(table) < num_nodes:
        table = torch.full((num_nodes,), _ABSENT, dtype=torch.int32, device=device)
    return table


def _renumber(nodes: Tensor, table: Tensor, known: int) -> tuple[Tensor, Tensor]:
    """Each node's position in a batch of ``known`` so far, and the new nodes in their order."""
    turns = torch.arange(known, known + len(nodes), dtype=torch.int32, device=nodes.device)
    table.scatter_reduce_(0, nodes, turns, "amin")
    new = nodes[table[nodes] == turns]
    table.index_copy_(0, new, turns[: len(new)])
    return table[nodes], new
