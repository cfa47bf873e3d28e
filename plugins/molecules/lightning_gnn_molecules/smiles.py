"""The dataset of SMILES strings."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from lightning.pytorch.utilities import rank_zero_only
from rdkit import Chem, rdBase

from lightning_gnn import Graph, GraphWarning, InputError
from lightning_gnn.datasets import Dataset
from lightning_gnn.graph import Names, Schema
from lightning_gnn_molecules.features import ATOMS, BONDS, SCHEMA, codes, one_hot
from lightning_gnn_molecules.scaffolds import by_scaffold
from lightning_gnn_molecules.table import Table

# Marks the schema of a model whose molecules are put into canonical form. Others keep the spelling.
_CANONICAL = "spelling", "canonical"


def _canonical(molecule: Any) -> Any:
    """RDKit's chiral tags depend on the order of the atoms, which the canonical SMILES fixes."""
    for atom in molecule.GetAtoms():
        atom.SetAtomMapNum(0)
    with rdBase.BlockLogs():
        for _ in range(2):  # a map number can make a centre seem chiral, which the parser corrects
            molecule = Chem.MolFromSmiles(Chem.MolToSmiles(molecule)) or molecule
    return molecule


class SmilesDataset(Dataset):
    """A CSV file with a SMILES string in each row, for graph classification or regression.

    RDKit reads the molecules. Atoms and bonds get OGB's categorical features, one-hot encoded.
    Each molecule is put into canonical form first, so its spelling changes nothing.
    A row that does not parse is reported, is in no split, and gets empty cells in predictions.

    Args:
        path: The file, with a header. It may be gzipped.
        label: The columns to predict, in which an empty cell is a missing label. By default the
            one other column of numbers or classes, or all that hold 0 and 1; ids are left out.
        smiles: The column of the molecules.
        id: The column that names them in predictions. By default their row's number, from 0.
        split: ``scaffold`` keeps molecules with the same ring system together. ``column`` reads
            train, val or test from the column ``split``, as ``auto`` does if there is one. With
            ``task``, the task splits, by default at random.
        fractions: For ``scaffold``: of training, validation and test. By default 0.8, 0.1 and 0.1.
        rules: 1 reads as version 0.1 did: molecules as they are spelled, classes in sorted order.

    Example:
        >>> import pathlib, tempfile
        >>> from lightning_gnn_molecules import SmilesDataset
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     _ = pathlib.Path(folder, "m.csv").write_text("smiles,y\\nCCO,0.5\\nCC,1.5")
        ...     SmilesDataset(f"{folder}/m.csv", label="y").load().graph_ptr.tolist()
        [0, 3, 5]
    """

    def __init__(
        self,
        path: str,
        label: str | list[str] | None = None,
        smiles: str = "smiles",
        id: str | None = None,
        split: Literal["auto", "scaffold", "column", "task"] = "auto",
        fractions: list[float] | None = None,
        rules: Literal[1, 2] | None = None,
    ) -> None:
        if split not in ("auto", "scaffold", "column", "task"):
            raise InputError(f"split={split!r} is not known. Use auto, scaffold, column or task.")
        if fractions is not None and (
            split in ("column", "task")
            or len(fractions) != 3
            or min(fractions) <= 0
            or abs(sum(fractions) - 1) > 1e-6
        ):
            raise InputError(
                "fractions takes three positive numbers that sum to 1, with split='scaffold'."
            )
        self.path = Path(path).expanduser().resolve()
        self.label, self.smiles, self.id = label, smiles, id
        self.split, self.fractions, self.rules = split, fractions, rules

    def config(self) -> dict[str, Any]:
        """The options with an absolute path, so that a checkpoint works from any folder."""
        config = super().config()
        return config | {"init_args": config["init_args"] | {"path": str(self.path)}}

    def load(self) -> Graph:
        """Read all molecules into one collection."""
        reading = () if self.rules == 1 else (_CANONICAL,)
        return self.load_for(replace(SCHEMA, reading=reading), labelled=True)

    def load_for(self, schema: Schema, labelled: bool) -> Graph:
        """Read the molecules, by default with the label columns that the model was trained on."""
        table = Table(self.path)
        smiles_column = table.find("smiles", self.smiles)
        id_column = table.find("id", self.id) if self.id else None
        molecules = self._parse(table.columns[smiles_column])
        is_canonical = _CANONICAL in schema.reading
        if is_canonical:
            molecules = [molecule and _canonical(molecule) for molecule in molecules]
        attributes = {"missing": np.array([molecule is None for molecule in molecules])}
        label_columns: list[str] = []
        classes: tuple[str, ...] = ()
        if labelled:
            label_columns = self._label_columns(table, [smiles_column, id_column], schema)
            if label_columns:
                attributes["y"], classes = table.labels(label_columns, rare_last=is_canonical)
            stages = self._stages(table, molecules)
            for stage, mask in enumerate(("train_mask", "val_mask", "test_mask")):
                if stage in stages:
                    attributes[mask] = stages == stage

        atoms, bonds, edges, graph_ptr = [], [], [], [0]
        for molecule in molecules:
            if molecule:
                first = graph_ptr[-1]
                atoms += [codes(atom, ATOMS) for atom in molecule.GetAtoms()]
                for bond in molecule.GetBonds():
                    ends = first + bond.GetBeginAtomIdx(), first + bond.GetEndAtomIdx()
                    edges += [ends, ends[::-1]]
                    bonds += [codes(bond, BONDS)] * 2
            graph_ptr.append(len(atoms))
        ids = () if id_column is None else tuple(table.columns[id_column])
        reading = [("label", name) for name in label_columns] + [_CANONICAL] * is_canonical
        return Graph(
            np.array(edges, np.int64).T,
            one_hot(atoms, ATOMS),
            edge_attr=one_hot(bonds, BONDS).toarray(),
            graph_attrs=attributes,
            graph_ptr=graph_ptr,
            schema=replace(SCHEMA, reading=tuple(reading)),
            names=Names(None, classes, ids, undirected=True),
        )

    def _label_columns(self, table: Table, taken: list[str | None], schema: Schema) -> list[str]:
        """The columns of the option ``label``, or those of training, or the obvious ones."""
        if self.label is not None:
            chosen = [self.label] if isinstance(self.label, str) else self.label
            return [table.find("label", name) for name in chosen]
        trained = [name for key, name in schema.reading if key == "label"]
        if trained and set(trained) <= table.columns.keys():
            return trained
        names = table.obvious_labels(taken)
        if trained and names:
            warnings.warn(
                f"The model was trained on {trained}, and here the label is taken to be {names}. "
                "Set label if that is meant.",
                GraphWarning,
                stacklevel=2,
            )
        elif names:
            rank_zero_only(print)(f"{self.path.name}: the label is {', '.join(map(repr, names))}")
        return names

    def _stages(self, table: Table, molecules: list[Any]) -> np.ndarray:
        """For each molecule 0, 1 or 2 for train, val or test, and -1 for none."""
        if self.split == "task":
            return np.full(len(molecules), -1)
        has_column = "split" in map(str.casefold, table.columns)
        if self.split == "column" or (self.split == "auto" and has_column and not self.fractions):
            return table.stages(table.find("split", "split"))
        return by_scaffold(molecules, self.fractions or [0.8, 0.1, 0.1])

    def _parse(self, texts: list[str]) -> list[Any]:
        """RDKit's molecule for each SMILES string, or None."""
        options: Any = Chem.SmilesParserParams()
        options.parseName = False  # else all after a space would be dropped as a name
        with rdBase.BlockLogs():
            molecules = [Chem.MolFromSmiles(text, options) if text else None for text in texts]
        bad = [row for row, molecule in enumerate(molecules) if molecule is None]
        shown = ", ".join(f"row {row + 1} ({texts[row][:30]!r})" for row in bad[:10])
        if len(bad) > 10:
            shown += ", ..."
        if len(bad) == len(texts):
            raise InputError(
                f"No row of {self.path} has a valid SMILES: {shown}. Check the option smiles."
            )
        if bad:
            warnings.warn(
                f"{len(bad):,} of {len(texts):,} rows of {self.path.name} have no valid SMILES: "
                f"{shown}. They are in no split, and their predictions are empty.",
                GraphWarning,
                stacklevel=2,
            )
        return molecules
