"""Knowledge graph completion with R-GCN and DistMult on UMLS: filtered head and tail prediction.

ROOT holds train.txt, valid.txt and test.txt.
"""

from pathlib import Path

from harness import parser

from lightning_gnn import GraphDataModule, GraphModule, compare
from lightning_gnn.datasets import TablesDataset
from lightning_gnn.encoders import RGCN
from lightning_gnn.tasks.link import DistMultScorer, LinkTask

args = parser(__doc__, epochs=300, seeds=5).parse_args()
names = {"train": "train.txt", "val": "valid.txt", "test": "test.txt"}
files = {stage: Path(args.root, name) for stage, name in names.items()}
triples = TablesDataset(files, relation=1, directed=True, verbose=False)


def rgcn() -> GraphModule:
    task = LinkTask(DistMultScorer(project=False), "softmax", num_negatives=32, rank_against="all")
    encoder = RGCN(hidden=128, layers=1, bases=8, dropout=0.4, activate_last=False, residual=True)
    return GraphModule(encoder, task, lr=0.01)


data = GraphDataModule(triples, add_reverse_edges=True)
compare(
    {"R-GCN + DistMult": rgcn},
    data,
    args.seeds,
    args.out,
    max_epochs=args.epochs,
    check_val_every_n_epoch=min(10, args.epochs),
)
print("Published: 0.94 for ConvE")
