"""Any convolution of PyTorch Geometric, in the shared stack."""

import inspect
import sys
from typing import Any

import torch_geometric.nn.conv
from torch import Tensor, nn

from lightning_gnn._support import objects
from lightning_gnn.encoders.stack import LayerStack
from lightning_gnn.errors import MAX_WIDTH, InputError, check_count, suggest
from lightning_gnn.graph import GraphSpec


class PyGEncoder(LayerStack):
    """A stack of any convolution of ``torch_geometric.nn``, at PyG's own speed and memory.

        X' = conv(X, edge_index, ...)

    The convolution also gets those of ``edge_weight``, ``edge_attr`` and ``edge_type`` that its
    ``forward`` takes and the graph has. Every layer runs on all edges of the mini-batch, with dense
    features. PyG's layers know neither the sampling weights nor the degrees in the whole graph.
    It maps a ``Batch`` to ``[seeds, out_dim]``, and also takes the options of ``LayerStack``.

    Args:
        conv: The class, or its name, such as ``TransformerConv``. A class of your own is named
            ``module.Class``, once it is imported. One that takes a network ``nn``, such as
            ``GINConv``, gets a two-layer MLP.
        conv_args: More arguments of the class, such as ``{"K": 3}``.
        heads: The number of heads, for a class that has them. ``hidden`` is their total width.

    Example:
        >>> import torch
        >>> from lightning_gnn import Graph
        >>> from lightning_gnn.encoders import PyGEncoder
        >>> graph = Graph([[0, 1, 2], [1, 2, 0]], torch.randn(3, 5))
        >>> PyGEncoder("SAGEConv", hidden=8).build(graph.spec)(graph.as_batch()).shape
        torch.Size([3, 8])
    """

    corrects_sampling = False

    def __init__(
        self,
        conv: str | type[nn.Module] = "GraphConv",
        conv_args: dict[str, Any] | None = None,
        heads: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.conv_class = _conv_class(conv)
        if isinstance(conv, type):
            is_pyg_s = vars(torch_geometric.nn.conv).get(conv.__name__) is conv
            conv = self._init_args["conv"] = conv.__name__ if is_pyg_s else objects.path_of(conv)
        self.conv = conv
        self.conv_args = dict(conv_args or {})
        self.takes = set(inspect.signature(self.conv_class).parameters)
        if heads is not None:
            check_count("heads", heads, most=MAX_WIDTH)
            if "heads" not in self.takes or "heads" in self.conv_args:
                raise InputError(f"{conv} has no heads, or conv_args gives them. Leave heads out.")
            self.conv_args["heads"] = heads
        unknown = sorted(self.conv_args.keys() - self.takes - _inherited_arguments(self.conv_class))
        if unknown:
            raise InputError(
                f"{conv} has no argument {unknown[0]!r}.{suggest(unknown[0], self.takes)} "
                "Correct conv_args."
            )
        if "x_0" in inspect.signature(self.conv_class.forward).parameters:  # type: ignore[attr-defined]
            raise InputError(
                f"{conv} also needs the first layer's input, which a stack does not pass on. "
                "Pass a whole network to ModuleEncoder."
            )
        if self.conv_args.get("cached"):
            raise InputError("cached=True would reuse one batch's edges for all others. Remove it.")
        self._declare_pyg_layers(self.conv_class)

    def make_conv(self, in_dim: int, out_dim: int, spec: GraphSpec) -> nn.Module:
        """Create the convolution, with the widths under the names that its class takes."""
        arguments = dict(self.conv_args)
        concatenates = arguments.get("concat", "concat" in self.takes)
        heads = arguments.get("heads", 1) if concatenates else 1
        if out_dim % heads:
            raise InputError(f"heads={heads} does not divide hidden={self.hidden}. Use a multiple.")
        if "edge_dim" in self.takes and spec.num_edge_features:
            arguments.setdefault("edge_dim", spec.num_edge_features)
        try:
            if {"in_channels", "out_channels"} <= self.takes:
                return self.conv_class(in_dim, out_dim // heads, **arguments)
            if "nn" in self.takes:
                width = 2 * in_dim if self.conv_class.__name__ == "EdgeConv" else in_dim
                layers = nn.Linear(width, out_dim), nn.ReLU(), nn.Linear(out_dim, out_dim)
                return self.conv_class(nn.Sequential(*layers), **arguments)
            widths = dict.fromkeys({"channels", "out_channels"} & self.takes, out_dim)
            return _Projected(nn.Linear(in_dim, out_dim), self.conv_class(**widths, **arguments))
        except (TypeError, ValueError, AssertionError) as error:
            raise InputError(
                f"{self.conv} cannot be made ({error}). Give its arguments in conv_args; it "
                f"takes {', '.join(sorted(self.takes))}."
            ) from error


class _Projected(nn.Module):
    """A linear map before a convolution that keeps its input's width."""

    def __init__(self, linear: nn.Linear, conv: nn.Module) -> None:
        super().__init__()
        self.linear = linear
        self.conv = conv

    def forward(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return self.conv(self.linear(x), *args, **kwargs)


def _inherited_arguments(cls: type) -> set[str]:
    """The arguments of the base classes, such as ``aggr``."""
    bases = [base for base in cls.__mro__ if "__init__" in vars(base)]
    return {name for base in bases for name in inspect.signature(vars(base)["__init__"]).parameters}


def _conv_class(path: str | type) -> type:
    module, _, name = str(path).rpartition(".")
    namespace = sys.modules.get(module) if module else torch_geometric.nn.conv
    cls = path if isinstance(path, type) else getattr(namespace, name, None)
    if not (isinstance(cls, type) and issubclass(cls, nn.Module)):
        raise InputError(
            f"conv={path!r} is no convolution of PyG, nor an imported one."
            f"{suggest(name, torch_geometric.nn.conv.__all__)} Give a name such as 'GraphConv'."
        )
    return cls
