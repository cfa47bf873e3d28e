"""What GRAND does with its equation: integrate it, choose its steps, and choose its time."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from lightning_gnn.encoders.base import Encoder
from lightning_gnn.encoders.compiled import evaluating
from lightning_gnn.errors import check_range
from lightning_gnn.graph import Batch
from lightning_gnn.solvers import AdaptiveExponential, Diffusion, Solver
from lightning_gnn.solvers.integrate import integrate, trajectory

# The times that select_time tries, as multiples of the training time.
TIME_FACTORS = [i / 8 for i in range(1, 25)]
# The steps are estimated in the training steps 1, 2, 4 and so on, and then once in so many.
ESTIMATE_EVERY = 16


class ContinuousEncoder(Encoder):
    """An encoder whose state follows an equation in time."""

    time: float
    solver: Solver
    gradient: str
    select_time: bool
    time_factor: Tensor
    solver_steps: Tensor
    training_steps: Tensor

    @abstractmethod
    def initial(self, batch: Batch) -> Tensor:
        """The state at time 0."""

    @abstractmethod
    def output(self, batch: Batch, state: Tensor) -> Tensor:
        """The seeds' embeddings, from the state of all nodes."""

    @abstractmethod
    def _system(self, batch: Batch, x: Tensor, time: float) -> tuple[Diffusion, Tensor]:
        """The equation with all its terms, and the state from which a solver starts."""

    def _register_choices(self) -> None:
        if self.select_time:
            self.register_buffer("time_factor", torch.ones(()))
        if isinstance(self.solver, AdaptiveExponential):
            self.register_buffer("solver_steps", torch.zeros(()))  # a float survives averaging
            self.register_buffer("training_steps", torch.zeros((), dtype=torch.long))

    @torch.no_grad()
    def _update_steps(self, batch: Batch) -> None:
        if not isinstance(self.solver, AdaptiveExponential) or "solver_steps" not in self._buffers:
            return
        count = int(self.training_steps.add_(1))
        if count.bit_count() > 1 and count % ESTIMATE_EVERY:
            return
        with evaluating(self):
            x = self.initial(batch)
            with torch.autocast(x.device.type, enabled=False):
                equation, start = self._system(batch, x, self.time)
                guess = max(1, round(float(self.solver_steps)))
                self.solver_steps.fill_(
                    self.solver.count_steps(equation, start, 0, self.time, guess)
                )

    def _stepping(self, equation: Diffusion, start: Tensor) -> Solver:
        """The solver, with the steps of training if it chooses their number."""
        if not isinstance(self.solver, AdaptiveExponential):
            return self.solver
        steps = round(float(getattr(self, "solver_steps", 0)))
        return self.solver.with_steps(
            steps or self.solver.count_steps(equation, start, 0, self.time)
        )

    @property
    def evaluation_time(self) -> float:
        """``time``, or what ``select_time`` chose."""
        return self.time * float(self.time_factor) if self.select_time else self.time

    def diffuse(self, batch: Batch, time: float | None = None) -> Tensor:
        """``[nodes, hidden + augment]`` the state of every node at ``time``, by default the end."""
        self.check_batch(batch)
        if time is None:
            time = self.time if self.training else self.evaluation_time
        check_range("time", time, ends="[)")
        if self.training and torch.is_grad_enabled():
            self._update_steps(batch)
        x = self.initial(batch)
        if time == 0:
            return x
        with torch.autocast(x.device.type, enabled=False):
            equation, start = self._system(batch, x, time)
            solver = self._stepping(equation, start)
            end = integrate(solver, equation, start, self.gradient, trained_time=self.time)
        return end if equation.order == 1 else end[:, : x.shape[1]]

    def alternatives(self, batch: Batch) -> Iterator[tuple[Any, Tensor]]:
        """With ``select_time``, each multiple of ``time`` with its embeddings."""
        if not self.select_time:
            return
        if self._overrides("encode", "forward", "diffuse"):
            chosen = float(self.time_factor)
            for factor in TIME_FACTORS:
                self.adopt(factor)
                yield factor, self(batch)
            self.adopt(chosen)
            return
        states = self._trajectory(batch, [self.time * factor for factor in TIME_FACTORS])
        for factor, state in zip(TIME_FACTORS, states, strict=True):
            yield factor, self.output(batch, state)

    def states(self, batch: Batch) -> Iterator[tuple[str, Tensor]]:
        """Yield the state at time 0 and after each quarter of the evaluation time."""
        yield "time_0", self.initial(batch)
        times = [self.evaluation_time * share for share in (0.25, 0.5, 0.75, 1)]
        for time, state in zip(times, self._trajectory(batch, times), strict=True):
            yield f"time_{time:.3g}", state

    def _trajectory(self, batch: Batch, times: list[float]) -> Iterator[Tensor]:
        if self._overrides("diffuse"):
            return (self.diffuse(batch, time) for time in times)
        x = self.initial(batch)
        equation, start = self._system(batch, x, times[-1])
        equation.budget.limit *= len(times)  # each stop adds work; evaluation has its own budget
        states = trajectory(
            self._stepping(equation, start), equation, start, times, trained_time=self.time
        )
        return (state[:, : x.shape[1]] for state in states)

    def _overrides(self, *methods: str) -> bool:
        """Whether a subclass has changed one of these, which a shortcut would pass by."""
        modules = (getattr(type(self), name).__module__ for name in methods)
        return not all(module.startswith("lightning_gnn.") for module in modules)

    def adopt(self, setting: Any) -> None:
        """With ``select_time``, run inference until this multiple of ``time``."""
        if self.select_time:
            self.time_factor.fill_(setting or 1)

    def protocol(self) -> dict[str, Any]:
        """With ``select_time``, the chosen time."""
        return {"selected_time": self.evaluation_time} if self.select_time else {}
