"""Read a delimited text file, with every cell as text."""

import codecs
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from lightning_gnn._tabular import dialect, headers
from lightning_gnn._tabular.dialect import NUMBER, Layout, Record
from lightning_gnn._tabular.oddities import check_cells, ends_with_totals
from lightning_gnn._tabular.table import MAX_CELL, Table
from lightning_gnn.errors import InputError

_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"BZh9": "bz2", b"\x28\xb5\x2f\xfd": "zstd"}


@dataclass(frozen=True)
class Format:
    """The options on how a file is written. None leaves one to be worked out."""

    separator: str | None = None
    header: bool | None = None
    encoding: str | None = None
    comments: bool | None = None


def decoded(path: Path, encoding: str | None) -> tuple[bytes, str]:
    """A file's text as UTF-8, and the name of its encoding if that was another."""
    data = path.read_bytes()
    try:
        for magic, compression in _COMPRESSIONS.items():
            if data.startswith(magic):
                data = pa.input_stream(pa.py_buffer(data), compression=compression).read()
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{path} is cut off or damaged ({error}). Copy it again.") from error
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{path} is a workbook or an archive. Save its table as CSV or Parquet.")
    if encoding is None:
        if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            encoding = "UTF-16"
        elif b"\0" in data[:2]:
            encoding = "UTF-16-BE" if data[0] == 0 else "UTF-16-LE"
        else:
            data = data.removeprefix(codecs.BOM_UTF8)
            try:
                if not data.isascii():
                    data.decode()
                return data, ""
            except UnicodeDecodeError:
                encoding = "Windows-1252"
    try:
        return data.decode(encoding).removeprefix("\ufeff").encode(), encoding
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{path} is not {encoding} text ({error}). Save it as UTF-8, or set encoding."
        ) from error


def read_text(
    path: Path, form: Format, wanted: set[str], ids: list[pa.Array]
) -> tuple[Table, list[str]]:
    """The table, and what was decided about the file.

    Args:
        path: The file.
        form: What the user said about it.
        wanted: The names of columns that options give, as :func:`headers.word` makes them.
        ids: Known ids, which are no header.
    """
    name, (data, encoding) = str(path), decoded(path, form.encoding)
    banner, data = data[:40], _without_size_line(data)
    head = list(islice(_lines(data), dialect.SAMPLE_ROWS + dialect.TITLE_ROWS))
    layout = dialect.detect(name, head, form.separator, form.comments, wanted)
    if form.header is False and layout.header is not None:
        layout = Layout(layout.separator, layout.width, layout.first_line, None, layout.titles)

    def rows() -> Iterator[Record]:
        lines = islice(_lines(data), layout.first_line - 1, None)
        found = dialect.records(name, lines, layout.separator, layout.first_line)
        for line, cells in islice(found, layout.header is not None, None):
            if not (dialect.is_blank(cells) or _is_remark(cells, layout, form.comments)):
                yield line, cells

    columns = _fast(data, head, layout, form.comments) or _slow(name, rows(), layout.width)
    names, skipped = layout.header, 0
    if names is None and len(columns[0]):
        first = [column[0].as_py() for column in columns]
        if _is_header(name, first, columns, ids) if form.header is None else form.header:
            names, skipped, columns = first, 1, [column[1:] for column in columns]

    def place(row: int) -> str:
        """Lines are counted only for a message. ``data`` is not kept for that."""
        nonlocal data
        data = _without_size_line(decoded(path, form.encoding)[0])
        found = next(islice(rows(), row + skipped, None), None)
        return f"{name}, line {found[0]:,}" if found else f"{name}, an added node"

    while len(columns) > 1 and not (names and names[len(columns) - 1]) and _is_empty(columns[-1]):
        columns = columns[:-1]  # from a separator at the end of each line
    made_up = [f"column {index}" for index in range(layout.width)]
    headings = [headers.parse(each) for each in (names or made_up)[: len(columns)]]
    if banner.startswith(b"% bip") and len(headings) > 1:  # KONECT's mark of two kinds of node
        headings[:2] = headings[0]._replace(space="left"), headings[1]._replace(space="right")
    table = Table(name, headings, columns, place, names is not None, layout.separator)
    check_cells(table, quoted=b'"' in data, comments=form.comments)
    data = b""
    facts = [dialect.SEPARATOR_NAMES.get(layout.separator, ""), encoding]
    facts.append("" if names else "no header")
    facts.append(f"{layout.first_line - 1} title line(s) skipped" * layout.titles)
    if ends_with_totals(table):
        table.columns = [column[:-1] for column in columns]
        facts.append("a last row of totals left out")
    return table, [fact for fact in facts if fact]


def _without_size_line(data: bytes) -> bytes:
    """In Matrix Market's files the first row gives the matrix's size. It becomes a comment."""
    if not data.startswith(b"%%MatrixMarket"):
        return data
    return re.sub(rb"(?m)^(?= *\d)", b"% ", data, count=1)


def _is_remark(cells: list[str], layout: Layout, comments: bool | None) -> bool:
    """Within the table, a row of its width is a comment only if spaces or nothing separate."""
    delimited = comments is None and layout.separator in "\t,;|" and len(cells) == layout.width
    return not delimited and dialect.is_comment(cells, layout.width, comments)


def _is_empty(column: pa.ChunkedArray) -> bool:
    return len(column) > 0 and not column[0].as_py() and pc.all(pc.equal(column, "")).as_py()


def _lines(data: bytes) -> Iterator[str]:
    return iter(io.TextIOWrapper(io.BytesIO(data), "utf-8", newline=""))


def _fast(
    data: bytes, head: list[str], layout: Layout, comments: bool | None
) -> list[pa.ChunkedArray] | None:
    """The columns by pyarrow, or None for a file that needs the forgiving reader."""
    quoted = b'"' in data
    if quoted and layout.separator != " " and f'{layout.separator} "'.encode() in data:
        return None
    start, names = (
        sum(len(line.encode()) for line in head[: layout.first_line - 1]),
        [f"{i}" for i in range(layout.width)],
    )
    if layout.header is not None:
        if head[layout.first_line - 1].count('"') % 2:
            return None
        start += len(head[layout.first_line - 1].encode())

    def irregular(row: csv.InvalidRow) -> str:
        cells = row.text.split(None if layout.separator == " " else layout.separator)
        harmless = dialect.is_blank(cells) or dialect.is_comment(cells, layout.width, comments)
        return "skip" if harmless else "error"

    try:
        table = csv.read_csv(
            pa.BufferReader(pa.py_buffer(data)[start:]),
            csv.ReadOptions(column_names=names, block_size=4 * MAX_CELL),
            csv.ParseOptions(
                delimiter=layout.separator, newlines_in_values=quoted, invalid_row_handler=irregular
            ),
            csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    columns = [pc.utf8_trim_whitespace(column) for column in table.columns]
    if layout.separator == " " and (
        b"\t" in data or any(pc.any(pc.equal(c, "")).as_py() for c in columns)
    ):
        return None
    unwanted = pc.equal(columns[0], "")
    for column in columns[1:] if pc.any(unwanted).as_py() else ():
        unwanted = pc.and_(unwanted, pc.equal(column, ""))
    comments = False if comments is None and layout.separator in "\t,;|" else comments
    marks = [b"```"] * (layout.width == 1) + [b"#", b"%"] * (comments is not False)
    if any(data.find(mark, start) >= 0 for mark in marks):
        fence, rest = "|^```" * (layout.width == 1), "" if comments else "([ \t#%]|$)"
        pattern = fence[1:] if comments is False else f"^[#%]{rest}{fence}"
        unwanted = pc.or_(unwanted, pc.match_substring_regex(columns[0], pattern))
    return [c.filter(pc.invert(unwanted)) for c in columns] if pc.any(unwanted).as_py() else columns


def _slow(name: str, rows: Iterator[Record], width: int) -> list[pa.ChunkedArray]:
    chunks: list[list[pa.Array]] = [[] for _ in range(width)]
    while batch := list(islice(rows, 1 + 1_000_000 // width)):
        for line, cells in batch:
            if len(cells) < width or not dialect.is_blank(cells[width:]):
                raise InputError(
                    f"{name}, line {line:,} has {len(cells)} cell(s), but the table has {width} "
                    f"columns: {' | '.join(cells)[:80]!r}. Correct the line, quote a cell that "
                    "holds the separator, begin a title with #, or set separator."
                )
        for own, column in zip(
            chunks, zip(*(cells for _, cells in batch), strict=False), strict=False
        ):
            own.append(pc.utf8_trim_whitespace(pa.array(column, pa.string())))
    return [pa.chunked_array(own, pa.string()) for own in chunks]


def _is_header(
    name: str, first: list[str], columns: list[pa.ChunkedArray], ids: list[pa.Array]
) -> bool:
    """Whether a first row without familiar names is a header."""
    below = [[cell for cell in column[1:101].to_pylist() if cell] for column in columns]
    numeric = [bool(cells) and all(map(NUMBER.fullmatch, cells)) for cells in below]
    texts = [cell for cell in first if cell and not NUMBER.fullmatch(cell)]
    missing = {"na", "n/a", "nan", "null", "none"}
    if any(
        n and cell in texts and cell.casefold() not in missing
        for n, cell in zip(numeric, first, strict=True)
    ):
        return True
    if not texts or any(NUMBER.fullmatch(cell) for cell in first):
        return False

    def shape(cell: str) -> str:
        return re.sub(r"\d+", "0", cell)

    for cell, cells in zip(first, below, strict=True):
        alike = shape(cell) != cell and shape(cell) in map(shape, cells)
        if alike or (len(cell) > 11 and len(cells) > 3 and set(map(len, cells)) == {len(cell)}):
            return False
    pools = [*(column[1:] for column in columns), *ids]
    if any(pc.any(pc.is_in(pool, pa.array(texts, pool.type))).as_py() for pool in pools):
        return False
    if (
        ids
        or any(map(headers.is_id, texts))
        or len({re.sub(r"[\W_]*(\d|\b\w|_\w)$", "", t) for t in texts[:2]} - {""}) == 1 < len(texts)
    ):
        return True
    raise InputError(
        f"It is not clear whether the first row of {name}, {', '.join(first)[:80]!r}, names the "
        "columns or is data. Set header to true or false."
    )
