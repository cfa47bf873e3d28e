"""Scores the settings of candidates.yaml on public data, and writes the portfolio of auto.

No test split is scored. Run it with OMP_NUM_THREADS=1, so that times compare. Scores that the file
holds are kept, so the program can be stopped, and run again after a candidate is added or changed.
"""

import argparse
import json
import statistics
import tempfile
import time
import warnings
from dataclasses import asdict
from pathlib import Path

import yaml
from filelock import FileLock
from public_data import DATASETS, METRICS

from lightning_gnn.experiments import portfolio
from lightning_gnn.experiments.settings import Setting
from lightning_gnn.experiments.trials import TrialRunner
from lightning_gnn.training.preparation.traits import Traits
from lightning_gnn.training.runs.console import tidy_libraries

# Other seeds and splits than those that defaults.py reports, which count from 0.
FIRST_RUN = 105
# With so few validation items, a score is the mean of several runs.
TINY_VALIDATION, RUNS_IF_TINY = 100, 3
SEEN = [name for name in DATASETS if name != "Facebook"]

flags = argparse.ArgumentParser(description=__doc__)
flags.add_argument("--root", type=Path, default=Path("data"), help="see public_data.py")
flags.add_argument("--only", nargs="+", choices=DATASETS, default=SEEN, metavar="NAME")
flags.add_argument("--seconds", type=float, default=25, help="the limit of one run")
flags.add_argument("--file", type=Path, default=Path(portfolio.__file__).with_suffix(".json"))
args = flags.parse_args()
warnings.simplefilter("ignore")

settings: dict[str, Setting] = {}
candidates: dict[str, list[str]] = {}
for group in yaml.safe_load(Path(__file__).with_name("candidates.yaml").read_text()):
    settings |= {name: Setting(name, **values) for name, values in group["settings"].items()}
    for problem in group["problems"]:
        candidates.setdefault(problem, []).extend(group["settings"])


def update(name: str, traits: Traits, trials: dict[str, dict[str, float]]) -> set[str]:
    """Add trials to the file, drop those of changed settings, and return the names it now has."""
    with FileLock(Path(tempfile.gettempdir(), "make_portfolio.lock")):
        stored = json.loads(args.file.read_text()) if args.file.exists() else {}
        current = [setting.as_data() for setting in settings.values()]
        unchanged = {s["name"] for s in stored.get("settings", []) if s in current}
        datasets = stored.get("datasets", {})
        for entry in datasets.values():
            entry["trials"] = {k: v for k, v in entry["trials"].items() if k in unchanged}
        facts = {k: round(v, 3) if isinstance(v, float) else v for k, v in asdict(traits).items()}
        datasets[name] = {
            "traits": facts,
            "trials": datasets.get(name, {}).get("trials", {}) | trials,
        }
        contents = {"format": portfolio.FORMAT, "settings": current, "candidates": candidates}
        args.file.write_text(json.dumps(contents | {"datasets": datasets}, indent=1) + "\n")
        return set(datasets[name]["trials"])


def runner_for(name: str, number: int) -> TrialRunner:
    data = DATASETS[name](args.root, number)
    options = {"monitor": METRICS.get(name), "diagnostics": False}
    return TrialRunner(data, data.task, options, {"devices": 1})


for name in args.only:
    runners = [runner_for(name, FIRST_RUN)]
    prepared = runners[0].data.prepare_for()
    traits = Traits.of(prepared)
    if prepared.split.counts["val"] < TINY_VALIDATION:
        runners += [runner_for(name, FIRST_RUN + more) for more in range(1, RUNS_IF_TINY)]
    scored = update(name, traits, {})
    for setting in map(settings.get, candidates[traits.problem]):
        if setting.name in scored or not portfolio.applies(setting, traits):
            continue
        with tempfile.TemporaryDirectory() as scratch, tidy_libraries():
            trials = [
                runner.run(
                    setting, seed, Path(scratch, str(seed)), time.monotonic() + args.seconds, []
                )
                for seed, runner in enumerate(runners, FIRST_RUN)
            ]
        score = statistics.fmean(trial.rank[0] for trial in trials)
        seconds = statistics.fmean(trial.seconds for trial in trials)
        outcome = (
            f"{trials[0].status}, best epoch {trials[0].best_epoch + 1} of {len(trials[0].ranks)}"
        )
        print(f"{name:<21}{setting.name:<26}{score:8.4f}{seconds:6.1f} s  {outcome}", flush=True)
        if all(trial.error is None for trial in trials):
            update(
                name,
                traits,
                {setting.name: {"score": round(score, 4), "seconds": round(seconds, 1)}},
            )
