"""The layer stack that the classic encoders share."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from lightning_gnn import ops
from lightning_gnn.encoders import pyg_layers
from lightning_gnn.encoders.base import Encoder
from lightning_gnn.encoders.norms import make_norm
from lightning_gnn.encoders.passes import Pass
from lightning_gnn.encoders.virtual import VirtualNode
from lightning_gnn.errors import (
    MAX_DEPTH,
    MAX_WIDTH,
    InputError,
    check_choice,
    check_count,
    check_range,
)
from lightning_gnn.graph import Batch, Block, GraphSpec
from lightning_gnn.graph.features import Features, dense, head

ACTIVATIONS = {"relu": functional.relu, "elu": functional.elu, "gelu": functional.gelu}


class LayerStack(Encoder):
    """The base class of encoders that stack message passing layers.

    Each layer computes, with the parts in brackets optional:

        h = conv(x, edges)  [concatenated with W x, for ego]  [+ x, for residual]
        x' = dropout(activation([norm] h))

    It maps a ``Batch`` to ``[seeds, out_dim]``, where ``out_dim`` is ``hidden``, or
    ``hidden * layers`` with ``jumping_knowledge="cat"``. On a sampled mini-batch, each layer
    computes only the nodes that later layers need.

    A subclass implements ``make_conv``, and gets the options below and layer-wise inference. One
    that sets ``has_first`` also implements ``first``: a layer before all others, which sees no
    edges and counts among the layers' outputs.

    Args:
        hidden: The width of every layer, over all heads and channels.
        layers: The number of layers.
        dropout: The dropout probability after every layer.
        input_dropout: The dropout probability on the node features.
        activation: The activation after every layer.
        activate_last: Whether the last layer has an activation too. Without it, the last layer
            and a linear head are one linear map, as in the original GCN and GAT.
        residual: Add each layer's input to its output, through a linear map if widths differ.
        norm: Layer or batch normalisation.
        jumping_knowledge: Output all layers' results, concatenated or their maximum.
        ego: Give half of each layer's width to a map of the node alone, so that it is not mixed
            with its neighbours. This helps under heterophily, where neighbours differ in class.
        virtual_node: Between the layers, all nodes of a graph exchange messages through one more
            node (Gilmer et al. 2017). The receptive field is then unbounded.

    Example:
        >>> import torch
        >>> from lightning_gnn import Graph, ops
        >>> from lightning_gnn.encoders import LayerStack
        >>> class SumConv(torch.nn.Module):
        ...     def __init__(self, in_dim, out_dim):
        ...         super().__init__()
        ...         self.linear = torch.nn.Linear(in_dim, out_dim)
        ...     def forward(self, x, block):
        ...         return ops.propagate(block.csr, x, block.sample_weight, self.linear)
        >>> class SumNet(LayerStack):
        ...     def make_conv(self, in_dim, out_dim, spec):
        ...         return SumConv(in_dim, out_dim)
        >>> graph = Graph([[0, 1, 2], [1, 2, 0]], torch.randn(3, 5))
        >>> SumNet(hidden=8, residual=True).build(graph.spec)(graph.as_batch()).shape
        torch.Size([3, 8])
    """

    has_first: bool = False
    _has_pyg_layers = False

    def __init__(
        self,
        hidden: int = 64,
        layers: int = 2,
        dropout: float = 0.5,
        input_dropout: float = 0.0,
        activation: Literal["relu", "elu", "gelu", "prelu"] = "relu",
        activate_last: bool = True,
        residual: bool = False,
        norm: Literal["layer", "batch"] | None = None,
        jumping_knowledge: Literal["cat", "max"] | None = None,
        ego: bool = False,
        virtual_node: bool = False,
    ) -> None:
        super().__init__()
        check_count("hidden", hidden, 2 if ego else 1, most=MAX_WIDTH)
        check_count("layers", layers, most=MAX_DEPTH)
        check_range("dropout", dropout, 0, 1, "[)")
        check_range("input_dropout", input_dropout, 0, 1, "[)")
        check_choice("activation", activation, [*ACTIVATIONS, "prelu"])
        check_choice("norm", norm, ("layer", "batch", None))
        check_choice("jumping_knowledge", jumping_knowledge, ("cat", "max", None))
        if virtual_node and layers < 2:
            raise InputError("virtual_node acts between layers. Use two or more, or leave it out.")
        self.hidden = hidden
        self.layers = layers
        self.hops = None if virtual_node else layers
        self.virtual_node = virtual_node
        self.follows_edges = not virtual_node
        self.dropout = dropout
        self.input_dropout = input_dropout
        self.activation = activation
        self.activate_last = activate_last
        self.residual = residual
        self.norm = norm
        self.ego = ego
        self.jumping_knowledge = jumping_knowledge
        self.conv_dim = hidden // 2 if ego else hidden
        self.out_dim = hidden * layers if jumping_knowledge == "cat" else hidden

    @abstractmethod
    def make_conv(self, in_dim: int, out_dim: int, spec: GraphSpec) -> nn.Module:
        """Create one layer's convolution.

        The module is called as ``conv(x, block)``, and maps ``[block.num_src, in_dim]`` to
        ``[block.num_dst, out_dim]``. The destinations are the first sources. A layer of PyG is
        called as ``conv(x, edge_index)`` on the whole mini-batch, as in ``PyGEncoder``.
        """

    def make_weights(self, spec: GraphSpec) -> None:
        """Create the convolutions, and the modules of the shared options."""
        widths = [spec.num_features] + [self.hidden] * (self.layers - 1)
        self.convs = nn.ModuleList(self.make_conv(w, self.conv_dim, spec) for w in widths)
        if type(self).convolve is LayerStack.convolve and pyg_layers.takes_edge_index(
            self.convs[0]
        ):
            self._declare_pyg_layers(type(self.convs[0]))
            pyg_layers.switch_caches_off(self.convs)
        self.norms = nn.ModuleList(make_norm(self.norm, self.hidden) for _ in widths)
        if self.activation == "prelu":
            activated = widths if self.activate_last else widths[:-1]
            self.slopes = nn.ModuleList(nn.PReLU() for _ in activated)
        if self.virtual_node:
            self.virtuals = nn.ModuleList(VirtualNode(self.hidden) for _ in widths[1:])
        if self.ego:
            self.egos = nn.ModuleList(nn.Linear(w, self.hidden - self.conv_dim) for w in widths)
        if self.residual:
            self.skips = nn.ModuleList(
                nn.Identity() if w == self.hidden else nn.Linear(w, self.hidden) for w in widths
            )

    def _declare_pyg_layers(self, cls: type) -> None:
        self._has_pyg_layers = True
        self.corrects_sampling = False
        self.reads = pyg_layers.edge_inputs_of(cls)
        if pyg_layers.takes_several_hops(cls):
            self.hops = None

    def encode(self, batch: Batch) -> Tensor:
        """Run the layers, and ``combine`` their outputs at the seeds."""
        if self.virtual_node or (self._has_pyg_layers and self.hops is None):
            batch = batch.induced()
        outputs = []
        for number, x in enumerate(self._layers(batch), 1):
            if self.jumping_knowledge or self.has_first or number == self.layers:
                outputs.append(batch.at_seeds(x))
        return self.combine(outputs)

    def _layers(self, batch: Batch) -> Iterator[Tensor]:
        x = self.inputs(batch)
        virtual_state = None
        if self.has_first:
            x = self.first(x)
            yield x
        for index, block in enumerate(self.blocks(batch)):
            if self.virtual_node and index:
                x, virtual_state = self.virtuals[index - 1](x, virtual_state, batch)
            x = self.step(index, x, block, batch)
            yield x

    def states(self, batch: Batch) -> Iterator[tuple[str, Tensor]]:
        """Yield each layer's output. That of ``first`` is ``layer_0``."""
        for number, x in enumerate(self._layers(batch), 0 if self.has_first else 1):
            yield f"layer_{number}", x

    def passes(self) -> list[Pass] | None:
        """One pass per layer, and one more if their outputs are combined."""
        # Running step by step would not reproduce an overridden encode, nor a layer that takes
        # its degrees from the batch.
        overridden = type(self).encode is not LayerStack.encode
        if overridden or not self.corrects_sampling or self.virtual_node:
            return None
        hops = 1 if self.hops else 0

        def first(batch: Batch, rows: Sequence[Features]) -> Tensor:
            return self.first(self.inputs(batch))

        def layer(index: int, batch: Batch, rows: Sequence[Features]) -> Tensor:
            x = rows[0] if rows else self.inputs(batch)
            x = x if self.compact_inputs else dense(x)
            return self.step(index, x, batch.blocks(1)[0] if hops else batch.block, batch)

        def combine(batch: Batch, rows: Sequence[Features]) -> Tensor:
            return self.combine([dense(x) for x in rows])

        passes = [Pass(first, self.hidden, features=True)] if self.has_first else []
        for index in range(self.layers):
            reads = (len(passes) - 1,) if passes else ()
            passes.append(
                Pass(partial(layer, index), self.hidden, reads, hops, features=not passes)
            )
        if self.jumping_knowledge or self.has_first:
            passes.append(Pass(combine, self.out_dim, tuple(range(len(passes)))))
        return passes

    def first(self, x: Features) -> Tensor:
        """Map the inputs to ``[nodes, hidden]``. Called only if ``has_first`` is set."""
        raise NotImplementedError

    def blocks(self, batch: Batch) -> list[Block]:
        """The edges that each layer passes messages along, the first layer's first."""
        if not self._has_pyg_layers:
            return batch.blocks(self.layers)
        if self.hops is not None:
            batch.blocks(self.hops)  # refuses a batch that is too shallow
        return [batch.block] * self.layers

    def convolve(self, index: int, x: Features, block: Block, batch: Batch) -> Tensor:
        """Call the convolution of layer ``index``. Override this to pass it more of the batch."""
        conv = self.convs[index]
        if self._has_pyg_layers:
            name = type(getattr(conv, "conv", conv)).__name__
            return pyg_layers.convolve(conv, dense(x), batch, self.reads, name)
        return conv(x, block)

    def edge_features(self, batch: Batch, block: Block) -> Tensor | None:
        """``[edges, features]`` for the block's edges, or None if the data has no edge features.

        A block's edges are the first edges of its batch.
        """
        if self.spec is None or not self.spec.num_edge_features:
            return None
        rows = batch.edge_attr[: block.csr.num_edges]
        return rows.reshape(len(rows), self.spec.num_edge_features).to(self._precision.dtype)

    def step(self, index: int, x: Features, block: Block, batch: Batch) -> Tensor:
        """Run all of layer ``index``, from the block's sources to ``[block.num_dst, hidden]``."""
        x = head(x, block.num_src)
        if index == 0:
            x = ops.dropout(x, self.input_dropout, self.training)
        out = self.convolve(index, x, block, batch)
        if out.shape != (block.num_dst, self.conv_dim):
            raise InputError(
                f"Layer {index} of {self.plugin_name()} gave the shape {list(out.shape)}, not "
                f"{[block.num_dst, self.conv_dim]}. Correct the convolution's options."
            )
        if self.ego:
            out = torch.cat([_map_destinations(self.egos[index], x, block), out], 1)
        if self.residual:
            out = out + _map_destinations(self.skips[index], x, block)
        out = self.norms[index](out.to(self._precision.dtype))
        if self.activate_last or index < self.layers - 1:
            if self.activation == "relu":
                return ops.relu(out, self.dropout, self.training)
            activate: Any = ACTIVATIONS.get(self.activation) or self.slopes[index]
            out = activate(out)
        return ops.dropout(out, self.dropout, self.training)

    def combine(self, outputs: list[Tensor]) -> Tensor:
        """The embeddings from the layers' outputs: the last one, or jumping knowledge."""
        if self.jumping_knowledge == "max":
            return torch.stack(outputs).amax(0)
        return torch.cat(outputs, 1) if self.jumping_knowledge else outputs[-1]


def _map_destinations(layer: nn.Module, x: Features, block: Block) -> Tensor:
    """Apply a linear layer, or the identity, to the block's destinations."""
    rows = head(x, block.num_dst)
    return ops.linear(rows, layer) if isinstance(layer, nn.Linear) else dense(rows)
