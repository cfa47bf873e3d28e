"""The ``lightning-gnn`` command. Torch is imported only by the subcommands that need it."""

import atexit
import gc
import sys
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import lightning_gnn
from lightning_gnn.cli.usage import COMMANDS, USAGE
from lightning_gnn.errors import InputError, printable, suggest

__all__ = ["main"]


def main(args: Sequence[str] | None = None) -> None:
    """Run ``lightning-gnn``. A user's mistake ends in a short message and exit status 2.

    Args:
        args: The words after the command's name. By default those of ``sys.argv``.
    """
    arguments = list(sys.argv[1:] if args is None else args)
    try:
        _dispatch(arguments)
    except InputError as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        raise SystemExit(2) from None


@contextmanager
def _importing() -> Iterator[None]:
    """Pause the garbage collector, which would visit the libraries' million objects many times."""
    warnings.filterwarnings("ignore", message=r".*torch\.jit\.script.*")  # from PyG's import
    if "torch" in sys.modules or not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        atexit.register(gc.unfreeze)  # else Triton reports its frozen objects as leaks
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
    elif command == "compare":
        with _importing():
            from lightning_gnn.cli.app import as_a_command
            from lightning_gnn.cli.compare import compare

        with as_a_command():
            compare(arguments[1:])
    elif command in COMMANDS:
        start = time.monotonic()
        with _importing():
            from lightning_gnn.cli.app import launch

        launch(command, arguments[1:], start)
    else:
        raise InputError(
            f"{command!r} is no command.{suggest(command, COMMANDS)} "
            f"Start with one of {', '.join(COMMANDS)}."
        )
