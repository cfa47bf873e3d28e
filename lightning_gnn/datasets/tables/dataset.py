"""The dataset ``tables``."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any, Literal, TypeVar

from lightning.pytorch.utilities import rank_zero_only

from lightning_gnn._support.files import local_path
from lightning_gnn._tabular.dialect import TextFormat
from lightning_gnn._tabular.features import DECLARED_KINDS
from lightning_gnn._tabular.memory import Memory
from lightning_gnn._tabular.sources import is_path
from lightning_gnn.datasets.base import Dataset
from lightning_gnn.datasets.tables import pairs
from lightning_gnn.datasets.tables.build import build_graph
from lightning_gnn.datasets.tables.options import (
    EdgeOptions,
    LabelOptions,
    NodeOptions,
    as_list,
    for_table,
    is_position,
    leaves,
)
from lightning_gnn.datasets.tables.reader import Reader
from lightning_gnn.datasets.tables.side_files import is_side_file
from lightning_gnn.datasets.tables.times import UNITS, TimeOptions
from lightning_gnn.datasets.tables.vocabulary import vocabulary_with
from lightning_gnn.errors import InputError, check_choice, printable, warn
from lightning_gnn.graph import Graph, Schema
from lightning_gnn.graph.decisions import RULES
from lightning_gnn.graph.timescale import PERIODS

_TABLE_SUFFIXES = (
    ".csv",
    ".tsv",
    ".tab",
    ".txt",
    ".gz",
    ".parquet",
    ".xlsx",
    ".xls",
    ".ods",
    ".feather",
    ".jsonl",
)
_FILE_OPTIONS = ("edges", "nodes", "label")
_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " ", "whitespace": " "}
_Item = str | int | bool | None  # what YAML makes of a word; the last two are refused with advice
_Record = TypeVar("_Record", NodeOptions, EdgeOptions, LabelOptions, TimeOptions)


class TablesDataset(Dataset):
    """A graph from your own edge list and node table: files or data frames.

    A table is a CSV or other text file, Parquet, Feather, JSON Lines, a sheet of a workbook
    (``FILE#SHEET``), or a folder of part files.

    Text files may have any usual separator, and may be compressed. A column is given by its name,
    or by its position from 0, with -1 for the last. Columns with obvious names, such as ``source``
    or ``label``, are found without an option, and what was decided is printed. Where tables
    differ, an option for a column may be a mapping with the keys of ``edges`` or ``nodes``.
    Several node types or relations make a heterogeneous graph.

    Args:
        edges: A file, a list of files, ``{train: ..., val: ..., test: ...}`` or
            ``{relation: file}``. Also a source that has the nodes too: a NetworkX graph, GraphML,
            GEXF, GML, Pajek, node-link JSON, Neo4j's APOC export or OGB's raw folder; or a sparse
            matrix in a ``.mtx``, ``.mat`` or ``.npz`` file.
        nodes: A file, or ``{type: file}``, in which each type has its own ids.
        source: The column of the edges' source nodes.
        target: The column of the edges' target nodes.
        id: The column of the node table that edges refer to.
        label: A column, with ``a|b`` for several labels; several columns, of any kinds; or a file
            of (id, label) rows, in which an id may repeat; or of (id, time, label) rows.
        time: The column of the edges' times: numbers or dates. A name applies to nodes too.
        weight: The column of the edges' weights.
        relation: The column of the edges' types.
        split: The column that says train, val or test.
        graph_id: The column that says which graph of a collection a row belongs to.
        graphs: A table with a row for each graph of a collection. ``label`` then names columns
            of it, and it may have a split.
        features: Columns of the node table, and side files: ``.npy``, sparse ``.npz``, or JSON of
            id -> indices. By default all other columns, except ids, constants and unique text.
        edge_features: Columns of the edge tables, and ``.npy`` or ``.npz`` side files.
        source_type: The node type of the sources, or a column such as ``from_type`` that has it.
        target_type: The same for the targets.
        directed: Whether messages flow only from source to target. By default they flow both ways,
            unless the file says that its edges are directed.
        na: What marks a missing cell besides an empty one: a list, or ``{column: list}``.
        node_type: The column of the nodes' types, in a table that holds several.
        add_missing_nodes: Add the nodes that only the edges name, without features or labels.
        kinds: ``{column: kind}`` where the guess is wrong: number, boolean, category, list, date
            or text.
        ignore: Columns to leave out, whatever their names suggest.
        classes: The order of the classes. Of two, the second is the positive one. By default
            that is the one named like ``yes`` or 1, or else a rare one.
        label_columns: A label file's ``[id, label]`` or ``[id, time, label]``.
        feature_rows: Whether the rows of a side file follow the node ``table`` or the ``id``.
        separator: Its characters, ``tab`` or ``whitespace``. Like ``header``, it may be a mapping
            with the keys ``edges``, ``nodes`` and ``label``.
        header: Whether the first row of text files names the columns.
        comments: Whether all lines that begin with # or % are comments.
        encoding: By default UTF-8, UTF-16 or else Windows-1252.
        decimal: The decimal mark.
        date_format: As for ``strptime``, such as ``%d/%m/%Y``.
        verbose: Print what was decided.
        time_unit: What times that are numbers count: ``s``, ``ms``, ``us``, ``ns`` or ``days``
            since 1970, or ``years``. They then become seconds, as dates do. It may be a mapping
            with the keys ``edges`` and ``nodes``, their own keys, or the names of files.
        time_resolution: Round all times down to this, so that nothing sees the edges of its own
            day, for example. Use it if some tables are dated more coarsely than others.
        rules: 1 reads files as version 0.1 did, which that version's configs and models imply.
        edge_label: The column of the edges' labels, for the task ``edge``.
        text_model: A sentence-transformers model that embeds the columns of text, in place of
            hashed TF-IDF. It needs the extra ``text``.

    Example:
        >>> import pyarrow as pa
        >>> from lightning_gnn.datasets import TablesDataset
        >>> edges = pa.table({"source": ["ann", "bob"], "target": ["bob", "cy"]})
        >>> graph = TablesDataset(edges, verbose=False).load()
        >>> graph.num_nodes, graph.num_edges
        (3, 4)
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
        time_unit: str | dict[str, str] | None = None,
        time_resolution: Literal["hour", "day", "month", "year"] | None = None,
        rules: Literal[1, 2] | None = None,
        edge_label: int | str | dict[str, int | str] | None = None,
        text_model: str | None = None,
    ) -> None:
        if edges is None or (isinstance(edges, list | dict) and not edges):
            raise InputError("The dataset tables needs edges: --data.dataset.edges FILE.")
        check_choice("decimal", decimal, (".", ",", None))
        check_choice("feature_rows", feature_rows, ("table", "id", None))
        check_choice("time_resolution", time_resolution, (*PERIODS, None))
        check_choice("rules", rules, (1, RULES, None))
        for unit in leaves(time_unit):
            check_choice("time_unit", unit, UNITS)
        for column, kind in (kinds or {}).items():
            check_choice(f"kinds[{column!r}]", kind, DECLARED_KINDS)
        for name, value in (("separator", separator), ("header", header)):
            if isinstance(value, Mapping):
                for key in value:
                    check_choice(f"A key of {name}", key, _FILE_OPTIONS)
        # Paths are stored resolved, so that a checkpoint finds the files from any working folder.
        self.edges = _resolve(edges, is_path)
        self.nodes = _resolve(nodes, is_path)
        self.graphs = _resolve(graphs, is_path)
        self.label = _resolve(label, is_label_file)
        self.features = _resolve(features, is_side_file)
        self.edge_features = _resolve(edge_features, is_side_file)
        for name in ("edges", "nodes", "graphs", "label", "features", "edge_features"):
            if name in self._init_args:
                self._init_args[name] = getattr(self, name)
        self.source, self.target, self.id, self.time = source, target, id, time
        self.weight, self.relation, self.split, self.graph_id = weight, relation, split, graph_id
        self.source_type, self.target_type, self.node_type = source_type, target_type, node_type
        self.directed, self.add_missing_nodes, self.verbose = directed, add_missing_nodes, verbose
        self.label_columns, self.feature_rows, self.ignore = label_columns, feature_rows, ignore
        self.na, self.kinds, self.decimal, self.date_format = na, kinds, decimal, date_format
        self.header, self.encoding, self.comments = header, encoding, comments
        self.time_unit, self.time_resolution, self.rules = time_unit, time_resolution, rules
        self.edge_label, self.text_model = edge_label, text_model
        if edge_label is not None and label is not None:
            raise InputError("label and edge_label are for two tasks. Give one of them.")
        self.classes = None if classes is None else as_texts(classes)
        self.separator = {name: _separator(for_table(separator, name)) for name in _FILE_OPTIONS}
        self.notes: list[str] = []
        """The lines that ``verbose`` prints, from the last load."""
        if graphs is not None and (self.label_file or isinstance(label, Mapping)):
            raise InputError("With graphs, label names columns of that table. Give their names.")
        if label_columns is not None and not self.label_file:
            raise InputError("label_columns has no effect, since label is no file. Leave it out.")
        if feature_rows and not any(map(is_side_file, leaves(self.features))):
            raise InputError("feature_rows has no effect without a side file. Leave it out.")
        if self.classes and len(set(self.classes)) < len(self.classes):
            raise InputError("classes lists a class twice. List each once.")

    @property
    def label_file(self) -> tuple[str | None, Any] | None:
        """The node type, if given, and the table of (id, label) rows; or None for columns."""
        by_type = self.label if isinstance(self.label, Mapping) else {None: self.label}
        for node_type, source in by_type.items():
            if is_label_file(source) or not isinstance(source, int | str | list | tuple | None):
                return node_type, source
        return None

    def load(self) -> Graph:
        """Read the tables, working out whatever the options leave open."""
        return self._read(None, labelled=True)

    def load_for(self, schema: Schema, labelled: bool) -> Graph:
        """Read the tables with the feature columns, decimal marks and date formats of training."""
        return self._read(schema, labelled)

    @staticmethod
    def read_pairs(source: Any, schema: Schema) -> dict[str, Any]:
        """Read a table of node pairs in the way that the edges behind ``schema`` were read.

        Returns:
            ``source``, ``target`` and perhaps ``relation`` as text, ``time`` as numbers or None,
            and under ``unused`` the names of the other columns.
        """
        return pairs.read_pairs(source, dict(schema.reading))

    def _read(self, trained: Schema | None, labelled: bool) -> Graph:
        graph = self._build(trained, labelled)
        self.notes = announce(graph, self.verbose, self.notes)
        return graph

    def _build(self, trained: Schema | None, labelled: bool) -> Graph:
        reader = self._reader(trained)
        nodes, edges = self._record(NodeOptions), self._record(EdgeOptions)
        labels, times = self._record(LabelOptions), self._record(TimeOptions)
        return build_graph(reader, nodes, edges, labels, times, labelled)

    def _record(self, record: type[_Record]) -> _Record:
        return record(*(getattr(self, field.name) for field in fields(record)))

    def _reader(self, trained: Schema | None) -> Reader:
        roles = ("source", "target", "id", "label", "time", "weight", "relation", "label_columns")
        choices = leaves([getattr(self, role) for role in (*roles, "edge_label")])
        names = [name for name in choices if isinstance(name, str) and not is_position(name)]
        format_options = self.separator, self.header, self.encoding, self.comments
        formats = {
            name: TextFormat(*(for_table(option, name) for option in format_options))
            for name in _FILE_OPTIONS
        }
        na: Any = as_texts(self.na)
        if isinstance(self.na, Mapping):
            na = {column: as_texts(marks) for column, marks in self.na.items()}
        remembered = dict(trained.reading) if trained else {}
        # Every reading of version 1 noted the direction, and none its version.
        rules = int(
            remembered.get("rules", 1 if "direction" in remembered else self.rules or RULES)
        )
        return Reader(
            formats,
            vocabulary_with(names),
            Memory(remembered, {"rules": str(rules)}),
            self.date_format,
            self.decimal,
            na,
            self.kinds or {},
            as_texts(self.ignore),
            trained,
            rules,
            self.text_model,
        )


def announce(graph: Graph, verbose: bool, printed: list[str]) -> list[str]:
    """Print the graph's decisions unless they have been, warn of its doubts, and give the lines."""
    notes = [decision.text for decision in graph.decisions if not decision.remedy]
    if verbose and notes != printed:
        _print_notes(notes)
    for decision in graph.decisions:
        if decision.remedy:
            warn(decision.warning)
    return notes


@rank_zero_only
def _print_notes(notes: list[str]) -> None:
    """The notes quote the user's cells, which must neither steer nor crash the terminal."""
    text = "\n".join(printable(note.replace("\n", "\\n")) for note in notes)
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)


def _separator(option: str | None) -> str | None:
    if option is None:
        return None
    separator = _SEPARATORS.get(option, option)
    is_word = len(separator) > 1 and any(map(str.isalnum, separator))
    if is_word or not (separator and separator.isascii()) or set(separator) & set('"\r\n'):
        raise InputError(f"separator={option!r} cannot work. Give one character or a few, or tab.")
    return separator


def as_texts(option: Any) -> list[str]:
    """An option that lists words, which YAML may have taken for something else."""
    for item in as_list(option):
        if isinstance(item, bool | None):
            raise InputError(
                f"The list {option!r} holds {item!r}, which is what YAML makes of words such as "
                """yes and null. Put its items in quotes: '["yes", "no"]'."""
            )
    return list(map(str, as_list(option)))


def is_label_file(value: Any) -> bool:
    """``label`` names a file if it has a table's suffix, or a folder and an existing file."""
    if not is_path(value):
        return False
    name, path = str(value), Path(value)
    return any(
        text.lower().endswith(_TABLE_SUFFIXES) for text in (name, name.rpartition("#")[0])
    ) or (path.name != name and path.exists())


def _resolve(option: Any, is_file: Callable[[Any], bool]) -> Any:
    """The option with an absolute path for each file in it."""
    if isinstance(option, Mapping):
        return {key: _resolve(item, is_file) for key, item in option.items()}
    if isinstance(option, list | tuple):
        return [_resolve(item, is_file) for item in option]
    if is_path(option) and is_file(option):
        return str(local_path(option).resolve())
    return option
