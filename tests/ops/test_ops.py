import pytest
import torch
from helpers import random_edges
from hypothesis import given
from hypothesis import strategies as st
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close
from torch_geometric.utils import scatter, softmax

from lightning_gnn import InputError, ops
from lightning_gnn._cpu import jit
from lightning_gnn.graph import CSR, features
from lightning_gnn.ops.polynomial import polynomial


def structure(rows=5, cols=7, edges=14, seed=0):
    row, col = random_edges(rows, edges, seed)[0], random_edges(cols, edges, seed + 1)[0]
    return CSR.from_pairs(row, col, rows, cols)[0]


def leaf(*shape):
    return torch.randn(*shape, dtype=torch.float64, requires_grad=True)


shapes = st.builds(
    structure, st.integers(1, 9), st.integers(1, 9), st.integers(0, 40), st.integers(0, 99)
)
floats = st.sampled_from([torch.float32, torch.float64])


@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
@given(csr=shapes, heads=st.integers(0, 3), size=st.integers(1, 20), dtype=floats)
def test_spmm_equals_gather_and_scatter(path, reduce, csr, heads, size, dtype):
    x = torch.randn(csr.num_cols, max(heads, 1) * size, dtype=dtype)
    weight = torch.randn(csr.num_edges, heads, dtype=dtype) if heads else None
    messages = x[csr.col] * (weight.repeat_interleave(size, 1) if heads else 1)
    expected = scatter(messages, csr.row.long(), dim_size=csr.num_rows, reduce=reduce)
    assert_close(ops.spmm(csr, x, weight, reduce), expected)


@given(csr=shapes, heads=st.integers(1, 3), size=st.integers(1, 20), dtype=floats)
def test_sddmm_equals_the_dense_product(path, csr, heads, size, dtype):
    a, b = (torch.randn(n, heads, size, dtype=dtype) for n in (csr.num_rows, csr.num_cols))
    expected = torch.einsum("ihd,jhd->ijh", a, b)[csr.row, csr.col]
    assert_close(ops.sddmm(csr, a.flatten(1), b.flatten(1), heads), expected)


@given(csr=shapes, over=st.sampled_from(["dst", "src"]), scale=st.sampled_from([1, 1000]))
def test_softmax_equals_pyg(path, csr, over, scale):
    scores, group = scale * torch.randn(csr.num_edges, 2), csr.row if over == "dst" else csr.col
    assert_close(ops.edge_softmax(csr, scores, over), softmax(scores, group.long(), num_nodes=9))


@given(size=st.integers(1, 9), width=st.integers(1, 130), degree=st.integers(1, 4), dtype=floats)
def test_polynomial_equals_matrix_powers(path, size, width, degree, dtype):
    csr = structure(size, size, 2 * size)
    weight, xs = torch.rand(2 * size, dtype=dtype) / 3, torch.randn(2, size, width, dtype=dtype)
    matrix = weight.new_zeros(size, size).index_put((csr.row, csr.col), weight, accumulate=True)
    c = torch.randn(degree + 1, 2, dtype=torch.float64)
    terms = (matrix.matrix_power(k) @ (c[k, 0] * xs[0] + c[k, 1] * xs[1]) for k in range(len(c)))
    assert_close(polynomial(csr, weight, list(xs), c), sum(terms))


CSR_, SQUARE = structure(), structure(5, 5)
GRADIENTS = {
    "sum": (lambda x, w: ops.spmm(CSR_, x, w), (7, 3), (14,)),
    "unweighted": (lambda x: ops.spmm(CSR_, x), (7, 3)),
    "heads": (lambda x, w: ops.spmm(CSR_, x, w), (7, 18), (14, 2)),
    "mean": (lambda x, w: ops.spmm(CSR_, x, w, "mean"), (7, 4), (14, 2)),
    "max": (lambda x, w: ops.spmm(CSR_, x, w, "max"), (7, 4), (14, 2)),
    "tied max": (lambda x: ops.spmm(CSR_, x, reduce="max"), (7, 4)),
    "sddmm": (lambda a, b: ops.sddmm(CSR_, a, b, 2), (5, 6), (7, 6)),
    "softmax": (lambda s: ops.edge_softmax(CSR_, s), (14, 2)),
    "column softmax": (lambda s: ops.edge_softmax(CSR_, s, "src"), (14,)),
    "normalize": (lambda s: ops.edge_normalize(CSR_, s.exp()), (14, 2)),
    "edge sum": (lambda a, b: ops.edge_sum(CSR_, a, b), (5, 2), (7, 2)),
    "edge apply": (
        lambda *t: ops.edge_apply(CSR_, lambda a, b, p: (a + b).tanh() @ p, *t),
        *((5, 9), (7, 9), (9, 2)),
    ),
    "polynomial": (lambda w, x, c: polynomial(SQUARE, w, [x], c), (14,), (5, 9), (4, 1)),
    "forced": (lambda w, x, f, c: polynomial(SQUARE, w, [x, f], c), (14,), (5, 2), (5, 2), (3, 2)),
}


@pytest.mark.parametrize("name", GRADIENTS)
def test_gradients(path, name):
    function, *sizes = GRADIENTS[name]
    inputs = [leaf(*size) for size in sizes]
    assert gradcheck(function, inputs)
    function(*inputs).sum().backward()  # an incoming gradient of stride 0
    assert all(tensor.grad.isfinite().all() for tensor in inputs)
    if name in ("heads", "sddmm"):
        assert gradgradcheck(function, inputs)


def test_threads_give_the_serial_result(monkeypatch):
    csr, x, weight = structure(300, 300, 4000), torch.randn(300, 16), torch.randn(4000, 2)
    serial = ops.spmm(csr, x, weight), ops.sddmm(csr, x, x, 2)
    monkeypatch.setattr(jit, "PARALLEL_WORK", 1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    assert_close((ops.spmm(csr, x, weight), ops.sddmm(csr, x, x, 2)), serial, rtol=0, atol=0)


def test_half_precision_is_summed_in_single(path):
    x = torch.randn(7, 4).bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        assert_close(ops.spmm(CSR_, x), ops.spmm(CSR_, x.float()))


@pytest.mark.parametrize(
    "call",
    [
        lambda: ops.spmm(CSR_, torch.ones(6, 2)),
        lambda: ops.spmm(CSR_, torch.ones(7, 2), torch.ones(13)),
        lambda: ops.spmm(CSR_, torch.ones(7, 3), torch.ones(14, 2)),
        lambda: ops.sddmm(CSR_, torch.ones(5, 2), torch.ones(7, 4)),
    ],
)
def test_wrong_shapes_never_reach_a_kernel(call):
    with pytest.raises(InputError):
        call()


@pytest.mark.parametrize("p", [0.1, 0.5, 0.9])
def test_dropout_is_unbiased_independent_and_seeded(path, p):
    x = torch.ones(500, 400, requires_grad=True)
    torch.manual_seed(1)
    first, second = ops.dropout(x, p), ops.dropout(x, p)
    kept, kept_again = first != 0, second != 0
    assert_close(first[kept], torch.full_like(first[kept], 1 / (1 - p)))
    for pair in (kept & kept_again, kept[1:] & kept[:-1], kept[:, 1:] & kept[:, :-1]):
        assert pair.float().mean() == pytest.approx((1 - p) ** 2, abs=0.005)
    assert_close(torch.autograd.grad(first.sum(), x)[0], first)
    torch.manual_seed(1)
    assert torch.equal(ops.dropout(x, p), first)


@pytest.mark.parametrize("width", [2, 200])
def test_every_form_of_features_gives_the_dense_result(path, width):
    x, index = torch.randn(9, 80) * (torch.rand(9, 80) < 0.05), torch.tensor([8, 1, 1, 3, 0, 5, 2])
    layer, weight = torch.nn.Linear(80, width), torch.rand(14)
    sparse = features.take(features.stored(x), index)
    assert isinstance(ops.dropout(sparse, 0.5), features.SparseRows)
    for form in (sparse, features.take(x, index), x[index]):
        assert_close(ops.linear(form, layer), layer(x[index]))
        expected = layer(ops.spmm(CSR_, x[index], weight))
        assert_close(ops.propagate(CSR_, form, weight, layer), expected)
