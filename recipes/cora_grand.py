"""Node classification with GRAND-l on Cora's public split."""

from pathlib import Path

from harness import parser, repeat
from torch_geometric.datasets import Planetoid

from lightning_gnn import GraphDataModule, GraphModule, Result, run
from lightning_gnn.encoders import GRAND

args = parser(__doc__, epochs=100).parse_args()
cora = Planetoid(args.root, "Cora")


def train(seed: int, out: Path) -> Result:
    encoder = GRAND(
        variant="l",
        time=18.3,
        hidden=64,
        heads=2,
        input_dropout=0.7,
        dropout=0.3,
        normalizer="squareplus",
        normalize="columns",
        self_loops=False,
        learn_rate=True,
        source=True,
        detach_source=True,
    )
    model = GraphModule(encoder, optimizer="adamax", lr=0.023, weight_decay=0.03)
    data = GraphDataModule(cora)
    return run(model, data, out, seed=seed, max_epochs=args.epochs, enable_progress_bar=False)


repeat(train, args, "GRAND-l on Cora", published="84.7 +- 0.6")
