"""Puts the baselines' scores beside the model's, and says when the model is no better."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from lightning_gnn.errors import warn
from lightning_gnn.tasks.base import Baselines, Split, Task

# For a baseline's name: what it is, and what to try if the model does not beat it.
_DESCRIPTIONS = {
    "majority": ("the majority class", "Run lightning-gnn check with the same options"),
    "mean": ("the mean of the labels", "Run lightning-gnn check with the same options"),
    "no_graph": ("a model without the graph", "The edges may not help; try lightning-gnn auto"),
    "trees": (
        "gradient-boosted trees on the neighbours' aggregates",
        "Try lightning-gnn auto, which also gives the network such columns",
    ),
    "biases": ("the sum of both ends' biases", "Try lightning-gnn auto"),
    "item_knn": ("item-kNN", "Try lightning-gnn auto, or --model.task.loss softmax"),
    "adamic_adar": ("Adamic-Adar", "Try --model.task.scorer common_neighbors"),
    "edgebank": ("EdgeBank", "Try --model.task.scorer history, or lightning-gnn auto"),
}


class Monitor(NamedTuple):
    """The metric by which models are compared."""

    name: str
    minimized: bool

    def signed(self, value: float) -> float:
        """A value that is greater for a better model."""
        return -value if self.minimized else value


def scored(task: Task, split: Split) -> Baselines:
    """The task's baselines, which must not cost a run its result if they fail."""
    try:
        return task.baselines(split)
    except Exception as error:
        warn(f"There are no baselines, since they raised {error!r}. Set baselines=False.")
        return {}


def as_metrics(baselines: Baselines, stages: Iterable[str], monitor: Monitor) -> dict[str, float]:
    """``STAGE/baseline/NAME/METRIC``, and as ``STAGE/baseline/METRIC`` the best on validation."""
    if not baselines:
        return {}
    comparable = [name for name in baselines if monitor.name in baselines[name]["val"]]
    strongest = max(
        comparable,
        key=lambda name: monitor.signed(baselines[name]["val"][monitor.name]),
        default=list(baselines)[-1],
    )
    prefixes = [("baseline", strongest), *((f"baseline/{name}", name) for name in baselines)]
    return {
        f"{stage}/{prefix}/{metric}": value
        for stage in stages
        for prefix, name in prefixes
        for metric, value in baselines[name][stage].items()
    }


def notes(
    baselines: Baselines, metrics: Mapping[str, float], stage: str, monitor: Monitor, tuned: bool
) -> list[str]:
    """A line with each baseline's score, and another if the model does not beat them all.

    ``tuned`` says that ``auto`` chose the model, and so cannot be the next thing to try.
    """
    scores = {
        name: by_stage[stage][monitor.name]
        for name, by_stage in baselines.items()
        if monitor.name in by_stage[stage]
    }
    model_score = metrics.get(f"{stage}/{monitor.name}")
    if not scores or model_score is None:
        return []
    listed = []
    for name, score in scores.items():
        share = baselines[name][stage].get("sampled")
        listed.append(f"{name} {score:.4f}" + (f" (on {share:.2%} of the items)" if share else ""))
    lines = [f"Baselines, {stage} {monitor.name}: {', '.join(listed)}."]
    best = max(scores, key=lambda name: monitor.signed(scores[name]))
    is_perfect = model_score == (0 if monitor.minimized else 1)
    if monitor.signed(model_score) <= monitor.signed(scores[best]) and not is_perfect:
        description, advice = _DESCRIPTIONS.get(best, (best, "Try lightning-gnn auto"))
        if tuned:
            advice = "Raise the time limit, or use that simpler model"
        lines.append(f"The model does not beat {description}. {advice}.")
    return lines
