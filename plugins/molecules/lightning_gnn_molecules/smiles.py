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
from lightning_gnn_molecules import features
from lightning_gnn_molecules.scaffolds import by_scaffold
from lightning_gnn_molecules.table import Table


class SmilesDataset(Dataset):
    """A CSV file with a molecule in each row, read by RDKit.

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
    """

    def __init__(
        self,
        path: str,
        label: str | list[str] | None = None,
        smiles: str = "smiles",
        id: str | None = None,
        split: Literal["auto", "scaffold", "column", "task"] = "auto",
        fractions: list[float] | None = None,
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
        self.path, self.label, self.smiles, self.id = (
            Path(path).expanduser().resolve(),
            label,
            smiles,
            id,
        )
        self.split, self.fractions = split, fractions

    def config(self) -> dict[str, Any]:
        """With the resolved path, so that a checkpoint finds the file from any folder."""
        config = super().config()
        return config | {"init_args": config["init_args"] | {"path": str(self.path)}}

    def load(self) -> Graph:
        return self.load_for(features.SCHEMA, labelled=True)

    def load_for(self, schema: Schema, labelled: bool) -> Graph:
        table = Table(self.path)
        taken = [table.find("smiles", self.smiles)] + (
            [table.find("id", self.id)] if self.id else []
        )
        molecules, classes = self._parsed(table.columns[taken[0]]), tuple[str, ...]()
        attributes = {"missing": np.array([each is None for each in molecules])}
        if names := self._label_names(table, taken, schema) if labelled else []:
            attributes["y"], classes = table.labels(names)
        if labelled and (stages := self._stages(table, molecules)) is not None:
            found = enumerate(("train", "val", "test"))
            attributes |= {f"{name}_mask": stages == i for i, name in found if (stages == i).any()}

        atoms, bonds, edges, ptr = [], [], [], [0]
        for molecule in molecules:
            for bond in molecule.GetBonds() if molecule else ():
                ends = ptr[-1] + bond.GetBeginAtomIdx(), ptr[-1] + bond.GetEndAtomIdx()
                edges += [ends, ends[::-1]]
                bonds += [features.codes(bond, features.BONDS)] * 2
            atoms += [
                features.codes(a, features.ATOMS) for a in (molecule.GetAtoms() if molecule else ())
            ]
            ptr.append(len(atoms))
        return Graph(
            np.array(edges, np.int64).T,
            features.one_hot(atoms, features.ATOMS),
            edge_attr=features.one_hot(bonds, features.BONDS).toarray(),
            graph_attrs=attributes,
            graph_ptr=ptr,
            schema=replace(features.SCHEMA, reading=tuple(("label", name) for name in names)),
            names=Names(
                None, classes, tuple(table.columns[taken[1]]) if self.id else (), undirected=True
            ),
        )

    def _label_names(self, table: Table, taken: list[str], trained: Schema) -> list[str]:
        if self.label is not None:
            return [
                table.find("label", n)
                for n in ([self.label] if isinstance(self.label, str) else self.label)
            ]
        then = [name for key, name in trained.reading if key == "label"]
        if then and set(then) <= table.columns.keys():
            return then
        names = table.obvious_labels(
            [*taken, *(n for n in table.columns if n.casefold() == "split")]
        )
        if then and names:
            message = f"The model was trained on {then}, and here the label is taken to be {names}."
            warnings.warn(f"{message} Set label if that is meant.", GraphWarning, stacklevel=2)
        elif names:
            rank_zero_only(print)(f"{self.path.name}: the label is {', '.join(map(repr, names))}")
        return names

    def _stages(self, table: Table, molecules: list[Any]) -> np.ndarray | None:
        has_column = any(name.casefold() == "split" for name in table.columns)
        if self.split == "column" or (self.split == "auto" and has_column and not self.fractions):
            return table.stages(table.find("split", "split"))
        return (
            None
            if self.split == "task"
            else by_scaffold(molecules, self.fractions or [0.8, 0.1, 0.1])
        )

    def _parsed(self, texts: list[str]) -> list[Any]:
        options: Any = Chem.SmilesParserParams()
        options.parseName = False  # else all after a space would be dropped as a name
        with rdBase.BlockLogs():
            molecules = [Chem.MolFromSmiles(text, options) if text else None for text in texts]
        bad = [row for row, molecule in enumerate(molecules) if molecule is None]
        shown = ", ".join(f"row {row + 1} ({texts[row][:30]!r})" for row in bad[:10]) + ", ..." * (
            len(bad) > 10
        )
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
