"""Read back the CSV files of numbers that a run appends to."""

import csv
import io
from pathlib import Path

from lightning_gnn.errors import warn


def read_log(path: Path) -> list[dict[str, str]]:
    """The rows of ``metrics.csv``, without those that a kill or a full disk has torn."""
    if not path.exists():
        return []
    text = path.read_text(encoding="utf-8", errors="replace")
    header, *lines = text.split("\n")
    names = next(csv.reader(io.StringIO(header[: csv.field_size_limit()])), [])
    # The last piece is what follows the last line break, which is nothing in a whole file.
    rows = [line.split(",") for line in lines[:-1]] if names[:2] == ["epoch", "step"] else []
    whole = [dict(zip(names, row, strict=True)) for row in rows if _is_whole(row, len(names))]
    if not lines or len(whole) < sum(map(bool, lines)):
        warn(f"{path} is damaged, so the run's curves lack some epochs.")
    return whole


def _is_whole(row: list[str], width: int) -> bool:
    try:
        [*map(int, row[:2]), *(float(cell) for cell in row[2:] if cell)]
    except ValueError:
        return False
    return len(row) == width
