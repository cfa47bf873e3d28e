"""Layer-wise inference: exact embeddings, without all of a graph's activations in memory."""

from dataclasses import dataclass, replace
from itertools import pairwise

import torch
from torch import Tensor

from lightning_gnn.encoders import Encoder, Pass
from lightning_gnn.errors import InputError, check_count
from lightning_gnn.graph import Batch, Graph, Seeds
from lightning_gnn.graph.csr import pointers
from lightning_gnn.graph.features import Features, SparseRows, dense, moved, take
from lightning_gnn.graph.on_demand import without_features
from lightning_gnn.graph.parts import exchange_of, on_any_rank
from lightning_gnn.ops.backend import floating
from lightning_gnn.samplers import NeighborSampler
from lightning_gnn.training.inference import memory
from lightning_gnn.training.ranks import CPU, Ranks

# The most numbers in the input rows of a chunk's neighbours.
CHUNK_ELEMENTS = 1 << 26


@dataclass(frozen=True)
class Limits:
    """What layer-wise inference may use.

    Attributes:
        host_bytes: The memory for the layers' outputs, beyond which they go to files.
        spill_dir: The folder for those files; None for the system's.
        chunk_nodes: The most nodes in a chunk, if their edges allow so many.
    """

    host_bytes: float
    spill_dir: str | None = None
    chunk_nodes: int = 1 << 18


def whole_bytes(encoder: Encoder, graph: Graph) -> int:
    """Roughly the memory that evaluating all of a graph at once takes."""
    x = graph.features.values if isinstance(graph.features, SparseRows) else graph.features
    feature_count = 0 if x is None else x.numel()
    if encoder.hops == 0:
        per_edge = 0
    elif encoder.corrects_sampling:  # such an encoder uses our operations, which store no messages
        per_edge = 24
    else:
        per_edge = 3 * encoder.out_dim
    return 4 * (feature_count + 5 * encoder.out_dim * graph.num_nodes + per_edge * graph.num_edges)


@torch.no_grad()
def embed(encoder: Encoder, graph: Graph, chunk: int = 65_536) -> Tensor:
    """The embeddings of all nodes, computed layer by layer where the encoder allows it.

    The result equals ``encoder(graph.as_batch())`` in evaluation mode. Layers' outputs that do not
    fit in memory go to temporary files. An encoder without ``passes`` runs on the whole graph.

    Args:
        encoder: A built encoder.
        graph: The graph as the encoder takes it, such as ``GraphDataModule.transformed``.
        chunk: The most nodes that are computed at once.

    Returns:
        ``[nodes, out_dim]`` on the CPU.

    Example:
        >>> from lightning_gnn import Graph
        >>> from lightning_gnn.encoders import GCN
        >>> graph = Graph([[0, 1], [1, 2]], x=[[1.0], [2.0], [3.0]])
        >>> embed(GCN(hidden=8).build(graph.spec), graph).shape
        torch.Size([3, 8])
    """
    check_count("chunk", chunk)
    was_training = encoder.training
    _check_fit(encoder, graph)
    try:
        if encoder.eval().passes() is None:
            return encoder(graph.as_batch().to(_device(encoder))).cpu()
        limits = Limits(memory.budget(CPU, Ranks()) / 2, chunk_nodes=chunk)
        embeddings = LayerwiseEmbeddings(graph, torch.arange(graph.num_nodes), limits, Ranks())
        return embeddings.compute(encoder).rows
    finally:
        encoder.train(was_training)


@dataclass(frozen=True, eq=False)
class _Output:
    """The output of a pass. ``row_of_node`` is None if every node has a row."""

    rows: Tensor
    row_of_node: Tensor | None

    def select(self, nodes: Tensor) -> Features:
        index = nodes if self.row_of_node is None else self.row_of_node[nodes].long()
        return take(self.rows, index)


class LayerwiseEmbeddings:
    """The exact embeddings of some nodes, computed when a batch first looks them up.

    Each pass covers only the nodes that later ones read. The ranks of a machine divide its chunks
    among them and share its output. If a store's parts are on several machines, each computes the
    nodes of its own parts, and reads the other rows that it needs from theirs.
    """

    def __init__(self, graph: Graph, nodes: Tensor, limits: Limits, ranks: Ranks) -> None:
        self.graph = graph
        self.nodes = nodes
        self.limits = limits
        self._parts = graph._parts if exchange_of(graph) else None
        self.ranks = ranks if self._parts is None else replace(ranks, sharing=self._parts.group)
        self._by_encoder: dict[Encoder, _Output] = {}

    def __call__(self, encoder: Encoder, batch: Batch) -> Tensor:
        if encoder not in self._by_encoder:
            self._by_encoder[encoder] = self.compute(encoder)
        rows = self._by_encoder[encoder].select(batch.graph_nodes)
        return dense(moved(rows, _device(encoder)))

    def release(self) -> None:
        """Free the embeddings, which are out of date once the weights change."""
        self._by_encoder.clear()

    @torch.no_grad()
    def compute(self, encoder: Encoder) -> _Output:
        """Run all passes, and return the output of the last."""
        passes = encoder.passes()
        if passes is None:
            raise InputError(
                f"The encoder {encoder.plugin_name()} with these options cannot be evaluated layer "
                "by layer. Leave evaluation out, or change the encoder."
            )
        _check_fit(encoder, self.graph)
        dtype = floating(*encoder.buffers())
        outputs: dict[int, _Output] = {}
        bytes_in_memory: dict[int, int] = {}
        for index, (layer, needed) in enumerate(zip(passes, self._needed(passes), strict=True)):
            nodes = self._held(needed)
            size = len(nodes) * layer.width * dtype.itemsize
            fits = sum(bytes_in_memory.values()) + size <= self.limits.host_bytes
            if fits and self.ranks.size == 1:
                rows = torch.empty(len(nodes), layer.width, dtype=dtype)
                bytes_in_memory[index] = size
            else:
                rows = memory.shared_matrix(
                    len(nodes), layer.width, dtype, self.limits.spill_dir, self.ranks
                )
            # Offered before the pass's closing barrier, after which other machines read it.
            all_rows = self._of_all_machines(rows, needed)
            self._run_pass(encoder, layer, nodes, [outputs[i] for i in layer.reads], rows)

            still_read = {earlier for later in passes[index + 1 :] for earlier in later.reads}
            for finished in outputs.keys() - still_read:
                del outputs[finished]
                bytes_in_memory.pop(finished, None)
            outputs[index] = _Output(all_rows, None if needed.all() else needed.cumsum(0).int() - 1)
        return outputs[len(passes) - 1]

    def _held(self, mask: Tensor) -> Tensor:
        """The nodes in a mask that this machine computes."""
        if (parts := self._parts) is None:
            return mask.nonzero()[:, 0]
        is_held = torch.zeros_like(mask)
        for part in parts.held:
            is_held[parts.bounds[part] : parts.bounds[part + 1]] = True
        return (mask & is_held).nonzero()[:, 0]

    def _of_all_machines(self, rows: Tensor, mask: Tensor) -> Tensor:
        """The rows of all nodes in a mask, of which ``rows`` are this machine's."""
        if (parts := self._parts) is None:
            return rows
        bounds = pointers(mask)[parts.bounds]
        sizes = bounds.diff()[parts.held].tolist()
        shards = dict(zip(parts.held, rows.split(sizes) if sizes else (), strict=True))
        like = rows.new_empty(0, rows.shape[1])
        return parts.spread("embeddings", like, bounds.tolist(), shards.__getitem__)

    def _run_pass(
        self, encoder: Encoder, layer: Pass, nodes: Tensor, inputs: list[_Output], out: Tensor
    ) -> None:
        sampler = NeighborSampler([-1] * layer.hops)
        device = _device(encoder)
        widths = [layer.width, *(earlier.rows.shape[1] for earlier in inputs)]
        if layer.features and isinstance(self.graph.features, Tensor):
            widths.append(self.graph.features.shape[1])
        chunks = self._chunks(nodes, layer.hops, max(widths))
        local_ranks = self.ranks.on_this_machine()
        graph = self.graph if layer.features else without_features(self.graph)
        for chunk in chunks[local_ranks.index(self.ranks.rank) :: len(local_ranks)]:
            batch = sampler.sample(graph, Seeds(nodes[chunk]))
            batch = (batch if layer.features else batch.without_features()).to(device)
            rows: list[Features] = [
                moved(earlier.select(batch.graph_nodes), device) for earlier in inputs
            ]
            out[chunk] = layer.compute(batch, rows)
        self.ranks.barrier()

    def _chunks(self, nodes: Tensor, hops: int, width: int) -> list[slice]:
        """Runs of nodes with about equally many edges. A node's edges are never divided."""
        rowptr = self.graph.csr.rowptr
        rows_per_chunk = max(1, CHUNK_ELEMENTS // width)
        rows_read = (1 + hops * (rowptr[nodes + 1] - rowptr[nodes])).cumsum(0)
        bounds = [0]
        while (start := bounds[-1]) < len(nodes):
            end = int(torch.searchsorted(rows_read, rows_read[start] + rows_per_chunk))
            bounds.append(min(end, start + self.limits.chunk_nodes))
        return [slice(start, end) for start, end in pairwise(bounds)]

    def _needed(self, passes: list[Pass]) -> list[Tensor]:
        """For each pass, a mask of the nodes whose rows are read."""
        masks = [torch.zeros(self.graph.num_nodes, dtype=torch.bool) for _ in passes]
        masks[-1][self.nodes] = True
        for layer, computed in zip(reversed(passes), reversed(masks), strict=True):
            read = self._with_neighbors(computed) if layer.hops and layer.reads else computed
            for earlier in layer.reads:
                masks[earlier] |= read
        return masks

    def _with_neighbors(self, mask: Tensor) -> Tensor:
        if mask.all():
            return mask
        nodes = self._held(mask)
        reached = mask.clone()
        for chunk in self._chunks(nodes, hops=1, width=16):
            reached[self.graph.csr.take(nodes[chunk])[0].col] = True
        reached = torch.from_numpy(on_any_rank(self.graph, reached.numpy()))
        if reached.sum() > 0.9 * len(reached):  # leaving out the rest would not pay
            reached[:] = True
        return reached


def _check_fit(encoder: Encoder, graph: Graph) -> None:
    """On one node, since a batch of the whole graph would read all of a store in parts."""
    encoder.check_batch(NeighborSampler([]).sample(graph, Seeds([0])))


def _device(encoder: Encoder) -> torch.device:
    return next(encoder.buffers()).device
