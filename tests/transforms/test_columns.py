"""The transforms for table columns."""

import lightning as L
import numpy as np
import pytest
import torch
from helpers import QUIET, STOCK, random_edges
from torch_geometric.utils import remove_self_loops, scatter

from lightning_gnn import Graph, GraphDataModule, GraphModule, InputError, run
from lightning_gnn.encoders import MLP
from lightning_gnn.transforms import NeighborAggregates, PiecewiseLinear


def test_the_aggregates_are_pygs():
    edges, x = random_edges(20, 50), torch.randn(20, 3)
    source, target = remove_self_loops(edges)[0]
    mean, largest = (scatter(x[source], target, 0, 20, reduce) for reduce in ("mean", "max"))
    expected = torch.cat([x, mean, largest, scatter(mean[source], target, 0, 20, "mean")], 1)
    torch.testing.assert_close(NeighborAggregates(2)(Graph(edges, x)).features, expected)


def test_a_columns_bins_sum_to_its_interpolated_quantile_and_flags_stay():
    values = torch.randn(101).mul(3).exp()
    x = torch.stack([values, (values > 1).float()], 1)
    encoded = PiecewiseLinear(4)(Graph([[0], [1]], x)).features
    expected = np.interp(values, np.quantile(values, [0, 0.25, 0.5, 0.75, 1]), range(5))
    assert (encoded[:, :4] + 0.5).sum(1).numpy() == pytest.approx(expected, abs=1e-4)
    assert torch.equal(encoded[:, 4], x[:, 1])


def skewed(nodes=600, held_out_factor=1):
    logarithm = 4 * torch.randn(600, 1, generator=torch.Generator().manual_seed(0))[:nodes]
    masks = {
        f"{s}_mask": torch.arange(nodes) % 3 == i for i, s in enumerate(("train", "val", "test"))
    }
    x = logarithm.exp() * torch.where(masks["train_mask"], 1, held_out_factor)[:, None]
    return Graph([[0], [1]], x, y=((logarithm[:, 0] / 4).floor() % 2).long(), node_attrs=masks)


def binned(graph):
    return GraphDataModule(graph, transforms=["piecewise_linear"])


def test_the_quantiles_come_from_the_training_nodes_alone():
    first, second = (binned(skewed(held_out_factor=factor)) for factor in (1, 100))
    assert first.spec.transform_statistics == second.spec.transform_statistics != ""


@pytest.mark.slow
def test_bins_help_on_a_skewed_column_and_new_data_gets_those_of_training():
    def accuracy(data, out):
        model = GraphModule(MLP(hidden=8, dropout=0), lr=0.03, monitor="accuracy", baselines=False)
        return run(model, data, out, seed=0, max_epochs=120, **QUIET).metrics["test/accuracy"]

    assert accuracy(binned(skewed()), "bins") > accuracy(GraphDataModule(skewed()), "raw") + 0.05
    model = GraphModule.load_from_checkpoint("bins/best.ckpt")
    of_all, of_few = (L.Trainer(**STOCK).predict(model, binned(skewed(n)))[0] for n in (600, 9))
    torch.testing.assert_close(of_few["probability_1"], of_all["probability_1"][:9])
    with pytest.raises(InputError, match="trained without it"):
        L.Trainer(**STOCK).predict(
            GraphModule.load_from_checkpoint("raw/best.ckpt"), binned(skewed())
        )
