"""Read a table that is larger than memory, some rows at a time."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
from pyarrow import parquet
from xopen import xopen

from lightning_gnn._tabular import sources, text
from lightning_gnn._tabular.decoding import as_utf8
from lightning_gnn._tabular.dialect import TextFormat
from lightning_gnn._tabular.headers import Vocabulary
from lightning_gnn._tabular.table import Table
from lightning_gnn.errors import InputError

CHUNK_BYTES = 1 << 26
CHUNK_ROWS = 1 << 22
_SUFFIXES = {".csv", ".tsv", ".tab", ".txt", ".parquet", ".edges", ".el"}
_PACKED = {".gz", ".bz2", ".xz", ".zst"}


def files_of(path: Path) -> list[Path]:
    """The file, or the part files of a folder."""
    return sources.part_files(path) if path.is_dir() else [sources.existing_file(path)]


def can_be_chunked(file: Path) -> bool:
    """Whether the name is that of Parquet, of plain text, or of a part without a suffix."""
    name = file.with_suffix("") if file.suffix.lower() in _PACKED else file
    return name.suffix.lower() in _SUFFIXES or name.name.startswith("part-")


def read_chunks(
    path: Path, options: TextFormat, vocabulary: Vocabulary, known_values: list[pa.Array]
) -> Iterator[tuple[Table, float]]:
    """The chunks of a file or a folder of parts, each with the bytes on disk that it stands for.

    All have the columns of the first, in its order.
    """
    first: Table | None = None
    for file in files_of(path):
        with file.open("rb") as opened:
            is_parquet = opened.read(4) == b"PAR1"
        try:
            chunks = (
                _of_parquet(file, vocabulary)
                if is_parquet
                else _of_text(file, options, vocabulary, known_values)
            )
            for chunk, size in chunks:
                if path.is_dir():
                    sources.add_partition_columns(chunk, file.relative_to(path), vocabulary)
                first = replace(chunk, columns=[]) if first is None else first
                options = replace(options, header=first.has_header)
                yield _in_order_of(first, chunk, path), size
        except (OSError, EOFError, pa.ArrowException) as error:
            raise InputError(f"{file} cannot be read ({error}). Export it again.") from error


def _in_order_of(first: Table, chunk: Table, path: Path) -> Table:
    if chunk.headers == first.headers:
        return replace(chunk, headers=list(first.headers))
    if sorted(chunk.headers) != sorted(first.headers):
        raise InputError(
            f"{path} is a folder, whose files {first.name} and {chunk.name} have other columns "
            "and so are not parts of one table. Give its files."
        )
    columns = [chunk.columns[chunk.headers.index(header)] for header in first.headers]
    return replace(chunk, headers=list(first.headers), columns=columns)


def _numbered(table: Table, first_row: int) -> Table:
    name = table.name
    return replace(table, locate=lambda row: f"{name}, row {first_row + row + 1:,}")


def _of_parquet(path: Path, vocabulary: Vocabulary) -> Iterator[tuple[Table, float]]:
    file, rows = parquet.ParquetFile(path), 0
    bytes_per_row = path.stat().st_size / max(1, file.metadata.num_rows)
    for batch in file.iter_batches(CHUNK_ROWS):
        table = sources.from_arrow(str(path), pa.Table.from_batches([batch]), vocabulary)
        yield _numbered(table, rows), bytes_per_row * len(table)
        rows += len(table)


def _of_text(
    path: Path, options: TextFormat, vocabulary: Vocabulary, known_values: list[pa.Array]
) -> Iterator[tuple[Table, float]]:
    name, rows, position = str(path), 0, 0
    with path.open("rb") as stored, xopen(stored, "rb", threads=0) as stream:
        while block := stream.read(CHUNK_BYTES) + stream.readline():
            if block.count(b'"') % 2:  # a quoted cell may go on in the next lines
                block += b"".join(_until_quote_closes(stream))
            if b"\0" in block[:100]:
                raise InputError(f"{path} is not UTF-8 text. Save it as that.")
            data, encoding = as_utf8(path, block, options.encoding or "utf-8")
            if not position:
                content = data, encoding
                table = text.read_text(name, lambda c=content: c, options, vocabulary, known_values)  # type: ignore[misc]
                read_more = text.continuation(table, data, options, vocabulary)
            else:
                table = read_more(data)
            size, position = stored.tell() - position, stored.tell()
            yield _numbered(table, rows), size
            rows += len(table)


def _until_quote_closes(stream: Iterator[bytes]) -> Iterator[bytes]:
    for _, line in zip(range(1000), stream, strict=False):
        yield line
        if line.count(b'"') % 2:
            return
