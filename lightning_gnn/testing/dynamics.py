"""The contract of the terms of GRAND's equation."""

from typing import Any

import torch
from torch import Tensor

from lightning_gnn.dynamics import System, Term
from lightning_gnn.encoders import GRAND
from lightning_gnn.errors import InputError
from lightning_gnn.graph import Batch
from lightning_gnn.solvers import RK4, AdaptiveExponential, Implicit, Series, Solver, Symplectic
from lightning_gnn.testing.base import Contract, assert_same, example_graph

NODES, WIDTH = 8, 4


class TermContract(Contract):
    """Tests that a ``Term`` is what it declares, and that solvers and gradients agree on it.

    Example:
        >>> from lightning_gnn.testing import TermContract
        >>> class TestDamping(TermContract):
        ...     component = "damping"
        >>> TestDamping().test_it_is_one_function_of_what_it_declares()
    """

    kind = Term

    def _batch(self) -> Batch:
        marks = {"labelled": torch.arange(NODES) % 3 == 0}
        return example_graph(NODES).replace(node_attrs=marks).as_batch()

    def _encoder(self, solver: Solver, gradient: Any = "direct") -> GRAND:
        """The term's parameters are moved, since one that starts at 0 could hide it."""
        term: Any = self.made()
        encoder = GRAND(time=0.5, hidden=WIDTH, terms=[term], solver=solver, gradient=gradient)
        encoder.double().build(self._batch().graph.spec).eval()
        for parameter in encoder.terms.parameters():
            parameter.data += 0.2 * torch.rand_like(parameter)
        return encoder

    def test_it_is_one_function_of_what_it_declares(self) -> None:
        """It is not random, and is ``constant`` and ``follows_edges`` if it says so."""
        term: Any = self._encoder(RK4()).train().terms[0]
        first, second, initial = torch.randn(3, NODES, WIDTH).double()

        def value(x: Tensor, time: float = 0.0, start: Tensor = initial) -> Tensor:
            velocity = 2 * x if term.order == 2 else None
            return term(x, System(lambda rows: rows / 2, start, velocity, time, self._batch()))

        assert_same(value(first), value(first), "It is random, which no solver can integrate.", 0)
        if term.constant:
            message = "It reads the state or the time. Read system.initial, or leave constant out."
            assert_same(value(first), value(second, 1.0), message)
        if term.follows_edges:
            change = torch.eye(NODES, 1)
            message = "It reads other nodes without system.average. Set follows_edges = False."
            assert_same(value(first + change, 0, initial + change)[1:], value(first)[1:], message)

    def test_each_kind_of_solver_integrates_it_or_refuses_it(self) -> None:
        """Those that treat diffusion apart from the terms agree with small steps of RK4."""
        exact = self._encoder(RK4(0.02)).diffuse(self._batch())
        for solver in (Series(), AdaptiveExponential(1e-3), Implicit(0.01), Symplectic(0.01)):
            try:
                encoder = self._encoder(solver)
            except InputError:
                continue
            message = f"The solver {solver.plugin_name()} ends elsewhere."
            assert_same(
                encoder.diffuse(self._batch()), exact, message, 0.03 * exact.abs().max().item()
            )

    def test_all_gradient_methods_reach_its_parameters(self) -> None:
        """The direct gradient, checkpoints and the adjoint agree."""
        gradients = []
        for method in RK4.gradients:
            encoder = self._encoder(RK4(0.02), method)
            loss = encoder.diffuse(self._batch()).square().sum()
            loss.backward()
            for name, parameter in encoder.terms.named_parameters():
                assert parameter.grad is not None, f"{name} gets no gradient under {method}."
            parameters = encoder.input.weight, *encoder.terms.parameters()
            gradients.append(torch.cat([p.grad.flatten() for p in parameters]))  # type: ignore[union-attr]
        for gradient in gradients[1:]:
            tolerance = 0.02 * gradients[0].abs().max().item()
            assert_same(gradient, gradients[0], "The gradients differ.", tolerance)
