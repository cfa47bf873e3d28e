"""Work out how a text file is laid out, from its first rows."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from lightning_gnn._tabular import headers
from lightning_gnn._tabular.table import MAX_CELL, check_size
from lightning_gnn.errors import InputError

SAMPLE_ROWS = 200
TITLE_ROWS = 30
WHITESPACE = " "
NO_SEPARATOR = "\x1f"
SEPARATOR_NAMES = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}
NUMBER = re.compile(r"[-+]?(\d+(\.\d*|,\d+)?|\.\d+)([eE][-+]?\d+)?")

Record = tuple[int, list[str]]
"""The number of a row's first line, and its cells."""


@dataclass(frozen=True)
class Layout:
    """Where the table begins in a file, and its shape.

    Attributes:
        first_line: Of the header or the first row, counted from 1.
        header: The names, if they were recognised. Otherwise the first row may still be them.
        titles: Whether lines above the table are skipped that are not comments.
    """

    separator: str
    width: int
    first_line: int
    header: list[str] | None = None
    titles: bool = False


def records(name: str, lines: Iterable[str], separator: str, first: int = 1) -> Iterator[Record]:
    """Rows by Python's reader, which is slow but forgiving, and counts lines."""
    if separator == WHITESPACE:
        lines = (line.strip().replace("\t", " ") + "\n" for line in lines)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL))
    reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=True), first
    try:
        for cells in reader:
            yield line, cells
            line = first + reader.line_num
    except csv.Error as error:
        raise InputError(
            f"{name}, line {line}: a cell is longer than the limit of {MAX_CELL:,} characters. "
            "Close its quotation mark, or shorten it."
        ) from error


def is_blank(cells: list[str]) -> bool:
    return not any(cell.strip() for cell in cells)


def is_comment(cells: list[str], width: int, comments: bool | None) -> bool:
    """Undecided, ``#a,b`` with the table's width is a row: ids can begin with ``#``."""
    first = cells[0].lstrip() if cells else ""
    if first.startswith("```") and len(cells) == 1:  # the fence of text copied from a page
        return True
    if comments is False or not first.startswith(("#", "%")):
        return False
    return bool(comments) or len(cells) != width or first[1:2] in ("", " ", "\t", "#", "%")


def detect(
    name: str, lines: list[str], separator: str | None, comments: bool | None, wanted: set[str]
) -> Layout:
    """The layout of a file that begins with ``lines``. ``wanted`` are names that options give."""
    skip = 0
    if lines and (told := re.fullmatch(r'"?sep=(.)"?\s*', lines[0], re.IGNORECASE)):
        separator, skip = separator or told[1], 1
    separator = separator or _separator(name, lines[skip:], comments)
    rows = list(islice(records(name, lines[skip:], separator, 1 + skip), SAMPLE_ROWS))
    body = _body(rows, comments)
    if not body:
        raise InputError(f"{name} is empty. Check the export.")
    # Ties go to the later rows, since titles come first.
    width = Counter(len(cells) for _, cells in reversed(body)).most_common(1)[0][0]
    check_size(name, width)
    content = [row for row in rows if not (is_blank(row[1]) or is_comment(row[1], width, comments))]
    trailing = all(not cells[-1].strip() for _, cells in content[1:] if len(cells) == width)

    if len(content) > 1 and len(content[0][1]) == width - 1 > 0 and not trailing:
        typed = lines[content[0][0] - 1]  # R gives the column of row names no heading
        if typed.count('"') == 2 * width - 2:
            return Layout(separator, width, content[0][0], ["", *content[0][1]])

    best, most = None, 0
    for line, cells in rows[:TITLE_ROWS]:
        names = _as_header(cells, width, trailing and len(content) > 1)
        words = [headers.parse(cell).word for cell in names]
        known = sum(word in headers.KNOWN or word in wanted for word in words)
        above = [row for row in content if row[0] < line]
        # Below rows that look like data, one familiar word is no header.
        enough = known >= 2 or all(_is_title(row[1], width) for row in above)
        if known > most and enough and not any(map(_is_numeric_row, above)):
            best, most = Layout(separator, width, line, names, bool(above)), known
            if not above and known >= min(2, width):
                break
    if best is not None:
        return best
    if not content:
        raise InputError(f"{name} holds only comments. Check the export, or set comments=False.")
    start = _first_row(rows, content, width)
    return Layout(separator, width, start, None, start > content[0][0])


def _body(rows: list[Record], comments: bool | None) -> list[Record]:
    """The rows that show the table's shape."""
    filled = [row for row in rows if not is_blank(row[1])]
    return [row for row in filled if not is_comment(row[1], -1, comments)] or filled


def _separator(name: str, lines: list[str], comments: bool | None) -> str:
    def regularity(separator: str) -> float:
        rows = _body(list(islice(records(name, lines, separator), SAMPLE_ROWS)), comments)
        widths = [len(cells) for _, cells in rows if len(cells) > 1]
        if 2 * len(widths) <= len(rows) - (len(rows) > 2):
            return 0
        if separator == WHITESPACE and all(map(_is_numeric_row, rows[1:])) and len(rows) > 1:
            return 2  # even if the numbers have decimal commas
        return Counter(widths).most_common(1)[0][1] / len(rows)

    scores = {separator: regularity(separator) for separator in ("\t", ";", ",", "|", WHITESPACE)}
    spaced = (
        line for line in lines if re.search(r"\d\t? +\t?[-\d]", line) and line.strip()[0].isdigit()
    )
    if scores[WHITESPACE] == 2 and (not scores["\t"] or any(spaced)):
        return WHITESPACE
    # Bars and spaces are common within cells, so the others come first.
    for group in (("\t", ";", ","), ("|", WHITESPACE)):
        if scores[best := max(group, key=scores.__getitem__)]:
            return best
    return NO_SEPARATOR


def _as_header(cells: list[str], width: int, trailing: bool) -> list[str]:
    """A row as the table's names, also if it is written as a comment; else nothing."""
    cells = [cell.strip() for cell in cells]
    if cells[:1] in (["#"], ["%"]) and len(cells) == width + 1:
        cells = cells[1:]
    if len(cells) == width + 1 and not cells[-1]:
        cells = cells[:-1]
    if len(cells) == width - 1 and trailing:
        cells = [*cells, ""]
    return [cells[0].lstrip("#% ") or cells[0], *cells[1:]] if len(cells) == width else []


def _is_title(cells: list[str], width: int) -> bool:
    return len(cells) != width or 2 * sum(bool(cell.strip()) for cell in cells) <= width + (
        width > 2
    )


def _is_numeric_row(row: Record) -> bool:
    return len(row[1]) > 1 and all(NUMBER.fullmatch(cell.strip()) for cell in row[1])


def _first_row(rows: list[Record], content: list[Record], width: int) -> int:
    """Without familiar names, a title is known by an empty row or a header below it."""
    start = content[0][0]
    for (_, title), names, data in zip(
        content[:TITLE_ROWS], content[1:], content[2:], strict=False
    ):
        if not _is_title(title, width) or any(NUMBER.fullmatch(cell.strip()) for cell in title):
            break
        if not _is_title(names[1], width) and not _is_numeric_row(names) and _is_numeric_row(data):
            start = names[0]
    for line, cells in rows[:TITLE_ROWS]:
        above = [row for row in content if row[0] < line]
        below = [row for row in content if row[0] > line]
        if is_blank(cells) and above and len(below) > 1 and not any(map(_is_numeric_row, above)):
            headed = _is_numeric_row(below[1]) and not _is_numeric_row(below[0])
            if headed or all(_is_title(row[1], width) for row in above):
                start = below[0][0]
    return start
