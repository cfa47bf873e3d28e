"""Pins the private part of PyG that lightning_gnn/graph/lazy.py relies on."""

import copy
import pickle
from functools import partial

import pytest
import torch
import torch_geometric
from torch_geometric.data import Data

from lightning_gnn.graph.lazy import lazy_attributes, make_lazy

CHANGED = (
    f"PyG {torch_geometric.__version__} no longer keeps a Data's attributes in _store._mapping "
    "as lightning_gnn/graph/lazy.py expects. Adapt make_lazy and lazy_attributes there."
)


def test_pyg_keeps_the_attributes_in_one_dictionary():
    mapping = getattr(getattr(Data(label=3), "_store", None), "__dict__", {}).get("_mapping")
    assert mapping == {"label": 3}, CHANGED


@pytest.mark.parametrize(
    "duplicate",
    [copy.copy, copy.deepcopy, lambda data: pickle.loads(pickle.dumps(data))],
    ids=["copy", "deepcopy", "pickle"],
)
def test_pyg_reads_writes_and_copies_through_the_lazy_mapping(duplicate):
    original = Data()
    make_lazy(original)
    lazy_attributes(original).factories.update(x=partial(torch.ones, 2), y=partial(torch.ones, 3))
    data = duplicate(original)
    assert "x" in data, CHANGED
    assert sorted(data.keys()) == ["x", "y"], CHANGED
    assert not lazy_attributes(data).computed, CHANGED
    assert data.x.tolist() == [1, 1], CHANGED
    data.label = 3
    assert list(lazy_attributes(data).computed) == ["x", "label"], CHANGED
    del data.y
    assert sorted(data.to_dict()) == ["label", "x"], CHANGED
    assert sorted(original.keys()) == ["x", "y"], CHANGED
    assert not lazy_attributes(original).computed, CHANGED
