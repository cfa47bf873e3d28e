"""The categories of atoms and bonds. Their order is OGB's, so one model reads both datasets."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from lightning_gnn.graph import Column, Schema


def _category(name: str, values: Sequence[Any], closed: bool = False) -> Column:
    """Unless the category is ``closed``, it ends with ``other`` for all values not listed."""
    return Column(
        name, "category", values=tuple(map(str, values if closed else [*values, "other"]))
    )


_FLAG = False, True
_CHIRALITY = "CHI_UNSPECIFIED", "CHI_TETRAHEDRAL_CW", "CHI_TETRAHEDRAL_CCW", "CHI_OTHER"
_STEREO = "STEREONONE", "STEREOZ", "STEREOE", "STEREOCIS", "STEREOTRANS"

# By the method of RDKit's atom or bond that gives the value.
ATOMS = {
    "GetAtomicNum": _category("element", range(1, 119)),
    "GetChiralTag": _category("chirality", _CHIRALITY),
    "GetTotalDegree": _category("degree", range(11)),
    "GetFormalCharge": _category("charge", range(-5, 6)),
    "GetTotalNumHs": _category("hydrogens", range(9)),
    "GetNumRadicalElectrons": _category("radical electrons", range(5)),
    "GetHybridization": _category("hybridization", ("SP", "SP2", "SP3", "SP3D", "SP3D2")),
    "GetIsAromatic": _category("aromatic", _FLAG, closed=True),
    "IsInRing": _category("in a ring", _FLAG, closed=True),
}
BONDS = {
    "GetBondType": _category("bond", ("SINGLE", "DOUBLE", "TRIPLE", "AROMATIC")),
    "GetStereo": _category("stereo", _STEREO),
    "GetIsConjugated": _category("conjugated", _FLAG, closed=True),
}
SCHEMA = Schema(columns=tuple(ATOMS.values()), edge_columns=tuple(BONDS.values()))

_CODES = {
    method: {value: code for code, value in enumerate(column.values)}
    for method, column in (ATOMS | BONDS).items()
}


def codes(atom_or_bond: Any, columns: dict[str, Column]) -> list[int]:
    """An atom's or a bond's position in each category."""
    return [
        _CODES[method].get(str(getattr(atom_or_bond, method)()), len(_CODES[method]) - 1)
        for method in columns
    ]


def one_hot(rows: Any, columns: dict[str, Column]) -> sparse.csr_array:
    """The one-hot matrix for ``[rows, categories]`` positions."""
    starts = np.cumsum([0, *(column.width for column in columns.values())])
    indices = (np.array(rows, np.int64).reshape(-1, len(columns)) + starts[:-1]).ravel()
    rowptr = np.arange(0, len(indices) + 1, len(columns))
    return sparse.csr_array(
        (np.ones(len(indices), np.float32), indices, rowptr), (len(rowptr) - 1, starts[-1])
    )


def fits(rows: np.ndarray | None, columns: dict[str, Column]) -> bool:
    """Whether there are numbers, and they can be positions in these categories."""
    if rows is None or rows.shape[1] != len(columns):
        return False
    widths = [column.width for column in columns.values()]
    return bool(((rows % 1 == 0) & (rows >= 0) & (rows < widths)).all())
