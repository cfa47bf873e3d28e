"""The options of ``TablesDataset``, grouped by the step that reads them.

Each field has the name and the meaning of the dataset's option.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from lightning_gnn._tabular.table import Choice

# One value for all tables, or one for each by its key in ``nodes`` or ``edges``.
OneColumn = Choice | Mapping[str, Choice] | None
Columns = OneColumn | list[Choice] | Mapping[str, list[Choice]]
TypeName = str | Mapping[str, str] | None


@dataclass(frozen=True)
class NodeOptions:
    """The node tables, and what their columns hold."""

    nodes: Any
    id: OneColumn
    label: Columns
    split: Choice | None
    graph_id: Choice | None
    node_type: Choice | None
    time: OneColumn
    features: Columns
    feature_rows: str | None
    add_missing_nodes: bool


@dataclass(frozen=True)
class EdgeOptions:
    """The edge tables, and what their columns hold."""

    edges: Any
    source: OneColumn
    target: OneColumn
    relation: OneColumn
    weight: OneColumn
    time: OneColumn
    split: Choice | None
    graph_id: Choice | None
    source_type: TypeName
    target_type: TypeName
    directed: bool | None
    edge_features: Columns
    edge_label: OneColumn = None


@dataclass(frozen=True)
class LabelOptions:
    """Where labels come from if they are not in a node table, and the order of their classes."""

    label_file: tuple[str | None, Any] | None
    label_columns: list[Choice] | None
    graphs: Any
    classes: list[str] | None


def for_table(option: Any, key: str | int) -> Any:
    """An option's value for the table with this key."""
    return option.get(key) if isinstance(option, Mapping) else option


def as_list(option: Any) -> list[Any]:
    """An option that takes nothing, one item or several, as a list."""
    if option is None:
        return []
    return list(option) if isinstance(option, list | tuple) else [option]


def leaves(option: Any) -> Iterator[Any]:
    """All the items within an option's mappings and lists."""
    if isinstance(option, Mapping):
        option = list(option.values())
    if isinstance(option, list | tuple):
        for item in option:
            yield from leaves(item)
    elif option is not None:
        yield option


def is_position(choice: Any) -> bool:
    """Whether a column is given by a number, which the command line passes as text."""
    return str(choice).lstrip("-").isdecimal()
