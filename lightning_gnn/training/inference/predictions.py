"""Predictions under the user's ids, and the file that holds them."""

import csv
import io
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import lightning as L
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet
import torch
from torch import Tensor

from lightning_gnn._support.files import local_path, replacing, writing
from lightning_gnn._support.terminal import console
from lightning_gnn.encoders import Encoder
from lightning_gnn.errors import InputError
from lightning_gnn.graph import Batch, Graph
from lightning_gnn.graph.unseen import fallback_column
from lightning_gnn.tasks.base import Objective, Rows, Task
from lightning_gnn.training.inference.id_types import integer_columns, with_integers

# What a spreadsheet would run, also behind escapes that were there before. A number is safe.
_FORMULA = r"^'*[=+\-@\t\r\n＝＋－＠]"  # noqa: RUF001
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"


def rows_with_embeddings(encoder: Encoder, objective: Objective, batch: Batch) -> Rows:
    """The objective's rows for a batch, with an ``embedding`` for each."""
    outputs: list[Tensor] = []

    def recording_encoder(view: Batch) -> Tensor:
        outputs.append(encoder(view))
        return outputs[-1]

    rows = objective(recording_encoder, batch)
    embeddings = objective.embeddings(outputs[0], batch)
    return rows | {"embedding": embeddings.to(torch.promote_types(embeddings.dtype, torch.float32))}


def columns_of(
    task: Task, objective: Objective, graph: Graph, rows: Rows, logits: bool = False
) -> dict[str, Any]:
    """The columns of the prediction file. A row that is marked ``missing`` has only its id."""
    dimensions = rows["embedding"].unbind(1) if "embedding" in rows else ()
    embedding_columns = {f"embedding_{i}": values for i, values in enumerate(dimensions)}
    columns = objective.predictions(rows) | (objective._logits(rows) if logits else {})
    columns |= embedding_columns
    if "missing" in rows and rows["missing"].any():
        index_or_null = pa.array(np.arange(len(rows["missing"])), mask=rows["missing"].numpy())
        table = as_table(columns).take(index_or_null)
        columns = dict(zip(columns, table.columns, strict=True))
    if nodes := [rows[key] for key in ("node", "pair", "ends") if key in rows]:
        columns |= fallback_column(graph, nodes[0] if nodes[0].dim() == 1 else nodes[0][:, :2])
    return task.identify(graph, rows) | columns


def as_table(columns: dict[str, Any]) -> pa.Table:
    """One step's result of ``trainer.predict``, whose columns are tensors or Arrow text."""
    return pa.table(
        {
            name: values.contiguous().numpy() if isinstance(values, Tensor) else values
            for name, values in columns.items()
        }
    )


def escape_formulas(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Put an apostrophe before each text that a spreadsheet could take for a formula."""
    if column.type not in (pa.string(), pa.large_string()):
        return column
    risky = pc.match_substring_regex(column, _FORMULA)
    if not pc.any(risky).as_py():
        return column
    risky = pc.and_not(risky, pc.match_substring_regex(column, _NUMBER))
    return pc.if_else(risky, pc.utf8_replace_slice(column, 0, 0, "'"), column)


def write_csv(table: pa.Table, path: Path) -> None:
    """Write a small table whole or not at all, with text that a spreadsheet shows as text."""
    escaped = pa.table(list(map(escape_formulas, table.columns)), schema=table.schema)
    with replacing(path) as file:
        writer = csv.DictWriter(file, table.column_names, lineterminator="\n")
        writer.writeheader()
        writer.writerows(escaped.to_pylist())


class PredictionWriter(L.Callback):
    """A callback that streams the results of ``trainer.predict`` into one file.

    The file appears only when it is complete. In a CSV file, text that a spreadsheet would take
    for a formula gets a leading apostrophe.

    Args:
        path: A file name that ends in ``.csv`` or ``.parquet``.
        embeddings: Add the encoder's embeddings, as the columns ``embedding_0`` and so on.
        logits: Add a classifier's logits, as the columns ``logit_NAME``.

    Attributes:
        count: The number of rows written.

    Example:
        >>> writer = PredictionWriter("predictions.parquet", embeddings=True)
        >>> L.Trainer(callbacks=[writer]).predict(model, data)  # doctest: +SKIP
    """

    def __init__(self, path: str | Path, embeddings: bool = False, logits: bool = False) -> None:
        self.path = local_path(path)
        self.embeddings = embeddings
        self.logits = logits
        self.count = 0
        if self.path.suffix.lower() not in (".csv", ".parquet") or self.path.is_dir():
            raise InputError(
                f"--output {path} is not the name of a CSV or Parquet file. "
                "End it in .csv or .parquet."
            )
        self._files = ExitStack()
        self._writer: Any = None

    @property
    def _is_csv(self) -> bool:
        return self.path.suffix.lower() == ".csv"

    def on_predict_start(self, trainer: L.Trainer, module: Any) -> None:
        self.count = 0
        self._writer = None
        module.predicts_embeddings, module.predicts_logits = self.embeddings, self.logits

    def on_predict_batch_end(  # type: ignore[override]
        self, trainer: L.Trainer, module: Any, columns: dict[str, Any], *args: Any
    ) -> None:
        if not trainer.is_global_zero:
            return
        table = as_table(columns)
        if module.spec.rules > 1:  # version 0.1 wrote all ids as text
            batch = args[0]
            table = with_integers(table, integer_columns(module.task, batch.graph))
        if self._is_csv:
            table = pa.table(list(map(escape_formulas, table.columns)), schema=table.schema)
        with writing(self.path):
            if self._writer is None:
                self._writer = self._files.enter_context(self._open(table.schema))
            self._writer.write_table(table)
        self.count += len(table)

    def on_predict_end(self, trainer: L.Trainer, module: Any) -> None:
        self._close(module, None)
        if trainer.is_global_zero and self.count:
            console().print(f"Wrote {self.count:,} predictions to {self.path}", soft_wrap=True)

    def on_exception(self, trainer: L.Trainer, module: Any, error: BaseException) -> None:
        self._close(module, error)

    def _open(self, schema: pa.Schema) -> Any:
        file = self._files.enter_context(replacing(self.path, "wb"))
        if not self._is_csv:
            return pyarrow.parquet.ParquetWriter(file, schema)
        header = io.StringIO()
        csv.writer(header).writerow(schema.names)  # pyarrow would quote every name
        file.write(header.getvalue().removesuffix("\r\n").encode() + b"\n")
        options = pyarrow.csv.WriteOptions(include_header=False)
        return pyarrow.csv.CSVWriter(file, schema, write_options=options)

    def _close(self, module: Any, error: BaseException | None) -> None:
        """Keep the file, or after an error discard it."""
        module.predicts_embeddings = module.predicts_logits = False
        self._writer = None
        if error is None:
            self._files.close()
        else:
            self._files.__exit__(type(error), error, error.__traceback__)
