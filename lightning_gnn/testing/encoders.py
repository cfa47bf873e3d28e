"""The contracts of encoders and solvers."""

from unittest import SkipTest

import torch

from lightning_gnn.encoders import GRAND, Encoder
from lightning_gnn.graph import Batch, Graph, Seeds
from lightning_gnn.samplers import TemporalSampler
from lightning_gnn.solvers import Solver
from lightning_gnn.testing.base import (
    Contract,
    assert_finite,
    assert_same,
    example,
    example_graph,
    renumbered,
    stored,
    with_edges,
    with_other_future,
)


class EncoderContract(Contract):
    """Tests that an ``Encoder`` does what it declares, on small graphs in double precision.

    The declarations are ``hops``, ``follows_edges``, ``attends_over``, ``couples_graphs`` and
    ``corrects_sampling``.

    Example:
        >>> from lightning_gnn.testing import EncoderContract
        >>> class TestGCN(EncoderContract):
        ...     component = "gcn"
        >>> TestGCN().test_graphs_do_not_affect_each_other()
    """

    kind = Encoder

    def built(self, graph: Graph) -> Encoder:
        """A new encoder with weights for ``graph``, in evaluation mode."""
        return self.made().double().build(graph.spec).eval()

    def passes(self, names: str) -> None:
        """Assert that it fails none of these checks, whose names are separated by spaces."""
        self.holds(names, example_graph(40), self.made())

    def test_renumbering_nodes_and_edges_only_permutes_the_vectors(self) -> None:
        """The encoder is permutation equivariant."""
        self.passes("permutation neighbor_order")
        graph = example_graph(20)
        permuted, new_index = renumbered(example((20,)))
        encoder = self.built(graph)
        message = "The embeddings depend on the nodes' ids."
        assert_same(encoder(permuted.as_batch())[new_index], encoder(graph.as_batch()), message)

    def test_messages_flow_from_source_to_destination(self) -> None:
        """``edge_index[1]`` receives messages from ``edge_index[0]``."""
        self.passes("direction")

    def test_attention_sums_to_one_where_it_declares(self) -> None:
        """Learned edge weights are normalised over the edges that ``attends_over`` names."""
        self.passes("attention")

    def test_gradients_reach_every_parameter_from_the_training_labels_alone(self) -> None:
        """No parameter is unused, and no held-out label is read."""
        self.passes("gradients training_labels")

    def test_seeds_full_fan_out_and_chunks_equal_the_full_batch(self) -> None:
        """Mini-batches with all neighbours, and layer-wise inference, give exact embeddings."""
        self.passes("sampled_vs_exact")

    def test_messages_travel_no_further_than_its_hops(self) -> None:
        """Changing the first node of a chain changes no node that is over ``hops`` away."""
        graph = with_edges([range(11), range(1, 12)], 12)
        encoder = self.built(graph)
        hops = encoder.hops
        if hops is None:
            raise SkipTest("Its depth is unbounded.")
        batch = graph.as_batch()
        changed = batch.replace(x=batch.x + 3 * torch.eye(12, 1))
        message = f"Along a chain, a message travels further than hops={hops}."
        assert_same(encoder(changed)[hops + 1 :], encoder(batch)[hops + 1 :], message)

    def test_graphs_do_not_affect_each_other(self) -> None:
        """Changing the features of one graph of a mini-batch leaves the other's embeddings."""
        graph = example_graph(9, 6)
        x = example((9, 6))["x"]
        x[9:] += 5
        encoder = self.built(graph)
        actual, expected = (encoder(g.as_batch())[:9] for g in (example_graph(9, 6, x=x), graph))
        message = "A graph's embeddings depend on another's features."
        assert_same(actual, expected, message, 1e-2 if encoder.couples_graphs else 1e-6)

    def test_it_reads_nothing_after_a_cut_off(self) -> None:
        """Under temporal sampling, rewiring the edges after the cut-off changes nothing."""
        graphs = example_graph(12), with_other_future(example((12,)), 25)
        encoder = self.built(graphs[0])
        seeds = Seeds(range(12), [25] * 12)
        sampler = TemporalSampler([-1] * (2 if encoder.hops is None else encoder.hops))
        first, second = (encoder(sampler.sample(graph, seeds)) for graph in graphs)
        assert_same(first, second, "Later edges show. Read the batch, and not batch.graph.")

    def test_it_is_deterministic(self) -> None:
        """Evaluation is not random, and in training all randomness follows torch's seed."""
        self.passes("determinism")
        graph = example_graph()
        first, second = (self.built(graph).train()(graph.as_batch()) for _ in range(2))
        assert_same(first, second, "Weights or dropout do not follow torch's seed.", 0)

    def test_isolated_nodes_and_empty_graphs_give_finite_vectors_and_gradients(self) -> None:
        """A collection may have one edge or none, and a graph without nodes."""
        self.passes("isolated_nodes")
        for graph in (with_edges([[0], [1]], 3, 0, 1), with_edges([[], []], 3, 0, 1)):
            encoder = self.built(graph).train()
            embeddings = encoder(graph.as_batch())
            embeddings.square().sum().backward()
            assert_finite(embeddings, *(p.grad for p in encoder.parameters() if p.grad is not None))

    def test_its_weights_survive_a_checkpoint(self) -> None:
        """The ``state_dict`` holds all that it learns or draws, and ``build`` is idempotent."""
        graph = example_graph()
        encoder = self.built(graph)
        loaded = self.made().double()
        torch.manual_seed(1)
        loaded.build(graph.spec).eval().load_state_dict(stored(encoder.state_dict()))
        expected = encoder(graph.as_batch())
        message = "Something that it learns or draws is no parameter or buffer."
        assert_same(loaded(graph.as_batch()), expected, message, 0)
        loaded.build(graph.spec)
        assert_same(loaded(graph.as_batch()), expected, "A second build changes it.", 0)


class SolverContract(Contract):
    """Tests a ``Solver`` on linear diffusion, whose exact solution is a matrix exponential.

        dX/dt = (A - I) X,    X(2) = exp(2 (A - I)) X(0)

    Attributes:
        tolerance: The relative error that the solver may have at the time 2, with its options.

    Example:
        >>> from lightning_gnn.testing import SolverContract
        >>> class TestRK4(SolverContract):
        ...     component = "rk4"
        >>> TestRK4().test_it_reaches_the_matrix_exponential()
    """

    kind = Solver
    tolerance = 0.3

    def _solved(self, gradient: str = "direct") -> tuple[GRAND, Batch, torch.Tensor]:
        graph = example_graph(8)
        encoder = GRAND(hidden=4, time=2.0, solver=self.made(), gradient=gradient)  # type: ignore[arg-type]
        encoder.double().build(graph.spec).eval()
        batch = graph.as_batch()
        return encoder, batch, encoder.diffuse(batch)

    def _assert_close(self, actual: torch.Tensor, expected: torch.Tensor, message: str) -> None:
        assert_same(actual, expected, message, self.tolerance * expected.abs().max().item())

    def test_it_reaches_the_matrix_exponential(self) -> None:
        """The final state is within ``tolerance``, and the same each time."""
        encoder, batch, state = self._solved()
        attention = encoder.attention_weights(batch)
        src, dst = attention.edge_index
        start = encoder.initial(batch)
        matrix = start.new_zeros(8, 8).index_put((dst, src), attention.weight, True)
        exact = torch.matrix_exp(2 * (matrix - torch.eye(8))) @ start
        self._assert_close(state, exact, "The state is off.")
        assert_same(self._solved()[2], state, "It is random.", 0)

    def test_its_gradients_agree(self) -> None:
        """All gradient methods that it supports, such as the adjoint, give about the same."""
        gradients = []
        for method in self.made().gradients:
            encoder, _, state = self._solved(method)
            gradients.append(torch.autograd.grad(state.square().sum(), encoder.input.weight)[0])
        if len(gradients) < 2:
            raise SkipTest("It has one way to get gradients.")
        for gradient in gradients[1:]:
            self._assert_close(gradient, gradients[0], "Its gradients differ.")
