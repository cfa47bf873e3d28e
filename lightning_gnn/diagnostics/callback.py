"""The callback that measures every fit."""

from contextlib import suppress
from statistics import fmean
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
from lightning_gnn.encoders import Encoder
from lightning_gnn.errors import warn
from lightning_gnn.graph import Batch, Graph
from lightning_gnn.graph.parts import exchange_of

# A batch is inspected only while inspecting has taken less than this share of the time.
SHARE = 0.01
# How many of a batch's seeds, nodes and edges have their ids checked.
SPOT_CHECKS = 64


class Diagnostics(L.Callback):
    """Measures the batches, the time and the oversmoothing on rank 0, and tells every logger.

    No rank waits for it, and it draws from no generator, so it changes no result.

    Attributes:
        latest: The figures of the latest epoch, by their names in a logger.
        found: What the latest fit has shown, as ``diagnostics.json`` stores it.
    """

    def __init__(self) -> None:
        self.latest: dict[str, float] = {}
        self.found: dict[str, Any] = {}
        self._active = False
        self._measures_energy = True

    def on_train_start(self, trainer: L.Trainer, pl_module: Any) -> None:
        self._active = trainer.is_global_zero
        self.latest = {}
        self.found = {}
        self._batches = BatchStatistics()
        self._mapping_failures = 0
        self._mapping_checked = 0
        self._machine_samples: dict[str, list[float]] = {}
        self._seconds = dict.fromkeys(("compute", "validation", "warm_up"), 0.0)
        self._start = perf_counter()
        self._excluded = clock.seconds.copy()  # the clock's time that is not the training steps'
        self._warmed_up = False
        self._has_new_batches = False
        self._samples_by_hops = False
        self._energy_due = 0.0

    def on_train_batch_start(
        self, trainer: L.Trainer, pl_module: L.LightningModule, batch: Any, batch_idx: int
    ) -> None:
        if not self._active:
            return
        if isinstance(batch, Batch) and batch.loss_share and self._has_time():
            with clock.section("diagnostics"):
                self._inspect(batch, trainer.strategy.root_device)
        self._step_start = perf_counter() - clock.counted()

    def on_train_batch_end(self, trainer: L.Trainer, *args: Any, **kwargs: Any) -> None:
        if self._active and self._warmed_up:
            self._seconds["compute"] += perf_counter() - clock.counted() - self._step_start
        elif self._active:
            self._count_as("warm_up", self._start, self._excluded.copy())
            self._warmed_up = True

    def on_validation_start(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        self._validation_start = perf_counter(), clock.seconds.copy()

    def on_validation_end(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        if self._active:
            self._count_as("validation", *self._validation_start)

    def on_train_epoch_end(self, trainer: L.Trainer, pl_module: Any) -> None:
        if not self._active:
            return
        with clock.section("diagnostics"):
            self.latest = _prefixed("time", self._times()[0])
            if not self._has_new_batches:
                return
            self._has_new_batches = False
            split = None if pl_module._data is None else pl_module._data.split
            if split is not None and perf_counter() >= self._energy_due:
                self.measure_energy(trainer, pl_module.encoder, split.stages["train"].graph)
                self.latest |= _prefixed("energy", self.found.get("energy", {}))
            self._summarise(trainer, pl_module)
            self._log(trainer, {} if split is None else split.protocol.get("time_ranges", {}))

    def on_train_end(self, trainer: L.Trainer, pl_module: Any) -> None:
        if self._active and self._batches.count:
            self._summarise(trainer, pl_module)
        self._active = False

    def on_exception(self, *args: Any) -> None:
        self._active = False

    def measure_energy(self, trainer: L.Trainer, encoder: Encoder, graph: Graph) -> None:
        """Record the Dirichlet energy of each layer under the encoder's present weights."""
        # A strategy that shards the weights would need all ranks for a forward pass.
        has_all_weights = trainer.world_size == 1 or type(trainer.strategy) is DDPStrategy
        if not (has_all_weights and self._measures_energy) or exchange_of(graph):
            return
        start = perf_counter()
        try:
            with torch.random.fork_rng(devices=[]):
                self.found["energy"] = energies(encoder, graph)
        except Exception as error:  # a plugin's trouble with another batch must not end the run
            self._measures_energy = False
            warn(f"The Dirichlet energy is left out: on a subgraph, the encoder raised {error!r}.")
        self._energy_due = start + 2 * (perf_counter() - start) / SHARE

    def _count_as(self, part: str, start: float, clock_at_start: Any) -> None:
        """Count all time since ``start`` for one part, whatever sections it had."""
        self._seconds[part] += perf_counter() - start
        self._excluded += clock.seconds - clock_at_start

    def _has_time(self) -> bool:
        spent = clock.seconds["diagnostics"] - self._excluded["diagnostics"]
        return not self._batches.count or spent < SHARE * (perf_counter() - self._start)

    def _inspect(self, batch: Batch, device: torch.device) -> None:
        self._batches.add(batch)
        self._has_new_batches = True
        self._samples_by_hops = batch.reach is not None
        # Only rank 0 measures, so it cannot read what other machines hold.
        failures, checked = (
            ({}, 0) if exchange_of(batch.graph) else mapping_failures(batch, SPOT_CHECKS)
        )
        if failures and not self._mapping_failures:
            warn(
                f"A training batch has {next(iter(failures))}, so the model learns from a wrong "
                "graph. lightning-gnn check, with the same flags, tells more."
            )
        self._mapping_failures += sum(failures.values())
        self._mapping_checked += checked
        for name, value in _machine(device).items():
            self._machine_samples.setdefault(name, []).append(value)

    def _times(self) -> tuple[dict[str, float], dict[str, float]]:
        """The seconds that training has waited for each part, and those of the loader's threads."""
        sections = clock.seconds - self._excluded
        background = {key[0]: value for key, value in sections.items() if isinstance(key, tuple)}
        waited = {name: sections[name] + self._seconds.get(name, 0) for name in PARTS}
        for name, value in background.items():
            waited[name] += sections["waiting"] * value / sum(background.values())
        waited["other"] = max(0, perf_counter() - self._start - sum(waited.values()))
        return waited, background

    def _summarise(self, trainer: L.Trainer, model: Any) -> None:
        waited, background = self._times()
        data = model._data
        workers = data._latest()._workers if data is not None and data.sampler.threadsafe else None
        setting = Setting(
            on_cpu=model.device.type == "cpu",
            whole_graph=data is not None and data.sampler.whole_graph,
            by_hops=self._samples_by_hops,
            workers=workers,
            spare_cores=((workers or 0) + 1) * trainer.num_devices < (psutil.cpu_count() or 1),
            integrates="evaluations" in model.encoder.statistics(),
        )
        self.found |= {
            "seconds": waited,
            "seconds_beside": background,
            "bottleneck": bottleneck(waited, setting),
            "batches": self._batches.count,
            "batch": self._batches.means(),
            "degrees": self._batches.layers(),
            "mapping_failures": self._mapping_failures,
            "mapping_checked": self._mapping_checked,
            "machine": {
                name: max(samples) if "memory" in name else fmean(samples)
                for name, samples in self._machine_samples.items()
            },
        }

    def _log(self, trainer: L.Trainer, time_ranges: dict[str, Any]) -> None:
        self.latest |= _prefixed("batch", self.found["batch"])
        self.latest |= _prefixed("machine", self.found["machine"])
        self.latest["batch/mapping_failures"] = self._mapping_failures
        loggers_only: dict[str, float] = {"epoch": trainer.current_epoch}
        for name, layer in self.found["degrees"].items():
            means = {key: value for key, value in layer.items() if isinstance(value, float)}
            self.latest |= _prefixed(f"degree/{name}", means)
            for kind in ("sampled", "true"):
                shares = dict(zip(layer["bins"], layer[kind], strict=True))
                loggers_only |= _prefixed(f"degree_histogram/{name}/{kind}", shares)
        for name, (first, last) in time_ranges.items():
            loggers_only |= _prefixed(f"time_range/{name}", {"first": first, "last": last})
        # This bypasses LightningModule.log, whose bookkeeping would cost more than the measuring.
        step = trainer.fit_loop.epoch_loop._batches_that_stepped - 1
        for logger in trainer.loggers:
            logger.log_metrics(self.latest | loggers_only, max(0, step))


def _prefixed(prefix: str, values: dict[str, Any]) -> dict[str, float]:
    return {f"{prefix}/{name}": float(value) for name, value in values.items()}


def _machine(device: torch.device) -> dict[str, float]:
    sample = {"memory_gb": psutil.Process().memory_info().rss / 1e9}
    if device.type == "cuda":
        sample["gpu_memory_gb"] = torch.cuda.max_memory_allocated(device) / 1e9
        with suppress(Exception):  # some drivers do not tell, and NVML has its own error classes
            sample["gpu_use_percent"] = torch.cuda.utilization(device)
    elif device.type == "mps":
        sample["gpu_memory_gb"] = torch.mps.driver_allocated_memory() / 1e9
    return sample
