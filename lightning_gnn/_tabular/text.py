"""Read a delimited text file, with every cell as text."""

import io
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from lightning_gnn._tabular import dialect, headers
from lightning_gnn._tabular.dialect import NUMBER, WHITESPACE, Layout, TextFormat
from lightning_gnn._tabular.suspicious_rows import check_rows, drop_totals
from lightning_gnn._tabular.table import MAX_CELL, Table
from lightning_gnn.errors import InputError

_SEPARATOR_NAMES = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}
# With one of these separators, a row of the table's width is never taken for a comment unasked.
_DELIMITERS = "\t,;|"
_MISSING = {"na", "n/a", "nan", "null", "none"}


def read_text(
    name: str,
    content: Callable[[], tuple[bytes, str]],
    options: TextFormat,
    vocabulary: headers.Vocabulary,
    known_values: Sequence[pa.Array],
) -> Table:
    """The table in a text file.

    Args:
        name: What messages call it.
        content: Reads the file as UTF-8, and gives the name of its encoding if that was another.
        options: How it is written.
        vocabulary: The column names that the caller expects.
        known_values: A first row that holds one of these is no header.
    """
    comments = options.comments
    data, encoding = content()
    separator = options.separator or dialect.long_separator(_head(data), comments)
    data = _as_plain_text(data, separator)
    if len(separator or "") > 1:
        options = replace(options, separator=dialect.STAND_IN)
    head = _head(data)
    layout = dialect.detect(name, head, options, vocabulary)
    if options.header is False:
        layout = replace(layout, header=None)
    columns = _parse_with_pyarrow(data, head, layout, comments)
    if columns is None:
        columns = _parse_with_python(name, data, layout, comments)

    names, header_rows = layout.header, 0
    if names is None and len(columns[0]):
        first_row = [column[0].as_py() for column in columns]
        has_header = options.header
        if has_header is None:
            has_header = _is_header(name, first_row, columns, known_values)
        if has_header:
            names, header_rows = first_row, 1
            columns = [column[1:] for column in columns]
    if names and len(names) < len(columns):
        columns[len(names) - 1 :] = [_as_vectors(name, names[-1], columns[len(names) - 1 :])]
    # A separator at the end of each line makes an empty column without a name.
    while len(columns) > 1 and not (names and names[len(columns) - 1]) and _is_empty(columns[-1]):
        columns.pop()

    def locate(row: int) -> str:
        """Only a message needs a line number, so the file is read again rather than kept."""
        rows = _data_rows(name, _as_plain_text(content()[0], separator), layout, comments)
        for line, _ in islice(rows, row + header_rows, None):
            return f"{name}, line {line:,}"
        return name

    parsed = [vocabulary.parse(names[i] if names else f"column {i}") for i in range(len(columns))]
    facts = [
        _SEPARATOR_NAMES.get(separator or layout.separator, separator),
        encoding,
        "" if names else "no header",
        f"{layout.first_line - 1} title line(s) skipped" if layout.has_titles else "",
    ]
    table = Table(name, parsed, columns, locate, bool(names), layout.separator, data[:1000])
    table.facts += filter(None, facts)
    check_rows(table, b'"' in data, comments)
    drop_totals(table)
    return table


def continuation(
    first: Table, data: bytes, options: TextFormat, vocabulary: headers.Vocabulary
) -> Callable[[bytes], Table]:
    """A function that reads further lines of the file whose ``data`` gave ``first``."""
    comments, count = options.comments, len(first.columns)
    separator = options.separator or dialect.long_separator(_head(data), comments)
    head = _head(_as_plain_text(data, separator))
    width = dialect.detect(
        first.name, head, replace(options, separator=first.separator), vocabulary
    ).width
    layout, like = (
        Layout(first.separator, width, 1),
        replace(first, headers=[*first.headers], columns=[]),
    )

    def read(lines: bytes) -> Table:
        lines = _as_plain_text(lines, separator)
        name = f"{like.name} (counting from one of its later lines)"
        columns = _parse_with_pyarrow(lines, _head(lines), layout, comments)
        if columns is None:
            columns = _parse_with_python(name, lines, layout, comments)
        if len(columns[0]) and not all(map(_is_empty, columns[count:])):
            raise InputError(f"{like.name} has more columns than names. Give each a heading.")
        table = replace(like, headers=[*like.headers], columns=columns[:count], roles={})
        table.locate = lambda row: f"{name}, row {row + 1:,}"
        check_rows(table, b'"' in lines, comments)
        return table

    return read


def _as_plain_text(data: bytes, separator: str | None) -> bytes:
    if separator and len(separator) > 1:  # neither pyarrow nor csv takes such a one
        data = data.replace(separator.encode(), dialect.STAND_IN.encode())
    if data.startswith(b"%%MatrixMarket"):  # its first row gives a size: make that a comment
        data = re.sub(rb"(?m)^(?= *\d)", b"% ", data, count=1)
    return data


def _as_vectors(name: str, heading: str, columns: list[pa.ChunkedArray]) -> pa.ChunkedArray:
    try:
        matrix = np.column_stack([column.cast(pa.float32()).to_numpy() for column in columns])
    except pa.ArrowInvalid as error:
        raise InputError(
            f"The last heading of {name}, {heading!r}, stands for {len(columns)} columns, which "
            f"are not all numbers ({error}). Give each column a heading."
        ) from error
    return pa.chunked_array([pa.FixedSizeListArray.from_arrays(matrix.ravel(), len(columns))])


def _head(data: bytes) -> list[str]:
    return list(islice(_lines(data), dialect.SAMPLE_ROWS + dialect.TITLE_ROWS))


def _lines(data: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="")


def _is_empty(column: pa.ChunkedArray) -> bool:
    return len(column) > 0 and not column[0].as_py() and pc.all(pc.equal(column, "")).as_py()


def _parse_with_pyarrow(
    data: bytes, head: list[str], layout: Layout, comments: bool | None
) -> list[pa.ChunkedArray] | None:
    """The columns, or None for a file that only the slower ``_parse_with_python`` reads rightly."""
    separator, quoted = layout.separator, b'"' in data
    spaced = separator == WHITESPACE
    if quoted and not spaced and f'{separator} "'.encode() in data:
        return None  # pyarrow sees no quotation mark after a space
    skipped_lines = head[: layout.first_line if layout.header else layout.first_line - 1]
    if layout.header and skipped_lines[-1].count('"') % 2:
        return None  # the header spans several lines
    start = len("".join(skipped_lines).encode())
    names = list(map(str, range(layout.width)))

    def on_wrong_width(row: csv.InvalidRow) -> str:
        cells = row.text.split(None if spaced else separator)
        return "skip" if dialect.is_skipped(cells, layout.width, comments) else "error"

    try:
        table = csv.read_csv(
            pa.BufferReader(pa.py_buffer(data)[start:]),
            csv.ReadOptions(column_names=names, block_size=4 * MAX_CELL),
            csv.ParseOptions(
                delimiter=separator, newlines_in_values=quoted, invalid_row_handler=on_wrong_width
            ),
            csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    columns = list(map(pc.utf8_trim_whitespace, table.columns))
    if spaced and (b"\t" in data or any(pc.any(pc.equal(c, "")).as_py() for c in columns)):
        return None  # pyarrow does not merge runs of white space

    # Blank rows and comments that have the table's width are still among the rows.
    unwanted = pc.equal(columns[0], "")
    if pc.any(unwanted).as_py():
        for column in columns[1:]:
            unwanted = pc.and_(unwanted, pc.equal(column, ""))
    patterns = {dialect.CODE_FENCE: ""} if layout.width == 1 else {}
    if comments or (comments is None and separator not in _DELIMITERS):
        patterns |= dict.fromkeys("#%", "" if comments else "([ \t#%]|$)")
    for mark, ending in patterns.items():
        if data.find(mark.encode(), start) >= 0:
            unwanted = pc.or_(unwanted, pc.match_substring_regex(columns[0], f"^{mark}{ending}"))
    if pc.any(unwanted).as_py():
        return [column.filter(pc.invert(unwanted)) for column in columns]
    return columns


def _data_rows(
    name: str, data: bytes, layout: Layout, comments: bool | None
) -> Iterator[tuple[int, list[str]]]:
    """The line number and the cells of each row below the titles and a recognised header."""
    lines = islice(_lines(data), layout.first_line - 1, None)
    rows = dialect.split_rows(name, lines, layout.separator, layout.first_line)
    delimited = comments is None and layout.separator in _DELIMITERS
    for line, cells in islice(rows, 1 if layout.header else 0, None):
        may_be_comment = False if delimited and len(cells) == layout.width else comments
        if not dialect.is_skipped(cells, layout.width, may_be_comment):
            yield line, cells


def _parse_with_python(
    name: str, data: bytes, layout: Layout, comments: bool | None
) -> list[pa.ChunkedArray]:
    """The columns, converted a million cells at a time to bound the memory."""
    rows, width = _data_rows(name, data, layout, comments), layout.width
    columns: list[list[pa.Array]] = [[] for _ in range(width)]
    while batch := list(islice(rows, 1 + 1_000_000 // width)):
        for line, cells in batch:
            if len(cells) < width or not dialect.is_blank(cells[width:]):
                raise InputError(
                    f"{name}, line {line:,} has {len(cells)} cell(s), but the table has {width} "
                    f"columns: {' | '.join(cells)[:80]!r}. Correct the line, quote a cell that "
                    "holds the separator, begin a title with #, or set separator."
                )
        transposed = zip(*(cells for _, cells in batch), strict=False)
        for chunks, texts in zip(columns, transposed, strict=False):
            chunks.append(pc.utf8_trim_whitespace(pa.array(texts, pa.string())))
    return [pa.chunked_array(chunks, pa.string()) for chunks in columns]


def _is_header(
    name: str, row: list[str], columns: list[pa.ChunkedArray], known_values: Sequence[pa.Array]
) -> bool:
    """Whether a first row without familiar names is a header. An unclear one is refused."""
    words = [cell for cell in row if cell and not NUMBER.fullmatch(cell)]
    looks_like_data = not words or any(map(NUMBER.fullmatch, row))
    for cell, column in zip(row, columns, strict=True):
        below = list(filter(None, column[1:101].to_pylist()))
        above_numbers = below and all(map(NUMBER.fullmatch, below))
        if above_numbers and cell in words and cell.casefold() not in _MISSING:
            return True
        numbered_alike = _pattern(cell) != cell and _pattern(cell) in map(_pattern, below)
        hash_like = len(cell) > 11 and len(below) > 3 and set(map(len, below)) == {len(cell)}
        looks_like_data = looks_like_data or numbered_alike or hash_like
    pools = [*(column[1:] for column in columns), *known_values]
    if looks_like_data or any(pc.any(pc.is_in(p, pa.array(words, p.type))).as_py() for p in pools):
        return False
    stems = {re.sub(r"[\W_]*(\d|\b\w|_\w)$", "", word) for word in words[:2]} - {""}
    named_alike = len(words) > 1 and len(stems) == 1  # such as user_a and user_b
    if known_values or named_alike or any(map(headers.is_id, words)):
        return True
    raise InputError(
        f"It is not clear whether the first row of {name}, {', '.join(row)[:80]!r}, names the "
        "columns or is data. Set header to true or false."
    )


def _pattern(cell: str) -> str:
    """The same text for ``u1`` and ``u23``."""
    return re.sub(r"\d+", "0", cell)
