"""Read the tensor ``y``: which kind of labels it holds, which are missing, and their statistics."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from lightning_gnn.errors import InputError, warn
from lightning_gnn.graph.columns import is_constant

KINDS = ("multiclass", "binary", "multilabel", "regression")
MAX_CLASSES = 100_000
# Up to so many whole numbers, such as ratings, serve as classes even if they are quantities.
FEW_CLASSES = 10


@dataclass(frozen=True, eq=False)
class Labels:
    """Checked labels, in one form for each kind.

    Attributes:
        kind: One of ``KINDS``.
        values: ``[items]`` classes with -1 for missing; ``[items, labels]`` of 0, 1 and -1; or
            ``[items, targets]`` with NaN for missing.
        width: The number of classes, labels or targets.
        names: The user's names for these, if there are any.
    """

    kind: str
    values: Tensor
    width: int
    names: tuple[str, ...] = ()

    @property
    def known(self) -> Tensor:
        """``[items]`` whether an item has any label."""
        if self.kind == "regression":
            return ~self.values.isnan().all(1)
        return (self.values >= 0).view(len(self.values), -1).any(1)

    @property
    def has_classes(self) -> bool:
        """Whether each item has one class, so that a split can be stratified."""
        return self.values.dim() == 1

    def classes_of(self, items: Tensor) -> Tensor | None:
        """The class of each of these items, or None if items do not have one class each."""
        return self.values[items] if self.has_classes else None

    def describe(self, train: Tensor, class_weights: str | list[float] | None) -> dict[str, Any]:
        """Make ``Split.targets``. Its statistics come from the items ``train`` only."""
        targets: dict[str, Any] = {"kind": self.kind, "width": self.width}
        if self.names:
            targets["classes"] = list(self.names)
        y = self.values[train]
        if self.kind == "regression":
            if class_weights is not None:
                raise InputError("The labels are numbers, not classes. Leave class_weights out.")
            mean = y.nanmean(0).nan_to_num(0)
            scale = (y - mean).square().nanmean(0).sqrt().nan_to_num(0)
            varies = torch.tensor([not is_constant(c[~c.isnan()].numpy()) for c in y.t()])
            if self.width > 1:  # the plain RMSE would follow the target with the largest unit
                targets["monitor"] = "nrmse"
            return targets | {"mean": mean.tolist(), "scale": scale.where(varies, 1).tolist()}
        if len(self.values[self.values >= 0].unique()) < 2:
            raise InputError(
                "All known labels have the same value, so there is nothing to learn. -1 marks "
                "a missing label: if the classes are -1 and 1, map them to 0 and 1."
            )
        if self.kind == "multilabel":
            targets["log_odds"] = (((y == 1).sum(0) + 1) / ((y == 0).sum(0) + 1)).log().tolist()
        if class_weights is not None:
            targets["class_weights"] = self._loss_weights(y, class_weights).tolist()
        return targets

    def _loss_weights(self, y: Tensor, class_weights: str | list[float]) -> Tensor:
        """The weight of each class, or for multi-label data that of each label's positives."""
        if not isinstance(class_weights, str):
            if len(class_weights) != self.width:
                raise InputError(
                    f"class_weights has {len(class_weights)} numbers, but there are {self.width} "
                    "classes. Give one for each, or 'balanced'."
                )
            weights = torch.tensor(class_weights).double()
        elif self.kind == "multilabel":
            weights = (y == 0).sum(0).clamp(min=1) / (y == 1).sum(0).clamp(min=1)
        else:
            weights = 1 / y.bincount(minlength=self.width).double().clamp(min=1)
        # A mean of 1 over the training items makes a mini-batch's plain mean loss unbiased.
        return weights if self.kind == "multilabel" else weights / weights[y].mean()


def read_labels(y: Tensor, kind: str | None, names: tuple[str, ...]) -> Labels:
    """Check ``y``, and convert it to labels of a kind, which is inferred if it is None.

    ``names`` are those of ``y``'s classes or columns, where the dataset has some.
    """
    if not names:
        return _checked(y, kind)
    if y.dim() > 1:
        stored_kind = "regression" if y.is_floating_point() else "multilabel"
        if kind not in (None, stored_kind):
            y = y.double().where(y >= 0, torch.nan)
        return replace(_checked(y, kind or stored_kind), names=names)
    if kind == "regression":  # the names are the values, and the missing class -1 picks NaN
        try:
            numbers = [*map(float, names), torch.nan]
        except ValueError as error:
            raise InputError(f"kind='regression' needs numbers as labels: {error}.") from error
        return _checked(torch.tensor(numbers, dtype=torch.float64)[y], kind)
    if kind == "multilabel":
        y = torch.eye(len(names))[y].where(y[:, None] >= 0, -1)
    labels = _checked(y, kind or ("binary" if len(names) <= 2 else "multiclass"))
    return replace(labels, width=max(labels.width, len(names)), names=names)


def warn_if_classes_are_quantities(labels: Labels) -> None:
    """Whole numbers are read as classes, which is wrong for counts, ages and prices."""
    if labels.kind != "multiclass":
        return
    codes, counts = labels.values[labels.known].unique(return_counts=True)
    try:
        values = torch.tensor(
            [float(labels.names[c]) for c in codes] if labels.names else codes.tolist()
        )
    except ValueError:
        return
    if len(values) <= FEW_CLASSES:
        return
    sizes = counts[values.argsort()].double()
    changes = sizes.diff().abs().sum()
    if len(values) > 2 * FEW_CLASSES and counts.sum() < 8 * len(values):
        evidence = "most of them have only a few items"
    elif values.max() - values.min() >= 1.5 * len(values):
        evidence = "their numbering has wide gaps"
    elif sizes.max() > 8 * sizes.min() and changes < 3 * (sizes.max() - sizes.min()):
        evidence = "their frequencies rise and fall with the number"
    elif labels.names and len(values) > 5 * FEW_CLASSES:
        evidence = "they are many"
    else:
        return
    warn(
        f"The labels are whole numbers from {values.min():g} to {values.max():g}, and are read as "
        f"{len(values):,} classes, but {evidence}. If they are quantities, set the task's "
        "kind='regression'; kind='multiclass' silences this."
    )


def _checked(y: Tensor, kind: str | None) -> Labels:
    if y.dim() > 2 or y.is_complex():
        raise InputError(f"y has shape {list(y.shape)}. Give [items] or [items, labels].")
    is_float = y.is_floating_point()
    y = y.to_dense().double().reshape(len(y), -1)
    _refuse(y, y.isinf(), "Mark a missing label with NaN.")
    kind = kind or _infer_kind(y, is_float)
    if kind == "regression":
        return Labels(kind, y, y.shape[1])

    y = y.nan_to_num(-1)
    no_class = (y != y.round()) | (y < -1)
    _refuse(y, no_class, "Classes count from 0, with -1 for missing; or use kind='regression'.")
    if kind != "multiclass":
        _refuse(y, y > 1, f"For kind={kind!r} use 0 and 1, with -1 for missing.")
    if kind == "multilabel":
        return Labels(kind, y.float(), y.shape[1])
    if y.shape[1] != 1:
        raise InputError(
            f"y has {y.shape[1]} columns, but kind={kind!r} needs one class an item. "
            "For one-hot rows use y.argmax(1)."
        )
    _refuse(y, y >= MAX_CLASSES, "Number the classes from 0, or use kind='regression'.")
    return Labels(kind, y[:, 0].long(), max(2, int(y.max()) + 1))


def _infer_kind(y: Tensor, is_float: bool) -> str:
    present = y[~y.isnan()]
    is_integral = (present == present.round()).all()
    is_binary = is_integral and (present.abs() <= 1).all()
    if y.shape[1] > 1:
        if is_binary and ((y == 1).sum(1) == 1).all():
            warn(
                "Every row of y has exactly one 1, and is read as multi-label. For one "
                "class an item use y.argmax(1); kind='multilabel' silences this."
            )
        return "multilabel" if is_binary else "regression"
    if is_binary:
        return "binary"
    if is_float and is_integral and len(present.unique()) <= 50:
        warn(
            "y holds a few whole numbers as floats, and is read as regression. If they are "
            "classes, set kind='multiclass'; kind='regression' silences this."
        )
    return "regression" if is_float else "multiclass"


def _refuse(y: Tensor, invalid: Tensor, remedy: str) -> None:
    """Raise an error that shows the first invalid entry, if there is one."""
    if invalid.any():
        row, column = invalid.nonzero()[0].tolist()
        raise InputError(f"y is {float(y[row, column]):g} in row {row}. {remedy}")
