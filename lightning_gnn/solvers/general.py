"""What the solvers of torchdiffeq share."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor

from lightning_gnn.errors import InputError
from lightning_gnn.solvers.base import Solver, equal_steps
from lightning_gnn.solvers.equation import Diffusion

# Diffusion run backward amplifies errors by up to exp(2 r t), so the adjoint restarts from a
# stored state this often.
RESTART = 2.0


class GeneralSolver(Solver):
    """A method of torchdiffeq, which sees only the right-hand side."""

    method: ClassVar[str]
    gradients: ClassVar[tuple[str, ...]] = ("direct", "checkpoint", "adjoint")

    @abstractmethod
    def arguments(self, x: Tensor) -> dict[str, Any]:
        """The method's arguments of ``odeint``."""

    def restarts(self, time: float) -> list[float]:
        """The times at which the adjoint stores the state."""
        return equal_steps(0.0, time, RESTART)

    def advance(self, equation: Diffusion, x: Tensor, start: float, end: float) -> Tensor:
        """Integrate with torchdiffeq's ``odeint``."""
        from torchdiffeq import odeint

        return self._solve(odeint, equation, x, [start, end])

    def adjoint(self, equation: Diffusion, x: Tensor) -> Tensor:
        """Integrate with torchdiffeq's ``odeint_adjoint``."""
        from torchdiffeq import odeint_adjoint

        # The adjoint gives gradients only to the tensors that it is passed, so they must include
        # those computed beforehand. Clones keep one that depends on another from counting twice.
        names = ("attention", "rate", "forcing")
        tensors = [name for name in names if torch.is_tensor(getattr(equation, name))]
        clones = {name: getattr(equation, name).clone() for name in tensors}
        inputs = tuple(t for t in (*clones.values(), *equation.parameters) if t.requires_grad)
        times = self.restarts(equation.time)
        return self._solve(
            odeint_adjoint, replace(equation, **clones), x, times, adjoint_params=inputs
        )

    def _solve(
        self, odeint: Any, equation: Diffusion, x: Tensor, times: list[float], **options: Any
    ) -> Tensor:
        dtype = torch.float32 if x.device.type == "mps" else torch.float64
        t = torch.tensor(times, dtype=dtype, device=x.device)
        try:
            return odeint(equation, x, t, method=self.method, **self.arguments(x), **options)[-1]
        except AssertionError as error:  # torchdiffeq's way to report a state that is not finite
            raise InputError(
                f"The solver {self.plugin_name()} gave up ({str(error).splitlines()[0][:80]}). "
                "Lower the learning rate, scale the features, or use the solver exponential."
            ) from error
