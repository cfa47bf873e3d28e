"""The contracts of readouts and augmentations."""

import numpy as np
import torch
from torch import Tensor

from lightning_gnn.graph import CSR, Graph, Seeds
from lightning_gnn.samplers import NeighborSampler
from lightning_gnn.tasks.graph import Readout
from lightning_gnn.tasks.pretraining import Augmentation, View
from lightning_gnn.testing.base import (
    Contract,
    assert_finite,
    assert_same,
    example,
    example_graph,
    stored,
)


def _pool(readout: Readout, embeddings: Tensor, *sizes: int) -> Tensor:
    """One row for each graph, if the graphs have these sizes."""
    rowptr = torch.tensor([0, *sizes]).cumsum(0)
    return readout(embeddings, CSR(rowptr, torch.arange(len(embeddings)), len(embeddings)))


class ReadoutContract(Contract):
    """Tests a ``Readout`` on graphs of 2, 0, 3 and 0 nodes, in double precision.

    Example:
        >>> from lightning_gnn.testing import ReadoutContract
        >>> class TestMean(ReadoutContract):
        ...     component = "mean"
        >>> TestMean().test_neither_the_order_of_nodes_nor_other_graphs_matter()
    """

    kind = Readout

    def built(self, seed: int = 0) -> tuple[Readout, Tensor]:
        """A new readout in evaluation mode with weights from ``seed``, and five embeddings."""
        readout = self.made()
        torch.manual_seed(seed)
        return readout.built(5).double().eval(), example((5,))["x"].double().requires_grad_()

    def test_empty_graphs_give_finite_rows_and_gradients(self) -> None:
        """The output is ``[graphs, out_dim]``, with a row also for a graph without nodes."""
        readout, x = self.built()
        pooled = _pool(readout, x, 2, 0, 3, 0)
        assert pooled.shape == (4, readout.out_dim), "The shape is not [graphs, out_dim]."
        assert_finite(pooled, *torch.autograd.grad(pooled.square().sum(), x))

    def test_neither_the_order_of_nodes_nor_other_graphs_matter(self) -> None:
        """The readout is permutation invariant, and pools each graph by itself."""
        readout, x = self.built()
        pooled = _pool(readout, x, 2, 0, 3, 0)
        assert_same(_pool(readout, x[[1, 0, 4, 2, 3]], 2, 0, 3, 0), pooled, "The order matters.")
        assert_same(_pool(readout, x[2:], 3), pooled[2:3], "Other graphs matter.")

    def test_its_weights_survive_a_checkpoint(self) -> None:
        """The ``state_dict`` holds all that it learns or draws."""
        readout, x = self.built()
        loaded, _ = self.built(seed=1)
        loaded.load_state_dict(stored(readout.state_dict()))
        assert_same(_pool(loaded, x, 2, 3), _pool(readout, x, 2, 3), "A weight is not saved.", 0)


class AugmentationContract(Contract):
    """Tests an ``Augmentation`` on a full batch, a sampled mini-batch and a graph without edges.

    Example:
        >>> from lightning_gnn.testing import AugmentationContract
        >>> class TestEdgeDrop(AugmentationContract):
        ...     component = "edge_drop"
        >>> TestEdgeDrop().test_a_view_is_a_function_of_the_generator()
    """

    kind = Augmentation

    def views(self, seed: int) -> list[tuple[View, View]]:
        """For each of the three batches, its view before and after the augmentation."""
        graph = example_graph()
        sampled = NeighborSampler([2, 2]).sample(graph, Seeds([7, 3]))
        batches = graph.as_batch(), sampled, Graph([[], []], torch.ones(2, 5)).as_batch()
        return [(View(b), self.made().apply(View(b), np.random.default_rng(seed))) for b in batches]

    def test_a_view_has_the_same_nodes_and_seeds_and_leaves_its_origin_alone(self) -> None:
        """The rows of two views can be matched, and nothing is changed in place."""
        for origin, view in self.views(0):
            assert_same(view.batch.n_id, origin.batch.n_id, "The nodes differ. Use View.only.")
            assert_same(view.batch.seed_index, origin.batch.seed_index, "The seeds differ.")
            assert_finite(view.batch.x, message="A feature is NaN or infinite.")
        origin, _ = self.views(0)[0]
        assert_same(origin.batch.x, example()["x"], "It changes the batch in place.", 0)

    def test_a_view_is_a_function_of_the_generator(self) -> None:
        """The same seed gives the same view, and other seeds give others."""
        augmentation = self.made()
        batch = example_graph().as_batch()
        contents = []
        for seed in (*range(9), 0):
            view = augmentation.apply(View(batch), np.random.default_rng(seed))
            contents.append(str((view.batch.x.tolist(), view.batch.e_id.tolist(), view.present)))
        assert contents[0] == contents[-1], "Take all randomness from the argument random."
        assert len(set(contents)) > 1, "All views are the same."
