"""Many runs: ``auto`` chooses among them on validation, and ``compare`` sums them up."""

from lightning_gnn.experiments.automatic import auto
from lightning_gnn.experiments.comparison import compare

__all__ = ["auto", "compare"]
