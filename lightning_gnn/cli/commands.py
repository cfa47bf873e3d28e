"""What each subcommand does, once its options are parsed."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import lightning as L
from lightning.pytorch.utilities import rank_zero_only

from lightning_gnn.cli import stored
from lightning_gnn.errors import InputError
from lightning_gnn.training import (
    GraphDataModule,
    GraphModule,
    checkpoints,
    console,
    folder,
    provenance,
    results,
    runs,
)

if TYPE_CHECKING:
    from lightning_gnn.cli.app import GraphCLI


def fit(cli: "GraphCLI") -> None:
    model, data = _parts(cli)
    run = runs.Run(cli.config["out"], cli.config["patience"], cli.config["ckpt_path"])
    run.fit(
        runs.make_trainer(run.trainer_arguments(cli.trainer_arguments())),
        model,
        data,
        cli.run_config(),
    )


def validate(cli: "GraphCLI") -> None:
    _score(cli, "val")


def test(cli: "GraphCLI") -> None:
    _score(cli, "test")


def predict(cli: "GraphCLI") -> None:
    path = Path(cli.config["output"]).expanduser()
    if path.suffix.lower() != ".csv" or path.is_dir():
        raise InputError(f"--output {path} is not the name of a CSV file. End it in .csv.")
    folder.check_writable(path.parent)
    model, data = _parts(cli)
    trainer = _trainer(cli)
    batches: Any = trainer.predict(model, datamodule=data, return_predictions=True)
    if not batches:
        raise InputError("Nothing was predicted. Leave --trainer.limit_predict_batches out.")
    if trainer.is_global_zero:
        count = folder.write_predictions(path, batches)
        console.console().print(f"Wrote {count:,} predictions to {path}", soft_wrap=True)


def _score(cli: "GraphCLI", stage: str) -> None:
    model, data = _parts(cli)
    trainer, out = _trainer(cli), None
    if cli.config["out"] is not None and rank_zero_only.rank == 0:  # type: ignore[attr-defined]
        out = folder.claim(cli.config["out"], stage, Path())
    source = {"ckpt_path": str(Path(cli.config["ckpt_path"]).resolve())}
    with folder.released_on_failure(out):
        results.evaluate(trainer, model, data, [stage], out, source)
    if out is not None:
        described = {"model": model.config(), "data": data.config()}
        folder.write_config(out, cli.run_config() | source | described)


def _parts(cli: "GraphCLI") -> tuple[GraphModule, GraphDataModule]:
    model: GraphModule = cli.config_init["model"]
    data: GraphDataModule = cli.config_init["data"]
    if cli.checkpoint is not None:
        stored.check_data(data, cli.checkpoint, cli.arguments)
        if cli.command != "fit":
            then = cli.checkpoint[checkpoints.KEY]["model"]
            provenance.check_options(then, model.config(), resuming=False)
            model.restore(cli.checkpoint)
    return model, data


def _trainer(cli: "GraphCLI") -> L.Trainer:
    return runs.make_trainer(runs.with_progress(cli.trainer_arguments()))
