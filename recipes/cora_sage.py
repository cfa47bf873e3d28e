"""Node classification with GraphSAGE on Cora's public split."""

from harness import parser
from torch.nn.functional import normalize
from torch_geometric.datasets import Planetoid

from lightning_gnn import GraphDataModule, GraphModule, compare
from lightning_gnn.encoders import GraphSAGE

args = parser(__doc__, epochs=200).parse_args()
cora = Planetoid(args.root, "Cora")[0]
cora.x = normalize(cora.x)


def sage() -> GraphModule:
    encoder = GraphSAGE(hidden=64, input_dropout=0.8, dropout=0.5, activate_last=False)
    return GraphModule(encoder, lr=0.01, weight_decay=5e-4)


data = GraphDataModule(cora)
compare({"GraphSAGE": sage}, data, args.seeds, args.out, max_epochs=args.epochs)
print("Published: 0.833, in DGL's example")
