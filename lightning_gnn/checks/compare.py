"""Compares tensors, and matches the nodes of two graphs by their ids."""

import torch
from torch import Tensor


def relative_error(actual: Tensor, expected: Tensor) -> float:
    """The largest difference, divided by the largest expected value.

    It is infinite if the shapes differ, or if only one of two matching entries is finite.
    """
    if actual.shape != expected.shape or not torch.equal(actual.isfinite(), expected.isfinite()):
        return torch.inf
    actual, expected = (x.detach().double().nan_to_num(0, 0, 0) for x in (actual, expected))
    if torch.equal(actual, expected):
        return 0.0
    return float((actual - expected).abs().max() / expected.abs().max().clamp(min=1e-30))


def positions_in(ids: Tensor, wanted: Tensor) -> Tensor:
    """The position in ``ids`` of each wanted id. One that is absent gets another id's position."""
    order = ids.argsort()
    return order[torch.searchsorted(ids[order], wanted).clamp(max=len(ids) - 1)]
