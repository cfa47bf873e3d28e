"""The built-in encoders in plain torch on an ``edge_index``, with no size that depends on values.

The encoders' own code sorts edges and counts them, which no exported program can. These functions
read the same weights, and ``export`` compares the two before it keeps a file.
"""

import copy
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from lightning_gnn.encoders import GAT, GCN, GIN, GRAND, MLP, RGCN, Encoder, GraphSAGE
from lightning_gnn.errors import InputError
from lightning_gnn.solvers.equation import Budget
from lightning_gnn.solvers.series import Series, coefficients


class Edges(NamedTuple):
    """A graph's edges. ``weight`` is 1 without weights, and 0 for one that does not count."""

    source: Tensor
    target: Tensor
    num_nodes: Any
    weight: Tensor
    attr: Tensor | None = None
    type: Tensor | None = None

    def sum(self, values: Tensor) -> Tensor:
        """``[nodes, ...]`` the sum of each node's incoming edges' values."""
        return scattered(values, self.target, self.num_nodes)

    def softmax(self, scores: Tensor) -> Tensor:
        """``[edges, heads]`` among each node's incoming edges, each as often as its weight."""
        scores = scores.where(self.weight[:, None] > 0, scores.new_full((), -1e30))
        largest = scattered(scores, self.target, self.num_nodes, largest=True)
        values = (scores - largest[self.target]).exp() * self.weight[:, None]
        return values / self.sum(values).clamp(min=1e-30)[self.target]

    def with_loops(self, weight: Tensor, loop_weight: Tensor) -> "Edges":
        """These edges with other weights, and then a self-loop for each node."""
        nodes = torch.arange(self.num_nodes, device=self.source.device)
        attr = self.attr
        if attr is not None:
            attr = torch.cat([attr, attr.new_zeros(self.num_nodes, attr.shape[1])])
        source, target = torch.cat([self.source, nodes]), torch.cat([self.target, nodes])
        return Edges(source, target, self.num_nodes, torch.cat([weight, loop_weight]), attr)

    def with_one_loop(self) -> "Edges":
        """As ``Block.with_self_loops``."""
        is_loop = (self.source == self.target).to(self.weight.dtype)
        count = self.sum(is_loop)
        mean = self.sum(is_loop * self.weight) / count.clamp(min=1)
        return self.with_loops(self.weight * (1 - is_loop), mean.where(count > 0, count + 1))

    @property
    def unweighted(self) -> "Edges":
        """The same edges, for a layer that reads no weights."""
        return self._replace(weight=torch.ones_like(self.weight))


def scattered(values: Tensor, index: Tensor, size: Any, largest: bool = False) -> Tensor:
    """The sum or the maximum of the rows that share an index; 0 where there are none."""
    places = index.view(-1, *[1] * (values.dim() - 1)).expand_as(values)
    out = values.new_zeros(size, *values.shape[1:])
    if not largest:
        return out.scatter_add(0, places, values)
    lowest = torch.finfo(values.dtype).min
    maxima = (out + lowest).scatter_reduce(0, places, values, "amax")
    return maxima.where(maxima > lowest, out)


def _gcn_sum(encoder: Any, x: Tensor, edges: Edges) -> Tensor:
    edges = edges.with_one_loop() if encoder.self_loops else edges
    degree, symmetric = edges.sum(edges.weight), encoder.normalization == "symmetric"
    scale = degree.clamp(min=1e-30).pow(-0.5 if symmetric else -1) * (degree > 0)
    weight = edges.weight * scale[edges.target] * (scale[edges.source] if symmetric else 1)
    return edges.sum(x[edges.source] * weight[:, None])


def _gcn(encoder: Any, layer: Any, x: Tensor, edges: Edges) -> Tensor:
    return _gcn_sum(encoder, functional.linear(x, layer.linear.weight), edges) + layer.linear.bias


def _sage(encoder: Any, layer: Any, x: Tensor, edges: Edges) -> Tensor:
    if layer.aggregation == "max":
        largest = scattered(x[edges.source], edges.target, edges.num_nodes, largest=True)
        return layer.root(x) + layer.neighbors(largest)
    sums = edges.sum(functional.linear(x, layer.neighbors.weight)[edges.source])
    if layer.aggregation == "mean":
        sums = sums / edges.sum(edges.unweighted.weight).clamp(min=1)[:, None]
    return layer.root(x) + sums + layer.neighbors.bias


def _gat(encoder: Any, layer: Any, x: Tensor, edges: Edges) -> Tensor:
    edges = edges.unweighted.with_one_loop() if layer.self_loops else edges.unweighted
    shape = layer.vectors.shape[1:]
    values = layer.source(x).unflatten(1, shape)
    term = 0 if edges.attr is None else layer.edge(edges.attr)
    if layer.v2:
        sums = layer.target(x)[edges.target] + values.flatten(1)[edges.source] + term
        activated = functional.leaky_relu(sums, layer.slope).unflatten(1, shape)
        scores = (activated * layer.vectors[0]).sum(2)
    else:
        of_target, of_source = ((values * vector).sum(2) for vector in layer.vectors)
        sums = of_target[edges.target] + of_source[edges.source] + term
        scores = functional.leaky_relu(sums, layer.slope)
    out = edges.sum(values[edges.source] * edges.softmax(scores)[:, :, None])
    return (out.flatten(1) if layer.concat else out.mean(1)) + layer.bias


def _gin(encoder: Any, layer: Any, x: Tensor, edges: Edges) -> Tensor:
    root = layer.inner(x)
    if edges.attr is None:
        neighbors = edges.sum(root[edges.source])
    else:
        neighbors = layer.inner(edges.sum((x[edges.source] + layer.edge(edges.attr)).relu()))
    return layer.outer(((1 + layer.epsilon) * root + neighbors + layer.inner_bias).relu())


def _rgcn(encoder: Any, layer: Any, x: Tensor, edges: Edges) -> Tensor:
    """Each node is mapped by every relation or basis, which takes nodes x those x width."""
    types = torch.zeros_like(edges.source) if edges.type is None else edges.type
    _, blocks, rows, _ = layer.weight.shape
    padded = functional.pad(x, (0, blocks * rows - x.shape[1])).unflatten(1, (blocks, rows))
    mapped = torch.einsum("nbi,rbio->nrbo", padded, layer.weight).flatten(2)
    if layer.mixes is None:
        messages = mapped.flatten(0, 1)[edges.source * layer.count + types]
    else:
        messages = (mapped[edges.source] * layer.mixes[types][:, :, None]).sum(1)
    if encoder.aggregation == "mean":
        keys = edges.target * layer.count + types
        counts = scattered(edges.unweighted.weight, keys, edges.num_nodes * layer.count)
        messages = messages / counts[keys][:, None]
    return layer.root(x) + edges.sum(messages)


_LAYERS: dict[type, Any] = {GCN: _gcn, GraphSAGE: _sage, GAT: _gat, GIN: _gin, RGCN: _rgcn}
_LAYERS[MLP] = lambda encoder, layer, x, edges: layer(x)
_PLAIN_GRAND = {
    "variant": "l",
    "normalize": "rows",
    "normalizer": "softmax",
    **dict.fromkeys(("pagerank_neighbors", "min_attention", "keep_edges")),
    "positions": 0,
    "select_time": False,
}


def check_encoder(encoder: Encoder) -> None:
    """Refuse an encoder, or an option of it, that has no plain form here."""
    options: dict[str, Any] = {}
    if type(encoder) is GRAND:
        options = {k: v for k, plain in _PLAIN_GRAND.items() if (v := getattr(encoder, k)) != plain}
        if type(encoder.solver) is not Series:
            options.setdefault("solver", encoder.solver.plugin_name())
        if encoder.terms or encoder.score == "gaussian":
            options |= {"terms": "..."} if encoder.terms else {"score": "gaussian"}
    elif type(encoder) not in _LAYERS:
        raise InputError(
            f"The encoder {encoder.plugin_name()} cannot be exported. These can: gcn, sage, gat, "
            "gin, rgcn, mlp and grand. Predictor and serve take any."
        )
    elif encoder.virtual_node:
        options = {"virtual_node": True}
    for name, value in options.items():
        raise InputError(
            f"The encoder {encoder.plugin_name()} cannot be exported with {name}={value!r}. Train "
            "without that option, or use Predictor or serve."
        )


def series_factors(encoder: Any) -> list[float]:
    """GRAND's factor on each power of ``A``, which depends on the weights alone."""
    rate, budget = encoder.rate(torch.float64).cpu(), Budget(encoder.max_evaluations)
    table = coefficients(rate, encoder.time, encoder.solver.tolerance, encoder.source, budget)
    return (
        table[:, 0] + (table[:, 1] * float(encoder.source_weight) if encoder.source else 0)
    ).tolist()


def diffuse(encoder: Any, x: Tensor, edges: Edges, factors: list[float]) -> Tensor:
    """GRAND-l's embeddings."""
    start = encoder.input_norm(encoder.input(x))
    counted = edges.weight * (edges.source == edges.target) if encoder.self_loops else edges.weight
    edges = edges.with_loops(edges.weight, (edges.sum(counted) == 0).to(x.dtype))
    attention, scores = encoder.attention, torch.zeros_like(edges.weight)[:, None]
    if not encoder.uniform_attention:
        query, key = attention.query(start), attention.key(start)
        divisor = attention.size if encoder.score == "dot_paper" else attention.size**0.5
        if encoder.score in ("cosine", "pearson"):
            query, key, divisor = attention._unit(query), attention._unit(key), 1
        scores = attention._by_head(query[edges.target] * key[edges.source]).sum(2) / divisor
    weight = edges.softmax(scores).mean(1, keepdim=True)
    state = factors[-1] * start
    for factor in reversed(factors[:-1]):
        state = edges.sum(state[edges.source] * weight) + factor * start
    return state[:, : encoder.hidden].relu()


def convolve(encoder: Any, x: Tensor, edges: Edges) -> Tensor:
    """A ``LayerStack``'s embeddings. Its own ``step`` adds norms, residuals and activations."""
    layer_of, stack = _LAYERS[type(encoder)], copy.copy(encoder)
    vars(stack)["convolve"] = lambda index, x, *_: layer_of(encoder, encoder.convs[index], x, edges)
    block = SimpleNamespace(num_src=edges.num_nodes, num_dst=edges.num_nodes)
    outputs = [encoder.first(x)] if encoder.has_first else []
    for index in range(encoder.layers):
        x = outputs[-1] if outputs else x
        is_weightless = getattr(encoder, "weightless", False)
        outputs.append(
            _gcn_sum(encoder, x, edges) if is_weightless else stack.step(index, x, block, None)
        )
    return encoder.combine(outputs)
