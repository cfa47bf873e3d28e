"""The files of a store: a manifest, and the arrays that it lists."""

import hashlib
import json
import os
import re
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_gnn._support.files import cache_folder
from lightning_gnn.errors import InputError
from lightning_gnn.graph.validate import shared

FORMAT = 1
FORMAT_IN_PARTS = 2
MANIFEST = "store.json"
CHUNK_BYTES = 1 << 26
_REMEDY = "Copy the store again, or make it again with convert --overwrite true."


def write_array(
    folder: Path,
    number: int,
    name: str,
    values: Tensor,
    dtype: torch.dtype,
    rows: range | None = None,
) -> dict:
    """Write all or some rows as a ``.npy`` file in chunks, and return its entry in the manifest."""
    rows = range(len(values)) if rows is None else rows
    shape = len(rows), *values.shape[1:]
    path = folder / f"{number:02}-{re.sub(r'[^A-Za-z0-9_]+', '-', name)[:40]}.npy"
    numpy_dtype = torch.empty(0, dtype=dtype).numpy().dtype
    header = {"descr": numpy_dtype.str, "fortran_order": False, "shape": shape}
    chunk_rows = max(1, CHUNK_BYTES * len(values) // max(1, values.nbytes))
    crc = 0
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for start in rows[::chunk_rows]:
            chunk = values[start : min(start + chunk_rows, rows.stop)].to(dtype).contiguous()
            if dtype.itemsize < values.dtype.itemsize and chunk.isinf().any():
                raise InputError(
                    f"Some features are beyond {torch.finfo(dtype).max:g}, the range of "
                    f"{numpy_dtype.name}. Scale them, or store them in a higher precision."
                )
            data = chunk.flatten().view(torch.uint8).numpy().data
            crc = zlib.crc32(data, crc)
            file.write(data)
        file.flush()
        os.fsync(file.fileno())
    stat = path.stat()
    entry = {"file": path.name, "dtype": numpy_dtype.str, "shape": list(shape)}
    dates = {"mtime_ns": stat.st_mtime_ns, "ctime_ns": stat.st_ctime_ns}
    return entry | {"bytes": stat.st_size, "crc32": crc, **dates}


def read_manifest(folder: Path) -> dict[str, Any]:
    """The manifest, if this release can read its format."""
    path = folder / MANIFEST
    if not path.is_file():
        reason = f"it has no {MANIFEST}" if folder.is_dir() else "there is no such folder"
        raise InputError(
            f"{folder} is not a store: {reason}. Give the folder that lightning-gnn convert wrote."
        )
    try:
        manifest = json.loads(path.read_text(encoding="utf-8"))
        newer = manifest["format"] > (FORMAT_IN_PARTS if "parts" in manifest else FORMAT)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is cut off or damaged ({error}). {_REMEDY}") from error
    if newer:
        raise InputError(
            f"The store {folder} has format {manifest['format']}, which this lightning-gnn cannot "
            "read. Upgrade lightning-gnn."
        )
    if manifest.pop("crc32", None) != checksum(manifest):
        raise InputError(f"{path} was changed after the store was written. {_REMEDY}")
    return manifest


def checksum(manifest: dict[str, Any]) -> int:
    """The CRC of the manifest's content, however its JSON is laid out."""
    return zlib.crc32(json.dumps(json.loads(json.dumps(manifest)), sort_keys=True).encode())


def map_array(folder: Path, entry: dict[str, Any], verify: bool = False) -> Tensor:
    """Memory-map an array. It is read only with ``verify``, or if its file has been touched."""
    path = folder / Path(entry["file"]).name
    if not path.is_file():
        raise InputError(f"The store {folder} lacks {path.name}. {_REMEDY}")
    stat = path.stat()
    if stat.st_size != entry["bytes"]:
        raise InputError(
            f"{path} is cut off or changed: it has {stat.st_size:,} bytes, not "
            f"{entry['bytes']:,}. {_REMEDY}"
        )
    try:
        try:  # pages stay shared until a program writes to one, which then changes no file
            values = np.load(path, mmap_mode="c", allow_pickle=False)
        except OSError:  # the system grants no such mapping that is larger than its memory
            values = np.load(path, mmap_mode="r", allow_pickle=False)
    except Exception as error:  # each kind of damage to the header raises something else
        raise InputError(f"{path} cannot be mapped ({error}). {_REMEDY}") from error
    same_shape = (values.dtype.str, list(values.shape)) == (entry["dtype"], entry["shape"])
    same_layout = values.flags.c_contiguous and values.offset + values.nbytes == stat.st_size
    # Copying tools restore a file's mtime, but only the system sets its ctime.
    untouched = (stat.st_mtime_ns, stat.st_ctime_ns) == (entry["mtime_ns"], entry.get("ctime_ns"))
    if not (same_shape and same_layout):
        is_whole = False
    elif verify:
        is_whole = _crc(path, values.offset) == entry["crc32"]
    else:
        is_whole = untouched or _is_intact(path, values.offset, entry)
    if not is_whole:
        raise InputError(
            f"{path} was changed after the store was written, or is damaged. {_REMEDY}"
        )
    return shared(values)


def _is_intact(path: Path, offset: int, entry: dict[str, Any]) -> bool:
    """Check a copied or touched file once. The kernels trust the indices that they are given."""
    stat = path.stat()
    stamp = f"{path.resolve()} {stat.st_mtime_ns} {stat.st_ctime_ns} {entry['crc32']}"
    marker = cache_folder() / f"intact-{hashlib.sha256(os.fsencode(stamp)).hexdigest()[:16]}"
    with suppress(OSError):
        if marker.exists():
            return True
    if _crc(path, offset) != entry["crc32"]:
        return False
    with suppress(OSError):  # without a cache it is checked each time
        marker.parent.mkdir(parents=True, exist_ok=True)
        marker.touch()
    return True


def _crc(path: Path, offset: int) -> int:
    """It reads the file, since the pages of a mapping would count as the process's memory."""
    crc = 0
    with path.open("rb") as file:
        file.seek(offset)
        while chunk := file.read(1 << 22):
            crc = zlib.crc32(chunk, crc)
    return crc
