"""TGAT on CollegeMsg: directed messages, 70/15/15 by time, against one random receiver each.

ROOT holds CollegeMsg.txt. The chosen model is also scored against harder negatives.
"""

import statistics
from pathlib import Path

import lightning as L
from harness import parser

from lightning_gnn import GraphDataModule, GraphModule, compare
from lightning_gnn.datasets import TablesDataset
from lightning_gnn.encoders import TGAT
from lightning_gnn.tasks.link import HistoricalNegatives, InductiveNegatives, LinkTask

flags = parser(__doc__, epochs=6, seeds=3)
flags.add_argument("--scorer", default="history", help="mlp reads the two embeddings alone")
args = flags.parse_args()
messages = TablesDataset(Path(args.root, "CollegeMsg.txt"), time=2, directed=True, verbose=False)
HARD_NEGATIVES = {
    "historical": HistoricalNegatives(),
    "historical_pairs": HistoricalNegatives(keep_source=False),
    "inductive": InductiveNegatives(),
    "inductive_pairs": InductiveNegatives(keep_source=False),
}


def data_for(task: LinkTask) -> GraphDataModule:
    return GraphDataModule(messages, task, add_reverse_edges=True, featureless="degree")


task = LinkTask(args.scorer)
name = f"tgat-{args.scorer}"
models = {name: lambda: GraphModule(TGAT(hidden=64, layers=1, dropout=0.1), task, lr=0.002)}
compare(models, data_for(task), args.seeds, args.out, max_epochs=args.epochs)
print("Published: 0.958 for DyGFormer, under DyGLib's protocol")

trainer = L.Trainer(devices=1, logger=False, enable_progress_bar=False)
checkpoints = [args.out / name / f"seed-{seed}/best.ckpt" for seed in range(args.seeds)]
for kind, negatives in HARD_NEGATIVES.items():
    data = data_for(task.evaluating(eval_negatives=negatives))
    trained = map(GraphModule.load_from_checkpoint, checkpoints)
    scores = [trainer.test(model, data, verbose=False)[0] for model in trained]
    mean = statistics.mean(metrics["test/ap"] for metrics in scores)
    print(f"AP with {kind} negatives: {mean:.4f} (baseline: {scores[0]['test/baseline/ap']:.4f})")
