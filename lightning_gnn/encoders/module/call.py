"""Call a network with the arguments that its ``forward`` names."""

import inspect
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch_geometric.data import Data
from torch_geometric.nn import HANConv, HeteroConv, HGTConv, Sequential

from lightning_gnn.encoders import pyg_layers
from lightning_gnn.encoders.module.hetero import Layout
from lightning_gnn.errors import InputError
from lightning_gnn.graph import Batch, GraphSpec, Schema

COUNTS = ("num_sampled_nodes", "num_sampled_edges")
_ALIASES = {f"{name}_per_hop": name for name in COUNTS} | {"adj": "adj_t", "node_id": "n_id"}
_ALWAYS_KNOWN = {"x", "edge_index", "adj_t", "data", "batch", "batch_size", "n_id", "num_nodes"}
_ALWAYS_KNOWN |= {*COUNTS, *pyg_layers.EDGE_INPUTS}
# to_hetero gives an fx.GraphModule.
_TAKE_DICTIONARIES = fx.GraphModule, HeteroConv, HGTConv, HANConv


@dataclass(frozen=True)
class Argument:
    """A parameter of ``forward``, and the ``input`` that it gets, such as ``edge_index``."""

    name: str
    input: str
    required: bool
    positional: bool


@dataclass(frozen=True)
class Call:
    """How a network is called, and what it returns.

    Attributes:
        arguments: The parameters that get an input.
        roles: ``node`` or ``edge`` for each attribute that the data has.
        layout: If the network takes dictionaries or a ``HeteroData``, the types.
        whole_numbers: Whether it takes ``x`` as integers, to look up embeddings.
        trims: Whether it is given the counts for ``trim_to_layer``.
        pools: Whether it returns a row for each graph.
        output_types: With a layout, the node types for which it returns rows.
        method: The network's method that is called.
        output: Which entry of a tuple or dictionary to take, if any.
        ends_in: ``sigmoid`` or ``softmax``, if it returns probabilities.
    """

    arguments: tuple[Argument, ...]
    roles: dict[str, str]
    layout: Layout | None
    whole_numbers: bool = False
    trims: bool = False
    pools: bool = False
    output_types: tuple[str, ...] = ()
    method: str = "forward"
    output: int | str | None = None
    ends_in: str | None = None

    @staticmethod
    def of(network: nn.Module, spec: GraphSpec, method: str, output: int | str | None) -> "Call":
        """What the signature tells. The rest is measured."""
        roles = {name: role for name, (role, *_) in json.loads(spec.attributes or "{}").items()}
        arguments = _arguments(network, method, _ALWAYS_KNOWN | roles.keys())
        schema = Schema.parse(spec.schema)
        by_name = any(argument.name.endswith("_dict") for argument in arguments)
        if by_name and not schema.node_types:
            raise InputError(
                f"{type(network).__name__} takes dictionaries, but the data has no node types. "
                "Give a HeteroData."
            )
        by_layers = any(isinstance(module, _TAKE_DICTIONARIES) for module in network.modules())
        is_hetero = schema.node_types and (by_name or by_layers)
        layout = Layout.of(schema) if is_hetero else None
        return Call(arguments, roles, layout, method=method, output=output)

    def takes(self, *inputs: str) -> bool:
        """Whether an argument gets one of these inputs."""
        return any(argument.input in inputs for argument in self.arguments)

    def __call__(self, network: nn.Module, batch: Batch, features: Mapping[str, Tensor]) -> Tensor:
        """The network's output, with a row for each of the first nodes and at least all seeds."""
        output = self.raw(network, batch, features)
        if self.pools:
            return _as_matrix(output)[batch.by_graph()[1]]
        if self.layout is None:
            return _as_matrix(output)
        by_type = output if isinstance(output, Mapping) else {self.output_types[0]: output}
        return self.layout.join(batch, {t: _as_matrix(by_type[t]) for t in self.output_types})

    def raw(self, network: nn.Module, batch: Batch, features: Mapping[str, Tensor]) -> Any:
        """What the network returns. ``features`` has ``x``, and any ``embeddings`` beside it."""
        tensors = self._tensors(batch, features)
        hetero = self.layout and self.layout.split(batch, tensors, self.roles | {"batch": "node"})
        positional, named = [], {}
        for argument in self.arguments:
            value = self._value(argument, batch, tensors, hetero)
            if argument.positional:
                positional.append(value)
            elif value is not None or argument.required:
                named[argument.name] = value
        with pyg_layers.masking(network, batch):
            function = network if self.method == "forward" else getattr(network, self.method)
            output = function(*positional, **named)
        if isinstance(output, Tensor) and self.output is not None:
            raise TypeError("it returns one tensor, so output has nothing to choose from")
        return output if self.output is None else output[self.output]

    def _tensors(self, batch: Batch, features: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The inputs with a row for each node or edge. Labels and splits are never among them."""
        names = [name for name in self.roles if self.takes(name, "data") and name in batch]
        tensors = {name: batch[name] for name in names} | dict(features)
        needs_batch = self.pools or any(a.input == "batch" and a.required for a in self.arguments)
        is_collection = batch.graph.graph_ptr is not None
        if self.takes("batch", "data") and (is_collection or needs_batch):
            tensors["batch"] = batch.by_graph()[1]
        if self.whole_numbers:
            if (tensors["x"] % 1).any():
                raise InputError("The network looks up x as integers, and x has fractions.")
            tensors["x"] = tensors["x"].long()
        return tensors

    def _value(self, argument: Argument, batch: Batch, tensors: dict, hetero: Any) -> Any:
        name = argument.input
        if name == "data":
            return self._data(batch, tensors) if hetero is None else hetero
        if name == "batch_size":  # beside batch, PyG's layers mean the number of graphs
            if not argument.required:
                return None
            return batch.by_graph()[0].num_rows if self.takes("batch") else batch.seed_rows
        if name in COUNTS:
            return self._counts(argument, batch, tensors, hetero)
        if hetero is not None:
            return hetero.collect(name, allow_empty=True) or None
        if name == "adj_t":
            return _adjacency(batch, tensors)
        return batch[name] if name in ("edge_index", "n_id", "num_nodes") else tensors.get(name)

    def _data(self, batch: Batch, tensors: dict[str, Tensor]) -> Data:
        data = Data(edge_index=batch.edge_index, n_id=batch.n_id, **tensors)
        data.num_nodes, data.batch_size = batch.num_nodes, batch.seed_rows
        if "batch" in tensors:
            data.num_graphs = batch.by_graph()[0].num_rows
        return data

    def _counts(self, argument: Argument, batch: Batch, tensors: dict, hetero: Any) -> Any:
        """PyG trims neither ``batch`` nor a mask. Counts that trim nothing suit any batch."""
        is_trimmable = (
            batch.reach is not None and "batch" not in tensors and "edge_mask" not in batch
        )
        if self.trims and is_trimmable:
            return getattr(batch, argument.input)
        if not argument.required:
            return None
        of_nodes, no_more = argument.input == "num_sampled_nodes", [0] * 100
        if hetero is None:
            return [batch.num_nodes if of_nodes else batch.num_edges, *no_more]
        if of_nodes:
            return {key: [store.num_nodes, *no_more] for key, store in hetero.node_items()}
        return {key: [store.num_edges, *no_more] for key, store in hetero.edge_items()}


def _arguments(network: nn.Module, method: str, known: set[str]) -> tuple[Argument, ...]:
    """A first parameter of an unknown name gets ``x``, and a second one ``edge_index``."""
    kinds = inspect.Parameter
    network = getattr(network, "_orig_mod", network)  # under torch.compile
    if not callable(getattr(network, method, None)):
        raise InputError(f"{type(network).__name__} has no method {method!r}. Correct method.")
    parameters = list(inspect.signature(getattr(network, method)).parameters.values())
    if isinstance(network, Sequential) and method == "forward":
        parameters = [kinds(name, kinds.POSITIONAL_ONLY) for name in network.signature.param_dict]
    elif parameters[:1] and parameters[0].kind is kinds.VAR_POSITIONAL:
        parameters = [kinds(name, kinds.POSITIONAL_ONLY) for name in ("x", "edge_index")]
    parameters = [p for p in parameters if p.kind not in (kinds.VAR_POSITIONAL, kinds.VAR_KEYWORD)]
    arguments = []
    for position, parameter in enumerate(parameters):
        name = parameter.name.removesuffix("_dict")
        name, required = _ALIASES.get(name, name), parameter.default is kinds.empty
        if position == 0 and name in ("batch", "graph", "g", "batched_data"):
            name = "data"
        elif name not in known and required and position < 2:
            name = ("x", "edge_index")[position]
        if name in known:
            is_positional = parameter.kind is kinds.POSITIONAL_ONLY
            arguments.append(Argument(parameter.name, name, required, is_positional))
        elif required:
            raise InputError(
                f"{type(network).__name__}.{method} needs {parameter.name!r}, which the data does "
                f"not have. It can name {', '.join(sorted(known))}. The task supplies labels and "
                "pairs of nodes, so return a row for each node; keep an attribute of your own "
                f"with Graph.from_pyg(data, roles={{{parameter.name!r}: 'node'}})."
            )
    return tuple(arguments)


def _adjacency(batch: Batch, tensors: Mapping[str, Tensor]) -> Tensor:
    """``adj_t``: a sparse matrix with a row for each destination, which holds the edge weights."""
    like = tensors.get("x", batch.block.totals)
    weight = batch.edge_weight if "edge_weight" in batch else like.new_ones(batch.num_edges)
    size = batch.num_nodes, batch.num_nodes
    matrix = torch.sparse_coo_tensor(batch.edge_index.flip(0), weight, size, check_invariants=False)
    return matrix.coalesce().to_sparse_csr()


def _as_matrix(output: Tensor) -> Tensor:
    return output[:, None] if output.dim() == 1 else output
