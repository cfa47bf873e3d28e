"""The operations as torch sees them: opcheck, compile, export and func."""

import pytest
import torch
from helpers import QUIET, STOCK, encoder, label, random_graph, small_data
from lightning import Trainer
from torch._dynamo.testing import CompileCounterWithBackend
from torch.testing import assert_close

from lightning_gnn import GraphModule, Seeds, run
from lightning_gnn.cli import main
from lightning_gnn.encoders import GCN
from lightning_gnn.ops import probation
from lightning_gnn.samplers import NeighborSampler

TRACEABLE = [(name, {"dropout": 0.0}) for name in ("gcn", "sage", "gat", "gin")] + [
    ("grand", {"dropout": 0.0, "input_dropout": 0.0} | options)
    for options in (
        {},
        {"learn_rate": True, "source": True, "self_loops": False, "normalizer": "squareplus"},
    )
]
TRIALS = list(probation._trials())
pytestmark = pytest.mark.filterwarnings("ignore:The graph has")


@pytest.fixture(autouse=True)
def compiler():
    """A back end that counts its compilations."""
    torch.compiler.reset()
    yield CompileCounterWithBackend("aot_eager")
    torch.compiler.reset()


@pytest.mark.parametrize(("name", "arguments"), TRIALS, ids=[name for name, _ in TRIALS])
def test_opcheck(name, arguments):
    csr, *others = arguments
    is_differentiable = not name.endswith("_backward")
    others = [x.clone().nan_to_num(neginf=-9) if torch.is_tensor(x) else x for x in others]
    for x in filter(torch.is_tensor, others[:3]):
        x.requires_grad_(is_differentiable)
    operation = getattr(torch.ops.lightning_gnn, name).default
    outcomes = torch.library.opcheck(operation, (csr.rowptr, csr.col, csr.num_cols, *others))
    assert set(outcomes.values()) == {"SUCCESS"}


def with_gradients(model, batch):
    model.zero_grad()
    out = model(batch)
    penalties = getattr(model, "_orig_mod", model).auxiliary_losses().values()
    (out.square().sum() + sum(penalties)).backward()
    return [out, *(parameter.grad for parameter in model.parameters())]


def built(case, graph):
    model = encoder(case, graph).train()
    model.training_items = 50  # so that GRAND has its penalty
    return model


# A traced series has the terms that the highest rate needs, and so is more exact.
CLOSE = {"rtol": 1e-3, "atol": 1e-3}


@pytest.mark.parametrize("case", TRACEABLE, ids=label)
@pytest.mark.slow
def test_a_whole_graph_compiles_without_a_break(case, compiler):
    graph, again = (random_graph(edge_weight=torch.arange(60.0) % 3) for _ in range(2))
    model = built(case, graph)
    compiled = torch.compile(model, backend=compiler, fullgraph=True)
    actual = with_gradients(compiled, graph.as_batch())
    assert_close(actual, with_gradients(model, again.as_batch()), **CLOSE)
    assert compiler.frame_count == 1


@pytest.mark.parametrize("case", TRACEABLE[:5], ids=label)
@pytest.mark.slow
def test_mini_batches_do_not_recompile(case, compiler):
    graph, sampler = random_graph(300, 3000), NeighborSampler([4, 3])
    model, eager = built(case, graph), built(case, graph)
    eager.load_state_dict(model.state_dict())
    model.compile(backend=compiler, fullgraph=True)
    counts = []
    for seed in range(12):
        batch = sampler.sample(graph, Seeds(torch.randperm(300)[: 20 + seed]), seed)
        assert_close(with_gradients(model, batch), with_gradients(eager, batch), **CLOSE)
        counts.append(compiler.frame_count)
    assert 1 <= counts[5] == counts[-1] <= 4


@pytest.mark.parametrize("case", TRACEABLE, ids=label)
def test_export_and_func_grad(case):
    graph = random_graph()
    model, batch, x = encoder(case, graph), graph.as_batch(), torch.randn(20, 5).double()

    class OfFeatures(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, x):
            return self.model(batch.replace(x=x))

    exported = torch.export.export(OfFeatures(), (x * 2,), strict=False).module()
    gradient = torch.func.grad(lambda x: OfFeatures()(x).sum())(x)
    expected = OfFeatures()(x.requires_grad_())
    assert_close(exported(x), expected, **CLOSE)
    assert_close(gradient, torch.autograd.grad(expected.sum(), x)[0], **CLOSE)


@pytest.mark.parametrize("way", ["model", "encoder", "method", "trainer"])
@pytest.mark.slow
def test_a_run_compiles_only_its_encoder(way, compiler):
    def loss(compiled, out):
        options = {"backend": compiler, "fullgraph": True}
        gcn = GCN(hidden=8, dropout=0.0)
        model = GraphModule(torch.compile(gcn, **options) if compiled and way == "encoder" else gcn)
        if compiled and way == "method":
            model.compile(**options)
        given = (
            torch.compile(model, **options) if compiled and way in ("model", "trainer") else model
        )
        if way != "trainer":
            return run(given, small_data(), out, seed=0, max_epochs=4, **QUIET).metrics["val/loss"]
        torch.manual_seed(0)
        trainer = Trainer(max_epochs=4, **STOCK)
        trainer.fit(given, small_data())
        return float(trainer.callback_metrics["val/loss"])

    assert loss(True, "compiled") == pytest.approx(loss(False, "eager"), rel=1e-4)
    assert 1 <= compiler.frame_count <= 4


@pytest.mark.slow
def test_the_command_compiles_with_inductor_and_the_model_loads_without():
    flags = "--data.dataset synthetic --data.dataset.nodes 100 --model.encoder sage"
    main(f"fit {flags} --compile true --trainer.max_epochs 2 --out run".split())
    assert torch._dynamo.utils.counters["inductor"]
    assert GraphModule.load_from_checkpoint("run/best.ckpt").encoder._compiled is None
