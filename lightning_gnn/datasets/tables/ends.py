"""Which columns of an edge table are the source and the target."""

import re
from itertools import combinations, permutations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lightning_gnn._tabular.cells import Cells, all_match
from lightning_gnn._tabular.headers import Header, is_id, is_row_number, normalize
from lightning_gnn._tabular.table import Table
from lightning_gnn.datasets.tables.nodes import Spaces
from lightning_gnn.datasets.tables.reader import Reader
from lightning_gnn.datasets.tables.vocabulary import END_NAMES, ENDS, ROLE_NAMES
from lightning_gnn.errors import InputError
from lightning_gnn.graph.timescale import scale_of

_SOURCE_WORDS, _TARGET_WORDS = map(set, zip(*END_NAMES, strict=True))
# Words in a column's name that say nothing of its nodes' type.
_TYPELESS_WORDS = {"id", "a", "b", "x", "y", "node", "other", *_SOURCE_WORDS, *_TARGET_WORDS}
_TYPELESS_WORDS |= {"friend", "followed", "following", "neighbor", "neighbour", "manager"}
_NOT_ENDS = {"id", "label"}.union(*(ROLE_NAMES[r] for r in ("relation", "weight", "time", "split")))
_EMPTY_OR_DATE = r"^($|(19|20)\d\d$|\d{4}-\d\d|\d\d?:\d\d(:\d\d|$| )|\d\d?[/.]\d\d?[/.]\d{4})"


def assign_ends(reader: Reader, table: Table, key: str | int, spaces: Spaces) -> None:
    """Give the ends that no option names to the columns that are obviously meant."""
    open_ends = [end for end in ENDS if not table.has(end)]
    if len(table.free) < len(open_ends):
        raise InputError(
            f"{table.name} has {len(table.columns)} column(s), too few for a source and a target. "
            "Check the file, or set separator."
        )
    indices = _named_ends(reader, table, key, open_ends) if open_ends else []
    if indices is None:
        indices = _guess_ends(table, len(open_ends), spaces)
    for end, index in zip(open_ends, indices, strict=True):
        table.assign(end, index)
    if table.has_header:
        for end in ENDS:
            reader.memory.decided[f"{end} of {key}"] = header_of(table, end).normalized


def _named_ends(reader: Reader, table: Table, key: str | int, ends: list[str]) -> list[int] | None:
    """The columns that were these ends in training, or that have their usual names."""
    index_of = {table.headers[i].normalized: i for i in table.free if table.has_header}
    trained = [index_of.get(reader.memory.training.get(f"{end} of {key}", "#"), -1) for end in ends]
    if -1 not in trained:  # no normalized name holds a #
        return trained
    pairs = [[a + suffix, b + suffix] for a, b in END_NAMES for suffix in ("", "id", "node")]
    for pair in pairs:
        indices = [index_of.get(pair[ENDS.index(end)], -1) for end in ends]
        if -1 not in indices and not (len(table.free) > 3 and _is_span(reader, table, indices)):
            return indices
    return None


def _is_span(reader: Reader, table: Table, indices: list[int]) -> bool:
    """Beside other candidates, "from" and "to" may be the first and last time of something."""
    columns = [table.columns[index][:1000] for index in indices]
    if any(pa.types.is_nested(column.type) for column in columns):
        return False
    texts = [column.cast(pa.string()) for column in columns]
    if all(all_match(column[:100], _EMPTY_OR_DATE) for column in texts):
        return True
    if len(texts) < 2 or not all(all_match(column, r"^(\d+(\.\d+)?)?$") for column in texts):
        return False
    start, end = (Cells(table, index).parse("number") for index in indices)
    if (start > end).any():  # telephone numbers look like seconds since 1970, but have no order
        return False
    if (scale := scale_of(start[~np.isnan(start)])) and scale.unit:
        return True
    others = [Cells(table, i) for i in _candidates(table)[:20] if i not in indices]
    values = [cells.distinct()[0] for cells in others if not pa.types.is_nested(cells.raw.type)]
    is_pair = any(
        2 * pc.sum(pc.is_in(a, b)).as_py() > len(a) > 4 for a, b in combinations(values, 2)
    )
    if is_pair and not reader.trained:
        reader.doubt(
            "ends",
            f"{table.titles(indices)} of {table.name} are taken for the ends of the edges, but the "
            "first is never greater, as in a span of time, and two other columns share values.",
            "Set source and target.",
        )
    return False


def _candidates(table: Table) -> list[int]:
    """The columns whose names do not rule them out as ends."""
    named = [i for i in table.free if table.headers[i].normalized not in _NOT_ENDS]
    return [index for index in named if not is_row_number(table.headers[index].name)]


def are_two_roles(first: Header, second: Header) -> bool:
    """Whether the names are like ``payer`` and ``payee``, which one kind of node takes in turn."""
    agent, patient = stem(first), stem(second)
    return agent[-2:] in ("er", "or") and patient == f"{agent[:-2]}ee"


def _guess_ends(table: Table, count: int, spaces: Spaces) -> list[int]:
    """The only columns that are left, or that are named like ids, or that are named alike."""
    headers = table.headers
    left = _candidates(table)
    for pair in END_NAMES:  # a pair of usual names that is still here is a span of time
        if {headers[i].normalized for i in left} > set(pair):
            left = [i for i in left if headers[i].normalized not in pair]
    id_like = [i for i in left if is_id(headers[i].name) or types_named_by(headers[i], spaces)]
    alike = [i for i in left if table.has_header and stem(headers[i]) == stem(headers[left[0]])]
    roles = [[i, j] for i, j in permutations(left[:20], 2) if are_two_roles(headers[i], headers[j])]
    for indices in (left, id_like, alike, *roles[: len(roles) == 1]):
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


def header_of(table: Table, role: str) -> Header:
    """The header of the column with this role."""
    return table.headers[table.index_of(role)]


def _words(header: Header) -> list[str]:
    boundaries = r"(?<=[a-z])(?=[A-Z])|(?<=[A-Za-z])(?=\d)|[\s._-]"
    return [word.casefold() for word in re.split(boundaries, header.name)]


def stem(header: Header) -> str:
    """``user`` for ``user1``, ``user_b``, ``userId`` and ``from_user``."""
    return "".join(w for w in _words(header) if w not in _TYPELESS_WORDS and not w.isdecimal())


def types_named_by(header: Header, spaces: Spaces) -> list[str]:
    """The node types that a header points to, by their names or those of their id columns."""
    word_stem, types = stem(header), []
    for name, space in spaces.items():
        word = normalize(name)
        spellings = word, word.removesuffix("s"), stem(header_of(space.table, "id"))
        if name and word_stem and word_stem in spellings:
            types.append(name)
    return types
