"""Node classification with GraphSAGE on Cora's public split."""

from pathlib import Path

from harness import parser, repeat
from torch.nn.functional import normalize
from torch_geometric.datasets import Planetoid

from lightning_gnn import GraphDataModule, GraphModule, Result, run
from lightning_gnn.encoders import GraphSAGE

args = parser(__doc__, epochs=200).parse_args()
cora = Planetoid(args.root, "Cora")[0]
cora.x = normalize(cora.x)


def train(seed: int, out: Path) -> Result:
    encoder = GraphSAGE(hidden=64, input_dropout=0.8, dropout=0.5, activate_last=False)
    model = GraphModule(encoder, lr=0.01, weight_decay=5e-4)
    data = GraphDataModule(cora)
    return run(model, data, out, seed=seed, max_epochs=args.epochs, enable_progress_bar=False)


repeat(train, args, "GraphSAGE on Cora", published="83.3, in DGL's example")
