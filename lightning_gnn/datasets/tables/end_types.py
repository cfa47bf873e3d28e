"""Of which node types the ends of an edge table are, so that user 1 and film 1 stay two nodes."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy import ndarray as Array

from lightning_gnn._tabular.cells import factorize
from lightning_gnn._tabular.headers import Header, normalize
from lightning_gnn._tabular.table import Table
from lightning_gnn.datasets.tables.ends import are_two_roles, header_of, stem, types_named_by
from lightning_gnn.datasets.tables.nodes import Spaces
from lightning_gnn.datasets.tables.reader import Reader
from lightning_gnn.datasets.tables.vocabulary import END_NAMES, ENDS
from lightning_gnn.errors import InputError, suggest

_TYPE_WORDS = ("type", "nodetype", "kind")
_SET_TYPES = "Set source_type and target_type: to two names, or to the same name."
# The rows from which the pattern of the ids is judged.
_SAMPLE = 200_000


class EndTypes(NamedTuple):
    """The id spaces of one end: their names, and if there are several each row's position."""

    names: list[str]
    codes: Array | None = None


def assign_type_columns(
    reader: Reader, table: Table, declared: list[str | None], spaces: Spaces
) -> None:
    """Give the roles ``source type`` and ``target type`` to columns that hold each row's types."""
    indices, is_stated = [], True
    for side, end in enumerate(ENDS):
        words = [pair[side] for pair in END_NAMES]
        if option := declared[side]:  # it names a type, unless it is like such a column's name
            names = [name for name in [normalize(option)] if name.endswith(_TYPE_WORDS)]
        else:
            names = [word + ending for word in words for ending in _TYPE_WORDS]
        named_after_end = header_of(table, end).normalized.removesuffix("id") + "type"
        possible = [named_after_end, *(f"{word}label" for word in words)]
        usual = table.free_named(names)
        indices += (usual or ([] if declared[side] else table.free_named(possible)))[:1]
        is_stated = is_stated and bool(usual)
    if len(indices) < 2 or not table.has_header:
        return
    evidence = f"{table.titles(indices)} of {table.name} give the ends' types."
    if "" in spaces or not is_stated:  # ids are then taken to be unique among all types
        if shared := _id_of_two_types(reader, table, indices):
            remedy = (
                "Give nodes as {type: file}."
                if spaces
                else "Name them source_type and target_type."
            )
            reader.doubt("ids", f"{evidence} The id {shared!r} has two, but is one node.", remedy)
    elif reader.applies_new_rule("ids", evidence, "Leave rules out."):
        for end, index in zip(ENDS, indices, strict=True):
            table.assign(f"{end} type", index)


def _id_of_two_types(reader: Reader, table: Table, indices: list[int]) -> str | None:
    def joined(columns: list) -> pa.ChunkedArray:
        chunks = [chunk for c in columns for chunk in reader.cells(table, c).text().chunks]
        return pa.chunked_array(chunks, pa.string())

    ends = pa.table({"id": joined(list(ENDS)), "type": joined(indices)})
    counts = ends.group_by("id").aggregate([("type", "count_distinct")])
    shared = counts.filter(pc.greater(counts["type_count_distinct"], 1))["id"]
    return pc.min(shared).as_py()


def end_types(
    reader: Reader, table: Table, declared: list[str | None], spaces: Spaces, ends_chosen: bool
) -> list[EndTypes]:
    """The id spaces of the sources and of the targets.

    Args:
        reader: The reading.
        table: Its ends have their roles.
        declared: The options ``source_type`` and ``target_type``.
        spaces: Those of the node tables.
        ends_chosen: Whether options named the ends' columns.
    """
    if table.has("source type"):
        return _types_by_row(reader, table, spaces)
    types = [declared[side] or header_of(table, end).namespace for side, end in enumerate(ENDS)]
    if "" in spaces and declared[0] and declared[0] == declared[1]:
        types = ["", ""]
    elif "" in spaces and any(types):
        raise InputError(
            f"The ends of {table.name} have the types {types}, but the node table has none. "
            f"Give nodes as {{{types[0] or types[1]}: FILE}}."
        )
    elif "" in spaces or not (spaces or any(types)):
        _check_one_type(reader, table, bool(spaces), ends_chosen)
    else:
        for side, end in enumerate(ENDS):
            _check_spelling(end, types[side], spaces)
            if spaces and not types[side]:
                types[side] = _infer_type(reader, table, end, ENDS[1 - side], spaces)
    return [EndTypes([name]) for name in types]


def _types_by_row(reader: Reader, table: Table, spaces: Spaces) -> list[EndTypes]:
    """Each pair of types is a relation, unless a column names the relations."""
    ends = []
    for end in ENDS:
        values, codes = reader.distinct(table, f"{end} type")
        ends.append(EndTypes(values.to_pylist(), codes if len(values) > 1 else None))
        for name in ends[-1].names:
            _check_spelling(end, name, spaces)
    if not table.has("relation") and any(end.codes is not None for end in ends):
        names = [reader.text(table, f"{end} type") for end in ENDS]
        relations = pc.binary_join_element_wise(*names, " to ")
        table.append(Header("relation", "relation", "relation"), relations, "relation")
    return ends


def _check_spelling(end: str, name: str, spaces: Spaces) -> None:
    if name and name not in spaces and (suggestion := suggest(name, spaces)):
        raise InputError(f"{end}_type={name!r} has no node table.{suggestion}")


def _infer_type(reader: Reader, table: Table, end: str, opposite_end: str, spaces: Spaces) -> str:
    """The one type that the column is named for, or else the one that has all its ids."""
    header = header_of(table, end)
    named_types = types_named_by(header, spaces)
    if len(named_types) == 1:
        return named_types[0]
    ids = reader.distinct(table, end)[0]
    fitting = [name for name, space in spaces.items() if (space.rows_of(ids) >= 0).all()]
    # Numbers fit a table by chance. That proves nothing if the other end is named for that table,
    # and this one for something else.
    taken = stem(header) and fitting == types_named_by(header_of(table, opposite_end), spaces)
    if len(fitting) != 1 or (taken and _are_numbers(ids)):
        raise InputError(
            f"It is not clear of which type the {end}s in {table.title(table.index_of(end))} of "
            f"{table.name} are. Set {end}_type to one of {', '.join(spaces)}, or to a new type."
        )
    return fitting[0]


def _are_numbers(ids: pa.Array | pa.ChunkedArray) -> bool:
    return bool(pc.all(pc.utf8_is_digit(ids[:1000])).as_py())


def _check_one_type(reader: Reader, table: Table, has_nodes: bool, ends_chosen: bool) -> None:
    """Name ends that share numbers, if their names or their pattern suggest two kinds of thing."""
    headers = [header_of(table, end) for end in ENDS]
    named_apart = table.has_header and len({stem(header) for header in headers} - {""}) == 2
    is_unnamed = not (table.has_header or has_nodes or table.first_bytes.startswith((b"#", b"%")))
    if reader.trained or are_two_roles(*headers) or not (named_apart or is_unnamed):
        return
    if not all(_are_numbers(reader.cells(table, end).text()) for end in ENDS):
        return
    titles = f"{table.titles(map(table.index_of, ENDS))} of {table.name}"
    text = f"{titles} share some numbers, which may be different things or the same nodes."
    if named_apart and not pc.any(pc.is_in(*(reader.distinct(table, e)[0] for e in ENDS))).as_py():
        return
    if named_apart and not ends_chosen:
        raise InputError(f"{text} {_SET_TYPES}")
    rows = np.arange(0, len(table), len(table) // _SAMPLE + 1)
    sources, targets = (reader.cells(table, end, rows).text().drop_null() for end in ENDS)
    if len(sources) == len(targets) and _may_be_two_numberings(
        sources, targets, named_apart or len(table.columns) > 3
    ):
        reader.doubt("ids", f"{text} They are taken for the same nodes.", _SET_TYPES)


def _may_be_two_numberings(
    sources: pa.ChunkedArray, targets: pa.ChunkedArray, is_suspect: bool
) -> bool:
    """Whether equal numbers at the two ends meet only as often as chance has it."""
    values, codes = factorize(pa.chunked_array(sources.chunks + targets.chunks))
    source, target = codes.astype(np.int64).reshape(2, -1)
    count, size = len(source), len(values)
    out_degree, in_degree = np.bincount(source, minlength=size), np.bincount(target, minlength=size)
    if not (out_degree * in_degree).any() or not pc.all(pc.utf8_is_digit(values)).as_py():
        return False
    numbers = values.cast(pa.float64()).to_numpy()
    pairs = np.unique((source * size + target)[source != target])
    heads, tails = np.divmod(pairs, size)
    answered = np.isin(tails * size + heads, pairs).sum()
    by_chance = np.minimum(1, out_degree[tails] * in_degree[heads] / count).sum()
    loops_by_chance = (out_degree * in_degree).sum() / count
    ascending = (numbers[source] < numbers[target]).mean()
    is_one_graph = (
        answered > 2 * by_chance + 3
        or (source == target).sum() < loops_by_chance / 3 - 1.5
        or (ascending in (0, 1) and (source != target).all())
    )
    # Two numberings each count from about 0 with few gaps, and seldom equally far.
    fewer, more = sorted((numbers[out_degree > 0], numbers[in_degree > 0]), key=np.max)
    count_apart = len(fewer) > max(5, 0.8 * fewer.max()) and more.max() > 1.2 * fewer.max() + 2
    return not is_one_graph and (is_suspect or count_apart)
