"""What is read from PyG's convolutions, and how one is called on a mini-batch."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn
from torch_geometric.nn import MessagePassing

from lightning_gnn.errors import InputError, warn
from lightning_gnn.graph import Batch

EDGE_INPUTS = ("edge_weight", "edge_attr", "edge_type")


def takes_edge_index(conv: nn.Module) -> bool:
    """Whether a layer is called as PyG's are, and not as ``conv(x, block)``."""
    names = list(inspect.signature(conv.forward).parameters)
    return "edge_index" in names or (isinstance(conv, MessagePassing) and "block" not in names)


def edge_inputs_of(cls: Any) -> frozenset[str]:
    """The edge attributes that a class's ``forward`` takes."""
    return frozenset(EDGE_INPUTS) & frozenset(inspect.signature(cls.forward).parameters)


def takes_several_hops(cls: type) -> bool:
    """Whether one layer of this class can pass messages more than one hop far."""
    return bool({"K", "num_layers", "powers"} & inspect.signature(cls).parameters.keys())


def layers_in(network: nn.Module) -> list[MessagePassing]:
    """PyG's message passing layers within a network."""
    return [module for module in network.modules() if isinstance(module, MessagePassing)]


def only_averages(network: nn.Module) -> bool:
    """Whether it has PyG's layers, and all of them keep their scale when edges are left out."""
    layers = layers_in(network)
    return bool(layers) and all(
        layer.aggr in ("mean", "max", "min") or hasattr(layer, "heads") for layer in layers
    )


def switch_caches_off(network: nn.Module) -> None:
    """A layer with ``cached=True`` would run on the edges of the first batch that it met."""
    if caching := [layer for layer in layers_in(network) if getattr(layer, "cached", False)]:
        warn(
            f"cached=True is switched off in {type(caching[0]).__name__}, since the network gets "
            "more than one graph. Leave it out."
        )
    for layer in caching:
        layer.cached = False
        vars(layer).update({name: None for name in vars(layer) if name.startswith("_cached_")})


@contextmanager
def masking(network: nn.Module, batch: Batch) -> Iterator[None]:
    """Let PyG's layers apply the batch's ``edge_mask``, if it has one."""
    if "edge_mask" not in batch:
        yield
        return
    from torch_geometric.explain.algorithm.utils import clear_masks, set_masks

    set_masks(network, batch.edge_mask, batch.edge_index, apply_sigmoid=False)
    try:
        yield
    finally:
        clear_masks(network)


def convolve(conv: nn.Module, x: Tensor, batch: Batch, reads: frozenset[str], name: str) -> Tensor:
    """Call a layer on all edges of a batch, with those of their attributes that it ``reads``."""
    extras = {key: batch[key] for key in reads.intersection(EDGE_INPUTS) if key in batch}
    if "edge_attr" in extras:
        extras["edge_attr"] = extras["edge_attr"][..., None].flatten(1)
    for key in extras.keys() - {"edge_type"}:
        extras[key] = extras[key].to(x.dtype)
    try:
        with masking(conv, batch):
            return conv(x, batch.edge_index, **extras)
    except (TypeError, AssertionError, AttributeError) as error:
        raise InputError(
            f"{name} cannot run on x, edge_index and {sorted(extras)} ({error!r}). Give the graph "
            "the edge attributes that it needs, or pass a whole network to ModuleEncoder."
        ) from error
