"""Timing, and the table that every benchmark prints."""

import platform
import statistics
import time
from collections.abc import Callable
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import torch


def race(contenders: dict[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Median seconds a call. After one untimed call each they take turns, so share any noise."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for round_ in range(rounds + 1):
        for name, call in contenders.items():
            start = time.perf_counter()
            call()
            if round_:
                times[name].append(time.perf_counter() - start)
    return {name: statistics.median(values) for name, values in times.items()}


def report(title: str, seconds: dict[str, float], notes: dict[str, str] | None = None) -> None:
    """Print each contender's time, and how many times faster than the first it is."""
    print(f"\n{title}")
    peer = next(iter(seconds.values()))
    for name, value in seconds.items():
        note = (notes or {}).get(name, "")
        print(f"  {name:<44}{1000 * value:>10.1f} ms{peer / value:>8.1f}x  {note}", flush=True)


def describe_machine() -> None:
    """Print what the ratios were measured on."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    found = [f"{names[0] if names else platform.machine()}, {torch.get_num_threads()} threads"]
    for package in ("torch", "torch_geometric", "pyg_lib", "torchdiffeq", "numba"):
        try:
            found.append(f"{package} {version(package)}")
        except PackageNotFoundError:
            found.append(f"no {package}")
    print(", ".join(found))
