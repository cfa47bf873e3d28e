"""Triton's kernels against dense formulas, on a GPU or else under the interpreter."""

import os

import pytest
import torch
from torch.nn.functional import leaky_relu, one_hot
from torch.testing import assert_close

from lightning_gnn import GraphWarning, ops
from lightning_gnn.graph import CSR
from lightning_gnn.ops import backend, probation
from lightning_gnn.ops.attention import attend_v2
from lightning_gnn.ops.backends import LaunchError, triton
from lightning_gnn.ops.polynomial import polynomial

DEVICE = torch.device("cpu" if os.environ.get("TRITON_INTERPRET") == "1" else "cuda:0")
CHUNK, NODES = 8, 7
# Empty rows, a hub that begins inside a chunk, and one that is exactly a chunk. Column 0 is a hub.
COUNTS = torch.tensor([0, 3, 21, 8, 0, 2, 0])
ROW = torch.repeat_interleave(COUNTS)
COL = torch.randint(-5, NODES - 1, ROW.shape, generator=torch.Generator().manual_seed(0)).clamp(0)
EDGES = len(ROW)
SHAPES = [(1, 1), (1, 131), (3, 5)]


@pytest.fixture(autouse=True)
def kernels():
    with ops.use_backend("triton"), triton.splitting_at(CHUNK):
        assert backend.name_on(DEVICE) == "triton"
        yield


@pytest.fixture
def csr():
    return CSR.from_pairs(ROW, COL, NODES, NODES)[0].to(DEVICE)


def agree(operation, formula, *shapes, dtype=torch.float32):
    """The result and every gradient, where the formula has double precision."""
    inputs = [torch.randn(shape).to(dtype) for shape in shapes]
    ours = [x.to(DEVICE, copy=True).requires_grad_() for x in inputs]
    exact = [x.to(torch.float64, copy=True).requires_grad_() for x in inputs]
    actual, expected = operation(*ours), formula(*exact)
    grad = torch.randn(expected.shape)
    actual.backward(grad.to(actual))
    expected.backward(grad.double())
    tolerance = {torch.float64: 1e-10, torch.float32: 1e-4}.get(dtype, 3e-2)
    pairs = [(actual, expected), *((a.grad, b.grad) for a, b in zip(ours, exact, strict=True))]
    for computed, right in pairs:
        assert_close(computed.detach().cpu().double(), right, rtol=tolerance, atol=tolerance)


def messages(x, weight):
    return (x[COL].unflatten(1, (weight.shape[1], -1)) * weight[:, :, None]).flatten(1)


def summed(values, nodes=ROW):
    return one_hot(nodes, NODES).double().t() @ values


def normalized(values, nodes=ROW):
    return values / summed(values, nodes)[nodes]


@pytest.mark.parametrize(("heads", "size"), SHAPES)
@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
def test_spmm(csr, reduce, heads, size):
    def formula(x, weight):
        sent = messages(x, weight)
        if reduce == "max":
            return torch.stack(
                [part.amax(0) if len(part) else 0 * x[0] for part in sent.split(COUNTS.tolist())]
            )
        return summed(sent) / (COUNTS.clamp(min=1)[:, None] if reduce == "mean" else 1)

    agree(lambda x, w: ops.spmm(csr, x, w, reduce), formula, (NODES, heads * size), (EDGES, heads))


def test_spmm_without_weights_or_edges(csr):
    agree(lambda x: ops.spmm(csr, x), lambda x: summed(x[COL]), (NODES, 3))
    empty = CSR.from_pairs(ROW[:0], COL[:0], NODES, NODES)[0].to(DEVICE)
    agree(lambda x: ops.spmm(empty, x), lambda x: 0 * x, (NODES, 3))


@pytest.mark.parametrize(("heads", "size"), SHAPES)
def test_sddmm(csr, heads, size):
    def formula(dst, src):
        return (dst[ROW] * src[COL]).unflatten(1, (heads, size)).sum(2)

    agree(lambda a, b: ops.sddmm(csr, a, b, heads), formula, *[(NODES, heads * size)] * 2)


@pytest.mark.parametrize("over", ["dst", "src"])
def test_edge_softmax(csr, over):
    nodes = ROW if over == "dst" else COL
    agree(
        lambda s: ops.edge_softmax(csr, s, over), lambda s: normalized(s.exp(), nodes), (EDGES, 3)
    )


@pytest.mark.parametrize(("heads", "size"), SHAPES)
def test_gat(csr, heads, size):
    prior = torch.rand(EDGES) + 0.5

    def ours(values, dst, src, edges):
        return ops.attend(csr, values, dst, src, 0.2, edges=edges, prior=prior.to(DEVICE))

    def formula(values, dst, src, edges):
        scores = leaky_relu(dst[ROW] + src[COL] + edges, 0.2)
        return summed(messages(values, normalized(scores.exp() * prior[:, None])))

    agree(ours, formula, (NODES, heads * size), (NODES, heads), (NODES, heads), (EDGES, heads))


@pytest.mark.parametrize(("heads", "size"), SHAPES)
def test_gat_v2(csr, heads, size):
    def formula(dst, src, vector):
        hidden = leaky_relu(dst[ROW] + src[COL], 0.2).unflatten(1, (heads, size))
        return summed(messages(src, normalized((hidden * vector / size).sum(2).exp())))

    def ours(dst, src, vector):
        return attend_v2(csr, dst, src, vector / size, 0.2, None, 0.0)

    agree(ours, formula, (NODES, heads * size), (NODES, heads * size), (heads, size))


@pytest.mark.parametrize("inputs", [1, 2])
def test_the_series(csr, inputs):
    def formula(weight, factors, *xs):
        matrix = summed(one_hot(COL, NODES) * weight[:, None] / 4)
        terms = (
            factors[k, i] * matrix.matrix_power(k) @ x for i, x in enumerate(xs) for k in range(4)
        )
        return sum(terms)

    def ours(weight, factors, *xs):
        return polynomial(csr, weight / 4, list(xs), factors)

    agree(ours, formula, (EDGES,), (4, inputs), *[(NODES, 5)] * inputs)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_precisions(csr, dtype):
    def formula(x, weight):
        return summed(messages(x, weight))

    agree(lambda x, w: ops.spmm(csr, x, w), formula, (NODES, 6), (EDGES, 2), dtype=dtype)


def test_half_precision_is_summed_in_single(csr):
    large = torch.full((NODES, 1), 60_000.0, dtype=torch.float16, device=DEVICE)
    assert ops.spmm(csr, large).flatten().tolist() == (60_000 * COUNTS).tolist()


def off_by_one(csr, weight, x):
    return ops.backends.reference.weighted_sum(csr, weight, x) + 1


def failing(*arguments):
    raise LaunchError("no such instruction")


@pytest.mark.parametrize(
    ("fault", "verdicts", "cause"),
    [
        (off_by_one, {}, "weighted_sum differs"),
        (failing, {}, "no such instruction"),
        (failing, {DEVICE: triton}, "no such instruction"),
    ],
)
def test_a_faulty_kernel_warns_once_and_gives_way(csr, fault, verdicts, cause, monkeypatch):
    monkeypatch.setattr(probation, "_verdicts", verdicts)
    monkeypatch.setattr(triton, "weighted_sum", fault)
    with pytest.warns(GraphWarning, match=cause) as warnings:
        for _ in range(2):
            agree(lambda x: ops.spmm(csr, x), lambda x: summed(x[COL]), (NODES, 3))
    assert len(warnings) == 1 and backend.name_on(DEVICE) == "reference"
