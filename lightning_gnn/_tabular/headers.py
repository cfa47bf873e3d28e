"""Column names: their plain form, and those that assign themselves."""

import re
from typing import NamedTuple

ENDPOINTS = [
    ("~from", "~to"),
    ("source", "target"),
    ("source", "destination"),
    ("src", "dst"),
    ("src", "dest"),
    ("src", "tgt"),
    ("from", "to"),
    ("fromnode", "tonode"),
    ("head", "tail"),
    ("subject", "object"),
    ("start", "end"),
    ("origin", "destination"),
    ("sender", "receiver"),
    ("sender", "recipient"),
    ("citing", "cited"),
    ("follower", "followee"),
    ("parent", "child"),
    ("u", "v"),
]
ROLES = {
    "id": ("~id", "id", "nodeid", "node", "vertexid", "vertex"),
    "label": ("label", "labels", "class", "target", "y"),
    "node_type": ("~label", "labelv", "nodetype"),
    "relation": ("~label", "labele", "relation", "relationship", "predicate", "edgetype", "type"),
    "weight": ("weight", "edgeweight"),
    "time": ("time", "timestamp", "datetime", "date"),
    "split": ("split",),
    "graph_id": ("graphid",),
}
_ENDS = [name + end for pair in ENDPOINTS[:-1] for name in pair for end in ("", "id")]
KNOWN = frozenset([*_ENDS, *(name for names in ROLES.values() for name in names)]) - {"y"}

# The headers of graph databases' bulk files: name:TYPE, name:TYPE[] and name:ROLE(IdSpace).
_TYPED = re.compile(r"(.*):(\w+)(\[\])?(?:\((.*)\))?(?:\{.*\})?")
_MARKS = {"id": "~id", "start_id": "~from", "end_id": "~to", "label": "~label", "type": "~label"}
_KINDS = {
    **dict.fromkeys(["byte", "short", "int", "long", "float", "double"], "number"),
    **dict.fromkeys(["bool", "boolean"], "boolean"),
    **dict.fromkeys(["date", "datetime", "localdatetime"], "date"),
    **dict.fromkeys(["string", "char"], "text"),
    "ignore": "ignore",
}


class Header(NamedTuple):
    """A column's heading.

    Attributes:
        typed: As it is in the file.
        name: Without a declared type.
        word: What is compared with the known names: without case, spaces and punctuation.
        kind: What it declares its cells to be, or "".
        space: For an id, the node type that it declares, or "".
    """

    typed: str
    name: str
    word: str
    kind: str = ""
    space: str = ""


def word(name: str) -> str:
    return re.sub(r"[\s_.#%-]+", "", name.casefold())


def parse(typed: str) -> Header:
    typed = typed.strip()
    if match := _TYPED.fullmatch(typed):
        name, declared = match[1], match[2].casefold()
        if declared in _MARKS:
            return Header(typed, name or typed, _MARKS[declared], space=match[4] or "")
        if declared in _KINDS:
            return Header(typed, name, word(name), "array" if match[3] else _KINDS[declared])
    return Header(typed, typed, word(typed))


def is_id(name: str) -> bool:
    """Such as ``user_id``, ``userId`` or ``ID``, but not ``paid``."""
    return bool(re.search(r"(^|[\s_.~-])(?i:id|uuid)$|[a-z0-9](Id|ID)$", name))


def is_row_number(name: str) -> bool:
    """What spreadsheets and data frames call a column that only counts the rows."""
    return bool(re.fullmatch(r"|#|index|row|no\.?|nr\.?|unnamed: \d+|\.\.\.1", name.casefold()))
