"""Runs all checks, in the order in which they are reported."""

import traceback
import warnings
from collections.abc import Callable
from pathlib import Path

import torch

import lightning_gnn
from lightning_gnn._support.files import local_path
from lightning_gnn.checks import (
    attention,
    edges,
    future,
    homophily,
    invariance,
    labels,
    learning,
    messages,
    negatives,
    reading,
    sampling,
    splits,
)
from lightning_gnn.checks.findings import Finding, Findings, NotApplicable
from lightning_gnn.checks.trial import Trial
from lightning_gnn.errors import MAX_DEPTH, GraphWarning, InputError, check_count, check_range
from lightning_gnn.training import GraphDataModule, GraphModule
from lightning_gnn.training.runs import console, folder

_ALL: tuple[Callable[[Trial], Finding], ...] = (
    reading.reading,
    messages.direction,
    invariance.determinism,
    invariance.permutation,
    invariance.neighbor_order,
    messages.self_loops,
    messages.normalization,
    messages.isolated_nodes,
    attention.attention,
    attention.attention_collapse,
    learning.gradients,
    learning.training_labels,
    splits.disjoint_splits,
    labels.giveaway_feature,
    homophily.homophily,
    edges.held_out_edges,
    future.future_edges,
    future.future_nodes,
    reading.future_features,
    negatives.false_negatives,
    negatives.candidates,
    sampling.id_mapping,
    sampling.sampled_vs_exact,
    sampling.fan_out,
    sampling.truncation,
)
CHECKS = {function.__name__: function for function in _ALL}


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
    """Look for the mistakes with which a GNN still trains, such as reversed edges or leaked labels.

    It trains a copy of the model for a few mini-batches on the CPU, and observes what the data,
    sampler, encoder and task do. Neither the model, the data nor torch's random state is changed.

    Args:
        model: A new or a trained model.
        data: The data, as for ``run``.
        out: A folder for ``check.json``. A run may use the same folder afterwards.
        seed: The random seed of the weights and the mini-batches.
        batches: How many steps are trained.
        memory: The GB of memory of the device that will train. By default this machine's.
        verbose: Print the findings.

    Returns:
        A ``Finding`` for each check. Their ``passed`` tells whether none failed.

    Example:
        >>> from lightning_gnn import GraphDataModule, GraphModule, check
        >>> findings = check(GraphModule("gcn"), GraphDataModule("digits"))  # doctest: +SKIP
        >>> findings["direction"].status  # doctest: +SKIP
        'pass'
    """
    if not isinstance(model, GraphModule) or not isinstance(data, GraphDataModule):
        raise InputError(
            f"check() got a {type(model).__name__} and a {type(data).__name__}. "
            "Pass GraphModule(encoder) and GraphDataModule(dataset)."
        )
    check_count("seed", seed, 0)
    check_count("batches", batches, most=MAX_DEPTH)
    if memory is not None:
        check_range("memory", memory)
    if out is not None:
        out = local_path(out)
        folder.check_writable(out)
    checked_model = model

    def set_up() -> Trial:
        nonlocal checked_model  # the copy has the defaults that this data gives
        trial = Trial(model, data, batches, memory and 1e9 * memory)
        checked_model = trial.model
        return trial

    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.default_generator.manual_seed(seed)
        results = _run_all(set_up, verbose)
    settings = {"model": checked_model.config(), "data": data.config(), "seed": seed}
    findings = Findings(results, settings | {"version": lightning_gnn.__version__})
    if out is not None:
        findings.write(Path(out, folder.CHECKED))
    if verbose:
        findings.show()
    return findings


def _run_all(set_up: Callable[[], Trial], verbose: bool) -> dict[str, Finding]:
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", GraphWarning)
            trial = set_up()
    except InputError as error:
        if error.check is None:  # a mistake in the options, which is no finding
            raise
        evidence, _, remedy = str(error).partition(". ")
        return _stopped_by(error.check, Finding("fail", f"{evidence}.", remedy))
    except Exception as error:
        return _stopped_by("set_up", _failure_from(error))
    if verbose:
        console.show_summary(trial.model, trial.data, "cpu")
        console.console().print()
    results = {"set_up": Finding("pass", "Data, sampler, encoder and task fit together.")}
    texts = dict.fromkeys(str(w.message) for w in caught if issubclass(w.category, GraphWarning))
    for decision in trial.prepared.source.decisions:  # the check reading reports these
        texts.pop(decision.warning, None)
    if texts:
        results["set_up"] = Finding("warn", "\n".join(texts), "As each warning says.")
    for name in CHECKS:
        finding = outcome(name, trial)
        same = [earlier for earlier in results if results[earlier] == finding]
        if finding.status == "fail" and same:
            finding = Finding("not-applicable", f"It meets the same error as {same[0]}.")
        results[name] = finding
    return results


def _stopped_by(name: str, failure: Finding) -> dict[str, Finding]:
    """The findings if the set-up itself fails the check ``name``, so that no other can run."""
    skipped = Finding("not-applicable", f"The run cannot be set up; see {name}.")
    return dict.fromkeys(["set_up", *CHECKS], skipped) | {name: failure}


def outcome(name: str, trial: Trial) -> Finding:
    """Runs one check. An exception becomes its failure, so that the other checks still run."""
    with warnings.catch_warnings(action="ignore", category=GraphWarning):
        try:
            return CHECKS[name](trial)
        except NotApplicable as reason:
            return Finding("not-applicable", str(reason))
        except Exception as error:
            return _failure_from(error)


def _failure_from(error: Exception) -> Finding:
    """Names the innermost frame of the user's code, or else the innermost of all."""
    frames = traceback.extract_tb(error.__traceback__)
    libraries = (lightning_gnn.__path__[0], str(Path(torch.__path__[0]).parent))
    user_frames = [frame for frame in frames if not frame.filename.startswith(libraries)]
    frame = (user_frames or frames)[-1]
    return Finding(
        "fail",
        f"{type(error).__name__} in {frame.name} ({Path(frame.filename).name}, line "
        f"{frame.lineno}): {error}",
        "Mend that error. A part must take any small graph with the data's attributes.",
    )
