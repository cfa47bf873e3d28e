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

from lightning_gnn.component import plain
from lightning_gnn.diagnostics.callback import Diagnostics
from lightning_gnn.encoders import Encoder
from lightning_gnn.errors import GraphWarning, InputError, warn
from lightning_gnn.graph import Batch, GraphSpec
from lightning_gnn.ops import release_memory
from lightning_gnn.tasks import NodeTask, Objective, Task
from lightning_gnn.tasks.base import Rows
from lightning_gnn.training.checkpoint import checkpoints, provenance
from lightning_gnn.training.checkpoint.pretrained import pretrained_encoder
from lightning_gnn.training.datamodule import GraphDataModule
from lightning_gnn.training.inference import predictions, scoring
from lightning_gnn.training.optimizers import Optimization
from lightning_gnn.training.ranks import Ranks


class GraphModule(L.LightningModule):
    """Trains an encoder on a task. The weights are made once the data's widths are known.

    Args:
        encoder: Turns nodes into embeddings. By default ``grand``.
        task: What is learned. By default the data's task, or else ``node``.
        lr: The learning rate.
        weight_decay: Passed to the optimizer, for all parameters.
        optimizer: A class of ``torch.optim``, such as ``adam``, ``adamw``, ``adamax`` or ``sgd``.
        optimizer_args: More arguments of the optimizer.
        scheduler: ``cosine``, ``plateau``, ``step``, ``exponential`` or a class of
            ``torch.optim.lr_scheduler``. It steps once an epoch.
        scheduler_args: Arguments of the scheduler.
        monitor: The validation metric that chooses the best epoch, such as ``loss`` or ``f1``.
            By default the task's main one. The loss breaks ties.
        pretrained: A checkpoint of any task, whose encoder is fine-tuned.
        freeze: Train only the task's head, with the encoder in evaluation mode.
        diagnostics: Measure batches, time and oversmoothing, for the loggers and the report.

    Attributes:
        objective: The task's head, loss and metrics, which exist once the model is built.
        spec: What the model was built for; None before that.

    Example:
        >>> data = GraphDataModule("synthetic")
        >>> model = GraphModule("gcn", "node", lr=0.005).build(data.spec)
        >>> model(data.transformed.as_batch()).shape
        torch.Size([2000, 64])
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
        self.lr = lr
        self.weight_decay = weight_decay
        self.optimizer = optimizer
        self.optimizer_args = optimizer_args
        self.scheduler = scheduler
        self.scheduler_args = scheduler_args
        self._optimization().check()
        self.monitor = monitor
        self.frozen = freeze
        self.pretrained = pretrained and str(Path(pretrained).expanduser().resolve())
        if self.pretrained:
            self.encoder = pretrained_encoder(self.pretrained, encoder)
        else:
            self.encoder = Encoder.create("grand" if encoder is None else encoder)
        self._task = None if task is None else Task.create(task)
        self.diagnostics = Diagnostics() if diagnostics else None

        self.objective: Objective
        self.spec: GraphSpec | None = None
        self.tally = scoring.Tally()
        self.latest: dict[str, scoring.Score] = {}
        self.test_rows: Rows | None = None
        self.predicts_embeddings = False
        self._stage_rows: list[Rows] = []
        self._layerwise_embeddings: Any = None

    @property
    def task(self) -> Task:
        """The model's own task, or else that of the data that it has met, or else ``node``."""
        return self._task or NodeTask()

    def config(self) -> dict[str, Any]:
        """The constructor's arguments as plain data."""
        return {
            "encoder": self.encoder.config(),
            "task": self.task.config(),
            **self._optimization().config(),
            "monitor": self.monitor,
            "pretrained": self.pretrained,
            "freeze": plain(self.frozen),
            "diagnostics": self.diagnostics is not None,
        }

    def forward(self, batch: Batch) -> Tensor:
        """``[seeds, out_dim]``: the encoder's embedding of each seed node."""
        return self.encoder(batch)

    # Set-up

    def setup(self, stage: str) -> None:
        # Lightning trips a deprecation in torch for every loader, also in spawned processes.
        warnings.filterwarnings("ignore", message=r".*LeafSpec.*")
        if self._data is not None:
            self._set_up(self._data, stage)
        elif self.spec is None:
            raise InputError(
                "The model has no weights yet. Pass a GraphDataModule to the Trainer, or call "
                "model.build(data.spec) first."
            )

    def _set_up(self, data: GraphDataModule, stage: str) -> None:
        """All that happens between a new model and its first batch."""
        training = stage == "fit"
        labelled = stage != "predict" or self.spec is None
        trained_spec = self.spec
        if trained_spec is None and self.encoder.spec is not None:
            # A pretrained encoder fixes the inputs, and its new head takes this data's classes.
            trained_spec = replace(self.encoder.spec, targets={})

        self.share_task(data, training)
        prepared = data.prepare_for(self.task, trained_spec, labelled)
        self.build(prepared.spec if labelled else prepared.input_spec)
        prepared = prepared.for_encoder(self.encoder, training, data.trainer)
        provenance.warn_of_other_data(self.encoder, prepared, scored=labelled)
        data._serve(prepared, training)

    def share_task(self, data: GraphDataModule, training: bool) -> None:
        """Let whichever side was given no task take the other's."""
        self._task = data.agree_on_task(self._task, training)

    def build(self, spec: GraphSpec) -> Self:
        """Make the weights for ``GraphDataModule.spec``. If they exist, check that they fit it."""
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

    def configure_callbacks(self) -> list[L.Callback]:
        if self.diagnostics is None or self.diagnostics in self.trainer.callbacks:  # type: ignore[attr-defined]
            return []
        return [self.diagnostics]

    def configure_optimizers(self) -> Any:
        if not any(parameter.requires_grad for parameter in self.parameters()):
            raise InputError("The encoder is frozen and the task has no weights. Leave freeze out.")
        return self._optimization().configure(self.parameters(), self.trainer)

    def teardown(self, stage: str) -> None:
        release_memory()

    def _optimization(self) -> Optimization:
        """Made anew each time, since Lightning's ``lr_find`` changes the attribute ``lr``."""
        return Optimization(**{name: getattr(self, name) for name in Optimization.__annotations__})

    @property
    def _data(self) -> GraphDataModule | None:
        data = getattr(self._trainer, "datamodule", None)
        return data if isinstance(data, GraphDataModule) else None

    @property
    def _ranks(self) -> Ranks:
        """Only our own loaders are known to give each rank other items."""
        return Ranks.of(self._trainer if self._data else None)

    # Training

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.encoder.train(mode and not self.frozen)
        return self

    def on_train_start(self) -> None:
        self.train()
        self.encoder.adopt(None)
        if data := self._data:
            earlier = self.encoder.origin
            if self.frozen and not earlier:
                warn(
                    "freeze keeps the encoder at its random start. Set pretrained to a checkpoint."
                )
            origin = provenance.origin_of(data._latest(), data.seed, self._ranks.size, earlier)
            if pretrained := self.pretrained or earlier.get("training", {}).get("pretrained"):
                origin["training"] |= {"pretrained": pretrained, "freeze": self.frozen}
            self.encoder.origin = origin
        for logger in self.loggers:
            logger.log_hyperparams(self.config())

    def training_step(self, batch: Batch, index: int) -> Tensor:
        # Lightning does not restore random state, so a resumed run would get other dropout.
        if batch.step_seed is not None:
            generators: Any = torch.default_generator if self.device.type == "cpu" else torch
            generators.manual_seed(batch.step_seed)
        losses = self.objective(self.encoder, batch)["loss"]
        weights = batch.loss_weights
        loss = (losses if weights is None else losses * weights).mean()

        count = len(losses) if batch.loss_share else 0
        weighted_count = count if weights is None else count * weights.mean()
        self.tally.add(count * loss.detach(), weighted_count, self.encoder.statistics())
        if self.trainer.world_size > 1:  # a parameter that one rank does not use would hang all
            loss = loss + 0 * sum(p.flatten()[:1].sum() for p in self.parameters())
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
        if data := self._data:
            self.choose_on_validation(data)

    def choose_on_validation(self, data: GraphDataModule) -> bool:
        """Adopt the best of the encoder's alternatives, such as GRAND's times, if it has any."""
        was_training = self.training
        self.eval()
        batches = (batch.to(self.device) for batch in data.val_dataloader())
        adopted = scoring.adopt_best_alternative(
            self.encoder, self.objective, self.monitor, batches, self._ranks
        )
        self.train(was_training)
        return adopted

    # Evaluation and inference

    def validation_step(self, batch: Batch, index: int) -> None:
        self._stage_rows.append(self._gather(self.objective(self.encoder, batch), batch))

    def test_step(self, batch: Batch, index: int) -> None:
        self._stage_rows.append(self._gather(self.objective(self.encoder, batch), batch))

    def predict_step(self, batch: Batch, index: int) -> dict[str, Any]:
        """The prediction file's columns, as tensors and Arrow text. Each rank has all the rows."""
        if self.predicts_embeddings:
            rows = predictions.rows_with_embeddings(self.encoder, self.objective, batch)
        else:
            rows = self.objective(self.encoder, batch)
        rows = scoring.joined([self._gather(rows, batch)])
        return predictions.columns_of(self.task, self.objective, batch.graph, rows)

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

    def on_predict_end(self) -> None:
        self._release_embeddings()

    def _gather(self, rows: Rows, batch: Batch) -> Rows:
        self._layerwise_embeddings = batch.lookup
        return self._ranks.gather_rows(rows, batch.loss_share)

    def _release_embeddings(self) -> None:
        """Embeddings that were computed layer by layer belong to the weights of that moment."""
        if self._layerwise_embeddings is not None:
            self._layerwise_embeddings.release()
        self._layerwise_embeddings = None

    def _score(self, stage_name: str, calibrate: bool) -> None:
        parts, self._stage_rows = self._stage_rows, []
        self._release_embeddings()
        if not parts:
            return
        rows = scoring.joined(parts)
        score = scoring.score(self.objective, rows, self.monitor, calibrate)
        if not calibrate and (data := self._data):
            stage = data.split.stages[stage_name]
            score.metrics.update(stage.cached("references", lambda: data.task.references(stage)))
        self.latest[stage_name] = score
        self.test_rows = rows if stage_name == "test" else None
        self._log(stage_name, score.metrics)

    def _log(self, stage_name: str, metrics: dict[str, float]) -> None:
        named = {f"{stage_name}/{name}": value for name, value in metrics.items()}
        self.log_dict(named, batch_size=1, sync_dist=self.trainer.world_size > 1)

    # Checkpoints

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        assert self.spec is not None
        checkpoints.describe(checkpoint, self.spec, self.config(), self.encoder.origin)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        stored = checkpoints.description(checkpoint)
        stored_spec = GraphSpec(**stored["spec"])
        if self.spec is None:
            self.build(stored_spec)
        checkpoints.check_shapes(checkpoint["state_dict"], self.state_dict())
        self.encoder.origin = stored["origin"]
        data = self._data
        if data is not None and self.trainer.state.fn == TrainerFn.FITTING:
            provenance.check_resumable(stored, self.config(), data.fingerprints(), self._ranks.size)
            self._optimization().check_resumable(checkpoint, self.trainer.max_epochs)
        elif self.spec != stored_spec:  # built from other data, but the weights need their scaling
            self.spec = None
            self.encoder.spec = stored_spec
            self.build(stored_spec)
            if data is not None:
                data.follow(stored_spec, labelled=self.trainer.state.fn != TrainerFn.PREDICTING)
                data.pair(self.encoder, training=False)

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
            weights_only: Has no effect: the file is always read with ``weights_only=True``.
            overrides: Constructor arguments that replace the stored ones.
        """
        checkpoint = checkpoints.read(checkpoint_path)
        arguments = checkpoints.description(checkpoint)["model"]
        # A subclass may take fewer of the arguments, and its own through save_hyperparameters().
        accepted = inspect.signature(cls).parameters
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in accepted.values()):
            arguments = {name: value for name, value in arguments.items() if name in accepted}
        model = cls(**checkpoint.get("hyper_parameters", {}) | arguments | overrides)
        return model.restore(checkpoint, strict).to(map_location or "cpu").eval()

    def restore(self, checkpoint: dict[str, Any], strict: bool = True) -> Self:
        """Build the model as a loaded checkpoint describes it, and take its weights."""
        weights = checkpoint["state_dict"]
        with warnings.catch_warnings(action="ignore", category=GraphWarning):  # given at training
            self.build(GraphSpec(**checkpoints.description(checkpoint)["spec"]))
        if any(value.dtype is torch.float64 for value in weights.values()):
            self.double()
        if not strict:
            weights = {name: weights.get(name, new) for name, new in self.state_dict().items()}
        self.on_load_checkpoint(checkpoint | {"state_dict": weights})
        self.load_state_dict(weights)
        return self

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        weights = super().state_dict(*args, **kwargs)
        if self.spec is not None and hasattr(weights, "_metadata"):
            built_from = {"spec": asdict(self.spec), "task": self.task.config()}
            weights._metadata[checkpoints.KEY] = plain(built_from)
        return weights

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        # After ddp_spawn the launching process gets only weights, for a model it never built.
        built_from = getattr(state_dict, "_metadata", {}).get(checkpoints.KEY)
        if self.spec is None and built_from:
            self._task = self._task or Task.create(built_from["task"])
            self.build(GraphSpec(**built_from["spec"]))
        return super().load_state_dict(state_dict, *args, **kwargs)
