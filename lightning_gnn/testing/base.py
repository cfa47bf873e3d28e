"""The base class of the contracts, and the small graphs that they use."""

import io
import warnings
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from lightning_gnn.checks.suite import outcome
from lightning_gnn.checks.trial import Trial
from lightning_gnn.component import Component
from lightning_gnn.encoders import GCN
from lightning_gnn.errors import GraphWarning, InputError
from lightning_gnn.graph import Graph
from lightning_gnn.training import GraphDataModule, GraphModule

# The numbers of nodes in the graphs of the example collection.
SIZES = (7, 5, 9, 6, 8, 5, 7, 6, 9, 8, 5, 7)


class Contract:
    """The base class of the contracts, with the one test that holds for every component.

    Attributes:
        component: What is tested: an instance, a registered name, or the result of ``config()``.
        kind: The base class that the component must have.

    Example:
        >>> from lightning_gnn.encoders import Encoder
        >>> from lightning_gnn.testing import Contract
        >>> class TestOptions(Contract):
        ...     kind, component = Encoder, "gcn"
        >>> TestOptions().test_its_options_survive_a_checkpoint()
    """

    component: Any
    kind: ClassVar[type[Component]]

    def made(self) -> Any:
        """A new component with the same options, as a checkpoint would make it. Seeds torch."""
        torch.manual_seed(0)
        return self.kind.create(self.kind.create(self.component).config())

    def holds(self, names: str, data: Any, encoder: Any = None, **options: Any) -> None:
        """Run some of the checks of ``lightning-gnn check``, and assert that none fails.

        Args:
            names: The checks' names, separated by spaces.
            data: A graph, or anything else that ``GraphDataModule`` takes.
            encoder: By default a small GCN.
            **options: For ``GraphDataModule``, such as the task and the sampler.
        """
        with warnings.catch_warnings(action="ignore", category=GraphWarning):
            model = GraphModule(GCN(hidden=8) if encoder is None else encoder)
            try:
                trial = Trial(model, GraphDataModule(data, seed=0, **options), 2, None)
            except InputError as error:
                assert error.check not in names.split(), f"{error.check}: {error}"
                raise
        for name in names.split():
            finding = outcome(name, trial)
            assert finding.status != "fail", f"{name}: {finding.evidence} {finding.remedy}"

    def test_its_options_survive_a_checkpoint(self) -> None:
        """The options are plain data, and a component made from them has the same ones."""
        config = self.kind.create(self.component).config()
        assert "unstored" not in config, f"{config['unstored']} must be plain data or components."
        rebuilt = self.kind.create(stored(config)).config()
        assert rebuilt == config, f"Made from its own options {config}, it has {rebuilt}."


def stored(value: Any) -> Any:
    """``value`` after it has been saved, and loaded with ``weights_only=True``."""
    file = io.BytesIO()
    torch.save(value, file)
    file.seek(0)
    return torch.load(file, weights_only=True)


def assert_same(actual: Tensor, expected: Tensor, message: str, tolerance: float = 1e-6) -> None:
    """Fail with ``message`` unless the shapes are equal and the values within ``tolerance``."""
    assert actual.shape == expected.shape, f"{message} Shapes: {actual.shape}, {expected.shape}."
    errors = (actual.double() - expected.double()).abs()
    error = errors.max().item() if errors.numel() else 0
    assert error <= tolerance, f"{message} The largest difference is {error:.3g}."


def assert_finite(*tensors: Tensor, message: str = "NaN or infinity.") -> None:
    """Fail with ``message`` if any value is NaN or infinite."""
    assert all(tensor.isfinite().all() for tensor in tensors), message


def example(sizes: tuple[int, ...] = SIZES, seed: int = 0) -> dict[str, Any]:
    """The arguments of a ``Graph``: a collection with unsorted directed edges, times and labels."""
    random = np.random.default_rng(seed)
    ptr = np.cumsum([0, *sizes])
    edge_lists = []
    for start, size in zip(ptr, sizes, strict=False):
        cells = random.permutation(size * size)[: 2 * size]  # of the adjacency matrix
        edge_lists.append(start + np.stack(np.divmod(cells, max(1, size))))
    edges = random.permutation(np.concatenate(edge_lists, 1), axis=1)
    return {
        "edge_index": torch.from_numpy(edges),
        "x": torch.from_numpy(random.normal(size=(ptr[-1], 5))).float(),
        "y": torch.arange(ptr[-1]) % 3,
        "edge_attrs": {"edge_time": torch.from_numpy(random.integers(50, size=edges.shape[1]))},
        "graph_attrs": {"y": torch.arange(len(sizes)) % 2},
        "graph_ptr": torch.from_numpy(ptr),
    }


def example_graph(*sizes: int, **changes: Any) -> Graph:
    """The ``example`` with graphs of these sizes, and with ``changes`` to its arguments."""
    return Graph(**example(sizes or SIZES) | changes)


def with_edges(edge_index: Any, *sizes: int) -> Graph:
    """The ``example`` with other edges, at the times 0, 1 and so on."""
    times = {"edge_time": torch.arange(len(edge_index[0]))}
    return example_graph(*sizes, edge_index=edge_index, edge_attrs=times)


def renumbered(arguments: dict[str, Any]) -> tuple[Graph, Tensor]:
    """An ``example`` with its nodes and edges in another order, and each node's new index."""
    random = np.random.default_rng(1)
    x, edge_index = arguments["x"], arguments["edge_index"]
    new_index = torch.from_numpy(random.permutation(len(x)))
    order = random.permutation(edge_index.shape[1])
    times = {name: values[order] for name, values in arguments["edge_attrs"].items()}
    graph = Graph(new_index[edge_index[:, order]], x[new_index.argsort()], edge_attrs=times)
    return graph, new_index


def with_other_future(arguments: dict[str, Any], start: int) -> Graph:
    """An ``example`` with other sources for all edges from the time ``start`` on."""
    edge_index = arguments["edge_index"].clone()
    late = arguments["edge_attrs"]["edge_time"] >= start
    edge_index[0, late] = edge_index[0, late].roll(1)
    return Graph(**arguments | {"edge_index": edge_index})
