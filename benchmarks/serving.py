"""Time a ``Predictor``'s answers beside PyG's ``k_hop_subgraph``, and load its server.

The peer is PyG's GraphSAGE of the same size. It is given tensors and indices, and returns a
tensor; ours is given records with the user's ids and columns, and returns a table.

Run it from a checkout: python benchmarks/serving.py
"""

import argparse
import http.client
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet
import torch
from torch_geometric.nn import GraphSAGE
from torch_geometric.utils import k_hop_subgraph

from lightning_gnn import GraphDataModule, GraphModule, Predictor, run
from lightning_gnn.datasets import TablesDataset

COLUMNS, WIDTH, DEGREE, NEW_EDGES = 16, 64, 10, 10
QUIET: Any = {"enable_progress_bar": False, "accelerator": "cpu", "max_epochs": 1, "seed": 0}


def milliseconds(question: Callable[[int], Any], repeats: int) -> float:
    """The median over as many different questions, after a few that warm up."""
    times = []
    for index in range(repeats + 3):
        start = time.perf_counter()
        question(index)
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times[3:])


def report(name: str, ours: float, peer: float) -> None:
    print(f"{name}: {ours:.2f} ms, PyG {peer:.1f} ms, {peer / ours:.1f}x", flush=True)


def trained(folder: Path, task: str, edges: pa.Table, nodes: pa.Table, **options: Any) -> Predictor:
    folder.mkdir()
    files = [str(folder / f"{name}.parquet") for name in ("edges", "nodes")]
    for table, file in zip((edges, nodes), files, strict=True):
        pyarrow.parquet.write_table(table, file)
    data = GraphDataModule(TablesDataset(*files, verbose=False, **options), sampler="neighbor")
    model = GraphModule("sage", task, baselines=False, diagnostics=False)
    return run(model, data, folder / "run", limit_train_batches=2, **QUIET).predictor


def random_graph(num_edges: int) -> tuple[pa.Table, pa.Table, torch.Tensor, torch.Tensor]:
    """Tables with that many directed edges once the reverses are added, and the same as tensors."""
    random, count = np.random.default_rng(0), num_edges // DEGREE
    ends = random.integers(count, size=(2, num_edges // 2))
    x = random.normal(size=(count, COLUMNS)).astype(np.float32)
    nodes = pa.table({"id": np.arange(count), **{f"f{i}": x[:, i] for i in range(COLUMNS)}})
    edge_index = torch.from_numpy(np.concatenate([ends, ends[::-1]], 1))
    return pa.table({"source": ends[0], "target": ends[1]}), nodes, edge_index, torch.from_numpy(x)


def new_rows(index: int) -> dict[str, Any]:
    return {
        "nodes": [{"id": -1, **{f"f{i}": 0.1 * i + 0.01 * index for i in range(COLUMNS)}}],
        "edges": [{"source": -1, "target": NEW_EDGES * index + i} for i in range(NEW_EDGES)],
    }


@torch.no_grad()
def time_nodes(folder: Path, num_edges: int, repeats: int) -> None:
    edges, nodes, edge_index, x = random_graph(num_edges)
    with torch.enable_grad():
        predictor = trained(
            folder, "node", edges, nodes.append_column("label", [x[:, 0].numpy() > 0])
        )
    network = GraphSAGE(COLUMNS, WIDTH, 2).eval()
    with_room = torch.cat([x, x[:1]])  # so that a new node copies no features

    def peer(node: int, edge_index: torch.Tensor) -> torch.Tensor:
        subset, local, seed, _ = k_hop_subgraph(node, 2, edge_index, True, len(with_room))
        return network(with_room[subset], local)[seed]

    def peer_with_new_node(index: int) -> torch.Tensor:
        new = torch.stack(
            [torch.full((NEW_EDGES,), len(x)), NEW_EDGES * index + torch.arange(NEW_EDGES)]
        )
        return peer(len(x), torch.cat([edge_index, new, new.flip(0)], 1))

    start = time.perf_counter()
    predictor.predict([0])
    print(f"{num_edges:,} edges: the first answer takes {time.perf_counter() - start:.2f} s")
    ours = milliseconds(lambda i: predictor.predict([i]), repeats)
    report("  a known node", ours, milliseconds(lambda i: peer(i, edge_index), repeats // 10))
    ours = milliseconds(lambda i: predictor.predict([-1], **new_rows(i)), repeats)
    report("  a new node", ours, milliseconds(peer_with_new_node, repeats // 10))


@torch.no_grad()
def time_top_k(folder: Path, num_edges: int, repeats: int) -> None:
    edges, nodes, edge_index, x = random_graph(num_edges)
    with torch.enable_grad():
        predictor = trained(folder, "link", edges, nodes)
    network = GraphSAGE(COLUMNS, WIDTH, 2).eval()
    items = network(x, edge_index)  # the peer keeps the candidates' embeddings too

    def peer(node: int) -> torch.Tensor:
        subset, local, seed, _ = k_hop_subgraph(node, 2, edge_index, True, len(x))
        scores = items @ network(x[subset], local)[seed[0]]
        scores[subset[local[0, local[1] == seed]]] = -torch.inf
        return scores.topk(10).indices

    ours = milliseconds(lambda i: predictor.recommend([i]), repeats)
    report(f"  the top 10 of {len(x):,}", ours, milliseconds(peer, repeats // 10))


def load_the_server(checkpoint: Path, seconds: float, num_nodes: int) -> None:
    """One client on the same machine asks for a node as soon as it has the last answer."""
    command = [sys.executable, "-m", "lightning_gnn", "serve", "--ckpt_path", str(checkpoint)]
    with subprocess.Popen([*command, "--port", "0"], stdout=subprocess.PIPE, text=True) as server:
        try:
            line = next(line for line in server.stdout or () if "Serving" in line)
            connection = http.client.HTTPConnection(
                "127.0.0.1", int(re.findall(r":(\d+)", line)[0])
            )
            statuses, memory, start = [], [], time.perf_counter()
            while time.perf_counter() - start < seconds:
                body = json.dumps({"ids": [len(statuses) * 7919 % num_nodes]})
                connection.request("POST", "/predict", body, {"content-type": "application/json"})
                response = connection.getresponse()
                response.read()
                statuses.append(response.status)
                if len(statuses) % 100 == 1:
                    memory.append(psutil.Process(server.pid).memory_info().rss / 1e6)
        finally:
            server.terminate()
    print(
        f"  the server: {len(statuses) / seconds:.0f} requests a second for {seconds:g} s, "
        f"{sum(status != 200 for status in statuses)} errors, {memory[len(memory) // 10]:.0f} MB "
        f"after a tenth of them and {memory[-1]:.0f} MB at the end"
    )


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--edges", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=300)
    parser.add_argument("--seconds", type=float, default=60, help="Of load on the server.")
    options = parser.parse_args(arguments)
    warnings.simplefilter("ignore")  # the labels and links are random
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        time_nodes(folder / "nodes", options.edges, options.repeats)
        time_top_k(folder / "links", options.edges, options.repeats)
        if options.seconds:
            load_the_server(
                folder / "nodes/run/best.ckpt", options.seconds, options.edges // DEGREE
            )
        time_nodes(folder / "larger", 10 * options.edges, options.repeats)


if __name__ == "__main__":
    main()
