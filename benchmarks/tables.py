"""Loading a CSV of edges with text ids, beside pyarrow's bare read and dictionary encoding."""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from harness import describe_machine, race, report
from pyarrow import csv

from lightning_gnn.datasets import TablesDataset

flags = argparse.ArgumentParser(description=__doc__)
flags.add_argument("--nodes", type=int, default=1_000_000, help="with 10 edges each")
flags.add_argument("--rounds", type=int, default=3)
args = flags.parse_args()
describe_machine()


def bare(path: Path) -> None:
    table = csv.read_csv(path)
    pc.dictionary_encode(pa.chunked_array([*table["source"].chunks, *table["target"].chunks]))


with tempfile.TemporaryDirectory() as folder:
    for nodes in (args.nodes // 10, args.nodes):
        random, path = np.random.default_rng(0), Path(folder, "edges.csv")
        ids = pa.array([f"user_{number:x}" for number in random.integers(2**40, size=nodes)])
        ends = {
            end: ids.take(random.integers(nodes, size=10 * nodes)) for end in ("source", "target")
        }
        csv.write_csv(pa.table(ends), path, csv.WriteOptions(quoting_style="none"))
        contenders = {
            "pyarrow: read and encode": partial(bare, path),
            "ours: the undirected graph": TablesDataset(path, verbose=False).load,
            "ours: the directed graph": TablesDataset(path, directed=True, verbose=False).load,
        }
        seconds = race(contenders, args.rounds)
        peer = next(iter(seconds.values()))
        notes = {
            name: f"{value / peer:.2f}x its time, {1e8 * value / nodes:.0f} ns an edge"
            for name, value in seconds.items()
        }
        report(f"{10 * nodes:,} edges among {nodes:,} ids", seconds, notes)
