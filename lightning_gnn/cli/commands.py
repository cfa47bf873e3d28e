"""What each subcommand does, once its options are parsed."""

import inspect
import json
from pathlib import Path

import lightning as L
import torch
from lightning.pytorch.utilities import rank_zero_only

from lightning_gnn._support.files import local_path
from lightning_gnn.cli.invocation import Invocation
from lightning_gnn.diagnostics.reporting import Reporter
from lightning_gnn.errors import InputError
from lightning_gnn.training import GraphModule, PredictionWriter
from lightning_gnn.training.inference import memory
from lightning_gnn.training.runs import fitting, folder, results
from lightning_gnn.training.runs.interruption import Stoppable, supervising


def fit(call: Invocation) -> None:
    fitting.fit_and_test(
        call.model,
        call.data,
        call.trainer_arguments,
        call.settings,
        call.options["out"],
        call.options["ckpt_path"],
        call.checkpoint,
    )


def auto(call: Invocation) -> None:
    from lightning_gnn.experiments import automatic, portfolio

    options, model = call.options, call.model
    if type(model) is not GraphModule:
        raise InputError("auto makes its own models. Leave --model out, or use fit.")
    free = {"task", "monitor", "monitor_mode", "diagnostics", "baselines"}
    plain = inspect.signature(type(model)).parameters
    given = [
        f"--model.{k}" for k in plain if k not in free and options[f"model.{k}"] != plain[k].default
    ]
    given += [f"--{name}" for name in ("ckpt_path", "patience") if options[name] is not None]
    if given:
        raise InputError(
            f"auto chooses the model and trains it anew. Leave {given[0]} out, or use fit."
        )
    automatic.run_auto(
        call.data,
        model.task,
        options["time_limit"],
        options["out"],
        options["seed_everything"],
        {name: options[f"model.{name}"] for name in free - {"task"}},
        {name: call.trainer_arguments[name] for name in call.settings["trainer"]},
        portfolio.Portfolio.load(),
        call.start,
    )


def check(call: Invocation) -> None:
    from lightning_gnn import checks  # which imports more of SciPy than the other commands need

    options = call.options
    # The checks run on the CPU, and the accelerator only says how much memory a run would have.
    on_gpu = options["trainer.accelerator"] in ("auto", "gpu", "cuda") and torch.cuda.is_available()
    gigabytes = options["memory"]
    if gigabytes is None and on_gpu:
        gigabytes = memory.total(torch.device("cuda")) / 1e9
    if unused := call.settings["trainer"].keys() - {"accelerator"}:
        flags = ", ".join(f"--trainer.{name}" for name in sorted(unused))
        print(f"The checks take a few steps in one process, and so do not use {flags}.")
    findings = checks.check(
        call.model,
        call.data,
        options["out"],
        seed=options["seed_everything"],
        batches=options["batches"],
        memory=gigabytes,
    )
    if not findings.passed:
        raise SystemExit(1)


def validate(call: Invocation) -> None:
    _score(call, "val")


def test(call: Invocation) -> None:
    _score(call, "test")


def predict(call: Invocation) -> None:
    writer = PredictionWriter(
        call.options["output"], call.options["embeddings"], call.options["logits"]
    )
    if rank_zero_only.rank == 0:  # type: ignore[attr-defined]
        folder.check_writable(writer.path.parent)
    pairs = call.options["pairs"]
    call.data.ask(pairs=pairs, top_k=call.options["top_k"], time=call.options["time"])
    inputs = [call.data.config(), call.model.task.config()]
    pairs_file = pairs and str(local_path(pairs).resolve())
    if json.dumps(str(writer.path.resolve())) in json.dumps([inputs, pairs_file]):
        raise InputError(f"--output {writer.path} is one of the data's files. Choose another name.")
    trainer = _trainer(call, writer)
    if trainer.limit_predict_batches == 0:
        raise InputError("Nothing would be predicted. Leave --trainer.limit_predict_batches out.")
    with supervising(trainer):
        trainer.predict(call.model, datamodule=call.data, return_predictions=False)


def _score(call: Invocation, stage: str) -> None:
    reporter = Reporter()
    trainer = _trainer(call, reporter)
    if call.options["out"] is not None and rank_zero_only.rank == 0:  # type: ignore[attr-defined]
        reporter.folder = folder.claim(call.options["out"], stage, Path())
    out = reporter.folder
    weights = {"ckpt_path": str(Path(call.options["ckpt_path"]).resolve())}
    with folder.held(out):
        results.evaluate(trainer, call.model, call.data, [stage], out, weights)
    if out is not None:
        parts = {"model": call.model._settings(), "data": call.data.config()}
        folder.write_config(out, call.settings | weights | parts)


def _trainer(call: Invocation, callback: L.Callback) -> L.Trainer:
    callbacks = [*call.trainer_arguments["callbacks"], Stoppable(), callback]
    arguments = call.trainer_arguments | {"callbacks": callbacks}
    return fitting.make_trainer(fitting.with_progress_bar(arguments))
