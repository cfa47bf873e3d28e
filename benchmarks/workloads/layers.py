"""Layers, forward and backward, on a whole graph."""

import copy
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn
from torch_geometric.datasets import Entities, LINKXDataset
from torch_geometric.nn import FastRGCNConv, GATConv, GCNConv, RGCNConv
from torch_geometric.utils import add_remaining_self_loops

from lightning_gnn import Graph
from lightning_gnn.datasets import SyntheticDataset
from lightning_gnn.encoders import GAT, GCN, RGCN, Encoder
from workloads.base import HAS_EXTENSIONS, OURS, Unavailable, Workload, copy_weights, same

WIDTH = 128
ONE_LAYER = {"hidden": WIDTH, "layers": 1, "dropout": 0, "activate_last": False}


def data_folder(flags: Namespace, family: str) -> str:
    folder = Path(flags.root, family)
    if not folder.is_dir() and not flags.download:
        raise Unavailable(f"{folder} is missing; give --root, or --download")
    return str(folder)


def citation_sized(flags: Namespace) -> Graph:
    """As large as ogbn-arxiv."""
    return SyntheticDataset(
        "power_law", int(169_343 * flags.scale), degree=14, features=WIDTH
    ).load()


def _race(
    title: str,
    peers: dict[str, Callable[[Tensor], Tensor]],
    ours: Encoder,
    graph: Graph,
    device: str,
) -> Workload:
    batch = graph.as_batch().to(device)
    x = batch.x.clone().requires_grad_()
    probe = torch.randn(graph.num_nodes, ours.out_dim, device=device)

    def with_backward(forward: Callable[[Tensor], Tensor]) -> Callable[[], tuple[Tensor, ...]]:
        def call() -> tuple[Tensor, ...]:
            out = forward(x)
            out.backward(probe)
            gradient, x.grad = x.grad, None
            return out.detach(), gradient

        return call

    sides = {name: with_backward(peer) for name, peer in peers.items()}
    sides[OURS] = with_backward(lambda x: ours(batch.replace(x=x)))
    return Workload(title, sides, None, lambda: same(call() for call in sides.values()))


def _adjacency(edges: Tensor, size: int) -> object:
    from torch_sparse import SparseTensor

    return SparseTensor(row=edges[1], col=edges[0], sparse_sizes=(size, size)).fill_cache_()


def gat(flags: Namespace, graph: Graph | None = None, name: str = "a power-law graph") -> Workload:
    graph = graph or citation_sized(flags)
    ours = GAT(heads=8, **ONE_LAYER).build(graph.spec).to(flags.device)
    layer = ours.convs[0]
    theirs = GATConv(WIDTH, WIDTH // 8, heads=8).to(flags.device)
    copy_weights(
        (theirs.lin.weight, layer.source.weight),
        (theirs.att_dst, layer.vectors[0]),
        (theirs.att_src, layer.vectors[1]),
    )
    bare = copy.deepcopy(theirs)
    bare.add_self_loops = False
    edges = graph.as_batch().edge_index.to(flags.device)
    looped = add_remaining_self_loops(edges, num_nodes=graph.num_nodes)[0]
    looped = looped[:, looped[1].argsort(stable=True)]
    peers = {
        "GATConv, default": lambda x: theirs(x, edges),
        "GATConv, loops added once": lambda x: bare(x, looped),
    }
    if HAS_EXTENSIONS:
        matrix = _adjacency(looped, graph.num_nodes)
        peers["GATConv, SparseTensor"] = lambda x: bare(x, matrix)
    if flags.compile:
        compiled = torch.compile(copy.deepcopy(bare))
        peers["GATConv, torch.compile"] = lambda x: compiled(x, looped)
    title = f"GAT layer, 8 heads, on {name} with {looped.shape[1]:,} edges"
    return _race(title, peers, ours, graph, flags.device)


def gat_cornell5(flags: Namespace) -> Workload:
    """With dense random features, since on its own one-hot ones we would skip the zeros."""
    data = LINKXDataset(data_folder(flags, "linkx"), "cornell5")[0]
    return gat(flags, Graph(data.edge_index, torch.randn(data.num_nodes, WIDTH)), "cornell5")


def gcn(flags: Namespace) -> Workload:
    graph = citation_sized(flags)
    ours = GCN(**ONE_LAYER).build(graph.spec).to(flags.device)
    edges = graph.as_batch().edge_index.to(flags.device)

    def peer_forward(
        adjacency: object, compiled: bool = False, **options: bool
    ) -> Callable[[Tensor], Tensor]:
        layer = GCNConv(WIDTH, WIDTH, **options).to(flags.device)
        copy_weights((layer.lin.weight, ours.convs[0].linear.weight))
        layer = torch.compile(layer) if compiled else layer
        return lambda x: layer(x, adjacency)

    peers = {"GCNConv, default": peer_forward(edges)}
    if flags.compile:
        peers["GCNConv, cached, torch.compile"] = peer_forward(edges, True, cached=True)
    if HAS_EXTENSIONS:
        peers["GCNConv, cached, SparseTensor"] = peer_forward(
            _adjacency(edges, graph.num_nodes), cached=True
        )
    return _race("GCN layer, on the same graph", peers, ours, graph, flags.device)


def rgcn(flags: Namespace) -> Workload:
    """Two layers of 32 with 30 bases, on random features."""
    data = Entities(data_folder(flags, "entities"), "AIFB")[0]
    width = 32
    types = {"edge_type": data.edge_type}
    graph = Graph(data.edge_index, torch.randn(data.num_nodes, width), edge_attrs=types)
    ours = (
        RGCN(hidden=width, bases=30, dropout=0, activate_last=False)
        .build(graph.spec)
        .to(flags.device)
    )
    order = data.edge_type.argsort(stable=True)
    edges = data.edge_index[:, order].to(flags.device)
    edge_type = data.edge_type[order].to(flags.device)

    def peer_forward(kind: type[nn.Module], **options: bool) -> Callable[[Tensor], Tensor]:
        layers = [
            kind(width, width, graph.spec.num_relations, 30, **options).to(flags.device)
            for _ in range(2)
        ]
        for layer, conv in zip(layers, ours.convs, strict=True):
            copy_weights(
                (layer.weight, conv.weight),
                (layer.comp, conv.mixes),
                (layer.root, conv.root.weight.t()),
                (layer.bias, conv.root.bias),
            )
        return lambda x: layers[1](layers[0](x, edges, edge_type).relu(), edges, edge_type)

    peers = {
        "RGCNConv": peer_forward(RGCNConv, is_sorted=True),
        "FastRGCNConv": peer_forward(FastRGCNConv),
    }
    workload = _race("R-GCN on AIFB, two layers", peers, ours, graph, flags.device)
    workload.rounds = 15
    return workload
