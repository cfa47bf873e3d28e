"""Work out a text file's separator, and where its table begins, from its first rows.

``csv.Sniffer`` cannot do this: it finds no separator in a file with titles or comments.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from lightning_gnn._tabular.headers import Vocabulary
from lightning_gnn._tabular.table import MAX_CELL, check_width
from lightning_gnn.errors import InputError

SAMPLE_ROWS = 200
TITLE_ROWS = 30
WHITESPACE = " "
NO_SEPARATOR = "\x1f"
STAND_IN = "\x01"  # for a separator of several characters; Hive writes this one itself
CODE_FENCE = "```"  # around text that was copied from a web page
NUMBER = re.compile(r"[-+]?(\d+(\.\d*|,\d+)?|\.\d+)([eE][-+]?\d+)?")


@dataclass(frozen=True)
class TextFormat:
    """The user's options on how a file is written. None leaves one to be worked out."""

    separator: str | None = None
    header: bool | None = None
    encoding: str | None = None
    comments: bool | None = None


@dataclass(frozen=True)
class Layout:
    """Where the table begins in a file, and its shape.

    Attributes:
        first_line: The line of the header or of the first row, counted from 1.
        header: The column names, if they were recognised. Otherwise the first row may hold them.
            If they are fewer than the columns, the last one names a vector.
        has_titles: Whether lines above the table are skipped that are not comments.
    """

    separator: str
    width: int
    first_line: int
    header: list[str] | None = None
    has_titles: bool = False


class _Row(NamedTuple):
    line: int
    cells: list[str]

    def is_numeric(self) -> bool:
        return len(self.cells) > 1 and all(NUMBER.fullmatch(cell.strip()) for cell in self.cells)

    def is_title(self, width: int) -> bool:
        """A title has another width than the table, or leaves about half of its cells empty."""
        filled = sum(bool(cell.strip()) for cell in self.cells)
        return len(self.cells) != width or filled <= min(width - 1, (width + 1) // 2)


def split_rows(
    name: str, lines: Iterable[str], separator: str, first_line: int
) -> Iterator[tuple[int, list[str]]]:
    """Each row's line number and cells, by Python's ``csv``, which is slow but forgiving."""
    if separator == WHITESPACE:
        lines = (line.strip().replace("\t", " ") + "\n" for line in lines)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = first_line
    try:
        for cells in reader:
            yield line, cells
            line = first_line + reader.line_num
    except csv.Error as error:
        raise InputError(
            f"{name}, line {line}: a cell is longer than the limit of {MAX_CELL:,} characters. "
            "Close its quotation mark, or shorten it."
        ) from error


def is_blank(cells: list[str]) -> bool:
    """Whether a row holds nothing but separators and spaces."""
    return not any(map(str.strip, cells))


def is_skipped(cells: list[str], width: int, comments: bool | None) -> bool:
    """Whether a row is blank or a comment.

    Unless ``comments`` says otherwise, ``#a,b`` of the table's width is data: ids can begin with #.
    """
    if is_blank(cells):
        return True
    first = cells[0].lstrip()
    if first.startswith(CODE_FENCE) and len(cells) == 1:
        return True
    if comments is False or not first.startswith(("#", "%")):
        return False
    return comments or len(cells) != width or first[1:2] in " \t#%"


def detect(name: str, lines: list[str], options: TextFormat, vocabulary: Vocabulary) -> Layout:
    """The layout of a file that begins with ``lines``."""
    separator, comments = options.separator, options.comments
    start = 0
    if lines and (excel_hint := re.fullmatch(r'"?sep=(.)"?\s*', lines[0], re.IGNORECASE)):
        separator = separator or excel_hint[1]
        start = 1
    separator = separator or _guess_separator(name, lines[start:], comments)
    rows = _sample(name, lines[start:], separator, start + 1)
    body = _body(rows, comments)
    if not body:
        raise InputError(f"{name} is empty. Check the export.")
    # Ties go to the later rows, since titles come first.
    width = Counter(len(row.cells) for row in reversed(body)).most_common(1)[0][0]
    check_width(name, width)
    content = [row for row in rows if not is_skipped(row.cells, width, comments)]
    trailing_separator = len(content) > 1 and not any(
        row.cells[-1].strip() for row in content[1:] if len(row.cells) == width
    )

    # R quotes its header, and has none for the column of row names.
    if len(content) > 1 and not trailing_separator:
        line, cells = content[0]
        if len(cells) == width - 1 and lines[line - 1].count('"') == 2 * len(cells):
            return Layout(separator, width, line, ["", *cells])

    # As in JODIE's files, the last heading may stand for all remaining columns.
    if len(content) > 1 and 2 < len(content[0].cells) < width and not trailing_separator:
        line, cells = content[0]
        if re.search(r"(?i)list|feature|vector|embedding", cells[-1]):
            return Layout(separator, width, line, list(map(str.strip, cells)))

    best, most_known = None, 0
    for line, cells in rows[:TITLE_ROWS]:
        names = _as_header(cells, width, trailing_separator)
        known = sum(vocabulary.parse(cell).normalized in vocabulary.names for cell in names)
        above = [row for row in content if row.line < line]
        # Below rows that look like data, one familiar word makes no header.
        convincing = known >= 2 or all(row.is_title(width) for row in above)
        if known > most_known and convincing and not any(map(_Row.is_numeric, above)):
            best, most_known = Layout(separator, width, line, names, bool(above)), known
            if not above and known >= min(2, width):
                break
    if best:
        return best
    if not content:
        raise InputError(f"{name} holds only comments. Check the export, or set comments=False.")
    line = _line_below_titles(rows, content, width)
    return Layout(separator, width, line, has_titles=line > content[0].line)


def long_separator(lines: list[str], comments: bool | None) -> str | None:
    """``::``, as in MovieLens, if it parts all rows alike and does not merely occur in ids."""
    rows = [line.split("::") for line in lines if not is_skipped([line], -1, comments)]
    if len({len(cells) for cells in rows}) != 1 or len(rows[0]) < 2:
        return None
    has_rival = any(min(line.count(mark) for line in map("".join, rows)) for mark in "\t;,| ")
    return "::" if not has_rival or all(c[0].isdecimal() for c in rows[1:] or rows) else None


def _sample(name: str, lines: list[str], separator: str, first_line: int = 1) -> list[_Row]:
    rows = split_rows(name, lines, separator, first_line)
    return [_Row(*row) for row in islice(rows, SAMPLE_ROWS)]


def _body(rows: list[_Row], comments: bool | None) -> list[_Row]:
    """The rows that show the table's shape. Comments count only if there is nothing else."""
    filled = [row for row in rows if not is_blank(row.cells)]
    return [row for row in filled if not is_skipped(row.cells, -1, comments)] or filled


def _guess_separator(name: str, lines: list[str], comments: bool | None) -> str:
    """The separator that gives the largest share of the rows the same width."""
    regularity = {}
    for separator in f"{STAND_IN}\t;,| ":
        rows = _body(_sample(name, lines, separator), comments)
        widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
        without_title = len(rows) - 1 if len(rows) > 2 else len(rows)
        if 2 * widths.total() > without_title:
            regularity[separator] = max(widths.values()) / len(rows)

    # The last rows were split at spaces. If that gave numbers, spaces win even over decimal
    # commas; but a file with nothing but tabs between its numbers is separated by tabs.
    spaced_numbers = len(rows) > 1 and all(map(_Row.is_numeric, rows[1:]))
    if spaced_numbers and WHITESPACE in regularity:
        numeric_lines = (line for line in lines if line.strip()[:1].isdigit())
        has_spaces = any(re.search(r"\d\t? +\t?[-\d]", line) for line in numeric_lines)
        if has_spaces or "\t" not in regularity:
            return WHITESPACE
    # Bars and spaces are common within cells, so the others come first.
    for group in (STAND_IN, "\t;,", "| "):
        if candidates := [separator for separator in group if separator in regularity]:
            return max(candidates, key=regularity.__getitem__)
    return NO_SEPARATOR


def _as_header(cells: list[str], width: int, trailing_separator: bool) -> list[str]:
    """A row as column names, even if it is written as a comment. Empty if it does not fit."""
    cells = list(map(str.strip, cells))
    if len(cells) == width + 1 and cells[0] in ("#", "%"):
        del cells[0]
    elif len(cells) == width + 1 and not cells[-1]:
        del cells[-1]
    elif len(cells) == width - 1 and trailing_separator:
        cells.append("")
    return [cells[0].lstrip("#% ") or cells[0], *cells[1:]] if len(cells) == width else []


def _line_below_titles(rows: list[_Row], content: list[_Row], width: int) -> int:
    """Without familiar names, a title is known by a header or a blank row below it."""
    start = content[0].line
    for title, header, data in zip(content[:TITLE_ROWS], content[1:], content[2:], strict=False):
        if not title.is_title(width) or any(NUMBER.fullmatch(c.strip()) for c in title.cells):
            break
        if not header.is_title(width) and not header.is_numeric() and data.is_numeric():
            start = header.line
    for line, cells in rows[:TITLE_ROWS]:
        above = [row for row in content if row.line < line]
        below = [row for row in content if row.line > line]
        if is_blank(cells) and above and len(below) > 1 and not any(map(_Row.is_numeric, above)):
            header_follows = below[1].is_numeric() and not below[0].is_numeric()
            if header_follows or all(row.is_title(width) for row in above):
                start = below[0].line
    return start
