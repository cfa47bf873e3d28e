"""The settings that ``auto`` tries first, in the order that served similar data sets best.

``portfolio.json`` holds candidate settings, and their validation scores on public data sets.
``benchmarks/make_portfolio.py`` writes it.
"""

import json
import math
from dataclasses import dataclass, replace
from importlib.resources import files
from typing import Any

import numpy as np

from lightning_gnn import registry
from lightning_gnn.errors import InputError, warn
from lightning_gnn.experiments.settings import Setting
from lightning_gnn.training.preparation.traits import Traits

FORMAT = 1
# A plugin's settings follow so many of the portfolio's.
BEFORE_PLUGINS = 3
# Beyond the graphs that fit one batch, a deeper encoder samples too many nodes.
MAX_SAMPLED_LAYERS = 3


@dataclass(frozen=True)
class Portfolio:
    """Candidate settings, and how they did on some data sets.

    Attributes:
        candidates: By ``Traits.problem``, the settings that apply to it.
        datasets: By name: its ``traits``, and under ``trials`` for each setting's name its signed
            validation ``score`` and its ``seconds``.
    """

    candidates: dict[str, list[Setting]]
    datasets: dict[str, dict[str, Any]]

    @classmethod
    def load(cls) -> "Portfolio":
        stored = json.loads(files(__package__).joinpath("portfolio.json").read_text())
        settings = {setting["name"]: Setting(**setting) for setting in stored["settings"]}
        candidates = {
            problem: [settings[name] for name in names]
            for problem, names in stored["candidates"].items()
        }
        return cls(candidates, stored["datasets"])

    def without(self, dataset: str) -> "Portfolio":
        """The portfolio as it would be had it never seen one data set."""
        others = {name: entry for name, entry in self.datasets.items() if name != dataset}
        return replace(self, datasets=others)

    def ordered_for(self, data: Traits) -> list[Setting]:
        """The candidates for this data, the most promising first."""
        settings = [s for s in self.candidates.get(data.problem, []) if applies(s, data)]
        known = [e for e in self.datasets.values() if e["traits"]["problem"] == data.problem]
        if not known or not settings:
            return settings
        weights = np.array([_similarity(data, Traits(**entry["traits"])) for entry in known])
        regrets, costs = np.stack([_regrets_and_costs(settings, entry) for entry in known], 1)
        return [settings[index] for index in _greedy_order(regrets, costs, weights / weights.sum())]


def applies(setting: Setting, data: Traits) -> bool:
    """Whether the data has what the setting's transforms need, and is not too large for it."""
    if setting.transforms and "normalize" not in setting.transforms and not data.has_columns:
        return False
    if "normalize" in setting.transforms and (data.has_columns or not data.features):
        return False
    return not data.large or setting.options.get("layers", 0) <= MAX_SAMPLED_LAYERS


def like_the_baseline_first(settings: list[Setting], unbeaten: set[str]) -> list[Setting]:
    """A baseline that beats the defaults says more about this data than other data sets do."""

    def resembles_one(setting: Setting) -> bool:
        if "piecewise_linear" in setting.transforms:
            return "trees" in unbeaten
        return setting.encoder == "mlp" and "no_graph" in unbeaten

    return sorted(settings, key=resembles_one, reverse=True)


def plugin_settings(data: Traits) -> tuple[list[Setting], list[Setting]]:
    """The settings of the installed encoders that ask to take part: early ones, and last ones."""
    kinds = [data.problem]
    if data.problem == "nodes":
        kinds += ["heterophilous nodes"] * data.is_heterophilous
        kinds += ["nodes with few labels"] * data.few_labels
    settings: tuple[list[Setting], list[Setting]] = [], []
    for name in registry.names("encoders"):
        try:
            encoder: Any = registry.load("encoders", name)
        except InputError as error:
            warn(f"auto goes on without the encoder {name}. {error}")
            continue
        owner = next((cls for cls in encoder.__mro__ if "portfolio" in vars(cls)), None)
        if owner is None or (
            owner is not encoder and owner.__module__.startswith("lightning_gnn.")
        ):
            continue  # a plugin does not inherit the settings of a built-in encoder
        entries = [entry for kind in kinds for entry in encoder.portfolio.get(kind, ())]
        for number, entry in enumerate(entries, 1):
            options = dict(entry)
            is_last = options.pop("last", False)
            keys = ("lr", "weight_decay", "task", "transforms")
            beside = {key: options.pop(key) for key in keys if key in entry}
            settings[is_last].append(Setting(f"{name}-{number}", name, options, **beside))
    return settings


def _coordinates(data: Traits) -> np.ndarray:
    """A point at which a distance of 1 makes a real difference to what works."""
    return np.array(
        [
            2.5 * (0.6 if data.homophily is None else data.homophily),
            1.5 * data.few_labels,
            1.5 * data.has_columns,
            1.0 * data.has_long_features,
            math.log10(data.items) / 1.5,
            math.log10(1 + data.mean_degree),
        ]
    )


def _similarity(data: Traits, other: Traits) -> float:
    return math.exp(-2 * float(np.linalg.norm(_coordinates(data) - _coordinates(other))))


def _regrets_and_costs(settings: list[Setting], entry: dict[str, Any]) -> np.ndarray:
    """``[2, settings]``: regrets, 0 for the best and 1/2 for the median; and relative times."""
    trials = [entry["trials"].get(setting.name, {}) for setting in settings]
    scores, seconds = (
        np.array([t.get(key, np.nan) for t in trials]) for key in ("score", "seconds")
    )
    if np.isnan(scores).all():
        return np.ones((2, len(settings)))
    best = np.nanmax(scores)
    regrets = ((best - scores) / max(best - np.nanmedian(scores), 1e-9)).clip(max=2) / 2
    return np.nan_to_num(np.stack([regrets, seconds / np.nanmedian(seconds)]), nan=1)


def _greedy_order(regrets: np.ndarray, costs: np.ndarray, weights: np.ndarray) -> list[int]:
    """Each next setting lowers the best regret so far the most, for the time that it takes.

    ``regrets`` and ``costs`` are ``[data sets, settings]``, and ``weights`` sum to 1.
    """
    remaining = list(range(regrets.shape[1]))
    best_so_far = np.ones(len(regrets))
    order = []
    while remaining:
        gains = weights @ (best_so_far[:, None] - regrets[:, remaining]).clip(0)
        # Once every data set has its best setting, the mean regret decides.
        merits = gains + 0.1 * (1 - weights @ regrets[:, remaining])
        chosen = remaining.pop(int((merits / (weights @ costs[:, remaining]) ** 0.2).argmax()))
        best_so_far = np.minimum(best_so_far, regrets[:, chosen])
        order.append(chosen)
    return order
