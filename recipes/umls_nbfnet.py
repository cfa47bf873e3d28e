"""Knowledge graph completion with NBFNet on UMLS: filtered head and tail prediction.

ROOT holds train.txt, valid.txt and test.txt.
"""

from pathlib import Path

from harness import parser

from lightning_gnn import GraphDataModule, GraphModule, compare
from lightning_gnn.datasets import TablesDataset
from lightning_gnn.encoders import NBFNet
from lightning_gnn.tasks import LinkTask

args = parser(__doc__, epochs=15, seeds=5).parse_args()
names = {"train": "train.txt", "val": "valid.txt", "test": "test.txt"}
files = {stage: Path(args.root, name) for stage, name in names.items()}
triples = TablesDataset(files, relation=1, directed=True, verbose=False)


def nbfnet() -> GraphModule:
    task = LinkTask("distmult", "softmax", num_negatives=32, rank_against="all")
    return GraphModule(NBFNet(), task, lr=0.005, scheduler="cosine")


data = GraphDataModule(triples, add_reverse_edges=True)
# The last epoch is tested. Validation takes the test links for wrong answers, and in so dense a
# graph that favours the early epochs, which do not rank them high yet.
options = {"max_epochs": args.epochs, "check_val_every_n_epoch": args.epochs}
compare({"NBFNet": nbfnet}, data, args.seeds, args.out, **options)
