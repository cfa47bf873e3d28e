"""Fixed summaries of each node's neighbours."""

import torch
from torch import Tensor

from lightning_gnn import ops
from lightning_gnn.graph import CSR


def mean_and_max(csr: CSR, x: Tensor) -> Tensor:
    """``[rows, 2 * width]`` the mean and the maximum of each row's sources, or 0 without any."""
    return torch.cat([ops.spmm(csr, x, reduce=reduce) for reduce in ("mean", "max")], 1)
