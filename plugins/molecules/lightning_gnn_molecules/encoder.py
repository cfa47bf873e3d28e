"""GIN on embeddings of atoms and bonds."""

from dataclasses import replace
from typing import Any, ClassVar

from torch import Tensor, nn

from lightning_gnn import Batch, GraphSpec, InputError, ops
from lightning_gnn.encoders import GIN


class MoleculeGIN(GIN):
    """GIN with atom and bond embeddings, as in the Open Graph Benchmark's molecular baselines.

    An atom's input is the sum of one learned embedding for each of its categorical features, and
    in every layer a bond adds such a sum to its messages. Both are linear maps of the one-hot
    features. See Hu et al. 2020, "Open Graph Benchmark: Datasets for Machine Learning on Graphs".
    The options are those of ``GIN``.

    Example:
        >>> from lightning_gnn_molecules import MoleculeGIN
        >>> MoleculeGIN(hidden=300, layers=5).hidden
        300
    """

    portfolio: ClassVar = {
        "graphs": [
            {"layers": 3, "dropout": 0.1, "norm": "batch", "residual": True}
            | {"lr": 0.002, "task": {"readout": "sum"}}
        ]
    }

    compact_inputs = True

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)

    def check(self, spec: GraphSpec) -> None:
        """Refuse a graph whose nodes have no features to embed."""
        if spec.featureless_nodes:
            raise InputError("molecule_gin embeds features, and the nodes have none. Use gin.")
        super().check(spec)

    def make_weights(self, spec: GraphSpec) -> None:
        """Make the atom embeddings, and GIN's layers on top of them."""
        self.atoms = nn.Linear(spec.num_features, self.hidden, bias=False)
        nn.init.normal_(self.atoms.weight, std=0.1)
        super().make_weights(replace(spec, num_features=self.hidden))

    def inputs(self, batch: Batch) -> Tensor:
        """The ``[atoms, hidden]`` sums of the atoms' embeddings."""
        return ops.linear(super().inputs(batch), self.atoms)
