"""Run an encoder under ``torch.compile``, with what depends on a batch's values done before."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from lightning_gnn.graph import Batch


class Compiled:
    """Encodes a batch with the function that ``compiler`` makes on first use."""

    def __init__(self, compiler: Callable[..., Any]) -> None:
        self.compiler = compiler
        self._function: Callable[..., Tensor] | None = None

    def __call__(self, encoder: Any, batch: Batch) -> Tensor:
        if self._function is None:
            self._function = self.compiler(_encode)
        batch = encoder._before_tracing(batch)
        graph, block = batch.graph, batch.block
        if batch.graph_slots is None and block is graph.block.to(block.csr.device):
            # A traced program cannot fill caches, so it would normalise the graph in each step.
            block.cached(("warmed", id(self)), lambda: _fill_caches(encoder, batch))
        return self._function(encoder, batch)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_function": None}


def _encode(encoder: Any, batch: Batch) -> Tensor:
    return encoder._encode_any(batch)


def _fill_caches(encoder: Any, batch: Batch) -> None:
    with evaluating(encoder), torch.random.fork_rng(devices=[]):
        _encode(encoder, batch)


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Evaluation mode, after which each submodule has the mode that it had."""
    modes = {module: module.training for module in model.modules()}
    try:
        model.eval()
        yield
    finally:
        for module, mode in modes.items():
            module.training = mode
