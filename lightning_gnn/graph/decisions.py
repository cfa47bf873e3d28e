"""What was decided about data where its files and options left something open."""

from dataclasses import dataclass

# The version of the rules that make such decisions. A model keeps those that it was trained under.
RULES = 2


@dataclass(frozen=True)
class Decision:
    """One entry of the record from which a dataset's summary, warnings and check are all made.

    Attributes:
        topic: What it is about, such as ``direction``, ``labels``, ``ids`` or ``time``.
        text: What was decided, with the evidence.
        remedy: If the decision is in doubt, the option that settles it. It is then a warning.
        stated: Whether the user or the file said so, which leaves no room for doubt.
    """

    topic: str
    text: str
    remedy: str = ""
    stated: bool = False

    @property
    def warning(self) -> str:
        """The message of a decision that is in doubt."""
        return f"{self.text} {self.remedy}"


@dataclass(frozen=True)
class Conventions:
    """What a trained model has fixed about the way its data is used.

    Attributes:
        cutoffs: Whether its items were seen as of their times. None leaves that to the data.
        rules: The version of the rules. Under version 1, edges of one time keep their rows' order.
        targets: JSON of its ``spec.targets``, if it predicts from the labels of edges.
    """

    cutoffs: bool | None = None
    rules: int = RULES
    targets: str = ""
