"""A table that knows where its rows came from, and what each column is used for."""

import bisect
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate

import numpy as np
import pyarrow as pa

from lightning_gnn._tabular.headers import Header
from lightning_gnn.errors import InputError, suggest

MAX_COLUMNS = 50_000
MAX_CELL = 1_000_000

Choice = str | int
"""A column's name, or its position from 0. A negative position counts from the end."""


@dataclass(eq=False)
class Table:
    """Columns of equal length.

    Attributes:
        name: What messages call the table.
        headers: One for each column. Without a header row they are ``column 0`` and so on.
        locate: Says where a row is, such as ``sales.csv, line 7``.
        has_header: Whether the source names its columns.
        separator: The separator of a text file, whose cells are all text; otherwise "".
        first_bytes: The start of a text file, where some formats describe their content.
        facts: What was worked out about the file, for the user to read.
        roles: The caller's use for each column that is not a feature, by the column's index.
    """

    name: str
    headers: list[Header]
    columns: list[pa.ChunkedArray]
    locate: Callable[[int], str]
    has_header: bool = True
    separator: str = ""
    first_bytes: bytes = b""
    facts: list[str] = field(default_factory=list)
    roles: dict[int, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    def select(self, rows: np.ndarray, columns: Sequence[int]) -> "Table":
        """Some rows and columns, which keep their roles and their places in the source."""
        locate = self.locate
        return replace(
            self,
            headers=[self.headers[index] for index in columns],
            columns=[self.columns[index].take(rows) for index in columns],
            locate=lambda row: locate(int(rows[row])),
            facts=list(self.facts),
            roles={new: self.roles[old] for new, old in enumerate(columns) if old in self.roles},
        )

    def append(self, header: Header, column: pa.Array, role: str | None = None) -> None:
        """Add a column that the source implies."""
        if role is not None:
            self.roles[len(self.columns)] = role
        self.headers.append(header)
        self.columns.append(pa.chunked_array([column]))

    def title(self, index: int) -> str:
        """What messages call a column."""
        name = self.headers[index].name
        return repr(name) if self.has_header and name else f"column {index}"

    def titles(self, indices: Iterable[int]) -> str:
        """What messages call several columns. A long list is cut short."""
        titles = list(map(self.title, indices))
        return ", ".join(titles if len(titles) < 9 else [*titles[:6], f"... {titles[-1]}"])

    @property
    def free(self) -> list[int]:
        """The columns that have no role."""
        return [index for index in range(len(self.columns)) if index not in self.roles]

    def free_named(self, names: Collection[str]) -> list[int]:
        """The columns without a role whose normalized name is one of these."""
        return [index for index in self.free if self.headers[index].normalized in names]

    def search(self, choice: Choice) -> int | None:
        """The column of this name or position. Text is a name first, and else a position."""
        text, width = str(choice).strip(), len(self.columns)
        wanted = Header(text, text, "")
        if isinstance(choice, str) or choice >= width:
            for key in (lambda h: h.raw, lambda h: h.name, lambda h: h.name.casefold()):
                matches = [i for i, header in enumerate(self.headers) if key(header) == key(wanted)]
                if len(matches) > 1 and isinstance(choice, str):
                    raise InputError(
                        f"{self.name} has two columns named {choice!r}. Give a position."
                    )
                if matches:
                    return matches[0]
        if str(choice).removeprefix("-").isdecimal() and -width <= int(choice) < width:
            return int(choice) % width
        return None

    def require(self, option: str, choice: Choice) -> int:
        """Like ``search``, but refuse the option if there is no such column."""
        if (index := self.search(choice)) is None:
            suggestion = suggest(str(choice), [header.name for header in self.headers])
            ending = "." if self.has_header else ", and no header. Give a position."
            raise InputError(
                f"{option}={choice!r} is no column of {self.name}.{suggestion} It has "
                f"{self.titles(range(len(self.columns)))}{ending}"
            )
        return index

    def assign(self, role: str, index: int | None) -> None:
        """Give a column its role. None, the result of a search that failed, does nothing."""
        if index in self.roles:
            raise InputError(
                f"{self.title(index)} of {self.name} cannot be both {self.roles[index]} and "
                f"{role}. Correct one of the two options."
            )
        if index is not None:
            self.roles[index] = role

    def has(self, role: str) -> bool:
        """Whether some column has this role."""
        return role in self.roles.values()

    def index_of(self, role: str) -> int:
        """The first column with this role, which must exist."""
        return next(index for index in self.roles if self.roles[index] == role)


def check_width(name: str, num_columns: int) -> None:
    """Refuse a table that is too wide to be read column by column."""
    if num_columns > MAX_COLUMNS:
        raise InputError(
            f"{name} has {num_columns:,} columns, more than the limit of {MAX_COLUMNS:,}. Give so "
            "wide features as a side file (.npy or .npz)."
        )


def concatenate(tables: Sequence[Table], repeatable_roles: Collection[str]) -> Table:
    """The rows of all tables. A column is empty in the rows of a table that lacks it.

    Columns are matched by role, and also by name if they have none or one of ``repeatable_roles``.
    """
    if len(tables) == 1:
        return tables[0]
    indices: dict[tuple[str, str], dict[Table, int]] = {}
    for table in tables:
        for index, header in enumerate(table.headers):
            role = table.roles.get(index, "")
            name = header.name.casefold() if not role or role in repeatable_roles else ""
            indices.setdefault((role, name), {})[table] = index
    starts = [0, *accumulate(map(len, tables[:-1]))]

    def locate(row: int) -> str:
        part = bisect.bisect_right(starts, row) - 1
        return tables[part].locate(row - starts[part])

    whole = Table(" + ".join(table.name for table in tables), [], [], locate)
    whole.has_header = all(table.has_header for table in tables)
    whole.separator = next((table.separator for table in tables if table.separator), "")
    for (role, _), index_in in indices.items():
        dtypes = {table.columns[index].type for table, index in index_in.items()}
        are_numbers = all(pa.types.is_integer(t) or pa.types.is_floating(t) for t in dtypes)
        are_floats = are_numbers and any(map(pa.types.is_floating, dtypes)) and not role
        dtype = dtypes.pop() if len(dtypes) == 1 else pa.float64() if are_floats else pa.string()
        chunks = []
        for table in tables:
            if table in index_in:
                chunks += table.columns[index_in[table]].cast(dtype, safe=False).chunks
            else:
                chunks.append(pa.nulls(len(table), dtype))
        if role:
            whole.roles[len(whole.columns)] = role
        first = next(iter(index_in))
        whole.headers.append(first.headers[index_in[first]])
        whole.columns.append(pa.chunked_array(chunks, dtype))
    return whole
