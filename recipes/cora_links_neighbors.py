"""Link prediction on Cora with neural common neighbours: 70/10/20, ranked among random pairs."""

from pathlib import Path

from harness import parser, repeat

from lightning_gnn import GraphDataModule, GraphModule, Result, run
from lightning_gnn.datasets import PyGDataset
from lightning_gnn.encoders import GCN
from lightning_gnn.tasks.link import CommonNeighborsScorer, LinkTask, UniformNegatives

args = parser(__doc__, epochs=400, seeds=5).parse_args()


def train(seed: int, out: Path) -> Result:
    negatives = UniformNegatives(keep_source=False)
    task = LinkTask(
        CommonNeighborsScorer(hidden=128, dropout=0.2),
        negatives=negatives,
        eval_negatives=negatives,
        fractions=[0.7, 0.1, 0.2],
        split_seed=seed,
        region_share=0.15,
    )
    encoder = GCN(hidden=256, weightless=True, input_dropout=0.7, dropout=0.4)
    model = GraphModule(encoder, task, lr=0.005)
    data = GraphDataModule(PyGDataset("Planetoid/Cora", args.root))
    epochs = {"max_epochs": args.epochs, "check_val_every_n_epoch": min(10, args.epochs)}
    return run(model, data, out, seed=seed, enable_progress_bar=False, **epochs)


more = ["auroc", "baseline/hits@100", "unseen"]
repeat(train, args, "Common neighbours on Cora, Hits@100", "89.05", "hits@100", more)
