"""Every workload beside PyG, in one table.

The sides of a workload are checked to compute the same, and then take turns in one process. Peak
memory, above the inputs, comes from a fresh process for each side.
"""

import argparse
import logging
import multiprocessing
import statistics
import subprocess
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import torch
from harness import describe_machine, peak_megabytes, timings
from workloads import grand, kernels, layers, sampled, whole_fit, wrapped
from workloads.base import OURS, Unavailable

from lightning_gnn import ops

WORKLOADS = {
    "sampling": sampled.sampling,
    "sage": sampled.sage,
    "sage-bf16": partial(sampled.sage, precision="bf16-mixed"),
    "wrapped": wrapped.wrapped,
    "gat": layers.gat,
    "gat-cornell5": layers.gat_cornell5,
    "gcn": layers.gcn,
    "rgcn": layers.rgcn,
    **{
        f"grand-{variant}-{name.lower()}": partial(grand.grand, dataset=name, variant=variant)
        for variant in ("l", "nl")
        for name in ("Cora", "PubMed")
    },
    "cora-fit": whole_fit.cora_fit,
    "overhead": sampled.overhead,
}
FRESH = multiprocessing.get_context("forkserver")
FRESH.set_forkserver_preload(["torch", "torch_geometric", "lightning"])
SCRIPTS = ("samplers", "temporal", "negatives", "graphs", "tables", "grand_solvers", "grand_memory")


def parse() -> argparse.Namespace:
    flags = argparse.ArgumentParser(description=__doc__)
    names = [*WORKLOADS, "kernels"]
    flags.add_argument(
        "--only", nargs="+", choices=names, default=names, metavar="NAME", help=", ".join(names)
    )
    flags.add_argument("--root", default="data", help="holds planetoid/, entities/ and linkx/")
    flags.add_argument("--download", action="store_true", help="let PyG fetch missing data sets")
    flags.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    flags.add_argument("--scale", type=float, default=1, help="shrink the work, to try it briefly")
    flags.add_argument("--rounds", type=int, help="by default each workload's own")
    flags.add_argument("--no-memory", dest="memory", action="store_false")
    flags.add_argument("--no-compile", dest="compile", action="store_false", help="of the peer")
    flags.add_argument("--all", action="store_true", help=f"then also run {', '.join(SCRIPTS)}")
    flags.set_defaults(memory_of=None)
    return flags.parse_args()


def quiet() -> None:
    warnings.simplefilter("ignore")
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    torch.manual_seed(0)


def memory(name: str, side: str, flags: argparse.Namespace) -> float:
    """After one call, which loads kernels and fills caches. Buffers that we keep are given back."""
    quiet()
    flags.memory_of = side
    (call := WORKLOADS[name](flags).sides[side])()
    ops.release_memory()
    return peak_megabytes(call, flags.device)


def measure(name: str, flags: argparse.Namespace) -> str:
    """Print a workload's rows, and return its line of the summary."""
    quiet()
    work = WORKLOADS[name](flags)
    print(f"\n{work.title} ({work.agree()})", flush=True)
    times = timings(work.sides, flags.rounds or work.rounds, turn=0.25 * flags.scale)
    medians = {side: statistics.median(own) for side, own in times.items()}
    ours = next(side for side in reversed(medians) if side == OURS or OURS not in medians)
    best = min((s for s in medians if not s.startswith(OURS)), key=medians.get, default=work.peer)
    peer, notes, work = work.peer or best, work.notes, None
    ops.release_memory()
    for side, own in times.items():
        peak = ""
        if flags.memory:
            with ProcessPoolExecutor(1, FRESH) as pool:
                peak = f"{pool.submit(memory, name, side, flags).result():>8,.0f} MB"
        spread = f"({1000 * min(own):,.1f} to {1000 * max(own):,.1f})"
        print(
            f"  {side:<44}{1000 * medians[side]:>9,.1f} ms {spread:<22}"
            f"{medians[side] / medians[ours]:>6.2f}x{peak}  {notes.get(side, '')}",
            flush=True,
        )
    ratios = (f"{medians[side] / medians[ours]:>7.2f}x  {side:<38}" for side in (peer, best))
    return f"  {name:<18}{1000 * medians[ours]:>9,.1f} ms{''.join(ratios)}"


def main() -> None:
    flags, lines = parse(), []
    describe_machine()
    print("Each row: the median, (its range), its time as a multiple of ours, and its peak memory.")
    for name in flags.only:
        try:
            kernels.report(flags) if name == "kernels" else lines.append(measure(name, flags))
        except Unavailable as reason:
            lines.append(f"  {name:<18}skipped: {reason}")
    print(
        f"\n  {'Workload':<18}{'Ours':>12}{'Ratio':>8}  {'Peer':<38}{'Ratio':>8}  The peer's best"
    )
    print("\n".join(lines), flush=True)
    for script in SCRIPTS if flags.all else ():
        more = ["--root", flags.root] if script.startswith("grand") else []
        subprocess.run(
            [sys.executable, Path(__file__).with_name(f"{script}.py"), *more], check=True
        )


if __name__ == "__main__":
    main()
