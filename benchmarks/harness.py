"""Timing, memory, and the rows that every benchmark prints."""

import ctypes
import gc
import platform
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import torch

Call = Callable[[], object]


def timings(contenders: Mapping[str, Call], rounds: int, turn: float = 0) -> dict[str, list[float]]:
    """The seconds of each call. After one untimed call each they take turns, so share any noise.

    A short call is repeated for ``turn`` seconds, since a run's steps follow each other too. One
    that returns a float has timed the part of itself that counts.
    """
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for round_ in range(rounds + 1):
        for name, call in contenders.items():
            start, seconds = now(), []
            while not seconds or now() - start < turn:
                began, own = now(), call()
                seconds.append(own if isinstance(own, float) else now() - began)
            if round_:
                times[name].append(statistics.mean(seconds))
    return times


def now() -> float:
    """The time, once a GPU has done all that it was given."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def race(contenders: Mapping[str, Call], rounds: int) -> dict[str, float]:
    """The medians of :func:`timings`."""
    return {name: statistics.median(own) for name, own in timings(contenders, rounds).items()}


def report(title: str, seconds: dict[str, float], notes: dict[str, str] | None = None) -> None:
    """Print each contender's time, and how many times faster than the first it is."""
    print(f"\n{title}")
    peer = next(iter(seconds.values()))
    for name, value in seconds.items():
        note = (notes or {}).get(name, "")
        print(f"  {name:<44}{1000 * value:>10.1f} ms{peer / value:>8.1f}x  {note}", flush=True)


def peak_megabytes(call: Call, device: str = "cpu") -> float:
    """The most memory that ``call`` adds to what the process holds. On the CPU, for Linux."""
    gc.collect()
    if device != "cpu":
        torch.cuda.reset_peak_memory_stats()
        idle = torch.cuda.memory_allocated()
        call()
        return (torch.cuda.max_memory_allocated() - idle) / 1e6
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    idle = _status("VmRSS")
    call()
    return _status("VmHWM") - idle


def _status(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024e-6


def describe_machine() -> None:
    """Print what the ratios were measured on."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    found = [f"{names[0] if names else platform.machine()}, {torch.get_num_threads()} threads"]
    found += [torch.cuda.get_device_name()] if torch.cuda.is_available() else []
    for package in ("torch", "torch_geometric", "pyg_lib", "torch_sparse", "torchdiffeq", "numba"):
        try:
            found.append(f"{package} {version(package)}")
        except PackageNotFoundError:
            found.append(f"no {package}")
    print(", ".join(found), flush=True)


def command(title: str, line: str, folder: str | Path) -> None:
    """Run the real command, and print its time and its peak of memory that no file backs. Linux."""
    start, peak = time.perf_counter(), 0
    arguments = [sys.executable, "-m", "lightning_gnn", *line.split()]
    with subprocess.Popen(arguments, cwd=folder, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak = max(peak, int((status.partition("RssAnon:")[2].split() or [0])[0]))
            time.sleep(0.02)
    if process.returncode:
        sys.exit(f"lightning-gnn {line} failed")
    print(
        f"  {title}: {time.perf_counter() - start:.0f} s, {peak * 1024 / 1e9:.2f} GB anonymous",
        flush=True,
    )
