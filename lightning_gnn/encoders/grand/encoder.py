"""The GRAND encoder."""

import math
from collections.abc import Iterator
from typing import Any, Literal

import torch
from torch import Tensor, nn

from lightning_gnn import ops
from lightning_gnn.encoders.base import Encoder
from lightning_gnn.encoders.grand.attention import SCORES, Attention, EdgeAttention, in_user_order
from lightning_gnn.encoders.grand.passes import SeriesModel, series_passes
from lightning_gnn.encoders.grand.wiring import Wiring
from lightning_gnn.encoders.norms import make_norm
from lightning_gnn.encoders.passes import Pass
from lightning_gnn.errors import (
    MAX_DRAWS,
    MAX_WIDTH,
    InputError,
    check_choice,
    check_count,
    check_range,
    warn,
)
from lightning_gnn.graph import Batch, GraphSpec
from lightning_gnn.ops.backend import floating
from lightning_gnn.solvers import Diffusion, Series, Solver
from lightning_gnn.solvers.equation import Budget
from lightning_gnn.solvers.integrate import integrate, trajectory
from lightning_gnn.solvers.series import coefficients

# The times that select_time tries, as multiples of the training time.
TIME_FACTORS = [i / 8 for i in range(1, 25)]


class GRAND(Encoder):
    """Graph neural diffusion: node states evolve in continuous time, in place of layers.

        X(0) = norm(features W + c)
        dX/dt = r (A(X) - I) X + b X(0)
        embeddings = dropout(ReLU(X(time)))

    ``A`` is multi-head attention on the edges, averaged over the heads. The defaults, with
    ``r = 1`` and ``b = 0``, give the paper's equation. It maps a ``Batch`` to ``[seeds, hidden]``.

    Chamberlain et al. 2021, "GRAND: Graph Neural Diffusion", https://arxiv.org/abs/2106.10934.

    Args:
        variant: ``l`` computes ``A`` once, from ``X(0)``; ``nl`` from the current state.
        time: How long to diffuse, which takes the place of depth.
        hidden: The width of the state and of the output.
        heads: The number of attention heads.
        attention_dim: The width of queries and keys over all heads. By default 8 a head.
        dropout: The dropout probability on the output.
        input_dropout: The dropout probability on the node features.
        norm: Normalisation of ``X(0)``.
        solver: By default ``series`` for ``l`` and ``exponential`` for ``nl``.
        gradient: ``direct`` keeps every state. ``checkpoint`` recomputes them and ``adjoint``
            solves a second equation backward, both in nearly constant memory.
        max_evaluations: The most products with ``A`` in a forward pass, beyond which it fails.
        score: ``dot`` is divided by ``sqrt(d_k)``, ``dot_paper`` by ``d_k``.
        normalizer: Turns scores into positive weights.
        normalize: ``rows`` sum to 1 over incoming edges, which keeps constants fixed.
            ``columns`` sum to 1 over outgoing edges, which conserves the sum over nodes.
        self_loops: Add a self-loop to each node that has none.
        learn_rate: Learn ``r`` as a sigmoid, starting at 1/2.
        source: Learn ``b``, starting at 0.
        detach_source: Give the input layer no gradient through the source term.
        augment: Extra channels of the state, which steer attention and are not output.
        pagerank_neighbors: Add this many edges into each node, by personalised PageRank.
        pagerank_teleport: The probability that PageRank's walk restarts.
        min_attention: Drop edges whose attention at time 0 is lower, and renormalise.
        keep_edges: Keep this fraction of each graph's edges, by attention at time 0.
        select_time: After training, choose the time for evaluation on validation data, from
            1/8 to 3 times ``time``.

    Example:
        >>> import torch
        >>> from lightning_gnn import Graph
        >>> from lightning_gnn.encoders import GRAND
        >>> graph = Graph([[0, 1, 2], [1, 2, 0]], torch.randn(3, 5))
        >>> GRAND(time=2.0, hidden=8).build(graph.spec)(graph.as_batch()).shape
        torch.Size([3, 8])
    """

    reads = frozenset({"edge_weight"})
    compact_inputs = True

    def __init__(
        self,
        variant: Literal["l", "nl"] = "l",
        time: float = 4.0,
        hidden: int = 64,
        heads: int = 4,
        attention_dim: int | None = None,
        dropout: float = 0.2,
        input_dropout: float = 0.2,
        norm: Literal["layer", "batch"] | None = None,
        solver: Solver | str | None = None,
        gradient: Literal["direct", "checkpoint", "adjoint"] = "direct",
        max_evaluations: int = 5000,
        score: Literal["dot", "dot_paper", "cosine", "pearson", "gaussian"] = "dot",
        normalizer: Literal["softmax", "squareplus"] = "softmax",
        normalize: Literal["rows", "columns"] = "rows",
        self_loops: bool = True,
        learn_rate: bool = False,
        source: bool = False,
        detach_source: bool = False,
        augment: int = 0,
        pagerank_neighbors: int | None = None,
        pagerank_teleport: float = 0.15,
        min_attention: float | None = None,
        keep_edges: float | None = None,
        select_time: bool = False,
    ) -> None:
        super().__init__()
        self.variant = variant
        self.time = time
        self.hidden = self.out_dim = hidden
        self.heads = heads
        self.attention_dim = 8 * heads if attention_dim is None else attention_dim
        self.dropout = dropout
        self.input_dropout = input_dropout
        self.norm = norm
        self.gradient = gradient
        self.max_evaluations = max_evaluations
        self.score = score
        self.normalizer = normalizer
        self.normalize = normalize
        self.self_loops = self_loops
        self.learn_rate = learn_rate
        self.augment = augment
        self.source = source
        self.detach_source = detach_source
        self.select_time = select_time
        self.pagerank_neighbors = pagerank_neighbors
        self.pagerank_teleport = pagerank_teleport
        self.min_attention = min_attention
        self.keep_edges = keep_edges
        default = "series" if variant == "l" else "exponential"
        self.solver = self._init_args["solver"] = Solver.create(solver or default)
        self.couples_graphs = self.solver.couples_graphs
        self.attends_over = "dst" if normalize == "rows" else "src"
        # Column sums, squareplus's maximum and keep_edges depend on nodes that are not upstream.
        self.follows_edges = normalize == "rows" and normalizer == "softmax" and keep_edges is None
        self._budget = Budget(max_evaluations)
        self._pruning_statistics: dict[str, float] = {}
        self._check_options()

    def _check_options(self) -> None:
        check_choice("variant", self.variant, ("l", "nl"))
        check_choice("norm", self.norm, ("layer", "batch", None))
        check_choice("score", self.score, SCORES)
        check_choice("normalizer", self.normalizer, ("softmax", "squareplus"))
        check_choice("normalize", self.normalize, ("rows", "columns"))
        check_range("time", self.time)
        check_range("pagerank_teleport", self.pagerank_teleport, 0, 1)
        check_count("augment", self.augment, 0, most=MAX_WIDTH)
        for name in ("hidden", "heads", "attention_dim"):
            check_count(name, getattr(self, name), most=MAX_WIDTH)
        check_count("max_evaluations", self.max_evaluations)
        for name in ("dropout", "input_dropout"):
            check_range(name, getattr(self, name), 0, 1, "[)")
        for name in ("min_attention", "keep_edges"):
            if getattr(self, name) is not None:
                check_range(name, getattr(self, name), 0, 1, "(]")
        if self.pagerank_neighbors is not None:
            check_count("pagerank_neighbors", self.pagerank_neighbors, most=MAX_DRAWS)
        elif self.pagerank_teleport != 0.15:
            raise InputError("pagerank_teleport has no effect alone. Set pagerank_neighbors too.")
        if self.detach_source and not self.source:
            raise InputError("detach_source has no effect alone. Set source=True too.")
        if self.attention_dim % self.heads:
            raise InputError(
                f"heads={self.heads} does not divide attention_dim={self.attention_dim}, the "
                "width over all heads. Use a multiple."
            )
        min_head_dim = {"cosine": 2, "pearson": 3}.get(self.score, 1)
        if self.attention_dim < min_head_dim * self.heads:
            raise InputError(
                f"score={self.score!r} is only 1 or -1 on so narrow a head, and cannot be trained. "
                f"Use an attention_dim of at least {min_head_dim * self.heads}."
            )
        solver = self.solver.plugin_name()
        if self.variant == "nl" and self.solver.linear_only:
            raise InputError(f"The solver {solver} needs variant='l'. For 'nl', use exponential.")
        check_choice(f"With the solver {solver}, gradient", self.gradient, self.solver.gradients)
        self.solver.check(0.5 if self.learn_rate else 1.0, self.time)

    def check(self, spec: GraphSpec) -> None:
        """Also refuse negative edge weights."""
        if spec.negative_weights:
            raise InputError(
                "The graph has negative edge weights, along which grand cannot diffuse. Map them "
                "to positive numbers."
            )
        super().check(spec)

    def make_weights(self, spec: GraphSpec) -> None:
        """Create the input layer, the attention, and ``r`` and ``b`` if they are learned."""
        width = self.hidden + self.augment
        self.input = nn.Linear(spec.num_features, width)
        self.input_norm = make_norm(self.norm, width)
        squareplus = self.normalizer == "squareplus"
        by_rows = self.normalize == "rows"
        self.attention = Attention(
            width, self.attention_dim, self.heads, self.score, squareplus, by_rows
        )
        if self.learn_rate:
            self.rate_logit = nn.Parameter(torch.zeros(()))
        if self.source:
            self.source_weight = nn.Parameter(torch.zeros(()))
        if self.select_time:
            self.time_factor: Tensor
            self.register_buffer("time_factor", torch.ones(()))

    @property
    def evaluation_time(self) -> float:
        """``time``, or what ``select_time`` chose."""
        return self.time * float(self.time_factor) if self.select_time else self.time

    def encode(self, batch: Batch) -> Tensor:
        """Diffuse, and read the embeddings off the final state."""
        return self.output(batch, self.diffuse(batch))

    def diffuse(self, batch: Batch, time: float | None = None) -> Tensor:
        """``[nodes, hidden + augment]`` the state of every node at ``time``, by default the end."""
        self.check_batch(batch)
        if time is None:
            time = self.time if self.training else self.evaluation_time
        check_range("time", time, ends="[)")
        x = self.initial(batch)
        if time == 0:
            return x
        with torch.autocast(x.device.type, enabled=False):
            equation = self._equation(self.wiring(batch.induced(), x), x, time)
            return integrate(self.solver, equation, x, self.gradient, trained_time=self.time)

    @torch.no_grad()
    def attention_weights(self, batch: Batch, time: float = 0.0) -> EdgeAttention:
        """``A`` at ``time``, under the user's ids. Pruned edges are absent."""
        batch = batch.induced()
        x = self.diffuse(batch, 0.0)
        wiring = self.wiring(batch, x)
        heads = self.attention(wiring, x if self.variant == "l" else self.diffuse(batch, time))
        return in_user_order(batch, wiring, heads)

    def alternatives(self, batch: Batch) -> Iterator[tuple[Any, Tensor]]:
        """With ``select_time``, each multiple of ``time`` with its embeddings."""
        if not self.select_time:
            return
        states = self._trajectory(batch, [self.time * factor for factor in TIME_FACTORS])
        for factor, state in zip(TIME_FACTORS, states, strict=True):
            yield factor, self.output(batch, state)

    def states(self, batch: Batch) -> Iterator[tuple[str, Tensor]]:
        """Yield the state at time 0 and after each quarter of the evaluation time."""
        yield "time_0", self.initial(batch)
        times = [self.evaluation_time * share for share in (0.25, 0.5, 0.75, 1)]
        for time, state in zip(times, self._trajectory(batch, times), strict=True):
            yield f"time_{time:.3g}", state

    def _trajectory(self, batch: Batch, times: list[float]) -> Iterator[Tensor]:
        x = self.initial(batch)
        equation = self._equation(self.wiring(batch.induced(), x), x, times[-1])
        equation.budget.limit *= len(times)  # each stop adds work; evaluation has its own budget
        return trajectory(self.solver, equation, x, times, trained_time=self.time)

    def adopt(self, setting: Any) -> None:
        """With ``select_time``, run inference until this multiple of ``time``."""
        if self.select_time:
            self.time_factor.fill_(setting or 1)

    def protocol(self) -> dict[str, Any]:
        """With ``select_time``, the chosen time."""
        return {"selected_time": self.evaluation_time} if self.select_time else {}

    def statistics(self) -> dict[str, float]:
        """How often the latest forward pass applied and computed ``A``, and what pruning kept."""
        attentions = 1 if self.variant == "l" else self._budget.attentions
        counts = {"evaluations": self._budget.products, "attention_evaluations": attentions}
        return counts | self._pruning_statistics

    def passes(self) -> list[Pass] | None:
        """The series' products, if a node's incoming edges alone decide its row of ``A``."""
        local = self.normalize == "rows" and self.normalizer == "softmax"
        rewired = self.pagerank_neighbors or self.keep_edges
        if type(self.solver) is not Series or not local or rewired or self.select_time:
            return None
        with torch.no_grad():
            rate = self.rate(floating(self.input.weight)).cpu().double()
            budget = Budget(self.max_evaluations)
            table = coefficients(rate, self.time, self.solver.tolerance, self.source, budget)
            factors = table[:, 0]
            if self.source:  # the forcing is a multiple of X(0), so one factor serves both
                factors = factors + table[:, 1] * float(self.source_weight)
        model = SeriesModel(
            factors.tolist(), self.initial, self.wiring, self.attention, self.output, self.hidden
        )
        return series_passes(model)

    def rate(self, dtype: torch.dtype) -> Tensor:
        """``r``. Unless it is learned it stays on the CPU, where the solvers read it."""
        if self.learn_rate:
            return self.rate_logit.to(dtype).sigmoid()
        return torch.ones((), dtype=dtype, device="cpu")

    def initial(self, batch: Batch) -> Tensor:
        """``[nodes, hidden + augment]`` the state ``X(0)``, in single precision or better."""
        x = ops.dropout(self.inputs(batch), self.input_dropout, self.training)
        x = ops.linear(x, self.input)
        dtype = self._precision.dtype
        return self.input_norm(x.to(dtype)).to(torch.promote_types(dtype, torch.float32))

    def output(self, batch: Batch, state: Tensor) -> Tensor:
        """``[seeds, hidden]`` the seeds' embeddings, from the state of all nodes."""
        out = batch.at_seeds(state)
        out = out[:, : self.hidden] if self.augment else out
        return ops.relu(out.to(self._precision.dtype), self.dropout, self.training)

    def wiring(self, batch: Batch, x: Tensor) -> Wiring:
        """The edges to diffuse along, after rewiring and after pruning by attention at ``x``."""
        block = batch.block
        by_rows = self.normalize == "rows"

        def make() -> Wiring:
            wiring = Wiring.of(block, None if batch.batch is None else batch.batch.clone())
            if self.self_loops:
                wiring = wiring.with_self_loops()
            k = self.pagerank_neighbors
            if k:
                wiring = wiring.with_pagerank_edges(k, self.pagerank_teleport, self.self_loops)
            return wiring if self.self_loops and not k else wiring.with_required_loops(by_rows)

        key = ("grand", self.self_loops, by_rows, self.pagerank_neighbors, self.pagerank_teleport)
        wiring = block.cached(key, make)
        if self.min_attention is None and self.keep_edges is None:
            return wiring
        with torch.no_grad():
            weights = self.attention(wiring, x).mean(1)
            pruned = wiring.pruned(weights, self.min_attention, self.keep_edges)
        pruned = pruned.with_required_loops(by_rows)
        before, after = (int((~edges.is_loop).sum()) for edges in (wiring, pruned))
        self._pruning_statistics = {"edges_kept": after / before if before else 1.0}
        if before and not after:
            warn(
                f"min_attention={self.min_attention} drops every edge, so GRAND ignores the graph. "
                "Attention starts near 1 / degree: set it below that, or use keep_edges."
            )
        return pruned

    def _equation(self, wiring: Wiring, x: Tensor, time: float) -> Diffusion:
        def weights(state: Tensor) -> Tensor:
            return self.attention(wiring, state).mean(1)

        forcing = None
        if self.source:
            forcing = self.source_weight * (x.detach() if self.detach_source else x)
        linear = self.variant == "l"
        self._budget = Budget(self.max_evaluations * max(1, math.ceil(time / self.time)))
        return Diffusion(
            wiring.csr,
            attention=weights(x) if linear else weights,
            rate=self.rate(x.dtype),
            forcing=forcing,
            time=time,
            by_rows=self.normalize == "rows",
            budget=self._budget,
            parameters=() if linear else tuple(self.attention.parameters()),
            source=(x, self.source_weight, self.detach_source) if self.source else None,
        )
