"""The contracts over everything that is registered, and every pairing of the main parts."""

import re

import pytest
from helpers import built_in

from lightning_gnn import Graph, registry, testing
from lightning_gnn.cli import main
from lightning_gnn.encoders import GIN, Encoder
from lightning_gnn.samplers import GraphsSampler, Sampler, SubgraphSampler
from lightning_gnn.tasks import ContrastiveTask, LinkTask, MaskedTask, NodeTask
from lightning_gnn.tasks.link import CommonNeighborsScorer
from lightning_gnn.testing.base import example


def over(group, *more, but=()):
    """A fixture that makes each registered name the component in turn."""
    names = [name for name in registry.names(group) if name not in but]

    @pytest.fixture(
        autouse=True,
        params=[*names, *more],
        ids=lambda c: c if isinstance(c, str) else type(c).__name__,
    )
    def component(self, request):
        self.component = request.param
        self.equivariant = request.param != "random"

    return component


def needs_own_data(group):
    return set(registry.names(group)) - set(built_in(group))


class TestEncoders(testing.EncoderContract):
    _ = over("encoders", GIN(virtual_node=True, activation="prelu"))


class TestSolvers(testing.SolverContract):
    _ = over("solvers")


class TestSamplers(testing.SamplerContract):
    _ = over("samplers", GraphsSampler(max_nodes=60), SubgraphSampler("shadow"))


def with_edge_labels(arguments):
    labels = arguments["y"][arguments["edge_index"][0]] % 2
    return arguments | {"edge_attrs": arguments["edge_attrs"] | {"edge_label": labels}}


class TestEdgeTask(testing.TaskContract):
    component = "edge"
    data = Graph(**with_edge_labels(example()))


class TestTasks(testing.TaskContract):
    _ = over(
        "tasks",
        LinkTask(split="random"),
        ContrastiveTask("dgi", level="node", probe=False),
        MaskedTask("edges", probe=False),
        but={"edge", *needs_own_data("tasks")},
    )


class TestNegativeSamplers(testing.NegativeSamplerContract):
    _ = over("negative_samplers")


class TestScorers(testing.ScorerContract):
    _ = over("scorers", CommonNeighborsScorer(completion=1))


class TestReadouts(testing.ReadoutContract):
    _ = over("readouts")


class TestAugmentations(testing.AugmentationContract):
    _ = over("augmentations")


class TestTransforms(testing.TransformContract):
    _ = over("transforms")


class TestDatasets(testing.DatasetContract):
    _ = over("datasets", but={"tables", "store", "database", *needs_own_data("datasets")})


class TestTables(testing.DatasetContract):
    @pytest.fixture(autouse=True, params=["tables", "store", "database"])
    def files(self, request, tmp_path):
        (tmp_path / "edges.csv").write_text("source,target\na,b\nb,c\n")
        main(
            [
                "convert",
                "--data.dataset",
                "tables",
                "--data.dataset.edges",
                "edges.csv",
                "--out",
                "store",
            ]
        )
        (tmp_path / "shop").mkdir()
        (tmp_path / "shop/users.csv").write_text("id,age\n1,30\n2,40\n")
        (tmp_path / "shop/orders.csv").write_text("id,user_id\n7,1\n8,1\n9,2\n")
        options = {
            "tables": {"edges": "edges.csv"},
            "store": {"path": "store"},
            "database": {"source": "shop"},
        }[request.param]
        self.component = {"class_path": request.param, "init_args": options}


TASKS = {name: name for name in built_in("tasks")} | {
    "node by time": NodeTask(split="time"),
    "static link": LinkTask(split="random"),
    "contrastive nodes": ContrastiveTask("cca", level="node"),
    "masked nodes": MaskedTask(level="node", probe=False),
    "masked edges": MaskedTask("edges"),
}


@pytest.mark.parametrize("sampler", registry.names("samplers"))
@pytest.mark.parametrize("task", TASKS)
@pytest.mark.slow
def test_every_pairing_trains_or_is_refused_with_its_reason(task, sampler):
    arguments = example()
    if task == "node by time":
        arguments["node_attrs"] = {"node_time": arguments["x"][:, 0].argsort()}
    graph = Graph(**with_edge_labels(arguments) if task == "edge" else arguments)
    declared = Sampler.create(sampler)
    expected = None
    if task in ("link", "edge", "node by time") and not declared.respects_time:
        expected = "would show each item the edges that came after it"
    elif task in ("graph", "contrastive", "masked") and declared.needs_nodes:
        expected = "would cut apart"
    for name in registry.names("encoders"):
        encoder = Encoder.create({"class_path": name, "init_args": {"hidden": 16}})
        refusal = testing.try_pairing(TASKS[task], sampler, encoder, graph)
        reason = expected
        if encoder.reads_queries and task in ("link", "static link") and declared.defines_model:
            reason = "gives each end a subgraph of its own"
        assert refusal is None if reason is None else re.search(reason, refusal), (name, refusal)
