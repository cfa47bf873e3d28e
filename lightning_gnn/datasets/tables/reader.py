"""One reading of a dataset's tables: the options that all share, and the record of decisions."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from numpy import ndarray as Array

from lightning_gnn._tabular.cells import Cells, MissingMarks, per_cell
from lightning_gnn._tabular.dialect import TextFormat
from lightning_gnn._tabular.headers import Vocabulary
from lightning_gnn._tabular.memory import Memory
from lightning_gnn._tabular.sources import open_table
from lightning_gnn._tabular.suspicious_rows import TOTALS_DROPPED
from lightning_gnn._tabular.table import Table
from lightning_gnn.errors import InputError
from lightning_gnn.graph.decisions import RULES, Decision
from lightning_gnn.graph.schema import Schema

MASKS = ("train_mask", "val_mask", "test_mask")
STAGE_CODES = {"train": 0, "training": 0, "val": 1, "valid": 1, "validation": 1, "dev": 1}
STAGE_CODES |= {"test": 2, "testing": 2}


@dataclass(frozen=True, eq=False)
class Reader:
    """Opens tables, and reads the columns that have a role.

    Attributes:
        formats: How text files are written, for the options ``edges``, ``nodes`` and ``label``.
        vocabulary: The column names that show a header row.
        trained: The schema of a trained model, which then decides the features and their kinds.
        rules: The version of the rules for what the options leave open.
        text_model: What embeds the columns of text, or None for TF-IDF.
        decisions: The record of all that was decided. The summary has a line for each that is not
            in doubt: one for each table, and indented ones for its details.
        tables: All that were opened.
    """

    formats: Mapping[str, TextFormat]
    vocabulary: Vocabulary
    memory: Memory
    date_format: str | None
    decimal: str | None = None
    na: MissingMarks = ()
    kinds: Mapping[str, str] = field(default_factory=dict)
    ignore: Sequence[str] = ()
    trained: Schema | None = None
    rules: int = RULES
    text_model: str | None = None
    decisions: list[Decision] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)

    def decide(self, topic: str, text: str, stated: bool = False) -> None:
        """Record a decision, with its evidence, as a line of the summary."""
        self.decisions.append(Decision(topic, text, stated=stated))

    def doubt(self, topic: str, text: str, remedy: str) -> None:
        """Record a decision that may be wrong, which becomes a warning."""
        if (decision := Decision(topic, text, remedy)) not in self.decisions:
            self.decisions.append(decision)

    def applies_new_rule(self, topic: str, evidence: str, remedy: str) -> bool:
        """Whether to follow a rule that version 1 lacked. If not, the evidence is a doubt."""
        if self.rules == 1 and not self.trained:
            self.doubt(topic, f"{evidence} With rules=1 that has no effect.", remedy)
        return self.rules > 1

    def open(self, source: Any, option: str, name: str, ids: Sequence[pa.Array] = ()) -> Table:
        """The table that an option gives.

        Args:
            source: A file, a data frame or a ``Table``.
            option: The key in ``formats``.
            name: What messages call a source that is no file.
            ids: The node ids known so far, which show that a first row is data.
        """
        table = source
        if not isinstance(source, Table):
            table = self.read(source, option, name, ids)
        _refuse_adjacency_matrix(table)
        if table.first_bytes.startswith(b"% bip") and len(table.headers) > 1:  # KONECT's bipartite
            for index, node_type in enumerate(("left", "right")):
                table.headers[index] = table.headers[index]._replace(namespace=node_type)
        for index in map(table.search, self.ignore):
            if index not in table.roles:
                table.assign("ignored", index)
        self.tables.append(table)
        facts = ", ".join([f"{len(table):,} rows", *table.facts])
        self.decide("table", f"{short_name(table)}: {facts}")
        return table

    def read(self, source: Any, option: str, name: str, ids: Sequence[pa.Array] = ()) -> Table:
        """The table as it is in its source, before ``open`` takes note of it."""
        may_be_empty = self.trained is not None and option == "edges"  # new nodes may have none
        return open_table(source, name, self.formats[option], self.vocabulary, ids, may_be_empty)

    def note_roles(self, table: Table, rest_unused: bool = False) -> None:
        """Add the roles to the line of the table that was opened last."""
        by_role: dict[str, list[int]] = {}
        for index, role in table.roles.items():
            by_role.setdefault(role, []).append(index)
        roles = (f"{role} {table.titles(indices)}" for role, indices in by_role.items())
        line = max(i for i, decision in enumerate(self.decisions) if decision.topic == "table")
        self.decisions[line] = Decision("table", f"{self.decisions[line].text}; {', '.join(roles)}")
        if rest_unused and table.free:
            self.decide("features", f"  columns left out: {table.titles(table.free)}")

    def cells(self, table: Table, column: int | str, rows: Array | None = None) -> Cells:
        """A column, by its index or its role, with the user's options on how to parse it."""
        index = table.index_of(column) if isinstance(column, str) else column
        return Cells(table, index, rows, self.na, self.decimal, self.date_format, self.memory)

    def declared_kind(self, table: Table, index: int) -> str | None:
        """What the option ``kinds`` says that a column holds."""
        return next((self.kinds[name] for name in self.kinds if table.search(name) == index), None)

    def distinct(self, table: Table, role: str) -> tuple[pa.Array, Array]:
        """The distinct values of a column that no row may leave empty, and each row's code."""
        cells = self.cells(table, role)
        values, codes = cells.distinct(verbatim=role not in ("relation", "node_type"))
        cells.refuse(codes < 0, f"but each row needs its {role}. Fill it in, or remove the row.")
        return values, codes

    def text(self, table: Table, role: str) -> pa.Array:
        """The text of a column that no row may leave empty."""
        values, codes = self.distinct(table, role)
        return values.take(codes)

    def stages(self, table: Table) -> Array | None:
        """For each row 0, 1 or 2 for train, val or test, or else -1. None without a split."""
        if table.has("split"):
            cells = self.cells(table, "split")
            values, codes = cells.distinct()
            meanings = [STAGE_CODES.get(value.casefold(), -2) for value in values.to_pylist()]
            stages = per_cell(meanings, codes, -1).astype(np.int8)
            cells.refuse(stages == -2, "not train, val or test. Correct it, or list it in na.")
            return stages
        if not any(map(table.has, MASKS)):
            return None
        stages = np.full(len(table), -1, np.int8)
        for stage, role in enumerate(MASKS):
            if table.has(role):
                cells = self.cells(table, role)
                mask = cells.parse("boolean") == 1
                cells.refuse(mask & (stages >= 0), "as is another mask. Make them disjoint.")
                stages[mask] = stage
        return stages

    def check_text_model(self) -> None:
        """Refuse a ``text_model`` that no column has used."""
        if self.text_model and f"model {self.text_model}" not in self.memory.decided.values():
            remedy = "The model was trained with another." if self.trained else "Name one in kinds."
            raise InputError(f"text_model has no effect on any column of text. {remedy}")

    def check_column_names(self) -> None:
        """Refuse options for columns that no table has. New data for a model may lack them."""
        if self.trained is not None:
            return
        na_columns = self.na if isinstance(self.na, Mapping) else ()
        for option, names in (("kinds", self.kinds), ("na", na_columns), ("ignore", self.ignore)):
            for name in names:
                if all(table.search(name) is None for table in self.tables):
                    self.tables[0].require(f"An entry of {option}", name)


def stage_masks(stages: Array) -> dict[str, Array]:
    """``train_mask`` and so on, for the stages that have rows."""
    return {name: stages == stage for stage, name in enumerate(MASKS) if stage in stages}


def short_name(table: Table) -> str:
    """The table's name without the folder of its file."""
    return os.path.basename(table.name) if os.path.isabs(table.name) else table.name


def _refuse_adjacency_matrix(table: Table) -> None:
    """Such a text file names its rows as it names its columns."""
    names = [header.raw for header in table.headers[1:]]
    if TOTALS_DROPPED in table.facts:
        names = names[:-1]
    is_square = table.separator and table.has_header and len(table) == len(names) > 1
    if is_square and table.columns[0].to_pylist() == names:
        raise InputError(f"{table.name} is an adjacency matrix. Give a row for each edge instead.")
