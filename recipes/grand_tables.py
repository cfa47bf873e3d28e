"""Tables 1 and 2 of the GRAND paper (Chamberlain et al. 2021).

A random split follows the authors: cut to the largest connected component, draw 1,500 nodes,
train on 20 of each class among them, validate on the others, and test on all remaining nodes.
Each seed gives a new split and new weights.
"""

import numpy as np
import torch
from grand_settings import PUBLISHED, settings
from harness import parser
from torch_geometric.data import Data
from torch_geometric.datasets import Amazon, Planetoid

from lightning_gnn import Graph, GraphDataModule, GraphModule, compare
from lightning_gnn.algorithms import largest_component
from lightning_gnn.encoders import GRAND

flags = parser(__doc__, epochs=None)
flags.add_argument("--dataset", choices=list(PUBLISHED["random"]), default="Cora")
flags.add_argument("--variant", choices=["l", "nl", "nl-rw"], default="l")
flags.add_argument("--split", choices=list(PUBLISHED), default="random")
flags.add_argument("--uniform", action="store_true", help="the control without learned attention")
args = flags.parse_args()
if args.dataset not in PUBLISHED[args.split]:
    flags.error(f"{args.dataset} has no public split; use --split random")

source = (Amazon if args.dataset == "Photo" else Planetoid)(args.root, args.dataset)[0]
if args.split == "random":
    source = source.subgraph(largest_component(Graph.from_pyg(source)))


def random_split(seed: int) -> Data:
    drawn = torch.from_numpy(np.random.default_rng(seed).permutation(source.num_nodes)[:1500])
    stage = torch.full((source.num_nodes,), 2)  # 0 is training, 1 validation and 2 test
    stage[drawn] = 1
    for label in source.y.unique():
        stage[drawn[source.y[drawn] == label][:20]] = 0
    masks = {"train_mask": stage == 0, "val_mask": stage == 1, "test_mask": stage == 2}
    return Data(source.x, source.edge_index, y=source.y, **masks)


encoder_options, optimizer_options, epochs = settings(args.dataset, args.variant)


def grand(seed: int) -> tuple[GraphModule, GraphDataModule]:
    model = GraphModule(
        GRAND(**encoder_options, uniform_attention=args.uniform), **optimizer_options
    )
    return model, GraphDataModule(random_split(seed) if args.split == "random" else source)


name = f"GRAND-{args.variant} on {args.dataset}, {args.split} split" + ", uniform" * args.uniform
compare({name: grand}, seeds=args.seeds, out=args.out, max_epochs=args.epochs or epochs)
print(f"Published, in percent: {PUBLISHED[args.split][args.dataset][args.variant]}")
