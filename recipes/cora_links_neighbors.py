"""Link prediction on Cora with neural common neighbours: 70/10/20, ranked among random pairs."""

from harness import parser

from lightning_gnn import GraphDataModule, GraphModule, compare
from lightning_gnn.datasets import PyGDataset
from lightning_gnn.encoders import GCN
from lightning_gnn.tasks.link import CommonNeighborsScorer, LinkTask, UniformNegatives

args = parser(__doc__, epochs=400, seeds=5).parse_args()


def common_neighbors(seed: int) -> GraphModule:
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
    return GraphModule(encoder, task, lr=0.005)


data = GraphDataModule(PyGDataset("Planetoid/Cora", args.root))
compare(
    {"Common neighbours": common_neighbors},
    data,
    args.seeds,
    args.out,
    metric="hits@100",
    max_epochs=args.epochs,
    check_val_every_n_epoch=min(10, args.epochs),
)
print("Published: 0.8905")
