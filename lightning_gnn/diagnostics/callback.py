"""The callback that watches every run."""

from contextlib import suppress
from time import perf_counter
from typing import Any

import lightning as L
import psutil
import torch
from lightning.pytorch.strategies import DDPStrategy

from lightning_gnn._support import clock
from lightning_gnn.diagnostics.batches import BatchStatistics
from lightning_gnn.diagnostics.bottleneck import PARTS, Setting, bottleneck
from lightning_gnn.diagnostics.mapping import mapping_failures
from lightning_gnn.diagnostics.smoothness import energies
from lightning_gnn.errors import warn
from lightning_gnn.graph import Batch, Graph

# A batch is looked at only while the looking has taken less than this share of the time.
SHARE = 0.01
# The seeds, nodes and edges of a batch whose ids are checked.
SPOTS = 64


class Diagnostics(L.Callback):
    """Measures the batches, the time and the smoothness on rank 0, and tells every logger.

    No rank waits for it, and it draws from no generator, so it changes no result.

    Attributes:
        latest: The figures of the latest epoch, by their names in a logger.
        found: What the latest fit has shown, as plain data.
    """

    def __init__(self) -> None:
        self.latest: dict[str, float] = {}
        self.found: dict[str, Any] = {}
        self._watching, self._measures_energy = False, True

    def on_train_start(self, trainer: L.Trainer, pl_module: Any) -> None:
        self._watching, self.latest, self.found = trainer.is_global_zero, {}, {}
        self._batches, self._failures, self._checked = BatchStatistics(), 0, 0
        self._machine: dict[str, list[float]] = {}
        self._seconds = dict.fromkeys(("compute", "validation", "warm_up"), 0.0)
        self._start, self._before = perf_counter(), clock.seconds.copy()
        self._steps, self._fresh, self._by_hops, self._energy_due = 0, False, False, 0.0

    def on_train_batch_start(
        self, trainer: L.Trainer, pl_module: L.LightningModule, batch: Any, batch_idx: int
    ) -> None:
        if not self._watching:
            return
        if isinstance(batch, Batch) and batch.loss_share and self._has_time():
            with clock.section("diagnostics"):
                self._look_at(batch, trainer)
        self._began = perf_counter() - clock.counted()

    def on_train_batch_end(self, trainer: L.Trainer, *args: Any, **kwargs: Any) -> None:
        if self._watching:
            self._seconds["compute"] += perf_counter() - clock.counted() - self._began
            self._steps += 1
            if self._steps == 1:
                self._count_as("warm_up", self._start, self._before.copy())
                self._seconds["compute"] = 0

    def on_validation_start(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        self._validation = perf_counter(), clock.seconds.copy()

    def on_validation_end(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        if self._watching:
            self._count_as("validation", *self._validation)

    def _count_as(self, part: str, start: float, before: Any) -> None:
        """All time since ``start``, whatever sections it had."""
        self._seconds[part] += perf_counter() - start
        self._before += clock.seconds - before

    def _has_time(self) -> bool:
        spent = clock.seconds["diagnostics"] - self._before["diagnostics"]
        return not self._batches.count or spent < SHARE * (perf_counter() - self._start)

    def _look_at(self, batch: Batch, trainer: L.Trainer) -> None:
        self._batches.add(batch)
        self._fresh, self._by_hops = True, batch.reach is not None
        failures, checked = mapping_failures(batch, SPOTS)
        if failures and not self._failures:
            warn(
                f"A training batch has {next(iter(failures))}, so the model learns from a wrong "
                "graph. lightning-gnn check, with the same flags, tells more."
            )
        self._failures, self._checked = (
            self._failures + sum(failures.values()),
            self._checked + checked,
        )
        for name, value in _machine(trainer.strategy.root_device).items():
            self._machine.setdefault(name, []).append(value)

    def on_train_epoch_end(self, trainer: L.Trainer, pl_module: Any) -> None:
        if not self._watching:
            return
        with clock.section("diagnostics"):
            self.latest = {f"time/{name}": value for name, value in self._times()[0].items()}
            if not self._fresh:
                return
            self._fresh, split = False, pl_module._data and pl_module._data.split
            if split is not None and perf_counter() >= self._energy_due:
                self.measure_energy(trainer, pl_module, split.stages["train"].graph)
                self.latest |= _prefixed("energy", self.found.get("energy", {}))
            self._summarise(trainer, pl_module)
            self._log(trainer, {} if split is None else split.protocol.get("time_ranges", {}))

    def on_train_end(self, trainer: L.Trainer, pl_module: Any) -> None:
        if self._watching and self._batches.count:
            self._summarise(trainer, pl_module)
        self._watching = False

    def on_exception(self, *args: Any) -> None:
        self._watching = False

    def measure_energy(self, trainer: L.Trainer, model: Any, graph: Graph) -> None:
        """Note the energy of the model's present weights."""
        # A strategy that shards the weights would need all ranks for a forward pass.
        alone = trainer.world_size == 1 or type(trainer.strategy) is DDPStrategy
        if not (alone and self._measures_energy):
            return
        start = perf_counter()
        try:
            with torch.random.fork_rng(devices=[]):
                self.found["energy"] = energies(model.encoder, graph)
        except Exception as error:  # a plugin's trouble with another batch must not end the run
            self._measures_energy = False
            warn(f"The Dirichlet energy is left out: on a subgraph, the encoder raised {error!r}.")
        self._energy_due = start + 2 * (perf_counter() - start) / SHARE

    def _times(self) -> tuple[dict[str, float], dict[str, float]]:
        """The seconds that training has waited for each part, and those of the loader's threads."""
        own = clock.seconds - self._before
        beside = {key[0]: value for key, value in own.items() if isinstance(key, tuple)}
        found = {name: own[name] + self._seconds.get(name, 0) for name in PARTS}
        for name, value in beside.items():
            found[name] += own["waiting"] * value / sum(beside.values())
        found["other"] = max(0, perf_counter() - self._start - sum(found.values()))
        return found, beside

    def _summarise(self, trainer: L.Trainer, model: Any) -> None:
        (seconds, beside), data = self._times(), model._data
        workers = None if data is None or not data.sampler.threadsafe else data._workers
        setting = Setting(
            on_cpu=model.device.type == "cpu",
            whole_graph=data is not None and data.sampler.whole_graph,
            by_hops=self._by_hops,
            workers=workers,
            spare_cores=((workers or 0) + 1) * trainer.num_devices < (psutil.cpu_count() or 1),
            integrates="evaluations" in model.encoder.statistics(),
        )
        machine = {
            name: max(values) if "memory" in name else sum(values) / len(values)
            for name, values in self._machine.items()
        }
        self.found |= {
            "seconds": seconds,
            "seconds_beside": beside,
            "bottleneck": bottleneck(seconds, setting),
            "batches": self._batches.count,
            "batch": self._batches.means(),
            "degrees": self._batches.layers(),
            "mapping_failures": self._failures,
            "mapping_checked": self._checked,
            "machine": machine,
        }

    def _log(self, trainer: L.Trainer, ranges: dict[str, Any]) -> None:
        found, more = self.found, dict[str, float]()
        self.latest |= _prefixed("batch", found["batch"]) | _prefixed("machine", found["machine"])
        self.latest["batch/mapping_failures"] = found["mapping_failures"]
        for name, layer in found["degrees"].items():
            means = {key: value for key, value in layer.items() if isinstance(value, float)}
            self.latest |= _prefixed(f"degree/{name}", means)
            for kind in ("sampled", "true"):
                shares = dict(zip(layer["bins"], layer[kind], strict=True))
                more |= _prefixed(f"degree_histogram/{name}/{kind}", shares)
        for name, (first, last) in ranges.items():
            more |= _prefixed(f"time_range/{name}", {"first": first, "last": last})
        # Past LightningModule.log, whose bookkeeping would cost more than the measuring.
        step = trainer.fit_loop.epoch_loop._batches_that_stepped - 1
        for logger in trainer.loggers:
            logger.log_metrics(self.latest | more | {"epoch": trainer.current_epoch}, max(0, step))


def _prefixed(prefix: str, values: dict[str, Any]) -> dict[str, float]:
    return {f"{prefix}/{name}": float(value) for name, value in values.items()}


def _machine(device: torch.device) -> dict[str, float]:
    found = {"memory_gb": psutil.Process().memory_info().rss / 1e9}
    if device.type == "cuda":
        found["gpu_memory_gb"] = torch.cuda.max_memory_allocated(device) / 1e9
        with suppress(Exception):  # some drivers do not tell, and NVML has its own error classes
            found["gpu_use_percent"] = torch.cuda.utilization(device)
    elif device.type == "mps":
        found["gpu_memory_gb"] = torch.mps.driver_allocated_memory() / 1e9
    return found
