"""A PyG program, ported: node classification on Cora with sampled neighbours."""

from harness import parser, print_scores
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.datasets import Planetoid
from torch_geometric.nn import SAGEConv

from lightning_gnn import GraphDataModule, GraphModule, run
from lightning_gnn.samplers import NeighborSampler
from lightning_gnn.tasks import NodeTask

EPOCHS = 30


class Net(nn.Module):
    """The model, as PyG's program has it."""

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.first, self.second = SAGEConv(features, 64), SAGEConv(64, classes)
        self.dropout = nn.Dropout(0.5)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        """The logits of each node."""
        return self.second(self.dropout(self.first(x, edge_index).relu()), edge_index)


def load(root: str) -> Data:
    """Cora with its public split."""
    return Planetoid(root, "Cora")[0]


def train(net: Net, cora: Data, **options: object) -> float:
    """All that replaces the loaders, the training loop and the evaluation."""
    model = GraphModule(net, NodeTask(head="none"), lr=0.01, weight_decay=5e-4)
    data = GraphDataModule(cora, sampler=NeighborSampler([10, 10], batch_size=64))
    return run(model, data, **options).metrics["test/accuracy"]


if __name__ == "__main__":
    args = parser(__doc__, EPOCHS).parse_args()
    cora = load(args.root)
    print_scores("accuracy", args, lambda **options: train(Net(1433, 7), cora, **options))
