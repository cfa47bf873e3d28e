"""GRAND's peak memory above idle in one training step, at T = 8 and T = 64. Linux only.

Each figure comes from a fresh process. Idle is the resident memory after a warm-up.
"""

import argparse
import ctypes
import subprocess
import sys
import time
from pathlib import Path

import torch
from harness import describe_machine, peak_megabytes
from torch_geometric.datasets import Planetoid

from lightning_gnn import Graph, ops
from lightning_gnn.encoders import GRAND

CASES = [
    ("l", "series", "direct"),
    ("l", "series", "checkpoint"),
    ("l", "dopri5", "adjoint"),
    ("nl", "exponential", "direct"),
    ("nl", "exponential", "checkpoint"),
    ("nl", "dopri5", "direct"),
    ("nl", "dopri5", "checkpoint"),
    ("nl", "dopri5", "adjoint"),
]

flags = argparse.ArgumentParser(description=__doc__)
flags.add_argument("--root", default="data", help="holds planetoid/")
flags.add_argument("--dataset", default="Cora")
flags.add_argument("--case", nargs=4, help=argparse.SUPPRESS)
args = flags.parse_args()


def measure(variant: str, solver: str, gradient: str, horizon: float) -> tuple[float, float]:
    libc = ctypes.CDLL(None)
    libc.mallopt(-3, 65536)  # M_MMAP_THRESHOLD: freed tensors leave the process, so are not counted
    graph = Graph.from_pyg(Planetoid(str(Path(args.root, "planetoid")), args.dataset))
    torch.manual_seed(0)
    model = GRAND(variant, horizon, hidden=128, solver=solver, gradient=gradient).build(graph.spec)
    model.diffuse(graph.as_batch(), 0.1).sum().backward()
    ops.release_memory()
    start = time.perf_counter()
    peak = peak_megabytes(lambda: model.diffuse(graph.as_batch()).square().mean().backward())
    return peak, time.perf_counter() - start


def in_a_process(*case: str) -> list[float]:
    command = [sys.executable, __file__, "--root", args.root, "--dataset", args.dataset]
    return list(map(float, subprocess.check_output([*command, "--case", *case]).split()))


if args.case:
    print(*measure(*args.case[:3], float(args.case[3])))
else:
    describe_machine()
    print(f"\n{args.dataset:<34}   T = 8    T = 64   ratio  seconds at T = 64")
    for case in CASES:
        (short, _), (long, seconds) = (in_a_process(*case, horizon) for horizon in ("8", "64"))
        row = f"{short:5.0f} MB  {long:5.0f} MB  {long / short:5.2f}x  {seconds:.2f}"
        print(f"{', '.join(case):<34}{row}", flush=True)
