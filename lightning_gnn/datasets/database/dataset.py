"""The dataset ``database``."""

from collections.abc import Mapping
from typing import Any, Literal

from lightning_gnn._support.files import local_path
from lightning_gnn._tabular.dialect import TextFormat
from lightning_gnn._tabular.features import DECLARED_KINDS
from lightning_gnn._tabular.memory import Memory
from lightning_gnn._tabular.sources import is_path
from lightning_gnn.datasets.base import Dataset
from lightning_gnn.datasets.database import sources, urls
from lightning_gnn.datasets.database.build import Structure, build_graph
from lightning_gnn.datasets.database.catalog import Catalog
from lightning_gnn.datasets.database.holding import Holding
from lightning_gnn.datasets.database.labelling import Labelling
from lightning_gnn.datasets.database.rules import Rule
from lightning_gnn.datasets.tables.dataset import announce, as_texts
from lightning_gnn.datasets.tables.reader import Reader
from lightning_gnn.datasets.tables.times import UNITS
from lightning_gnn.datasets.tables.vocabulary import vocabulary_with
from lightning_gnn.errors import InputError, check_choice
from lightning_gnn.graph import Graph, Schema


class DatabaseDataset(Dataset):
    """A relational database as a graph: rows are nodes, and foreign keys edges in both directions.

    Keys come from the schema, or else from the columns' names, checked against their values. What
    was understood is printed. With labels in time, a row is seen only strictly before a label's
    cut-off, and dates become ages at that cut-off. Nothing is written to the database.

    Args:
        source: A folder of CSV or Parquet files, a SQLite or DuckDB file, ``{name: data frame}``,
            or a SQLAlchemy URL. DuckDB and URLs need the extra ``sql``. A password is not stored.
        entity: The table whose rows are predicted.
        times: ``{table: column}`` of dates or plain numbers, or ``[date, time of day]``. A row
            without a time takes the latest of the rows that it refers to, or has always existed.
        labels: A file or data frame of (id, time, label) rows, perhaps with a split. Without a
            time, each entity has one label.
        label: Instead, a column of the entity's table. A row with a time is predicted as of it.
        rule: Instead, make the labels, as in ``{table: orders, window: 30d}``. ``aggregate`` is
            exists, count, or sum or mean of a ``column``. ``filter`` is a condition such as
            ``status != 1``, or a list of them. ``active: 90d`` keeps the entities with a row in
            the 90 days before the cut-off. ``key`` chooses among several keys to the entity.
            ``cutoffs`` is the most that a stage gets. A window includes its end, or with
            ``closed: left`` its start.
        split_times: When validation and the test begin. By default each gets the last 15%.
        keys: ``{table.column: parent}``, with ``parent.column`` if that is not its primary key,
            ``a,b`` for several columns, and null for none; or ``{table: column}``, a primary key.
        allow_dangling: Keep the rows whose key names no row, without that edge.
        ignore: Tables and columns to leave out. A column is ``table.column``, or its name alone.
        kinds: ``{column: kind}`` where the guess is wrong: number, boolean, category, list, date
            or text.
        text_model: A sentence-transformers model that embeds the columns of text, in place of
            hashed TF-IDF. It needs the extra ``text``.
        classes: The order of the classes. Of two, the second is the positive one.
        label_columns: The label file's ``[id, time, label]`` or ``[id, label]``.
        na: What marks a missing cell, besides an empty one and ``\\N``.
        time_unit: What times that are numbers count: ``s``, ``ms``, ``us``, ``ns`` or ``days``
            since 1970, or ``years``. They then compare with dates.
        date_format: As for ``strptime``, such as ``%d/%m/%Y``.
        decimal: The decimal mark.
        encoding: Of text files. By default UTF-8, UTF-16 or else Windows-1252.
        verbose: Print what was understood.

    Example:
        >>> import pyarrow as pa
        >>> from lightning_gnn.datasets import DatabaseDataset
        >>> users = pa.table({"id": [1, 2], "age": [31, 45]})
        >>> orders = pa.table({"user_id": [1, 1, 2], "total": [9.5, 20.0, 3.0]})
        >>> graph = DatabaseDataset({"users": users, "orders": orders}, verbose=False).load()
        >>> graph.num_nodes, graph.schema.relations[0]
        (5, 'orders.user_id -> users')
    """

    def __init__(
        self,
        source: str | dict[str, str] | None = None,
        *,
        entity: str | None = None,
        times: dict[str, str | list[str]] | None = None,
        labels: str | None = None,
        label: str | None = None,
        rule: dict[str, Any] | None = None,
        split_times: list[int | float | str] | None = None,
        keys: dict[str, str | list[str] | None] | None = None,
        allow_dangling: bool = False,
        ignore: list[str] | str | None = None,
        kinds: dict[str, str] | None = None,
        text_model: str | None = None,
        classes: list[str] | list[int | str] | None = None,
        label_columns: list[int | str] | None = None,
        na: list[str] | list[int | str] | str | None = None,
        time_unit: str | None = None,
        date_format: str | None = None,
        decimal: Literal[".", ","] | None = None,
        encoding: str | None = None,
        verbose: bool = True,
    ) -> None:
        if not (is_path(source) or isinstance(source, Mapping)):
            raise InputError(
                "The dataset database needs a folder, a file, a URL or a mapping of data frames: "
                "--data.dataset.source PLACE."
            )
        check_choice("time_unit", time_unit, (*UNITS, None))
        check_choice("decimal", decimal, (".", ",", None))
        for column, kind in (kinds or {}).items():
            check_choice(f"kinds[{column!r}]", kind, DECLARED_KINDS)
        # The URL with its password lives only here, and what is stored comes from ``source``.
        self._url = str(source) if urls.is_url(source) else None
        self.source = urls.without_secrets(self._url) if self._url else _resolved(source)
        self.labels, self.label, self.rule = _resolved(labels), label, rule
        self.split_times = split_times and [
            time if isinstance(time, int | float) else str(time) for time in split_times
        ]
        self._init_args |= {
            name: getattr(self, name) for name in ("source", "labels", "split_times")
        }
        self.entity, self.times, self.keys, self.allow_dangling = (
            entity,
            times,
            keys,
            allow_dangling,
        )
        self.ignore, self.kinds, self.text_model, self.classes = ignore, kinds, text_model, classes
        self.label_columns, self.na, self.time_unit = label_columns, na, time_unit
        self.date_format, self.decimal, self.encoding = date_format, decimal, encoding
        self.verbose = verbose
        self.notes: list[str] = []
        """The lines that ``verbose`` prints, from the last load."""
        self._labelling()

    def _labelling(self) -> Labelling | None:
        given = [name for name in ("labels", "label", "rule") if getattr(self, name) is not None]
        if len(given) > 1:
            raise InputError(f"{given[0]} and {given[1]} both give the labels. Leave one out.")
        if given and self.entity is None:
            raise InputError(f"{given[0]} needs entity: the table whose rows are predicted.")
        needs = {
            "split_times": given,
            "time_unit": self.times,
            "label_columns": given == ["labels"],
        }
        needs["classes"] = given and self.rule is None
        for name, is_used in needs.items():
            if getattr(self, name) is not None and not is_used:
                raise InputError(f"{name} has no effect with these options. Leave it out.")
        if not given:
            return None
        rule = None if self.rule is None else Rule.of(self.rule)
        classes = None if self.classes is None else as_texts(self.classes)
        return Labelling(
            self.labels, self.label, rule, self.label_columns, classes, self.split_times
        )

    def load(self) -> Graph:
        """Read the database, working out whatever the options leave open."""
        return self._read(None, labelled=True)

    def load_for(self, schema: Schema, labelled: bool) -> Graph:
        """Read the database with the tables, keys, columns and scaling of training."""
        return self._read(schema if "keys" in dict(schema.reading) else None, labelled)

    def _read(
        self, trained: Schema | None, labelled: bool, holding: Holding | None = None
    ) -> Graph:
        holding = holding or Holding()
        memory = Memory(dict(trained.reading) if trained else {}, {})
        formats = {
            "nodes": TextFormat(None, True, self.encoding),
            "label": TextFormat(encoding=self.encoding),
        }
        names = as_texts([c for c in self.label_columns or () if isinstance(c, str)])
        reader = Reader(
            formats,
            vocabulary_with(names),
            memory,
            self.date_format,
            self.decimal,
            as_texts(self.na),
            kinds={name.rpartition(".")[2]: kind for name, kind in (self.kinds or {}).items()},
            trained=trained,
            text_model=self.text_model,
        )
        options = Structure(
            self.entity,
            self.keys or {},
            self.times or {},
            self.time_unit,
            self.allow_dangling,
            self.kinds or {},
        )
        catalog = self._catalog(reader, holding)
        graph = build_graph(catalog, reader, options, self._labelling(), labelled, holding)
        self.notes = announce(graph, self.verbose, self.notes)
        return graph

    def _catalog(self, reader: Reader, holding: Holding) -> Catalog:
        """The tables, without what is ignored or what a trained model does not know."""
        ignored, trained = as_texts(self.ignore), reader.trained
        skipped: dict[str, str] = {}

        def is_wanted(name: str) -> bool:
            if name.casefold() in map(str.casefold, ignored):
                skipped[name] = "ignored"
            elif trained and name not in trained.node_types:
                skipped[name] = "not in the model"
            return name not in skipped

        is_same_server = self._url and urls.without_secrets(self._url) == self.source
        source = self._url if is_same_server else self.source
        catalog = sources.read(source, reader, is_wanted, self.labels, holding)
        catalog.left_out |= skipped
        if (
            lacking := [name for name in trained.node_types if name not in catalog.tables]
            if trained
            else []
        ):
            raise InputError(
                f"The model reads the table {lacking[0]}, which has no rows here. Add it."
            )
        for text in ignored:
            if text.casefold() not in map(str.casefold, skipped):
                for name, index in catalog.matching("ignore", text, required=not trained):
                    catalog.tables[name].roles[index] = "ignored"
        if catalog.left_out:
            listed = ", ".join(f"{name} ({why})" for name, why in catalog.left_out.items())
            reader.decide("source", f"left out: {listed}")
        return catalog


def _resolved(source: Any) -> Any:
    """With absolute paths, so that a checkpoint finds the files from any working folder."""
    if isinstance(source, Mapping):
        return {name: _resolved(table) for name, table in source.items()}
    return str(local_path(source).resolve()) if is_path(source) else source
