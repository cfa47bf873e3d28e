"""The LightningModule: encoder + task."""

import inspect
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from typing import Any, Literal, Self

import torch
from lightning.pytorch.trainer.states import TrainerFn
from torch import Tensor, nn

from lightning_gnn._support import objects
from lightning_gnn._support.files import local_path
from lightning_gnn.component import plain
from lightning_gnn.diagnostics.callback import Diagnostics
from lightning_gnn.encoders import Encoder
from lightning_gnn.errors import GraphWarning, InputError, check_choice, warn
from lightning_gnn.graph import Batch, GraphSpec
from lightning_gnn.graph.decisions import RULES
from lightning_gnn.graph.parts import together
from lightning_gnn.ops import release_memory
from lightning_gnn.tasks import Task
from lightning_gnn.training import callbacks, defaults, subclasses
from lightning_gnn.training.checkpoint import checkpoints, provenance
from lightning_gnn.training.checkpoint.pretrained import pretrained_encoder, take_head
from lightning_gnn.training.datamodule import GraphDataModule
from lightning_gnn.training.optimizers import Optimization
from lightning_gnn.training.preparation.prepared import PreparedData
from lightning_gnn.training.preparation.queries import spec_for
from lightning_gnn.training.preparation.traits import Traits
from lightning_gnn.training.preparation.user_encoders import match_head
from lightning_gnn.training.trained_module import TrainedModule


class GraphModule(TrainedModule):
    """Trains an encoder on a task. The weights are made once the data's widths are known.

    If the encoder, the learning rate or the weight decay is left out, a few rules choose it from
    the training data when the model first meets it. The run prints the choice, and stores it.

    Args:
        encoder: Turns nodes into embeddings: a plugin, or any ``nn.Module`` as ``ModuleEncoder``
            takes it. By default one that suits the data, 64 wide.
        task: What is learned. By default the data's task, or else ``node``.
        lr: The learning rate. By default 0.01, or that of the default encoder.
        weight_decay: Passed to the optimizer, for all parameters. By default Adam's depends on
            the data, and any other optimizer has none.
        optimizer: A class of ``torch.optim``, such as ``adam``, ``adamw``, ``adamax`` or ``sgd``.
        optimizer_args: More arguments of the optimizer.
        scheduler: ``cosine``, ``plateau``, ``step``, ``exponential`` or a class of
            ``torch.optim.lr_scheduler``.
        scheduler_args: Arguments of the scheduler.
        monitor: The validation metric that chooses the best epoch, such as ``f1`` or one that a
            subclass logs. By default the task's main one. The loss breaks ties.
        pretrained: A checkpoint of any task, whose encoder is fine-tuned. The data may have grown.
        freeze: Train only the task's head, with the encoder in evaluation mode.
        diagnostics: Measure batches, time and oversmoothing, for the loggers and the report.
        baselines: Score simple models beside this one, such as trees or popularity.
        monitor_mode: Whether the monitor is best at its ``min`` or ``max``, if it does not say.
        scheduler_interval: Whether the scheduler steps after each ``epoch`` or each ``step``.
        parameter_groups: The optimizer's options for the parameters whose names match a pattern,
            such as ``{"encoder.*": {"lr": 0.001}, "*.bias": {"weight_decay": 0}}``.
        keep_head: Also start from the head of ``pretrained``, if it has the same task and labels.

    Attributes:
        objective: The task's head, loss and metrics, which exist once the model is built.
        predicts_logits: Set it to get a classifier's logits from ``trainer.predict`` too.
        spec: What the model was built for; None before that.

    Example:
        >>> data = GraphDataModule("synthetic")
        >>> model = GraphModule("gcn", "node", lr=0.005).build(data.spec)
        >>> model(data.transformed.as_batch()).shape
        torch.Size([2000, 64])
    """

    def __init__(
        self,
        encoder: Encoder | nn.Module | str | None = None,
        task: Task | str | None = None,
        lr: float | None = None,
        weight_decay: float | None = None,
        optimizer: str = "adam",
        optimizer_args: dict[str, Any] | None = None,
        scheduler: str | None = None,
        scheduler_args: dict[str, Any] | None = None,
        monitor: str | None = None,
        pretrained: str | None = None,
        freeze: bool = False,
        diagnostics: bool = True,
        baselines: bool = True,
        monitor_mode: Literal["min", "max"] | None = None,
        scheduler_interval: Literal["epoch", "step"] = "epoch",
        parameter_groups: dict[str, dict[str, Any]] | None = None,
        keep_head: bool = True,
    ) -> None:
        super().__init__()
        self._added_arguments = subclasses.added_arguments(inspect.currentframe(), GraphModule)
        check_choice("monitor_mode", monitor_mode, ("min", "max", None))
        if monitor_mode and not monitor:
            raise InputError("monitor_mode has no effect alone. Set monitor too.")
        self.lr = defaults.LEARNING_RATE if lr is None else lr
        self.weight_decay = defaults.WEIGHT_DECAY if weight_decay is None else weight_decay
        self.optimizer = optimizer
        self.optimizer_args = optimizer_args
        self.scheduler = scheduler
        self.scheduler_args = scheduler_args
        self.scheduler_interval = scheduler_interval
        self.parameter_groups = parameter_groups
        self._optimization().check()
        self.monitor, self.monitor_mode = monitor, monitor_mode
        self.frozen, self.keep_head = freeze, keep_head
        self.pretrained = pretrained and str(local_path(pretrained).resolve())
        if self.pretrained:
            self.encoder = pretrained_encoder(self.pretrained, encoder)
        else:
            self.encoder = Encoder.create("grand" if encoder is None else encoder)
        self._task = None if task is None else Task.create(task)
        self.diagnostics = Diagnostics() if diagnostics else None
        self.baselines = baselines

        given = {"encoder": self.pretrained or encoder, "lr": lr, "weight_decay": weight_decay}
        self._left_out = self._values_of(name for name in given if given[name] is None)
        self._rules_have_run = False
        self._defaults_note = ""
        self.spec: GraphSpec | None = None
        self._resumed_spec: GraphSpec | None = None
        self._set_up_for: tuple[Any, ...] = ()

    def config(self) -> dict[str, Any]:
        """The constructor's arguments as plain data."""
        return {
            "encoder": self.encoder.config(),
            "task": self.task.config(),
            **self._optimization().config(),
            "monitor": self.monitor,
            "monitor_mode": self.monitor_mode,
            "pretrained": self.pretrained,
            "freeze": plain(self.frozen),
            "diagnostics": self.diagnostics is not None,
            "baselines": plain(self.baselines),
            "keep_head": plain(self.keep_head),
        }

    def _subclass(self) -> dict[str, Any]:
        """A subclass's path and the arguments that it adds, or nothing."""
        path = {"class_path": objects.path_of(type(self))}
        return {} if type(self) is GraphModule else path | self._added_arguments

    def _settings(self) -> dict[str, Any]:
        settings = self.config()
        if not self._uses_our_optimizer:  # a subclass's optimizer has at most what it was passed
            parameters = inspect.signature(GraphModule).parameters
            unset = {
                n for n in Optimization.__annotations__ if settings[n] == parameters[n].default
            }
            for name in unset | (self._open_options() - {"encoder"}):
                del settings[name]
        return self._subclass() | subclasses.accepted(type(self), settings)

    def forward(self, batch: Batch) -> Tensor:
        """``[seeds, out_dim]``: the encoder's embedding of each seed node."""
        return self.encoder(batch)

    # Set-up

    def setup(self, stage: str) -> None:
        # Lightning trips a deprecation in torch for every loader, also in spawned processes.
        warnings.filterwarnings("ignore", message=r".*LeafSpec.*")
        self._fit_the_trainer()
        done, self._set_up_for = self._set_up_for, ()
        if self._data is not None:
            if done != (stage, id(self.encoder)):
                if self.spec is None or self.encoder.spec is None:
                    callbacks.refuse_if_weights_come_late(self.trainer)
                    self.spec = None
                self._set_up(self._data, stage)
            if stage == "fit":
                self._plan_row_updates()
        elif self.spec is None:
            raise InputError(
                "The model has no weights yet. Pass a GraphDataModule to the Trainer, or call "
                "model.build(data.spec) first."
            )

    def _set_up_early(self, data: GraphDataModule, stage: str) -> None:
        """Lightning sets callbacks up before the module, and some copy or freeze its weights."""
        waits_for_subclass = type(self).setup is not GraphModule.setup
        if stage == "fit" and (not waits_for_subclass or callbacks.need_weights(self.trainer)):
            self._set_up(data, stage)
            self._set_up_for = stage, id(self.encoder)

    def _set_up(self, data: GraphDataModule, stage: str) -> None:
        """All that happens between a new model and its first batch."""
        training = stage == "fit"
        labelled = stage != "predict" or self.spec is None
        prepared = self._prepare(data, training, labelled)
        if self._resumed_spec is not None:
            self.build(self._resumed_spec)
        earlier = self.pretrained if self.spec is None and self.keep_head else None
        self.build(prepared.spec if labelled else prepared.input_spec)
        if earlier and prepared.spec.rules > 1:
            self._has_kept_head = take_head(earlier, self.task, self.objective, prepared.spec)
        prepared = prepared.for_encoder(self.encoder, training, data.trainer)
        provenance.warn_of_other_data(self.encoder, prepared, scored=labelled)
        if labelled and self.task._lacks:
            warn(
                f"The checkpoint does not hold the task's {' and '.join(self.task._lacks)}, so the "
                "built-in ones are used. Pass the task again to load_from_checkpoint."
            )
        data._serve(prepared, training)

    def _prepare(self, data: GraphDataModule, training: bool, labelled: bool) -> PreparedData:
        """Prepare the data for this model, and choose from it the options that were left out."""
        trained_spec = self.spec or self._resumed_spec
        if trained_spec is None and self.encoder.spec is not None:
            # A pretrained encoder fixes the inputs, and its new head takes this data's classes.
            trained_spec = replace(self.encoder.spec, targets={})
        self.share_task(data, training)
        prepared = data.prepare_for(self.task, trained_spec, labelled)
        if labelled and not self._rules_have_run and (names := self._open_options()):
            if self.encoder.spec is not None:
                names.discard("encoder")
            with together(prepared.graph):
                traits = Traits.of(prepared)
            chosen, self._defaults_note = defaults.choose(
                traits, names, prepared._options, self.optimizer, self._uses_our_optimizer
            )
            self._take(chosen)
        return prepared

    def _values_of(self, names: Iterable[str]) -> dict[str, Any]:
        """With the encoder's options, so that it shows if the user changes one of them."""
        return {
            name: (self.encoder, self.encoder.config())
            if name == "encoder"
            else getattr(self, name)
            for name in names
        }

    def _open_options(self) -> set[str]:
        """The options that the user neither passed nor has set since."""
        current = self._values_of(self._left_out)
        return {name for name, value in self._left_out.items() if current[name] == value}

    def _take(self, settings: Mapping[str, Any]) -> None:
        """Give the open options the values of the rules, or those of a checkpoint."""
        names = self._open_options()
        for name in names & settings.keys():
            if name != "encoder":
                setattr(self, name, settings[name])
            elif (encoder := Encoder.create(settings[name])).config() != self.encoder.config():
                encoder.requires_grad_(not self.encoder._is_frozen)
                encoder._compiled = self.encoder._compiled
                self.encoder = encoder.to(self.device, self.dtype).train(self.training)  # type: ignore[arg-type]
                self.spec = None
        self._left_out = self._values_of(names)
        self._rules_have_run = True

    def _resume(self, stored: Mapping[str, Any]) -> None:
        """Take a run's options. One that began under earlier rules reads its data by those."""
        self._take(stored["model"])
        if (spec := GraphSpec(**stored["spec"])).rules < RULES and self.spec is None:
            self._resumed_spec = spec

    def share_task(self, data: GraphDataModule, training: bool) -> None:
        """Let whichever side was given no task take the other's."""
        self._task = data.agree_on_task(self._task, training)

    def build(self, spec: GraphSpec) -> Self:
        """Make the weights for ``GraphDataModule.spec``. If they exist, check that they fit it."""
        spec = spec_for(self.encoder, self.task, spec)
        if self.spec is None and self.pretrained:
            self.encoder._add_embeddings(spec)
        self.encoder.build(spec)
        if self.frozen:
            self.encoder.requires_grad_(False).eval()
        if self.spec is None:
            objective = self.task.objective(spec, self.encoder.out_dim)
            match_head(self.encoder, objective, spec.targets.get("kind"))
            self.objective = objective.to(self.device, self.dtype).train(self.training)  # type: ignore[arg-type]
            self.spec = spec
        elif spec.targets:
            self.task.check_targets(self.spec.targets, spec.targets)
        return self

    def teardown(self, stage: str) -> None:
        self._end_row_updates()
        release_memory()

    # Checkpoints

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        assert self.spec is not None
        checkpoints.describe(checkpoint, self.spec, self.config(), self.encoder.origin)
        if subclass := self._subclass():
            checkpoint[checkpoints.KEY]["subclass"] = subclass
        checkpoints.drop_annealing_functions(checkpoint)
        if "averaging_state" in checkpoint:  # thresholds were chosen for the averaged weights
            thresholds = {k: v for k, v in self.named_buffers() if k.endswith(".threshold")}
            checkpoint["state_dict"] |= {
                k: v for k, v in thresholds.items() if k in checkpoint["state_dict"]
            }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        stored = checkpoints.description(checkpoint)
        stored_spec = GraphSpec(**stored["spec"])
        data, was_built = self._data, self.spec is not None
        self._take(stored["model"])
        self._defaults_note = ""
        if self.spec is not None and stored_spec.rules < self.spec.rules:
            self.spec, self.encoder.spec = None, self.encoder.spec and stored_spec
        if self.spec is None:
            self.build(stored_spec)
            if was_built and data is not None:  # for another encoder, or by later rules
                self._set_up(data, self.trainer.state.fn or "fit")
        checkpoints.check_shapes(checkpoint["state_dict"], self.state_dict())
        self.encoder.origin = stored["origin"]
        if data is not None:
            checkpoints.check_source(self.trainer)
        if data is not None and self.trainer.state.fn == TrainerFn.FITTING:
            provenance.check_resumable(stored, self.config(), data.fingerprints(), self._ranks.size)
            self._optimization().check_resumable(checkpoint, self.trainer)
        elif vars(self.spec) != vars(stored_spec):  # the weights need the scaling of their data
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
        arguments = subclasses.stored_arguments(cls, checkpoints.description(checkpoint))
        model = cls(**checkpoint.get("hyper_parameters", {}) | arguments | overrides)
        return model.restore(checkpoint, strict).to(map_location or "cpu").eval()

    def restore(self, checkpoint: dict[str, Any], strict: bool = True) -> Self:
        """Build the model as a loaded checkpoint describes it, and take its weights."""
        weights = checkpoint["state_dict"]
        self._take(checkpoints.description(checkpoint)["model"])
        with warnings.catch_warnings(action="ignore", category=GraphWarning):  # given at training
            self.build(GraphSpec(**checkpoints.description(checkpoint)["spec"]))
        if any(value.dtype is torch.float64 for value in weights.values()):
            self.double()
        if self.task._lacks:  # the weights of a loss serve only that loss
            weights = {name: value for name, value in weights.items() if ".criterion." not in name}
        if not strict:
            weights = {name: weights.get(name, new) for name, new in self.state_dict().items()}
        self.on_load_checkpoint(checkpoint | {"state_dict": weights})
        self.load_state_dict(weights)
        return self

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        weights = super().state_dict(*args, **kwargs)
        if self.spec is not None and hasattr(weights, "_metadata"):
            built_from = {"spec": asdict(self.spec), "task": self.task.config()}
            if "encoder" in self._left_out:
                built_from |= {name: self.config()[name] for name in self._left_out}
            weights._metadata[checkpoints.KEY] = plain(built_from)
        return weights

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        # After ddp_spawn the launching process gets only weights, for a model it never built.
        built_from = getattr(state_dict, "_metadata", {}).get(checkpoints.KEY)
        if built_from and "encoder" in built_from:  # the rules chose it
            self._take(built_from)
        if self.spec is None and built_from:
            self._task = self._task or Task.create(built_from["task"])
            self.build(GraphSpec(**built_from["spec"]))
        return super().load_state_dict(state_dict, *args, **kwargs)
