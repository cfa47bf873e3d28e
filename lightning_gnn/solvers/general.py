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
        from torchdiffeq import odeint

        return self._call(odeint, equation, x, [start, end])

    def adjoint(self, equation: Diffusion, x: Tensor) -> Tensor:
        from torchdiffeq import odeint_adjoint

        # The adjoint differentiates only by what it is handed, so that must include tensors
        # computed beforehand. Aliases keep one that depends on another from counting twice.
        names = [
            n for n in ("attention", "rate", "forcing") if torch.is_tensor(getattr(equation, n))
        ]
        aliases = {name: getattr(equation, name).clone() for name in names}
        inputs = tuple(t for t in (*aliases.values(), *equation.parameters) if t.requires_grad)
        times = self.restarts(equation.time)
        return self._call(
            odeint_adjoint, replace(equation, **aliases), x, times, adjoint_params=inputs
        )

    def _call(
        self, odeint: Any, equation: Diffusion, x: Tensor, times: list[float], **more: Any
    ) -> Tensor:
        dtype = torch.float32 if x.device.type == "mps" else torch.float64
        at = torch.tensor(times, dtype=dtype, device=x.device)
        try:
            return odeint(equation, x, at, method=self.method, **self.arguments(x), **more)[-1]
        except AssertionError as error:  # torchdiffeq's way to report a state that is not finite
            raise InputError(
                f"The solver {self.plugin_name()} gave up ({str(error).splitlines()[0][:80]}). "
                "Lower the learning rate, scale the features, or use the solver exponential."
            ) from error
