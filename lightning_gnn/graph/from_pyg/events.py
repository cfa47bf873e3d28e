"""Read PyG's ``TemporalData``: each event is a directed edge."""

import torch
from torch_geometric.data import Data, TemporalData

from lightning_gnn.errors import InputError
from lightning_gnn.graph.validate import MASKS, as_indices, as_tensor

_RENAMED = {"t": "edge_time", "msg": "edge_attr", "y": "edge_label"}


def as_data(events: TemporalData) -> Data:
    """The same graph as a ``Data``, with the attributes of events under the names of edges."""
    attributes = dict(events.to_dict())
    if missing := [name for name in ("src", "dst", "t") if attributes.get(name) is None]:
        raise InputError(f"The TemporalData has no {missing[0]}. Give it src, dst and t.")
    source, target = (as_indices(name, attributes.pop(name)) for name in ("src", "dst"))
    if len(source) != len(target):
        raise InputError(
            f"src has {len(source):,} events and dst {len(target):,}. Make them equal."
        )
    masks = {name: as_tensor(name, attributes.pop(name)) for name in MASKS if name in attributes}
    data = Data(**{_RENAMED.get(name, name): value for name, value in attributes.items()})
    data.edge_index = torch.stack([source, target])
    if masks:
        data.edge_split = torch.full(source.shape, -1, dtype=torch.int8)
    for name, mask in masks.items():
        if mask.shape != source.shape or (data.edge_split[mask.bool()] >= 0).any():
            raise InputError(f"{name} needs one entry an event, and must overlap no other mask.")
        data.edge_split[mask.bool()] = MASKS.index(name)
    # PyG's data sets of users and items number the items after the users, and give no types.
    if "node_type" not in data and len(source) > 1 and source.max() + 1 == target.min():
        size = len(data.x) if "x" in data else attributes.get("num_nodes", int(target.max()) + 1)
        data.node_type, data.num_nodes = (torch.arange(size) > source.max()).long(), size
    return data
