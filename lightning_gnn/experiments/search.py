"""Proposes variations of the best settings so far, with Optuna's TPE sampler."""

import math
from dataclasses import replace
from typing import Any

from lightning_gnn.experiments.settings import Setting

MISSING_OPTUNA = (
    "With Optuna, the time left would go to a search: pip install 'lightning-gnn[search]'"
)
# A weight decay of 0 is varied around this value.
SMALL_DECAY = 2e-6


class Search:
    """Varies the learning rate, the regularisation, the width and the depth of some settings.

    The parameters are relative to each setting's own values, so that what is learned about one
    setting carries over to the others. Making a search raises ``ImportError`` without Optuna.
    """

    def __init__(self, bases: list[Setting], seed: int, fixed_depth: bool) -> None:
        import optuna

        self.bases = bases
        self.fixed_depth = fixed_depth
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        sampler = optuna.samplers.TPESampler(n_startup_trials=6, seed=seed)
        self._study = optuna.create_study(direction="maximize", sampler=sampler)
        optuna.logging.set_verbosity(verbosity)
        self._asked: Any = None

    def ask(self) -> Setting:
        """The next setting to try."""
        trial = self._asked = self._study.ask()
        base = self.bases[trial.suggest_categorical("base", range(len(self.bases)))]
        encoder = base.make_encoder()
        assert encoder is not None and base.lr is not None
        current, options = encoder.config()["init_args"], dict(base.options)

        def scaled(name: str, value: float, factor: float) -> float:
            return float(f"{value * trial.suggest_float(name, 1 / factor, factor, log=True):.2g}")

        for name in ("dropout", "input_dropout"):
            if isinstance(current.get(name), int | float):
                shifted = current[name] + trial.suggest_float(name, -0.25, 0.25)
                options[name] = round(min(max(shifted, 0), max(0.9, current[name])), 2)
        if isinstance(current.get("hidden"), int):
            options["hidden"] = current["hidden"] * 2 ** trial.suggest_int("doublings", 0, 1)
        if isinstance(current.get("time"), int | float):
            options["time"] = scaled("depth", current["time"], 1.6)
        elif isinstance(current.get("layers"), int) and not self.fixed_depth:
            options["layers"] = max(1, round(scaled("depth", current["layers"], 1.6)))
        return replace(
            base,
            name=f"search-{trial.number + 1}",
            options=options,
            lr=scaled("lr", base.lr, 2.5),
            weight_decay=scaled("weight_decay", base.weight_decay or SMALL_DECAY, 5),
        )

    def tell(self, score: float) -> None:
        """Report the signed validation score of the latest setting, or minus infinity."""
        import optuna

        if math.isfinite(score):
            self._study.tell(self._asked, score)
        else:
            self._study.tell(self._asked, state=optuna.trial.TrialState.FAIL)
