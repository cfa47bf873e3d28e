"""The encoder relational and its sampling by relation, against loops."""

import numpy as np
import pytest
import torch
from helpers import random_edges
from torch.testing import assert_close

from lightning_gnn import Graph, Seeds
from lightning_gnn.encoders import Relational
from lightning_gnn.samplers import TemporalSampler

EDGES, TYPES = random_edges(12, 150), torch.arange(150) % 3
TIMES = torch.from_numpy(np.random.default_rng(0).integers(8, size=12))
GRAPH = Graph(
    EDGES,
    torch.randn(12, 5).double(),
    node_attrs={"node_time": TIMES},
    edge_attrs={"edge_type": TYPES},
)


def earlier_sources(node, relation, cutoff):
    sources = EDGES[0, (EDGES[1] == node) & (relation == TYPES)]
    return sources[TIMES[sources] < cutoff]


@pytest.mark.parametrize("strategy", ["recent", "uniform"])
def test_each_relation_has_its_own_fan_out(strategy):
    sampler = TemporalSampler([2], strategy=strategy, per_relation=True)
    for node in range(12):
        batch = sampler.sample(GRAPH, Seeds([node], [7]))
        visible = [earlier_sources(node, relation, 7) for relation in range(3)]
        assert batch.block.degree()[0] == sum(map(len, visible))
        for relation, sources in enumerate(visible):
            drawn = batch.edge_type == relation
            times = TIMES[batch.n_id[batch.edge_index[0, drawn]]]
            assert batch.block.sample_weight[drawn].sum() == len(sources) and len(times) == min(
                2, len(sources)
            )
            assert (
                strategy != "recent" or times.tolist() == TIMES[sources].sort().values[-2:].tolist()
            )


def test_a_layer_takes_moving_averages_of_each_relation():
    model = Relational(hidden=4, heads=2, layers=1, norm=None, residual=False, activate_last=False)
    model = model.double().build(GRAPH.spec).eval()
    layer, x = model.convs[0], model.columns(GRAPH.features.asinh()).relu()
    expected = layer.root(x)
    for node in range(12):
        for relation in range(3):
            if len(sources := earlier_sources(node, relation, 7)):
                ranks = (TIMES[sources] > TIMES[sources, None]).sum(1)
                weights = (-layer.rates[relation].exp() * ranks[:, None]).softmax(0)
                mean = (x[sources] * weights.repeat_interleave(2, 1)).sum(0)
                count = mean.new_tensor([len(sources)]).log1p() / 2
                expected[node] += torch.cat([mean, count]) @ layer.weight[relation, 0]
    batch = TemporalSampler([-1], per_relation=True).sample(GRAPH, Seeds(range(12), [7] * 12))
    assert_close(model(batch), expected)
