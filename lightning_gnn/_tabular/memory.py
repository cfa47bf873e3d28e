"""Guesses that a model remembers, so that other files are read as those of training were."""

import zlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse

from lightning_gnn.errors import InputError


@dataclass(frozen=True)
class Memory:
    """What was decided in this reading, and in that of training if there is a model."""

    training: dict[str, str] = field(default_factory=dict)
    decided: dict[str, str] = field(default_factory=dict)

    def recall(self, key: str, default: str = "") -> str:
        return self.training.get(key, default)

    def note(self, key: str, value: str) -> None:
        self.decided[key] = value

    def check_rows(self, key: str, file: Any, matrix: Any, order: list[np.ndarray]) -> None:
        """Refuse the array of training beside a table whose rows have changed places.

        Args:
            key: Which side file this is.
            file: For the message.
            matrix: Its content.
            order: Arrays that tell the table's rows apart, in their order.
        """
        parts = (
            [matrix.data, matrix.indices, matrix.indptr] if sparse.issparse(matrix) else [matrix]
        )
        content, rows = _checksum(parts), _checksum(order)
        self.note(key, f"{content} {rows}")
        then = self.recall(key).split()
        if then and then[0] == content and then[1] != rows:
            raise InputError(
                f"{file} is the side file of training, whose rows follow that table, but the rows "
                "of this table are others or in another order. Give a file in this table's order."
            )


def _checksum(arrays: list[np.ndarray]) -> str:
    crc = 0
    for values in arrays:
        crc = zlib.crc32(np.ascontiguousarray(values).reshape(-1).view("u1").data, crc)
    return str(crc)
