"""The prediction file, written step by step."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import lightning as L
import pyarrow as pa
from pyarrow import csv, parquet

from lightning_gnn.errors import InputError
from lightning_gnn.files import replacing
from lightning_gnn.training import console


class PredictionWriter(L.Callback):
    """Rank 0 writes all ranks' rows to one file, which appears when it is complete."""

    def __init__(self, path: Path) -> None:
        if path.suffix.lower() not in (".csv", ".parquet") or path.is_dir():
            raise InputError(
                f"--output {path} is not the name of a CSV or Parquet file. "
                "End it in .csv or .parquet."
            )
        self.path, self.count = path, 0
        self._files = ExitStack()
        self._writer: Any = None

    def on_predict_batch_end(  # type: ignore[override]
        self, trainer: L.Trainer, module: Any, columns: dict[str, Any], *args: Any
    ) -> None:
        if not trainer.is_global_zero:
            return
        table = pa.table({name: values.contiguous().numpy() for name, values in columns.items()})
        if self._writer is None:
            file = self._files.enter_context(replacing(self.path, "wb"))
            if self.path.suffix.lower() == ".parquet":
                writer = parquet.ParquetWriter(file, table.schema)
            else:
                file.write((",".join(table.column_names) + "\n").encode())
                options = csv.WriteOptions(include_header=False)
                writer = csv.CSVWriter(file, table.schema, write_options=options)
            self._writer = self._files.enter_context(writer)
        self._writer.write_table(table)
        self.count += len(table)

    def on_predict_end(self, trainer: L.Trainer, module: Any) -> None:
        self._files.close()
        if trainer.is_global_zero and self.count:
            console.console().print(
                f"Wrote {self.count:,} predictions to {self.path}", soft_wrap=True
            )

    def on_exception(self, trainer: L.Trainer, module: Any, error: BaseException) -> None:
        self._files.__exit__(type(error), error, error.__traceback__)
