"""The contracts of readouts and augmentations."""

import numpy as np
import torch
from torch import Tensor

from lightning_gnn.graph import CSR, Graph, Seeds
from lightning_gnn.samplers import NeighborSampler
from lightning_gnn.tasks.graph import Readout
from lightning_gnn.tasks.pretraining import Augmentation, View
from lightning_gnn.testing.base import Contract, assert_same, example, stored


def _read(readout: Readout, vectors: Tensor, *sizes: int) -> Tensor:
    rowptr = torch.tensor([0, *sizes]).cumsum(0)
    return readout(vectors, CSR(rowptr, torch.arange(len(vectors)), len(vectors)))


class ReadoutContract(Contract):
    """Reads graphs of 2, 0, 3 and 0 nodes, in double precision and evaluation mode."""

    kind = Readout

    def built(self, seed: int = 0) -> tuple[Readout, Tensor]:
        readout = self.made()
        torch.manual_seed(seed)
        return readout.built(5).double().eval(), example((5,))["x"].double().requires_grad_()

    def test_empty_graphs_give_finite_rows_and_gradients(self) -> None:
        readout, vectors = self.built()
        rows = _read(readout, vectors, 2, 0, 3, 0)
        assert rows.shape == (4, readout.out_dim), "The shape is not [graphs, out_dim]."
        gradient = torch.autograd.grad(rows.square().sum(), vectors)[0]
        assert rows.isfinite().all() and gradient.isfinite().all(), "NaN or infinity."

    def test_neither_the_order_of_nodes_nor_other_graphs_matter(self) -> None:
        readout, vectors = self.built()
        rows = _read(readout, vectors, 2, 0, 3, 0)
        assert_same(
            _read(readout, vectors[[1, 0, 4, 2, 3]], 2, 0, 3, 0), rows, "The order matters."
        )
        assert_same(_read(readout, vectors[2:], 3), rows[2:3], "Other graphs matter.")

    def test_its_weights_survive_a_checkpoint(self) -> None:
        (readout, vectors), other = self.built(), self.built(1)[0]
        other.load_state_dict(stored(readout.state_dict()))
        assert_same(
            _read(other, vectors, 2, 3), _read(readout, vectors, 2, 3), "A weight is not saved.", 0
        )


class AugmentationContract(Contract):
    """Makes views of whole and of sampled batches."""

    kind = Augmentation

    def views(self, seed: int) -> list[tuple[View, View]]:
        graph, bare = Graph(**example()), Graph([[], []], torch.ones(2, 5))
        batches = (
            graph.as_batch(),
            NeighborSampler([2, 2]).sample(graph, Seeds([7, 3])),
            bare.as_batch(),
        )
        return [(View(b), self.made().apply(View(b), np.random.default_rng(seed))) for b in batches]

    def test_a_view_has_the_same_nodes_and_seeds_and_leaves_its_origin_alone(self) -> None:
        for given, view in self.views(0):
            assert_same(view.batch.n_id, given.batch.n_id, "The nodes differ. Use View.only.")
            assert_same(view.batch.seed_index, given.batch.seed_index, "The seeds differ.")
            assert view.batch.x.isfinite().all(), "A feature is NaN or infinite."
        assert_same(
            self.views(0)[0][0].batch.x, example()["x"], "It changes the batch in place.", 0
        )

    def test_a_view_is_a_function_of_the_generator(self) -> None:
        own, batch, found = self.made(), Graph(**example()).as_batch(), []
        for seed in (0, *range(1, 9), 0):
            view = own.apply(View(batch), np.random.default_rng(seed))
            found.append(str((view.batch.x.tolist(), view.batch.e_id.tolist(), view.present)))
        assert found[0] == found[-1], "Take all chance from the argument random."
        assert len(set(found)) > 1, "All views are the same."
