"""Runs the checks."""

import traceback
import warnings
from collections.abc import Callable
from pathlib import Path

import torch

import lightning_gnn
from lightning_gnn.checks import (
    attention,
    edges,
    future,
    homophily,
    labels,
    learning,
    messages,
    negatives,
    sampling,
    splits,
)
from lightning_gnn.checks.findings import Finding, Findings, NotApplicable
from lightning_gnn.checks.trial import Trial
from lightning_gnn.errors import GraphWarning, InputError, check_count, check_range
from lightning_gnn.training import GraphDataModule, GraphModule
from lightning_gnn.training.runs import console, folder

_ALL: tuple[Callable[[Trial], Finding], ...] = (
    messages.direction,
    messages.determinism,
    messages.permutation,
    messages.neighbor_order,
    messages.self_loops,
    messages.normalization,
    messages.isolated_nodes,
    attention.attention,
    learning.gradients,
    learning.training_labels,
    splits.disjoint_splits,
    labels.giveaway_feature,
    homophily.homophily,
    edges.held_out_edges,
    future.future_edges,
    future.future_nodes,
    negatives.false_negatives,
    negatives.candidates,
    sampling.id_mapping,
    sampling.sampled_vs_exact,
    sampling.fan_out,
    sampling.truncation,
)
CHECKS = {each.__name__: each for each in _ALL}


def check(
    model: GraphModule,
    data: GraphDataModule,
    out: str | Path | None = None,
    *,
    seed: int = 0,
    batches: int = 4,
    memory: float | None = None,
    verbose: bool = True,
) -> Findings:
    """Watch copies of a model and its data for a few batches, on the CPU. Neither is changed.

    Args:
        model: New or trained.
        data: As for ``run``.
        out: A folder for ``check.json``. A run may use it afterwards.
        seed: For the weights and the batches.
        batches: How many steps are trained.
        memory: The GB that the device of training has. By default this machine's.
        verbose: Print the findings.
    """
    if not isinstance(model, GraphModule) or not isinstance(data, GraphDataModule):
        raise InputError(
            f"check() got a {type(model).__name__} and a {type(data).__name__}. "
            "Pass GraphModule(encoder) and GraphDataModule(dataset)."
        )
    check_count("seed", seed, 0)
    check_count("batches", batches)
    if memory is not None:
        check_range("memory", memory)
    if out is not None:
        folder.check_writable(out := Path(out).expanduser())
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.default_generator.manual_seed(seed)
        found = _findings(lambda: Trial(model, data, batches, memory and 1e9 * memory), verbose)
    about = {"model": model.config(), "data": data.config(), "seed": seed}
    findings = Findings(found, about | {"version": lightning_gnn.__version__})
    if out is not None:
        findings.write(Path(out, folder.CHECKED))
    if verbose:
        findings.show()
    return findings


def _findings(prepare: Callable[[], Trial], verbose: bool) -> dict[str, Finding]:
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", GraphWarning)
            trial = prepare()
    except Exception as error:
        name, failure = "set_up", _raised(error)
        if isinstance(error, InputError):
            if error.check is None:
                raise
            evidence, _, remedy = str(error).partition(". ")
            name, failure = error.check, Finding("fail", f"{evidence}.", remedy)
        stopped = Finding("not-applicable", f"The run cannot be set up; see {name}.")
        return dict.fromkeys(["set_up", *CHECKS], stopped) | {name: failure}
    if verbose:
        console.show_summary(trial.model, trial.data, "cpu")
        console.console().print()
    found = {"set_up": Finding("pass", "Data, sampler, encoder and task fit together.")}
    if ours := [str(each.message) for each in caught if issubclass(each.category, GraphWarning)]:
        found["set_up"] = Finding("warn", "\n".join(dict.fromkeys(ours)), "As each warning says.")
    for name in CHECKS:
        own = outcome(name, trial)
        if own.status == "fail" and (same := [k for k, each in found.items() if each == own]):
            own = Finding("not-applicable", f"It meets the same error as {same[0]}.")
        found[name] = own
    return found


def outcome(name: str, trial: Trial) -> Finding:
    """One check's finding. A part that raises fails it, so that the other checks still run."""
    with warnings.catch_warnings(action="ignore", category=GraphWarning):
        try:
            return CHECKS[name](trial)
        except NotApplicable as reason:
            return Finding("not-applicable", str(reason))
        except Exception as error:
            return _raised(error)


def _raised(error: Exception) -> Finding:
    """With the innermost place that is not in a library."""
    frames = traceback.extract_tb(error.__traceback__)
    homes = (lightning_gnn.__path__[0], str(Path(torch.__path__[0]).parent))
    place = [frames[-1], *(each for each in frames if not each.filename.startswith(homes))][-1]
    return Finding(
        "fail",
        f"{type(error).__name__} in {place.name} ({Path(place.filename).name}, line "
        f"{place.lineno}): {error}",
        "Mend that error. A part must take any small graph with the data's attributes.",
    )
