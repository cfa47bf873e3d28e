"""The CSV file of molecules, and its labels."""

import csv
import gzip
import math
import re
from pathlib import Path

import numpy as np

from lightning_gnn import InputError

_WORDS = {"": math.nan, "na": math.nan, "n/a": math.nan, "false": 0.0, "true": 1.0}
_ID = re.compile(r"(?i)^(.*[ _.-])?(.?id|idx|index|num|number|no|name|unnamed.*)$")


class Table:
    """All cells as text. An empty line is a row, so that the rows keep their places."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with (gzip.open if path.suffix == ".gz" else open)(
                path, "rt", newline="", encoding="utf-8-sig"
            ) as file:  # type: ignore[operator]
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
        found = [own for own in self.columns if own.casefold() == name.casefold()]
        if not found:
            raise InputError(
                f"{self.path} has no column {name!r}, only {list(self.columns)}. Set {option}."
            )
        return name if name in found else found[0]

    def numbers(self, name: str) -> np.ndarray:
        """With NaN for empty cells and NA, and infinity for other text."""

        def number(cell: str) -> float:
            try:
                return _WORDS[cell.casefold()] if cell.casefold() in _WORDS else float(cell)
            except ValueError:
                return math.inf

        return np.array([number(cell) for cell in self.columns[name]])

    def obvious_labels(self, taken: list[str]) -> list[str]:
        """The other columns of numbers or of a few words, if there is one or all are flags."""
        numbers = {
            n: self.numbers(n) for n in self.columns if n and n not in taken and not _ID.match(n)
        }
        found = [
            name
            for name, own in numbers.items()
            if np.isfinite(own).sum() > np.isinf(own).sum()
            or 1 < len(set(self.columns[name])) <= len(own) / 4
        ]
        if len(found) > 1 and not all(
            _flags(numbers[n]) and not np.isinf(numbers[n]).all() for n in found
        ):
            raise InputError(f"Each of {found} in {self.path} could be the label. Set label.")
        return found

    def stages(self, name: str) -> np.ndarray:
        """0, 1 or 2 for train, val or test, and -1 for an empty cell."""
        codes = {"": -1, "train": 0, "val": 1, "valid": 1, "validation": 1, "test": 2}
        for row, cell in enumerate(self.columns[name]):
            if cell.casefold() not in codes:
                raise InputError(f"{self.path}, row {row + 1}: {cell!r} is not train, val or test.")
        return np.array([codes[cell.casefold()] for cell in self.columns[name]])

    def labels(self, names: list[str]) -> tuple[np.ndarray, tuple[str, ...]]:
        """``y``, and the names of its classes or columns."""
        y = np.stack([self.numbers(name) for name in names], 1)
        if len(names) == 1 and np.isinf(y).sum() > np.isfinite(y).sum():
            cells = self.columns[names[0]]
            place = {
                name: i
                for i, name in enumerate(sorted(set(np.array(cells)[~np.isnan(y[:, 0])].tolist())))
            }
            return np.array([place.get(cell, -1) for cell in cells]), tuple(place)
        if np.isinf(y).any():
            row, column = np.argwhere(np.isinf(y))[0]
            raise InputError(
                f"{self.path}, row {row + 1}: {names[column]} is "
                f"{self.columns[names[column]][row]!r}, among numbers. Correct it, or leave the "
                "cell empty."
            )
        y = np.nan_to_num(y, nan=-1).astype(np.int8) if _flags(y) else y
        return (y[:, 0], ()) if len(names) == 1 else (y, tuple(names))


def _flags(values: np.ndarray) -> bool:
    """Beside a 0, -1 marks a missing flag."""
    known = values[np.isfinite(values)]
    return bool(np.isin(known, (-1, 0, 1) if (known == 0).any() else (1,)).all())
