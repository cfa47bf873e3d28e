"""How an encoder describes itself to the evaluator that works in chunks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor

from lightning_gnn.graph import Batch
from lightning_gnn.graph.features import Features


@dataclass(frozen=True)
class Pass:
    """One sweep over the nodes, which gives each a row that later passes may read.

    Attributes:
        compute: Takes a batch whose first nodes are its seeds, and for each pass in ``reads`` the
            rows of the batch's nodes. Returns ``[seeds, width]``.
        width: Of the rows.
        reads: The positions of earlier passes.
        hops: 1 if the batch must hold the seeds' incoming edges, else 0.
        features: Whether it reads the batch's features.
    """

    compute: Callable[[Batch, Sequence[Features]], Tensor]
    width: int
    reads: tuple[int, ...] = ()
    hops: int = 0
    features: bool = False
