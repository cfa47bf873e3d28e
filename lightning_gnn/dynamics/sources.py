"""The source of GRAND++."""

from torch import Tensor

from lightning_gnn.dynamics.base import System, Term
from lightning_gnn.errors import InputError, check_range


class LabelledSource(Term):
    """GRAND++'s source: each training node keeps emitting how it differs from the others.

        strength (X_i(0) - the mean X(0) of the training nodes),   and 0 at all other nodes

    It reads which nodes have a training label, from ``NodeTask(mark_labelled=True)``, and never a
    label itself. Thorpe et al. 2022, "GRAND++: Graph Neural Diffusion with A Source Term".

    Args:
        strength: The factor on the source. The paper's is 1, at which a training node is mostly
            classified by its own source, and the model learns less of the graph.

    Example:
        >>> from lightning_gnn import GraphModule
        >>> from lightning_gnn.encoders import GRAND
        >>> from lightning_gnn.tasks import NodeTask
        >>> model = GraphModule(GRAND(terms=["labelled_source"]), NodeTask(mark_labelled=True))
    """

    constant = True
    follows_edges = False

    def __init__(self, strength: float = 0.1) -> None:
        super().__init__()
        check_range("strength", strength)
        self.strength = strength

    def forward(self, x: Tensor, system: System) -> Tensor:
        """The source, in which each graph has its own mean."""
        if "labelled" not in system.batch:
            raise InputError(
                "The term labelled_source needs to know the training nodes. Use the task node with "
                "mark_labelled=True."
            )
        x = system.initial
        is_labelled = system.batch["labelled"].to(x)[:, None]
        graphs, graph = system.batch.by_graph()
        sums = x.new_zeros(graphs.num_rows, x.shape[1]).index_add(0, graph, is_labelled * x)
        counts = x.new_zeros(graphs.num_rows, 1).index_add(0, graph, is_labelled)
        return self.strength * is_labelled * (x - (sums / counts.clamp(min=1))[graph])
