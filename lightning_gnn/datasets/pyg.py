"""Any dataset class of PyTorch Geometric."""

import inspect
import sys
from typing import Any

from lightning_gnn._support.files import local_path
from lightning_gnn.datasets.base import Dataset
from lightning_gnn.errors import InputError, suggest
from lightning_gnn.graph import Graph


class PyGDataset(Dataset):
    """A class of ``torch_geometric.datasets``, which downloads its files if they are missing.

    Args:
        name: ``Class`` or ``Class/name``, such as ``KarateClub``, ``Planetoid/Cora`` or
            ``TUDataset/MUTAG``. A class of your own is ``module.Class``, once it is imported.
        root: The folder for the files. It must be writable.
        options: More arguments of the class, such as ``{"split": "full"}``.
        roles: For each attribute that is not one of PyG's usual ones, whether it belongs to each
            ``node``, ``edge`` or ``graph``. None leaves it out, and ``x`` appends it to the
            features.

    Example:
        >>> from lightning_gnn.datasets import PyGDataset
        >>> PyGDataset("KarateClub").load().num_nodes
        34
    """

    def __init__(
        self,
        name: str = "KarateClub",
        root: str = "data",
        options: dict[str, Any] | None = None,
        roles: dict[str, str | None] | None = None,
    ) -> None:
        self.name, self.options, self.roles = name, options or {}, roles
        # Stored resolved, so that a checkpoint finds the files from any working folder.
        self.root = self._init_args["root"] = str(local_path(root).resolve())
        self._opened: Any = None

    def prepare(self) -> None:
        """Let PyG download and process its files."""
        self._opened = self._open()

    def load(self) -> Graph:
        """Convert PyG's dataset. One of several graphs becomes a collection."""
        opened, self._opened = self._opened, None
        return Graph.from_pyg(self._open() if opened is None else opened, self.roles)

    def _open(self) -> Any:
        path, _, variant = self.name.partition("/")
        cls = _dataset_class(path)
        signature = inspect.signature(cls)
        arguments = dict(self.options)
        if "root" in signature.parameters:
            arguments["root"] = self.root
        if variant:
            arguments["name"] = variant
        try:
            signature.bind(**arguments)
        except TypeError as error:
            raise InputError(
                f"name={self.name!r} does not fit {path}: {error}. Write Class/name for a class "
                f"that takes a name, and put other arguments into options. {path} takes: "
                f"{', '.join(signature.parameters)}."
            ) from error
        try:
            return cls(**arguments)
        except Exception as error:
            raise InputError(
                f"PyG could not open {self.name} under {self.root} ({type(error).__name__}: "
                f"{error}). Check the name, and that the folder is writable and either holds the "
                "raw files or they can be downloaded."
            ) from error


def _dataset_class(path: str) -> type:
    import torch_geometric.datasets

    module_name, _, name = path.rpartition(".")
    module = sys.modules.get(module_name) if module_name else torch_geometric.datasets
    cls = getattr(module, name, None)
    if not (isinstance(cls, type) and issubclass(cls, torch_geometric.data.Dataset)):
        raise InputError(
            f"{path!r} is no data set class of PyG, nor an imported one."
            f"{suggest(name, torch_geometric.datasets.__all__)} Write it like Planetoid/Cora."
        )
    return cls
