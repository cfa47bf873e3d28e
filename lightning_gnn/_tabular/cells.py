"""Read a column's cells as text, numbers or dates. What could be read in two ways is refused."""

import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy import ndarray as Array

from lightning_gnn._tabular.memory import Memory
from lightning_gnn._tabular.table import Table
from lightning_gnn.errors import InputError

# Among numbers, dates and booleans these mean that there is none. Among text they are text.
ABSENT = ["na", "n/a", "#n/a", "nan", "nat", "null", "none", "-", "--", "?"]
BOOLEANS = {"true": 1, "false": 0, "yes": 1, "no": 0, "1": 1, "0": 0}

_EXPONENT = r"([eE][-+]?\d+)?$"
_STYLES = {
    ".": r"^[-+]?((\d+|[1-9]\d{0,2}(,\d{3})+|[1-9]\d{0,2}([ ']\d{3})+)(\.\d*)?|\.\d+)" + _EXPONENT,
    ",": r"^[-+]?(\d+|[1-9]\d{0,2}(\.\d{3})+|[1-9]\d{0,2}([ ']\d{3})+)(,\d+)?" + _EXPONENT,
}
_DAYS = ["%Y/%m/%d", "%d.%m.%Y", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y"]
_DAYS += ["%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d/%m/%y", "%m/%d/%y"]
_CLOCKS = ["", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"]
_DATE_LIKE = (
    r"^(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d"
    r"|\d\d?[ -]\pL{3,9}[ -]\d{4}|\pL{3,9} \d\d?, \d{4})($|[ T])"
)


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


@dataclass(frozen=True, eq=False)
class Cells:
    """Some rows of a column, with the options on how to read them.

    Attributes:
        rows: Of the table; None for all.
        na: What marks a missing cell besides an empty one, in all columns or by their names.
        decimal: The decimal mark, if the user gave it.
        date_format: For ``strptime``, if the user gave it.
    """

    table: Table
    index: int
    rows: Array | None = None
    na: list[str] | Mapping[str, list[str]] = ()  # type: ignore[assignment]
    decimal: str | None = None
    date_format: str | None = None
    memory: Memory = field(default_factory=Memory)

    def _key(self, what: str) -> str:
        return f"{what} of {self.table.headings[self.index].name.casefold()}"

    @property
    def raw(self) -> pa.ChunkedArray:
        column = self.table.columns[self.index]
        return column if self.rows is None else column.take(self.rows)

    def refuse(self, bad: Array, problem: str) -> None:
        """If any of the mask is true, raise an error about the first such cell."""
        if bad.any():
            row = int(bad.argmax())
            value = self.raw[row].as_py()
            place = self.table.place(row if self.rows is None else int(self.rows[row]))
            shown = "empty" if value in (None, "") else repr(value)[:80]
            more = f" (and {int(bad.sum()) - 1:,} more)" if bad.sum() > 1 else ""
            raise InputError(f"{place}: {self.table.title(self.index)} is {shown}{more}, {problem}")

    def text(self) -> pa.ChunkedArray:
        """The cells as they were typed, with null for a missing one."""
        column = self.raw
        if pa.types.is_floating(column.type):  # whole numbers become floats beside a gap
            column = pc.if_else(pc.is_nan(column), None, column)
            if pc.all(
                pc.and_(pc.equal(pc.floor(column), column), pc.less(pc.abs(column), 2.0**53))
            ).as_py():
                column = column.cast(pa.int64())
        try:
            column = column.cast(pa.string())
        except pa.ArrowException as error:
            title = f"{self.table.title(self.index)} of {self.table.name}"
            raise InputError(f"{title} holds {column.type}, which cannot be text.") from error
        marks = self.na
        if isinstance(marks, Mapping):
            own = (m for name, m in marks.items() if self.table.search(name) == self.index)
            marks = next(own, [])
        # Beside a gap, a data frame writes -1 as -1.0.
        marks = [*marks, *(f"{mark}.0" for mark in marks if mark.lstrip("-").isdecimal())]
        missing = pc.is_in(column, pa.array(["", *marks])) if marks else pc.equal(column, "")
        return pc.if_else(missing, None, column) if pc.any(missing).as_py() else column

    def distinct(self, absent: bool = False, verbatim: bool = False) -> tuple[pa.Array, Array]:
        """The distinct texts, and each cell's position among them or -1.

        Args:
            absent: Whether the words in ``ABSENT`` are missing too.
            verbatim: For ids. Otherwise the two ways to write an accent are made one.
        """
        column = self.text()
        if absent:
            column = pc.if_else(pc.is_in(pc.utf8_lower(column), pa.array(ABSENT)), None, column)
        values, codes = factorised(column)
        if verbatim or pc.all(pc.string_is_ascii(values)).as_py() is not False:
            return values, codes
        values, places = factorised(pa.chunked_array([composed(values)]))
        return values, np.append(places, -1)[codes]

    def booleans(self, forced: bool = False) -> Array | None:
        """0, 1 and NaN; or None if the column holds something else."""
        values, codes = self.distinct(absent=True)
        if len(values) > 12 and not forced:
            return None
        known = [BOOLEANS.get(value.casefold(), np.inf) for value in values.to_pylist()]
        found = np.array([*known, np.nan])[codes]
        if forced:
            self.refuse(np.isinf(found), "not true or false. Correct it, or list it in na.")
        return None if np.isinf(found).any() or not (forced or known) else found

    def numbers(self, forced: bool = False) -> Array | None:
        """float64 with NaN for a missing one; or None if most cells are no numbers."""
        column = self.raw
        numeric = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
        column = column if numeric and not self.na else self.text()
        try:
            found = column.cast(pa.float64(), safe=False).to_numpy()
            if not numeric and self._point_may_group(column):
                raise pa.ArrowInvalid
        except pa.ArrowInvalid:
            if (found := self._written_numbers(forced)) is None:
                return None
        self.refuse(np.isinf(found), "which is infinite. Correct it, or list it in na.")
        return found

    def _point_may_group(self, column: pa.ChunkedArray) -> bool:
        """Whether ``1.200`` could be more than a thousand."""
        if (mark := self.decimal or self.memory.recall(self._key("decimal"))) or not len(column):
            return mark == ","
        dotted = column.filter(pc.match_substring(column, "."))[:1000]
        grouped = bool(pc.all(pc.match_substring_regex(dotted, _STYLES[","])).as_py())
        if len(dotted) and not grouped:
            self.memory.note(self._key("decimal"), ".")
        return grouped

    def _written_numbers(self, forced: bool) -> Array | None:
        values, codes = self.distinct(absent=True)
        values, unit = _without_unit(_tidied(values))
        fits = {mark: _matches(values, style) for mark, style in _STYLES.items()}
        counts = np.bincount(codes + 1, minlength=len(values) + 1)[1:]
        if not forced and 2 * counts[fits["."] | fits[","]].sum() <= counts.sum():
            return None
        self.memory.note(self._key("unit"), unit)
        if (then := self.memory.recall(self._key("unit"))) and unit not in ("", then):
            self.refuse(codes >= 0, f"but its unit in training was {then!r}. Convert it.")
        mark = self.decimal or _evidence(fits) or self.memory.recall(self._key("decimal"))
        if not mark and (unclear := _matches(values, "[.,]") & fits["."] & fits[","]).any():
            usual = self.table.separator != ";" and not _matches(values, ",")[unclear].any()
            marks = self._marks_of_the_table() or ({"."} if usual else set())
            mark = marks.pop() if len(marks) == 1 else ""
            self.refuse(
                np.append(unclear & (not mark), False)[codes],
                "whose mark may be decimal or separate thousands. Set decimal to '.' or ','.",
            )
        if mark:
            self.memory.note(self._key("decimal"), mark)
        mark = mark or "."
        self.refuse(
            np.append(~fits[mark], False)[codes],
            f"which is no number with the decimal mark {mark!r}, unlike other cells. Correct it, "
            "list it in na, or set kinds to read the column as a category.",
        )
        plain = pc.replace_substring_regex(values, "[ ',]" if mark == "." else "[ '.]", "")
        numbers = pc.replace_substring(plain, ",", ".").cast(pa.float64())
        return np.append(numbers.to_numpy(), np.nan)[codes]

    def _marks_of_the_table(self) -> set[str]:
        marks = set()
        for column in self.table.columns:
            if is_text(column.type):
                values = _tidied(column[:1000].cast(pa.string()).unique().drop_null())
                fits = {mark: _matches(values, style) for mark, style in _STYLES.items()}
                if 2 * (fits["."] | fits[","]).sum() > len(values):
                    marks.add(_evidence(fits))
        return marks - {""}

    def has_date_format(self) -> bool:
        """Whether the first cell is written as the option ``date_format`` says."""
        first = self.text().drop_null()[:1].to_pylist() if self.date_format else []
        return any(not np.isnan(_any_clock(text, str(self.date_format))) for text in first)

    def dates(self, forced: bool = False) -> Array | None:
        """Seconds since 1970 in float64, with NaN; or None if most cells are no dates.

        A date without a time zone counts as UTC.
        """
        column = self.raw
        if not (pa.types.is_timestamp(column.type) or pa.types.is_date(column.type)):
            values, codes = self.distinct(absent=True)
            like = _matches(values, _DATE_LIKE).sum() * 2 > len(values)
            if not (forced or like or self.has_date_format()):
                return None
            return np.append(self._written_dates(values, codes), np.nan)[codes]
        return _seconds(column)

    def _written_dates(self, values: pa.Array, codes: Array) -> Array:
        for zone in (None, "UTC"):
            try:
                return _seconds(values.cast(pa.timestamp("ns", zone)))
            except pa.ArrowInvalid:
                continue
        texts = values.to_pylist()
        days = ["iso", self.date_format] if self.date_format else ["iso", *_DAYS]
        readings = {
            day: np.array([_any_clock(text, day) for text in texts])
            for day in days
            if any(not np.isnan(_any_clock(text, day)) for text in texts[:3])
        }
        whole = {day: found for day, found in readings.items() if not np.isnan(found).any()}
        if not whole:
            best = min(readings.values(), key=lambda found: np.isnan(found).sum(), default=None)
            bad = np.ones(len(texts), bool) if best is None else np.isnan(best)
            self.refuse(
                np.append(bad, False)[codes],
                "which is no date in a known form. Correct it, or set date_format, na or kinds.",
            )
        if (then := self.memory.recall(self._key("date_format"))) in whole:
            return whole[then]
        (day, found), *others = whole.items()
        self.memory.note(self._key("date_format"), day)
        for other, differing in others:
            self.refuse(
                np.append(found != differing, False)[codes],
                f"which can be read in two ways. Set date_format to {day!r} or {other!r}.",
            )
        return found


def factorised(column: pa.ChunkedArray) -> tuple[pa.Array, Array]:
    """The distinct values in the order in which they come, and each cell's position or -1."""
    chunks = pc.dictionary_encode(column).chunks  # they share one dictionary
    if not chunks:
        return pa.array([], column.type), np.empty(0, np.int32)
    return chunks[-1].dictionary, np.concatenate([c.indices.fill_null(-1) for c in chunks])


def composed(values: pa.Array) -> pa.Array:
    """In Unicode's composed form, which pyarrow's normalisation does not give."""
    return pa.array([unicodedata.normalize("NFC", v) for v in values.to_pylist()], pa.string())


def _without_unit(values: pa.Array) -> tuple[pa.Array, str]:
    """``5`` for ``5 kg``, ``5%`` or ``$5``, if all values have the same unit; and that."""
    units = pc.replace_substring_regex(values, r"[-+]|\d[\d.,' ]*\d|\d", "").unique()
    unit = units[0].as_py() if len(units) == 1 else ""
    plain = unit.strip().isalpha() and unit.startswith(" ")
    if plain or unit.strip() in ("%", "$", "€", "£", "¥", "°", "°C"):
        return pc.replace_substring(values, unit, ""), unit.strip()
    return values, ""


def _matches(values: pa.Array, pattern: str) -> Array:
    return pc.match_substring_regex(values, pattern).to_numpy(zero_copy_only=False)


def _tidied(values: pa.Array) -> pa.Array:
    """With plain digits and spaces, and a minus sign in front for accountants' forms."""
    values = pc.replace_substring(pc.utf8_normalize(values, "NFKC"), "\N{MINUS SIGN}", "-")
    return pc.replace_substring_regex(values, r"^\((\d.*)\)$|^(\d.*)-$", r"-\1\2")


def _evidence(fits: dict[str, Array]) -> str:
    """The decimal mark that more values can only be read with, or ""."""
    point, comma = (fits["."] & ~fits[","]).sum(), (fits[","] & ~fits["."]).sum()
    return "," if comma > point else "." if point else ""


def _seconds(column: pa.Array | pa.ChunkedArray) -> Array:
    zone = getattr(column.type, "tz", None)
    ticks = column.cast(pa.timestamp("us", zone), safe=False).cast(pa.int64())
    return np.asarray(ticks.cast(pa.float64(), safe=False)) / 1e6


def _parsed(text: str, form: str) -> datetime | None:
    try:
        return datetime.fromisoformat(text) if form == "iso" else datetime.strptime(text, form)
    except ValueError:
        return None


def _any_clock(text: str, day: str) -> float:
    for clock in [""] if day == "iso" else _CLOCKS:
        if found := _parsed(text.removesuffix(" UTC"), day + clock):
            return found.replace(tzinfo=found.tzinfo or UTC).timestamp()
    return np.nan
