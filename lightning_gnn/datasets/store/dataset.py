"""The dataset ``store``."""

import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

import torch
from filelock import FileLock, Timeout

from lightning_gnn.datasets.base import Dataset
from lightning_gnn.datasets.store import arrays, layout
from lightning_gnn.errors import InputError, check_choice
from lightning_gnn.graph import Graph


class StoreDataset(Dataset):
    """A folder that ``lightning-gnn convert`` wrote. It may be larger than memory.

    Opening it reads only the manifest, and all processes on a machine share its pages.

    Args:
        path: The folder.
    """

    def __init__(self, path: str = "store") -> None:
        # Stored resolved, so that a checkpoint finds the files from any working folder.
        self.path = self._init_args["path"] = str(Path(path).expanduser().resolve())

    def prepare(self) -> None:
        self.load()  # checks a copied store once for all ranks

    def load(self) -> Graph:
        folder = Path(self.path)
        return _opened(folder, arrays.read_manifest(folder))

    @classmethod
    def write(
        cls,
        source: Any,
        path: str | os.PathLike[str],
        dtype: Literal["float16", "float32"] | None = None,
        overwrite: bool = False,
        add_reverse_edges: bool = False,
    ) -> "StoreDataset":
        """Write a store, which appears whole or not at all.

        Args:
            source: A dataset plugin, a ``Graph``, or a PyG ``Data`` or ``Dataset``.
            path: A new or empty folder, or a store of the same dataset, which is rebuilt.
            dtype: The precision of the node features. By default their own.
            overwrite: Replace a store of other data too.
            add_reverse_edges: Add the reverse of each edge that lacks it.
        """
        check_choice("dtype", dtype, ("float16", "float32", None))
        store = cls(os.fspath(path))
        folder, origin = Path(store.path), source.config() if isinstance(source, Dataset) else None
        if origin is not None:
            origin["add_reverse_edges"] = add_reverse_edges
        if Path.cwd().is_relative_to(folder):
            raise InputError(f"{folder} is the working folder, and not a store. Name a new folder.")
        _check_free(folder, origin, overwrite)
        partial, former = (folder.with_name(f".{folder.name}.{end}") for end in ("partial", "old"))
        with _writing(folder, partial):
            graph = _graph_of(source)
            _fill(
                partial, graph.with_reverse_edges() if add_reverse_edges else graph, dtype, origin
            )
            if folder.exists():
                shutil.rmtree(former, ignore_errors=True)
                folder.rename(former)
            partial.rename(folder)
            shutil.rmtree(former, ignore_errors=True)
        return store


@contextmanager
def _writing(folder: Path, partial: Path) -> Iterator[None]:
    """An empty folder beside the store, which one process has at a time."""
    lock = folder.with_name(f".{folder.name}.lock")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(lock, timeout=0):
            try:
                shutil.rmtree(partial, ignore_errors=True)  # what a killed process left
                partial.mkdir()
                yield
            finally:
                shutil.rmtree(partial, ignore_errors=True)
                with suppress(OSError):
                    lock.unlink()
    except Timeout as error:
        raise InputError(f"Another process is writing {folder}. Wait for it.") from error
    except OSError as error:
        raise InputError(
            f"The store {folder} cannot be written ({error}). Choose another place."
        ) from error


def _graph_of(source: Any) -> Graph:
    if isinstance(source, Dataset):
        source.prepare()
        return source.load()
    return source if isinstance(source, Graph) else Graph.from_pyg(source)


def _opened(folder: Path, manifest: dict[str, Any]) -> Graph:
    mapped = {name: arrays.map_array(folder, entry) for name, entry in manifest["arrays"].items()}
    return layout.put_together(mapped, manifest)


def _fill(folder: Path, graph: Graph, dtype: str | None, origin: dict[str, Any] | None) -> None:
    tensors, facts = layout.taken_apart(graph)
    manifest = {"format": arrays.FORMAT, **facts, "source": origin, "arrays": {}}
    for number, (name, values) in enumerate(tensors.items()):
        kind = torch.float32 if values.dtype is torch.bfloat16 else values.dtype  # NumPy has none
        kind = getattr(torch, dtype) if name == "x" and dtype else kind
        manifest["arrays"][name] = arrays.write_array(folder, number, name, values, kind)
    written = _opened(folder, manifest)
    manifest["fingerprints"] = {"graph": written.fingerprint, "edges": written.csr.fingerprint}
    with (folder / arrays.MANIFEST).open("w", encoding="utf-8") as file:
        json.dump(manifest | {"crc32": arrays.checksum(manifest)}, file, indent=1)
        file.flush()
        os.fsync(file.fileno())


def _check_free(folder: Path, origin: dict[str, Any] | None, overwrite: bool) -> None:
    """Only a store is ever replaced."""
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return
    if not (folder / arrays.MANIFEST).is_file():
        raise InputError(f"{folder} exists and is not a store. Choose a new or empty folder.")
    names = (path.name for path in folder.iterdir())
    if foreign := {name for name in names if not re.fullmatch(r"store\.json|\d\d+-.*\.npy", name)}:
        raise InputError(
            f"The store {folder} also holds {min(foreign)}, which would be lost. Move that, or "
            "choose another folder."
        )
    if overwrite:
        return
    known = None
    with suppress(InputError):
        known = arrays.read_manifest(folder)["source"]
    if origin is None or "unstored" in origin or origin != known:
        raise InputError(
            f"{folder} is a store that may hold other data. Choose another folder, or replace it "
            "with overwrite=True (--overwrite true)."
        )
