"""Link prediction on Cora with GCN and a dot product: 85/5/10, against as many random pairs."""

from harness import parser

from lightning_gnn import GraphDataModule, GraphModule, compare
from lightning_gnn.datasets import PyGDataset
from lightning_gnn.encoders import GCN
from lightning_gnn.tasks.link import DotScorer, LinkTask, UniformNegatives

args = parser(__doc__, epochs=150).parse_args()


def gcn(seed: int) -> GraphModule:
    negatives = UniformNegatives(keep_source=False)
    task = LinkTask(
        DotScorer(project=False), negatives=negatives, eval_negatives=negatives, split_seed=seed
    )
    encoder = GCN(hidden=128, input_dropout=0.5, dropout=0, activate_last=False)
    return GraphModule(encoder, task, lr=0.005)


data = GraphDataModule(PyGDataset("Planetoid/Cora", args.root))
compare({"GCN + dot": gcn}, data, args.seeds, args.out, max_epochs=args.epochs)
print("Published: 0.910")
