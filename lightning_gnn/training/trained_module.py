"""The part of ``GraphModule`` that trains: its steps, its optimizer, and what it logs."""

from collections.abc import Iterator
from multiprocessing.context import get_spawning_popen
from typing import Any, Self

import lightning as L
import torch
from lightning.pytorch.callbacks import BaseFinetuning
from torch import Tensor, nn
from torch.optim.lr_scheduler import ReduceLROnPlateau

from lightning_gnn._support import objects
from lightning_gnn.diagnostics.callback import Diagnostics
from lightning_gnn.encoders.base import NO_WEIGHTS
from lightning_gnn.errors import InputError, warn
from lightning_gnn.graph import Batch
from lightning_gnn.training import callbacks, hardware, optimizers, sparse_updates
from lightning_gnn.training.checkpoint import provenance
from lightning_gnn.training.compiling import with_compiled_encoder
from lightning_gnn.training.datamodule import GraphDataModule
from lightning_gnn.training.inference import scoring
from lightning_gnn.training.optimizers import Optimization
from lightning_gnn.training.ranks import Ranks
from lightning_gnn.training.scored_module import ScoredModule

_LIMITS = ("limit_train_batches", "limit_val_batches")


class TrainedModule(ScoredModule):
    """Takes the training steps."""

    frozen: bool
    pretrained: str | None
    diagnostics: Diagnostics | None
    _came_from_trainer = _has_kept_head = False

    def __init__(self) -> None:
        super().__init__()
        self.tally = scoring.Tally()
        # A subclass's own method may or may not call ours, which shows only in a fit.
        self._uses_our_optimizer = (
            type(self).configure_optimizers is TrainedModule.configure_optimizers
        )
        self._has_logged_settings = False
        self._row_updates: sparse_updates.RowUpdates | None = None
        self._ddp_params_and_buffers_to_ignore: list[str] = []

    def __getattr__(self, name: str) -> Any:
        """``BackboneFinetuning`` asks for ``backbone``, which is the encoder unless it is set."""
        is_alias = name == "backbone" and name not in self._modules
        return super().__getattr__("encoder" if is_alias else name)

    def __getstate__(self) -> dict[str, Any]:
        """A spawned rank gets the model without its Trainer, which then lists its parameters."""
        is_spawned = self._came_from_trainer or get_spawning_popen() is not None
        return super().__getstate__() | {"_came_from_trainer": is_spawned, "_row_updates": None}

    def named_parameters(self, *args: Any, **kwargs: Any) -> Iterator[tuple[str, nn.Parameter]]:
        """As ``nn.Module``'s. Before ``build`` it raises, since a loop over none does nothing."""
        is_unbuilt = vars(self).get("spec", ...) is None and self._trainer is None
        if is_unbuilt and not self._came_from_trainer and not any(super().named_parameters()):
            raise InputError(NO_WEIGHTS.format("model"))
        return super().named_parameters(*args, **kwargs)

    def _settings(self) -> dict[str, Any]:
        """What ``config.yaml``, the loggers and the report say of the model."""
        raise NotImplementedError

    def compile(self, **options: Any) -> None:  # type: ignore[override]
        """Run the encoder under ``torch.compile`` with these options. See ``Encoder.compile``."""
        self.encoder.compile(**options)

    def _fit_the_trainer(self) -> None:
        """Refuse a Trainer that cannot work, and keep its compilation to the encoder."""
        if self._trainer is not None:
            hardware.check(self.trainer)
        with_compiled_encoder(self)

    def _plan_row_updates(self) -> None:
        """DDP must know before it wraps the model that it will not see a large table's gradient."""
        ignored = set(self._ddp_params_and_buffers_to_ignore) - {sparse_updates.TABLE}
        is_sparse = sparse_updates.table_of(self, self.trainer) is not None
        self._ddp_params_and_buffers_to_ignore = [*ignored, *[sparse_updates.TABLE] * is_sparse]

    def _end_row_updates(self) -> None:
        if self._row_updates is not None:
            self._row_updates.close()
        self._row_updates = None

    def configure_callbacks(self) -> list[L.Callback]:
        if self.diagnostics is None or self.diagnostics in self.trainer.callbacks:  # type: ignore[attr-defined]
            return []
        return [self.diagnostics]

    def configure_optimizers(self) -> Any:
        self._uses_our_optimizer = True
        parameters = list(self.named_parameters())
        trainable = [(name, parameter) for name, parameter in parameters if parameter.requires_grad]
        if not trainable:
            raise InputError("The encoder is frozen and the task has no weights. Leave freeze out.")
        # Such a callback adds a group for what it unfreezes. Anything else expects it to be there.
        adds_groups = callbacks.of_type(self.trainer, BaseFinetuning)
        return self._optimization().configure(
            trainable if adds_groups else parameters, self.trainer
        )

    def _optimization(self) -> Optimization:
        """Made anew each time, since Lightning's ``lr_find`` changes the attribute ``lr``."""
        return Optimization(**{name: getattr(self, name) for name in Optimization.__annotations__})

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.encoder.train(mode and not self.frozen)
        return self

    def on_fit_start(self) -> None:
        # Right after this hook Lightning saves the loggers, and TensorBoard saves settings once.
        self._log_settings()
        self._has_logged_settings = True

    def _log_settings(self) -> None:
        if not (self.loggers and self.trainer.enable_autolog_hparams):
            return
        settings = self._settings()
        if data := self._data:
            settings["data"] = data.config() | {"sampler": data.sampler.config(), "seed": data.seed}
        for logger in self.loggers:
            logger.log_hyperparams({k: v for k, v in settings.items() if k not in self.hparams})

    def on_train_start(self) -> None:
        self.train()
        self.encoder.adopt(None)
        if not self._has_logged_settings:
            self._log_settings()
        self._has_logged_settings = False
        if (data := self._data) is None:
            return
        self._end_row_updates()
        if sparse_updates.TABLE in self._ddp_params_and_buffers_to_ignore:
            parts = self.encoder.filled, self.trainer.optimizers[0], self._ranks
            self._row_updates = sparse_updates.RowUpdates(*parts)
        self.encoder.training_items = len(data.split.stages["train"])
        earlier = self.encoder.origin
        if self.frozen and not earlier:
            warn("freeze keeps the encoder at its random start. Set pretrained to a checkpoint.")
        origin = provenance.origin_of(data._latest(), data.seed, self._ranks.size, earlier)
        if pretrained := self.pretrained or earlier.get("training", {}).get("pretrained"):
            origin["training"] |= {"pretrained": pretrained, "freeze": self.frozen}
            if self._has_kept_head or earlier.get("training", {}).get("kept_head"):
                origin["training"]["kept_head"] = True
        origin["training"] |= self._what_trains()
        self.encoder.origin = origin

    def _what_trains(self) -> dict[str, Any]:
        """What the options do not tell, for the protocol."""
        limits = {name: getattr(self.trainer, name) for name in _LIMITS}
        facts = {name: limit for name, limit in limits.items() if repr(limit) != "1.0"}
        if (network := self.encoder._modules.get("network")) is not None:
            facts["network"] = objects.path_of(type(network))
        if criterion := next((m for n, m in self.named_modules() if n.endswith("criterion")), None):
            facts["loss"] = getattr(criterion, "name", objects.name_of(criterion))
        for callback in callbacks.of_type(self.trainer, *callbacks.AVERAGING):
            facts["averaging"] = objects.name_of(callback)
        if self._row_updates is not None:
            facts["embeddings"] = "only the rows that a step reads are updated"
        return optimizers.describe_in_use(self.trainer) | facts

    def auxiliary_losses(self) -> dict[str, Tensor]:
        """Scalars that are added to a training step's loss, and logged as ``train/NAME``.

        It is called after the step's forward pass. By default they are the encoder's.
        """
        return self.encoder.auxiliary_losses()

    def training_step(self, batch: Batch, index: int) -> Tensor:
        # Lightning does not restore random state, so a resumed run would get other dropout.
        if batch.step_seed is not None:
            generators: Any = torch.default_generator if self.device.type == "cpu" else torch
            generators.manual_seed(batch.step_seed)
        losses = self._rows(batch)["loss"]
        weights = batch.loss_weights
        loss = (losses if weights is None else losses * weights).mean()
        auxiliary = self.auxiliary_losses()
        if "loss" in auxiliary or any(value.numel() != 1 for value in auxiliary.values()):
            raise InputError("Each auxiliary loss must be one number, and none be called loss.")
        for value in auxiliary.values():
            loss = loss + value.sum()

        count = len(losses) if batch.loss_share else 0
        weighted_count = count if weights is None else count * weights.mean()
        figures: Any = {name: value.detach().sum() for name, value in auxiliary.items()}
        self.tally.add(
            count * loss.detach(), weighted_count, self.encoder._step_statistics() | figures
        )
        if count and self._current_fx_name:  # a step that is called by hand cannot log
            for name, value in {"loss": loss.detach(), **figures}.items():
                self.log(f"train/{name}", value, batch_size=1)
        if self.trainer.world_size > 1:  # a parameter that one rank does not use would hang all
            ignored = self._ddp_params_and_buffers_to_ignore
            shared = (p for name, p in self.named_parameters() if name not in ignored)
            loss = loss + 0 * sum(p.flatten()[:1].sum() for p in shared)
        return loss * batch.loss_share

    def on_train_epoch_end(self) -> None:
        if means := self.tally.close(Ranks.of(self.trainer)):
            what = f"training loss of epoch {self.current_epoch}"
            scoring.check_finite(torch.tensor(means["loss"]), what)
            self._log("train", means)

    def lr_scheduler_step(self, scheduler: Any, metric: Any) -> None:
        # Our own plateau scheduler steps in on_validation_epoch_end.
        if self.scheduler is None or not isinstance(scheduler, ReduceLROnPlateau):
            super().lr_scheduler_step(scheduler, metric)

    def on_train_end(self) -> None:
        self._end_row_updates()
        if data := self._data:
            if callbacks.of_type(self.trainer, *callbacks.AVERAGING):
                self._calibrate(data)
            self.choose_on_validation(data)

    @torch.no_grad()
    def _calibrate(self, data: GraphDataModule) -> None:
        """Choose thresholds for weights that no validation has seen, such as averaged ones."""
        was_training = self.training
        self.eval()
        batches = (batch.to(self.device) for batch in data.val_dataloader())
        parts = [self._gather(self._rows(batch), batch) for batch in batches]
        self._release_embeddings()
        self.objective.calibrate(scoring.joined(parts))
        self.train(was_training)

    def choose_on_validation(self, data: GraphDataModule) -> bool:
        """Adopt the best of the encoder's alternatives, such as GRAND's times, if it has any."""
        was_training = self.training
        self.eval()
        batches = (batch.to(self.device) for batch in data.val_dataloader())
        adopted = scoring.adopt_best_alternative(
            self.encoder, self.objective, self._watch, batches, self._ranks
        )
        self.train(was_training)
        return adopted
