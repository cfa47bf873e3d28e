import math

import pytest
import torch
from helpers import both_ways, random_edges, random_graph
from scipy.integrate import solve_ivp
from torch import nn
from torch.testing import assert_close

from lightning_gnn import Graph, InputError, ops, registry, solvers
from lightning_gnn.encoders import GRAND
from lightning_gnn.solvers import Diffusion, Solver
from lightning_gnn.solvers.adaptive import AdaptiveSolver
from lightning_gnn.solvers.integrate import integrate

GRAPH = random_graph(6, 14, 3)
ORDERS = {"euler": 1, "implicit": 1, "midpoint": 2, "heun2": 2, "exponential": 2, "heun3": 3}
ORDERS |= {"symplectic": 1, "rk4": 4, "explicit_adams": 4, "implicit_adams": 5}


def solver(name, steps=100):
    """A precise setting of each solver, with so many steps to a time of 2."""
    cls = registry.load("solvers", name)
    if issubclass(cls, AdaptiveSolver):
        return cls(*[1e-10 if "dopri" in name else 1e-7] * 2)
    if name == "adaptive_exponential":
        return cls(1e-6)
    tight = {"tolerance": 1e-13} if name in ("series", "exponential", "implicit") else {}
    size = {"series": {}, "exponential": {"steps": steps}}.get(name, {"step": 2 / steps})
    return cls(**tight, **size)


def model(method, **options):
    torch.manual_seed(0)
    options = {"time": 2.0, "source": True, "learn_rate": True, "max_evaluations": 10**6} | options
    grand = GRAND(hidden=4, heads=2, solver=method, **options).double().build(GRAPH.spec).eval()
    for parameter in grand.parameters():
        nn.init.uniform_(parameter, -0.9, 0.9)
    return grand


def dense(grand, x):
    edges = GRAPH.as_batch().edge_index
    counts = (
        torch.zeros(6, 6).double().index_put((edges[1], edges[0]), torch.ones(14).double(), True)
    )
    counts += torch.diag(counts.diag() == 0)
    q, k = (
        f(x).view(6, 2, 8).transpose(0, 1) for f in (grand.attention.query, grand.attention.key)
    )
    return (q @ k.mT / 8**0.5 + counts.log()).softmax(2).mean(0)


def exact(grand):
    """The matrix exponential for GRAND-l, and SciPy's integrator for GRAND-nl."""
    x, rate, eye = grand.input(GRAPH.features), grand.rate_logit.sigmoid(), torch.eye(6).double()
    if grand.variant == "l":
        top = torch.cat([rate * (dense(grand, x) - eye), grand.source_weight * eye], 1)
        return (torch.matrix_exp(grand.time * torch.cat([top, 0 * top])) @ torch.cat([x, x]))[:6]

    @torch.no_grad()
    def slope(t, flat):
        y = torch.tensor(flat).view(6, 4)
        return (rate * (dense(grand, y) - eye) @ y + grand.source_weight * x).flatten()

    path = solve_ivp(slope, (0, grand.time), x.detach().flatten(), "DOP853", rtol=1e-13, atol=1e-13)
    return torch.tensor(path.y[:, -1]).view(6, 4)


def error(grand):
    expected = exact(grand).detach()
    with torch.no_grad():
        return float((grand.diffuse(GRAPH.as_batch()) - expected).norm() / expected.norm())


def gradients(grand, state=None):
    state = grand.diffuse(GRAPH.as_batch()) if state is None else state
    probe = torch.linspace(-1, 2, 24).view(6, 4).sin()
    grads = torch.autograd.grad((state * probe).sum(), list(grand.parameters()))
    return dict(zip(dict(grand.named_parameters()), grads, strict=True))


@pytest.mark.parametrize("name", registry.names("solvers"))
def test_every_solver_reaches_the_matrix_exponential(name):
    assert error(model(solver(name))) < {1: 2e-2, 2: 1e-4}.get(ORDERS.get(name), 5e-5)


@pytest.mark.parametrize(
    ("name", "variant"),
    [(n, v) for n in ORDERS for v in ("l", "nl") if (n, v) != ("exponential", "l")],
)
def test_the_order_of_convergence(name, variant):
    coarse, fine = (error(model(solver(name, steps), variant=variant)) for steps in (32, 64))
    assert -0.3 < math.log2(coarse / fine) - ORDERS[name] < (1 if "adams" in name else 0.3)


@pytest.mark.parametrize(
    ("name", "order"),
    [("dopri5", 5), ("dopri8", 8), ("bosh3", 3), ("fehlberg2", 2), ("adaptive_heun", 2)],
)
def test_the_order_of_adaptive_methods_at_fixed_steps(name, order):
    def forced(step):
        class Forced(registry.load("solvers", name)):
            def arguments(self, x):
                options = {"first_step": 2 * step, "step_t": torch.arange(step, 4.1, step).double()}
                return {"rtol": 1e9, "atol": 1e9, "options": options}

        return error(model(Forced(), time=4.0))

    step = 2.0 if name == "dopri8" else 0.25
    assert math.log2(forced(step) / forced(step / 2)) > order - 0.3


@pytest.mark.parametrize(
    ("name", "gradient"),
    [
        (name, gradient)
        for name in ("series", "dopri5", "rk4")
        for gradient in Solver.create(name).gradients
    ]
    + [("explicit_adams", "adjoint")],
)
def test_gradients_equal_those_of_the_matrix_exponential(name, gradient):
    grand = model(solver(name, 40), gradient=gradient, time=9.0)
    expected = gradients(grand, exact(grand))
    assert expected["attention.query.weight"].abs().max() > 1e-3
    assert_close(gradients(grand), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "gradient"), [("dopri5", "adjoint"), ("exponential", "checkpoint")]
)
def test_low_memory_gradients_of_the_nonlinear_equation(name, gradient):
    direct, low = (model(solver(name, 9), variant="nl", gradient=g) for g in ("direct", gradient))
    assert_close(gradients(low), gradients(direct), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("gradient", ["direct", "checkpoint"])
@pytest.mark.parametrize("variant", ["l", "nl"])
def test_backward_euler_and_its_gradient_equal_a_dense_solve(path, variant, gradient):
    grand = model(solvers.Implicit(5.0, 1e-13), variant=variant, time=15.0, gradient=gradient)
    x = first = grand.input(GRAPH.features)
    for _ in range(3):
        a, eye = dense(grand, first if variant == "l" else x), torch.eye(6).double()
        system = eye - 5 * grand.rate_logit.sigmoid() * (a - eye)
        x = torch.linalg.solve(system, x + 5 * grand.source_weight * first)
    assert_close(grand.diffuse(GRAPH.as_batch()), x)
    assert_close(gradients(grand), gradients(grand, x))


@pytest.mark.parametrize("gradient", ["direct", "checkpoint"])
def test_the_exponential_rule_reaches_each_midpoint_with_the_last_attention(path, gradient):
    grand = model(solver("exponential", 3), variant="nl", time=9.0, gradient=gradient, source=False)
    x, eye = grand.input(GRAPH.features), torch.eye(6).double()
    a, rate = dense(grand, x), grand.rate_logit.sigmoid()
    for span in (1, 3, 5):
        a = dense(grand, torch.matrix_exp(span / 2 * rate * (a - eye)) @ x)
        x = torch.matrix_exp(span * rate * (a - eye)) @ x
    assert_close(grand.diffuse(GRAPH.as_batch()), x)
    assert grand.statistics()["attention_evaluations"] == 4
    assert_close(gradients(grand), gradients(grand, x))


@pytest.mark.parametrize("time", [0.01, 3.0, 2000.0])
@pytest.mark.parametrize("tolerance", [1e-2, 1e-9])
def test_the_series_meets_its_stated_bound(time, tolerance):
    grand = model(solvers.Series(tolerance), time=time)
    batch, strength = GRAPH.as_batch(), grand.source_weight.abs() / grand.rate_logit.sigmoid()
    bound = tolerance * grand.diffuse(batch, 0).abs().max() * (1 + strength)
    assert (grand.diffuse(batch) - exact(grand)).abs().max() <= bound + 1e-11 * time


def equation(graph, time, linear=True, by_rows=True):
    def attention(x):
        return ops.edge_softmax(
            graph.csr, ops.sddmm(graph.csr, x, x)[:, 0], "dst" if by_rows else "src"
        )

    weights = attention(graph.features) if linear else attention
    return Diffusion(graph.csr, weights, torch.ones(()).double(), None, time, by_rows)


DENSE = Graph(random_edges(12, 90), torch.randn(12, 3, dtype=torch.float64))


@pytest.mark.parametrize("name", registry.names("solvers"))
def test_rows_fix_constants_and_columns_conserve_sums(name):
    method, x = Solver.create(name), DENSE.features
    assert_close(integrate(method, equation(DENSE, 3.0), x * 0 + 2), x * 0 + 2)
    assert_close(integrate(method, equation(DENSE, 3.0, by_rows=False), x).sum(0), x.sum(0))


@pytest.mark.parametrize("time", [0.3, 7.0])
@pytest.mark.parametrize(
    "method",
    [
        solvers.Series(0.3),
        solvers.Euler(),
        solvers.Implicit(50.0, 0.1),
        solvers.Exponential(2, 0.3),
    ],
)
def test_values_stay_within_their_range_even_at_coarse_settings(method, time):
    x = DENSE.features
    for linear in {True, method.linear_only}:
        out = integrate(method, equation(DENSE, time, linear), x)
        assert (out >= x.amin(0) - 1e-12).all()
        assert (out <= x.amax(0) + 1e-12).all()


def bipartite(method, time):
    x = torch.tensor([[1.0], [-1], [1], [-1]], dtype=torch.float64)
    graph = Graph(both_ways([(0, 1), (1, 2), (2, 3), (3, 0)]), x)
    return integrate(method, equation(graph, time), x).abs().max()


def test_forward_euler_diverges_where_backward_euler_holds():
    with pytest.raises(InputError, match="allow_unstable"):
        GRAND(time=30.0, solver=solvers.Euler(1.5))
    assert GRAND(time=30.0, solver=solvers.Euler(1.5), learn_rate=True).solver.step == 1.5
    with pytest.raises(InputError, match="at most 1,"):
        bipartite(solvers.Euler(1.5), 30.0)
    assert bipartite(solvers.Euler(1.5, allow_unstable=True), 30.0) == pytest.approx(2**20)
    assert bipartite(solvers.Euler(1.0), 30.0) == pytest.approx(1)
    assert bipartite(solvers.Implicit(1.5), 30.0) < 1e-6
    assert bipartite(solvers.Implicit(30.0), 30.0) == pytest.approx(1 / 61, abs=1e-3)


@pytest.mark.filterwarnings("ignore:Functional iteration")
@pytest.mark.parametrize(
    ("name", "options"),
    [(name, {}) for name in ("midpoint", "heun2", "heun3", "rk4")]
    + [(name, {"order": k}) for name in ("explicit_adams", "implicit_adams") for k in (3, 4, 6)],
)
def test_the_refused_steps_are_those_that_diverge(name, options):
    cls = registry.load("solvers", name)
    limit = cls(step=1e-3, **options).stable_reach
    assert bipartite(cls(step=limit, **options), 300 * limit) <= 1 + 1e-9
    assert bipartite(cls(step=2 * limit, allow_unstable=True, **options), 200 * limit) > 100


@pytest.mark.parametrize("name", ["exponential", "dopri5", "implicit", "rk4"])
def test_the_budget(name):
    grand = model(name, variant="nl", time=100.0, max_evaluations=50)
    with pytest.raises(InputError, match=r"at least \d+ evaluations.*=50.*shorten time"):
        grand(GRAPH.as_batch())


def test_the_long_steps_of_the_exponential_rule_are_recomputed_in_parts():
    options = {"variant": "nl", "time": 30.0}
    direct, low = (
        model(solver("exponential", 2), gradient=g, **options) for g in ("direct", "checkpoint")
    )
    assert_close(gradients(low), gradients(direct))
    assert low.statistics()["evaluations"] > direct.statistics()["evaluations"]


def test_the_counts_are_those_of_the_forward_pass():
    grand = model(solvers.RK4(0.5), variant="nl", gradient="checkpoint", max_evaluations=16)
    gradients(grand)
    assert grand.statistics().items() >= {"evaluations": 16, "attention_evaluations": 16}.items()


@pytest.mark.parametrize(("name", "variant"), [("series", "l"), ("rk4", "nl")])
def test_checkpoints_keep_as_much_for_a_long_time_as_for_a_short_one(name, variant):
    def kept(time, gradient):
        sizes, grand = [], model(name, variant=variant, time=time, gradient=gradient)
        with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()), print):
            grand(GRAPH.as_batch())
        return sum(sizes)

    assert kept(64.0, "checkpoint") <= 1.1 * kept(16.0, "checkpoint")
    assert kept(64.0, "direct") > 1.3 * kept(16.0, "direct")
