"""The CSV file of molecules, and its labels."""

import csv
import gzip
import math
import re
import warnings
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from lightning_gnn import GraphWarning, InputError

_WORDS = {"": math.nan, "na": math.nan, "n/a": math.nan, "false": 0.0, "true": 1.0}
_NO_LABEL = {"?", "-", "unknown", "none", "null", "missing", "inconclusive"}
_AFFIRMATIVE = {"yes", "y", "positive", "pos"}
_ID = re.compile(r"(?i)^(.*[ _.-])?(.?id|idx|index|num|number|no|name|unnamed.*)$")


class Table:
    """All cells as text. An empty line is a row, so that the rows keep their places."""

    def __init__(self, path: Path) -> None:
        self.path = path
        opener: Any = gzip.open if path.suffix == ".gz" else open
        try:
            with opener(path, "rt", newline="", encoding="utf-8-sig") as file:
                rows = list(csv.reader(file, delimiter="\t" if ".tsv" in path.suffixes else ","))
        except (OSError, UnicodeError, csv.Error) as error:
            raise InputError(
                f"{path} cannot be read ({error}). Give a CSV file in UTF-8."
            ) from error
        while rows and not rows[-1]:
            rows.pop()
        if len(rows) < 2 or len(set(rows[0])) < len(rows[0]):
            raise InputError(
                f"{path} needs a header of distinct names, and a row for each molecule."
            )
        for number, row in enumerate(rows):
            if row and len(row) != len(rows[0]):
                raise InputError(
                    f"{path}, row {number}: {len(row)} cells, but the header has "
                    f"{len(rows[0])}. Correct it."
                )
        self.columns = {
            name.strip(): [row[i].strip() if row else "" for row in rows[1:]]
            for i, name in enumerate(rows[0])
        }

    def find(self, option: str, name: str) -> str:
        """The column of this name, in any letter case. ``option`` is for the message."""
        matches = [column for column in self.columns if column.casefold() == name.casefold()]
        if not matches:
            raise InputError(
                f"{self.path} has no column {name!r}, only {list(self.columns)}. Set {option}."
            )
        return name if name in matches else matches[0]

    def numbers(self, name: str) -> np.ndarray:
        """A column's numbers, with NaN for empty cells and NA, and infinity for other text."""

        def number(cell: str) -> float:
            try:
                return _WORDS[cell.casefold()] if cell.casefold() in _WORDS else float(cell)
            except ValueError:
                return math.inf

        return np.array([number(cell) for cell in self.columns[name]])

    def obvious_labels(self, taken: list[str | None]) -> list[str]:
        """The other columns of numbers or of a few words, if there is one or all are flags."""
        candidates, all_flags = [], True
        for name, cells in self.columns.items():
            if not name or name in taken or name.casefold() == "split" or _ID.match(name):
                continue
            numbers = self.numbers(name)
            is_text = np.isinf(numbers)
            if np.isfinite(numbers).sum() > is_text.sum() or 1 < len(set(cells)) <= len(cells) / 4:
                candidates.append(name)
                all_flags = all_flags and _are_flags(numbers) and not is_text.all()
        if len(candidates) > 1 and not all_flags:
            raise InputError(f"Each of {candidates} in {self.path} could be the label. Set label.")
        return candidates

    def stages(self, name: str) -> np.ndarray:
        """0, 1 or 2 for train, val or test, and -1 for an empty cell."""
        codes = {"": -1, "train": 0, "val": 1, "valid": 1, "validation": 1, "test": 2}
        for row, cell in enumerate(self.columns[name]):
            if cell.casefold() not in codes:
                raise InputError(f"{self.path}, row {row + 1}: {cell!r} is not train, val or test.")
        return np.array([codes[cell.casefold()] for cell in self.columns[name]])

    def labels(self, names: list[str], rare_last: bool) -> tuple[np.ndarray, tuple[str, ...]]:
        """``y``, and the names of its classes or columns. The last of two is the positive class."""
        y = np.stack([self.numbers(name) for name in names], 1)
        if len(names) == 1 and np.isinf(y).sum() > np.isfinite(y).sum():
            cells = self.columns[names[0]]
            classes = sorted(set(compress(cells, ~np.isnan(y[:, 0]))))
            if doubtful := _NO_LABEL.intersection(map(str.casefold, classes)):
                warnings.warn(
                    f"{min(doubtful)!r} in {self.path.name} is read as a class. If it marks a "
                    "missing label, leave those cells empty.",
                    GraphWarning,
                    stacklevel=2,
                )
            if rare_last and len(classes) == 2 and classes[1].casefold() not in _AFFIRMATIVE:
                first, second = map(cells.count, classes)
                classes = classes[::-1] if 2 * first < second else classes
            index_of = {name: index for index, name in enumerate(classes)}
            return np.array([index_of.get(cell, -1) for cell in cells]), tuple(classes)
        if np.isinf(y).any():
            row, column = np.argwhere(np.isinf(y))[0]
            raise InputError(
                f"{self.path}, row {row + 1}: {names[column]} is "
                f"{self.columns[names[column]][row]!r}, among numbers. Correct it, or leave the "
                "cell empty."
            )
        y = np.nan_to_num(y, nan=-1).astype(np.int8) if _are_flags(y) else y
        return (y[:, 0], ()) if len(names) == 1 else (y, tuple(names))


def _are_flags(values: np.ndarray) -> bool:
    """Whether all numbers are 0 or 1. Beside a 0, -1 marks a missing flag."""
    known = values[np.isfinite(values)]
    return bool(np.isin(known, (-1, 0, 1) if (known == 0).any() else (1,)).all())
