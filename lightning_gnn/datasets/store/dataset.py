"""The dataset ``store``."""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

import torch
from filelock import FileLock, Timeout
from rich.progress import Progress

from lightning_gnn._support.files import local_path
from lightning_gnn._support.terminal import console
from lightning_gnn.component import agrees
from lightning_gnn.datasets.base import Dataset
from lightning_gnn.datasets.store import arrays, layout, out_of_core, parts
from lightning_gnn.errors import InputError, check_choice, check_count, check_range, warn
from lightning_gnn.graph import Graph

# Of the files of edges. In memory they take about ten times as much.
MAX_BYTES_IN_MEMORY = 200_000_000
MAX_PARTS = 4096
_OWN_FILE = re.compile(r"store\.json|part-\d+|(part-\d+/)?\d\d+-[^/]*\.npy")


class StoreDataset(Dataset):
    """A memory-mapped graph on disk, which may be larger than memory.

    ``lightning-gnn convert`` or ``StoreDataset.write`` makes the folder from any other dataset.
    Loading it reads only the manifest, and all processes on a machine share its pages.

    Args:
        path: The folder.
        verify: Check the checksums of all arrays at the start of each run. By default a run checks
            those that hold indices, and any file that has been copied or changed.
        cache: If the store's parts are on several machines, the share of the nodes whose features
            each process keeps a copy of. It takes those that are sampled most often.

    Example:
        >>> import tempfile
        >>> from lightning_gnn.datasets import StoreDataset, SyntheticDataset
        >>> with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        ...     StoreDataset.write(SyntheticDataset(nodes=50), f"{folder}/store").load().num_nodes
        50
    """

    def __init__(self, path: str = "store", verify: bool = False, cache: float = 0.05) -> None:
        check_range("cache", cache, 0, 1, "[]")
        self.verifies_all, self.cache = verify, cache
        # Stored resolved, so that a checkpoint finds the files from any working folder.
        self.path = self._init_args["path"] = str(local_path(path).resolve())

    def prepare(self) -> None:
        """Verify checksums, once for all ranks. A disk can damage a file without changing it."""
        self._verify(None if self.verifies_all else layout.INDEX_ARRAYS)

    def verify(self) -> None:
        """Read all of the store, and raise ``InputError`` with the name of a damaged file."""
        manifest = self._verify(None)
        for part, entry in enumerate(manifest.get("parts", ())):
            parts.map_part(Path(self.path), manifest, part, entry["arrays"])

    def _verify(self, names: Collection[str] | None) -> dict[str, Any]:
        manifest = arrays.read_manifest(Path(self.path))
        for name, entry in manifest["arrays"].items():
            arrays.map_array(Path(self.path), entry, verify=names is None or name in names)
        return manifest

    def _is_in_parts(self) -> bool:
        return "parts" in arrays.read_manifest(Path(self.path))

    def load(self) -> Graph:
        """Map the graph's arrays into memory."""
        folder = Path(self.path)
        manifest = arrays.read_manifest(folder)
        if "parts" not in manifest:
            return _map_graph(folder, manifest)
        verified = manifest["parts"][0]["arrays"] if self.verifies_all else layout.INDEX_ARRAYS
        graph = parts.map_graph(folder, manifest, verified, self.cache)
        if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
            assert graph._parts is not None
            graph._parts.open_all()
        return graph

    @classmethod
    def write(
        cls,
        source: Any,
        path: str | os.PathLike[str],
        dtype: Literal["float16", "float32"] | None = None,
        overwrite: bool = False,
        add_reverse_edges: bool = False,
        out_of_core: bool | None = None,
        parts: int | None = None,
    ) -> "StoreDataset":
        """Write a store, which appears whole or not at all.

        Args:
            source: A dataset plugin, a ``Graph``, or a PyG ``Data`` or ``Dataset``.
            path: A new or empty folder, or a store of the same dataset, which is rebuilt.
            dtype: The precision of the node features. By default they keep theirs.
            overwrite: Replace a store of other data too.
            add_reverse_edges: Add the reverse of each edge that lacks it.
            out_of_core: Sort the edges of tables or of a database on disk, so that only the nodes
                must fit in memory. By default that happens if the files hold more than 200 MB.
            parts: Divide the edges and the features among so many folders, of which each machine
                of a run needs only its own.
        """
        if parts is not None:
            check_count("parts", parts, most=MAX_PARTS)
        check_choice("dtype", dtype, ("float16", "float32", None))
        store = cls(os.fspath(path))
        folder = Path(store.path)
        origin = None
        if isinstance(source, Dataset):
            origin = source.config() | {"add_reverse_edges": add_reverse_edges}
        if Path.cwd().is_relative_to(folder):
            raise InputError(f"{folder} is the working folder, and not a store. Name a new folder.")
        _check_replaceable(folder, origin, overwrite)
        partial, former = (folder.with_name(f".{folder.name}.{end}") for end in ("partial", "old"))
        with _locked_partial(folder, partial):
            with tempfile.TemporaryDirectory(dir=partial) as spill:
                graph = _as_graph(source, add_reverse_edges, out_of_core, Path(spill))
                _write_graph(partial, graph, dtype, origin, parts)
                del graph  # which maps the files that are about to go
            if folder.exists():
                shutil.rmtree(former, ignore_errors=True)
                folder.rename(former)
            partial.rename(folder)
            shutil.rmtree(former, ignore_errors=True)
        return store


@contextmanager
def _locked_partial(folder: Path, partial: Path) -> Iterator[None]:
    """Make ``partial`` an empty folder, which only this process writes, and remove it after."""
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


def _as_graph(source: Any, add_reverse_edges: bool, on_disk: bool | None, spill: Path) -> Graph:
    if on_disk or (on_disk is None and out_of_core.bytes_of_edges(source) > MAX_BYTES_IN_MEMORY):
        try:
            with Progress(
                console=console(), transient=True, disable=not console().is_terminal
            ) as bar:
                task = bar.add_task("Reading and sorting the edges", total=1)
                return out_of_core.load(
                    source, add_reverse_edges, spill, lambda share: bar.advance(task, share)
                )
        except out_of_core.NeedsMemory as reason:
            if on_disk:
                raise InputError(
                    f"out_of_core cannot work, since {reason}. Leave it out."
                ) from None
            warn(f"All edges are read into memory, since {reason}.")
    if isinstance(source, Dataset):
        source.prepare()
        source = source.load()
    graph = source if isinstance(source, Graph) else Graph.from_pyg(source)
    return graph.with_reverse_edges() if add_reverse_edges else graph


def _map_graph(folder: Path, manifest: dict[str, Any]) -> Graph:
    if "parts" in manifest:
        return parts.map_graph(folder, manifest, (), 0)
    mapped = {name: arrays.map_array(folder, entry) for name, entry in manifest["arrays"].items()}
    return layout.from_arrays(mapped, manifest)


def _write_graph(
    folder: Path, graph: Graph, dtype: str | None, origin: dict[str, Any] | None, count: int | None
) -> None:
    tensors, metadata = layout.to_arrays(graph)
    manifest = {"format": arrays.FORMAT, **metadata, "source": origin, "arrays": {}}
    first_rows: dict[str, list[int]] = {}
    if count is not None:
        first_nodes, first_rows = parts.divide(tensors, count)
        tensors[parts.MOST_READ] = parts.most_read(graph)
        manifest["format"] = arrays.FORMAT_IN_PARTS
        manifest["parts"] = [{"first_node": node, "arrays": {}} for node in first_nodes[:-1]]
    for number, (name, values) in enumerate(tensors.items()):
        stored_dtype = getattr(torch, dtype) if name == "x" and dtype else values.dtype
        if stored_dtype is torch.bfloat16:  # which NumPy lacks
            stored_dtype = torch.float32
        array = number, name, values, stored_dtype
        if name not in first_rows:
            manifest["arrays"][name] = arrays.write_array(folder, *array)
        for part, ends in enumerate(pairwise(first_rows.get(name, ()))):
            (place := parts.folder_of(folder, part)).mkdir(exist_ok=True)
            manifest["parts"][part]["arrays"][name] = arrays.write_array(
                place, *array, range(*ends)
            )
    written = _map_graph(folder, manifest)
    manifest["fingerprints"] = {"graph": written.fingerprint, "edges": written.csr.fingerprint}
    with (folder / arrays.MANIFEST).open("w", encoding="utf-8") as file:
        json.dump(manifest | {"crc32": arrays.checksum(manifest)}, file, indent=1)
        file.flush()
        os.fsync(file.fileno())


def _check_replaceable(folder: Path, origin: dict[str, Any] | None, overwrite: bool) -> None:
    """Refuse to replace anything but a store: of the same dataset, unless ``overwrite``."""
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return
    if not (folder / arrays.MANIFEST).is_file():
        raise InputError(f"{folder} exists and is not a store. Choose a new or empty folder.")
    names = (path.relative_to(folder).as_posix() for path in folder.rglob("*"))
    if foreign := {name for name in names if not _OWN_FILE.fullmatch(name)}:
        raise InputError(
            f"The store {folder} also holds {min(foreign)}, which would be lost. Move that, or "
            "choose another folder."
        )
    if overwrite:
        return
    stored_origin = None
    with suppress(InputError):
        stored_origin = arrays.read_manifest(folder)["source"]
    if origin is None or "unstored" in origin or not agrees(stored_origin, origin):
        raise InputError(
            f"{folder} is a store that may hold other data. Choose another folder, or replace it "
            "with overwrite=True (--overwrite true)."
        )
