"""The encoder ``module``."""

import inspect
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from lightning_gnn._support import objects
from lightning_gnn.encoders import pyg_layers
from lightning_gnn.encoders.base import FILLED_WIDTH, Encoder
from lightning_gnn.encoders.inputs import FilledInputs
from lightning_gnn.encoders.module.call import Call
from lightning_gnn.encoders.module.hetero import Layout
from lightning_gnn.encoders.module.probe import Measures, Probe
from lightning_gnn.errors import MAX_DEPTH, MAX_WIDTH, InputError, check_count, warn
from lightning_gnn.graph import Batch, GraphSpec, Schema

_DEFAULT = "torch_geometric.nn.GraphSAGE"


class ModuleEncoder(Encoder):
    """Any ``torch.nn.Module``, such as a model of PyG. ``GraphModule`` wraps one by itself.

    The network gets the arguments that its ``forward`` names: ``x``, ``edge_index`` or ``adj_t``,
    ``edge_weight``, ``edge_attr``, ``edge_type``, ``batch``, ``n_id``, the counts for
    ``trim_to_layer``, any other attribute of the graph, or ``data`` for all of them. It gets
    dictionaries if the names end in ``_dict`` or it has heterogeneous layers, as ``to_hetero``
    makes them. It returns a row for each node, a dictionary of those, or a row for each graph.

    When the encoder is built, it runs the network on a small graph. That gives lazy layers their
    widths, and measures the output's width, the depth, and which edge attributes have an effect.

    Args:
        module: The network. A checkpoint can rebuild one that is given as a class or a class's
            path; an instance has to be passed again. By default PyG's ``GraphSAGE``.
        hops: How far messages travel, which a sampler must cover. By default it is measured.
        args: For a class, its arguments. If it requires them, ``in_channels`` is by default the
            data's, ``hidden_channels`` is ``hidden``, and ``num_layers`` is ``hops`` or 2.
        hidden: The width of the embeddings that nodes without features get as ``x``. By default
            the network's ``in_channels``, or 64.
        out_dim: The width of the output, for a network that cannot run on a small graph.
        method: The method to call, such as ``encode`` or ``get_embedding``.
        output: If that returns a tuple or a dictionary, the index or key to take.

    Attributes:
        network: The ``nn.Module``. One that is given as a class exists once the encoder is built.

    Example:
        >>> import torch
        >>> from torch_geometric.nn import GAT
        >>> from lightning_gnn import Graph
        >>> from lightning_gnn.encoders import ModuleEncoder
        >>> graph = Graph([[0, 1, 2], [1, 2, 0]], torch.randn(3, 5))
        >>> encoder = ModuleEncoder(GAT(-1, 8, num_layers=3)).build(graph.spec)
        >>> encoder.hops, encoder(graph.as_batch()).shape
        (3, torch.Size([3, 8]))
    """

    corrects_sampling = False
    network: nn.Module
    _call: Call

    def __init__(
        self,
        module: type[nn.Module] | nn.Module | str | None = None,
        hops: int | None = None,
        *,
        args: dict[str, Any] | None = None,
        hidden: int | None = None,
        out_dim: int | None = None,
        method: str = "forward",
        output: int | str | None = None,
    ) -> None:
        super().__init__()
        if hops is not None:
            check_count("hops", hops, 0, most=MAX_DEPTH)
        for name, width in (("hidden", hidden), ("out_dim", out_dim)):
            if width is not None:
                check_count(name, width, most=MAX_WIDTH)
        self.hops, self.hidden = hops, hidden
        self._declared, self._choices = (hops, out_dim), (method, output)
        self._needs_whole_graph = False
        if isinstance(module, nn.Module):
            if args or isinstance(module, Encoder):
                remedy = "Leave args out" if args else "An Encoder needs no ModuleEncoder"
                raise InputError(f"module is a {type(module).__name__} already. {remedy}.")
            self.network = module
            return
        stored = objects.description(module or _DEFAULT)
        self._class = module if isinstance(module, type) else objects.find(stored["class_path"])
        self._arguments = stored["init_args"] | (args or {})
        if isinstance(module, type):
            self._init_args["module"] = stored["class_path"]

    def _make_inputs(self, spec: GraphSpec) -> GraphSpec:
        """Embeddings take the place of ``x`` only in a network that has that argument."""
        default_width = getattr(self._modules.get("network"), "in_channels", None)
        if "network" not in self._modules:
            default_width = self._arguments.get("in_channels")
        is_fixed = isinstance(default_width, int) and default_width > 0
        width = self.hidden or (default_width if is_fixed else None) or FILLED_WIDTH
        if "network" not in self._modules:
            self.network = self._make_network(
                width if spec.featureless_nodes else spec.num_features
            )
        pyg_layers.switch_caches_off(self.network)
        self._call = Call.of(self.network, spec, *self._choices)
        self._widths = {"x": spec.num_features} if spec.num_features else {}
        if spec.featureless_nodes and self._call.takes("x"):
            beside_x = self._call.layout is not None
            self.filled = FilledInputs(replace(spec, num_features=0) if beside_x else spec, width)
            self._widths["embeddings" if beside_x else "x"] = width
        return spec

    def _make_network(self, in_channels: int) -> nn.Module:
        usual = {"in_channels": in_channels, "hidden_channels": self.hidden or FILLED_WIDTH}
        usual["num_layers"] = self.hops or 2
        parameters = inspect.signature(self._class).parameters.values()
        required = {
            p.name: usual[p.name] for p in parameters if p.name in usual and p.default is p.empty
        }
        return objects.make(self._class, required | self._arguments)

    def make_weights(self, spec: GraphSpec) -> None:
        """Measure the network, which also creates the weights of its lazy layers."""
        hops, out_dim = self._declared
        self.network.to(self._precision.dtype)
        try:
            measures = self._measure(spec)
        except InputError:
            if hops is None or out_dim is None or self._call.layout:
                raise
            self._needs_whole_graph = not self._call.takes("n_id", "data")
            named = frozenset(filter(self._call.takes, pyg_layers.EDGE_INPUTS))
            measures = Measures(self._call, out_dim, hops, True, named)
        self._check_declared(measures)
        self._call, self.reads = measures.call, measures.reads
        self.follows_edges = measures.follows_edges
        # Through vars, since what is measured does not become one of the stored options.
        vars(self).update(hops=measures.hops if hops is None else hops, out_dim=measures.out_dim)
        for parameter in self.network.parameters():
            if isinstance(parameter, nn.UninitializedParameter):  # of a layer that is never called
                parameter.materialize((0,))
                parameter.requires_grad = False

    def _measure(self, spec: GraphSpec) -> Measures:
        """A network that takes ``data`` and fails on a ``Data`` may have meant a ``HeteroData``."""
        call, schema = self._call, Schema.parse(spec.schema)
        try:
            return Probe(spec, call, self._widths).measure(self.network, self._precision.dtype)
        except InputError:
            if call.layout or not (schema.node_types and call.takes("data")):
                raise
        call = replace(call, layout=Layout.of(schema))
        return Probe(spec, call, self._widths).measure(self.network, self._precision.dtype)

    def _check_declared(self, measures: Measures) -> None:
        (hops, out_dim), name = self._declared, type(self.network).__name__
        if out_dim not in (None, measures.out_dim):
            raise InputError(f"{name} returns {measures.out_dim} columns. Leave out_dim out.")
        if hops is None and measures.hops == -1:
            raise InputError(
                f"No input of a node changes the output of {name}, so its depth cannot be "
                "measured. Give it, as in ModuleEncoder(network, hops=2)."
            )
        if hops is not None and hops < (measures.hops or 0):
            warn(
                f"Messages travel {measures.hops} hops in {name}, so with hops={hops} a sampler "
                "cuts them off in training but not in evaluation. Leave hops out."
            )

    def encode(self, batch: Batch) -> Tensor:
        """Call the network on the whole mini-batch, and take the seeds' rows."""
        if self._needs_whole_graph and not batch.n_id.cpu().equal(
            torch.arange(batch.graph.num_nodes)
        ):
            raise InputError(
                f"{type(self.network).__name__} runs only on the whole graph, and this batch has "
                "other nodes or another order. Use the sampler full, or let forward take n_id and "
                "look up embeddings as table(n_id)."
            )
        if self.hops is None:
            batch = batch.induced()
        else:
            batch.blocks(self.hops)  # refuses a batch that is too shallow
        features = {"x": batch.x} if "x" in self._widths and "x" in batch else {}
        if "embeddings" in self._widths:
            features["embeddings"] = self.filled(batch, None)
        elif "filled" in self._modules:
            features["x"] = self.inputs(batch)  # type: ignore[assignment]
        output = self._call(self.network, batch, features)
        if len(output) < batch.seed_rows or len(output) > batch.num_nodes:
            raise InputError(
                f"{type(self.network).__name__} returned {len(output)} rows for "
                f"{batch.num_nodes} nodes. Return a row for each node that it is given."
            )
        return batch.at_seeds(output)

    def auxiliary_losses(self) -> dict[str, Tensor]:
        """Those of the network, if it has a method of this name."""
        return getattr(self.network, "auxiliary_losses", dict)()
