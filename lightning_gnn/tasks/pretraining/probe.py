"""A linear model on frozen vectors, which tells how much they know of the labels."""

from typing import Any

import torch
from torch import Tensor

from lightning_gnn.tasks.base import Rows
from lightning_gnn.tasks.supervised import OBJECTIVES, Supervised

# The weight decays that validation chooses among, for vectors with a mean length of 1.
DECAYS = (3e-2, 1e-2, 3e-3, 1e-3, 1e-4)
ITERATIONS = 40


def probe(rows: Rows, targets: dict[str, Any]) -> tuple[dict[str, float], Rows]:
    """Fit on the rows whose ``part`` is 0, choose on part 1, and score the last part.

    Returns the metrics and the outcomes.
    """
    # Lightning evaluates in inference mode, and making a layer would move the global generator.
    with torch.inference_mode(False), torch.enable_grad(), torch.random.fork_rng(devices=[]):
        vectors, y, part = (rows[name].clone() for name in ("output", "y", "part"))
        vectors = scaled(vectors.float(), part == 0)
        head, found = OBJECTIVES[targets["kind"]](vectors.shape[1], targets), []
        torch.nn.init.zeros_(head.head.weight)
        torch.nn.init.zeros_(head.head.bias)
        for decay in DECAYS:
            _fit(head, vectors[part == 0], y[part == 0], decay)
            with torch.no_grad():
                output = head.head(vectors)
            val, last = ({"output": output[part == i], "y": y[part == i]} for i in (1, part.max()))
            head.calibrate(val)
            scores = [
                head.metrics(each) | {"loss": float(head.loss(**each).mean())}
                for each in (val, last)
            ]
            name = next(name for name in (*head.monitors, "loss") if name in scores[0])
            outcomes = head.outcomes(last) | {"item": (part == part.max()).nonzero()[:, 0]}
            sign = -1 if name in head.minimized else 1
            found.append((sign * scores[0][name], scores[1], outcomes))
    return max(found, key=lambda each: each[0])[1:]


def scaled(vectors: Tensor, fitted: Tensor) -> Tensor:
    """With a mean of 0 and a mean square length of 1 over the rows that are fitted on."""
    vectors = vectors - vectors[fitted].mean(0)
    return vectors / vectors[fitted].square().sum(1).mean().sqrt().clamp(min=1e-12)


def _fit(head: Supervised, vectors: Tensor, y: Tensor, decay: float) -> None:
    optimizer = torch.optim.LBFGS(
        head.parameters(), max_iter=ITERATIONS, history_size=10, line_search_fn="strong_wolfe"
    )

    def loss() -> Tensor:
        optimizer.zero_grad()
        value = (
            head.loss(head.head(vectors), y).mean() + decay / 2 * head.head.weight.square().sum()
        )
        value.backward()
        return value.detach()

    optimizer.step(loss)
