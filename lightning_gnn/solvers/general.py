"""What the solvers of torchdiffeq share."""

import copy
from abc import abstractmethod
from collections.abc import Callable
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
    orders = (1, 2)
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
        # those computed beforehand.
        fields = {
            name: getattr(equation, name) for name in ("attention", "rate", "forcing", "initial")
        }
        tensors = {name: value for name, value in fields.items() if torch.is_tensor(value)}
        parameters = [parameter for parameter in equation.parameters if parameter.requires_grad]

        def solve(state: Tensor, *leaves: Tensor) -> Tensor:
            on_leaves = copy.copy(equation)
            vars(on_leaves).update(zip(tensors, leaves, strict=False))
            inputs = tuple(leaf for leaf in leaves if leaf.requires_grad)
            times = self.restarts(equation.time)
            return self._solve(odeint_adjoint, on_leaves, state, times, adjoint_params=inputs)

        return _OnLeaves.apply(solve, x, *tensors.values(), *parameters)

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


class _OnLeaves(torch.autograd.Function):
    """Calls a function on inputs without a history, so that none counts again through another."""

    @staticmethod
    def forward(ctx: Any, function: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
        ctx.leaves = [x if x.is_leaf else x.detach().requires_grad_() for x in inputs]
        with torch.enable_grad():
            ctx.output = function(*ctx.leaves)
        return ctx.output.detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        needed = [leaf for leaf in ctx.leaves if leaf.requires_grad]
        grads = iter(torch.autograd.grad(ctx.output, needed, grad, True, allow_unused=True))
        return None, *(next(grads) if leaf.requires_grad else None for leaf in ctx.leaves)
