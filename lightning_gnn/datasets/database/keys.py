"""Which keys a database has: by its schema, by the option ``keys``, or by names and values."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from lightning_gnn._tabular import headers
from lightning_gnn._tabular.headers import normalize
from lightning_gnn.datasets.database import joins
from lightning_gnn.datasets.database.catalog import Catalog, Key
from lightning_gnn.datasets.tables.reader import Reader
from lightning_gnn.errors import InputError

# A column that is named like a key is one if so many of its distinct values are found.
FOUND_SHARE = 0.5
_CODE = re.compile(r"(key|code|sku|isbn|no|nr|number)$")
_OWN_TABLE = re.compile(r"(parent|manager|supervisor|boss|reportsto|referredby|referrer|replyto).*")


def settle(catalog: Catalog, reader: Reader, given: Mapping[str, Any]) -> dict[Key, str]:
    """Complete the catalog's keys, and say where each foreign one comes from."""
    if trained := reader.memory.training.get("keys"):
        _take_trained(catalog, json.loads(trained))
        origins = dict.fromkeys(catalog.foreign, "as in training")
    else:
        origins = _find(catalog, reader, given)
    catalog.foreign = sorted(origins)
    for name, columns in [*catalog.primary.items(), *((k.child, k.columns) for k in origins)]:
        table = catalog.tables[name]
        table.roles |= {table.require("keys", column): "key" for column in columns}
    reader.memory.decided["keys"] = json.dumps([catalog.primary, catalog.foreign])
    return origins


def _take_trained(catalog: Catalog, trained: list[Any]) -> None:
    primary, foreign = trained
    catalog.primary = {name: catalog.columns("The model", name, c) for name, c in primary.items()}
    catalog.foreign = [_checked(catalog, "The model", Key(*key)) for key in foreign]


def _find(catalog: Catalog, reader: Reader, given: Mapping[str, Any]) -> dict[Key, str]:
    entries = [(*catalog.split("keys", str(text)), value) for text, value in given.items()]
    for name, columns, value in entries:
        if not columns:
            catalog.primary[name] = catalog.columns("keys", name, value or ())
    for name in catalog.tables.keys() - catalog.primary.keys():
        catalog.primary[name] = _primary_by_name(catalog, reader, name)
    catalog.primary = {name: key for name, key in sorted(catalog.primary.items()) if key}

    settled = {(name, column) for name, columns, _ in entries for column in columns}
    origins = {
        _checked(catalog, "keys", Key(name, columns, *catalog.split("keys", str(value)))): "given"
        for name, columns, value in entries
        if columns and value is not None
    }
    declared: set[tuple[str, str]] = set()
    for key in catalog.foreign:
        cells = {(key.child, c) for c in catalog.columns("The schema", key.child, key.columns)}
        declared |= cells
        if catalog.search(key.parent) and not cells & settled and _is_read(catalog, cells):
            origins[_checked(catalog, "The schema", key)] = "declared"
    for name, table in catalog.tables.items():
        for index in table.free:
            if (name, table.headers[index].name) not in {*settled, *declared}:
                guess = _foreign_by_name(catalog, reader, name, index)
                origins |= {guess: "by name and values"} if guess else {}
    if len(catalog.tables) > 1 and not origins:
        text = "No key joins any two tables, so the graph has no edges."
        reader.doubt("keys", text, "Name them in keys, as in {orders.buyer_id: users}.")
    return origins


def _is_read(catalog: Catalog, columns: set[tuple[str, str]]) -> bool:
    return all(catalog.tables[n].search(c) in catalog.tables[n].free for n, c in columns)


def _checked(catalog: Catalog, option: str, key: Key) -> Key:
    """The key as the tables spell it. Without targets, it refers to the primary key."""
    parent = catalog.require(option, key.parent)
    targets = catalog.columns(option, parent, key.targets) or catalog.primary.get(parent, ())
    key = Key(key.child, catalog.columns(option, key.child, key.columns), parent, targets)
    if len(key.columns) != len(targets):
        raise InputError(
            f"The key {key} has {len(key.columns)} column(s), and that of {parent} has "
            f"{len(targets)}. Name its columns in keys, as in {parent}.first,second."
        )
    return key


def _stems(table: str) -> set[str]:
    """What a column may call one row of a table, such as ``category`` for ``dim_categories``."""
    plural = normalize(re.sub(r"(?i)^(dim|tbl|t|fact|fct)_|_(dataset|table)$", "", table))
    endings = (("", ""), ("s", ""), ("es", ""), ("ies", "y"), ("people", "person"))
    return {plural.removesuffix(old) + new for old, new in endings if plural.endswith(old)}


def _named_for(table: str, column: str, suffixes: tuple[str, ...]) -> bool:
    return any(normalize(column) == stem + end for stem in _stems(table) for end in suffixes)


def _primary_by_name(catalog: Catalog, reader: Reader, name: str) -> tuple[str, ...]:
    """A column of distinct values: one named for the table, or a first one named like a key."""
    table, suffixes = catalog.tables[name], ("id", "key", "code", "no", "number", "uuid")
    names = {index: table.headers[index].name for index in table.free}
    named = [i for i, n in names.items() if normalize(n) == "id" or _named_for(name, n, suffixes)]
    for index in [*named, *list(names)[:1]]:
        column = names[index]
        of_another = any(
            _named_for(t, column, suffixes) or _refers_to(column, t, "id")
            for t in catalog.tables
            if t != name
        )
        is_like_key = headers.is_id(column) or _CODE.search(normalize(column))
        is_candidate = index in named or (is_like_key and not of_another)
        if is_candidate and joins.is_unique(reader, table, [column]):
            return (column,)
        if index in named and len(named) == 1 and _is_referred_to(catalog, name, column):
            return (column,)  # whose repeats are then reported
    return ()


def _is_referred_to(catalog: Catalog, name: str, column: str) -> bool:
    others = (t for other, t in catalog.tables.items() if other != name)
    return any(_refers_to(h.name, name, column) for table in others for h in table.headers)


def _refers_to(column: str, parent: str, key: str) -> int:
    """2 if a column's name is that of a table's key, 1 if it ends so, and else 0."""
    stems, key = _stems(parent), normalize(key)
    names = {stem + end for stem in stems for end in (key, "id")} | ({key} - {"id", "code", "key"})
    if normalize(column) in names | stems:
        return 2
    words = re.findall(r"[A-Z]?[^A-Z\W_]+|[A-Z]+(?![a-z])", column)
    return int(any(normalize("".join(words[start:])) in names for start in range(1, len(words))))


def _candidates(catalog: Catalog, name: str, column: str) -> Iterator[tuple[int, Key]]:
    for parent, targets in catalog.primary.items():
        if len(targets) == 1 and (parent, targets) != (name, (column,)):
            strength = _refers_to(column, parent, targets[0])
            if parent == name and not strength and _OWN_TABLE.fullmatch(normalize(column)):
                strength = -1
            owns_name = _named_for(parent, column, ("id", normalize(targets[0]), ""))
            # Two tables whose keys share a name refer to the one that it is named for.
            if strength and (owns_name or catalog.primary.get(name) != (column,)):
                yield strength + owns_name, Key(name, (column,), parent, targets)


def _foreign_by_name(catalog: Catalog, reader: Reader, name: str, index: int) -> Key | None:
    column = catalog.tables[name].headers[index].name
    candidates = list(_candidates(catalog, name, column))
    best = max((strength for strength, _ in candidates), default=0)
    shares = {k: joins.found_share(catalog, reader, k) for s, k in candidates if s == best}
    fitting = [key for key, share in shares.items() if share >= FOUND_SHARE]
    if len(fitting) > 1:
        raise InputError(
            f"{name}.{column} could refer to {fitting[0].parent} or to {fitting[1].parent}. Say "
            f"which: keys={{{name}.{column}: {fitting[0].parent}}}."
        )
    for key, share in shares.items() if not fitting and headers.is_id(column) else ():
        if not math.isnan(share):
            text = f"{key} is not taken for a key, since only {share:.0%} of its values are there."
            reader.doubt("keys", text, f"Set keys={{{name}.{column}: {key.parent}}}, or to null.")
    return fitting[0] if fitting else None
