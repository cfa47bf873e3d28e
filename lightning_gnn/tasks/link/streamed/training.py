"""The training links of a large graph, which a bit for each edge marks."""

from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray as Array
from torch import Tensor

from lightning_gnn._cpu.jit import array
from lightning_gnn.graph import Graph
from lightning_gnn.graph.parts import on_any_rank, scanned
from lightning_gnn.graph.rows import gathered
from lightning_gnn.graph.virtual import VirtualTensor
from lightning_gnn.tasks.link.records import flatten
from lightning_gnn.tasks.link.stage import LinkColumns, LinkStage
from lightning_gnn.tasks.link.streamed.known import edges_between
from lightning_gnn.tasks.link.streamed.links import StreamedLinks, attribute

# The marks are counted in blocks of so many bytes.
BLOCK_BYTES = 64
_BITS_IN_BYTE = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], 1).sum(1, dtype=np.uint8)


class LinkMarks(NamedTuple):
    """Which slots of the whole graph are training links.

    Attributes:
        bits: ``[blocks, BLOCK_BYTES]`` a bit for each slot.
        before: ``[blocks + 1]`` the number of links before each block.
        is_source: ``[nodes]`` whether a training edge leaves each.
    """

    bits: Array
    before: Array
    is_source: Array

    @staticmethod
    def of(links: StreamedLinks, held_out: Array) -> "LinkMarks":
        """Mark them in one pass. ``held_out`` are sorted slots."""
        graph = links.whole
        is_source = np.zeros(graph.num_nodes, bool)

        def mark(start: int, stop: int) -> tuple[int, Array]:
            source, _, is_link = links.listed_in(graph, start, stop)
            is_training = np.ones(stop - start, bool)
            is_training[held_out[slice(*held_out.searchsorted([start, stop]))] - start] = False
            is_source[source[is_training]] = True
            is_link &= is_training
            return start // 8, np.packbits(np.append(np.zeros(start % 8, bool), is_link))

        bits = np.zeros((graph.num_edges // (8 * BLOCK_BYTES) + 1, BLOCK_BYTES), np.uint8)
        for first, packed in scanned(graph, mark):
            bits.ravel()[first : first + len(packed)] |= packed
        counts = _BITS_IN_BYTE[bits].sum(1, dtype=np.int64)
        return LinkMarks(bits, np.append(0, counts.cumsum()), on_any_rank(graph, is_source))

    def slots(self, numbers: Array) -> Array:
        """The slots of the links with these numbers."""
        blocks = self.before.searchsorted(numbers, "right") - 1
        counts = np.unpackbits(self.bits[blocks], 1).cumsum(1, dtype=np.int16)
        within = (counts <= (numbers - self.before[blocks])[:, None]).sum(1)
        return blocks * (8 * BLOCK_BYTES) + within

    def pairs(self, graph: Graph) -> VirtualTensor:
        """``[links, 2]`` their ends."""

        def read(numbers: Tensor) -> Tensor:
            pieces = [self.slots(array(piece)) for piece in numbers.split(1 << 14)]
            slots = torch.from_numpy(np.concatenate(pieces))
            return torch.stack([gathered(graph.csr.col, slots).long(), graph.csr.rows_of(slots)], 1)

        return VirtualTensor.through(graph.csr.col, (int(self.before[-1]), 2), torch.long, read)


@dataclass(frozen=True, eq=False, kw_only=True)
class StreamedStage(LinkStage):
    """A stage of training whose ``items`` are virtual, and which has no ``targets``.

    Attributes:
        marks: Where its links are.
        sampled: ``[links, 2]`` those of them that are in the sample.
    """

    marks: LinkMarks
    sampled: Tensor

    def of_step(self, items: Array) -> tuple[LinkStage, Tensor]:
        """An ordinary stage of a few links, and the sorted slots of the edges that leak them."""
        links, graph = self.known.links, self.graph
        assert isinstance(links, StreamedLinks)
        pairs = self.items[items]
        relation = attribute(links.whole, "edge_type", self.marks.slots(items))

        source, target = array(pairs).T
        rows, slots = edges_between(graph, np.append(source, target), np.append(target, source))
        e_id = array(gathered(graph.e_id, torch.from_numpy(slots)))
        # Other relations stay. An added reverse has the id of its edge, and goes with it.
        is_predicted = links.partners[attribute(graph, "edge_type", slots)] >= 0
        leaks = np.isin(e_id, e_id[is_predicted])
        rows = rows[leaks] % len(items)
        rowptr = np.append(0, np.bincount(rows, minlength=len(items)).cumsum())

        options = {field.name: getattr(self, field.name) for field in fields(LinkStage)}
        options |= {
            "items": pairs,
            "targets": flatten(LinkColumns(relation, group=np.arange(len(items)))),
            "group_edges": (rowptr, e_id[leaks][rows.argsort(kind="stable")]),
        }
        return LinkStage(**options), torch.from_numpy(np.unique(slots[leaks]))
