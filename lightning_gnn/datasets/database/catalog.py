"""A database's tables and keys, however they were read."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from lightning_gnn._tabular.table import Table
from lightning_gnn.errors import InputError, suggest


class Key(NamedTuple):
    """A foreign key: some columns of ``child`` name a row of ``parent`` by its ``targets``."""

    child: str
    columns: tuple[str, ...]
    parent: str
    targets: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.child}.{','.join(self.columns)} -> {self.parent}"


@dataclass(eq=False)
class Catalog:
    """The tables by name, with the keys that are known so far.

    Attributes:
        primary: The columns of each table's primary key, if it has one.
        left_out: What the source holds that is not read, each with the reason.
    """

    tables: dict[str, Table] = field(default_factory=dict)
    primary: dict[str, tuple[str, ...]] = field(default_factory=dict)
    foreign: list[Key] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)

    def search(self, name: str) -> str | None:
        """The table of this name, in any case."""
        alike = [known for known in self.tables if known.casefold() == name.casefold()]
        return name if name in self.tables else alike[0] if len(alike) == 1 else None

    def require(self, option: str, name: str) -> str:
        """Like ``search``, but refuse the option if there is no such table."""
        if (known := self.search(str(name))) is None:
            why = f" It is left out ({self.left_out[name]})." if name in self.left_out else ""
            raise InputError(
                f"{option} names the table {name!r}, which the database lacks."
                f"{why or suggest(str(name), self.tables)} It has {', '.join(self.tables)}."
            )
        return known

    def split(self, option: str, text: str) -> tuple[str, tuple[str, ...]]:
        """The table and the columns in ``table``, ``table.column`` or ``table.first,second``."""
        cuts = [len(text), *(i for i in reversed(range(len(text))) if text[i] == ".")]
        cut = next((cut for cut in cuts if self.search(text[:cut])), cuts[-1])
        name = self.require(option, text[:cut])
        return name, self.columns(option, name, text[cut + 1 :])

    def columns(self, option: str, name: str, wanted: str | Iterable[str]) -> tuple[str, ...]:
        """Some columns of a table, as it spells them. Text lists them with commas."""
        table = self.tables[name]
        if isinstance(wanted, str):
            is_one = table.search(wanted) is not None
            wanted = [wanted] if is_one else [part for part in wanted.split(",") if part.strip()]
        return tuple(table.headers[table.require(option, column)].name for column in wanted)

    def matching(self, option: str, text: str, required: bool) -> list[tuple[str, int]]:
        """The tables and columns that ``table.column``, or a column's name alone, stands for."""
        found = []
        for name, table in self.tables.items():
            is_qualified = text.casefold().startswith(f"{name.casefold()}.")
            wanted = (text[len(name) + 1 :] if is_qualified else text).casefold()
            found += [(name, i) for i, h in enumerate(table.headers) if h.name.casefold() == wanted]
        if required and not found:
            known = [f"{n}.{h.name}" for n, table in self.tables.items() for h in table.headers]
            raise InputError(
                f"{option} names {text!r}, which is no column.{suggest(text, known)} Write "
                "table.column."
            )
        return found
