"""What holds for every registered encoder."""

import contextlib

import pytest
import torch
from helpers import ENCODERS, both_ways, encoder, label, random_edges, random_graph
from torch.testing import assert_close

from lightning_gnn import Graph, GraphWarning, InputError, Seeds, ops
from lightning_gnn.encoders import Encoder
from lightning_gnn.graph.features import SparseRows
from lightning_gnn.samplers import NeighborSampler
from lightning_gnn.training import embed

pytestmark = pytest.mark.parametrize("case", ENCODERS, ids=label)


def features(nodes, width=5):
    return torch.randn(nodes, width, dtype=torch.float64)


def test_renumbering_nodes_and_edges_only_permutes_the_output(case):
    edges, x, new = random_edges(20, 60), features(20), torch.randperm(20)
    graph = Graph(edges, x)
    copy = Graph(new[edges][:, torch.randperm(60)], x[new.argsort()])
    model = encoder(case, graph)
    assert_close(model(copy.as_batch())[new], model(graph.as_batch()))


def test_messages_flow_from_source_to_destination(case):
    graph = Graph([[0, 1], [1, 2]], features(3))
    model, batch = encoder((case[0], case[1] | {"hidden": 32}), graph), graph.as_batch()
    before = model(batch)
    one, two = (model(batch.replace(x=batch.x + 3 * torch.eye(3)[i, :, None])) for i in (1, 2))
    assert torch.equal(one[2], before[2]) == (model.hops == 0)
    # Shared normalisers (squareplus's maximum, a top fraction, an error norm) reach every node.
    if not (model.couples_graphs or {"normalizer", "keep_edges"} & case[1].keys()):
        assert_close(two[0], before[0])


@pytest.mark.parametrize("shape", ["fork", "random"])
def test_sampled_layerwise_and_full_outputs_agree(case, shape):
    fork = Graph(both_ways([(0, 1), (1, 2), (2, 3), (2, 4), (2, 5)]), features(6))
    graph, seeds = (fork, [0]) if shape == "fork" else (random_graph(40, 70), [7, 3, 7])
    model = encoder(case, graph)
    full = model(graph.as_batch())
    assert_close(embed(model, graph, chunk=4), full)
    assert_close(model(graph.as_batch(Seeds(seeds))), full[seeds])
    if model.hops is not None or shape == "fork":
        sampler = NeighborSampler([-1] * (3 if model.hops is None else model.hops))
        assert_close(model(sampler.sample(graph, Seeds(seeds))), full[seeds])


@pytest.mark.parametrize("edges", [[[0, 1], [1, 0]], [[], []]])
def test_isolated_nodes_give_finite_outputs_and_gradients(case, path, edges):
    graph = Graph(edges, features(3))
    model = encoder(case, graph).train()
    for batch in (graph.as_batch(), NeighborSampler([2] * 3).sample(graph, Seeds([2]))):
        out = model(batch)
        out.square().sum().backward()
        assert out.isfinite().all()
        assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_edge_weights_count_or_the_user_is_told(case):
    edges, x, weight = both_ways([(0, 1), (1, 2), (1, 3)]), features(4), torch.ones(6)
    weight[1] = 100
    heavy = Graph(edges, x, edge_weight=weight)
    plain = encoder(case, Graph(edges, x))
    reads = "edge_weight" in plain.reads and case[0] != "module"  # which measures it on weights
    with contextlib.nullcontext() if reads or plain.hops == 0 else pytest.warns(GraphWarning):
        model = encoder(case, heavy)
    assert torch.equal(model(heavy.as_batch()), model(Graph(edges, x).as_batch())) != reads


def test_sparse_features_and_the_portable_path_change_nothing(case):
    x = features(20, 80) * (torch.rand(20, 80) < 0.08)
    graph = Graph(random_edges(20, 60), x)
    assert isinstance(graph.features, SparseRows)
    model = encoder(case, graph)

    def outcome(batch):
        out = model(batch)
        return out, torch.autograd.grad(out.square().sum(), list(model.parameters()))

    batch = NeighborSampler([3] * 3).sample(graph, Seeds([1, 5, 9]))
    expected = outcome(batch)
    assert_close(outcome(batch.replace(x=x[batch.n_id])), expected)
    with ops.portable():
        assert_close(outcome(batch), expected)


def test_graphs_of_a_collection_do_not_affect_each_other(case):
    edges, x = [random_edges(8, 20, 0), random_edges(8, 30, 1)], [features(8), 5 * features(8)]
    both = Graph(torch.cat([edges[0], edges[1] + 8], 1), torch.cat(x), graph_ptr=[0, 8, 16])
    model = encoder(case, both)
    alone = torch.cat([model(Graph(*part).as_batch()) for part in zip(edges, x, strict=True)])
    assert_close(model(both.as_batch()), alone, rtol=0, atol=1e-2 if model.couples_graphs else 1e-7)


@pytest.mark.filterwarnings("ignore:min_attention")
def test_nothing_of_size_edges_by_width_is_kept(case):
    if case[0] in ("pyg", "module"):
        pytest.skip("PyG's layers make a message for each edge")
    graph, sizes = random_graph(50, 2400, 32), []
    model = encoder((case[0], case[1] | {"hidden": 32}), graph).train()

    def note(tensor):
        sizes.append(tensor.numel() if tensor.dim() < 3 else tensor.shape[-2:].numel())
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        model(graph.as_batch())
    assert 0 < max(sizes) <= 2450 * 4


def test_config_and_build(case):
    graph = random_graph()
    model = encoder(case, graph)
    copy = Encoder.create(model.config()).double()
    with pytest.raises(InputError, match="build"):
        copy(graph.as_batch())
    copy.build(graph.spec).load_state_dict(model.state_dict())
    assert_close(copy.build(graph.spec).eval()(graph.as_batch()), model(graph.as_batch()))
    with pytest.raises(InputError, match="built for 5 features"):
        model(random_graph(width=6).as_batch())


def test_training_after_inference_mode_and_under_autocast(case):
    graph = random_graph()
    model = encoder(case, graph).float()
    with torch.inference_mode():
        expected = model(graph.as_batch())
    with torch.autocast("cpu", torch.bfloat16):
        out = model(graph.as_batch())
    out.sum().backward()
    assert (out - expected).norm() < 0.1 * expected.norm()
