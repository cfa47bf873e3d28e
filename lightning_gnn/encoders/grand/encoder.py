"""The GRAND encoder."""

import copy
import math
from functools import partial
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from lightning_gnn import ops
from lightning_gnn.dynamics import Term
from lightning_gnn.encoders.grand.attention import (
    Attention,
    EdgeAttention,
    UniformAttention,
    in_user_order,
)
from lightning_gnn.encoders.grand.continuous import ContinuousEncoder
from lightning_gnn.encoders.grand.measured import Measured
from lightning_gnn.encoders.grand.options import VARIANTS_FOR_AUTO, check_options
from lightning_gnn.encoders.grand.passes import SeriesModel, series_passes
from lightning_gnn.encoders.grand.terms import with_terms
from lightning_gnn.encoders.grand.wiring import Wiring, wiring_of
from lightning_gnn.encoders.norms import make_norm
from lightning_gnn.encoders.passes import Pass
from lightning_gnn.errors import (
    InputError,
    check_choice,
    warn,
)
from lightning_gnn.graph import Batch, GraphSpec
from lightning_gnn.graph.features import Features, dense
from lightning_gnn.ops.backend import floating
from lightning_gnn.solvers import Diffusion, Series, Solver
from lightning_gnn.solvers.base import check_takes_terms
from lightning_gnn.solvers.equation import Budget
from lightning_gnn.solvers.series import coefficients

# With so many training items, the penalty on attention has the factor 1.
FEW_LABELS = 140
_DEFINE_THE_MODEL = "forward", "encode", "diffuse", "initial", "output", "wiring", "_equation"


class GRAND(ContinuousEncoder):
    """Graph neural diffusion: node states evolve in continuous time, in place of layers.

        X(0) = norm(features W + c)
        dX/dt = r (A(X) - I) X + b X(0) + terms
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
        solver: By default ``series`` for ``l`` and ``adaptive_exponential`` for ``nl`` and for
            terms that vary. For an equation of second order it is ``symplectic``.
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
        terms: Added to the right-hand side, such as ``Reaction`` or ``LabelledSource``.
        uniform_attention: Learn no attention, which is the control for whether it helps.
        attention_penalty: The factor on a loss that draws attention towards uniform weights. By
            default ``(140 / training items)²``, so that a few labels cannot overfit it.
        positions: BLEND's positional channels: so many last columns of the features, as a
            positional encoding adds them, feed the ``augment`` channels and no others.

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
    portfolio: ClassVar = VARIANTS_FOR_AUTO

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
        *,
        terms: list[Term | str] | None = None,
        uniform_attention: bool = False,
        attention_penalty: float | None = None,
        positions: int = 0,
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
        self.uniform_attention = uniform_attention
        self.attention_penalty = attention_penalty
        self.positions = positions
        added = self._init_args["terms"] = [Term.create(term) for term in terms or ()]
        self.terms = nn.ModuleList([*self._own_terms(), *copy.deepcopy(added)])
        check_options(self)
        self.solver = self._init_args["solver"] = self._choose_solver(solver)
        self.couples_graphs = self.solver.couples_graphs
        self.attends_over = "dst" if normalize == "rows" else "src"
        # Column sums, squareplus's maximum and keep_edges depend on nodes that are not upstream.
        is_local = normalize == "rows" and normalizer == "softmax" and keep_edges is None
        self.follows_edges = is_local and all(term.follows_edges for term in self.terms)
        self._latest = Measured(Budget(max_evaluations))

    def _own_terms(self) -> list[Term]:
        """The terms that define a successor."""
        return []

    def _choose_solver(self, solver: Solver | str | None) -> Solver:
        terms: Any = self.terms
        order = max((term.order for term in terms), default=1)
        has_rest = order > 1 or not all(term.constant for term in terms)
        default = "adaptive_exponential" if has_rest or self.variant == "nl" else "series"
        chosen = Solver.create(solver or ("symplectic" if order > 1 else default))
        name = chosen.plugin_name()
        if self.variant == "nl" and chosen.linear_only:
            raise InputError(f"The solver {name} needs variant='l'. For 'nl', use exponential.")
        if has_rest:
            check_takes_terms(chosen, order)
        check_choice(f"With the solver {name}, gradient", self.gradient, chosen.gradients)
        chosen.check(0.5 if self.learn_rate else 1.0, self.time)
        return chosen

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
        if self.positions >= spec.num_features:
            raise InputError(
                f"positions={self.positions} leaves none of the {spec.num_features} columns as "
                "features. Give the number of columns that a positional encoding has added."
            )
        self.input = nn.Linear(spec.num_features, width)
        self.input_norm = make_norm(self.norm, width)
        squareplus = self.normalizer == "squareplus"
        by_rows = self.normalize == "rows"
        self.attention = (
            UniformAttention(by_rows)
            if self.uniform_attention
            else Attention(width, self.attention_dim, self.heads, self.score, squareplus, by_rows)
        )
        for term in self.terms:
            term.make_weights(width)  # type: ignore[operator]
        if self.learn_rate:
            self.rate_logit = nn.Parameter(torch.zeros(()))
        if self.source:
            self.source_weight = nn.Parameter(torch.zeros(()))
        self._register_choices()

    def encode(self, batch: Batch) -> Tensor:
        """Diffuse, and read the embeddings off the final state."""
        return self.output(batch, self.diffuse(batch))

    @torch.no_grad()
    def attention_weights(self, batch: Batch, time: float = 0.0) -> EdgeAttention:
        """``A`` at ``time``, under the user's ids. Pruned edges are absent."""
        batch = batch.induced()
        x = self.diffuse(batch, 0.0)
        wiring = self.wiring(batch, x)
        heads = self.attention(wiring, x if self.variant == "l" else self.diffuse(batch, time))
        return in_user_order(batch, wiring, heads)

    def statistics(self) -> dict[str, float]:
        """How often the latest forward pass applied and computed ``A``, and what pruning kept."""
        return {name: float(value) for name, value in self._latest.statistics().items()}

    def _step_statistics(self) -> dict[str, Any]:
        return self.statistics() if self._overrides("statistics") else self._latest.statistics()

    def auxiliary_losses(self) -> dict[str, Tensor]:
        """The penalty on attention: its χ² divergence from uniform weights, at time 0."""
        factor = self.attention_penalty
        if factor is None and self.training_items and self.spec and self.spec.rules > 1:
            factor = (FEW_LABELS / self.training_items) ** 2
        measure, self._latest.divergence = self._latest.divergence, None
        if not factor or measure is None:
            return {}
        return {"attention_penalty": factor * (measure() if callable(measure) else measure)}

    def remarks(self) -> list[str]:
        """Say so if the learned attention has collapsed to uniform weights."""
        return self._latest.remarks()

    def passes(self) -> list[Pass] | None:
        """The series' products, if a node's incoming edges alone decide its row of ``A``."""
        local = self.normalize == "rows" and self.normalizer == "softmax"
        rewired = self.pagerank_neighbors or self.keep_edges
        if type(self.solver) is not Series or not local or rewired or self.select_time:
            return None
        if self.terms or self._overrides(*_DEFINE_THE_MODEL):
            return None
        with torch.no_grad():
            rate = self.rate(floating(self.input.weight)).cpu().double()
            budget = Budget(self.max_evaluations)
            table = coefficients(rate, self.time, self.solver.tolerance, self.source, budget)
            factors = table[:, 0]
            if self.source:  # the forcing is a multiple of X(0), so one factor serves both
                factors = factors + table[:, 1] * float(self.source_weight)
        parts = self.initial, self.wiring, self.attention, self.output
        widths = self.hidden + self.augment, self.hidden
        return series_passes(SeriesModel(factors.tolist(), *parts, *widths))

    def rate(self, dtype: torch.dtype) -> Tensor:
        """``r``. Unless it is learned it stays on the CPU, where the solvers read it."""
        if self.learn_rate:
            return self.rate_logit.to(dtype).sigmoid()
        return torch.ones((), dtype=dtype, device="cpu")

    def initial(self, batch: Batch) -> Tensor:
        """``[nodes, hidden + augment]`` the state ``X(0)``, in single precision or better."""
        x = ops.dropout(self.inputs(batch), self.input_dropout, self.training)
        x = (
            _apart(self.input, x, self.positions, self.hidden)
            if self.positions
            else ops.linear(x, self.input)
        )
        dtype = self._precision.dtype
        return self.input_norm(x.to(dtype)).to(torch.promote_types(dtype, torch.float32))

    def output(self, batch: Batch, state: Tensor) -> Tensor:
        """``[seeds, hidden]`` the seeds' embeddings, from the state of all nodes."""
        out = batch.at_seeds(state)
        out = out[:, : self.hidden] if self.augment else out
        return ops.relu(out.to(self._precision.dtype), self.dropout, self.training)

    def wiring(self, batch: Batch, x: Tensor) -> Wiring:
        """The edges to diffuse along, after rewiring and after pruning by attention at ``x``."""
        by_rows = self.normalize == "rows"
        wiring = self._unpruned(batch)
        if self.min_attention is None and self.keep_edges is None:
            return wiring
        with torch.no_grad():
            weights = self.attention(wiring, x).mean(1)
            pruned = wiring.pruned(weights, self.min_attention, self.keep_edges)
        pruned = pruned.with_required_loops(by_rows)
        before, after = (int((~edges.is_loop).sum()) for edges in (wiring, pruned))
        self._latest.edges_kept = after / before if before else 1.0
        if before and not after:
            warn(
                f"min_attention={self.min_attention} drops every edge, so GRAND ignores the graph. "
                "Attention starts near 1 / degree: set it below that, or use keep_edges."
            )
        return pruned

    def _unpruned(self, batch: Batch) -> Wiring:
        pagerank = self.pagerank_neighbors, self.pagerank_teleport
        return wiring_of(batch, self.self_loops, self.normalize == "rows", *pagerank)

    def _before_tracing(self, batch: Batch) -> Batch:
        batch = batch.induced()
        self._unpruned(batch)
        return batch

    def _system(self, batch: Batch, x: Tensor, time: float) -> tuple[Diffusion, Tensor]:
        """The equation with all its terms, and the state from which a solver starts."""
        batch = batch.induced()
        equation = self._equation(self.wiring(batch, x), x, time)
        if self.terms:
            equation = with_terms(equation, list(self.terms), batch, x)  # type: ignore[arg-type]
        return equation, x if equation.order == 1 else torch.cat([x, self._initial_velocity(x)], 1)

    def _initial_velocity(self, x: Tensor) -> Tensor:
        return torch.zeros_like(x)

    def _equation(self, wiring: Wiring, x: Tensor, time: float) -> Diffusion:
        latest, by_rows = self._latest, self.normalize == "rows"
        latest.begin(self.max_evaluations * max(1, math.ceil(time / self.time)))

        def weights(state: Tensor) -> Tensor:
            entries = self.attention(wiring, state).mean(1)
            if not self.uniform_attention:
                latest.note_attention(entries, wiring, by_rows)
            return entries

        forcing = None
        if self.source:
            forcing = self.source_weight * (x.detach() if self.detach_source else x)
        linear = self.variant == "l" or self.uniform_attention
        attention = weights(x) if linear else weights
        if self.training and not self.uniform_attention:
            at_start = partial(self.attention, wiring, x)
            latest.note_divergence(
                attention if linear else lambda: at_start().mean(1), wiring, by_rows
            )
        # A subclass may read any of its own parameters in the right-hand side.
        before = ("input.", "input_norm.", "filled.", *["attention."] * linear)
        return Diffusion(
            wiring.csr,
            attention=attention,
            rate=self.rate(x.dtype),
            forcing=forcing,
            time=time,
            by_rows=by_rows,
            budget=latest.budget,
            parameters=tuple(
                p for name, p in self.named_parameters() if not name.startswith(before)
            ),
            source=(x, self.source_weight, self.detach_source) if self.source else None,
            max_rate=1.0 if type(self).rate is GRAND.rate else None,
        )


def _apart(layer: nn.Linear, x: Features, positions: int, hidden: int) -> Tensor:
    """The layer without the weights between features and positional channels, or the reverse."""
    weight = torch.block_diag(
        layer.weight[:hidden, :-positions], layer.weight[hidden:, -positions:]
    )
    return nn.functional.linear(dense(x), weight, layer.bias)
