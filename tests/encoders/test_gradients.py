"""Gradients reach the inputs, so that PyG's explainers and Captum run."""

import pytest
import torch
from helpers import ENCODERS, encoder, label, random_edges
from torch.testing import assert_close
from torch_geometric.explain import CaptumExplainer, Explainer, GNNExplainer
from user_parts import Net

from lightning_gnn import Graph, GraphDataModule, GraphModule, Seeds
from lightning_gnn.samplers import NeighborSampler

EDGES = random_edges(12, 30).unique(dim=1).flip(1)
# These choose edges by a threshold, or cache what the weights give.
SMOOTH = [case for case in ENCODERS if not {"pagerank_neighbors", "min_attention"} & case[1].keys()]


@pytest.mark.filterwarnings("ignore::lightning_gnn.GraphWarning")
@pytest.mark.parametrize("case", SMOOTH, ids=label)
@pytest.mark.parametrize("sampled", [False, True])
def test_gradients_of_features_and_edge_weights_are_finite_differences(case, sampled):
    torch.manual_seed(0)
    inputs = [torch.randn(12, 3).double(), torch.rand(EDGES.shape[1]).double() + 0.5]
    model = encoder(case, Graph(EDGES, inputs[0], edge_weight=inputs[1]))
    projection = torch.randn(model.out_dim).double()

    def output(x, weight):
        graph = Graph(EDGES, x, edge_weight=weight)
        whole = NeighborSampler([-1] * ((model.hops or 12) + 1)).sample(
            graph, Seeds(torch.arange(3))
        )
        return (model(whole if sampled else graph.as_batch()) @ projection).sum()

    leaves = [value.clone().requires_grad_() for value in inputs]
    gradients = torch.autograd.grad(output(*leaves), leaves, materialize_grads=True)
    for index, gradient in enumerate(gradients):
        step = 1e-6 * torch.randn_like(gradient)
        ahead, behind = list(inputs), list(inputs)
        ahead[index], behind[index] = inputs[index] + step, inputs[index] - step
        expected = (output(*ahead) - output(*behind)).detach() / 2e-6
        assert_close((gradient * step).sum() / 1e-6, expected, rtol=1e-2, atol=1e-3)


@pytest.mark.parametrize(
    "name", ["gcn", "gat", "sage", "gin", "mpnn", "rgcn", "grand", "pyg", "own"]
)
@pytest.mark.parametrize("algorithm", ["GNNExplainer", "IntegratedGradients"])
def test_an_explanation_names_only_what_can_reach_the_node(name, algorithm):
    if algorithm == "IntegratedGradients":
        pytest.importorskip("captum")
    # Two rings, listed backwards so that the edges' order is not the graph's.
    ring = torch.tensor([[0, 1, 2, 3, 4], [1, 2, 3, 4, 0]])
    edges = torch.cat([ring, ring.flip(0), ring + 5], 1).flip(1)
    torch.manual_seed(0)
    x = torch.randn(10, 4)
    data = GraphDataModule(Graph(edges, x, torch.arange(10) % 2))
    model = GraphModule(Net() if name == "own" else name).build(data.spec).eval()
    assert_close(model.as_pyg()(x, edges), model.objective.head(model(data.transformed.as_batch())))
    explainer = Explainer(
        model.as_pyg(),
        GNNExplainer(epochs=3)
        if algorithm == "GNNExplainer"
        else CaptumExplainer(algorithm, n_steps=4),
        "model",
        {"mode": "multiclass_classification", "task_level": "node", "return_type": "raw"},
        node_mask_type="attributes",
        edge_mask_type="object",
    )
    explanation = explainer(x, edges, index=0)
    assert explanation.edge_mask[edges[1] == 0].abs().min() > 0
    assert explanation.edge_mask[edges[1] >= 5].abs().max() == 0
    assert explanation.node_mask[1].abs().sum() > 0 == explanation.node_mask[5:].abs().sum()
