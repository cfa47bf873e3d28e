"""``compare``: several models over several seeds or splits, as one table."""

import inspect
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import lightning as L
import pyarrow as pa

from lightning_gnn._support.files import local_path, read_record, replacing
from lightning_gnn._support.terminal import console
from lightning_gnn.component import agrees
from lightning_gnn.errors import InputError, check_count, printable, suggest
from lightning_gnn.experiments import summary
from lightning_gnn.experiments.summary import Run
from lightning_gnn.tasks import Task
from lightning_gnn.training import GraphDataModule, GraphModule
from lightning_gnn.training.runs import fitting, folder

FORMAT = 1
RECORD = "comparison.json"

Make = Callable[..., GraphModule | tuple[GraphModule, GraphDataModule]]


@dataclass(frozen=True)
class Entrant:
    """One model of a comparison.

    Attributes:
        make: From a seed to a new model and its data.
        options: Arguments of ``run``.
    """

    make: Callable[[int], tuple[GraphModule, GraphDataModule]]
    options: dict[str, Any] = field(default_factory=dict)


def compare(
    models: Mapping[str, Make],
    data: GraphDataModule | None = None,
    seeds: int = 5,
    out: str | Path | None = None,
    *,
    splits: bool = False,
    metric: str | None = None,
    verbose: bool = True,
    **options: Any,
) -> pa.Table:
    """Run each model with the seeds 0 to ``seeds - 1``, and sum up their test scores.

    The folder gets each run, ``runs.csv`` with the single scores, ``comparison.csv`` with the table
    and ``comparison.html`` with a plot. The same call on the same folder goes on where it stopped,
    and may add seeds or models.

    Args:
        models: By name, a function that makes a new ``GraphModule``, or one and its own
            ``GraphDataModule``. It gets the seed if it has a parameter ``seed``. The others are
            compared with the first.
        data: The data of the models that bring none.
        seeds: The number of runs of each model.
        out: A new folder, or that of an earlier comparison. By default a new one under ``runs``.
        splits: Give each seed another split too: the next of the given splits or folds, or else
            one that is drawn with that seed.
        metric: The test metric of the table. By default the one that chose the first model's epoch.
        verbose: Print each run's score, and the table.
        options: Arguments of ``run``, such as ``max_epochs``. The runs use one device.

    Returns:
        A row for each model, and one for the baseline. The columns are ``model``, ``metric``,
        ``runs``, the test ``mean`` and ``std``, the validation mean ``val``, the mean
        ``difference`` from the first model at equal seeds, and the ``margin`` of that difference's
        95% confidence interval.

    Example:
        >>> models = {"gcn": lambda: GraphModule("gcn"), "mlp": lambda: GraphModule("mlp")}
        >>> compare(models, GraphDataModule("digits"), seeds=3)["mean"]  # doctest: +SKIP
    """
    if not isinstance(models, Mapping) or not all(map(_makes_models, models.values())):
        raise InputError(
            "compare() needs a new model for each run. Pass functions by name, such as "
            "{'gcn': lambda: GraphModule('gcn')}."
        )
    entrants = {name: Entrant(_maker(name, make, data), options) for name, make in models.items()}
    return run_comparison(entrants, seeds, out, splits, metric, verbose)


def _makes_models(value: Any) -> bool:
    return callable(value) and not isinstance(value, L.LightningModule)


def _maker(
    name: str, make: Make, data: GraphDataModule | None
) -> Callable[[int], tuple[GraphModule, GraphDataModule]]:
    def parts(seed: int) -> tuple[GraphModule, GraphDataModule]:
        made = make(seed=seed) if "seed" in inspect.signature(make).parameters else make()
        model, model_data = made if isinstance(made, tuple) else (made, data)
        if not isinstance(model, GraphModule) or not isinstance(model_data, GraphDataModule):
            raise InputError(
                f"{name!r} has a {type(model).__name__} and a {type(model_data).__name__}. Return "
                "a GraphModule, and give compare a GraphDataModule."
            )
        if model.encoder.origin and not model.pretrained:
            raise InputError(f"{name!r} returns a trained model. Make a new one in each call.")
        return model, model_data

    return parts


def run_comparison(
    entrants: Mapping[str, Entrant],
    seeds: int,
    out: str | Path | None,
    splits: bool,
    metric: str | None,
    verbose: bool,
) -> pa.Table:
    """What ``compare`` and ``lightning-gnn compare`` share."""
    check_count("seeds", seeds)
    folders = _folder_names(entrants)
    out = _claim(out)
    runs: list[Run] = []
    with folder.held(out):
        for seed in range(seeds):  # so that a comparison that is stopped early is still paired
            for name, entrant in entrants.items():
                result = _result(entrant, seed, splits, out, f"{folders[name]}/seed-{seed}")
                metric = _checked_metric(metric, name, result)
                runs.append(Run(name, seed, result["metrics"], result["protocol"]["fingerprints"]))
                if verbose:
                    scores = (
                        f"{s} {result['metrics'][f'{s}/{metric}']:.4f}" for s in ("val", "test")
                    )
                    console().print(printable(f"{name}, seed {seed}: {', '.join(scores)}"))
        assert metric is not None
        return summary.write(runs, metric, out, verbose)


def _folder_names(entrants: Mapping[str, Entrant]) -> dict[str, str]:
    folders = {name: re.sub(r"\W+", "-", str(name)).strip("-").lower()[:100] for name in entrants}
    distinct = set(folders.values()) - {""}
    if not folders or len(distinct) < len(folders):
        raise InputError(
            f"The names {list(entrants)} cannot name folders. Give at least one model, and names "
            "that differ in a letter or digit."
        )
    return folders


def _claim(out: str | Path | None) -> Path:
    if out is None or not Path(out, RECORD).expanduser().exists():
        return folder.claim(out, "compare", Path())
    return folder.reclaim(local_path(out))


def _result(entrant: Entrant, seed: int, splits: bool, out: Path, key: str) -> dict[str, Any]:
    """The contents of a run's ``result.json``, after as much training as it still needs."""
    L.seed_everything(seed, verbose=False)
    model, data = entrant.make(seed)
    task = data.agree_on_task(model._task, training=True)
    data.prepare_data()
    if splits:
        task = model._task = _with_split(task, data, seed)
        data = data._variant(task, [])
    result_options = {k: v for k, v in entrant.options.items() if k != "enable_progress_bar"}
    settings = {
        "model settings": model.config()
        | {"task": task.config(), "left_out": sorted(model._open_options())},
        "data settings": data.config(),
        "options": fitting.settings_of(seed, None, result_options)["trainer"],
        "data files": data.source.fingerprint,
    }
    _check_unchanged(out, key, settings)
    stored = read_record(out / key / "result.json", folder.RESULT_FORMAT) or {}
    last = out / key / "last.ckpt"
    if not stored.keys() >= {"metrics", "protocol"}:  # a damaged one is scored again
        if not last.exists():  # a run that was killed in its first epoch begins again
            (out / key / "best.ckpt").unlink(missing_ok=True)
            (out / key / "metrics.csv").unlink(missing_ok=True)
        options = fitting.on_one_device({"enable_progress_bar": False} | entrant.options)
        options["ckpt_path"] = last if last.exists() else None
        with fitting.fresh_callbacks(options):
            result = fitting.run(model, data, out / key, seed=seed, **options)
        return {"metrics": result.metrics, "protocol": result.protocol}
    return stored


def _with_split(task: Task, data: GraphDataModule, index: int) -> Task:
    """The task on the next of its given splits or folds, or else on one drawn with this seed."""
    protocol = data.prepare_for(task).split.protocol
    is_completed = "completed" in protocol  # a part that the masks lack is drawn
    option = "split_index" if "split_index" in protocol and not is_completed else "split_seed"
    is_fixed = protocol.get("split") in ("time", "per_source", "given") and not is_completed
    if option not in task.config()["init_args"] or (option == "split_seed" and is_fixed):
        raise InputError(
            f"The split {protocol.get('split')!r} of the task {task.plugin_name()} has no other "
            "version. Leave splits out, so that only the seed changes."
        )
    return task._with(**{option: index})


def _check_unchanged(out: Path, key: str, settings: dict[str, Any]) -> None:
    """Record what a run is, so that a later call cannot take it for another."""
    path = out / RECORD
    record: Any = read_record(path, FORMAT) if path.exists() else {"format": FORMAT, "runs": {}}
    if record is None or "runs" not in record:
        raise InputError(
            f"{path} is damaged, so the runs beside it cannot be told from others. Restore it, or "
            "choose another --out."
        )
    settings = json.loads(json.dumps(settings))
    earlier = record["runs"].get(key, settings) if any((out / key).glob("*.ckpt")) else settings
    if changed := [part for part in settings if not agrees(earlier[part], settings[part])]:
        raise InputError(
            f"{out / key} was run with other {changed[0]}. Choose another --out or another name "
            "for this model, or delete that folder."
        )
    record["runs"][key] = settings
    with replacing(path) as file:
        json.dump(record, file)


def _checked_metric(metric: str | None, name: str, result: dict[str, Any]) -> str:
    metric = (metric or result["protocol"]["monitor"]).removeprefix("val/").removeprefix("test/")
    known = [key[5:] for key in result["metrics"] if re.fullmatch(r"test/[^/]+", key)]
    if metric not in known or f"val/{metric}" not in result["metrics"]:
        raise InputError(
            f"{name!r} has no metric {metric!r}.{suggest(metric, known)} Set metric to one of "
            f"{', '.join(known)}. The finished runs are kept."
        )
    return metric
