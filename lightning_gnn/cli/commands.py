"""What each subcommand does, once its options are parsed."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import lightning as L
import torch
from lightning.pytorch.utilities import rank_zero_only

from lightning_gnn.cli import stored
from lightning_gnn.diagnostics.reporting import Reporter
from lightning_gnn.errors import InputError
from lightning_gnn.training import GraphDataModule, GraphModule
from lightning_gnn.training.checkpoint import checkpoints, provenance
from lightning_gnn.training.inference import memory
from lightning_gnn.training.inference.predictions import PredictionWriter
from lightning_gnn.training.runs import fitting, folder, results
from lightning_gnn.training.runs.interruption import Stoppable, supervising

if TYPE_CHECKING:
    from lightning_gnn.cli.app import GraphCLI


def fit(cli: "GraphCLI") -> None:
    model, data = _parts(cli)
    run = fitting.Run(cli.config["out"], cli.config["patience"], cli.config["ckpt_path"])
    run.fit(
        fitting.make_trainer(run.trainer_arguments(_arguments(cli))), model, data, cli.run_config()
    )


def check(cli: "GraphCLI") -> None:
    from lightning_gnn import checks  # which imports more of SciPy than the other commands need

    (model, data), options = _parts(cli), cli.config
    # The checks run on the CPU, and the accelerator only says how much memory a run would have.
    on_gpu = options["trainer.accelerator"] in ("auto", "gpu", "cuda") and torch.cuda.is_available()
    size = options["memory"]
    if size is None and on_gpu:
        size = memory.total(torch.device("cuda")) / 1e9
    if unused := cli.run_config()["trainer"].keys() - {"accelerator"}:
        flags = ", ".join(f"--trainer.{name}" for name in sorted(unused))
        print(f"The checks take a few steps in one process, and so do not use {flags}.")
    seed, batches = options["seed_everything"], options["batches"]
    if not checks.check(
        model, data, options["out"], seed=seed, batches=batches, memory=size
    ).passed:
        raise SystemExit(1)


def validate(cli: "GraphCLI") -> None:
    _score(cli, "val")


def test(cli: "GraphCLI") -> None:
    _score(cli, "test")


def predict(cli: "GraphCLI") -> None:
    writer = PredictionWriter(cli.config["output"], cli.config["embeddings"])
    if rank_zero_only.rank == 0:  # type: ignore[attr-defined]
        folder.check_writable(writer.path.parent)
    model, data = _parts(cli)
    data.ask(pairs=(pairs := cli.config["pairs"]), top_k=cli.config["top_k"])
    read = [data.config(), model.task.config(), pairs and str(Path(pairs).expanduser().resolve())]
    if json.dumps(str(writer.path.resolve())) in json.dumps(read):
        raise InputError(f"--output {writer.path} is one of the data's files. Choose another name.")
    trainer = _trainer(cli, writer)
    if trainer.limit_predict_batches == 0:
        raise InputError("Nothing would be predicted. Leave --trainer.limit_predict_batches out.")
    with supervising(trainer):
        trainer.predict(model, datamodule=data, return_predictions=False)


def _score(cli: "GraphCLI", stage: str) -> None:
    model, data = _parts(cli)
    trainer, out = _trainer(cli, reporter := Reporter()), None
    if cli.config["out"] is not None and rank_zero_only.rank == 0:  # type: ignore[attr-defined]
        out = reporter.folder = folder.claim(cli.config["out"], stage, Path())
    source = {"ckpt_path": str(Path(cli.config["ckpt_path"]).resolve())}
    with folder.held(out):
        results.evaluate(trainer, model, data, [stage], out, source)
    if out is not None:
        described = {"model": model.config(), "data": data.config()}
        folder.write_config(out, cli.run_config() | source | described)


def _parts(cli: "GraphCLI") -> tuple[GraphModule, GraphDataModule]:
    model: GraphModule = cli.config_init["model"]
    data: GraphDataModule = cli.config_init["data"]
    if cli.checkpoint is not None:
        stored.check_data_is_named(data, cli.checkpoint, cli.arguments)
        if cli.command != "fit":
            then = cli.checkpoint[checkpoints.KEY]["model"]
            provenance.check_options(then, model.config(), resuming=False)
            model.restore(cli.checkpoint)
    return model, data


def _trainer(cli: "GraphCLI", *callbacks: L.Callback) -> L.Trainer:
    return fitting.make_trainer(fitting.with_progress(_arguments(cli, Stoppable(), *callbacks)))


def _arguments(cli: "GraphCLI", *callbacks: L.Callback) -> dict[str, Any]:
    arguments = cli.trainer_arguments()
    checks = [] if cli.checkpoint is None else [stored.SameData(cli.checkpoint, cli.arguments)]
    return arguments | {"callbacks": [*fitting.listed(arguments["callbacks"]), *checks, *callbacks]}
