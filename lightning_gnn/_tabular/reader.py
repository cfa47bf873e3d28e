"""One reading of a dataset's files: the options that all tables share, and what was decided."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy import ndarray as Array

from lightning_gnn._tabular import features, sources
from lightning_gnn._tabular.cells import Cells
from lightning_gnn._tabular.memory import Memory
from lightning_gnn._tabular.table import Choice, Table
from lightning_gnn._tabular.text import Format
from lightning_gnn.errors import InputError
from lightning_gnn.graph.schema import Column, Encoded, Schema

STAGES = ("train", "val", "test")
STAGE_OF = {"train": 0, "training": 0, "val": 1, "valid": 1, "validation": 1, "dev": 1}
STAGE_OF |= {"test": 2, "testing": 2}


def pick(option: Any, key: Any) -> Any:
    """An option that is either one for all tables, or one for each by its key."""
    return option.get(key) if isinstance(option, Mapping) else option


def listed(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


@dataclass(eq=False)
class Reader:
    """Opens tables and reads their cells.

    Attributes:
        forms: For ``edges``, ``nodes`` and ``label``.
        wanted: The column names that options give.
        model: The schema of a trained model, which then decides what is a feature and its kind.
        notes: For the user: a line for each table, and indented ones for its details.
    """

    forms: Mapping[str, Format]
    ignore: list[str]
    memory: Memory
    wanted: set[str]
    na: Any
    decimal: str | None
    date_format: str | None
    kinds: Mapping[str, str]
    model: Schema | None
    notes: list[str] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)

    def open(self, source: Any, option: str, name: str, ids: Sequence[pa.Array] = ()) -> Table:
        """The table that an option gives. ``name`` is for one that is no file."""
        table, facts = sources.open_table(source, name, self.forms[option], self.wanted, list(ids))
        for choice in self.ignore:
            if (index := table.search(choice)) is not None and index not in table.roles:
                table.assign("ignored", index)
        self.tables.append(table)
        self.notes.append(f"{short(table)}: {', '.join([f'{len(table):,} rows', *facts])}")
        return table

    def note_roles(self, table: Table) -> None:
        """Add the roles to the table's own line."""
        by_role: dict[str, list[int]] = {}
        for index, role in table.roles.items():
            by_role.setdefault(role, []).append(index)
        line = max(i for i, note in enumerate(self.notes) if note.startswith(f"{short(table)}: "))
        self.notes[line] += "; " + ", ".join(
            f"{r} {table.titles(own)}" for r, own in by_role.items()
        )

    def cells(self, table: Table, index: int, rows: Array | None = None) -> Cells:
        return Cells(table, index, rows, self.na, self.decimal, self.date_format, self.memory)

    def kind(self, table: Table, index: int) -> str | None:
        """What the user says that a column holds."""
        return next((k for name, k in self.kinds.items() if table.search(name) == index), None)

    def names(self, table: Table, role: str) -> tuple[pa.Array, Array]:
        """The distinct values of the column with this role, which no row may lack, and codes."""
        cells = self.cells(table, table.column_of(role))
        values, codes = cells.distinct(verbatim=role not in ("relation", "node_type"))
        cells.refuse(codes < 0, f"but each row needs its {role}. Fill it in, or remove the row.")
        return values, codes

    def stages(self, table: Table) -> Array | None:
        """For each row 0, 1 or 2 for train, val or test, and -1 for none."""
        if (index := table.role_of("split")) is None:
            return self._masks(table)
        cells = self.cells(table, index)
        values, codes = cells.distinct()
        stages = np.array([*(STAGE_OF.get(v.casefold(), -2) for v in values.to_pylist()), -1])[
            codes
        ]
        cells.refuse(stages == -2, "not train, val or test. Correct it, or list it in na.")
        return stages.astype(np.int8)

    def _masks(self, table: Table) -> Array | None:
        """The stages from the columns ``train_mask`` and so on."""
        stages = None
        for stage, name in enumerate(STAGES):
            if (index := table.role_of(f"{name}_mask")) is not None:
                stages = np.full(len(table), -1, np.int8) if stages is None else stages
                cells = self.cells(table, index)
                mask = cells.booleans(forced=True) == 1
                cells.refuse(mask & (stages >= 0), "as is another mask. Make them disjoint.")
                stages[mask] = stage
        return stages

    def times(self, table: Table) -> Array | None:
        """int64, or float64 if there are fractions. Dates are seconds since 1970."""
        if (index := table.role_of("time")) is None:
            return None
        cells = self.cells(table, index)
        dated = pa.types.is_temporal(cells.raw.type) or cells.has_date_format()
        if not dated:
            try:  # exact, even for nanoseconds
                if not (whole := cells.text().cast(pa.int64())).null_count:
                    return whole.to_numpy()
            except pa.ArrowInvalid:
                pass
        found = None if dated else cells.numbers()
        found = cells.dates(forced=True) if found is None else found
        assert found is not None
        cells.refuse(
            np.isnan(found),
            "but each row needs its time. Fill it in, or list the column in ignore.",
        )
        return found.astype(np.int64) if (found % 1 == 0).all() else found

    def encode(
        self,
        table: Table,
        chosen: list[Choice] | None,
        owner: str = "",
        rows: Array | None = None,
        edges: bool = False,
    ) -> list[Encoded]:
        """The features of some rows: the ``chosen`` columns, or else all that are of use."""
        option, indices = "edge_features" if edges else "features", table.free
        if chosen is not None:
            indices = list(dict.fromkeys(table.find(option, choice) for choice in chosen))
            for index in set(indices) & table.roles.keys():
                raise InputError(
                    f"{table.title(index)} of {table.name} is the {table.roles[index]}, and so "
                    f"cannot be a feature. Remove it from {option}."
                )
        known = (
            None if self.model is None else self.model.edge_columns if edges else self.model.columns
        )
        expected = {column.key: column.kind for column in known or ()}
        parts, left_out = [], {"not chosen": [i for i in table.free if i not in set(indices)]}
        for index in indices:
            name = table.headings[index].name or f"column {index}"
            kind = expected.get(Column(name, "", owner).key) or self.kind(table, index)
            found: Encoded | str = "not in the model"
            if known is None or Column(name, "", owner).key in expected:
                asked = chosen is not None or kind is not None
                found = features.encode(self.cells(table, index, rows), owner, kind, asked)
            if isinstance(found, str):
                left_out.setdefault(found, []).append(index)
            else:
                parts.append(found)
        if len({part.column.key for part in parts}) < len(parts):
            raise InputError(f"Two feature columns of {table.name} have one name. Rename one.")
        whose = "edge " if edges else f"{owner} " if owner else ""
        if parts:
            self.notes.append(f"  {whose}features: {described(parts)}")
        if reasons := [f"{table.titles(own)} ({why})" for why, own in left_out.items() if own]:
            self.notes.append(f"  {whose}columns left out: {'; '.join(reasons)}")
        return parts

    def check_names(self) -> None:
        """Refuse options for columns that no table has."""
        named = {"kinds": self.kinds, "na": self.na if isinstance(self.na, Mapping) else ()}
        for option, given in (named | {"ignore": self.ignore}).items():
            for name in given if self.model is None else ():
                if all(table.search(name) is None for table in self.tables):
                    self.tables[0].find(f"An entry of {option}", name)


def short(table: Table) -> str:
    return Path(table.name).name if os.path.isabs(table.name) else table.name


def described(parts: list[Encoded]) -> str:
    def one(part: Encoded) -> str:
        column = part.column
        facts = [
            column.kind + f" of {column.width:,}" * (column.kind in ("category", "list", "vector"))
        ]
        if column.flagged:
            facts.append(f"{int(part.matrix[:, -1].sum()):,} missing")
        return f"{column.name} ({', '.join(facts)})"

    if len(parts) <= 12:
        return ", ".join(map(one, parts))
    by_kind: dict[str, list[Encoded]] = {}
    for part in parts:
        by_kind.setdefault(part.column.kind, []).append(part)
    return ", ".join(
        ", ".join(map(one, own))
        if len(own) < 4
        else f"{len(own):,} {kind} columns ({own[0].column.name} ... {own[-1].column.name}"
        + f"; {sum(p.column.flagged for p in own)} with gaps" * any(p.column.flagged for p in own)
        + ")"
        for kind, own in by_kind.items()
    )
