"""Networks, losses and subclasses as users write them."""

import torch
from torch import nn
from torch.nn import functional
from torch_geometric.data import HeteroData
from torch_geometric.nn import GCNConv, SAGEConv, global_add_pool
from torch_geometric.transforms import ToUndirected

from lightning_gnn import GraphModule


class Net(nn.Module):
    def __init__(self, in_channels: int = -1, width: int = 8, depth: int = 2):
        super().__init__()
        widths = [in_channels] + [width] * (depth - 1)
        self.convs = nn.ModuleList(SAGEConv(each, width) for each in widths)

    def forward(self, x, edge_index):
        for conv in self.convs[:-1]:
            x = conv(x, edge_index).tanh()
        return self.convs[-1](x, edge_index)


class TakesData(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = GCNConv(-1, 8)

    def forward(self, data):
        return self.conv(data.x, data.edge_index, data.edge_weight)


class Pools(nn.Module):
    def __init__(self, classes=2):
        super().__init__()
        self.conv, self.linear = SAGEConv(-1, 8), nn.Linear(8, classes)

    def forward(self, x, edge_index, batch):
        return self.linear(global_add_pool(self.conv(x, edge_index).tanh(), batch))


class FocalLoss(nn.Module):
    def __init__(self, gamma: float = 2.0):
        super().__init__()
        self.gamma = gamma

    def forward(self, logits, y):
        losses = functional.cross_entropy(logits, y, reduction="none")
        return ((1 - (-losses).exp()) ** self.gamma * losses).mean()


class OneCycle(GraphModule):
    def __init__(self, *args, peak: float = 0.2, **options):
        super().__init__(*args, **options)
        self.peak = peak

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), 0.1, momentum=0.9)
        steps = self.trainer.estimated_stepping_batches
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, self.peak, total_steps=steps)
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]


def shop(user_features=True):
    """Users buy items and follow each other. Users have two classes."""
    generator = torch.Generator().manual_seed(0)
    data = HeteroData()
    data["user"].num_nodes = 40
    if user_features:
        data["user"].x = torch.randn(40, 3, generator=generator)
    data["user"].y = torch.arange(40) % 2
    data["item"].x = torch.randn(25, 5, generator=generator)
    for name, (target, size) in {"buys": ("item", 25), "follows": ("user", 40)}.items():
        ends = [torch.randint(count, (150,), generator=generator) for count in (40, size)]
        data["user", name, target].edge_index = torch.stack(ends).unique(dim=1)
    return ToUndirected()(data)
