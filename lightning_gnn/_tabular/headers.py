"""Column headers: what they declare, and how they are compared."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

# Databases' bulk files write name:TYPE, name:TYPE[] and name:MARKER(namespace).
_DECLARATION = re.compile(r"(.*):(\w+)(\[\])?(?:\((.*)\))?(?:\{.*\})?")
_KINDS = {
    **dict.fromkeys(["byte", "short", "int", "long", "float", "double"], "number"),
    **dict.fromkeys(["bool", "boolean"], "boolean"),
    **dict.fromkeys(["date", "datetime", "localdatetime"], "date"),
    **dict.fromkeys(["string", "char"], "text"),
    "ignore": "ignore",
}


class Header(NamedTuple):
    """The header of one column.

    Attributes:
        raw: The text in the file.
        name: That text without a declared type.
        normalized: The name without case, spaces and punctuation, to compare with known names.
        kind: What the header declares its cells to be, or "".
        namespace: For a column of ids, the namespace that the header declares, or "".
    """

    raw: str
    name: str
    normalized: str
    kind: str = ""
    namespace: str = ""


@dataclass(frozen=True)
class Vocabulary:
    """The column names that a caller expects.

    Attributes:
        names: Normalized names, by which a header row is told from titles and data.
        markers: The normalized name that each ``name:MARKER`` stands for, by lower-case marker.
    """

    names: frozenset[str]
    markers: Mapping[str, str]

    def parse(self, raw: str) -> Header:
        """Split a header into its name and what it declares."""
        raw = raw.strip()
        if match := _DECLARATION.fullmatch(raw):
            name, declared, is_array, namespace = match.groups("")
            if marked := self.markers.get(declared.casefold()):
                return Header(raw, name or raw, marked, namespace=namespace)
            if kind := _KINDS.get(declared.casefold()):
                return Header(raw, name, normalize(name), "array" if is_array else kind)
        return Header(raw, raw, normalize(raw))


def normalize(name: str) -> str:
    """The name without case, spaces and punctuation."""
    return re.sub(r"[\s_.#%-]+", "", name.casefold())


def is_id(name: str) -> bool:
    """Whether the name is like ``user_id``, ``userId`` or ``ID``, but not like ``paid``."""
    return bool(re.search(r"(^|[\s_.~-])(?i:id|uuid)$|[a-z0-9](Id|ID)$", name))


def is_row_number(name: str) -> bool:
    """Whether spreadsheets or data frames give this name to a column that counts the rows."""
    return bool(re.fullmatch(r"|#|index|row|no\.?|nr\.?|unnamed: \d+|\.\.\.1", name.casefold()))
