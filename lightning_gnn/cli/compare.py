"""The subcommand ``compare``, which reads each config as ``fit`` would."""

import argparse
from pathlib import Path

from lightning_gnn.cli.app import GraphCLI
from lightning_gnn.cli.names import short_names
from lightning_gnn.cli.usage import COMMANDS
from lightning_gnn.errors import InputError
from lightning_gnn.experiments.comparison import Entrant, run_comparison
from lightning_gnn.training import GraphDataModule, GraphModule


def compare(arguments: list[str]) -> None:
    """Run ``lightning-gnn compare``."""
    flags = argparse.ArgumentParser(
        "lightning-gnn compare",
        description=COMMANDS["compare"],
        epilog="Options of fit, such as --data.dataset, may follow the files, and apply to all.",
        allow_abbrev=False,
    )
    flags.add_argument("configs", nargs="+", metavar="CONFIG", help="A YAML file as for fit.")
    flags.add_argument("--seeds", type=int, default=5, help="The runs of each config.")
    flags.add_argument("--splits", action="store_true", help="Give each seed another split too.")
    flags.add_argument("--metric", help="By default the one that chooses the best epoch.")
    flags.add_argument("--out", help="A new folder, or that of a comparison to go on with.")
    options, shared = flags.parse_known_args(arguments)
    for flag in ("--seed_everything", "--ckpt_path"):
        if any(argument.partition("=")[0] == flag for argument in shared):
            raise InputError(f"compare starts new runs with the seeds from 0. Leave {flag} out.")

    paths = [Path(config) for config in options.configs]
    names = [path.resolve().parent.name if path.stem == "config" else path.stem for path in paths]
    if len(set(names)) < len(names):
        raise InputError(f"The configs name the models, and {names} repeat. Rename one file.")
    entrants = {}
    for name, path in zip(names, paths, strict=True):
        entrants[name] = _entrant(GraphCLI("fit", ["--config", str(path), *shared]))
    run_comparison(entrants, options.seeds, options.out, options.splits, options.metric, True)


def _entrant(cli: GraphCLI) -> Entrant:
    call = cli.invocation()

    def make(seed: int) -> tuple[GraphModule, GraphDataModule]:
        with short_names():
            cli.instantiate_classes()
        return cli.invocation().model, call.data

    given = {name: call.trainer_arguments[name] for name in call.settings["trainer"]}
    return Entrant(make, given | {"patience": call.settings["patience"]})
