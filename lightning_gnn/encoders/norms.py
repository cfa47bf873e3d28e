"""Normalisation layers."""

from torch import Tensor, nn
from torch.nn import functional


def make_norm(kind: str | None, width: int) -> nn.Module:
    """``layer`` or ``batch`` normalisation, or nothing."""
    return {"layer": nn.LayerNorm, "batch": _BatchNorm, None: nn.Identity}[kind](width)


class _BatchNorm(nn.BatchNorm1d):
    """An epoch's last batch can hold one node, which has no variance: use the running one."""

    def forward(self, input: Tensor) -> Tensor:
        if len(input) > 1:
            return super().forward(input)
        statistics = (self.running_mean, self.running_var)
        return functional.batch_norm(input, *statistics, self.weight, self.bias, eps=self.eps)
