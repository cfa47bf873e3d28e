"""The option ``loss``: one of torch's losses, a function, or a name."""

import copy
import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn
from torch.nn import functional

from lightning_gnn._support import objects
from lightning_gnn.errors import InputError, suggest, warn

Loss: TypeAlias = str | dict[str, Any] | nn.Module | Callable[..., Tensor]

_NAMED = {
    name.removesuffix("Loss").lower(): getattr(nn, name)
    for name in dir(nn)
    if name.endswith("Loss")
}
_NAMED |= {"mae": nn.L1Loss, "bce": nn.BCEWithLogitsLoss}
# A logit at which a label of 0 has no loss.
_CERTAINLY_NOT = -30.0
_USUAL = ("cross_entropy", "bce", "mse", "mae", "huber", "smooth_l1", "poisson_nll", "soft_margin")


def resolved(loss: Loss, also: Sequence[str] = ()) -> Callable[..., Tensor]:
    """The loss as something to call. ``also`` are the task's own names, for the message."""
    if isinstance(loss, str) and "." not in loss:
        key = loss.replace("_", "").lower().removesuffix("loss")
        if key not in _NAMED:
            raise InputError(
                f"loss={loss!r} is not known.{suggest(loss, [*also, *_USUAL])} Use one of "
                f"{', '.join(also or _USUAL[:5])}, the name of another loss of torch.nn, or the "
                "path of a class or function."
            )
        return _NAMED[key]()
    if isinstance(loss, str | Mapping):
        stored = objects.description(loss)
        loss = objects.find(stored["class_path"])
        if isinstance(loss, type) or stored["init_args"]:
            return objects.make(loss, stored["init_args"])
    if isinstance(loss, type) or not callable(loss):
        raise InputError(f"loss={loss!r} cannot work. Give an instance, a function or a name.")
    return loss


class Criterion(nn.Module):
    """Calls a user's loss, whether that returns one number or one for each item or entry."""

    def __init__(self, loss: Loss) -> None:
        super().__init__()
        function = resolved(loss)
        # Each model has its own copy of any weights.
        self.function = copy.deepcopy(function) if isinstance(function, nn.Module) else function
        self.name = objects.name_of(function)
        self.takes_one_logit = False
        self.takes_vectors = False
        self._kind = ""
        self._has_warned = False

    def adapt_to_two_classes(self) -> None:
        """A loss that cannot take a logit for each class gets the log-odds, and float labels."""
        try:
            with torch.no_grad(), torch.random.fork_rng(devices=[]):
                self._call(torch.zeros(3, 2), torch.tensor([0, 1, 1]))
        except (RuntimeError, ValueError, IndexError):
            self.takes_one_logit = True

    def adapt_to_one_target(self) -> None:
        """A loss that squeezes a column would compare all pairs, and so ignore their order."""
        y = torch.tensor([[1.0], [2.0], [5.0]])

        def ignores_order() -> bool:
            with torch.no_grad(), warnings.catch_warnings(action="ignore"):
                try:
                    return torch.allclose(self(y, y).mean(), self(y, y.flip(0)).mean())
                except (InputError, RuntimeError, IndexError):
                    return True

        if ignores_order():
            self.takes_vectors = True
            if ignores_order():
                self.takes_vectors = False
                warn(
                    f"The loss {self.name} stays the same if the labels are shuffled. It gets two "
                    "tensors of the shape [items, 1]: check that it does not broadcast them."
                )

    def forward(
        self, output: Tensor, y: Tensor, known: Tensor | None = None, separately: bool = False
    ) -> Tensor:
        """``[items]`` losses, which are all the same if the loss returns one number.

        Args:
            output: ``[items, ...]`` logits or predictions.
            y: The labels, with any value where they are missing.
            known: If ``y`` is ``[items, labels]``, the mask of the labels that are there.
            separately: Whether the caller weights the items, and so needs each one's own loss.
        """
        if self.takes_one_logit:
            output, y = output.diff()[:, 0], y.to(output.dtype)
        if self.takes_vectors:
            output, y, known = output[:, 0], y[:, 0], None
        has_gaps = known is not None and not bool(known.all())
        values = self._call(output, y, unreduced=has_gaps or separately)
        if has_gaps and known is not None:
            if values.shape == known.shape:
                return values.where(known, 0).sum(1) / known.sum(1).clamp(min=1)
            # The missing entries are predicted perfectly, and left out of the mean.
            perfect = y if self._kind == "regression" else _CERTAINLY_NOT
            values = self._call(output.where(known, perfect), y).mean() / known.float().mean()
        if values.dim() and len(values) == len(output):
            if values.shape == (len(output),) * 2 and output.shape != values.shape:
                raise InputError(
                    f"The loss {self.name} compares every item with every other, by broadcasting. "
                    f"It gets the shapes {list(output.shape)} and {list(y.shape)}."
                )
            return values.reshape(len(output), -1).mean(1)
        if separately and not self._has_warned:
            self._has_warned = True
            warn(
                f"The loss {self.name} returns one number, so the sampler cannot weight its items, "
                "and training is biased. Return a loss for each item."
            )
        return values.mean().expand(len(output))

    def _call(self, output: Tensor, y: Tensor, *more: Tensor, unreduced: bool = False) -> Tensor:
        function: Any = self.function
        if isinstance(function, nn.NLLLoss) or function is functional.nll_loss:
            output = output.log_softmax(1)
        elif isinstance(function, nn.BCELoss) or function is functional.binary_cross_entropy:
            output = output.sigmoid()
        elif isinstance(function, nn.SoftMarginLoss) or function is functional.soft_margin_loss:
            y = 2 * y - 1
        options = {}
        if unreduced and getattr(function, "reduction", None) == "mean":
            function = copy.copy(function)  # which shares its weights
            function.reduction = "none"
        elif unreduced and inspect.isfunction(function):
            takes_reduction = "reduction" in inspect.signature(function).parameters
            options = {"reduction": "none"} if takes_reduction else {}
        values = function(output, y, *more, **options)
        if not isinstance(values, Tensor):
            raise InputError(f"The loss {self.name} returns {type(values).__name__}, not a tensor.")
        return values

    def check(self, output: Tensor, y: Tensor, kind: str) -> None:
        """Refuse, before training, a loss that does not take this kind of label."""
        self._kind = kind
        try:
            with torch.no_grad(), torch.random.fork_rng(devices=[]):
                self(output, y)
        except (RuntimeError, ValueError, IndexError, TypeError) as error:
            raise InputError(
                f"The loss {self.name} does not suit {kind} labels: {error}. It is called with an "
                f"output of shape {list(output.shape)}, and {y.dtype} labels of shape "
                f"{list(y.shape)}, for {len(y)} items."
            ) from error

    def of_pairs(self, positive: Tensor, negatives: Tensor, valid: Tensor) -> Tensor:
        """``[links, sides]`` losses, from the logits of each link and its ``valid`` negatives."""

        def mean_over_negatives(values: Tensor) -> Tensor:
            return values.where(valid, 0).sum(-1) / valid.sum(-1).clamp(min=1)

        if isinstance(self.function, nn.MarginRankingLoss):
            pairs = positive.expand_as(negatives).flatten(), negatives.flatten()
            values = self._call(*pairs, torch.ones_like(pairs[0]), unreduced=True)
            return mean_over_negatives(values.view_as(negatives))
        logits = torch.cat([positive, negatives], -1)
        labels = torch.cat([torch.ones_like(positive), torch.zeros_like(negatives)], -1)
        values = self._call(logits.flatten(), labels.flatten(), unreduced=True)
        if values.numel() == logits.numel():  # a link weighs as much as all its negatives
            values = values.view_as(logits)
            return (values[..., 0] + mean_over_negatives(values[..., 1:])) / 2
        exists = torch.cat([torch.ones_like(positive, dtype=torch.bool), valid], -1)
        return self._call(logits[exists], labels[exists]).mean().expand(positive.shape[:-1])
