"""Normalisation layers."""

from torch import Tensor, nn
from torch.nn import functional


def make_norm(kind: str | None, width: int) -> nn.Module:
    """``layer`` or ``batch`` normalisation, or nothing."""
    return {"layer": nn.LayerNorm, "batch": _BatchNorm, None: nn.Identity}[kind](width)


class _BatchNorm(nn.BatchNorm1d):
    """Uses the running statistics on a mini-batch of one node, which has no variance."""

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or input.shape[0] > 1:
            return super().forward(input)
        return functional.batch_norm(
            input, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps
        )
