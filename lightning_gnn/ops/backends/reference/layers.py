"""Dense layers and dropout, as torch has them."""

from torch import Tensor
from torch.nn import functional

affine = functional.linear
dropout = functional.dropout


def relu_dropout(x: Tensor, p: float) -> Tensor:
    """ReLU, then dropout with a probability that may be 0."""
    return dropout(x.relu(), p) if p else x.relu()


def plus_bias(x: Tensor, bias: Tensor) -> Tensor:
    """``x + bias``, in a new tensor."""
    return x + bias
