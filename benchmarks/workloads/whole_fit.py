"""A whole fit of GCN on Cora under Lightning: 200 epochs, each with a validation."""

import tempfile
from argparse import Namespace
from collections.abc import Callable

import lightning as L
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, dropout
from torch.utils.data import DataLoader
from torch_geometric.data import Data
from torch_geometric.datasets import Planetoid
from torch_geometric.nn import GCNConv

from lightning_gnn import GraphDataModule, GraphModule, run
from lightning_gnn.encoders import GCN
from workloads.base import HAS_EXTENSIONS, OURS, Workload, copy_weights, same
from workloads.layers import data_folder
from workloads.sampled import bare_trainer

HIDDEN, DROPOUT, OPTIMIZER = 64, 0.5, {"lr": 0.01, "weight_decay": 5e-4}


class PeerGCN(L.LightningModule):
    """Two layers and a head. With ``sparse``, the features are kept as a ``SparseTensor`` too."""

    def __init__(self, data: Data, cached: bool, sparse: bool = False) -> None:
        super().__init__()
        self.convs = nn.ModuleList(
            GCNConv(w, HIDDEN, cached=cached) for w in (data.num_features, HIDDEN)
        )
        self.head = nn.Linear(HIDDEN, 7)
        self.edges = data.edge_index
        self.words = None
        if cached and HAS_EXTENSIONS:
            from torch_sparse import SparseTensor

            self.edges = SparseTensor.from_edge_index(data.edge_index.flip(0))
            self.words = SparseTensor.from_dense(data.x).fill_cache_() if sparse else None
        if self.words is not None:
            self.first, self.convs[0].lin = self.convs[0].lin, nn.Identity()

    def forward(self, data: Data) -> Tensor:
        if self.words is None:
            x = dropout(data.x, DROPOUT, self.training)
        else:
            values = dropout(self.words.storage.value(), DROPOUT, self.training)
            x = self.words.set_value(values, layout="coo") @ self.first.weight.t()
        for conv in self.convs:
            x = dropout(conv(x, self.edges).relu(), DROPOUT, self.training)
        return self.head(x)

    def training_step(self, data: Data, index: int) -> Tensor:
        loss = cross_entropy(self(data)[data.train_mask], data.y[data.train_mask])
        self.log("train/loss", loss, batch_size=1)
        return loss

    def validation_step(self, data: Data, index: int) -> None:
        logits, y = self(data)[data.val_mask], data.y[data.val_mask]
        scores = {
            "loss": cross_entropy(logits, y),
            "accuracy": (logits.argmax(1) == y).float().mean(),
        }
        self.log_dict({f"val/{name}": value for name, value in scores.items()}, batch_size=1)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), **OPTIMIZER)


def cora_fit(flags: Namespace) -> Workload:
    cora = Planetoid(data_folder(flags, "planetoid"), "Cora")[0]
    on_device = cora.clone().to(flags.device)
    epochs = max(2, int(200 * flags.scale))
    cached = "PyG, cached, SparseTensor" if HAS_EXTENSIONS else "PyG, cached"
    settings = {"PyG, default": (False,), cached: (True,)}
    if HAS_EXTENSIONS:
        settings["PyG, that and hand-made sparse features"] = (True, True)

    def ours() -> GraphModule:
        return GraphModule(GCN(hidden=HIDDEN, dropout=DROPOUT, input_dropout=DROPOUT), **OPTIMIZER)

    def their_fit(setting: tuple[bool, ...]) -> Callable[[], None]:
        loader = DataLoader([on_device], batch_size=None, collate_fn=lambda data: data)
        return lambda: bare_trainer(flags, max_epochs=epochs).fit(
            PeerGCN(on_device, *setting), loader, loader
        )

    def our_run() -> None:
        with tempfile.TemporaryDirectory() as out:
            options = {"accelerator": flags.device, "devices": 1, "enable_progress_bar": False}
            run(ours(), GraphDataModule(cora), out, max_epochs=epochs, **options)

    def agree() -> str:
        data = GraphDataModule(cora)
        model = ours().build(data.spec).eval().to(flags.device)
        outputs = [[model.objective.head(model(data.graph.as_batch().to(flags.device)))]]
        for setting in settings.values():
            peer = PeerGCN(on_device, *setting).eval().to(flags.device)
            peer.head.load_state_dict(model.objective.head.state_dict())
            maps = getattr(peer, "first", peer.convs[0].lin), peer.convs[1].lin
            for lin, conv in zip(maps, model.encoder.convs, strict=True):
                copy_weights((lin.weight, conv.linear.weight))
            outputs.append([peer(on_device)])
        return same(outputs)

    sides = {name: their_fit(setting) for name, setting in settings.items()}
    sides[OURS] = lambda: bare_trainer(flags, max_epochs=epochs).fit(ours(), GraphDataModule(cora))
    sides["ours, run(): also checkpoints, test, report"] = our_run
    title = f"GCN on Cora, a fit of {epochs} epochs with validation"
    return Workload(title, sides, cached, agree, 3)
