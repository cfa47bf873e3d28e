"""Measure a network on a few chains of nodes: its width, its depth, and what it reads."""

import copy
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from lightning_gnn.encoders import pyg_layers
from lightning_gnn.encoders.module.call import COUNTS, Call
from lightning_gnn.errors import InputError
from lightning_gnn.graph import Batch, Graph, GraphSpec, Schema, Seeds

CHAINS, LENGTH = 5, 24
# The inputs change at this position of each chain. A change before it has gone against the edges.
CHANGED = 2


@dataclass(frozen=True)
class Measures:
    """What a network does. ``hops`` is None if it has no bound, and -1 if it cannot be told."""

    call: Call
    out_dim: int
    hops: int | None
    follows_edges: bool
    reads: frozenset[str]


class Probe:
    """Chains that have a node of each type at each position, and each relation between positions.

    Args:
        spec: The data, whose attributes the chains have too.
        call: What the network's signature tells.
        widths: Those of the tensors ``x`` and ``embeddings``, as far as the network gets them.
    """

    def __init__(self, spec: GraphSpec, call: Call, widths: Mapping[str, int]) -> None:
        self.spec, self.call, self.widths = spec, call, widths
        self.schema = Schema.parse(spec.schema)
        types = len(self.schema.node_types) if call.layout else 1
        # Type t has t more nodes, without edges, so that a number of rows tells the type.
        extra = torch.arange(types).repeat_interleave(torch.arange(types))
        places = torch.cartesian_prod(
            torch.arange(CHAINS), torch.arange(LENGTH), torch.arange(types)
        )
        chain, position, node_type = places.t()
        self.position = torch.cat([position, torch.full_like(extra, CHANGED)])
        self.node_type = torch.cat([node_type, extra])
        self.graph_ptr = [*range(0, len(chain), LENGTH * types), len(self.position)]
        triples = [(0, relation, 0) for relation in range(min(8, max(1, spec.num_relations)))]
        if call.layout:
            code = self.schema.node_types.index
            triples = [
                (code(s), r, code(t)) for (s, _, t), (r, _) in call.layout.edge_types.items()
            ]
        starts = ((position < LENGTH - 1) & (node_type == 0)).nonzero()[:, 0]
        edges = [torch.stack([starts + s, starts + types + t]) for s, _, t in triples]
        self.edge_index = torch.cat(edges, 1)
        self.edge_type = torch.tensor([r for _, r, _ in triples]).repeat_interleave(len(starts))

    def measure(self, network: nn.Module, dtype: torch.dtype) -> Measures:
        """The first call gives lazy layers their widths. All others are made on a copy."""
        self.dtype = dtype
        self.device = next(iter(network.state_dict(keep_vars=True).values()), torch.empty(0)).device
        modes = {module: module.training for module in network.modules()}
        network.eval()
        try:
            with torch.no_grad():
                self._learn_outputs(network, self._first_output(network))
                with torch.random.fork_rng(devices=[]):
                    return self._measure_copy(copy.deepcopy(network))
        finally:
            for module, mode in modes.items():
                module.training = mode

    def _first_output(self, network: nn.Module) -> Any:
        try:
            return self.call.raw(network, *self._inputs())
        except Exception as error:
            if "x" in self.widths and not self.spec.featureless_nodes:
                with suppress(Exception):
                    self.call = replace(self.call, whole_numbers=True)
                    return self.call.raw(network, *self._inputs())
            raise InputError(self._failure(network, error)) from error

    def _failure(self, network: nn.Module, error: Exception) -> str:
        given = [f"x of width {self.widths['x']}"] if "x" in self.widths else []
        if layout := self.call.layout:
            spans = layout.node_columns.items()
            widths = {t: s.stop - s.start if s else self.widths.get("embeddings") for t, s in spans}
            given = [f"the widths {widths}", f"the edge types {list(layout.edge_types)}"]
        names = ", ".join(argument.name for argument in self.call.arguments)
        return (
            f"{type(network).__name__}({names}) fails on a small graph with "
            f"{' and '.join(given) or 'no features'}: {error!r}. Correct the network, or give it "
            "a lazy width of -1. If it runs only on the real graph, set ModuleEncoder's hops and "
            "out_dim."
        )

    def _learn_outputs(self, network: nn.Module, output: Any) -> None:
        layout, counts = self.call.layout, self.node_type.bincount().tolist()
        rows = len(output) if isinstance(output, Tensor) and output.dim() in (1, 2) else None
        if rows == CHAINS:
            self.call = replace(self.call, pools=True)
        elif layout and rows in counts:
            node_type = self.schema.node_types[counts.index(rows)]
            self.call = replace(self.call, output_types=(node_type,))
        elif layout and isinstance(output, Mapping) and output.keys() <= layout.node_columns.keys():
            shapes = {
                name: list(rows.shape[1:]) for name, rows in output.items() if rows is not None
            }
            if len(set(map(tuple, shapes.values()))) != 1:
                raise InputError(
                    f"The network returns the widths {shapes}. Make them equal, "
                    f"or choose the task's type, as in "
                    f"ModuleEncoder(network, output={next(iter(shapes))!r})."
                )
            self.call = replace(self.call, output_types=tuple(shapes))
        elif layout or rows != len(self.position):
            what = (
                list(output.shape) if isinstance(output, Tensor) else f"a {type(output).__name__}"
            )
            raise InputError(
                f"On {CHAINS} graphs with {len(self.position)} nodes, {type(network).__name__} "
                f"returns {what}. Return one tensor with a row for each node or for each graph. "
                "ModuleEncoder's output picks an entry of a tuple, and its method can name another "
                "one than forward. Look up a table of embeddings as table(n_id)."
            )

    def _measure_copy(self, network: nn.Module) -> Measures:
        """Noise on the weights keeps one that starts at zero from hiding a layer."""
        generator = torch.Generator().manual_seed(0)
        for parameter in network.parameters():
            if parameter.is_floating_point() and not nn.parameter.is_lazy(parameter):
                parameter.add_(
                    0.05 * torch.randn(parameter.shape, generator=generator).to(parameter)
                )
        usual_dtype = self.dtype
        try:  # in double precision, a message does not fade away on a long path
            self.dtype = torch.float64
            usual = self._output(network.double())
        except Exception:
            self.dtype = usual_dtype
            usual = self._output(network.to(usual_dtype))

        reached = self.position[(self._output(network, "nodes") != usual).any(1).cpu()]
        follows_edges = not self.call.pools and not (reached < CHANGED).any()
        hops: int | None = int(reached.max()) - CHANGED if len(reached) else -1
        if not follows_edges or hops == LENGTH - 1 - CHANGED:
            hops = None
        reads = {
            name
            for name in pyg_layers.EDGE_INPUTS
            if self.call.takes(name, "data", "adj_t")
            and (name not in self.call.roles or (self._output(network, name) != usual).any())
        }
        reads |= {"edge_type"} if self.call.layout else set()
        call = replace(self.call, trims=bool(hops and hops > 0 and self._can_trim(network, hops)))
        call = replace(call, ends_in=self._last_activation(network))
        return Measures(call, usual.shape[1], hops, follows_edges, frozenset(reads))

    def _last_activation(self, network: nn.Module) -> str | None:
        """Autograd knows the last operation but for reshaping, in a network that has weights."""
        with torch.enable_grad(), suppress(Exception):
            output = self.call.raw(network.requires_grad_(), *self._inputs())
            node = (
                output[self.call.output_types[0]] if isinstance(output, Mapping) else output
            ).grad_fn
            while node.name().startswith(("View", "Squeeze", "Reshape", "Select")):
                node = node.next_functions[0][0]
            return {"SigmoidBackward0": "sigmoid", "SoftmaxBackward0": "softmax"}.get(node.name())
        return None

    def _can_trim(self, network: nn.Module, hops: int) -> bool:
        """Trimming breaks jumping knowledge, and changes the degrees by which a GCN normalises."""
        if self.call.layout or not self.call.takes(*COUNTS):
            return False
        whole, features = self._inputs(in_collection=False)
        nodes = torch.arange(hops, -1, -1)  # the seed, and the chain that leads to it
        csr, slots = whole.graph.csr.among(nodes)
        batch = Batch.sampled(
            whole.graph,
            Seeds(nodes[:1]),
            nodes=nodes,
            csr=csr,
            slots=slots,
            seed_index=nodes[-1:],
            reach=tuple(range(1, hops + 2)),
        ).to(self.device)
        rows = {name: values[nodes] for name, values in features.items()}
        with suppress(Exception):
            trimmed = replace(self.call, trims=True)(network, batch, rows)
            return torch.allclose(trimmed[0], self.call(network, batch, rows)[0], atol=1e-5)
        return False

    def _output(self, network: nn.Module, changed: str = "") -> Tensor:
        torch.default_generator.manual_seed(0)  # some networks drop out in evaluation too
        return self.call(network, *self._inputs(changed)).nan_to_num()

    def _inputs(self, changed: str = "", in_collection: bool = True) -> tuple[Batch, dict]:
        """The same inputs each time, but for those of the ``nodes`` at one position or one name."""
        generator = torch.Generator().manual_seed(0)
        at_change = (self.position == CHANGED) & (changed == "nodes")

        def values(role: str, name: str, shape: list[int], dtype: torch.dtype) -> Tensor:
            differs = at_change if role == "node" else torch.tensor([name == changed])
            count = len(self.position if role == "node" else self.edge_type)
            differs = differs.expand(count).view(-1, *[1] * len(shape)).expand(count, *shape)
            if not dtype.is_floating_point:
                return differs.to(dtype)
            usual, change = torch.rand(2, count, *shape, generator=generator, dtype=torch.float64)
            return (usual + 0.5 + 4 * change * differs).to(self.dtype)

        attributes: dict[str, dict[str, Tensor]] = {"node": {}, "edge": {}}
        for name, (role, shape, dtype) in json.loads(self.spec.attributes or "{}").items():
            attributes[role][name] = values(role, name, shape, getattr(torch, dtype))
        if "edge_type" in attributes["edge"] and changed != "edge_type":
            attributes["edge"]["edge_type"] = self.edge_type
        elif "edge_type" in attributes["edge"]:
            attributes["edge"]["edge_type"] = torch.zeros_like(self.edge_type)
        if self.call.layout:
            attributes["node"]["node_type"] = self.node_type
            attributes["edge"]["edge_type"] = self.edge_type
        graph = Graph(
            self.edge_index,
            num_nodes=len(self.position),
            node_attrs=attributes["node"],
            edge_attrs=attributes["edge"],
            graph_ptr=self.graph_ptr if in_collection else None,
        )
        graph.n_id = at_change.long()  # within any table of embeddings
        dtype = torch.long if self.call.whole_numbers else self.dtype
        features = {
            n: values("node", n, [w], dtype).to(self.device) for n, w in self.widths.items()
        }
        return graph.as_batch().to(self.device), features
