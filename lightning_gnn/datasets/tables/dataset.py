"""The dataset ``tables``."""

import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from lightning.pytorch.utilities import rank_zero_only

from lightning_gnn._tabular import headers, side, sources
from lightning_gnn._tabular.features import KINDS
from lightning_gnn._tabular.memory import Memory
from lightning_gnn._tabular.reader import Reader, listed, pick
from lightning_gnn._tabular.text import Format
from lightning_gnn.datasets.base import Dataset
from lightning_gnn.datasets.tables import pairs
from lightning_gnn.datasets.tables.build import build
from lightning_gnn.errors import InputError, check_choice, printable
from lightning_gnn.graph import Graph, Schema

_TABLE_ENDINGS = (".csv", ".tsv", ".tab", ".txt", ".gz", ".parquet")
_Item = str | int | bool | None  # what YAML makes of a word; the last two are refused with advice
_FILE_OPTIONS = ("edges", "nodes", "label")
_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " ", "whitespace": " "}


class TablesDataset(Dataset):
    """Your own files: CSV and the like, gzip, Parquet or GraphML; in Python also data frames.

    A column is given by its name, or by its position from 0, with -1 for the last. Columns with
    obvious names assign themselves, and what was decided is printed. Options for columns may be
    a mapping with the keys of ``edges`` or ``nodes``, for tables that differ.

    Args:
        edges: A file, a list of files, ``{train: ..., val: ..., test: ...}`` or
            ``{relation: file}``. Also a GraphML file or a NetworkX graph, with the nodes.
        nodes: A file, or ``{type: file}``, in which each type has its own ids.
        source: The column of an edge's start.
        target: The column of an edge's end.
        id: The column of the node table that edges refer to.
        label: A column, with ``a|b`` for several labels; several columns; or a file of (id, label)
            rows, in which an id may repeat.
        time: The column of the edges' times: numbers or dates. A name applies to nodes too.
        weight: The column of the edges' weights.
        relation: The column of the edges' types.
        split: The column that says train, val or test.
        graph_id: The column that says which graph of a collection a row belongs to.
        graphs: A table with a row for each graph of a collection. ``label`` then names columns
            of it, and it may have a split.
        features: Columns of the node table, and side files: ``.npy``, sparse ``.npz``, or JSON of
            id -> indices. By default all other columns, but for ids, constants and unique text.
        edge_features: The same for edges, without JSON.
        source_type: The node type of the sources.
        target_type: The node type of the targets.
        directed: By default false, unless the file says otherwise: an edge then carries messages
            both ways.
        na: What marks a missing cell besides an empty one: a list, or ``{column: list}``.
        node_type: The column of the nodes' types, in a table that holds several.
        add_missing_nodes: Add ends that the node table lacks, with missing features and labels.
        kinds: ``{column: kind}`` where the guess is wrong: number, boolean, category, list or date.
        ignore: Columns to leave out, whatever their names suggest.
        classes: The order of the classes. Of two, the second is the positive one.
        label_columns: The id and the label column of a label file.
        feature_rows: Whether the rows of a side file follow the node ``table`` or the ``id``.
        separator: One character, ``tab`` or ``whitespace``. Like ``header``, it may be a mapping
            with the keys ``edges``, ``nodes`` and ``label``.
        header: Whether the first row of text files names the columns.
        comments: Whether all lines that begin with # or % are comments.
        encoding: By default UTF-8, UTF-16 or else Windows-1252.
        decimal: The decimal mark.
        date_format: As for ``strptime``, such as ``%d/%m/%Y``.
        verbose: Print what was decided.
    """

    def __init__(
        self,
        edges: str | list[str] | dict[str, str | list[str]] | None = None,
        nodes: str | list[str] | dict[str, str | list[str]] | None = None,
        *,
        source: int | str | dict[str, int | str] | None = None,
        target: int | str | dict[str, int | str] | None = None,
        id: int | str | dict[str, int | str] | None = None,
        label: int | str | list[int | str] | dict[str, int | str | list[int | str]] | None = None,
        time: int | str | dict[str, int | str] | None = None,
        weight: int | str | dict[str, int | str] | None = None,
        relation: int | str | dict[str, int | str] | None = None,
        split: int | str | None = None,
        graph_id: int | str | None = None,
        graphs: str | None = None,
        features: str | list[int | str] | dict[str, str | list[int | str]] | None = None,
        edge_features: str | list[int | str] | None = None,
        source_type: str | dict[str, str] | None = None,
        target_type: str | dict[str, str] | None = None,
        directed: bool | None = None,
        na: list[str] | list[_Item] | dict[str, list[str] | list[_Item]] | str | None = None,
        node_type: int | str | None = None,
        add_missing_nodes: bool = False,
        kinds: dict[str, str] | None = None,
        ignore: list[int | str] | str | None = None,
        classes: list[str] | list[_Item] | None = None,
        label_columns: list[int | str] | None = None,
        feature_rows: Literal["table", "id"] | None = None,
        separator: str | dict[str, str] | None = None,
        header: bool | dict[str, bool] | None = None,
        comments: bool | None = None,
        encoding: str | None = None,
        decimal: Literal[".", ","] | None = None,
        date_format: str | None = None,
        verbose: bool = True,
    ) -> None:
        if edges is None or (isinstance(edges, list | dict) and not edges):
            raise InputError("The dataset tables needs edges: --data.dataset.edges FILE.")
        check_choice("decimal", decimal, (".", ",", None))
        check_choice("feature_rows", feature_rows, ("table", "id", None))
        for column, kind in (kinds or {}).items():
            check_choice(f"kinds[{column!r}]", kind, KINDS)
        for name, value in (("separator", separator), ("header", header)):
            for key in value if isinstance(value, Mapping) else ():
                check_choice(f"A key of {name}", key, _FILE_OPTIONS)
        # Files are stored resolved, so that a checkpoint finds them from any working folder.
        self.edges, self.nodes = (_resolved(each, sources.is_path) for each in (edges, nodes))
        self.label = _resolved(label, _is_label_file)
        self.features = _resolved(features, side.is_side_file)
        self.edge_features = _resolved(edge_features, side.is_side_file)
        self.graphs = _resolved(graphs, sources.is_path)
        for name in ("edges", "nodes", "graphs", "label", "features", "edge_features"):
            if name in self._init_args:
                self._init_args[name] = getattr(self, name)
        self.source, self.target, self.id, self.time = source, target, id, time
        self.weight, self.relation, self.split, self.graph_id = weight, relation, split, graph_id
        self.source_type, self.target_type, self.node_type = source_type, target_type, node_type
        self.directed, self.add_missing_nodes, self.verbose = directed, add_missing_nodes, verbose
        self.classes = None if classes is None else _texts(classes)
        self.label_columns, self.feature_rows = label_columns, feature_rows
        self.na, self.kinds, self.decimal, self.date_format = na, kinds, decimal, date_format
        self.separator = {name: _separator(pick(separator, name)) for name in _FILE_OPTIONS}
        self.header, self.ignore = header, ignore
        self.encoding, self.comments = encoding, comments
        self.notes: list[str] = []
        if graphs is not None and (self.label_file is not None or isinstance(label, Mapping)):
            raise InputError("With graphs, label names columns of that table. Give their names.")
        if label_columns is not None and self.label_file is None:
            raise InputError("label_columns has no effect, since label is no file. Leave it out.")
        if feature_rows and not any(map(side.is_side_file, _leaves(self.features))):
            raise InputError("feature_rows has no effect without a side file. Leave it out.")
        if self.classes is not None and len(set(self.classes)) < len(self.classes):
            raise InputError("classes lists a class twice. List each once.")

    @property
    def label_file(self) -> tuple[str | None, Any] | None:
        """The node type, if it is given, and the source of (id, label) rows; or None."""
        typed = isinstance(self.label, Mapping)
        for name, source in self.label.items() if typed else [(None, self.label)]:
            if _is_label_file(source) or not isinstance(source, int | str | list | tuple | None):
                return name, source
        return None

    def load(self) -> Graph:
        return self._read(None, labelled=True)

    def load_for(self, schema: Schema, labelled: bool) -> Graph:
        return self._read(schema, labelled)

    @staticmethod
    def read_pairs(source: Any, schema: Schema) -> dict[str, Any]:
        """The columns of a table of pairs, read as the edges behind ``schema`` were."""
        return pairs.read_pairs(source, dict(schema.reading))

    def _read(self, model: Schema | None, labelled: bool) -> Graph:
        roles = ("source", "target", "id", "label", "time", "weight", "relation", "label_columns")
        named = (each for role in roles for each in _leaves(getattr(self, role)))
        wanted = {
            headers.word(n) for n in named if isinstance(n, str) and not n.lstrip("-").isdecimal()
        }
        na: Any = _texts(self.na)
        if isinstance(self.na, Mapping):
            na = {name: _texts(own) for name, own in self.na.items()}
        ways = self.separator, self.header, self.encoding, self.comments
        forms = {name: Format(*(pick(way, name) for way in ways)) for name in _FILE_OPTIONS}
        memory = Memory(dict(model.reading) if model else {})
        cells = na, self.decimal, self.date_format, self.kinds or {}
        reader = Reader(forms, _texts(self.ignore), memory, wanted, *cells, model)
        graph = build(self, reader, labelled)
        if self.verbose and reader.notes != self.notes and rank_zero_only.rank == 0:  # type: ignore[attr-defined]
            text = "\n".join(printable(note.replace("\n", "\\n")) for note in reader.notes)
            encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
            print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
        self.notes = reader.notes
        return graph


def _separator(given: str | None) -> str | None:
    separator = _SEPARATORS.get(given or "", given)
    if separator is not None and (len(separator.encode()) != 1 or separator in '"\r\n'):
        raise InputError(f"separator={given!r} cannot work. Give one character, or tab.")
    return separator


def _texts(value: Any) -> list[str]:
    for item in listed(value):
        if isinstance(item, bool | None):
            raise InputError(
                f"The list {value!r} holds {item!r}, which is what YAML makes of words such as yes "
                """and null. Put its items in quotes: '["yes", "no"]'."""
            )
    return [str(item) for item in listed(value)]


def _is_label_file(value: Any) -> bool:
    if not sources.is_path(value):
        return False
    name = str(value)
    return name.lower().endswith(_TABLE_ENDINGS) or (
        Path(name).name != name and Path(name).is_file()
    )


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _leaves(item)
    else:
        yield value


def _resolved(value: Any, is_file: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _resolved(item, is_file) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_resolved(item, is_file) for item in value]
    return (
        str(Path(value).expanduser().resolve())
        if sources.is_path(value) and is_file(value)
        else value
    )
