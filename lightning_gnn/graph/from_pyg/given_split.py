"""Read the split that a dataset object gives through ``get_idx_split()``, as OGB's do."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from lightning_gnn.errors import InputError, warn
from lightning_gnn.graph.bounds import check_indices
from lightning_gnn.graph.decisions import Decision
from lightning_gnn.graph.validate import MASKS, as_indices, as_tensor

if TYPE_CHECKING:
    from lightning_gnn.graph.graph import Graph

_MASK_OF = dict(zip(("train", "val", "test"), MASKS, strict=True))
_MASK_OF |= {"valid": "val_mask", "validation": "val_mask"}


def with_given_split(graph: "Graph", dataset: Any) -> "Graph":
    """The graph with masks for its dataset's own split, unless it has masks already."""
    if hasattr(dataset, "get_edge_split") and "edge_split" not in graph.edge_attrs:
        warn(
            "The dataset's get_edge_split() is not read, so links are split anew. To use it, "
            "put its edges into one edge_index, with edge_split 0, 1 or 2 for their stages."
        )
    has_masks = "train_mask" in graph.node_attrs or "train_mask" in graph.graph_attrs
    if has_masks or not hasattr(dataset, "get_idx_split"):
        return graph
    try:
        split = dataset.get_idx_split()
        parts = (
            dict(zip(MASKS, split, strict=True))
            if isinstance(split, tuple | list)
            else {_MASK_OF[stage]: items for stage, items in split.items() if stage in _MASK_OF}
        )
    except Exception as error:  # it may need an argument, or files that are not there
        warn(
            f"The dataset's get_idx_split() raised {error!r}, so its split is not used. "
            "Give the data train_mask, val_mask and test_mask."
        )
        return graph
    if "train_mask" not in parts:
        raise InputError(f"get_idx_split() has no train among {list(split)}. Give the data masks.")

    if graph.graph_ptr is None:
        graph = graph.replace(node_attrs={n: _node_mask(graph, n, p) for n, p in parts.items()})
    else:
        # A part of a dataset, such as dataset[:100], keeps the split of the whole.
        chosen = torch.as_tensor(list(getattr(dataset, "indices", lambda: range(len(dataset)))()))
        size = dataset.len() if hasattr(dataset, "len") else len(dataset)
        masks = {name: _mask(name, items, size)[chosen] for name, items in parts.items()}
        if len(chosen) < size and not all(mask.any() for mask in masks.values()):
            return graph  # it is one of the stages, which the user splits further
        graph = graph.replace(graph_attrs=masks)
    decision = Decision("split", "The split is that of get_idx_split().", stated=True)
    graph.decisions = (*graph.decisions, decision)
    return graph


def _node_mask(graph: "Graph", name: str, items: Any) -> Tensor:
    """The items of a heterogeneous graph are listed by node type."""
    if not isinstance(items, Mapping):
        return _mask(name, items, graph.num_nodes)
    mask = torch.zeros(graph.num_nodes, dtype=torch.bool)
    for node_type, nodes in items.items():
        if node_type not in graph.schema.node_types:
            raise InputError(f"get_idx_split() names the type {node_type!r}, which the data lacks.")
        of_type = graph.node_attrs["node_type"] == graph.schema.node_types.index(node_type)
        mask[of_type] = _mask(name, nodes, int(of_type.sum()))
    return mask


def _mask(name: str, items: Any, size: int) -> Tensor:
    title = f"The {name.removesuffix('_mask')} part of get_idx_split()"
    items = as_tensor(title, items)
    if items.dtype is torch.bool and items.shape == (size,):
        return items
    indices = as_indices(title, items)
    check_indices(title, indices, size)
    return torch.zeros(size, dtype=torch.bool).index_fill_(0, indices, True)
