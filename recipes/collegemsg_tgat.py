"""TGAT on CollegeMsg: directed messages, 70/15/15 by time, against one random receiver each.

ROOT holds CollegeMsg.txt. The chosen model is also scored against harder negatives.
"""

from pathlib import Path

import lightning as L
from harness import parser, repeat

from lightning_gnn import GraphDataModule, GraphModule, Result, run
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


def train(seed: int, out: Path) -> Result:
    task = LinkTask(args.scorer)
    model = GraphModule(TGAT(hidden=64, layers=1, dropout=0.1), task, lr=0.002)
    result = run(
        model, data_for(task), out, seed=seed, max_epochs=args.epochs, enable_progress_bar=False
    )
    trainer = L.Trainer(devices=1, logger=False, enable_progress_bar=False)
    for name, negatives in HARD_NEGATIVES.items():
        data = data_for(task.evaluating(eval_negatives=negatives))
        for key, value in trainer.test(model, data, verbose=False)[0].items():
            result.metrics[key.replace("test", f"test/{name}")] = value
    return result


more = [f"{name}/{key}" for name in HARD_NEGATIVES for key in ("ap", "baseline/ap")]
published = "95.8 for DyGFormer, under DyGLib's protocol"
repeat(train, args, "TGAT on CollegeMsg, AP", published, "ap", [*more, "baseline/ap", "unseen"])
