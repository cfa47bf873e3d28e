"""Train graph neural networks with PyTorch Lightning."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lightning_gnn.checks import check
    from lightning_gnn.errors import GraphWarning, InputError
    from lightning_gnn.experiments import auto, compare
    from lightning_gnn.graph import Batch, Graph, GraphSpec, Seeds
    from lightning_gnn.serving import Predictor
    from lightning_gnn.training import GraphDataModule, GraphModule, Result, run

__all__ = [
    "Batch",
    "Graph",
    "GraphDataModule",
    "GraphModule",
    "GraphSpec",
    "GraphWarning",
    "InputError",
    "Predictor",
    "Result",
    "Seeds",
    "auto",
    "check",
    "compare",
    "run",
]

# Names load on first use, so that `lightning-gnn plugins` answers without importing torch.
_MODULES = {
    "checks": ("check",),
    "errors": ("GraphWarning", "InputError"),
    "experiments": ("auto", "compare"),
    "graph": ("Batch", "Graph", "GraphSpec", "Seeds"),
    "serving": ("Predictor",),
    "training": ("GraphDataModule", "GraphModule", "Result", "run"),
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        globals()[name] = import_module("importlib.metadata").version("lightning-gnn")
        return globals()[name]
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
