"""One choice of encoder, optimizer, task options and transforms, as plain data."""

from dataclasses import asdict, dataclass, field
from typing import Any

from lightning_gnn.component import options_of, plain
from lightning_gnn.encoders import Encoder
from lightning_gnn.tasks import Task
from lightning_gnn.training import GraphModule


@dataclass(frozen=True)
class Setting:
    """What ``auto`` varies between its trials. Nothing here changes the split or the metric.

    Attributes:
        name: Its name on the leaderboard.
        encoder: A plugin's name, or None for the defaults of ``fit``.
        options: The encoder's options.
        lr: None takes the default.
        weight_decay: None takes the default.
        task: Options of the task, which apply where the user left them at their defaults.
        transforms: Plugin names that follow the user's transforms.
    """

    name: str
    encoder: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    lr: float | None = None
    weight_decay: float | None = None
    task: dict[str, Any] = field(default_factory=dict)
    transforms: list[str] = field(default_factory=list)

    def make_encoder(self) -> Encoder | None:
        if self.encoder is None:
            return None
        return Encoder.create({"class_path": self.encoder, "init_args": self.options})

    def make_task(self, task: Task) -> Task:
        """The user's task with this setting's options. A plugin's task is left as it is."""
        if not type(task).__module__.startswith("lightning_gnn."):
            return task
        defaults, given = options_of(type(task)), task.config()["init_args"]
        changes = {
            name: value
            for name, value in self.task.items()
            if name in defaults and name in given and _is_default(given[name], defaults[name])
        }
        return task._with(**changes) if changes else task

    def make_model(self, task: Task, **options: Any) -> GraphModule:
        encoder = self.make_encoder()
        return GraphModule(encoder, self.make_task(task), self.lr, self.weight_decay, **options)

    def is_like(self, other: "Setting") -> bool:
        """Whether the two differ only in their names, or in spelling out a default."""

        def essence(setting: Setting) -> tuple[Any, ...]:
            encoder = setting.make_encoder()
            config = None if encoder is None else encoder.config()
            return config, setting.lr, setting.weight_decay, setting.task, setting.transforms

        return self.encoder == other.encoder and essence(self) == essence(other)

    def describe(self) -> str:
        """All but the name and the encoder, in one line."""
        values = self.options | {"lr": self.lr, "weight_decay": self.weight_decay} | self.task
        parts = [f"{name}={_short(value)}" for name, value in values.items() if value is not None]
        return " ".join([*parts, *self.transforms])

    def as_data(self) -> dict[str, Any]:
        return {name: value for name, value in plain(asdict(self)).items() if value not in ({}, [])}


def _is_default(value: Any, default: Any) -> bool:
    return (value["class_path"] if isinstance(value, dict) else value) == default


def _short(value: Any) -> str:
    if isinstance(value, dict):
        options = ",".join(f"{name}={item}" for name, item in value.get("init_args", {}).items())
        return f"{value['class_path']}({options})"
    return f"{value:.3g}" if isinstance(value, float) else str(value)
