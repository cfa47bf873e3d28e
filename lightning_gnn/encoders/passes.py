"""How an encoder describes itself for layer-wise inference."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor

from lightning_gnn.graph import Batch
from lightning_gnn.graph.features import Features


@dataclass(frozen=True)
class Pass:
    """One step of layer-wise inference: it computes a row for every node of the graph.

    ``Encoder.passes`` lists them. Each runs over the nodes in chunks, and its rows are stored for
    the passes that read them. So memory holds one hop around a chunk, whatever the model's depth.

    Attributes:
        compute: Takes a batch whose first nodes are its seeds, and for each pass in ``reads`` that
            pass's rows for the batch's nodes. Returns ``[seeds, width]``.
        width: The width of the rows.
        reads: The positions in the list of the earlier passes whose rows it needs.
        hops: 1 if the batch must hold the seeds' incoming edges, else 0.
        features: Whether it reads the batch's node features.

    Example:
        >>> from lightning_gnn import ops
        >>> from lightning_gnn.encoders import Pass
        >>> def neighbor_sum(batch, rows):
        ...     return batch.at_seeds(ops.spmm(batch.block.csr, batch.x))
        >>> passes = [Pass(neighbor_sum, width=5, hops=1, features=True)]
    """

    compute: Callable[[Batch, Sequence[Features]], Tensor]
    width: int
    reads: tuple[int, ...] = ()
    hops: int = 0
    features: bool = False
