"""The half of ``GraphModule`` that validates, tests and predicts."""

from typing import Any

import lightning as L
from lightning.pytorch.trainer.states import TrainerFn
from torch import nn
from torch.optim.lr_scheduler import ReduceLROnPlateau

from lightning_gnn.encoders import Encoder
from lightning_gnn.encoders.base import NO_WEIGHTS
from lightning_gnn.errors import InputError, MonitorError
from lightning_gnn.graph import Batch, GraphSpec
from lightning_gnn.graph.parts import together
from lightning_gnn.tasks import NodeTask, Objective, Task
from lightning_gnn.tasks.base import Rows
from lightning_gnn.training import callbacks
from lightning_gnn.training.as_pyg import PyGModel
from lightning_gnn.training.datamodule import GraphDataModule
from lightning_gnn.training.inference import predictions, scoring
from lightning_gnn.training.ranks import Ranks


class ScoredModule(L.LightningModule):
    """Gathers the rows of a stage from all batches and devices, and scores them once."""

    encoder: Encoder
    objective: Objective
    spec: GraphSpec | None
    monitor: str | None
    monitor_mode: str | None
    scheduler: str | None
    baselines: bool
    _task: Task | None

    def __init__(self) -> None:
        super().__init__()
        self.latest: dict[str, scoring.Score] = {}
        self.test_rows: Rows | None = None
        self.predicts_embeddings = False
        self.predicts_logits = False
        self._stage_rows: list[Rows] = []
        self._layerwise_embeddings: Any = None

    @property
    def task(self) -> Task:
        """The model's own task, or else that of the data that it has met, or else ``node``."""
        return self._task or NodeTask()

    @property
    def _data(self) -> GraphDataModule | None:
        data = getattr(self._trainer, "datamodule", None)
        return data if isinstance(data, GraphDataModule) else None

    @property
    def _ranks(self) -> Ranks:
        """Only our own loaders are known to give each rank other items."""
        return Ranks.of(self._trainer if self._data else None)

    @property
    def _watch(self) -> scoring.Watch:
        return scoring.Watch(self.monitor, self.monitor_mode)

    def as_pyg(self) -> nn.Module:
        """The built model with the signature of PyG's, as PyG's ``Explainer`` and Captum need it.

        It is called as ``model(x, edge_index, edge_weight=None, edge_attr=None, edge_type=None)``,
        and returns the logits or predictions of each node. For the task ``graph`` it also takes
        ``batch``, and for the task ``link`` it takes ``edge_label_index``.
        """
        if self.spec is None:
            raise InputError(NO_WEIGHTS.format("model"))
        return PyGModel(self.encoder, self.objective)

    def _rows(self, batch: Batch) -> Rows:
        callbacks.apply_pruning_masks(self)
        with together(batch.graph):
            return self.objective(self.encoder, batch)

    def validation_step(self, batch: Batch, index: int) -> Rows:
        """The step's rows from all ranks, on the CPU, such as ``output``, ``y`` and ``loss``."""
        self._stage_rows.append(self._gather(self._rows(batch), batch))
        return dict(self._stage_rows[-1])

    def test_step(self, batch: Batch, index: int) -> Rows:
        """As ``validation_step``."""
        return ScoredModule.validation_step(self, batch, index)

    def predict_step(self, batch: Batch, index: int) -> dict[str, Any]:
        """The prediction file's columns, as tensors and Arrow text. Each rank has all the rows."""
        if self.predicts_embeddings:
            with together(batch.graph):
                rows = predictions.rows_with_embeddings(self.encoder, self.objective, batch)
        else:
            rows = self._rows(batch)
        rows = scoring.joined([self._gather(rows, batch)])
        parts = self.task, self.objective, batch.graph
        return predictions.columns_of(*parts, rows, logits=self.predicts_logits)

    def on_validation_epoch_end(self) -> None:
        fitting = self.trainer.state.fn == TrainerFn.FITTING
        self._score("val", calibrate=fitting)
        # Lightning would step this kind after the epoch's checkpoint, and resuming would lose that.
        if fitting and self.scheduler is not None and not self.trainer.sanity_checking:
            for config in self.trainer.lr_scheduler_configs:
                if isinstance(config.scheduler, ReduceLROnPlateau):
                    config.scheduler.step(self.latest["val"].metrics["loss"])

    def on_validation_end(self) -> None:
        if "val" in self.latest:
            self._validation_score()

    def _validation_score(self) -> scoring.Score:
        """The latest one, once subclasses and callbacks have logged their metrics too."""
        try:
            logged = self.trainer.callback_metrics
            self.latest["val"] = self._watch.with_logged(self.latest["val"], self.objective, logged)
        except MonitorError:
            if self.trainer.state.fn == TrainerFn.FITTING and not self.trainer.sanity_checking:
                raise
        return self.latest["val"]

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
        score = scoring.score(self.objective, rows, self._watch, calibrate)
        if self.baselines and not calibrate and (data := self._data):
            stage = data.split.stages[stage_name]
            with together(stage.graph):
                references = stage.cached("references", lambda: data.task.references(stage))
            score.metrics.update(references)
        self.latest[stage_name] = score
        self.test_rows = rows if stage_name == "test" else None
        self._log(stage_name, score.metrics)

    def _log(self, stage_name: str, metrics: dict[str, float]) -> None:
        named = {f"{stage_name}/{name}": value for name, value in metrics.items()}
        self.log_dict(named, batch_size=1, sync_dist=self.trainer.world_size > 1)
