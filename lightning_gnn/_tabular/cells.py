"""Parse a column's cells as text, numbers or dates. What could be read in two ways is refused."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy import ndarray as Array

from lightning_gnn._tabular.memory import Memory
from lightning_gnn._tabular.table import Table
from lightning_gnn.errors import InputError
from lightning_gnn.graph.ids import compose_accents

MissingMarks = Sequence[str] | Mapping[str, Sequence[str]]
"""What marks a missing cell besides an empty one: in all columns, or by column name."""

# Among numbers, dates and booleans these mean that a value is missing. Among text they are text.
_NULL_WORDS = ["na", "n/a", "#n/a", "nan", "nat", "null", "none", "-", "--", "?"]
_BOOLEANS = {"true": 1, "false": 0, "yes": 1, "no": 0, "1": 1, "0": 0}

# Numbers by their decimal mark. Thousands may be grouped by the other mark, spaces or apostrophes.
_EXPONENT = r"([eE][-+]?\d+)?$"
_NUMBERS = {
    ".": r"^[-+]?((\d+|[1-9]\d{0,2}(,\d{3})+|[1-9]\d{0,2}([ ']\d{3})+)(\.\d*)?|\.\d+)" + _EXPONENT,
    ",": r"^[-+]?(\d+|[1-9]\d{0,2}(\.\d{3})+|[1-9]\d{0,2}([ ']\d{3})+)(,\d+)?" + _EXPONENT,
}
_DATE_FORMATS = ["%Y/%m/%d", "%d.%m.%Y", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y"]
_DATE_FORMATS += ["%B %d, %Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y"]
_DATE_FORMATS += ["%d/%m/%y", "%m/%d/%y"]
_TIME_FORMATS = ["", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"]
_DATE_LIKE = (
    r"^(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d"
    r"|\d\d?[ -]\pL{3,9}[ -]\d{4}|\pL{3,9} \d\d?, \d{4})($|[ T])"
)


@dataclass(frozen=True, eq=False)
class Cells:
    """Some rows of a column, with the options on how to parse them.

    ``booleans``, ``numbers`` and ``dates`` give float64 with NaN for a missing cell, or None if
    the column holds something else. With ``strict`` they refuse the first bad cell instead.

    Attributes:
        index: The column's position in the table.
        rows: The rows of the table, or None for all.
        decimal: The decimal mark, if the user gave it.
        date_format: The format for ``strptime``, if the user gave it.
    """

    table: Table
    index: int
    rows: Array | None = None
    na: MissingMarks = ()
    decimal: str | None = None
    date_format: str | None = None
    memory: Memory = field(default_factory=Memory)

    @property
    def raw(self) -> pa.ChunkedArray:
        """The cells as the table holds them."""
        column = self.table.columns[self.index]
        return column if self.rows is None else column.take(self.rows)

    def refuse(self, bad: Array, problem: str) -> None:
        """Raise an error that names the first cell for which ``bad`` is true, if there is one."""
        if bad.any():
            row = int(bad.argmax())
            value = self.raw[row].as_py()
            where = self.table.locate(row if self.rows is None else int(self.rows[row]))
            shown = "empty" if value in (None, "") else repr(value)[:80]
            more = f" (and {bad.sum() - 1:,} more)" if bad.sum() > 1 else ""
            raise InputError(f"{where}: {self.table.title(self.index)} is {shown}{more}, {problem}")

    def text(self) -> pa.ChunkedArray:
        """The cells as they were typed, with null for a missing one."""
        column = self.raw
        if pa.types.is_floating(column.type):  # a data frame makes floats of integers with gaps
            column = pc.if_else(pc.is_nan(column), None, column)
            whole = pc.and_(pc.equal(pc.floor(column), column), pc.less(pc.abs(column), 2.0**53))
            if pc.all(whole).as_py():
                column = column.cast(pa.int64())
        try:
            column = column.cast(pa.string())
        except pa.ArrowException as error:
            title = f"{self.table.title(self.index)} of {self.table.name}"
            raise InputError(f"{title} holds {column.type}, which cannot be text.") from error
        marks = self.na
        if isinstance(marks, Mapping):
            marks = next((marks[n] for n in marks if self.table.search(n) == self.index), [])
        # For the same reason, a data frame writes the mark -1 as -1.0.
        marks = [*marks, *(f"{mark}.0" for mark in marks if mark.lstrip("-").isdecimal())]
        missing = pc.is_in(column, pa.array(["", *marks])) if marks else pc.equal(column, "")
        return with_nulls(column, missing) if pc.any(missing).as_py() else column

    def distinct(self, null_words: bool = False, verbatim: bool = False) -> tuple[pa.Array, Array]:
        """The distinct texts, and each cell's position among them, or -1 if it is missing.

        Args:
            null_words: Whether words such as ``n/a`` are missing too.
            verbatim: Keep apart the two ways in which Unicode writes an accent, as ids need.
        """
        column = self.text()
        if null_words:
            is_null = pc.is_in(pc.utf8_lower(column), pa.array(_NULL_WORDS))
            column = with_nulls(column, is_null)
        values, codes = factorize(column)
        composed = values if verbatim else compose_accents(values)
        if composed is values:
            return values, codes
        values, merged_codes = factorize(composed)
        return values, per_cell(merged_codes, codes, -1)

    def parse(self, kind: str) -> Array:
        """The cells as ``number``, ``boolean`` or ``date``. One that is none is refused."""
        values = {"number": self.numbers, "boolean": self.booleans, "date": self.dates}[kind](True)
        assert values is not None
        return values

    def booleans(self, strict: bool = False) -> Array | None:
        """0 and 1, from words such as ``true`` and ``no``."""
        values, codes = self.distinct(null_words=True)
        if not strict and not 0 < len(values) <= 12:
            return None
        meanings = [_BOOLEANS.get(value.casefold(), np.inf) for value in values.to_pylist()]
        flags = per_cell(meanings, codes, np.nan)
        if strict and np.isinf(flags).any():  # 0 and 1 in any other spelling of numbers
            with suppress(InputError):
                flags = self.parse("number").copy()
                flags[(flags != 0) & (flags != 1) & ~np.isnan(flags)] = np.inf
        if strict:
            self.refuse(np.isinf(flags), "not true or false. Correct it, or list it in na.")
        return None if np.isinf(flags).any() else flags

    def numbers(self, strict: bool = False) -> Array | None:
        """Finite numbers, in any local format and with a unit that all cells share."""
        column = self.raw
        is_numeric = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
        if strict and pa.types.is_boolean(column.type):
            return np.asarray(column.cast(pa.float64()))
        if self.na or not is_numeric:
            column = self.text()
        try:
            numbers = column.cast(pa.float64(), safe=False).to_numpy()
        except pa.ArrowInvalid:
            numbers = None
        if numbers is None or (not is_numeric and self._point_may_group_thousands(column)):
            numbers = self._formatted_numbers(strict)
        if numbers is not None:
            self.refuse(np.isinf(numbers), "which is infinite. Correct it, or list it in na.")
        return numbers

    def _point_may_group_thousands(self, column: pa.ChunkedArray) -> bool:
        """Whether ``1.200`` could be more than a thousand."""
        if mark := self.decimal or self._recall("decimal"):
            return mark == ","
        dotted = column.filter(pc.match_substring(column, "."))[:1000]
        grouped = all_match(dotted, _NUMBERS[","])
        if len(dotted) and not grouped:
            self._remember("decimal", ".")
        return grouped

    def _formatted_numbers(self, strict: bool) -> Array | None:
        """Numbers with decimal commas, grouped thousands, a unit or an accountant's minus sign."""
        values, codes = self.distinct(null_words=True)
        values, unit = _strip_unit(_plain_digits(values))
        fits = _fits_by_mark(values)
        is_number = per_cell(fits["."] | fits[","], codes, False)
        if not strict and 2 * is_number.sum() <= (codes >= 0).sum():
            return None
        self._remember("unit", unit)
        trained_unit = self._recall("unit")
        if unit and trained_unit and unit != trained_unit:
            self.refuse(codes >= 0, f"but its unit in training was {trained_unit!r}. Convert it.")

        mark = self.decimal or _evident_mark(fits) or self._recall("decimal")
        ambiguous = _matches(values, "[.,]") & fits["."] & fits[","]
        if not mark and ambiguous.any():
            marks = self._marks_in_table()
            has_commas = _matches(values, ",")[ambiguous].any()
            if not marks and not has_commas and self.table.separator != ";":
                marks = {"."}
            if len(marks) != 1:
                self.refuse(
                    per_cell(ambiguous, codes, False),
                    "whose mark may be decimal or separate thousands. Set decimal to '.' or ','.",
                )
            mark = marks.pop()
        if mark:
            self._remember("decimal", mark)
        mark = mark or "."
        self.refuse(
            per_cell(~fits[mark], codes, False),
            f"which is no number with the decimal mark {mark!r}, unlike other cells. Correct it, "
            "list it in na, or set kinds to read the column as a category.",
        )
        ungrouped = pc.replace_substring_regex(values, "[ ',]" if mark == "." else "[ '.]", "")
        numbers = pc.replace_substring(ungrouped, ",", ".").cast(pa.float64())
        return per_cell(numbers.to_numpy(), codes, np.nan)

    def _marks_in_table(self) -> set[str]:
        """The decimal marks that the table's numeric columns evidently use."""
        marks = set()
        for column in self.table.columns:
            if is_text(column.type):
                values = _plain_digits(column[:1000].cast(pa.string()).unique().drop_null())
                fits = _fits_by_mark(values)
                if 2 * (fits["."] | fits[","]).sum() > len(values):
                    marks.add(_evident_mark(fits))
        return marks - {""}

    def has_date_format(self) -> bool:
        """Whether the first cell is written as the option ``date_format`` says."""
        if not self.date_format:
            return False
        return _any_parses(self.text().drop_null()[:1].to_pylist(), self.date_format)

    def dates(self, strict: bool = False) -> Array | None:
        """Seconds since 1970. A date without a time zone counts as UTC."""
        column = self.raw
        if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
            return _seconds(column)
        values, codes = self.distinct(null_words=True)
        if strict or 2 * _matches(values, _DATE_LIKE).sum() > len(values) or self.has_date_format():
            return per_cell(self._formatted_dates(values, codes), codes, np.nan)
        return None

    def _formatted_dates(self, values: pa.Array, codes: Array) -> Array:
        """The seconds of the distinct texts, by the one format that fits them all."""
        for zone in (None, "UTC"):
            with suppress(pa.ArrowInvalid):
                return _seconds(values.cast(pa.timestamp("ns", zone)))
        texts = values.to_pylist()
        formats = ["iso", self.date_format] if self.date_format else ["iso", *_DATE_FORMATS]
        readings = {
            form: np.array([_parse_date(text, form) for text in texts])
            for form in formats
            if _any_parses(texts[:3], form)
        }
        complete = {form: times for form, times in readings.items() if not np.isnan(times).any()}
        if not complete:
            failures = map(np.isnan, readings.values())
            fewest = min(failures, key=np.sum, default=np.ones(len(texts), bool))
            self.refuse(
                per_cell(fewest, codes, False),
                "which is no date in a known form. Correct it, or set date_format, na or kinds.",
            )
        if (trained_form := self._recall("date_format")) in complete:
            return complete[trained_form]
        form, *rivals = complete
        self._remember("date_format", form)
        for rival in rivals:
            self.refuse(
                per_cell(complete[form] != complete[rival], codes, False),
                f"which can be read in two ways. Set date_format to {form!r} or {rival!r}.",
            )
        return complete[form]

    def _memory_key(self, topic: str) -> str:
        return f"{topic} of {self.table.headers[self.index].name.casefold()}"

    def _recall(self, topic: str) -> str:
        return self.memory.training.get(self._memory_key(topic), "")

    def _remember(self, topic: str, decision: str) -> None:
        self.memory.decided[self._memory_key(topic)] = decision


def with_nulls(column: pa.ChunkedArray, mask: pa.ChunkedArray) -> pa.ChunkedArray:
    """The column with null where the mask is true.

    With a scalar, ``if_else`` garbles the last texts of a sliced array in pyarrow 23 and earlier.
    """
    return pc.if_else(mask, pa.nulls(len(column), column.type), column)


def factorize(column: pa.Array | pa.ChunkedArray) -> tuple[pa.Array, Array]:
    """The distinct values in the order of their first cells, and each cell's position or -1."""
    encoded = pc.dictionary_encode(column)
    chunks = getattr(encoded, "chunks", [encoded])  # they share one dictionary
    if not chunks:
        return pa.array([], column.type), np.empty(0, np.int32)
    return chunks[-1].dictionary, np.concatenate([c.indices.fill_null(-1) for c in chunks])


def per_cell(per_value: Array | list, codes: Array, missing: float) -> Array:
    """Expand a result for each distinct value to the cells, with ``missing`` for the code -1."""
    return np.append(per_value, missing)[codes]


def is_text(dtype: pa.DataType) -> bool:
    """Whether an Arrow type is one of its string types."""
    return dtype in (pa.string(), pa.large_string(), pa.string_view())


def all_match(values: pa.Array | pa.ChunkedArray, pattern: str) -> bool:
    """Whether there are texts, and each contains the regular expression. Nulls do not count."""
    return bool(pc.all(pc.match_substring_regex(values, pattern)).as_py())


def any_match(values: pa.Array | pa.ChunkedArray, pattern: str) -> bool:
    """Whether some text contains the regular expression."""
    return bool(pc.any(pc.match_substring_regex(values, pattern)).as_py())


def _matches(values: pa.Array, pattern: str) -> Array:
    return np.asarray(pc.match_substring_regex(values, pattern))


def _strip_unit(values: pa.Array) -> tuple[pa.Array, str]:
    """``5`` for ``5 kg``, ``5%`` or ``$5`` if all values have the same unit, and that unit."""
    units = pc.replace_substring_regex(values, r"[-+]|\d[\d.,' ]*\d|\d", "").unique()
    unit = units[0].as_py() if len(units) == 1 else ""
    is_word = unit.strip().isalpha() and unit.startswith(" ")
    if is_word or unit.strip() in ("%", "$", "€", "£", "¥", "°", "°C"):
        return pc.replace_substring(values, unit, ""), unit.strip()
    return values, ""


def _plain_digits(values: pa.Array) -> pa.Array:
    """The texts with ASCII digits and spaces, and with ``-3`` for ``(3)`` and ``3-``."""
    values = pc.replace_substring(pc.utf8_normalize(values, "NFKC"), "\N{MINUS SIGN}", "-")
    return pc.replace_substring_regex(values, r"^\((\d.*)\)$|^(\d.*)-$", r"-\1\2")


def _fits_by_mark(values: pa.Array) -> dict[str, Array]:
    """For each decimal mark, which texts are numbers with that mark."""
    return {mark: _matches(values, pattern) for mark, pattern in _NUMBERS.items()}


def _evident_mark(fits: dict[str, Array]) -> str:
    """The decimal mark that more values cannot be read without, or "" if none needs one."""
    if fits[","].sum() > fits["."].sum():
        return ","
    return "." if (fits["."] & ~fits[","]).any() else ""


def _seconds(column: pa.Array | pa.ChunkedArray) -> Array:
    zone = getattr(column.type, "tz", None)
    microseconds = column.cast(pa.timestamp("us", zone), safe=False).cast(pa.int64())
    return np.asarray(microseconds.cast(pa.float64(), safe=False)) / 1e6


def _parse_date(text: str, form: str) -> float:
    """The seconds since 1970 of a date in this format, with any time of day; or else NaN."""
    text = text.removesuffix(" UTC")
    for time_form in [""] if form == "iso" else _TIME_FORMATS:
        try:
            if form == "iso":
                date = datetime.fromisoformat(text)
            else:
                date = datetime.strptime(text, form + time_form)
        except ValueError:
            continue
        return date.replace(tzinfo=date.tzinfo or UTC).timestamp()
    return np.nan


def _any_parses(texts: list[str], form: str) -> bool:
    return any(not np.isnan(_parse_date(text, form)) for text in texts)
