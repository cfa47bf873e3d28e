"""The contract of samplers."""

from unittest import SkipTest

import torch

from lightning_gnn.encoders import GCN
from lightning_gnn.graph import Batch, Graph, Seeds, Stage
from lightning_gnn.samplers import Sampler
from lightning_gnn.testing.base import Contract, assert_same, example, with_edges, with_other_future

SEEDS = (7, 3, 7, 40)


class SamplerContract(Contract):
    """Holds a sampler, as it is set up for two layers, to what it declares."""

    kind = Sampler

    def sample(self, graph: Graph, seeds: Seeds, seed: int = 0) -> Batch:
        own = self.made().for_depth(2)
        own.prepare(graph)
        return own.sample(graph, seeds, seed)

    def test_ids_lead_back_to_the_users_nodes_and_edges_in_their_direction(self) -> None:
        self.holds("id_mapping", Graph(**(given := example())), sampler=self.made())
        batch = self.sample(Graph(**given), Seeds(SEEDS))
        assert batch.n_id[batch.seed_index].tolist() == list(SEEDS), "seed_index misses the seeds."
        weight = batch.block.sample_weight
        assert weight is None or (weight.isfinite() & (weight > 0)).all(), (
            "A weight is not above 0."
        )

    def test_hidden_edges_are_in_neither_messages_nor_degrees(self) -> None:
        given = example()
        batch = self.sample(Graph(**given), Seeds(SEEDS, hide=range(80)))
        assert (batch.e_id >= 80).all(), "Leave out the slots graph.slots_of(seeds.hide)."
        degree = given["edge_index"][1, 80:].bincount(minlength=len(given["x"]))
        assert_same(batch.block.degree(), degree[batch.n_id], "The degrees are not the graph's.")

    def test_with_nothing_left_out_it_equals_the_full_batch(self) -> None:
        graph = with_edges(example((4,)), [[0, 1, 2, 3, 0], [1, 2, 3, 0, 2]])
        batch, model = self.sample(graph, Seeds(range(4))), GCN().build(graph.spec).eval()
        weight = batch.block.sample_weight
        assert len(batch.e_id), "It draws no edge between seeds."
        if len(batch.e_id.unique()) < 5 or (weight is not None and (weight != 1).any()):
            raise SkipTest("It samples even on a ring of four nodes.")
        assert_same(model(batch), model(graph.as_batch()), "GCN gives other vectors.", 1e-5)

    def test_a_batch_is_a_function_of_its_arguments(self) -> None:
        graph, own, found = Graph(**example((60,))), self.made().for_depth(2), []
        own.prepare(graph)
        for seed in (5, 6, 5):
            batch = own.sample(graph, Seeds(SEEDS), seed)
            found.append((batch.n_id.tolist(), batch.e_id.tolist()))
        assert found[0] == found[2], "Take all chance from the argument seed, and keep no state."

    def test_no_seeds_and_no_edges(self) -> None:
        given = example()
        assert not len(self.sample(Graph(**given), Seeds([])).seed_index), "It invents seeds."
        bare = with_edges(given, [[], []])
        batch = self.sample(bare, Seeds(SEEDS))
        assert batch.n_id[batch.seed_index].tolist() == list(SEEDS), "It loses isolated seeds."

    def test_ranks_take_equally_many_steps(self) -> None:
        stage, own = Stage("train", Graph(**example()), torch.arange(50)), self.made().for_depth(2)
        plans = [list(own.plan(stage, 0, rank, 3)) for rank in range(3)]
        assert {len(plan) for plan in plans} == {own.num_steps(stage, 3)}, "A rank would wait."
        steps = [step for plan in plans for step in plan]
        assert all(len(step.items) for step in steps), "Give an idle step one item at share 0."
        if all(step.weights is None for step in steps):
            covered = sorted(torch.cat([step.items for step in steps if step.share]).tolist())
            assert covered == list(range(50)), "An epoch does not cover each item once."

    def test_it_shows_nothing_after_a_cut_off(self) -> None:
        if not self.made().respects_time:
            raise SkipTest("It takes no cut-offs.")
        given, seeds = example((20,)), Seeds(range(20), [25] * 20)
        self.holds("future_edges future_nodes", Graph(**given), task="link", sampler=self.made())
        first, second = (
            self.sample(g, seeds) for g in (Graph(**given), with_other_future(given, 26))
        )
        assert_same(first.e_id, second.e_id, "Later edges change the batch.")
        assert_same(first.block.degree(), second.block.degree(), "Later edges change the degrees.")
