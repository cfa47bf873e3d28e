"""Which columns of an edge table are the ends, and of which node type."""

import re
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lightning_gnn._tabular import headers
from lightning_gnn._tabular.reader import Reader
from lightning_gnn._tabular.table import Table
from lightning_gnn.datasets.tables.nodes import Space
from lightning_gnn.errors import InputError, suggest

ENDS = ("source", "target")
_SIDES = [{pair[side] for pair in headers.ENDPOINTS} for side in (0, 1)]
# Names for a node that say nothing of its type.
_RELATIVES = {
    "friend",
    "followed",
    "following",
    "neighbor",
    "neighbour",
    "manager",
    "other",
    "node",
}
_YEAR_OR_DATE = r"^((19|20)\d\d$|\d{4}-\d\d|\d\d?[/.]\d\d?[/.]\d{4})"


def assign_ends(reader: Reader, table: Table, key: str | int, spaces: dict[str, Space]) -> None:
    """Give the ends that no option names to the columns that are obviously meant."""
    lacking = [end for end in ENDS if table.role_of(end) is None]
    if len(table.free) < len(lacking):
        raise InputError(
            f"{table.name} has {len(table.columns)} column(s), too few for a source and a target. "
            "Check the file, or set separator."
        )
    words = {table.headings[i].word: i for i in table.free} if table.named else {}
    recalled = tuple(reader.memory.recall(f"{end} of {key}", "#") for end in ENDS)
    pairs = [(a + end, b + end) for a, b in headers.ENDPOINTS for end in ("", "id", "node")]
    found = None
    for pair in (recalled, *pairs):
        own = [words.get(pair[ENDS.index(end)], -1) for end in lacking]
        spans = len(table.free) > 3 and all(i >= 0 and _holds_dates(table, i) for i in own)
        if -1 not in own and not spans:
            found = own
            break
    for end, index in zip(
        lacking, _by_shape(table, lacking, spaces) if found is None else found, strict=True
    ):
        table.assign(end, index)
    for end in ENDS if table.named else ():
        reader.memory.note(f"{end} of {key}", table.headings[table.column_of(end)].word)


def _holds_dates(table: Table, index: int) -> bool:
    """``from`` and ``to`` can be a span of time."""
    cells = table.columns[index][:100]
    if pa.types.is_nested(cells.type):
        return False
    return bool(
        pc.all(pc.match_substring_regex(cells.cast(pa.string()), f"^$|{_YEAR_OR_DATE}")).as_py()
    )


def _by_shape(table: Table, lacking: list[str], spaces: dict[str, Space]) -> list[int]:
    """The only columns that are left, or named like ids, or named alike."""
    roles = ("relation", "weight", "time", "split")
    known = {"id", "label", *(word for role in roles for word in headers.ROLES[role])}
    plain = [i for i in table.free if table.headings[i].word not in known]
    plain = [i for i in plain if not headers.is_row_number(table.headings[i].name)]
    ids = [i for i in plain if headers.is_id(table.headings[i].name) or _named(table, i, spaces)]
    alike = [i for i in plain if table.named and _stem(table, i) == _stem(table, plain[0])]
    for found in (plain, ids, alike):
        if len(found) == len(lacking):
            said = [set(_words(table, index)) for index in found]
            backward = len(found) == 2 and (said[0] & _SIDES[1] or said[1] & _SIDES[0])
            return (
                found[::-1]
                if backward and not (said[0] & _SIDES[0] or said[1] & _SIDES[1])
                else found
            )
    if not table.named:
        raise InputError(
            f"{table.name} has {len(table.columns)} columns and no header. Say what each is by its "
            "position, counted from 0: source and target, and weight, time, relation or "
            "edge_features for the others."
        )
    raise InputError(
        f"It is not clear which of {table.titles(table.free)} in {table.name} are the ends of an "
        "edge. Set source and target."
    )


def _words(table: Table, index: int) -> list[str]:
    gaps = r"(?<=[a-z])(?=[A-Z])|(?<=[A-Za-z])(?=\d)|[\s._-]"
    return [word.casefold() for word in re.split(gaps, table.headings[index].name)]


def _stem(table: Table, index: int) -> str:
    """``user`` for ``user1``, ``user_b``, ``userId`` and ``from_user``."""
    empty = {"id", "a", "b", "x", "y", *_SIDES[0], *_SIDES[1], *_RELATIVES}
    return "".join(w for w in _words(table, index) if w not in empty and not w.isdecimal())


def _named(table: Table, index: int, spaces: dict[str, Space]) -> list[str]:
    """The types that a column's name points to, by their names or those of their id columns."""

    def names(space: Space) -> tuple[str, ...]:
        word = headers.word(space.name)
        return word, word.removesuffix("s"), _stem(space.table, space.table.column_of("id"))

    stem = _stem(table, index)
    return [name for name, space in spaces.items() if name and stem and stem in names(space)]


def end_types(
    reader: Reader, table: Table, given: list[str | None], spaces: dict[str, Space]
) -> list[str]:
    """The id space of the sources and that of the targets."""
    names = [
        own or table.headings[table.column_of(end)].space
        for own, end in zip(given, ENDS, strict=True)
    ]
    if "" in spaces and given[0] and given[0] == given[1]:
        return ["", ""]
    if "" in spaces and any(names):
        raise InputError(
            f"The ends of {table.name} have the types {names}, but the node table has none. "
            f"Give nodes as {{{names[0] or names[1]}: FILE}}."
        )
    if "" in spaces or not (spaces or any(names)):
        _check_one_kind(reader, table)
        return names
    for end, name in zip(ENDS, names, strict=True):
        if name and name not in spaces and (near := suggest(name, spaces)):
            raise InputError(f"{end}_type={name!r} has no node table.{near}")
    return [
        name or (_evident_type(reader, table, end, spaces) if spaces else "")
        for end, name in zip(ENDS, names, strict=True)
    ]


def _evident_type(reader: Reader, table: Table, end: str, spaces: dict[str, Space]) -> str:
    index, other = table.column_of(end), table.column_of(ENDS[end == "source"])
    if len(named := _named(table, index, spaces)) == 1:
        return named[0]
    values = reader.names(table, end)[0]
    holding = [name for name, space in spaces.items() if (space.find(values) >= 0).all()]
    # Numbers fit a table by chance, so beside a column that is named for it they prove nothing.
    taken = _named(table, other, spaces) if _stem(table, index) else []
    if len(holding) != 1 or (holding == taken and _digits(values)):
        raise InputError(
            f"It is not clear of which type the {end}s in {table.title(index)} of {table.name} "
            f"are. Set {end}_type to one of {', '.join(spaces)}, or to a new type."
        )
    return holding[0]


def _digits(values: Any) -> bool:
    return bool(pc.all(pc.utf8_is_digit(values[:1000])).as_py())


def _check_one_kind(reader: Reader, table: Table) -> None:
    """User 1 and film 1 must not become one node."""
    columns = [table.column_of(end) for end in ENDS]
    stems = {_stem(table, index) for index in columns}
    if table.named and len(stems) == 2 and "" not in stems:
        values = [reader.names(table, end)[0] for end in ENDS]
        if all(map(_digits, values)) and pc.any(pc.is_in(*values)).as_py():
            raise InputError(
                f"{table.titles(columns)} of {table.name} share some numbers, which may be "
                "different things or the same nodes. Set source_type and target_type: to two "
                "names, or to the same name."
            )
