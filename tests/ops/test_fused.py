"""The fused operations against their plain references."""

from dataclasses import replace

import pytest
import torch
from helpers import random_edges, random_graph
from hypothesis import given
from hypothesis import strategies as st
from torch.autograd import gradgradcheck
from torch.nn.functional import leaky_relu, linear
from torch.nn.utils import prune
from torch.testing import assert_close
from torch_geometric.utils import scatter, softmax

from lightning_gnn import InputError, ops
from lightning_gnn._cpu import buffers, jit
from lightning_gnn.encoders import GRAND
from lightning_gnn.graph import CSR
from lightning_gnn.graph.features import LazyRows
from lightning_gnn.ops.backends.cpu import layers, narrow
from lightning_gnn.ops.layers import affine
from lightning_gnn.ops.polynomial import polynomial


def structure(rows, cols, edges, seed=0):
    row, col = random_edges(rows, edges, seed)[0], random_edges(cols, edges, seed + 1)[0]
    return CSR.from_pairs(row, col, rows, cols)[0]


def with_gradients(function, inputs):
    torch.manual_seed(1)
    out = function()
    probe = torch.randn(out.shape, dtype=out.dtype, generator=torch.Generator().manual_seed(2))
    return out, *torch.autograd.grad(out, inputs, probe, materialize_grads=True)


@pytest.fixture
def eager(monkeypatch):
    """The paths of large inputs, on small ones."""
    monkeypatch.setattr(jit, "PARALLEL_WORK", 1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    monkeypatch.setattr(buffers, "MIN_BYTES", 1)
    monkeypatch.setattr(layers, "LARGE", 1)


@given(
    csr=st.builds(
        structure, st.integers(1, 9), st.integers(1, 9), st.integers(0, 60), st.integers(0, 99)
    ),
    heads=st.sampled_from([1, 3, 8, 9]),
    size=st.sampled_from([1, 5, 8, 19]),
    dtype=st.sampled_from([torch.float32, torch.float64]),
    scale=st.sampled_from([1, 30]),
    extras=st.booleans(),
)
def test_attention_is_pygs_softmax_and_scatter(eager, path, csr, heads, size, dtype, scale, extras):
    torch.manual_seed(0)
    count, row, col = csr.num_edges, csr.row.long(), csr.col.long()
    shapes = [(csr.num_cols, heads * size), (csr.num_rows, heads), (csr.num_cols, heads)]
    shapes += [(count, heads), (heads * size,)]
    inputs = [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]
    (values, dst, src, edges, bias), prior = inputs, torch.rand(count, dtype=dtype) + 0.5
    options = {"edges": edges, "prior": prior, "bias": bias, "p": 0.3} if extras else {}

    def expected():
        scores = leaky_relu(scale * dst[row] + src[col] + extras * edges, 0.1)
        weights = softmax(scores + extras * prior.log()[:, None], row, num_nodes=csr.num_rows)
        messages = ops.dropout(weights, 0.3 * extras).repeat_interleave(size, 1) * values[col]
        return scatter(messages, row, dim_size=csr.num_rows) + extras * bias

    actual = with_gradients(
        lambda: ops.attend(csr, values, scale * dst, src, 0.1, **options), inputs
    )
    error = 1e-9 if dtype is torch.float64 else 3e-5 * scale
    assert_close(actual, with_gradients(expected, inputs), atol=error, rtol=error)


def test_attention_passes_on_nan_and_refuses_other_shapes():
    csr, scores = CSR(torch.tensor([0, 2, 3]), torch.tensor([0, 1, 0]), 2), torch.zeros(2, 8)
    broken = scores.index_fill(0, torch.tensor(1), torch.nan)
    assert ops.attend(csr, torch.ones(2, 8), scores, broken).isnan().all(1).tolist() == [
        True,
        False,
    ]
    with pytest.raises(InputError, match=r"edges has shape \[2, 8\]"):
        ops.attend(csr, torch.ones(2, 8), scores, scores, edges=scores)


@pytest.mark.parametrize(("mask", "share"), [(-1e9, 1 / 3), (-torch.inf, 0)])
def test_attention_over_a_row_whose_edges_are_all_masked(path, mask, share):
    csr, x = CSR(torch.tensor([0, 3]), torch.arange(3), 3), torch.ones(3, 1, requires_grad=True)
    out = ops.attend(csr, x, torch.zeros(1, 1), torch.zeros(3, 1), edges=torch.full((3, 1), mask))
    out.backward()
    assert [out.item(), *x.grad.flatten().tolist()] == pytest.approx([3 * share, *[share] * 3])


@pytest.mark.parametrize("widths", [(4, 9), (40, 2)])
def test_propagating_takes_any_linear_layer(widths):
    csr, x, weight = structure(5, 8, 20), torch.randn(8, widths[0]), torch.rand(20, 1)
    layer, root = torch.nn.Linear(*widths), torch.nn.Linear(*widths)
    for candidate in (layer, prune.random_unstructured(torch.nn.Linear(*widths), "weight", 0.5)):
        inputs = [*candidate.parameters(), root.bias]
        actual = with_gradients(
            lambda candidate=candidate: ops.propagate(csr, x, weight, candidate, root), inputs
        )
        expected = with_gradients(
            lambda candidate=candidate: candidate(ops.spmm(csr, x, weight)) + root(x[:5]), inputs
        )
        assert_close(actual, expected)
    with pytest.raises(InputError, match="each of 9"):
        ops.propagate(structure(9, 8, 20), x, None, layer, root)


@pytest.mark.parametrize("p", [0, 0.4])
def test_relu_with_dropout_is_the_two_in_turn(eager, path, p):
    x = torch.randn(7, 9, dtype=torch.float64, requires_grad=True)
    expected = with_gradients(lambda: ops.dropout(x.relu(), p), [x])
    assert_close(with_gradients(lambda: ops.relu(x, p), [x]), expected)
    assert gradgradcheck(ops.relu, [x]) and ops.relu(x * torch.nan).isnan().all()


def test_a_large_dense_layer_is_torchs(eager):
    inputs = [
        torch.randn(s, dtype=torch.float64, requires_grad=True) for s in ((6, 4), (3, 4), (3,))
    ]
    actual, expected = (with_gradients(lambda f=f: f(*inputs), inputs) for f in (affine, linear))
    assert_close(actual, expected)
    assert gradgradcheck(affine, inputs)


@pytest.mark.parametrize("width", [3, 16, 37])
@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("learned", [True, False])
def test_both_polynomial_kernels_give_the_dense_result(eager, monkeypatch, width, count, learned):
    csr, weight = structure(9, 9, 30), torch.rand(30, dtype=torch.float64, requires_grad=learned)
    xs = [torch.randn(9, width, dtype=torch.float64, requires_grad=True) for _ in range(count)]
    table = torch.randn(4, count, dtype=torch.float64, requires_grad=True)
    inputs = [table, *xs, *[weight] * learned]

    def expected():
        matrix = weight.new_zeros(9, 9).index_put((csr.row, csr.col), weight, accumulate=True)
        powers = [matrix.matrix_power(k) for k in range(4)]
        return sum(table[k, i] * powers[k] @ xs[i] for k in range(4) for i in range(count))

    for max_rows in (0, 9):
        monkeypatch.setattr(narrow, "MAX_ROWS", max_rows)
        actual = with_gradients(lambda: polynomial(csr, weight, xs, table), inputs)
        assert_close(actual, with_gradients(expected, inputs))


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("widths", [(3, 9), (40, 2)])
def test_propagating_with_a_root_adds_the_own_rows(eager, path, lazy, widths):
    csr, weight = structure(5, 8, 20), torch.rand(20, requires_grad=True)
    store, index = torch.randn(12, widths[0], requires_grad=not lazy), torch.randperm(12)[:8]
    layer, root = torch.nn.Linear(*widths), torch.nn.Linear(*widths, bias=False)
    inputs = [*layer.parameters(), root.weight, weight, *[store] * (not lazy)]
    x = LazyRows(store, index) if lazy else store[index]

    def expected():
        matrix = torch.zeros(5, 8).index_put((csr.row, csr.col), weight, accumulate=True)
        return layer(matrix @ store[index]) + root(store[index[:5]])

    actual = with_gradients(lambda: ops.propagate(csr, x, weight, layer, root), inputs)
    assert_close(actual, with_gradients(expected, inputs))


def test_derived_structures_are_the_same_on_other_devices(monkeypatch):
    def derived(csr):
        pairs = csr.beside_own(), csr.transposed(), csr.with_one_loop()[1:]
        return [(csr.rowptr, csr.col, origin) for csr, origin in pairs]

    expected, csr = derived(structure(6, 9, 25)), structure(6, 9, 25)
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    assert_close(derived(csr), expected)


@pytest.mark.parametrize("detached", [False, True])
@pytest.mark.parametrize("max_rows", [0, 100])
def test_a_source_term_folded_into_the_series_changes_no_gradient(monkeypatch, detached, max_rows):
    monkeypatch.setattr(narrow, "MAX_ROWS", max_rows)
    batch, options = random_graph().as_batch(), {"learn_rate": True, "detach_source": detached}
    model = GRAND(hidden=5, source=True, **options).double().build(batch.graph.spec).eval()
    model.source_weight.data.fill_(0.4)
    actual, equation = with_gradients(lambda: model(batch), [*model.parameters()]), model._equation
    monkeypatch.setattr(model, "_equation", lambda *args: replace(equation(*args), source=None))
    assert_close(actual, with_gradients(lambda: model(batch), [*model.parameters()]))


@pytest.mark.parametrize("bias", [True, False])
def test_dense_products_through_convolutions(bias, monkeypatch):
    monkeypatch.setattr("lightning_gnn.ops.backends.cpu.dense.is_faster", lambda: True)
    layer, x = torch.nn.Linear(64, 80, bias), torch.randn(9000, 64, requires_grad=True)
    probe = torch.randn(9000, 80) / 100

    def derivatives(out):
        first = torch.autograd.grad(out, [x, *layer.parameters()], probe, create_graph=True)
        return out, first, torch.autograd.grad(first[1].square().sum(), x)

    expected = derivatives(layer(x))
    torch.testing.assert_close(derivatives(ops.linear(x, layer)), expected, rtol=1e-4, atol=1e-4)
