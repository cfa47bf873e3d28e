"""GRAND's terms and successors, against dense equations that SciPy solves in float64."""

import lightning as L
import pytest
import torch
from helpers import QUIET, STOCK, built_in, random_graph, small_data, small_run
from scipy.integrate import solve_ivp
from torch import nn
from torch.testing import assert_close

from lightning_gnn import GraphModule, InputError, check, run
from lightning_gnn.dynamics import Coupling, Damping, LabelledSource, Reaction, Term
from lightning_gnn.encoders import GRAND, GREAD, GraphCON
from lightning_gnn.solvers import RK4, AdaptiveExponential, Diffusion, Dopri5, Exponential, Solver
from lightning_gnn.tasks import NodeTask
from lightning_gnn.testing import TermContract

LABELLED = torch.arange(20) < 6
GRAPH = random_graph(node_attrs={"labelled": LABELLED})
BATCH = GRAPH.as_batch()
PRECISE = Dopri5(1e-9, 1e-10)


def built(cls=GRAND, *arguments, **options):
    torch.manual_seed(0)
    return cls(*arguments, **{"hidden": 4} | options).double().build(GRAPH.spec).eval()


def dense_attention(encoder):
    attention = encoder.attention_weights(BATCH)
    source, target = attention.edge_index
    return torch.zeros(20, 20).double().index_put((target, source), attention.weight, True)


@torch.no_grad()
def solved(slope, start, time):
    def flat(_, state):
        return slope(torch.from_numpy(state).view_as(start)).flatten().numpy()

    end = solve_ivp(flat, (0, time), start.flatten().numpy(), rtol=1e-10, atol=1e-11).y[:, -1]
    return torch.from_numpy(end.copy()).view_as(start)


REACTIONS = {
    "blurring_sharpening": lambda a, x, x0: (a - a @ a) @ x,
    "fisher": lambda a, x, x0: x - x**2,
    "allen_cahn": lambda a, x, x0: x - x**3,
    "zeldovich": lambda a, x, x0: x**2 - x**3,
    "high_pass": lambda a, x, x0: x - a @ x,
    "source": lambda a, x, x0: x0,
}


@pytest.mark.parametrize("kind", REACTIONS)
@pytest.mark.parametrize(
    ("solver", "tolerance"), [(PRECISE, 1e-6), (None, 1e-2), (AdaptiveExponential(1e-4), 1e-4)]
)
def test_gread_solves_its_equation(kind, solver, tolerance):
    encoder = built(GREAD, kind, 0.3, solver=solver)
    a, x0 = dense_attention(encoder), encoder.initial(BATCH).detach()
    exact = solved(lambda x: 0.5 * (a @ x - x) + 0.3 * REACTIONS[kind](a, x, x0), x0, 1.0)
    assert (encoder.diffuse(BATCH) - exact).norm() < tolerance * exact.norm()


def test_graphcon_solves_its_equation_and_takes_its_authors_steps():
    options = {"time": 3.0, "damping": 0.7, "stiffness": 0.4}
    encoder = built(GraphCON, solver=PRECISE, **options)
    a, x0, layer = dense_attention(encoder), encoder.initial(BATCH).detach(), encoder.terms[0]

    def force(x, v):
        return (layer.neighbors(a @ x) + layer.root(x)).relu() - 0.4 * x - 0.7 * v

    exact = solved(lambda state: torch.stack([state[1], force(*state)]), torch.stack([x0, x0]), 3.0)
    assert_close(encoder.diffuse(BATCH), exact[0], atol=1e-5, rtol=0)
    x = v = x0
    for _ in range(3):
        v = v + force(x, v)
        x = x + v
    assert_close(built(GraphCON, **options).diffuse(BATCH), x)


def test_without_damping_it_is_the_wave_equation():
    encoder = built(terms=[Damping(0)], time=2.0, solver=PRECISE)
    a, x0 = dense_attention(encoder), encoder.initial(BATCH).detach()
    start = torch.stack([x0, 0 * x0])
    exact = solved(lambda state: torch.stack([state[1], a @ state[0] - state[0]]), start, 2.0)
    assert_close(encoder.diffuse(BATCH), exact[0], atol=1e-6, rtol=0)


def test_the_source_of_grand_plus_plus():
    encoder = built(terms=["labelled_source"], source=True)
    encoder.source_weight.data.fill_(0.2)
    a, x0 = dense_attention(encoder), encoder.initial(BATCH).detach()
    source = 0.1 * LABELLED[:, None] * (x0 - x0[LABELLED].mean(0)) + 0.2 * x0
    assert encoder.solver.plugin_name() == "series"
    assert_close(
        encoder.diffuse(BATCH), solved(lambda x: a @ x - x + source, x0, 4.0), atol=1e-3, rtol=0
    )


def test_only_the_training_nodes_are_sources_and_no_label_is_read():
    task = NodeTask(split="per_class", train_per_class=2, val_per_class=5, mark_labelled=True)
    data, model = small_data(task=task), GraphModule(GRAND(terms=[LabelledSource()]), task)
    for stage in data.split.stages.values():
        marked = stage.graph.node_attrs["labelled"].nonzero()[:, 0]
        assert marked.tolist() == sorted(data.split.stages["train"].items.tolist())
    assert not check(model, data, verbose=False).having("fail")
    result = run(model, data, "run", max_epochs=3, **QUIET)
    (columns,) = L.Trainer(**STOCK).predict(
        GraphModule.load_from_checkpoint("run/best.ckpt"), small_data()
    )
    test = data.split.stages["test"]
    is_right = columns["prediction"][test.items] == test.targets["y"]
    assert float(is_right.float().mean()) == pytest.approx(result.metrics["test/accuracy"])
    with pytest.raises(InputError, match="mark_labelled=True"):
        small_run("unmarked", GRAND(terms=["labelled_source"]))


def test_positions_diffuse_in_channels_of_their_own_and_steer_attention():
    encoder = built(GRAND, "nl", 2.0, positions=2, augment=3, heads=1, solver=PRECISE)
    encoder.attention.query.weight.data *= 30
    x, weight, bias = BATCH.x, encoder.input.weight, encoder.input.bias
    x0 = (
        torch.cat([x[:, :3] @ weight[:4, :3].t(), x[:, 3:] @ weight[4:, 3:].t()], 1) + bias
    ).detach()
    source, target = encoder.attention_weights(BATCH).edge_index
    counts = torch.zeros(20, 20).double().index_put((target, source), torch.ones(()).double(), True)

    def slope(z):
        scores = encoder.attention.query(z) @ encoder.attention.key(z).t() / 8**0.5
        return (scores + counts.log()).softmax(1) @ z - z

    assert_close(encoder(BATCH), solved(slope, x0, 2.0)[:, :4].relu(), atol=1e-6, rtol=0)
    moved = BATCH.replace(x=torch.cat([x[:, :3], -x[:, 3:]], 1))
    assert not torch.allclose(encoder(moved), encoder(BATCH), atol=1e-3)


class Decay(Term):
    def make_weights(self, width):
        self.rate = nn.Parameter(torch.tensor(0.5))

    def forward(self, x, system):
        return -self.rate * x


class WithDecay(GRAND):
    """Adds the same term by subclassing the equation."""

    def make_weights(self, spec):
        super().make_weights(spec)
        self.decay = nn.Parameter(torch.tensor(0.5))

    def _equation(self, wiring, x, time):
        decay = self.decay

        class Decaying(Diffusion):
            def __call__(self, t, x):
                return super().__call__(t, x) - decay * x

        return Decaying(**vars(super()._equation(wiring, x, time)))


def decaying(way, **options):
    encoder = (
        built(WithDecay, **options) if way == "subclass" else built(terms=[Decay()], **options)
    )
    return encoder, encoder.decay if way == "subclass" else encoder.terms[0].rate


@pytest.mark.parametrize("way", ["term", "subclass"])
@pytest.mark.parametrize("name", built_in("solvers"))
@pytest.mark.slow
def test_every_solver_integrates_a_term_or_refuses_it_and_every_gradient_reaches_it(way, name):
    step = {"step": 0.01} if "step" in Solver.create(name).config()["init_args"] else {}
    step |= {"rtol": 1e-6, "atol": 1e-7} if name == "fehlberg2" else {}
    solver = Solver.create({"class_path": name, "init_args": step})
    if name == "series":
        with pytest.raises(InputError, match="cannot integrate a term"):
            decaying(way, solver=solver)[0](BATCH)
        return
    plain = built(time=1.0).diffuse(BATCH).detach()
    expected = plain * torch.tensor(-0.5).exp()  # since the term commutes with diffusion
    for gradient in solver.gradients:
        encoder, rate = decaying(way, time=1.0, solver=solver, gradient=gradient)
        state = encoder.diffuse(BATCH)
        assert (state - expected).norm() < 0.015 * expected.norm()
        (slope,) = torch.autograd.grad((state * plain).sum(), rate)
        assert slope == pytest.approx(-float((expected * plain).sum()), rel=0.06)


def test_a_solver_that_declares_nothing_refuses_terms():
    class OnlyDiffusion(Solver):
        def advance(self, equation, x, start, end):
            return x

    with pytest.raises(InputError, match="declares what it takes in orders"):
        GRAND(terms=[Decay()], solver=OnlyDiffusion())
    with pytest.raises(InputError, match="second order"):
        GraphCON(solver="exponential")


class Shifted(GRAND):
    def encode(self, batch):
        return super().encode(batch) + 3 * batch.at_seeds(batch.x[:, :1])


class Slower(GRAND):
    def _equation(self, wiring, x, time):
        equation = super()._equation(wiring, x, time)
        equation.rate = equation.rate / 5
        return equation


OTHER_EQUATIONS = [Shifted, Slower, GREAD, GraphCON, lambda **o: GRAND(terms=[Decay()], **o)]


@pytest.mark.parametrize("make", OTHER_EQUATIONS)
def test_no_shortcut_passes_another_equation_by(make):
    assert built(make).passes() is None and built().passes() is not None
    encoder = built(make, select_time=True, time=1.0, solver=RK4(0.125))
    with torch.no_grad():
        for factor, embeddings in list(encoder.alternatives(BATCH))[::7]:
            encoder.adopt(factor)
            assert_close(embeddings, encoder(BATCH))


@pytest.mark.parametrize("sharpness", [1, 30, 100])
@pytest.mark.parametrize("tolerance", [1e-2, 1e-3])
def test_the_chosen_steps_meet_the_tolerance_and_half_as_many_would_not(sharpness, tolerance):
    def state(solver):
        encoder = built(GRAND, "nl", solver=solver)
        encoder.attention.query.weight.data *= sharpness
        encoder.attention.key.weight.data *= 10
        return encoder.diffuse(BATCH), int(encoder.statistics()["attention_evaluations"]) - 1

    exact, (found, steps) = state(PRECISE)[0], state(AdaptiveExponential(tolerance))
    assert (found - exact).norm() < tolerance * exact.norm()
    if steps > 2:
        assert (state(Exponential(steps // 3, 1e-6))[0] - exact).norm() > tolerance * exact.norm()


def test_a_trained_model_keeps_the_steps_that_it_chose():
    model, _ = small_run(encoder=GRAND("nl", solver=AdaptiveExponential(1e-4)), max_epochs=10)
    loaded, batch = GraphModule.load_from_checkpoint("run/best.ckpt"), small_data().graph.as_batch()
    assert torch.equal(loaded(batch), model.eval()(batch))
    assert (
        loaded.encoder.statistics()["attention_evaluations"] == model.encoder.solver_steps + 1 > 2
    )


def test_the_deviation_of_attention_is_its_total_variation_from_uniform_weights():
    encoder = built()
    encoder.attention.query.weight.data *= 30
    learned, uniform = dense_attention(encoder), dense_attention(built(uniform_attention=True))
    assert_close(uniform.sum(1), torch.ones(20).double())
    encoder(BATCH)
    expected = float((learned - uniform).abs().sum(1).mean() / 2)
    assert encoder.statistics()["attention_deviation"] == pytest.approx(expected)


@pytest.mark.parametrize(("decay", "collapses"), [(5.0, True), (0.0, False)])
@pytest.mark.slow
def test_a_collapse_of_attention_is_reported_and_checked(decay, collapses):
    groups = {"encoder.attention": {"weight_decay": decay}}
    model = GraphModule(GRAND(attention_penalty=0), parameter_groups=groups, monitor="loss")
    result = run(model, small_data(), "run", seed=0, max_epochs=40, **QUIET)
    assert ("attention is uniform" in (result.out / "report.html").read_text()) == collapses
    assert "train/attention_deviation" in (result.out / "metrics.csv").read_text()
    finding = check(model, small_data(), verbose=False)["attention_collapse"]
    assert finding.status == ("warn" if collapses else "pass")


@pytest.mark.parametrize("variant", ["l", "nl"])
@pytest.mark.slow
def test_few_labels_keep_attention_near_uniform_except_under_the_first_rules(variant):
    def deviation(rules=None, **options):
        L.seed_everything(0, verbose=False)
        model = GraphModule(GRAND(variant, solver=Exponential(2), **options), weight_decay=0)
        L.Trainer(max_epochs=20, **STOCK).fit(model, small_data(rules=rules))
        return model.encoder.statistics()["attention_deviation"]

    assert 3 * deviation() < deviation(attention_penalty=0) == deviation(rules=1)


def test_terms_are_stored_with_their_options():
    model, _ = small_run(encoder=GREAD(terms=[Reaction("source", 0.1), "coupling"], hidden=8))
    batch = small_data().graph.as_batch()
    assert torch.equal(
        GraphModule.load_from_checkpoint("run/best.ckpt")(batch), model.eval()(batch)
    )


for index, term in enumerate(
    [*map(Reaction, REACTIONS), Coupling(), Coupling(2), Damping(), LabelledSource(), Decay()]
):
    globals()[f"TestTerm{index}"] = type(f"TestTerm{index}", (TermContract,), {"component": term})


class Random(Term):
    def forward(self, x, system):
        return nn.functional.dropout(x, training=self.training)


class Global(Term):
    def forward(self, x, system):
        return x.mean(0).expand_as(x)


class NotConstant(Decay):
    constant = True


@pytest.mark.parametrize(
    ("cls", "message"), [(Random, "random"), (Global, "other nodes"), (NotConstant, "the state")]
)
def test_the_contract_finds_a_false_declaration(cls, message):
    contract = type("Contract", (TermContract,), {"component": cls()})()
    with pytest.raises(AssertionError, match=message):
        contract.test_it_is_one_function_of_what_it_declares()
