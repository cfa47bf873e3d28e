"""The column names that say what a column means for a graph. All are in normalized form."""

from collections.abc import Iterable, Sequence

from lightning_gnn._tabular.headers import Vocabulary, normalize
from lightning_gnn._tabular.table import Table
from lightning_gnn.errors import InputError

ENDS = ("source", "target")
# The first pair that a table has wins.
END_NAMES = [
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
# Gremlin's names begin with ~, and win over the others.
ROLE_NAMES = {
    "id": ("~id", "id", "nodeid", "node", "vertexid", "vertex"),
    "label": ("label", "labels", "class", "target", "y"),
    "node_type": ("~label", "labelv", "nodetype"),
    "relation": ("~label", "labele", "relation", "relationship", "predicate", "edgetype", "type"),
    "weight": ("weight", "edgeweight"),
    "time": ("time", "timestamp", "datetime", "date"),
    "split": ("split",),
    "graph_id": ("graphid",),
}
# Roles that several columns of one table can have.
REPEATABLE_ROLES = ("label", "ignored", "unused label", "unused id")
# Neo4j's name:MARKER, in Gremlin's words.
_MARKERS = {"id": "~id", "start_id": "~from", "end_id": "~to", "label": "~label", "type": "~label"}


def vocabulary_with(user_names: Iterable[str]) -> Vocabulary:
    """The names above and those of the user's options, by which a header row is recognised."""
    ends = {name + suffix for pair in END_NAMES[:-1] for name in pair for suffix in ("", "id")}
    familiar = ends.union(*ROLE_NAMES.values()) - {"y"}  # u, v and y could well be data
    return Vocabulary(frozenset(familiar.union(map(normalize, user_names))), _MARKERS)


def column_named_for(table: Table, role: str, names: Sequence[str] = ()) -> int | None:
    """The one free column with one of these names, which by default are the role's usual ones."""
    if not table.has_header:
        return None
    matches = table.free_named(names or ROLE_NAMES[role])
    best = [i for i in matches if table.headers[i].normalized.startswith("~")] or matches
    if len(best) > 1:
        raise InputError(
            f"{table.titles(matches)} of {table.name} could each be the {role}. Set {role}."
        )
    return best[0] if best else None


def assign_by_name(table: Table, *roles: str) -> None:
    """Give each of these roles that is still open to the column that is named for it, if any."""
    for role in roles:
        if not table.has(role):
            table.assign(role, column_named_for(table, role))
