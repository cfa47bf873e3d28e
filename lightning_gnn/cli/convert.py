"""The subcommand ``convert``."""

import warnings
from pathlib import Path
from typing import Literal

from lightning_gnn.cli.names import short_names
from lightning_gnn.cli.parser import Parser, instantiated
from lightning_gnn.cli.usage import COMMANDS
from lightning_gnn.datasets import Dataset, StoreDataset
from lightning_gnn.errors import InputError
from lightning_gnn.training.runs import console


def convert(arguments: list[str]) -> None:
    """Write a dataset as a store."""
    parser = Parser(
        prog="lightning-gnn convert", description=COMMANDS["convert"], allow_abbrev=False
    )
    parser.add_argument("--config", action="config", help="Options as YAML.")
    parser.add_argument("--data.dataset", type=Dataset | None, help="What to convert, as for fit.")
    parser.add_argument(
        "--data.add_reverse_edges",
        type=bool,
        default=False,
        help="Add the reverse of each edge that lacks it. On a store, fit would do that in memory.",
    )
    parser.add_argument("--out", type=str | None, help="A new or empty folder for the store.")
    parser.add_argument(
        "--dtype",
        type=Literal["float16", "float32"] | None,
        help="The precision of the node features. By default their own.",
    )
    parser.add_argument("--overwrite", type=bool, default=False, help="Replace any store in --out.")
    parser.add_argument(
        "--out_of_core",
        type=bool | None,
        help="Sort the edges of tables or a database on disk. By default from 200 MB of files.",
    )
    parser.add_argument(
        "--parts",
        type=int | None,
        help="Divide the edges and features among so many folders, for as many machines.",
    )
    with console.tidy_libraries():
        warnings.showwarning = console.show_warning
        with short_names():
            config = instantiated(parser, parser.parse_args(arguments))
        if config["data.dataset"] is None or config["out"] is None:
            raise InputError(
                "convert needs --data.dataset NAME, with its options, and --out FOLDER."
            )
        store = StoreDataset.write(
            config["data.dataset"],
            config["out"],
            config["dtype"],
            config["overwrite"],
            config["data.add_reverse_edges"],
            config["out_of_core"],
            config["parts"],
        )
    graph = store.load()
    size = sum(file.stat().st_size for file in Path(store.path).rglob("*.*"))
    in_parts = "" if config["parts"] is None else f" in {config['parts']:,} part(s)"
    console.console().print(
        f"Wrote {graph.num_nodes:,} nodes, {graph.num_edges:,} edges and "
        f"{graph.spec.num_features:,} features to {config['out']} "
        f"({size / 1e6:,.1f} MB{in_parts}). Use it with: --data.dataset store "
        f"--data.dataset.path {config['out']}",
        soft_wrap=True,
    )
