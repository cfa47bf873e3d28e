"""The arguments of ``GraphDataModule``, as one record."""

from dataclasses import dataclass
from typing import Any

from lightning_gnn.datasets import Dataset
from lightning_gnn.samplers import Sampler
from lightning_gnn.training.inference.evaluation import EvaluationOptions
from lightning_gnn.training.preparation.transforms import Transforms


@dataclass(frozen=True)
class DataOptions:
    """What the user chose, but for the task. ``dataset`` is None for a Python object."""

    dataset: Dataset | None
    sampler: Sampler | None
    add_reverse_edges: bool
    num_workers: int | None
    seed: int | None
    evaluation: EvaluationOptions
    featureless: str | None
    transforms: Transforms
    rules: int | None = None

    def config(self) -> dict[str, Any]:
        """The options as plain data, as ``config.yaml`` and checkpoints store them."""
        return {
            "dataset": None if self.dataset is None else self.dataset.config(),
            "sampler": None if self.sampler is None else self.sampler.config(),
            "add_reverse_edges": self.add_reverse_edges,
            "num_workers": self.num_workers,
            "seed": self.seed,
            "evaluation": self.evaluation.mode,
            "memory_limit": self.evaluation.memory_limit,
            "spill_dir": self.evaluation.spill_dir,
            "featureless": self.featureless,
            "transforms": self.transforms.config(),
            **({"rules": self.rules} if self.rules else {}),
        }
