"""What a column of labels means: classes or quantities, missing labels, the positive class."""

import re

import numpy as np
import pyarrow as pa
from numpy import ndarray as Array

from lightning_gnn._tabular.cells import Cells
from lightning_gnn._tabular.dialect import NUMBER
from lightning_gnn._tabular.headers import normalize
from lightning_gnn.datasets.tables.reader import Reader
from lightning_gnn.errors import InputError

# Integers with more distinct values than this are regression targets, unless kinds says otherwise.
MAX_NUMBERED_CLASSES = 200
# Of two classes, one with less than this share is the positive one, if there are enough labels.
RARE_SHARE = 1 / 3
ENOUGH_LABELS = 20

# The last word of a column's name, where it says which of the two its numbers are.
_NAMES_OF_CLASSES = re.compile(
    r"(class|category|cluster|community|group|topic|type)(id|label|code)?$"
)
_NAMES_OF_QUANTITIES = re.compile(r"(count|sales|size|amount|total|price|quantity|^age)$")
_NO_LABEL = re.compile(
    r"|\?+|\\n|#?n/?a|<na>|nan|nat|null|none|nil|unk|unknown|un(label+ed|defined|assigned|specified)"
    r"|un(determined|classified|rated)|notrated"
    r"|missing|nolabel|not(labell?ed|available|known|set)|\(?blank\)?|tbd|pending"
)
_SENTINEL = re.compile(r"-9+|9{3,}")
# Of a pair of these, the names say that the second is the positive class.
_SIGNED = [("0", "1"), ("-1", "1"), ("no", "yes"), ("n", "y"), ("false", "true"), ("f", "t")]
_SIGNED += [("negative", "positive"), ("neg", "pos")]


def is_named_for_classes(cells: Cells) -> bool:
    """Whether the column's name says that its numbers are no quantities."""
    return bool(_NAMES_OF_CLASSES.search(cells.table.headers[cells.index].normalized))


def regression_targets(
    reader: Reader, cells: Cells, kind: str | None, listed: bool
) -> Array | None:
    """The labels as numbers, or None if they are classes, which ``listed`` makes likely."""
    if kind is not None:
        return cells.parse("number") if kind in ("number", "date") else None
    values = cells.distinct(null_words=True)[0].to_pylist()
    if len(list(filter(NUMBER.fullmatch, values))) <= 0.8 * len(values):
        return None
    numbers = cells.parse("number")
    trained_kind = reader.memory.training.get("label kind")
    if trained_kind:
        are_quantities = trained_kind == "numbers"
    else:
        are_quantities = len(values) > MAX_NUMBERED_CLASSES or (numbers % 1 > 0).any()
        count = int((~np.isnan(numbers)).sum())
        if not (are_quantities or listed or is_named_for_classes(cells)):
            is_named = _NAMES_OF_QUANTITIES.search(cells.table.headers[cells.index].normalized)
            are_many = len(values) > (10 if is_named else max(20, count / 5))
            are_quantities = are_many and reader.rules > 1
            if are_quantities:
                evidence = f"{len(values):,} whole numbers in {count:,} rows"
                reader.decide("labels", f"  the labels are quantities, not classes: {evidence}")
    if are_quantities:
        return numbers
    cells.refuse(
        np.isnan(numbers) & cells.text().is_valid().to_numpy(),
        "among numbered classes. List it in na if it means no label, or set kinds to category.",
    )
    return None


def doubt_sentinel(reader: Reader, cells: Cells, targets: Array) -> None:
    """Record a doubt if a number such as -999 stands apart from all other regression targets."""
    values, counts = np.unique(targets[~np.isnan(targets)], return_counts=True)
    if len(values) < 5:
        return
    for end, rest in ((0, values[1:]), (-1, values[:-1])):
        value, count = values[end], counts[end]
        stands_apart = np.abs(rest - value).min() > np.ptp(rest) and _SENTINEL.fullmatch(
            f"{value:.15g}"
        )
        if stands_apart or (value == -1 and count > 2 and rest.min() >= 0):
            reader.doubt(
                "labels",
                f"{value:.15g} in {cells.table.title(cells.index)} is read as a target in "
                f"{count:,} row(s), far from the others.",
                "If it marks a missing label, list it in na; else set kinds to number.",
            )


def order_classes(
    reader: Reader, values: pa.Array, classes: list[str] | None, codes: Array | None = None
) -> tuple[tuple[str, ...], Array]:
    """The classes in the user's order or else ours, and the class index of each value.

    ``codes`` is each row's position among ``values``, if rows have one class each.
    """
    texts = values.to_pylist()
    names = list(dict.fromkeys(texts))
    if classes is None:
        are_numbers = all(NUMBER.fullmatch(name) and "," not in name for name in names)
        classes = sorted(names, key=float if are_numbers else None)
        _doubt_classes(reader, classes, are_numbers)
        if len(classes) == 2 and codes is not None:
            is_second = np.array([text == classes[1] for text in texts])[codes[codes >= 0]]
            classes = _with_positive_last(reader, classes, is_second)
    elif unknown := set(names) - set(classes):
        raise InputError(f"The label {min(unknown)!r} is not in classes. Add it there.")
    index_of = {name: index for index, name in enumerate(classes)}
    return tuple(classes), np.array([index_of[text] for text in texts], np.int64)


def _doubt_classes(reader: Reader, names: list[str], are_numbers: bool) -> None:
    def is_marker(name: str) -> bool:
        if name == "-1":
            return "0" in names or len(names) > 2
        if _SENTINEL.fullmatch(name):
            return not are_numbers or str(int(name) - (1 if int(name) > 0 else -1)) not in names
        # Among other codes of two capitals, NA is Namibia or North America.
        peers = [other for other in names if len(other) == len(name) and other.isupper()]
        is_a_code = name.isalpha() and name.isupper() and len(name) < 4 and len(peers) > 2
        return bool(_NO_LABEL.fullmatch(normalize(name))) and not is_a_code

    settled = reader.memory.training.get("label kind") or (reader.trained and reader.rules == 1)
    for name in () if settled else filter(is_marker, names):
        shown = name if NUMBER.fullmatch(name) else repr(name)
        remedy = "If it marks a missing label, list it in na; else in classes."
        reader.doubt("labels", f"{shown} is read as a class.", remedy)
    if len(set(map(str.casefold, names))) < len(names):
        text = "Some classes differ only in letter case."
        reader.doubt("labels", text, "Correct them, or list all in classes.")


def _with_positive_last(reader: Reader, classes: list[str], is_second: Array) -> list[str]:
    """F1, precision, recall and AP are those of the last class, which should be the sought one."""
    if trained := reader.memory.training.get("positive class"):
        return classes[::-1] if classes[0] == trained else classes
    share = is_second.mean()
    words = tuple(map(str.casefold, classes))
    is_known = len(is_second) >= ENOUGH_LABELS
    remedy = "Set classes, with the positive one last."
    if words in _SIGNED:
        if is_known and share > 0.8 and not reader.trained:
            text = f"F1 and AP are those of {classes[1]!r}, which has {share:.0%} of the labels."
            reader.doubt("labels", text, remedy)
    elif words[::-1] in _SIGNED or (is_known and 1 - share < RARE_SHARE):
        evidence = f"{classes[0]!r} has {1 - share:.0%} of the labels, and should be the positive."
        if reader.applies_new_rule("labels", evidence, remedy):
            classes = classes[::-1]
            reader.decide("labels", f"  {classes[1]} has {1 - share:.1%} of the labels")
    reader.memory.decided["positive class"] = classes[1]
    return classes
