"""Explicit and multistep methods with equal steps."""

from typing import Any, ClassVar

from torch import Tensor

from lightning_gnn.errors import InputError, check_count, check_range
from lightning_gnn.solvers.base import equal_steps
from lightning_gnn.solvers.equation import Diffusion
from lightning_gnn.solvers.general import RESTART, GeneralSolver


class FixedStepSolver(GeneralSolver):
    """A method of torchdiffeq that takes equal steps."""

    stable_reach: ClassVar[float] = 1.0
    """The largest ``tau * rate`` at which the method is stable on a bipartite graph."""

    def __init__(self, step: float = 1.0, allow_unstable: bool = False) -> None:
        """Set the step.

        Args:
            step: The longest step ``tau``. All steps are equal.
            allow_unstable: Take steps at which values can leave their range or diverge.
        """
        check_range("step", step)
        self.step = step
        self.allow_unstable = allow_unstable

    def grid(self, time: float) -> list[float]:
        """Equal steps no longer than ``step``."""
        return equal_steps(0.0, time, self.step)

    def restarts(self, time: float) -> list[float]:
        """The times at which the adjoint stores the state, all of them ends of steps."""
        stride = max(1, int(RESTART / self.step))
        return [*equal_steps(0.0, time, self.step)[:-1:stride], time]

    def check(self, rate: float, time: float) -> None:
        """Refuse steps at which the method is unstable, unless ``allow_unstable`` is set."""
        step = equal_steps(0.0, time, self.step)[1]
        if step * rate > self.stable_reach * (1 + 1e-6) and not self.allow_unstable:
            raise InputError(
                f"The solver {self.plugin_name()} takes steps of {step:.3g} at the rate "
                f"{rate:.3g}, and their product exceeds {self.stable_reach:g}: values can leave "
                "their range and grow without bound. Use a step of at most "
                f"{self.stable_reach:g}, which holds at any learned rate, the solver implicit, "
                "or allow_unstable=True."
            )

    def arguments(self, x: Tensor) -> dict[str, Any]:
        """Make torchdiffeq take equal steps."""

        def steps(function: Diffusion, state: Tensor, t: Tensor) -> Tensor:
            return t.new_tensor(equal_steps(float(t[0]), float(t[-1]), self.step))

        return {"options": {"grid_constructor": steps}}


class Euler(FixedStepSolver):
    """Forward Euler, of order 1.

        X' = X + tau dX/dt

    One step of length 1 at rate 1 is one attention layer.

    Example:
        >>> from lightning_gnn.encoders import GRAND
        >>> from lightning_gnn.solvers import Euler
        >>> encoder = GRAND(solver=Euler(step=0.5))
    """

    method = "euler"


class Midpoint(FixedStepSolver):
    """The explicit midpoint rule, of order 2, with two evaluations per step.

    Example:
        >>> from lightning_gnn.encoders import GRAND
        >>> from lightning_gnn.solvers import Midpoint
        >>> encoder = GRAND(solver=Midpoint(step=0.5))
    """

    method = "midpoint"


class Heun2(FixedStepSolver):
    """Heun's method of order 2, with two evaluations per step.

    Example:
        >>> from lightning_gnn.encoders import GRAND
        >>> from lightning_gnn.solvers import Heun2
        >>> encoder = GRAND(solver=Heun2(step=0.5))
    """

    method = "heun2"


class Heun3(FixedStepSolver):
    """Heun's method of order 3, with three evaluations per step.

    Example:
        >>> from lightning_gnn.encoders import GRAND
        >>> from lightning_gnn.solvers import Heun3
        >>> encoder = GRAND(solver=Heun3(step=0.5))
    """

    method = "heun3"
    stable_reach = 1.25


class RK4(FixedStepSolver):
    """Runge-Kutta of order 4 (the 3/8 rule), with four evaluations per step.

    Example:
        >>> from lightning_gnn.encoders import GRAND
        >>> from lightning_gnn.solvers import RK4
        >>> encoder = GRAND(solver=RK4(step=0.5))
    """

    method = "rk4"
    stable_reach = 1.39


class AdamsSolver(FixedStepSolver):
    """A multistep method, which starts with steps of RK4."""

    gradients = ("direct", "adjoint")  # a checkpoint would lose the earlier steps
    stable_reaches: ClassVar[tuple[float, ...]]
    """``stable_reach`` for each order from 3 to 11."""

    def __init__(self, step: float = 0.1, order: int = 4, allow_unstable: bool = False) -> None:
        """Set the step and the order.

        Args:
            step: The longest step ``tau``. All steps are equal.
            order: How many earlier slopes a step uses, from 3 to 11. Each further one about
                halves the stable step. torchdiffeq's own default is 11.
            allow_unstable: Take steps at which the solution can diverge.
        """
        super().__init__(step, allow_unstable)
        check_count("order", order, 3)
        check_range("order", order, 3, 11, "[]")
        self.order = order
        self.stable_reach = self.stable_reaches[order - 3]  # type: ignore[misc]

    def grid(self, time: float) -> list[float]:
        """One interval, because a restart would lose the earlier slopes."""
        return [0.0, time]

    def arguments(self, x: Tensor) -> dict[str, Any]:
        """Also the order, and the tolerances of the corrections."""
        options = super().arguments(x)["options"] | {"max_order": self.order + 1}
        return {"rtol": 1e-4, "atol": 1e-6, "options": options}


class ExplicitAdams(AdamsSolver):
    """Adams-Bashforth, with one evaluation per step. It is stable only for short steps.

    Example:
        >>> from lightning_gnn.encoders import GRAND
        >>> from lightning_gnn.solvers import ExplicitAdams
        >>> encoder = GRAND(solver=ExplicitAdams(step=0.1, order=4))
    """

    method = "explicit_adams"
    stable_reaches = (0.27, 0.15, 0.081, 0.043, 0.023, 0.012, 0.0063, 0.0032, 0.0016)


class ImplicitAdams(AdamsSolver):
    """Adams-Moulton, as a predictor with up to four corrections.

    Example:
        >>> from lightning_gnn.encoders import GRAND
        >>> from lightning_gnn.solvers import ImplicitAdams
        >>> encoder = GRAND(solver=ImplicitAdams(step=0.5, order=4))
    """

    method = "implicit_adams"
    stable_reaches = (0.76, 0.63, 0.52, 0.43, 0.24, 0.15, 0.094, 0.078, 0.071)  # measured
