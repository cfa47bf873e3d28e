"""GIN on embeddings of atoms and bonds."""

from dataclasses import replace
from typing import Any

from torch import Tensor, nn

from lightning_gnn import Batch, GraphSpec, InputError, ops
from lightning_gnn.encoders import GIN


class MoleculeGIN(GIN):
    """GIN as OGB has it for molecules (Hu et al. 2020).

    An atom's input is the sum of a learned vector for each of its categories, and in every layer a
    bond adds such a sum to its messages. Both are linear maps of the one-hot features.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)

    def check(self, spec: GraphSpec) -> None:
        if spec.featureless_nodes:
            raise InputError("molecule_gin embeds features, and the nodes have none. Use gin.")
        super().check(spec)

    def make_weights(self, spec: GraphSpec) -> None:
        self.atoms = nn.Linear(spec.num_features, self.hidden, bias=False)
        nn.init.normal_(self.atoms.weight, std=0.1)
        super().make_weights(replace(spec, num_features=self.hidden))

    def inputs(self, batch: Batch) -> Tensor:
        return ops.linear(super().inputs(batch), self.atoms)
