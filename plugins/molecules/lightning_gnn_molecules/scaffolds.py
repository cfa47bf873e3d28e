"""A split in which no two stages share a ring system."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from rdkit.Chem.Scaffolds import MurckoScaffold


def by_scaffold(molecules: Sequence[Any], fractions: Sequence[float]) -> np.ndarray:
    """Each molecule's stage: 0, 1 or 2 for train, val or test, and -1 for None.

    The most common Bemis-Murcko scaffolds train, so the test has the rarest, as in MoleculeNet.
    """
    groups: dict[str, list[int]] = {}
    for row, molecule in enumerate(molecules):
        if molecule is not None:
            scaffold = MurckoScaffold.MurckoScaffoldSmiles(mol=molecule, includeChirality=True)
            groups.setdefault(scaffold, []).append(row)
    stages = np.full(len(molecules), -1)
    counts = [0, 0, 0]
    limits = np.cumsum(fractions) * sum(map(len, groups.values())) + 1e-6
    for rows in sorted(groups.values(), key=lambda rows: (len(rows), rows[0]), reverse=True):
        with_room = (s for s in (0, 1) if sum(counts[: s + 1]) + len(rows) <= limits[s])
        stage = next(with_room, 2)
        stages[rows] = stage
        counts[stage] += len(rows)
    return stages
