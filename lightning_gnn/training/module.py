"""The LightningModule: encoder + task."""

import inspect
import warnings
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Self

import lightning as L
import torch
from lightning.pytorch.trainer.states import TrainerFn
from torch import Tensor
from torch.optim.lr_scheduler import ReduceLROnPlateau

import lightning_gnn
from lightning_gnn._cpu.buffers import release_memory
from lightning_gnn.component import plain
from lightning_gnn.diagnostics.callback import Diagnostics
from lightning_gnn.encoders import Encoder
from lightning_gnn.errors import GraphWarning, InputError, check_range, warn
from lightning_gnn.graph import Batch, GraphSpec
from lightning_gnn.tasks import NodeTask, Objective, Task
from lightning_gnn.tasks.base import Rows
from lightning_gnn.training import optimizers
from lightning_gnn.training.checkpoint import checkpoints, provenance
from lightning_gnn.training.checkpoint.pretrained import encoder_of
from lightning_gnn.training.datamodule import GraphDataModule
from lightning_gnn.training.inference import predictions, scoring
from lightning_gnn.training.ranks import Ranks


class GraphModule(L.LightningModule):
    """Trains an encoder on a task. The weights are made once the data's widths are known.

    Args:
        encoder: Turns nodes into vectors. By default ``grand``.
        task: What is learned. By default the data's, or else ``node``.
        lr: The learning rate.
        weight_decay: Passed to the optimizer, for all parameters.
        optimizer: A class of ``torch.optim``, such as ``adam``, ``adamw``, ``adamax`` or ``sgd``.
        optimizer_args: More arguments of the optimizer.
        scheduler: ``cosine``, ``plateau``, ``step``, ``exponential`` or a class of
            ``torch.optim.lr_scheduler``. It steps once an epoch.
        scheduler_args: Arguments of the scheduler.
        monitor: The validation metric that chooses the best epoch, such as ``loss`` or ``f1``.
            By default the task's main one. The loss breaks ties.
        pretrained: A checkpoint of any task, whose encoder and its weights are the start.
        freeze: Train only the task's head, with the encoder in evaluation mode.
        diagnostics: Measure batches, time and oversmoothing, for the loggers and the report.
    """

    def __init__(
        self,
        encoder: Encoder | str | None = None,
        task: Task | str | None = None,
        lr: float = 0.01,
        weight_decay: float = 0.0,
        optimizer: str = "adam",
        optimizer_args: dict[str, Any] | None = None,
        scheduler: str | None = None,
        scheduler_args: dict[str, Any] | None = None,
        monitor: str | None = None,
        pretrained: str | None = None,
        freeze: bool = False,
        diagnostics: bool = True,
    ) -> None:
        super().__init__()
        check_range("lr", lr)
        check_range("weight_decay", weight_decay, ends="[)")
        optimizers.find("optimizer", optimizer, optimizers.OPTIMIZERS)
        if scheduler is not None:
            optimizers.find("scheduler", scheduler, optimizers.SCHEDULERS)
        elif scheduler_args:
            raise InputError("scheduler_args has no effect alone. Set scheduler too.")
        if twice := {"lr", "weight_decay"} & set(optimizer_args or ()):
            raise InputError(f"optimizer_args holds {min(twice)}. Pass it as its own option.")
        self.pretrained = pretrained and str(Path(pretrained).expanduser().resolve())
        if self.pretrained:
            self.encoder = encoder_of(self.pretrained, encoder)
        else:
            self.encoder = Encoder.create("grand" if encoder is None else encoder)
        self.frozen = freeze
        self._task = None if task is None else Task.create(task)
        self.lr, self.weight_decay, self.monitor = lr, weight_decay, monitor
        self.optimizer, self.optimizer_args = optimizer, optimizer_args
        self.scheduler, self.scheduler_args = scheduler, scheduler_args
        self.objective: Objective
        self.spec: GraphSpec | None = None
        self.latest: dict[str, scoring.Score] = {}
        self._rows: list[Rows] = []
        self._lookup: Any = None
        self.tally = scoring.Tally()
        self.predicts_embeddings = False
        self.diagnostics = Diagnostics() if diagnostics else None
        self.test_rows: Rows | None = None

    @property
    def task(self) -> Task:
        return self._task or NodeTask()

    def build(self, spec: GraphSpec) -> Self:
        """Make the weights for ``GraphDataModule.spec``, or check that they fit it."""
        self.encoder.build(spec)
        if self.frozen:
            self.encoder.requires_grad_(False).eval()
        if self.spec is None:
            objective = self.task.objective(spec, self.encoder.out_dim)
            self.objective = objective.to(self.device, self.dtype).train(self.training)  # type: ignore[arg-type]
            self.spec = spec
        elif spec.targets:
            self.task.check_targets(self.spec.targets, spec.targets)
        return self

    def train(self, mode: bool = True) -> Self:
        super().train(mode).encoder.train(mode and not self.frozen)
        return self

    def forward(self, batch: Batch) -> Tensor:
        """The encoder's vector for each seed."""
        return self.encoder(batch)

    @property
    def _data(self) -> GraphDataModule | None:
        data = getattr(self._trainer, "datamodule", None)
        return data if isinstance(data, GraphDataModule) else None

    @property
    def _ranks(self) -> Ranks:
        """Only our own data is known to be sharded."""
        return Ranks.of(self._trainer if self._data else None)

    def share_task(self, data: GraphDataModule, training: bool) -> None:
        """Let whichever side was given no task take the other's."""
        self._task = data.agree_on_task(self._task, training)

    def setup(self, stage: str) -> None:
        # Lightning trips a deprecation in torch for every loader, also in spawned processes.
        warnings.filterwarnings("ignore", message=r".*LeafSpec.*")
        if (data := self._data) is None:
            if self.spec is None:
                raise InputError(
                    "The model has no weights yet. Pass a GraphDataModule to the Trainer, or call "
                    "model.build(data.spec) first."
                )
            return
        self._set_up(data, stage)

    def _set_up(self, data: GraphDataModule, stage: str) -> None:
        self.share_task(data, training=stage == "fit")
        unlabelled = stage == "predict" and self.spec is not None
        # A pretrained encoder fixes the inputs, and a new head takes this data's classes.
        inputs = self.encoder.spec and replace(self.encoder.spec, targets={})
        data.follow(self.spec or inputs, labelled=not unlabelled)
        self.build(data.input_spec if unlabelled else data.spec)
        data.pair(self.encoder, training=stage == "fit")
        provenance.warn_of_other_data(self.encoder, data, scored=not unlabelled)

    def teardown(self, stage: str) -> None:
        release_memory()

    def configure_callbacks(self) -> list[L.Callback]:
        own = self.diagnostics
        return [] if own is None or own in self.trainer.callbacks else [own]  # type: ignore[attr-defined]

    def configure_optimizers(self) -> Any:
        arguments = {
            "lr": self.lr,
            "weight_decay": self.weight_decay,
            **(self.optimizer_args or {}),
        }
        if not any(parameter.requires_grad for parameter in self.parameters()):
            raise InputError("The encoder is frozen and the task has no weights. Leave freeze out.")
        optimizer = optimizers.make_optimizer(self.optimizer, self.parameters(), **arguments)
        if self.scheduler is None:
            return optimizer
        epochs, arguments = self.trainer.max_epochs, self.scheduler_args or {}
        scheduler = optimizers.make_scheduler(self.scheduler, optimizer, epochs, arguments)
        every = self.trainer.check_val_every_n_epoch or 1
        plateau = isinstance(scheduler, ReduceLROnPlateau)
        config = {
            "scheduler": scheduler,
            "monitor": "val/loss",
            "frequency": every if plateau else 1,
        }
        return {"optimizer": optimizer, "lr_scheduler": config}

    def lr_scheduler_step(self, scheduler: Any, metric: Any) -> None:
        if self.scheduler is None or not isinstance(scheduler, ReduceLROnPlateau):
            super().lr_scheduler_step(scheduler, metric)

    def on_train_start(self) -> None:
        self.train()
        self.encoder.adopt(None)
        if data := self._data:
            start = self.pretrained or self.encoder.origin.get("training", {}).get("pretrained")
            if self.frozen and not self.encoder.origin:
                warn(
                    "freeze keeps the encoder at its random start. Set pretrained to a checkpoint."
                )
            self.encoder.origin = provenance.origin_of(data, self.encoder.origin)
            if start:
                self.encoder.origin["training"] |= {"pretrained": start, "freeze": self.frozen}
        for logger in self.loggers:
            logger.log_hyperparams(self.config())

    def training_step(self, batch: Batch, index: int) -> Tensor:
        # Lightning does not restore random state, so a resumed run would get other dropout.
        if batch.step_seed is not None:
            on_cpu = self.device.type == "cpu"
            (torch.default_generator.manual_seed if on_cpu else torch.manual_seed)(batch.step_seed)
        losses = self.objective(self.encoder, batch)["loss"]
        weights = batch.loss_weights
        loss = (losses if weights is None else losses * weights).mean()
        count = len(losses) if batch.loss_share else 0
        mass = count if weights is None else count * weights.mean()
        self.tally.add(count * loss.detach(), mass, self.encoder.statistics())
        if self.trainer.world_size > 1:  # a parameter that one rank does not use would hang all
            loss = loss + 0 * sum(p.flatten()[:1].sum() for p in self.parameters())
        return loss * batch.loss_share

    def on_train_epoch_end(self) -> None:
        if not (means := self.tally.close(Ranks.of(self.trainer))):
            return
        scoring.check_finite(
            torch.tensor(means["loss"]), f"training loss of epoch {self.current_epoch}"
        )
        self._log("train", means)

    def on_train_end(self) -> None:
        if data := self._data:
            self.choose_on_validation(data)

    def validation_step(self, batch: Batch, index: int) -> None:
        self._rows.append(self._gathered(self.objective(self.encoder, batch), batch))

    def test_step(self, batch: Batch, index: int) -> None:
        self._rows.append(self._gathered(self.objective(self.encoder, batch), batch))

    def predict_step(self, batch: Batch, index: int) -> dict[str, Any]:
        """The columns of the prediction file: tensors, and Arrow arrays for text.

        Every rank returns the rows of all ranks.
        """
        rows = predictions.rows_of(self.encoder, self.objective, batch, self.predicts_embeddings)
        rows = scoring.joined([self._gathered(rows, batch)])
        return predictions.columns_of(self.task, self.objective, batch.graph, rows)

    def _gathered(self, rows: Rows, batch: Batch) -> Rows:
        self._lookup = batch.lookup
        return self._ranks.rows(rows, batch.loss_share)

    def _release(self) -> None:
        """Vectors that were computed layer by layer belong to the weights of that moment."""
        if self._lookup is not None:
            self._lookup.release()
        self._lookup = None

    def on_predict_end(self) -> None:
        self._release()

    def on_validation_epoch_end(self) -> None:
        fitting = self.trainer.state.fn == TrainerFn.FITTING
        self._score("val", calibrate=fitting)
        # Lightning would step this kind after the epoch's checkpoint, and resuming would lose that.
        if fitting and self.scheduler is not None and not self.trainer.sanity_checking:
            for config in self.trainer.lr_scheduler_configs:
                if isinstance(config.scheduler, ReduceLROnPlateau):
                    config.scheduler.step(self.latest["val"].metrics["loss"])

    def on_test_epoch_end(self) -> None:
        self._score("test", calibrate=False)

    def choose_on_validation(self, data: GraphDataModule) -> bool:
        """Adopt the best of the encoder's alternatives, such as GRAND's times, if it has any."""
        was_training = self.training
        chosen = scoring.choose(self.eval(), data.val_dataloader(), self._ranks)
        self.train(was_training)
        return chosen

    def _score(self, stage: str, calibrate: bool) -> None:
        parts, self._rows = self._rows, []
        self._release()
        if parts:
            rows = scoring.joined(parts)
            score = self.latest[stage] = scoring.score(
                self.objective, rows, self.monitor, calibrate
            )
            self.test_rows = rows if stage == "test" else None
            if not calibrate and (data := self._data):
                own = data.split.stages[stage]
                score.metrics.update(own.cached("references", lambda: data.task.references(own)))
            self._log(stage, score.metrics)

    def _log(self, stage: str, values: dict[str, float]) -> None:
        named = {f"{stage}/{name}": value for name, value in values.items()}
        self.log_dict(named, batch_size=1, sync_dist=self.trainer.world_size > 1)

    def config(self) -> dict[str, Any]:
        """The constructor's arguments as plain data."""
        names = ("lr", "weight_decay", "optimizer", "optimizer_args", "scheduler", "scheduler_args")
        options = {name: getattr(self, name) for name in (*names, "monitor", "pretrained")}
        options |= {"freeze": self.frozen, "diagnostics": self.diagnostics is not None}
        try:
            return plain({"encoder": self.encoder, "task": self.task, **options})
        except TypeError as error:
            raise InputError(
                f"optimizer_args or scheduler_args cannot be stored: {error}. Use numbers and "
                "lists, or override configure_optimizers."
            ) from error

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        assert self.spec is not None
        checkpoint[checkpoints.KEY] = {
            "format": checkpoints.FORMAT,
            "version": lightning_gnn.__version__,
            "spec": plain(asdict(self.spec)),
            # The checkpoint has the weights, and must open without the file that they began as.
            "model": {k: v for k, v in self.config().items() if k != "pretrained"},
            "origin": self.encoder.origin,
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        stored = checkpoints.description(checkpoint)
        spec, data = GraphSpec(**stored["spec"]), self._data
        if self.spec is None:
            self.build(spec)
        checkpoints.check_shapes(checkpoint["state_dict"], self.state_dict())
        self.encoder.origin = stored["origin"]
        if data is not None and self.trainer.state.fn == TrainerFn.FITTING:
            provenance.check_same_data(self.encoder.origin, data.fingerprints())
            provenance.check_options(stored["model"], self.config(), resuming=True)
            provenance.warn_of_other_batches(self.encoder.origin, data)
            for state in checkpoint.get("lr_schedulers", []):
                optimizers.check_span(state, self.trainer.max_epochs, self.scheduler_args or {})
        elif self.spec != spec:  # built from other data, but the weights need their own scaling
            self.spec, self.encoder.spec = None, spec
            self.build(spec)
            if data is not None:
                data.follow(spec, labelled=self.trainer.state.fn != TrainerFn.PREDICTING)

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: Any,
        map_location: Any = "cpu",
        *,
        strict: bool = True,
        weights_only: bool | None = True,
        **overrides: Any,
    ) -> Self:
        """Rebuild a model from its checkpoint alone, in evaluation mode.

        Args:
            checkpoint_path: The file.
            map_location: The device for the model.
            strict: Whether the checkpoint must hold exactly the model's weights.
            weights_only: The file is always read with ``weights_only=True``.
            overrides: Constructor arguments that replace the stored ones.
        """
        checkpoint = checkpoints.read(checkpoint_path)
        stored = checkpoints.description(checkpoint)["model"]
        # A subclass may take fewer of the arguments, and its own through save_hyperparameters().
        takes = inspect.signature(cls).parameters
        if not any(each.kind is each.VAR_KEYWORD for each in takes.values()):
            stored = {name: value for name, value in stored.items() if name in takes}
        model = cls(**checkpoint.get("hyper_parameters", {}) | stored | overrides)
        return model.restore(checkpoint, strict).to(map_location or "cpu").eval()

    def restore(self, checkpoint: dict[str, Any], strict: bool = True) -> Self:
        """Build as a loaded checkpoint says, and take its weights."""
        weights = checkpoint["state_dict"]
        with warnings.catch_warnings(action="ignore", category=GraphWarning):  # given at training
            self.build(GraphSpec(**checkpoints.description(checkpoint)["spec"]))
        if any(value.dtype is torch.float64 for value in weights.values()):
            self.double()
        if not strict:
            weights = {name: weights.get(name, own) for name, own in self.state_dict().items()}
        self.on_load_checkpoint(checkpoint | {"state_dict": weights})
        self.load_state_dict(weights)
        return self

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        weights = super().state_dict(*args, **kwargs)
        if self.spec is not None and hasattr(weights, "_metadata"):
            built = {"spec": asdict(self.spec), "task": self.task.config()}
            weights._metadata[checkpoints.KEY] = plain(built)
        return weights

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        # After ddp_spawn the launching process gets only weights, for a model it never built.
        built = getattr(state_dict, "_metadata", {}).get(checkpoints.KEY)
        if self.spec is None and built:
            self._task = self._task or Task.create(built["task"])
            self.build(GraphSpec(**built["spec"]))
        return super().load_state_dict(state_dict, *args, **kwargs)
