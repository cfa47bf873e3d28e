"""Read PyG's ``TemporalData``: each event is a directed edge."""

import torch
from torch_geometric.data import Data, TemporalData

from lightning_gnn.errors import InputError
from lightning_gnn.graph.validate import as_indices, as_tensor

_RENAMED = {"t": "edge_time", "msg": "edge_attr", "y": "edge_label"}
_MASKS = ("train_mask", "val_mask", "test_mask")


def as_data(events: TemporalData) -> Data:
    """The same graph as a ``Data``, with the attributes of events under the names of edges."""
    given = dict(events.to_dict())
    if lacking := [name for name in ("src", "dst", "t") if given.get(name) is None]:
        raise InputError(f"The TemporalData has no {lacking[0]}. Give it src, dst and t.")
    source, target = (as_indices(name, given.pop(name)) for name in ("src", "dst"))
    if len(source) != len(target):
        raise InputError(
            f"src has {len(source):,} events and dst {len(target):,}. Make them equal."
        )
    masks = {name: as_tensor(name, given.pop(name)) for name in _MASKS if name in given}
    data = Data(**{_RENAMED.get(name, name): value for name, value in given.items()})
    data.edge_index = torch.stack([source, target])
    if masks:
        data.edge_split = torch.full(source.shape, -1, dtype=torch.int8)
    for name, mask in masks.items():
        if mask.shape != source.shape or (data.edge_split[mask.bool()] >= 0).any():
            raise InputError(f"{name} needs one entry an event, and must overlap no other mask.")
        data.edge_split[mask.bool()] = _MASKS.index(name)
    # PyG's data sets of users and items number the items after the users, and say no more.
    if "node_type" not in data and len(source) > 1 and source.max() + 1 == target.min():
        size = len(data.x) if "x" in data else given.get("num_nodes", int(target.max()) + 1)
        data.node_type, data.num_nodes = (torch.arange(size) > source.max()).long(), size
    return data
