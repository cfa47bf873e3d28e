"""Node classification with GAT on Cora's public split."""

from harness import parser
from torch.nn.functional import normalize
from torch_geometric.datasets import Planetoid

from lightning_gnn import GraphDataModule, GraphModule, compare
from lightning_gnn.encoders import GAT

args = parser(__doc__, epochs=200).parse_args()
cora = Planetoid(args.root, "Cora")[0]
cora.x = normalize(cora.x)


def gat() -> GraphModule:
    encoder = GAT(
        hidden=64,
        heads=8,
        input_dropout=0.8,
        dropout=0.5,
        attention_dropout=0.5,
        activation="elu",
        activate_last=False,
    )
    return GraphModule(encoder, lr=0.01, weight_decay=0.002)


data = GraphDataModule(cora)
compare({"GAT": gat}, data, args.seeds, args.out, max_epochs=args.epochs)
print("Published: 0.830 ± 0.007")
