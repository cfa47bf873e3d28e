"""The choice of back end, and the interface that all of them share."""

import inspect
import re
from pathlib import Path

import pytest
import torch

from lightning_gnn import Graph, ops
from lightning_gnn.ops import backend
from lightning_gnn.ops.backends import cpu, reference


def test_the_back_end_follows_the_device_and_the_type():
    x = torch.ones(1)
    assert backend.select(x) is backend.select(x.double()) is cpu
    assert backend.select(x.half()) is backend.select(x.to("meta")) is reference
    with pytest.raises(ZeroDivisionError), ops.portable():
        assert backend.select(x) is reference
        raise ZeroDivisionError
    assert backend.select(x) is cpu


def test_each_back_end_has_all_that_the_operations_ask_of_it():
    source = "".join(file.read_text() for file in Path(ops.__file__).parent.glob("*.py"))
    names = set(re.findall(r"(?:\bkernels|backend\.select\([\w.]+\))\.(\w+)", source))
    assert {"weighted_sum", "gather", "fused_attention"} < names
    for name in names:
        expected, actual = getattr(reference, name), getattr(cpu, name)
        if getattr(expected, "__module__", "") == reference.__name__ and "fused" not in name:
            assert inspect.signature(actual) == inspect.signature(expected), name


def test_a_watcher_sees_the_weights_that_the_fused_attention_hides():
    csr = Graph([[0, 1], [2, 2]], num_nodes=3).csr
    src = torch.tensor([[1.0], [3.0], [1.0]]).log()
    seen = []
    with backend.watching(lambda csr, weights: seen.append(weights.flatten().tolist())):
        ops.attend(csr, torch.ones(3, 1), torch.zeros(3, 1), src)
    ops.edge_softmax(csr, torch.zeros(2))
    assert seen == [pytest.approx([0.25, 0.75])] * 2  # the softmax, then the product
