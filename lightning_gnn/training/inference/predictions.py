"""Predictions under the user's ids, and their file."""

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

from lightning_gnn._support.files import replacing
from lightning_gnn.encoders import Encoder
from lightning_gnn.errors import InputError
from lightning_gnn.graph import Batch, Graph
from lightning_gnn.tasks.base import Objective, Rows, Task
from lightning_gnn.training.runs import console

# What a spreadsheet would run, also behind escapes that were there before. A number is safe.
_FORMULA = r"^'*[=+\-@\t\r\n＝＋－＠]"  # noqa: RUF001
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"


def rows_of(encoder: Encoder, objective: Objective, batch: Batch, embeddings: bool) -> Rows:
    """A step's rows, if asked with an ``embedding`` each."""
    vectors: list[Tensor] = []

    def noting(view: Batch) -> Tensor:
        vectors.append(encoder(view))
        return vectors[-1]

    rows = objective(noting, batch)
    if embeddings:
        found = objective.embeddings(vectors[0], batch)
        rows["embedding"] = found.to(torch.promote_types(found.dtype, torch.float32))
    return rows


def columns_of(task: Task, objective: Objective, graph: Graph, rows: Rows) -> dict[str, Any]:
    """The columns of the file. A row that is marked ``missing`` has only its id."""
    parts = rows["embedding"].unbind(1) if "embedding" in rows else ()
    columns = objective.predictions(rows) | {f"embedding_{i}": v for i, v in enumerate(parts)}
    if "missing" in rows and rows["missing"].any():
        kept = pa.array(np.arange(len(rows["missing"])), mask=rows["missing"].numpy())
        columns = {
            name: column.take(kept)
            for name, column in zip(columns, as_table(columns).columns, strict=True)
        }
    return task.identify(graph, rows) | columns


def as_table(columns: dict[str, Any]) -> pa.Table:
    """One step's result of ``trainer.predict``, whose columns are tensors or Arrow text."""
    return pa.table(
        {
            name: values.contiguous().numpy() if isinstance(values, Tensor) else values
            for name, values in columns.items()
        }
    )


def escaped(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """With an apostrophe before each cell that a spreadsheet could take for a formula."""
    risky = pc.match_substring_regex(text, _FORMULA)
    if not pc.any(risky).as_py():
        return text
    risky = pc.and_not(risky, pc.match_substring_regex(text, _NUMBER))
    return pc.if_else(risky, pc.utf8_replace_slice(text, 0, 0, "'"), text)


class PredictionWriter(L.Callback):
    """Writes what ``trainer.predict`` gives to one file, step by step. It appears when complete.

    Args:
        path: Ends in ``.csv`` or ``.parquet``.
        embeddings: Add the encoder's vectors as the columns ``embedding_0`` and so on.
    """

    def __init__(self, path: str | Path, embeddings: bool = False) -> None:
        self.path, self.embeddings, self.count = Path(path).expanduser(), embeddings, 0
        if self.path.suffix.lower() not in (".csv", ".parquet") or self.path.is_dir():
            raise InputError(
                f"--output {path} is not the name of a CSV or Parquet file. "
                "End it in .csv or .parquet."
            )
        self._files = ExitStack()
        self._writer: Any = None

    def on_predict_start(self, trainer: L.Trainer, module: Any) -> None:
        self.count, self._writer, module.predicts_embeddings = 0, None, self.embeddings

    def on_predict_batch_end(  # type: ignore[override]
        self, trainer: L.Trainer, module: Any, columns: dict[str, Any], *args: Any
    ) -> None:
        if not trainer.is_global_zero:
            return
        table, verbatim = as_table(columns), self.path.suffix.lower() == ".parquet"
        if self._writer is None:
            self._writer = self._files.enter_context(self._open(table.schema, verbatim))
        if not verbatim:
            texts = (pa.string(), pa.large_string())
            safe = [escaped(column) if column.type in texts else column for column in table.columns]
            table = pa.table(safe, schema=table.schema)
        self._writer.write_table(table)
        self.count += len(table)

    def _open(self, schema: pa.Schema, verbatim: bool) -> Any:
        file = self._files.enter_context(replacing(self.path, "wb"))
        if verbatim:
            return pyarrow.parquet.ParquetWriter(file, schema)
        header = io.StringIO()
        csv.writer(header).writerow(schema.names)  # pyarrow would quote every name
        file.write(header.getvalue().removesuffix("\r\n").encode() + b"\n")
        options = pyarrow.csv.WriteOptions(include_header=False)
        return pyarrow.csv.CSVWriter(file, schema, write_options=options)

    def on_predict_end(self, trainer: L.Trainer, module: Any) -> None:
        self._files.close()
        module.predicts_embeddings, self._writer = False, None
        if trainer.is_global_zero and self.count:
            console.console().print(
                f"Wrote {self.count:,} predictions to {self.path}", soft_wrap=True
            )

    def on_exception(self, trainer: L.Trainer, module: Any, error: BaseException) -> None:
        self._files.__exit__(type(error), error, error.__traceback__)
        module.predicts_embeddings, self._writer = False, None
