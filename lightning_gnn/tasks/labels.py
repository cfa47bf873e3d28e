"""Read labels: their kind, which are missing, and what training says about them."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from lightning_gnn.errors import InputError, warn

KINDS = ("multiclass", "binary", "multilabel", "regression")
MAX_CLASSES = 100_000


@dataclass(frozen=True, eq=False)
class Labels:
    """Labels in one form for each kind.

    Attributes:
        kind: One of ``KINDS``.
        values: ``[items]`` classes with -1 for missing; ``[items, labels]`` of 0, 1 and -1; or
            ``[items, targets]`` with NaN for missing.
        width: The number of classes, labels or targets.
        names: The user's for these, if there are any.
    """

    kind: str
    values: Tensor
    width: int
    names: tuple[str, ...] = ()

    @staticmethod
    def named(y: Tensor, kind: str | None, names: tuple[str, ...]) -> "Labels":
        """As :meth:`read`, for labels whose classes or columns may have names."""
        if not names:
            return Labels.read(y, kind)
        if y.dim() > 1:
            own = "regression" if y.is_floating_point() else "multilabel"
            y = y if kind in (None, own) else y.double().where(y >= 0, torch.nan)
            return replace(Labels.read(y, kind or own), names=names)
        if kind == "regression":
            try:
                numbers = [*map(float, names), torch.nan]
            except ValueError as error:
                raise InputError(f"kind='regression' needs numbers as labels: {error}.") from error
            return Labels.read(torch.tensor(numbers, dtype=torch.float64)[y], kind)
        if kind == "multilabel":
            y = torch.eye(len(names))[y].where(y[:, None] >= 0, -1)
        found = Labels.read(y, kind or ("binary" if len(names) <= 2 else "multiclass"))
        return replace(found, width=max(found.width, len(names)), names=names)

    @staticmethod
    def read(y: Tensor, kind: str | None, name: str = "y") -> "Labels":
        """Check ``y``, and infer its kind if none is given."""
        if y.dim() > 2 or y.is_complex():
            raise InputError(f"{name} has shape {list(y.shape)}. Give [items] or [items, labels].")
        floats, y = y.is_floating_point(), y.to_dense().double().reshape(len(y), -1)
        _refuse(name, y, y.isinf(), "Mark a missing label with NaN.")
        kind = kind or _infer(y, floats, name)
        if kind == "regression":
            return Labels(kind, y, y.shape[1])

        y = y.nan_to_num(-1)
        bad = (y != y.round()) | (y < -1)
        _refuse(
            name, y, bad, "Classes count from 0, with -1 for missing; or use kind='regression'."
        )
        if kind != "multiclass":
            _refuse(name, y, y > 1, f"For kind={kind!r} use 0 and 1, with -1 for missing.")
        if kind == "multilabel":
            return Labels(kind, y.float(), y.shape[1])
        if y.shape[1] != 1:
            raise InputError(
                f"{name} has {y.shape[1]} columns, but kind={kind!r} needs one class an item. "
                "For one-hot rows use y.argmax(1)."
            )
        _refuse(name, y, y >= MAX_CLASSES, "Number the classes from 0, or use kind='regression'.")
        return Labels(kind, y[:, 0].long(), max(2, int(y.max()) + 1))

    @property
    def known(self) -> Tensor:
        """``[items]`` whether an item has any label."""
        if self.kind == "regression":
            return ~self.values.isnan().all(1)
        return (self.values >= 0).view(len(self.values), -1).any(1)

    @property
    def classes(self) -> Tensor | None:
        """``[items]`` if each item has one class."""
        return self.values if self.values.dim() == 1 else None

    def describe(self, train: Tensor, class_weights: str | list[float] | None) -> dict[str, Any]:
        """What an objective is built from. Beyond kind and width it uses training labels only."""
        targets: dict[str, Any] = {"kind": self.kind, "width": self.width}
        targets |= {"classes": list(self.names)} if self.names else {}
        y = self.values[train]
        if self.kind == "regression":
            if class_weights is not None:
                raise InputError("The labels are numbers, not classes. Leave class_weights out.")
            mean = y.nanmean(0).nan_to_num(0)
            scale = (y - mean).square().nanmean(0).sqrt().nan_to_num(0)
            return targets | {"mean": mean.tolist(), "scale": scale.where(scale > 0, 1).tolist()}
        if len(self.values[self.values >= 0].unique()) < 2:
            raise InputError(
                "All known labels have the same value, so there is nothing to learn. -1 marks "
                "a missing label: if the classes are -1 and 1, map them to 0 and 1."
            )
        if self.kind == "multilabel":
            targets["log_odds"] = (((y == 1).sum(0) + 1) / ((y == 0).sum(0) + 1)).log().tolist()
        if class_weights is None:
            return targets
        return targets | {"class_weights": self._weights(y, class_weights).tolist()}

    def _weights(self, y: Tensor, given: str | list[float]) -> Tensor:
        if not isinstance(given, str) and len(given) != self.width:
            raise InputError(
                f"class_weights has {len(given)} numbers, but there are {self.width} classes. "
                "Give one for each, or 'balanced'."
            )
        if self.kind == "multilabel":  # the weight of each label's positives
            balanced = (y == 0).sum(0).clamp(min=1) / (y == 1).sum(0).clamp(min=1)
            return balanced if isinstance(given, str) else torch.tensor(given)
        counts = torch.bincount(y, minlength=self.width).double()
        weights = (
            1 / counts.clamp(min=1) if isinstance(given, str) else torch.tensor(given).double()
        )
        # A mean of 1 over training makes the plain mean of any batch's losses unbiased.
        return weights / weights[y].mean()


def _infer(y: Tensor, floats: bool, name: str) -> str:
    present = y[~y.isnan()]
    whole = bool((present == present.round()).all())
    flags = whole and bool((present.abs() <= 1).all())
    if y.shape[1] > 1:
        if flags and bool(((y == 1).sum(1) == 1).all()):
            warn(
                f"Every row of {name} has exactly one 1, and is read as multi-label. For one "
                "class an item use y.argmax(1); kind='multilabel' silences this."
            )
        return "multilabel" if flags else "regression"
    if flags:
        return "binary"
    if floats and whole and len(present.unique()) <= 50:
        warn(
            f"{name} holds a few whole numbers as floats, and is read as regression. If they are "
            "classes, set kind='multiclass'; kind='regression' silences this."
        )
    return "regression" if floats else "multiclass"


def _refuse(name: str, y: Tensor, bad: Tensor, remedy: str) -> None:
    if bad.any():
        row, column = bad.nonzero()[0].tolist()
        raise InputError(f"{name} is {float(y[row, column]):g} in row {row}. {remedy}")
