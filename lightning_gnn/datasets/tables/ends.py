"""Which columns of an edge table are the source and the target, and of which node types."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from lightning_gnn._tabular.cells import all_match
from lightning_gnn._tabular.headers import Header, is_id, is_row_number, normalize
from lightning_gnn._tabular.table import Table
from lightning_gnn.datasets.tables.nodes import Spaces
from lightning_gnn.datasets.tables.reader import Reader
from lightning_gnn.datasets.tables.vocabulary import END_NAMES, ENDS, ROLE_NAMES
from lightning_gnn.errors import InputError, suggest

_SOURCE_WORDS, _TARGET_WORDS = map(set, zip(*END_NAMES, strict=True))
# Words in a column's name that say nothing of its nodes' type.
_TYPELESS_WORDS = {"id", "a", "b", "x", "y", "node", "other", *_SOURCE_WORDS, *_TARGET_WORDS}
_TYPELESS_WORDS |= {"friend", "followed", "following", "neighbor", "neighbour", "manager"}
_NOT_ENDS = {"id", "label"}.union(*(ROLE_NAMES[r] for r in ("relation", "weight", "time", "split")))
_EMPTY_OR_DATE = r"^($|(19|20)\d\d$|\d{4}-\d\d|\d\d?[/.]\d\d?[/.]\d{4})"


def assign_ends(reader: Reader, table: Table, key: str | int, spaces: Spaces) -> None:
    """Give the ends that no option names to the columns that are obviously meant."""
    open_ends = [end for end in ENDS if not table.has(end)]
    if len(table.free) < len(open_ends):
        raise InputError(
            f"{table.name} has {len(table.columns)} column(s), too few for a source and a target. "
            "Check the file, or set separator."
        )
    index_of = {table.headers[i].normalized: i for i in table.free if table.has_header}
    # No normalized name holds a #.
    trained_pair = [reader.memory.training.get(f"{end} of {key}", "#") for end in ENDS]
    pairs = [[a + suffix, b + suffix] for a, b in END_NAMES for suffix in ("", "id", "node")]
    for pair in (trained_pair, *pairs):
        indices = [index_of.get(pair[ENDS.index(end)], -1) for end in open_ends]
        # Beside other candidates, "from" and "to" that hold dates are a span of time.
        dated = (_holds_dates(table.columns[index]) for index in indices)
        if -1 not in indices and not (len(table.free) > 3 and all(dated)):
            break
    else:
        indices = _guess_ends(table, len(open_ends), spaces)
    for end, index in zip(open_ends, indices, strict=True):
        table.assign(end, index)
    if table.has_header:
        for end in ENDS:
            reader.memory.decided[f"{end} of {key}"] = _header(table, end).normalized


def _holds_dates(column: pa.ChunkedArray) -> bool:
    if pa.types.is_nested(column.type):
        return False
    return all_match(column[:100].cast(pa.string()), _EMPTY_OR_DATE)


def _guess_ends(table: Table, count: int, spaces: Spaces) -> list[int]:
    """The only columns that are left, or that are named like ids, or that are named alike."""
    headers = table.headers
    left = [i for i in table.free if headers[i].normalized not in _NOT_ENDS]
    left = [i for i in left if not is_row_number(headers[i].name)]
    id_like = [i for i in left if is_id(headers[i].name) or _types_named_by(headers[i], spaces)]
    alike = [i for i in left if table.has_header and _stem(headers[i]) == _stem(headers[left[0]])]
    for indices in (left, id_like, alike):
        if len(indices) == count < 2:
            return indices
        if len(indices) == count:
            first, last = (set(_words(headers[index])) for index in indices)
            forward = first & _SOURCE_WORDS or last & _TARGET_WORDS
            backward = first & _TARGET_WORDS or last & _SOURCE_WORDS
            return indices[::-1] if backward and not forward else indices
    if not table.has_header:
        raise InputError(
            f"{table.name} has {len(table.columns)} columns and no header. Say what each is by its "
            "position, counted from 0: source and target, and weight, time, relation or "
            "edge_features for the others."
        )
    raise InputError(
        f"It is not clear which of {table.titles(table.free)} in {table.name} are the ends of an "
        "edge. Set source and target."
    )


def _header(table: Table, role: str) -> Header:
    return table.headers[table.index_of(role)]


def _words(header: Header) -> list[str]:
    boundaries = r"(?<=[a-z])(?=[A-Z])|(?<=[A-Za-z])(?=\d)|[\s._-]"
    return [word.casefold() for word in re.split(boundaries, header.name)]


def _stem(header: Header) -> str:
    """``user`` for ``user1``, ``user_b``, ``userId`` and ``from_user``."""
    return "".join(w for w in _words(header) if w not in _TYPELESS_WORDS and not w.isdecimal())


def _types_named_by(header: Header, spaces: Spaces) -> list[str]:
    """The node types that a header points to, by their names or those of their id columns."""
    stem, types = _stem(header), []
    for name, space in spaces.items():
        word = normalize(name)
        spellings = word, word.removesuffix("s"), _stem(_header(space.table, "id"))
        if name and stem and stem in spellings:
            types.append(name)
    return types


def end_types(
    reader: Reader, table: Table, declared: list[str | None], spaces: Spaces
) -> list[str]:
    """The id space of the sources and that of the targets. ``declared`` are the options' types."""
    types = [declared[side] or _header(table, end).namespace for side, end in enumerate(ENDS)]
    if "" in spaces and declared[0] and declared[0] == declared[1]:
        return ["", ""]
    if "" in spaces and any(types):
        raise InputError(
            f"The ends of {table.name} have the types {types}, but the node table has none. "
            f"Give nodes as {{{types[0] or types[1]}: FILE}}."
        )
    if "" in spaces or not (spaces or any(types)):
        _check_one_type(reader, table)
        return types
    for end, name in zip(ENDS, types, strict=True):
        if name and name not in spaces and (suggestion := suggest(name, spaces)):
            raise InputError(f"{end}_type={name!r} has no node table.{suggestion}")
    for side, end in enumerate(ENDS):
        if spaces and not types[side]:
            types[side] = _infer_type(reader, table, end, ENDS[1 - side], spaces)
    return types


def _infer_type(reader: Reader, table: Table, end: str, opposite_end: str, spaces: Spaces) -> str:
    """The one type that the column is named for, or else the one that has all its ids."""
    header = _header(table, end)
    named_types = _types_named_by(header, spaces)
    if len(named_types) == 1:
        return named_types[0]
    ids = reader.distinct(table, end)[0]
    fitting = [name for name, space in spaces.items() if (space.rows_of(ids) >= 0).all()]
    # Numbers fit a table by chance. That proves nothing if the other end is named for that table,
    # and this one for something else.
    taken = _stem(header) and fitting == _types_named_by(_header(table, opposite_end), spaces)
    if len(fitting) != 1 or (taken and _are_numbers(ids)):
        raise InputError(
            f"It is not clear of which type the {end}s in {table.title(table.index_of(end))} of "
            f"{table.name} are. Set {end}_type to one of {', '.join(spaces)}, or to a new type."
        )
    return fitting[0]


def _are_numbers(ids: pa.Array) -> bool:
    return pc.all(pc.utf8_is_digit(ids[:1000])).as_py()


def _check_one_type(reader: Reader, table: Table) -> None:
    """User 1 and film 1 must not become one node."""
    stems = {_stem(_header(table, end)) for end in ENDS}
    if table.has_header and len(stems - {""}) == 2:
        ids = [reader.distinct(table, end)[0] for end in ENDS]
        if all(map(_are_numbers, ids)) and pc.any(pc.is_in(*ids)).as_py():
            raise InputError(
                f"{table.titles(map(table.index_of, ENDS))} of {table.name} share some numbers, "
                "which may be different things or the same nodes. Set source_type and "
                "target_type: to two names, or to the same name."
            )
