"""Search GCN's settings on Cora with Optuna (pip install optuna), on validation data only.

No trial scores the test set. The best settings are then run on other seeds, and tested.
"""

from typing import Any

import lightning as L
import optuna
from harness import parser, positive

from lightning_gnn import GraphDataModule, GraphModule, compare
from lightning_gnn.datasets import PyGDataset
from lightning_gnn.encoders import GCN

flags = parser(__doc__, epochs=200, seeds=5)
flags.add_argument("--trials", type=positive, default=40)
args = flags.parse_args()
data = GraphDataModule(PyGDataset("Planetoid/Cora", args.root), transforms=["normalize"])
QUIET = {"enable_progress_bar": False, "enable_model_summary": False, "max_epochs": args.epochs}


def model_for(trial: optuna.Trial | optuna.trial.FrozenTrial) -> GraphModule:
    encoder = GCN(
        hidden=trial.suggest_categorical("hidden", [16, 64, 128]),
        layers=trial.suggest_int("layers", 1, 3),
        input_dropout=trial.suggest_float("input_dropout", 0, 0.9),
        dropout=trial.suggest_float("dropout", 0, 0.8),
        activate_last=False,
    )
    return GraphModule(
        encoder,
        lr=trial.suggest_float("lr", 2e-3, 3e-2, log=True),
        weight_decay=trial.suggest_float("weight_decay", 1e-5, 1e-2, log=True),
    )


class Pruning(L.Callback):
    """Keeps the best validation accuracy, and ends a trial that lags behind the others."""

    def __init__(self, trial: optuna.Trial) -> None:
        self.trial = trial
        self.best = 0.0

    def on_validation_end(self, trainer: L.Trainer, module: Any) -> None:
        self.best = max(self.best, float(trainer.callback_metrics["val/accuracy"]))
        self.trial.report(self.best, trainer.current_epoch)
        if self.trial.should_prune():
            raise optuna.TrialPruned


def validate(trial: optuna.Trial) -> float:
    """A stock Trainer only fits, where run() would test too."""
    L.seed_everything(1000 + trial.number, verbose=False)
    pruning = Pruning(trial)
    options = {"logger": False, "enable_checkpointing": False, "num_sanity_val_steps": 0}
    L.Trainer(devices=1, callbacks=[pruning], **options, **QUIET).fit(model_for(trial), data)
    return pruning.best


optuna.logging.set_verbosity(optuna.logging.WARNING)
study = optuna.create_study(
    direction="maximize",
    sampler=optuna.samplers.TPESampler(seed=0),
    pruner=optuna.pruners.MedianPruner(n_warmup_steps=args.epochs // 4, interval_steps=10),
)
study.optimize(validate, n_trials=args.trials)
print(
    f"Best of {args.trials} trials, {100 * study.best_value:.1f} on validation: {study.best_params}"
)


models = {"GCN, searched": lambda: model_for(study.best_trial)}
compare(models, data, args.seeds, args.out, max_epochs=args.epochs)
print("Published: 0.815")
