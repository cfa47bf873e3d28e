"""The layer stack that the classic encoders share."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from lightning_gnn import ops
from lightning_gnn.encoders.base import Encoder
from lightning_gnn.encoders.norms import make_norm
from lightning_gnn.encoders.passes import Pass
from lightning_gnn.encoders.virtual import VirtualNode
from lightning_gnn.errors import InputError, check_choice, check_count, check_range
from lightning_gnn.graph import Batch, Block, GraphSpec
from lightning_gnn.graph.features import Features, dense, head

ACTIVATIONS = {"relu": functional.relu, "elu": functional.elu, "gelu": functional.gelu}


class LayerStack(Encoder):
    """Layers of convolution, residual, norm, activation and dropout, in that order.

    A subclass implements :meth:`make_conv`. One that sets ``has_first`` also implements
    :meth:`first`, a layer before all others that sees no edges and counts among the outputs.

    Args:
        hidden: The width of every layer, over all heads and channels.
        layers: The number of layers.
        dropout: Applied after every layer.
        input_dropout: Applied to the features.
        activation: Applied after every layer.
        activate_last: Whether the last layer has an activation too. Without it, the last layer
            and a linear head are one linear map, as in the original GCN and GAT.
        residual: Add each layer's input to its output, through a linear map if widths differ.
        norm: Layer or batch normalisation.
        jumping_knowledge: Output all layers' results, concatenated or their maximum.
        ego: Give half of each layer's width to a map of the node alone, so that it is not
            mixed with its neighbours. This helps where neighbours differ in class.
        virtual_node: Between the layers, all nodes of a graph exchange messages through one more
            node (Gilmer et al. 2017). The depth is then unbounded.
    """

    has_first: bool = False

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
        check_count("hidden", hidden, 2 if ego else 1)
        check_count("layers", layers)
        check_range("dropout", dropout, 0, 1, "[)")
        check_range("input_dropout", input_dropout, 0, 1, "[)")
        check_choice("activation", activation, [*ACTIVATIONS, "prelu"])
        check_choice("norm", norm, ("layer", "batch", None))
        check_choice("jumping_knowledge", jumping_knowledge, ("cat", "max", None))
        if virtual_node and layers < 2:
            raise InputError("virtual_node acts between layers. Use two or more, or leave it out.")
        self.hidden, self.layers, self.hops = hidden, layers, None if virtual_node else layers
        self.virtual_node, self.follows_edges = virtual_node, not virtual_node
        self.dropout, self.input_dropout = dropout, input_dropout
        self.activation, self.activate_last = activation, activate_last
        self.residual, self.norm, self.ego = residual, norm, ego
        self.jumping_knowledge = jumping_knowledge
        self.conv_dim = hidden // 2 if ego else hidden
        self.out_dim = hidden * layers if jumping_knowledge == "cat" else hidden

    @abstractmethod
    def make_conv(self, in_dim: int, out_dim: int, spec: GraphSpec) -> nn.Module:
        """A module that maps ``(x [num_src, in_dim], block)`` to ``[num_dst, out_dim]``."""

    def make_weights(self, spec: GraphSpec) -> None:
        widths = [spec.num_features] + [self.hidden] * (self.layers - 1)
        self.convs = nn.ModuleList(self.make_conv(w, self.conv_dim, spec) for w in widths)
        self.norms = nn.ModuleList(make_norm(self.norm, self.hidden) for _ in widths)
        if self.activation == "prelu":
            self.slopes = nn.ModuleList(
                nn.PReLU() for _ in range(self.layers - (not self.activate_last))
            )
        if self.virtual_node:
            self.virtuals = nn.ModuleList(VirtualNode(self.hidden) for _ in widths[1:])
        if self.ego:
            self.egos = nn.ModuleList(nn.Linear(w, self.hidden - self.conv_dim) for w in widths)
        if self.residual:
            self.skips = nn.ModuleList(
                nn.Identity() if w == self.hidden else nn.Linear(w, self.hidden) for w in widths
            )

    def encode(self, batch: Batch) -> Tensor:
        batch, outputs = batch.induced() if self.virtual_node else batch, []
        for number, x in enumerate(self._layers(batch), 1):
            if self.jumping_knowledge or self.has_first or number == self.layers:
                outputs.append(batch.at_seeds(x))
        return self.combine(outputs)

    def _layers(self, batch: Batch) -> Iterator[Tensor]:
        x, state = self.inputs(batch), None
        if self.has_first:
            yield (x := self.first(x))
        for index, block in enumerate(self.blocks(batch)):
            if self.virtual_node and index:
                x, state = self.virtuals[index - 1](x, state, batch)
            yield (x := self.step(index, x, block, batch))

    def states(self, batch: Batch) -> Iterator[tuple[str, Tensor]]:
        for number, x in enumerate(self._layers(batch), not self.has_first):
            yield f"layer_{number:d}", x

    def passes(self) -> list[Pass] | None:
        # A subclass that encodes in its own way, or takes degrees from the batch, is not its steps.
        if type(self).encode is not LayerStack.encode or not self.corrects_sampling:
            return None
        if self.virtual_node:
            return None
        hops = 1 if self.hops else 0

        def first(batch: Batch, rows: Sequence[Features]) -> Tensor:
            return self.first(self.inputs(batch))

        def layer(index: int, batch: Batch, rows: Sequence[Features]) -> Tensor:
            x = rows[0] if rows else self.inputs(batch)
            return self.step(index, x, batch.blocks(1)[0] if hops else batch.block, batch)

        def combine(batch: Batch, rows: Sequence[Features]) -> Tensor:
            return self.combine([dense(x) for x in rows])

        passes = [Pass(first, self.hidden, features=True)] * self.has_first
        for index in range(self.layers):
            reads = (len(passes) - 1,) if passes else ()
            passes.append(Pass(partial(layer, index), self.hidden, reads, hops, not passes))
        if self.jumping_knowledge or self.has_first:
            passes.append(Pass(combine, self.out_dim, tuple(range(len(passes)))))
        return passes

    def first(self, x: Features) -> Tensor:
        """``[nodes, hidden]`` from the inputs."""
        raise NotImplementedError

    def blocks(self, batch: Batch) -> list[Block]:
        """The block of each layer."""
        return batch.blocks(self.layers)

    def convolve(self, index: int, x: Features, block: Block, batch: Batch) -> Tensor:
        """Call a layer's convolution. Override this to hand it more of the batch."""
        return self.convs[index](x, block)

    def edge_features(self, batch: Batch, block: Block) -> Tensor | None:
        """``[edges, features]`` for a block, whose edges are the batch's first; or None."""
        if self.spec is None or not self.spec.num_edge_features:
            return None
        rows = batch.edge_attr[: block.csr.num_edges]
        return rows.reshape(len(rows), self.spec.num_edge_features).to(self._precision.dtype)

    def step(self, index: int, x: Features, block: Block, batch: Batch) -> Tensor:
        """One whole layer, from the block's sources to its destinations."""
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
            out = torch.cat([_own(self.egos[index], x, block), out], 1)
        if self.residual:
            out = out + _own(self.skips[index], x, block)
        out = self.norms[index](out.to(self._precision.dtype))
        if self.activate_last or index < self.layers - 1:
            if self.activation == "relu":
                return ops.relu(out, self.dropout, self.training)
            out = (ACTIVATIONS.get(self.activation) or self.slopes[index])(out)  # type: ignore[operator]
        return ops.dropout(out, self.dropout, self.training)

    def combine(self, outputs: list[Tensor]) -> Tensor:
        """The encoder's output from its layers' outputs."""
        if self.jumping_knowledge == "max":
            return torch.stack(outputs).amax(0)
        return torch.cat(outputs, 1) if self.jumping_knowledge else outputs[-1]


def _own(layer: nn.Module, x: Features, block: Block) -> Tensor:
    rows = head(x, block.num_dst)
    return ops.linear(rows, layer) if isinstance(layer, nn.Linear) else dense(rows)
