"""The contract of samplers."""

from unittest import SkipTest

import torch

from lightning_gnn.encoders import GCN
from lightning_gnn.graph import Batch, Graph, Seeds, Stage
from lightning_gnn.samplers import Sampler
from lightning_gnn.testing.base import (
    Contract,
    assert_same,
    example,
    example_graph,
    with_edges,
    with_other_future,
)

# Unsorted, and one of them twice.
SEEDS = [7, 3, 7, 40]


class SamplerContract(Contract):
    """Tests that a ``Sampler``, set up for two layers, does what it declares.

    Example:
        >>> from lightning_gnn.testing import SamplerContract
        >>> class TestNeighbor(SamplerContract):
        ...     component = "neighbor"
        >>> TestNeighbor().test_ranks_take_equally_many_steps()
    """

    kind = Sampler

    def sample(self, graph: Graph, seeds: Seeds, seed: int = 0) -> Batch:
        """A mini-batch from a new sampler that has been prepared for ``graph``."""
        sampler = self.made().for_depth(2)
        sampler.prepare(graph)
        return sampler.sample(graph, seeds, seed)

    def test_ids_lead_back_to_the_users_nodes_and_edges_in_their_direction(self) -> None:
        """``n_id``, ``e_id`` and ``seed_index`` are right, and sampling weights are positive."""
        self.holds("id_mapping", example_graph(), sampler=self.made())
        batch = self.sample(example_graph(), Seeds(SEEDS))
        assert batch.n_id[batch.seed_index].tolist() == SEEDS, "seed_index misses the seeds."
        weight = batch.block.sample_weight
        if weight is not None:
            assert (weight.isfinite() & (weight > 0)).all(), "A weight is not above 0."

    def test_hidden_edges_are_in_neither_messages_nor_degrees(self) -> None:
        """The edges in ``Seeds.hide``, such as the links to predict, leave no trace."""
        graph = example_graph()
        batch = self.sample(graph, Seeds(SEEDS, hide=range(80)))
        assert (batch.e_id >= 80).all(), "Leave out the slots graph.slots_of(seeds.hide)."
        degree = example()["edge_index"][1, 80:].bincount(minlength=graph.num_nodes)
        assert_same(batch.block.degree(), degree[batch.n_id], "The degrees are not the graph's.")

    def test_with_nothing_left_out_it_equals_the_full_batch(self) -> None:
        """On a graph so small that every edge is sampled, a GCN gives the exact embeddings."""
        graph = with_edges([[0, 1, 2, 3, 0], [1, 2, 3, 0, 2]], 4)
        batch = self.sample(graph, Seeds(range(4)))
        weight = batch.block.sample_weight
        assert len(batch.e_id), "It draws no edge between seeds."
        if len(batch.e_id.unique()) < 5 or (weight is not None and (weight != 1).any()):
            raise SkipTest("It samples even on a ring of four nodes.")
        encoder = GCN().build(graph.spec).eval()
        assert_same(encoder(batch), encoder(graph.as_batch()), "GCN gives other embeddings.", 1e-5)

    def test_a_batch_is_a_function_of_its_arguments(self) -> None:
        """The same seed gives the same mini-batch, whatever was sampled in between."""
        graph = example_graph(60)
        sampler = self.made().for_depth(2)
        sampler.prepare(graph)
        batches = (sampler.sample(graph, Seeds(SEEDS), seed) for seed in (5, 6, 5))
        first, _, second = ((batch.n_id.tolist(), batch.e_id.tolist()) for batch in batches)
        assert first == second, "Take all randomness from the argument seed, and keep no state."

    def test_no_seeds_and_no_edges(self) -> None:
        """It takes an empty list of seeds, and a graph without edges."""
        assert not len(self.sample(example_graph(), Seeds([])).seed_index), "It invents seeds."
        batch = self.sample(with_edges([[], []]), Seeds(SEEDS))
        assert batch.n_id[batch.seed_index].tolist() == SEEDS, "It loses isolated seeds."

    def test_ranks_take_equally_many_steps(self) -> None:
        """Three ranks stay in step, and without loss weights they cover each item once."""
        stage = Stage("train", example_graph(), torch.arange(50), kind="node")
        sampler = self.made().for_depth(2)
        plans = [list(sampler.plan(stage, 0, rank, 3)) for rank in range(3)]
        assert set(map(len, plans)) == {sampler.num_steps(stage, 3)}, "A rank would wait."
        steps = [step for plan in plans for step in plan]
        assert all(len(step.items) for step in steps), "Give an idle step one item at share 0."
        if all(step.weights is None for step in steps):
            covered = sorted(torch.cat([step.items for step in steps if step.share]).tolist())
            assert covered == list(range(50)), "An epoch does not cover each item once."

    def test_it_shows_nothing_after_a_cut_off(self) -> None:
        """If it declares ``respects_time``, later edges change neither edges nor degrees."""
        if not self.made().respects_time:
            raise SkipTest("It takes no cut-offs.")
        self.holds("future_edges future_nodes", example_graph(20), task="link", sampler=self.made())
        seeds = Seeds(range(20), [25] * 20)
        first = self.sample(example_graph(20), seeds)
        second = self.sample(with_other_future(example((20,)), 26), seeds)
        assert_same(first.e_id, second.e_id, "Later edges change the batch.")
        assert_same(first.block.degree(), second.block.degree(), "Later edges change the degrees.")
