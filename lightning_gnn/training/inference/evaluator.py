"""Exact vectors, without the whole graph's activations in memory at once."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from lightning_gnn.encoders import Encoder, Pass
from lightning_gnn.errors import InputError, check_count
from lightning_gnn.graph import Batch, Graph, Seeds
from lightning_gnn.graph.features import Features, LazyRows, SparseRows, dense, moved
from lightning_gnn.ops.backend import floating
from lightning_gnn.samplers import NeighborSampler
from lightning_gnn.training.inference import memory
from lightning_gnn.training.ranks import Ranks

# The most numbers in the rows of a chunk's sources.
CHUNK_ELEMENTS = 1 << 26


@dataclass(frozen=True)
class Limits:
    """What evaluation may use.

    Attributes:
        host: Bytes for the passes' rows, beyond which they go to files.
        spill_dir: The folder for those files; None for the system's.
        chunk: The most nodes in a chunk, if their edges allow so many.
    """

    host: float
    spill_dir: str | None = None
    chunk: int = 1 << 18


def whole_bytes(encoder: Encoder, graph: Graph) -> int:
    """Roughly the memory that evaluating all of a graph at once takes."""
    x, width = graph.features, encoder.out_dim
    inputs = 0 if x is None else x.values.numel() if isinstance(x, SparseRows) else x.numel()
    per_edge = 0 if encoder.hops == 0 else 24 if encoder.corrects_sampling else 3 * width
    return 4 * (inputs + 5 * width * graph.num_nodes + per_edge * graph.num_edges)


@torch.no_grad()
def embed(encoder: Encoder, graph: Graph, chunk: int = 65_536) -> Tensor:
    """``[nodes, out_dim]`` on the CPU, equal to ``encoder(graph.as_batch())`` in evaluation mode.

    An encoder that has ``passes`` runs one at a time, on at most ``chunk`` nodes at a time, and
    rows that do not fit in memory are kept in temporary files. Any other runs on the whole graph.
    """
    check_count("chunk", chunk)
    was_training = encoder.training
    encoder.check_batch(graph.as_batch())
    try:
        if encoder.eval().passes() is None:
            return encoder(graph.as_batch().to(_device(encoder))).cpu()
        limits = Limits(memory.budget(torch.device("cpu"), Ranks()) / 2, None, chunk)
        return Vectors(graph, torch.arange(graph.num_nodes), limits, Ranks()).compute(encoder).rows
    finally:
        encoder.train(was_training)


@dataclass(frozen=True, eq=False)
class _Table:
    """A pass's rows. ``places`` has each node's row, and is None if every node has one."""

    rows: Tensor
    places: Tensor | None

    def of(self, nodes: Tensor) -> LazyRows:
        return LazyRows(self.rows, nodes if self.places is None else self.places[nodes].long())


class Vectors:
    """The exact vectors of some nodes, computed when a batch first asks for them.

    Each pass covers only the nodes that later ones read. The ranks of a machine divide its chunks
    among them and share its rows, so no vector crosses the network.
    """

    def __init__(self, graph: Graph, nodes: Tensor, limits: Limits, ranks: Ranks) -> None:
        self.graph, self.nodes, self.limits, self.ranks = graph, nodes, limits, ranks
        self._tables: dict[Any, _Table] = {}

    def __call__(self, encoder: Encoder, batch: Batch) -> Tensor:
        if encoder not in self._tables:
            self._tables[encoder] = self.compute(encoder)
        return dense(moved(self._tables[encoder].of(batch.graph_nodes), _device(encoder)))

    def release(self) -> None:
        """Give up the rows, which are out of date once the weights change."""
        self._tables.clear()

    @torch.no_grad()
    def compute(self, encoder: Encoder) -> _Table:
        """Run all passes."""
        passes = encoder.passes()
        if passes is None:
            raise InputError(
                f"The encoder {encoder.plugin_name()} with these options cannot be evaluated layer "
                "by layer. Leave evaluation out, or change the encoder."
            )
        encoder.check_batch(self.graph.as_batch())
        tables: dict[int, _Table] = {}
        held: dict[int, int] = {}
        for index, (step, needed) in enumerate(zip(passes, self._needed(passes), strict=True)):
            nodes = needed.nonzero()[:, 0]
            dtype = floating(*encoder.buffers())
            size = len(nodes) * step.width * dtype.itemsize
            if self.ranks.size == 1 and sum(held.values()) + size <= self.limits.host:
                rows, held[index] = torch.empty(len(nodes), step.width, dtype=dtype), size
            else:
                rows = memory.table(
                    len(nodes), step.width, dtype, self.limits.spill_dir, self.ranks
                )
            self._sweep(encoder, step, nodes, [tables[i] for i in step.reads], rows)
            tables[index] = _Table(rows, None if needed.all() else needed.cumsum(0).int() - 1)
            for done in tables.keys() - {index} - {i for p in passes[index + 1 :] for i in p.reads}:
                del tables[done]
                held.pop(done, None)
        return tables[len(passes) - 1]

    def _sweep(
        self, encoder: Encoder, step: Pass, nodes: Tensor, inputs: list[_Table], out: Tensor
    ) -> None:
        sampler, device = NeighborSampler([-1] * step.hops), _device(encoder)
        widths = [step.width, *(table.rows.shape[1] for table in inputs)]
        if step.features and isinstance(self.graph.features, Tensor):
            widths.append(self.graph.features.shape[1])
        chunks = self._chunks(nodes, step.hops, max(widths))
        here = self.ranks.on_this_machine()
        for part in chunks[here.index(self.ranks.rank) :: len(here)]:
            batch = sampler.sample(self.graph, Seeds(nodes[part]))
            batch = (batch if step.features else batch.without_features()).to(device)
            rows: list[Features] = [moved(t.of(batch.graph_nodes), device) for t in inputs]
            out[part] = step.compute(batch, rows)
        self.ranks.gather(None)

    def _chunks(self, nodes: Tensor, hops: int, width: int) -> list[slice]:
        """Runs of nodes with about equally many edges. A node's edges are never divided."""
        rowptr, most = self.graph.csr.rowptr, max(1, CHUNK_ELEMENTS // width)
        cost = (1 + hops * (rowptr[nodes + 1] - rowptr[nodes])).cumsum(0)
        cuts = [0]
        while (start := cuts[-1]) < len(nodes):
            end = int(torch.searchsorted(cost, cost[start] + most))
            cuts.append(min(end, start + self.limits.chunk))
        return list(map(slice, cuts, cuts[1:]))

    def _needed(self, passes: list[Pass]) -> list[Tensor]:
        """For each pass, a mask of the nodes whose rows are read."""
        masks = [torch.zeros(self.graph.num_nodes, dtype=torch.bool) for _ in passes]
        masks[-1][self.nodes] = True
        for index in reversed(range(len(passes))):
            step, reached = passes[index], masks[index]
            if step.hops and step.reads and not reached.all():
                nodes, reached = reached.nonzero()[:, 0], reached.clone()
                for part in self._chunks(nodes, 1, 16):
                    reached[self.graph.csr.take(nodes[part])[0].col] = True
                if reached.sum() > 0.9 * len(reached):  # looking for the rest would not pay
                    reached[:] = True
            for earlier in step.reads:
                masks[earlier] |= reached
        return masks


def _device(encoder: Encoder) -> torch.device:
    return next(encoder.buffers()).device
