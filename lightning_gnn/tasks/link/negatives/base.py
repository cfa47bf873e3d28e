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
    """What ``NegativeSampler.sample`` returns.

    Attributes:
        pairs: ``[queries, count, 2]`` sources and targets, or -1 where a query has no negative.
        filled: How many were drawn uniformly, because the sampler's proposals were all refused.
    """

    pairs: Array
    filled: int


class NegativeSampler(Component, ABC):
    """The base class of negative samplers, which draw pairs of nodes that are no link.

    A plugin implements ``propose``, and need not check what it proposes. ``sample`` keeps only the
    proposals that are no known link, have the right node types, lie in the step's region and exist
    at the query's time. It asks again for the others, and after 12 rounds draws them uniformly.

    Attributes:
        filtered: Whether known links are refused: those of the stage and of earlier ones, or among
            events only those at the query's own time. Otherwise only the query's own link is.
        needs_time: True if the links must be events, False if they must not, None for either.
        stages: Whether it can serve ``training``, ``evaluation`` or both.
        pool: Draw this many times the negatives, of which the model keeps those it scores highest.

    Example:
        >>> from lightning_gnn.tasks.link import LinkTask, NegativeSampler
        >>> class OtherSources(NegativeSampler):
        ...     def propose(self, queries, random):
        ...         return random.permutation(queries.source)
        >>> task = LinkTask(negatives=OtherSources())
    """

    group = "negative_samplers"
    filtered: bool = True
    needs_time: bool | None = None
    stages: frozenset[str] = frozenset({"training", "evaluation"})
    pool: int = 1

    @abstractmethod
    def propose(self, queries: Queries, random: np.random.Generator) -> Array:
        """``[queries]`` a target for each source, or ``[queries, 2]`` whole pairs; -1 for none.

        It must take all randomness from ``random``, and use nothing at or after a query's time.
        """

    def sample(self, queries: Queries, count: int, seed: int) -> Negatives:
        """``count`` negatives for each query, drawn independently. The work is bounded."""
        random = np.random.default_rng(seed)
        pending = np.arange(len(queries) * count)
        pairs = np.full((len(pending), 2), -1)
        filled = 0
        for attempt in range(ROUNDS + UNIFORM_ROUNDS + 1):
            if not len(pending):
                break
            unserved = queries[pending // count]
            source = unserved.source
            if attempt < ROUNDS:
                source, target = self._checked_proposal(unserved, random)
            elif attempt < ROUNDS + UNIFORM_ROUNDS:
                target = unserved.like(unserved.target, random)
            else:  # a source that links to nearly every node
                target = unserved.scan(pending // count, self.filtered, random)
            allowed = unserved.allows(source, target, self.filtered)
            served, pending = pending[allowed], pending[~allowed]
            pairs[served, 0], pairs[served, 1] = source[allowed], target[allowed]
            if attempt >= ROUNDS:
                filled += len(served)
        return Negatives(pairs.reshape(len(queries), count, 2), filled)

    def _checked_proposal(self, queries: Queries, random: np.random.Generator) -> tuple[Array, ...]:
        """The sources and the targets that ``propose`` gives."""
        nodes = np.asarray(self.propose(queries, random))
        size = queries.graph.num_nodes
        fits = nodes.shape in ((len(queries),), (len(queries), 2)) and nodes.dtype.kind in "iu"
        if not fits or nodes.min() < -1 or nodes.max() >= size:
            raise InputError(
                f"{self.plugin_name()}.propose gave {nodes.dtype} of shape {list(nodes.shape)} for "
                f"{len(queries)} queries. Return a node or a pair for each, from -1 to {size - 1}."
            )
        nodes = nodes.astype(np.int64, copy=False)
        return (queries.source, nodes) if nodes.ndim == 1 else tuple(nodes.T.copy())

    def check(self, option: str, stage: str, timed: bool) -> None:
        """Refuse a use that cannot work.

        Args:
            option: The task's option that holds this sampler, for the message.
            stage: ``training`` or ``evaluation``.
            timed: Whether the links are events.
        """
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
