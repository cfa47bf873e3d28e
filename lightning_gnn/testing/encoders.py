"""The contracts of encoders and solvers."""

from unittest import SkipTest

import torch

from lightning_gnn.encoders import GRAND, Encoder
from lightning_gnn.graph import Graph, Seeds
from lightning_gnn.samplers import TemporalSampler
from lightning_gnn.solvers import Solver
from lightning_gnn.testing.base import (
    Contract,
    assert_same,
    example,
    renumbered,
    stored,
    with_edges,
    with_other_future,
)


class EncoderContract(Contract):
    """Holds an encoder, in double precision and evaluation mode, to what it declares."""

    kind = Encoder

    def built(self, graph: Graph) -> Encoder:
        return self.made().double().build(graph.spec).eval()

    def passes(self, names: str) -> None:
        self.holds(names, Graph(**example((40,))), self.made())

    def test_renumbering_nodes_and_edges_only_permutes_the_vectors(self) -> None:
        self.passes("permutation neighbor_order")
        graph, (other, new) = Graph(**example((20,))), renumbered(example((20,)))
        model, message = self.built(graph), "The vectors depend on the nodes' ids."
        assert_same(model(other.as_batch())[new], model(graph.as_batch()), message)

    def test_messages_flow_from_source_to_destination(self) -> None:
        self.passes("direction")

    def test_attention_sums_to_one_where_it_declares(self) -> None:
        self.passes("attention")

    def test_gradients_reach_every_parameter_from_the_training_labels_alone(self) -> None:
        self.passes("gradients training_labels")

    def test_seeds_full_fan_out_and_chunks_equal_the_full_batch(self) -> None:
        self.passes("sampled_vs_exact")

    def test_messages_travel_no_further_than_its_hops(self) -> None:
        graph = with_edges(example((12,)), [range(11), range(1, 12)])
        if (hops := (model := self.built(graph)).hops) is None:
            raise SkipTest("Its depth is unbounded.")
        other = (batch := graph.as_batch()).replace(x=batch.x + 3 * torch.eye(12)[0, :, None])
        message = f"Along a chain, a message travels further than hops={hops}."
        assert_same(model(other)[hops + 1 :], model(batch)[hops + 1 :], message)

    def test_graphs_do_not_affect_each_other(self) -> None:
        given = example((9, 6))
        graph = Graph(**given)
        other = Graph(**given | {"x": given["x"] + 5 * (torch.arange(15) >= 9)[:, None]})
        model, message = self.built(graph), "A graph's vectors depend on another's features."
        found, expected = (model(each.as_batch())[:9] for each in (other, graph))
        assert_same(found, expected, message, 1e-2 if model.couples_graphs else 1e-6)

    def test_it_reads_nothing_after_a_cut_off(self) -> None:
        given = example((12,))
        model, seeds = self.built(Graph(**given)), Seeds(range(12), [25] * 12)
        own = TemporalSampler([-1] * (2 if model.hops is None else model.hops))
        found = [
            model(own.sample(g, seeds)) for g in (Graph(**given), with_other_future(given, 25))
        ]
        assert_same(found[0], found[1], "Later edges show. Read the batch, and not batch.graph.")

    def test_it_is_deterministic(self) -> None:
        self.passes("determinism")
        graph = Graph(**example())
        found = [self.built(graph).train()(graph.as_batch()) for _ in range(2)]
        assert_same(found[0], found[1], "Weights or dropout do not follow torch's seed.", 0)

    def test_isolated_nodes_and_empty_graphs_give_finite_vectors_and_gradients(self) -> None:
        self.passes("isolated_nodes")
        for count in (1, 0):
            graph = with_edges(example((3, 0, 1)), [[0] * count, [1] * count])
            model = self.built(graph).train()
            vectors = model(graph.as_batch())
            vectors.square().sum().backward()
            gradients = [each.grad for each in model.parameters() if each.grad is not None]
            assert all(each.isfinite().all() for each in (vectors, *gradients)), "NaN or infinity."

    def test_its_weights_survive_a_checkpoint(self) -> None:
        graph = Graph(**example())
        model, other = self.built(graph), self.made().double()
        torch.manual_seed(1)
        other.build(graph.spec).eval().load_state_dict(stored(model.state_dict()))
        message = "Something that it learns or draws is no parameter or buffer."
        assert_same(other(graph.as_batch()), model(graph.as_batch()), message, 0)
        assert_same(
            other.build(graph.spec)(graph.as_batch()),
            model(graph.as_batch()),
            "A second build changes it.",
            0,
        )


class SolverContract(Contract):
    """Holds a solver to the matrix exponential.

    Attributes:
        tolerance: The relative error that it may have at the time 2, with its options.
    """

    kind = Solver
    tolerance = 0.3

    def _solved(self, gradient: str = "direct") -> tuple[GRAND, Graph, torch.Tensor]:
        graph = Graph(**example((8,)))
        model = GRAND(hidden=4, time=2.0, solver=self.made(), gradient=gradient)  # type: ignore[arg-type]
        model.double().build(graph.spec).eval()
        return model, graph, model.diffuse(graph.as_batch())

    def test_it_reaches_the_matrix_exponential(self) -> None:
        model, graph, state = self._solved()
        attention, start = (
            model.attention_weights(graph.as_batch()),
            model.initial(graph.as_batch()),
        )
        matrix = start.new_zeros(8, 8).index_put(tuple(attention[0].flip(0)), attention[2], True)
        exact = torch.matrix_exp(2 * (matrix - torch.eye(8))) @ start
        assert_same(
            state, exact, "The state is off.", self.tolerance * float(exact.detach().abs().max())
        )
        assert_same(self._solved()[2], state, "It is random.", 0)

    def test_its_gradients_agree(self) -> None:
        found = []
        for way in self.made().gradients:
            model, _, state = self._solved(way)
            found.append(torch.autograd.grad(state.square().sum(), model.input.weight)[0])
        if len(found) < 2:
            raise SkipTest("It has one way to get gradients.")
        for other in found[1:]:
            assert_same(
                other,
                found[0],
                "Its gradients differ.",
                self.tolerance * float(found[0].abs().max()),
            )
