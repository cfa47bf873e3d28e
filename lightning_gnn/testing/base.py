"""What holds for every component, and the small graphs that the contracts use."""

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
from lightning_gnn.errors import GraphWarning
from lightning_gnn.graph import Graph
from lightning_gnn.training import GraphDataModule, GraphModule

SIZES = (7, 5, 9, 6, 8, 5, 7, 6, 9, 8, 5, 7)


class Contract:
    """The base of the contracts.

    Attributes:
        component: What is tested: an instance, a registered name, or a ``config()``.
        kind: The base class that it must have.
    """

    component: Any
    kind: ClassVar[type[Component]]

    def made(self) -> Any:
        """A new component with the same options, as a checkpoint would make it."""
        torch.manual_seed(0)
        return self.kind.create(self.kind.create(self.component).config())

    def holds(self, names: str, data: Any, encoder: Any = None, **options: Any) -> None:
        """Fail as some of the checks of ``lightning-gnn check`` do, on a graph and these parts."""
        with warnings.catch_warnings(action="ignore", category=GraphWarning):
            model = GraphModule(GCN(hidden=8) if encoder is None else encoder)
            trial = Trial(model, GraphDataModule(data, seed=0, **options), 2, None)
        for name in names.split():
            found = outcome(name, trial)
            assert found.status != "fail", f"{name}: {found.evidence} {found.remedy}"

    def test_its_options_survive_a_checkpoint(self) -> None:
        config = self.kind.create(self.component).config()
        assert "unstored" not in config, f"{config['unstored']} must be plain data or components."
        again = self.kind.create(stored(config)).config()
        assert again == config, f"Made from its own options {config}, it has {again}."


def stored(value: Any) -> Any:
    """``value`` after saving and safe loading."""
    torch.save(value, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def assert_same(found: Tensor, expected: Tensor, message: str, tolerance: float = 1e-6) -> None:
    """Fail with ``message`` unless shapes and values agree."""
    assert found.shape == expected.shape, f"{message} Shapes: {found.shape}, {expected.shape}."
    gaps = (found.detach().double() - expected.detach().double()).abs()
    gap = float(gaps.max()) if gaps.numel() else 0.0
    assert gap <= tolerance, f"{message} The largest difference is {gap:.3g}."


def example(sizes: tuple[int, ...] = SIZES, seed: int = 0) -> dict[str, Any]:
    """The arguments of a ``Graph``: a collection with unsorted directed edges, times and labels."""
    random, ptr = np.random.default_rng(seed), np.cumsum([0, *sizes])
    cells = [random.permutation(size * size)[: 2 * size] for size in sizes]
    parts = [
        first + np.stack(np.divmod(own, max(1, size)))
        for first, own, size in zip(ptr, cells, sizes, strict=False)
    ]
    edges = random.permutation(np.concatenate(parts, 1), axis=1)
    return {
        "edge_index": torch.from_numpy(edges),
        "x": torch.from_numpy(random.normal(size=(ptr[-1], 5))).float(),
        "y": torch.arange(ptr[-1]) % 3,
        "edge_attrs": {"edge_time": torch.from_numpy(random.integers(50, size=edges.shape[1]))},
        "graph_attrs": {"y": torch.arange(len(sizes)) % 2},
        "graph_ptr": torch.from_numpy(ptr),
    }


def with_edges(given: dict[str, Any], edges: Any) -> Graph:
    """The graph with other edges, at the times 0, 1 and so on."""
    changes: dict[str, Any] = {
        "edge_index": edges,
        "edge_attrs": {"edge_time": torch.arange(len(edges[0]))},
    }
    return Graph(**given | changes)


def renumbered(given: dict[str, Any]) -> tuple[Graph, Tensor]:
    """One graph with its nodes and edges in another order, and each node's new index."""
    random = np.random.default_rng(1)
    new, order = (
        torch.from_numpy(random.permutation(n))
        for n in (len(given["x"]), given["edge_index"].shape[1])
    )
    times = {name: values[order] for name, values in given["edge_attrs"].items()}
    return Graph(
        new[given["edge_index"]][:, order], given["x"][new.argsort()], edge_attrs=times
    ), new


def with_other_future(given: dict[str, Any], now: int) -> Graph:
    """The graph with other sources for all edges from ``now`` on."""
    edges, late = given["edge_index"].clone(), given["edge_attrs"]["edge_time"] >= now
    edges[0, late] = edges[0, late].roll(1)
    return Graph(**given | {"edge_index": edges})
