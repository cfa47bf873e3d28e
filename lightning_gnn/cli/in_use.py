"""The subcommands that load a ``Predictor``: explain, export and serve."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from lightning_gnn.cli.invocation import Invocation
from lightning_gnn.errors import InputError, printable

if TYPE_CHECKING:
    from lightning_gnn.serving import Predictor


def add_arguments(command: str, add: Callable[..., Any]) -> None:
    """Add a command's own options to its parser."""
    if command != "export":
        add("--device", default="cpu", help="Where the model computes, such as cuda.")
    if command == "explain":
        add("--id", help="The node or graph, the row of an edge, or the source of a link.")
        add("--target", help="For links: the other end. By default the best new one.")
        add("--relation", help="For links of several relations: the one that is meant.")
        add("--type", help="The node type of the id, if several types share it.")
        add("--time", help="For a model with cut-offs: the time of the prediction.")
        add("--of", help="The class, label or target. By default the most likely one.")
        add("--output", default="explanation.html", help="The page.")
    elif command == "export":
        add("--output", default="model.pt2", help="A .pt2 or .onnx file.")
    else:
        add("--host", default="127.0.0.1", help="Any other than loopback needs an API key.")
        add("--port", type=int, default=8000, help="0 takes a free one.")
        add("--api_key", help="Better set LIGHTNING_GNN_API_KEY, which other users cannot list.")


def explain(call: Invocation) -> None:
    from lightning_gnn.serving.explanation import checked_page

    options, page = call.options, checked_page(call.options["output"])
    item = tuple(
        options[name] for name in ("id", "target", "relation") if options[name] is not None
    )
    if options["id"] is None or (options["relation"] is not None and options["target"] is None):
        raise InputError("explain needs --id, and beside --relation also --target.")
    explanation = _predictor(call, options["device"]).explain(
        item if len(item) > 1 else item[0],
        **{name: options[name] for name in ("type", "time", "of")},
    )
    print(explanation)
    print(printable(f"Written to {explanation.save(page)}"))


def export(call: Invocation) -> None:
    from lightning_gnn.serving.exporting import checked_path

    file = checked_path(call.options["output"])
    _predictor(call, "cpu").export(file)
    print(
        printable(f"Wrote {file}, which gives the model's outputs. {file}.json lists its inputs.")
    )


def serve(call: Invocation) -> None:
    from lightning_gnn.serving import listening

    options = call.options
    api_key = options["api_key"] or os.environ.get(listening.KEY_VARIABLE) or None
    with listening.bound(options["host"], options["port"], api_key) as listener:
        predictor = _predictor(call, options["device"])
        predictor._warm_up()
        from lightning_gnn.serving import server  # whose libraries bound has looked for

        server.serve(predictor, listener, api_key)


COMMANDS = {"explain": explain, "export": export, "serve": serve}


def _predictor(call: Invocation, device: str) -> "Predictor":
    from lightning_gnn.serving import Predictor

    if flags := sorted(call.settings["trainer"]):
        raise InputError(f"This command has no Trainer. Leave --trainer.{flags[0]} out.")
    return Predictor(call.model, call.data, device)
