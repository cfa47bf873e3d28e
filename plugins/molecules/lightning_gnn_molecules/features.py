"""The categories of atoms and bonds. Their order is OGB's, so one model reads both datasets."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from lightning_gnn.graph import Column, Schema


def _category(name: str, values: Sequence[Any], closed: bool = False) -> Column:
    """A value that is not listed counts as the last."""
    return Column(name, "category", values=(*map(str, values), *(() if closed else ("other",))))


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

_CODES = {name: {v: i for i, v in enumerate(own.values)} for name, own in (ATOMS | BONDS).items()}


def codes(part: Any, columns: dict[str, Column]) -> list[int]:
    """An atom's or a bond's position in each category."""
    return [_CODES[name].get(str(getattr(part, name)()), len(_CODES[name]) - 1) for name in columns]


def one_hot(rows: Any, columns: dict[str, Column]) -> sparse.csr_array:
    """From ``[rows, categories]`` positions."""
    starts = np.cumsum([0, *(column.width for column in columns.values())])
    places = (np.array(rows, np.int64).reshape(-1, len(columns)) + starts[:-1]).ravel()
    rowptr = np.arange(0, len(places) + 1, len(columns))
    return sparse.csr_array(
        (np.ones(len(places), np.float32), places, rowptr), (len(rowptr) - 1, starts[-1])
    )


def fits(rows: np.ndarray, columns: dict[str, Column]) -> bool:
    """Whether numbers can be positions in these categories."""
    widths = [column.width for column in columns.values()]
    return rows.shape[1] == len(widths) and bool(
        ((rows % 1 == 0) & (rows >= 0) & (rows < widths)).all()
    )
