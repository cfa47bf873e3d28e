"""A table that knows where its rows came from, and which of its columns have a role."""

import bisect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

import pyarrow as pa

from lightning_gnn._tabular import headers
from lightning_gnn._tabular.headers import Header
from lightning_gnn.errors import InputError, suggest

MAX_COLUMNS = 50_000
MAX_CELL = 1_000_000
_SEVERAL = ("label", "ignored", "unused label", "unused id")  # roles that many columns can have

Choice = str | int
"""A column's name, or its position from 0; a negative one counts from the end."""


@dataclass(eq=False)
class Table:
    """Columns of equal length.

    Attributes:
        name: For messages.
        headings: Made up as ``column 0`` and so on, unless ``named``.
        place: Says where a row is, such as ``edges.csv, line 7``.
        separator: Of a text file, whose cells are all text; else "".
        roles: What each column that is not a feature is used for.
    """

    name: str
    headings: list[Header]
    columns: list[pa.ChunkedArray]
    place: Callable[[int], str]
    named: bool = True
    separator: str = ""
    roles: dict[int, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    def title(self, index: int) -> str:
        name = self.headings[index].name
        return repr(name) if self.named and name else f"column {index}"

    def titles(self, indices: Iterable[int]) -> str:
        titles = [self.title(index) for index in indices]
        return ", ".join(titles if len(titles) < 9 else [*titles[:6], f"... {titles[-1]}"])

    @property
    def free(self) -> list[int]:
        return [index for index in range(len(self.columns)) if index not in self.roles]

    def search(self, choice: Choice) -> int | None:
        """The column of this name or position. A name comes before a position typed as text."""
        for key in (lambda h: h.typed, lambda h: h.name, lambda h: h.name.casefold()):
            found = [i for i, h in enumerate(self.headings) if key(h) == key(_plain(choice))]
            if len(found) > 1 and isinstance(choice, str):
                raise InputError(f"{self.name} has two columns named {choice!r}. Give a position.")
            if found and (isinstance(choice, str) or choice >= len(self.columns)):
                return found[0]
        position = int(choice) if str(choice).removeprefix("-").isdecimal() else len(self.columns)
        return (
            position % len(self.columns)
            if -len(self.columns) <= position < len(self.columns)
            else None
        )

    def find(self, option: str, choice: Choice) -> int:
        if (index := self.search(choice)) is None:
            near = suggest(str(choice), [heading.name for heading in self.headings])
            listed = self.titles(range(len(self.columns)))
            raise InputError(
                f"{option}={choice!r} is no column of {self.name}.{near} It has {listed}"
                + ("." if self.named else ", and no header. Give a position.")
            )
        return index

    def assign(self, role: str, index: int) -> int:
        if index in self.roles:
            raise InputError(
                f"{self.title(index)} of {self.name} cannot be both {self.roles[index]} and "
                f"{role}. Correct one of the two options."
            )
        self.roles[index] = role
        return index

    def obvious(self, role: str, words: Sequence[str] = ()) -> int | None:
        """The one free column whose name says that it has this role."""
        words = words or headers.ROLES[role]
        found = [i for i in self.free if self.named and self.headings[i].word in words]
        marked = [i for i in found if self.headings[i].word.startswith("~")]
        if len(marked or found) > 1:
            raise InputError(
                f"{self.titles(found)} of {self.name} could each be the {role}. Set {role}."
            )
        return next(iter(marked or found), None)

    def role_of(self, role: str) -> int | None:
        return next((index for index, own in self.roles.items() if own == role), None)

    def column_of(self, role: str) -> int:
        """As :meth:`role_of`, for a role that is known to be there."""
        index = self.role_of(role)
        assert index is not None
        return index

    def pad(self, count: int) -> None:
        """Append empty rows."""
        self.columns = [
            pa.chunked_array([*column.chunks, pa.nulls(count, column.type)])
            for column in self.columns
        ]


def _plain(choice: Choice) -> Header:
    return Header(str(choice).strip(), str(choice).strip(), "")


def check_size(name: str, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(
            f"{name} has {columns:,} columns, more than the limit of {MAX_COLUMNS:,}. Give so wide "
            "features as a side file (.npy or .npz)."
        )


def stacked(tables: Sequence[Table]) -> Table:
    """The rows of all. Columns are matched by role or else by name, and are empty where absent."""
    if len(tables) == 1:
        return tables[0]
    keyed = [
        {
            (t.roles.get(i, ""), h.name.casefold() * (t.roles.get(i, "label") in _SEVERAL)): i
            for i, h in enumerate(t.headings)
        }
        for t in tables
    ]
    starts = [0, *accumulate(map(len, tables))]

    def place(row: int) -> str:
        which = min(bisect.bisect_right(starts, row), len(tables)) - 1
        return tables[which].place(row - starts[which])

    whole = Table(" + ".join(t.name for t in tables), [], [], place, all(t.named for t in tables))
    whole.separator = next((t.separator for t in tables if t.separator), "")
    for key in dict.fromkeys(key for own in keyed for key in own):
        having = [(t, own[key]) for t, own in zip(tables, keyed, strict=True) if key in own]
        kinds = {t.columns[index].type for t, index in having}
        kind = kinds.pop() if len(kinds) == 1 else pa.string()
        parts = (
            t.columns[own[key]].cast(kind).chunks if key in own else [pa.nulls(len(t), kind)]
            for t, own in zip(tables, keyed, strict=True)
        )
        if key[0]:
            whole.roles[len(whole.columns)] = key[0]
        whole.headings.append(having[0][0].headings[having[0][1]])
        whole.columns.append(pa.chunked_array([chunk for part in parts for chunk in part], kind))
    return whole
