"""The choice of back end, and the interface that all of them share."""

import inspect
from importlib import import_module
from importlib.util import find_spec

import pytest
import torch

from lightning_gnn import Graph, InputError, ops
from lightning_gnn.ops import backend, probation
from lightning_gnn.ops.backends import cpu, reference

CPU, META = torch.device("cpu"), torch.device("meta")


def test_the_back_end_follows_the_device_unless_one_is_chosen():
    assert (backend.on(CPU), backend.on(META)) == (cpu, reference)
    with pytest.raises(ZeroDivisionError), ops.portable():
        assert backend.on(CPU) is reference
        with ops.use_backend("cpu"):
            assert backend.on(CPU) is cpu
        raise ZeroDivisionError
    assert backend.on(CPU) is cpu


def test_a_back_end_that_cannot_work_is_refused(monkeypatch):
    with pytest.raises(InputError, match="Use one of 'cpu'"), ops.use_backend("tritn"):
        pass
    with ops.use_backend("cpu"), pytest.raises(InputError, match="on the device meta"):
        backend.on(META)
    monkeypatch.setattr(backend, "HAS_TRITON", True)
    with ops.use_backend("triton"), pytest.raises(InputError, match="TRITON_INTERPRET=1"):
        backend.on(CPU)
    monkeypatch.setattr(backend, "HAS_TRITON", False)
    with pytest.raises(InputError, match="pip install triton"), ops.use_backend("triton"):
        pass


@pytest.mark.parametrize("name", ["cpu", "triton"] if find_spec("triton") else ["cpu"])
def test_each_back_end_has_all_that_the_operations_ask_of_it(name):
    kernels = import_module(f"lightning_gnn.ops.backends.{name}")
    for function in {function for function, _ in probation._trials()} | {"to_edges"}:
        expected, actual = (inspect.signature(getattr(m, function)) for m in (reference, kernels))
        assert len(actual.parameters) == len(expected.parameters), function


def test_a_watcher_sees_the_weights_that_the_fused_attention_hides():
    csr = Graph([[0, 1], [2, 2]], num_nodes=3).csr
    src = torch.tensor([[1.0], [3.0], [1.0]]).log()
    seen = []
    with backend.watching(lambda csr, weights: seen.append(weights.flatten().tolist())):
        ops.attend(csr, torch.ones(3, 1), torch.zeros(3, 1), src)
    ops.edge_softmax(csr, torch.zeros(2))
    assert seen == [pytest.approx([0.25, 0.75])] * 2  # the softmax, then the product
