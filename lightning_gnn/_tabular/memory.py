"""Guesses that a model remembers, so that new files are read like its training files."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Memory:
    """Decisions such as a column's decimal mark. Checkpoints store the keys, so they never change.

    Attributes:
        training: What was decided for the training files. It is empty without a trained model.
        decided: What has been decided for the files being read.
    """

    training: dict[str, str] = field(default_factory=dict)
    decided: dict[str, str] = field(default_factory=dict)
