"""Link prediction on Cora with neural common neighbours: 70/10/20, ranked among random pairs."""

from harness import parser

from lightning_gnn import GraphDataModule, GraphModule, compare
from lightning_gnn.datasets import PyGDataset
from lightning_gnn.encoders import GCN
from lightning_gnn.tasks.link import CommonNeighborsScorer, LinkTask, UniformNegatives

args = parser(__doc__, epochs=600, seeds=5).parse_args()


def common_neighbors(seed: int, completion: float) -> GraphModule:
    negatives = UniformNegatives(keep_source=False)
    task = LinkTask(
        CommonNeighborsScorer(hidden=128, dropout=0.2, completion=completion),
        negatives=negatives,
        eval_negatives=negatives,
        fractions=[0.7, 0.1, 0.2],
        split_seed=seed,
        region_share=0.15,
    )
    encoder = GCN(hidden=256, layers=3, weightless=True, input_dropout=0.7, dropout=0.4)
    return GraphModule(encoder, task, lr=0.005)


data = GraphDataModule(PyGDataset("Planetoid/Cora", args.root))
compare(
    {
        "Common neighbours": lambda seed: common_neighbors(seed, 0),
        "With completion": lambda seed: common_neighbors(seed, 1),
    },
    data,
    args.seeds,
    args.out,
    metric="hits@100",
    max_epochs=args.epochs,
    check_val_every_n_epoch=min(10, args.epochs),
)
print("Published: 0.8905, and with completion 0.8965")
