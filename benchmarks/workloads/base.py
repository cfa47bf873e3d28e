"""What a workload is."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from importlib.util import find_spec

import torch
from harness import Call
from torch import Tensor

OURS = "ours"
HAS_EXTENSIONS = bool(find_spec("pyg_lib") and find_spec("torch_sparse"))


class Unavailable(Exception):
    """A workload cannot run here."""


@dataclass
class Workload:
    """The same work, done by the peer in several settings and by us.

    Attributes:
        sides: The calls to time, by name. The names of ours begin with ``OURS``.
        peer: The side with PyG's fastest options, which the headline ratio is against. None is the
            fastest of all, where no side is tuned by hand.
        agree: Raises unless all sides compute the same, and says how closely they do.
        rounds: How often each is timed.
    """

    title: str
    sides: dict[str, Call]
    peer: str | None
    agree: Callable[[], str]
    rounds: int = 5
    notes: dict[str, str] = field(default_factory=dict)


def need_extensions() -> None:
    if not HAS_EXTENSIONS:
        raise Unavailable("the peer needs pyg-lib and torch-sparse")


def same(results: Iterable[Iterable[Tensor]], tolerance: float = 1e-3) -> str:
    """Compare each side's tensors with the first side's, in the Frobenius norm."""
    first, *others = (list(tensors) for tensors in results)
    worst = 0.0
    for tensors in others:
        for actual, expected in zip(tensors, first, strict=True):
            error = float((actual - expected).detach().norm() / expected.detach().norm())
            if not error <= tolerance:
                raise AssertionError(f"the sides differ by {error:.1e}")
            worst = max(worst, error)
    return f"equal within {worst:.0e}"


@torch.no_grad()
def copy_weights(*pairs: tuple[Tensor, Tensor]) -> None:
    """Copy the second tensor of each pair into the first."""
    for target, source in pairs:
        target.copy_(source.reshape(target.shape))
