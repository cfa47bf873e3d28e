"""Neighbour sampling, and GraphSAGE trained on it."""

import itertools
import json
import tempfile
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import lightning as L
import torch
from harness import now
from lightning.pytorch.loggers import CSVLogger
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import SAGEConv
from torch_geometric.sampler import NodeSamplerInput
from torch_geometric.utils import trim_to_layer

from lightning_gnn import Graph, GraphDataModule, GraphModule, Seeds, run
from lightning_gnn.datasets import SyntheticDataset
from lightning_gnn.encoders import GraphSAGE
from lightning_gnn.samplers import NeighborSampler
from workloads.base import OURS, Workload, copy_weights, need_extensions, same

FANOUTS, BATCH, CLASSES, HIDDEN = [15, 10, 5], 1024, 47, 256
# The steps of a fit. The first is not timed.
STEPS = 4
TRUSTED = {"is_sorted": True, "trust_data": True}


def bare_trainer(flags: Namespace, **options: Any) -> L.Trainer:
    off = ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary")
    options = dict.fromkeys(off, False) | {"num_sanity_val_steps": 0} | options
    return L.Trainer(accelerator=flags.device, devices=1, **options)


def products_sized(flags: Namespace) -> tuple[Graph, Data]:
    need_extensions()
    nodes = int(1_000_000 * flags.scale)
    graph = SyntheticDataset("power_law", nodes, degree=24, features=100, classes=CLASSES).load()
    whole = graph.as_batch()
    return graph, Data(whole.x, whole.edge_index, y=whole.y)


def sampling(flags: Namespace) -> Workload:
    graph, data = products_sized(flags)
    order = torch.randperm(graph.num_nodes, generator=torch.Generator().manual_seed(0))

    def theirs(fanouts: list[int]) -> Callable[[Tensor], Any]:
        sampler = NeighborLoader(data, fanouts, is_sorted=True).node_sampler
        return lambda seeds: sampler.sample_from_nodes(NodeSamplerInput(None, seeds))

    def ours(fanouts: list[int]) -> Callable[[Tensor], Any]:
        sampler = NeighborSampler(fanouts)
        draws = itertools.count()
        return lambda seeds: sampler.sample(graph, Seeds(seeds), next(draws))

    def on_one_thread(sample: Callable[[Tensor], Any]) -> Callable[[], None]:
        seeds = itertools.cycle(order.split(BATCH))

        def call() -> None:
            threads = torch.get_num_threads()
            torch.set_num_threads(1)
            sample(next(seeds))
            torch.set_num_threads(threads)

        return call

    def agree() -> str:
        first, second = (side([-1, -1])(order[:8]) for side in (theirs, ours))
        assert torch.equal(first.edge.sort().values, second.graph_slots.sort().values)
        first, second = (side(FANOUTS)(order[:BATCH]) for side in (theirs, ours))
        assert abs(len(first.row) / len(second.graph_slots) - 1) < 0.05
        counts = f"{len(first.row):,} and {len(second.graph_slots):,}"
        return f"the same edges at full fan-out; {counts} drawn"

    sides = {"pyg-lib": on_one_thread(theirs(FANOUTS)), OURS: on_one_thread(ours(FANOUTS))}
    title = (
        f"Neighbour sampling, one thread: {BATCH} seeds at {FANOUTS} from {graph.num_edges:,} edges"
    )
    return Workload(title, sides, "pyg-lib", agree, 15)


class PeerSAGE(L.LightningModule):
    """With ``by_hand``, each layer is a bipartite call that computes only the rows that count."""

    def __init__(
        self, ours: GraphModule, trim: bool, sparse: bool = False, by_hand: bool = False
    ) -> None:
        super().__init__()
        self.by_hand = by_hand
        self.trim = trim
        self.sparse = sparse
        self.head = nn.Linear(HIDDEN, CLASSES)
        self.convs = nn.ModuleList(SAGEConv(width, HIDDEN) for width in (100, HIDDEN, HIDDEN))
        self.head.load_state_dict(ours.objective.head.state_dict())
        for conv, layer in zip(self.convs, ours.encoder.convs, strict=True):
            conv.lin_l.load_state_dict(layer.neighbors.state_dict())
            copy_weights((conv.lin_r.weight, layer.root.weight))

    def forward(self, batch: Data) -> Tensor:
        x, edges = batch.x, batch.edge_index
        if self.sparse:  # the sampler's edges are sorted by destination already
            from torch_sparse import SparseTensor

            size = (len(x), len(x))
            edges = SparseTensor(row=edges[1], col=edges[0], sparse_sizes=size, **TRUSTED)
        for i, conv in enumerate(self.convs):
            if self.trim and not self.by_hand:
                sizes = batch.num_sampled_nodes, batch.num_sampled_edges
                x, edges, _ = trim_to_layer(i, *sizes, x, edges)
            if self.by_hand:
                rows = sum(batch.num_sampled_nodes[: len(self.convs) - i])
                rowptr, col, _ = edges.csr()
                arrays = {"rowptr": rowptr[: rows + 1], "col": col[: rowptr[rows]]}
                block = SparseTensor(**arrays, sparse_sizes=(rows, len(x)), **TRUSTED)
                x = conv((x, x[:rows]), block).relu_()
            else:
                x = conv(x, edges).relu_()
        return self.head(x[: batch.batch_size])

    def training_step(self, batch: Data, index: int) -> Tensor:
        return nn.functional.cross_entropy(self(batch), batch.y[: batch.batch_size])

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), 0.001)


class StepClock(L.Callback):
    """The mean time of a step after the first, with the wait for its batch."""

    def __init__(self) -> None:
        self.ends: list[float] = []

    def on_train_batch_end(self, *args: Any) -> None:
        self.ends.append(now())

    @property
    def seconds(self) -> float:
        return (self.ends[-1] - self.ends[0]) / (len(self.ends) - 1)


def timed_fit(
    flags: Namespace,
    model: L.LightningModule,
    steps: int,
    precision: str = "32-true",
    **loaders: Any,
) -> Callable[[], float]:
    def call() -> float:
        clock = StepClock()
        options = {"max_steps": steps, "limit_val_batches": 0, "precision": precision}
        trainer = bare_trainer(flags, callbacks=[clock], **options)
        trainer.fit(model, **loaders)
        return clock.seconds

    return call


def sage(flags: Namespace, precision: str = "32-true") -> Workload:
    graph, data = products_sized(flags)
    size = min(BATCH, graph.num_nodes // 20)
    module = GraphDataModule(graph, sampler=NeighborSampler(FANOUTS, size))
    ours = GraphModule(GraphSAGE(hidden=HIDDEN, layers=3, dropout=0), lr=0.001).build(module.spec)
    nodes = module.split.stages["train"].items
    options: dict[str, Any] = {"batch_size": size, "shuffle": True, "is_sorted": True}
    steps = STEPS
    if flags.device != "cpu":  # PyG's fastest: processes sample, and the GPU gathers the features
        data, steps = data.to(flags.device, "x", "y"), 25 * STEPS
        options |= {"num_workers": min(12, torch.get_num_threads()), "filter_per_worker": False}
    loader = NeighborLoader(data, FANOUTS, nodes, **options)
    peers = {
        "PyG, default": PeerSAGE(ours, trim=False),
        "PyG, trim_to_layer": PeerSAGE(ours, trim=True),
        "PyG, trim_to_layer, SparseTensor": PeerSAGE(ours, trim=True, sparse=True),
        "PyG, that and bipartite layers by hand": PeerSAGE(ours, True, True, by_hand=True),
    }

    if precision != "32-true":  # the two fastest
        peers = dict(list(peers.items())[2:])
    fit = partial(timed_fit, flags, precision=precision)

    @torch.no_grad()
    def agree() -> str:
        # A draw that leaves out nothing, from a part of the graph.
        part = graph.subgraph(NeighborSampler(FANOUTS).sample(graph, Seeds(nodes[:8])).graph_nodes)
        whole = part.as_batch()
        seeds = torch.arange(8)
        batch = next(
            iter(NeighborLoader(Data(whole.x, whole.edge_index), [-1] * 3, seeds, batch_size=8))
        )
        logits = ours.objective.head(ours(NeighborSampler([-1] * 3).sample(part, Seeds(seeds))))
        return same([[logits], *([peer(batch)] for peer in peers.values())])

    sides = {
        name: fit(peer, steps if peer.trim else steps // 2, train_dataloaders=loader)
        for name, peer in peers.items()
    }
    sides[OURS] = fit(ours, 3 * steps, datamodule=module)
    title = f"GraphSAGE step through the Trainer (100 -> 256 x 3 -> 47) in {precision}"
    return Workload(title, sides, "PyG, trim_to_layer, SparseTensor", agree, 3)


def overhead(flags: Namespace) -> Workload:
    """Ours alone. Both fit, validate after each epoch, and score validation and test at the end."""
    graph = SyntheticDataset("power_law", int(50_000 * flags.scale), degree=24, features=100).load()
    epochs = 5
    scores = {}
    bare, whole = "ours, a Trainer with all of that off", "ours, run() with a CSVLogger"
    notes: dict[str, str] = {}

    def parts(diagnostics: bool) -> tuple[GraphModule, GraphDataModule]:
        L.seed_everything(0, verbose=False)
        model = GraphModule(GraphSAGE(hidden=128), diagnostics=diagnostics)
        return model, GraphDataModule(graph, sampler=NeighborSampler([15, 10]))

    def without() -> None:
        model, data = parts(False)
        trainer = bare_trainer(flags, max_epochs=epochs)
        trainer.fit(model, data)
        scores[bare] = float(trainer.callback_metrics["train/loss"])
        trainer.validate(model, data, verbose=False)
        trainer.test(model, data, verbose=False)

    def with_all() -> None:
        with tempfile.TemporaryDirectory() as folder:
            options = {"accelerator": flags.device, "devices": 1, "enable_progress_bar": False}
            run(
                *parts(True),
                f"{folder}/run",
                max_epochs=epochs,
                logger=CSVLogger(folder),
                **options,
            )
            header, *_, last = Path(folder, "run/metrics.csv").read_text().split()
            scores[whole] = float(last.split(",")[header.split(",").index("train/loss")])
            seconds = json.loads(Path(folder, "run/diagnostics.json").read_text())["seconds"]
        total = sum(seconds.values())
        shares = (f"{name} {seconds[name] / total:.1%}" for name in ("diagnostics", "checkpoints"))
        notes[whole] = f"by its own clock: {', '.join(shares)}"

    def agree() -> str:
        without()
        with_all()
        return "the last loss is " + same([torch.tensor([loss])] for loss in scores.values())

    title = "Diagnostics, logging, checkpoints and report: 5 sampled epochs on 50,000 nodes"
    return Workload(title, {bare: without, whole: with_all}, bare, agree, 7, notes)
