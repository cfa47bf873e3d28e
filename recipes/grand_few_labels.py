"""GRAND++ against GRAND on Cora, with very few labels (Thorpe et al. 2022).

Each seed draws the training nodes of each class, 30 more of each for validation, and new weights.
All other nodes are the test set.
"""

from functools import partial

from harness import parser
from torch_geometric.datasets import Planetoid

from lightning_gnn import GraphDataModule, GraphModule, compare
from lightning_gnn.dynamics import LabelledSource
from lightning_gnn.encoders import GRAND
from lightning_gnn.tasks import NodeTask

flags = parser(__doc__, epochs=60)
flags.add_argument("--labels", type=int, nargs="+", default=[1, 2, 5], help="of each class")
args = flags.parse_args()
cora = Planetoid(args.root, "Cora")


def grand(labels: int, **options: object) -> GraphModule:
    task = NodeTask(split="per_class", train_per_class=labels, val_per_class=30, mark_labelled=True)
    encoder = GRAND(time=16.0, hidden=32, heads=2, input_dropout=0.6, **options)
    return GraphModule(encoder, task, lr=0.01, weight_decay=0.02, baselines=False)


for labels in args.labels:
    models = {
        f"{name}, {labels} a class{control}": partial(
            grand, labels, terms=terms, uniform_attention=bool(control)
        )
        for name, terms in (("GRAND", []), ("GRAND++ with its source", [LabelledSource()]))
        for control in ("", ", uniform")
    }
    out = args.out / f"labels-{labels}"
    compare(models, GraphDataModule(cora), args.seeds, out, splits=True, max_epochs=args.epochs)
print("Published: GRAND++ gains most with the fewest labels.")
