"""Put GRAND's terms into the form that solvers take."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from torch import Tensor

from lightning_gnn.dynamics import System, Term
from lightning_gnn.errors import InputError
from lightning_gnn.graph import Batch
from lightning_gnn.solvers import Diffusion


def with_terms(equation: Diffusion, terms: Sequence[Term], batch: Batch, x: Tensor) -> Diffusion:
    """Constant terms join the forcing, and the sum of the others is the reaction."""
    if constant := [term for term in terms if term.constant]:
        system = System(equation.averaging(x), x, None, 0.0, batch)
        forcing = _sum(constant, x, system)
        forcing = forcing if equation.forcing is None else forcing + equation.forcing
        equation = replace(equation, forcing=forcing, source=None)
    varying = [term for term in terms if not term.constant]

    def reaction(
        state: Tensor, average: Callable, initial: Tensor, velocity: Tensor | None, time: float
    ) -> Tensor:
        return _sum(varying, state, System(average, initial, velocity, time, batch))

    order = max((term.order for term in terms), default=1)
    return replace(equation, reaction=reaction if varying else None, initial=x, order=order)


def _sum(terms: Sequence[Term], x: Tensor, system: System) -> Tensor:
    values = [term(x, system) for term in terms]
    for term, value in zip(terms, values, strict=True):
        if value.shape != x.shape:
            raise InputError(
                f"The term {term.plugin_name()} returns the shape {list(value.shape)}. Return that "
                f"of the state, {list(x.shape)}."
            )
    return sum(values[1:], values[0])
