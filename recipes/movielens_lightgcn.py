"""LightGCN on MovieLens latest-small: each user's ratings 70/10/20 by time, ranked among all films.

ROOT holds ratings.csv.
"""

from pathlib import Path

from harness import parser

from lightning_gnn import GraphDataModule, GraphModule, compare
from lightning_gnn.datasets import TablesDataset
from lightning_gnn.encoders import GCN
from lightning_gnn.tasks.link import DotScorer, LinkTask

args = parser(__doc__, epochs=800, seeds=5).parse_args()
ratings = TablesDataset(
    Path(args.root, "ratings.csv"),
    source="userId",
    target="movieId",
    source_type="user",
    target_type="film",
    time="timestamp",
    ignore="rating",
    verbose=False,
)


def lightgcn() -> GraphModule:
    scorer = DotScorer(project=False)
    task = LinkTask(scorer, "bpr", split="per_source", fractions=[0.7, 0.1, 0.2], recall_at=[20])
    encoder = GCN(hidden=64, layers=2, weightless=True, self_loops=False, dropout=0)
    return GraphModule(encoder, task, lr=0.01)


data = GraphDataModule(ratings)
compare(
    {"LightGCN": lightgcn},
    data,
    args.seeds,
    args.out,
    max_epochs=args.epochs,
    check_val_every_n_epoch=min(20, args.epochs),
)
