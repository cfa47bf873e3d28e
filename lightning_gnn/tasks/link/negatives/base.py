"""The base class of negative samplers."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array

from lightning_gnn.component import Component
from lightning_gnn.errors import InputError
from lightning_gnn.tasks.link.negatives.queries import Queries

# How often a sampler is asked for one negative, and how often a uniform draw is tried after that.
ROUNDS = 12
UNIFORM_ROUNDS = 8


class Negatives(NamedTuple):
    """``[queries, count, 2]`` pairs, or -1; and how many were drawn uniformly instead."""

    pairs: Array
    filled: int


class NegativeSampler(Component, ABC):
    """Draws pairs that are no link. A plugin implements :meth:`propose`.

    The base class keeps only proposals of the right node types that lie in the step's region and
    exist at the query's time. Where a few rounds give none, it draws uniformly.

    Attributes:
        filtered: Whether known links are no negatives: those of the stage and of earlier ones, or
            among events only those at the query's own time. Otherwise only the query's link is.
        needs_time: True if the links must be events, False if they must not, None for either.
        stages: Whether it can serve ``training``, ``evaluation`` or both.
        pool: Draw this many times the negatives, of which the model keeps those it scores highest.
    """

    group = "negative_samplers"
    filtered: bool = True
    needs_time: bool | None = None
    stages: frozenset[str] = frozenset({"training", "evaluation"})
    pool: int = 1

    @abstractmethod
    def propose(self, queries: Queries, random: np.random.Generator) -> Array:
        """``[queries]`` a target for each source, or ``[queries, 2]`` whole pairs; -1 for none.

        It must be a function of its arguments, and use nothing at or after a query's time.
        """

    def sample(self, queries: Queries, count: int, seed: int) -> Negatives:
        """``count`` negatives for each query, drawn independently. The work is bounded."""
        random, total = np.random.default_rng(seed), len(queries) * count
        found, pending, filled = np.full((total, 2), -1), np.arange(total), 0
        for attempt in range(ROUNDS + UNIFORM_ROUNDS):
            if not len(pending):
                break
            asked = queries[pending // count]
            if attempt < ROUNDS:
                source, target = self._proposed(asked, random)
            else:
                source, target = asked.source, asked.like(asked.target, random)
            fits = asked.allows(source, target, self.filtered)
            done, pending = pending[fits], pending[~fits]
            found[done, 0], found[done, 1] = source[fits], target[fits]
            filled += len(done) * (attempt >= ROUNDS)
        if len(pending):
            asked = queries[pending // count]
            target = asked.scan(pending // count, self.filtered, random)
            found[pending, 0], found[pending, 1] = np.where(target < 0, -1, asked.source), target
            filled += int((target >= 0).sum())
        return Negatives(found.reshape(len(queries), count, 2), filled)

    def _proposed(self, queries: Queries, random: np.random.Generator) -> tuple[Array, Array]:
        nodes, size = np.asarray(self.propose(queries, random)), queries.graph.num_nodes
        fits = nodes.shape in ((len(queries),), (len(queries), 2)) and nodes.dtype.kind in "iu"
        if not fits or nodes.min() < -1 or nodes.max() >= size:
            raise InputError(
                f"{self.plugin_name()}.propose gave {nodes.dtype} of shape {list(nodes.shape)} for "
                f"{len(queries)} queries. Return a node or a pair for each, from -1 to {size - 1}."
            )
        nodes = nodes.astype(np.int64, copy=False)
        return (queries.source, nodes) if nodes.ndim == 1 else tuple(nodes.T.copy())  # type: ignore[return-value]

    def check(self, option: str, stage: str, timed: bool) -> None:
        """Refuse a use that cannot work."""
        name = f"{option}={self.plugin_name()!r}"
        if stage not in self.stages or (stage == "evaluation" and self.pool > 1):
            reason = (
                "would depend on the model or the batch"
                if stage == "evaluation"
                else "is for evaluation"
            )
            raise InputError(f"{name} {reason}. Choose another, such as uniform.")
        if self.needs_time and not timed:
            raise InputError(f"{name} needs a split by time. Use one, or choose other negatives.")
        if self.needs_time is False and timed:
            raise InputError(
                f"{name} with these options reads the whole graph, and so a query's future. "
                "Change them, or choose other negatives."
            )
