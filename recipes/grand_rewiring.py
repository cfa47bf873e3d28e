"""Accuracy and time against the edges that rewiring keeps, and the models' sizes, on Cora.

As in the GRAND paper, PageRank first makes the graph denser. Here each node then has its
``pagerank_neighbors`` best sources beside its own edges, of which attention keeps a share.
"""

import json
import statistics

from harness import parser
from torch_geometric.datasets import Planetoid

from lightning_gnn import GraphDataModule, GraphModule, run
from lightning_gnn.encoders import GAT, GCN, GRAND, GREAD, GraphCON

flags = parser(__doc__, epochs=100, seeds=3)
flags.add_argument("--shares", type=float, nargs="+", default=[1, 0.5, 0.25, 0.125, 0.06, 0.03])
args = flags.parse_args()
cora = GraphDataModule(Planetoid(args.root, "Cora"))

for share in args.shares:
    accuracies, seconds = [], []
    for seed in range(args.seeds):
        encoder = GRAND(
            time=4.0, heads=2, input_dropout=0.7, pagerank_neighbors=32, keep_edges=share
        )
        options = {"seed": seed, "max_epochs": args.epochs, "enable_progress_bar": False}
        model = GraphModule(encoder, weight_decay=0.02, baselines=False)
        result = run(model, cora, args.out / f"keep-{share}/seed-{seed}", **options)
        accuracies.append(100 * result.metrics["test/accuracy"])
        seconds.append(
            sum(json.loads((result.out / "diagnostics.json").read_text())["seconds"].values())
        )
    edges = len(encoder.attention_weights(cora.graph.as_batch().to(model.device)).weight)
    print(
        f"keep_edges={share}: {edges / cora.graph.num_nodes:.1f} edges a node, accuracy "
        f"{statistics.mean(accuracies):.1f} +- {statistics.pstdev(accuracies):.1f}, "
        f"{1000 * statistics.median(seconds) / args.epochs:.0f} ms an epoch",
        flush=True,
    )

for name, cls, depth in [
    ("GRAND", GRAND, "time"),
    ("GREAD", GREAD, "time"),
    ("GraphCON", GraphCON, "time"),
    ("GCN", GCN, "layers"),
    ("GAT", GAT, "layers"),
]:
    models = (GraphModule(cls(**{depth: value})).build(cora.spec) for value in (2, 16))
    counts = (f"{sum(weights.numel() for weights in model.parameters()):,}" for model in models)
    print(f"{name}, 64 wide, parameters at the depths 2 and 16:", *counts)
print("Published: sparser is faster, and accuracy holds down to 8 edges a node.")
