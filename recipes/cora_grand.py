"""Node classification with GRAND-l on Cora's public split."""

from functools import partial

from harness import parser
from torch_geometric.datasets import Planetoid

from lightning_gnn import GraphDataModule, GraphModule, compare
from lightning_gnn.encoders import GRAND

args = parser(__doc__, epochs=100).parse_args()
cora = Planetoid(args.root, "Cora")


def grand(uniform: bool) -> GraphModule:
    encoder = GRAND(
        variant="l",
        time=18.3,
        hidden=64,
        heads=2,
        input_dropout=0.7,
        dropout=0.3,
        normalizer="squareplus",
        normalize="columns",
        self_loops=False,
        learn_rate=True,
        source=True,
        detach_source=True,
        uniform_attention=uniform,
    )
    return GraphModule(encoder, optimizer="adamax", lr=0.023, weight_decay=0.03)


data = GraphDataModule(cora)
models = {"GRAND-l": partial(grand, False), "Uniform attention": partial(grand, True)}
compare(models, data, args.seeds, args.out, max_epochs=args.epochs)
print("Published: 0.847 ± 0.006")
