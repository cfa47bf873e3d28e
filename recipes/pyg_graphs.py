"""A PyG program, ported: graph classification on PROTEINS."""

from harness import parser, print_scores
from torch import Tensor, nn
from torch_geometric.datasets import TUDataset
from torch_geometric.nn import GraphConv, global_mean_pool

from lightning_gnn import GraphDataModule, GraphModule, run
from lightning_gnn.samplers import GraphsSampler
from lightning_gnn.tasks import GraphTask

EPOCHS = 30


class Net(nn.Module):
    """The model, as PyG's program has it."""

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.convs = nn.ModuleList(GraphConv(width, 64) for width in (features, 64, 64))
        self.classifier = nn.Sequential(nn.Dropout(0.5), nn.Linear(64, classes))

    def forward(self, x: Tensor, edge_index: Tensor, batch: Tensor) -> Tensor:
        """The logits of each graph."""
        for conv in self.convs:
            x = conv(x, edge_index).relu()
        return self.classifier(global_mean_pool(x, batch))


def load(root: str) -> TUDataset:
    """The 1,113 proteins, which come without a split."""
    return TUDataset(root, "PROTEINS")


def train(net: Net, proteins: TUDataset, **options: object) -> float:
    """All that replaces the split, the loaders, the training loop and the evaluation."""
    task = GraphTask(head="none", threshold="argmax")
    model = GraphModule(net, task, lr=0.003, weight_decay=0, monitor="accuracy")
    data = GraphDataModule(proteins, sampler=GraphsSampler(batch_size=64))
    return run(model, data, **options).metrics["test/accuracy"]


if __name__ == "__main__":
    args = parser(__doc__, EPOCHS).parse_args()
    proteins = load(args.root)
    print_scores("accuracy", args, lambda **options: train(Net(3, 2), proteins, **options))
