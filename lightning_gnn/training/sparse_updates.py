"""Update only those rows of a large embedding table that a step has read."""

import math
from typing import Any

import lightning as L
import torch
from torch import Tensor
from torch.optim import Optimizer

from lightning_gnn.encoders.inputs import FilledInputs
from lightning_gnn.errors import warn
from lightning_gnn.training.ranks import Ranks

# A smaller table costs a step little, and keeps the optimizer's own rule.
MIN_ROWS = 100_000
TABLE = "encoder.filled.vectors"


def table_of(model: Any, trainer: L.Trainer) -> FilledInputs | None:
    """The model's embeddings, if a fit with this Trainer updates them row by row."""
    encoder, data = model.encoder, model._data
    if data is None or not encoder.transductive or encoder.spec.rules == 1:
        return None
    if (filled := encoder._modules.get("filled")) is None:  # a network with a table of its own
        return None
    if (
        len(filled.vectors) < MIN_ROWS
        or not filled.vectors.requires_grad
        or data.sampler.whole_graph
    ):
        return None
    options = {*(model.optimizer_args or ())}.union(*(model.parameter_groups or {}).values())
    obstacles = {
        "an optimizer other than adam or adamw": not model._uses_our_optimizer
        or model.optimizer.lower() not in ("adam", "adamw")
        or bool(options & {"amsgrad", "maximize", "fused", "capturable"}),
        "gradient_clip_val": trainer.gradient_clip_val,
        "a gradient scaler": getattr(trainer.precision_plugin, "scaler", None),
        "torch.compile": encoder._compiled,
    }
    for obstacle in filter(obstacles.get, obstacles):
        warn(
            f"With {obstacle}, each step updates the embeddings of all {len(filled.vectors):,} "
            "nodes. Without it, a step updates only those that it reads."
        )
        return None
    return filled


class RowUpdates:
    """Adam for the rows that were read, as ``torch.optim.SparseAdam`` has it, with weight decay.

    The table stays in the optimizer, which so holds its learning rate and its moments. It gets no
    gradient there, since neither DDP on GPUs nor Adam takes a sparse one.
    """

    def __init__(self, filled: FilledInputs, optimizer: Optimizer, ranks: Ranks) -> None:
        self.filled, self.ranks = filled, ranks
        if ranks.size > 1:  # DDP leaves the table alone
            torch.distributed.broadcast(filled.vectors.data, 0)
        filled.read_rows = []
        self._hook = optimizer.register_step_post_hook(self._step)

    def close(self) -> None:
        """Give the table ordinary gradients again."""
        self._hook.remove()
        self.filled.read_rows = None

    def _gradients(self) -> tuple[Tensor, Tensor]:
        """The distinct rows that any rank has read, and their gradients' mean over the ranks."""
        table, reads = self.filled.vectors, self.filled.read_rows or []
        reads, self.filled.read_rows = [read for read in reads if read[1].grad is not None], []
        if len(reads) == self.ranks.size == 1:
            return reads[0][0], reads[0][1].grad  # type: ignore[return-value]
        rows = torch.cat([table.new_empty(0, dtype=torch.long), *(rows for rows, _ in reads)])
        values = torch.cat([table.detach()[:0], *(read.grad for _, read in reads)])  # type: ignore[list-item,misc]
        if self.ranks.size > 1:
            parts = self.ranks.gather((rows.cpu(), values.cpu()))
            rows, values = (torch.cat(part).to(table.device) for part in zip(*parts, strict=True))
        rows, places = rows.unique(return_inverse=True)
        sums = values.new_zeros(len(rows), table.shape[1]).index_add_(0, places, values)
        return rows, sums / self.ranks.size

    @torch.no_grad()
    def _step(self, optimizer: Optimizer, *_: Any) -> None:
        table = self.filled.vectors
        (group,) = (g for g in optimizer.param_groups if any(p is table for p in g["params"]))
        rows, gradient = self._gradients()
        state = optimizer.state[table]
        if not state:
            moments = {name: torch.zeros_like(table) for name in ("exp_avg", "exp_avg_sq")}
            state.update(step=torch.zeros(()), **moments)
        state["step"] += 1
        (first_decay, second_decay), lr = group["betas"], float(group["lr"])
        stores = table, state["exp_avg"], state["exp_avg_sq"]
        values, mean, square = (store.index_select(0, rows) for store in stores)
        if isinstance(optimizer, torch.optim.AdamW) or group.get("decoupled_weight_decay"):
            values *= 1 - lr * group["weight_decay"]
        else:
            gradient = gradient.add(values, alpha=group["weight_decay"])
        mean.lerp_(gradient, 1 - first_decay)
        square.lerp_(gradient.square(), 1 - second_decay)
        count = int(state["step"])
        size = lr * math.sqrt(1 - second_decay**count) / (1 - first_decay**count)
        values.addcdiv_(mean, square.sqrt().add_(group["eps"]), value=-size)
        for store, updated in zip(stores, (values, mean, square), strict=True):
            store.index_copy_(0, rows, updated)
