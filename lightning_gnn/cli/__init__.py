"""The ``lightning-gnn`` command. Torch is imported only by the subcommands that need it."""

import gc
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import lightning_gnn
from lightning_gnn.errors import InputError, printable, suggest

__all__ = ["main"]

COMMANDS = {
    "fit": "Train, test the best epoch, and write a run folder.",
    "check": "Look for leaks and wrong messages in a few batches. It takes the options of fit.",
    "validate": "Score a checkpoint on the validation split.",
    "test": "Score a checkpoint on the test split.",
    "predict": "Write a checkpoint's predictions to a CSV or Parquet file.",
    "convert": "Write a dataset as a store of memory-mapped arrays.",
    "plugins": "List the installed datasets, samplers, tasks, encoders and other plugins.",
}

USAGE = """\
usage: lightning-gnn COMMAND [options]

Train graph neural networks with PyTorch Lightning.

commands:
{commands}

examples:
  lightning-gnn fit
  lightning-gnn fit --data.dataset pyg --data.dataset.name Planetoid/Cora --model.encoder gcn
  lightning-gnn check --model.encoder gat --data.sampler neighbor
  lightning-gnn predict --ckpt_path runs/gcn-1/best.ckpt --output predictions.csv

help:
  lightning-gnn fit --help                        all options of a command
  lightning-gnn fit --model.encoder.help grand    the options of a plugin
  lightning-gnn fit --print_config                the settings as YAML, for --config
"""


def main(args: Sequence[str] | None = None) -> None:
    """Run the command. A user's mistake ends in a short message and exit status 2."""
    arguments = list(sys.argv[1:] if args is None else args)
    try:
        _dispatch(arguments)
    except InputError as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        raise SystemExit(2) from None


@contextmanager
def _importing() -> Iterator[None]:
    """The libraries make a million lasting objects, which the collector would visit many times."""
    warnings.filterwarnings("ignore", message=r".*torch\.jit\.script.*")  # from PyG's import
    if "torch" in sys.modules or not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _dispatch(arguments: list[str]) -> None:
    command = arguments[0] if arguments else "--help"
    if command in ("-h", "--help"):
        lines = (f"  {name:<10}{text}" for name, text in COMMANDS.items())
        print(USAGE.format(commands="\n".join(lines)), end="")
    elif command == "--version":
        print(lightning_gnn.__version__)
    elif command == "plugins":
        from lightning_gnn.cli.plugins import list_plugins

        list_plugins(arguments[1:])
    elif command == "convert":
        with _importing():
            from lightning_gnn.cli.convert import convert

        convert(arguments[1:])
    elif command in COMMANDS:
        with _importing():
            from lightning_gnn.cli.app import launch

        launch(command, arguments[1:])
    else:
        raise InputError(
            f"{command!r} is no command.{suggest(command, COMMANDS)} "
            f"Start with one of {', '.join(COMMANDS)}."
        )
