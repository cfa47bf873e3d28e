"""Link prediction on Cora with GCN and a dot product: 85/5/10, against as many random pairs."""

from pathlib import Path

from harness import parser, repeat

from lightning_gnn import GraphDataModule, GraphModule, Result, run
from lightning_gnn.datasets import PyGDataset
from lightning_gnn.encoders import GCN
from lightning_gnn.tasks.link import DotScorer, LinkTask, UniformNegatives

args = parser(__doc__, epochs=150).parse_args()


def train(seed: int, out: Path) -> Result:
    negatives = UniformNegatives(keep_source=False)
    task = LinkTask(
        DotScorer(project=False), negatives=negatives, eval_negatives=negatives, split_seed=seed
    )
    encoder = GCN(hidden=128, input_dropout=0.5, dropout=0, activate_last=False)
    model = GraphModule(encoder, task, lr=0.005)
    data = GraphDataModule(PyGDataset("Planetoid/Cora", args.root))
    return run(model, data, out, seed=seed, max_epochs=args.epochs, enable_progress_bar=False)


repeat(train, args, "GCN + dot on Cora, AUROC", "91.0", "auroc", ["ap", "baseline/auroc", "unseen"])
