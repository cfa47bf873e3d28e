"""The contracts of negative samplers and scorers."""

from dataclasses import replace
from typing import Any
from unittest import SkipTest

import numpy as np
import torch
from torch import Tensor

from lightning_gnn.graph import Graph
from lightning_gnn.tasks.link import LinkTask, NegativeSampler, Pairs, Queries, Scorer
from lightning_gnn.testing.base import (
    Contract,
    assert_same,
    example,
    renumbered,
    stored,
    with_other_future,
)

NODES = 30


def _graph() -> Graph:
    return Graph(**example((NODES,)))


class NegativeSamplerContract(Contract):
    """The tests that every negative sampler must pass.

    They draw for the validation links of a small directed graph, which are events unless the
    sampler refuses those.

    Example:
        >>> from lightning_gnn.testing import NegativeSamplerContract
        >>> class TestDegree(NegativeSamplerContract):
        ...     component = "degree"
    """

    kind = NegativeSampler

    def queries(self, graph: Graph) -> Queries:
        """The queries of a graph's validation links."""
        split: Any = "random" if self.made().needs_time is False else "time"
        stage: Any = LinkTask(split=split, fractions=[0.4, 0.5, 0.1]).split(graph).stages["val"]
        return stage.queries(np.arange(len(stage)))

    def test_draws_are_a_function_of_their_arguments(self) -> None:
        """One seed gives the same negatives again, and the queries are left unchanged."""
        sampler = self.made()
        queries = self.queries(_graph())
        before = queries.source.copy(), queries.target.copy()
        first, _, second = (sampler.sample(queries, 3, seed).pairs for seed in (5, 6, 5))
        assert (first == second).all(), "Take all chance from the argument random."
        assert np.array_equal(before, (queries.source, queries.target)), "It changes the queries."

    def test_some_of_its_proposals_can_be_negatives(self) -> None:
        """Not every negative comes from the uniform fallback."""
        pairs, filled = self.made().sample(self.queries(_graph()), 3, 0)
        assert filled < pairs[..., 0].size, "Every proposal is refused, such as a link."

    def test_its_negatives_are_no_links(self) -> None:
        """The checks ``false_negatives`` and ``candidates`` do not fail."""
        sampler = self.made()
        option = "negatives" if "training" in sampler.stages else "eval_negatives"
        options: Any = {option: sampler, "split": "time" if sampler.needs_time else "random"}
        self.holds("false_negatives candidates", _graph(), task=LinkTask(**options))

    def test_it_reads_nothing_from_a_querys_time_on(self) -> None:
        """Other edges in the future do not change the negatives of earlier queries."""
        if self.made().needs_time is False:
            raise SkipTest("It takes no events.")
        queries = self.queries(_graph())
        early = queries[np.asarray(queries.time) < 36]
        other_future = self.queries(with_other_future(example((NODES,)), 36)).known
        changed = replace(early, known=replace(other_future, since=queries.known.since))
        first, second = (self.made().sample(part, 5, 0).pairs for part in (early, changed))
        assert (first == second).all(), "Later edges show. Declare needs_time = False."


class ScorerContract(Contract):
    """The tests that every scorer must pass.

    They score all pairs of a small graph, in double precision and evaluation mode.

    Example:
        >>> from lightning_gnn.testing import ScorerContract
        >>> class TestDot(ScorerContract):
        ...     component = "dot"
    """

    kind = Scorer

    def built(self, symmetric: bool = False, seed: int = 0) -> Scorer:
        """The scorer with weights from a seed."""
        scorer = self.made()
        torch.manual_seed(seed)
        scorer.make_weights(5, 2, symmetric)
        return scorer.double().eval()

    def scores(
        self, scorer: Scorer, graph: Graph, pairs: Tensor | None = None, **known: Any
    ) -> Tensor:
        """The scores of ``[2, queries, candidates]`` pairs, or of all pairs.

        They are events at the time 25, or with ``hide=`` static links with those edges hidden.
        """
        nodes = torch.arange(graph.num_nodes)
        source, target = (nodes[:, None], nodes[None]) if pairs is None else pairs
        zeros = torch.zeros(len(source), 1, dtype=torch.long)
        time = None if "hide" in known else zeros + 25
        grid = scorer.context(graph, Pairs(source, target, zeros, time, known.get("hide")))
        return scorer(scorer.transform(graph.as_batch().x.double()), grid)

    def test_a_pair_scores_the_same_in_any_grid_and_numbering(self) -> None:
        """A score depends neither on the other pairs of the grid nor on the order of the nodes."""
        scorer = self.built()
        table = self.scores(scorer, _graph())
        assert table.shape == (NODES, NODES) and table.isfinite().all(), "Give a finite grid."
        pairs = torch.randint(NODES, (2, 7, 3))
        assert_same(self.scores(scorer, _graph(), pairs), table[*pairs], "The grid matters.")
        permuted, order = renumbered(example((NODES,)))
        assert_same(self.scores(scorer, permuted)[order][:, order], table, "The numbering matters.")

    def test_undirected_links_score_alike_in_both_orders(self) -> None:
        """With ``symmetric``, the table of scores is its own transpose."""
        table = self.scores(self.built(symmetric=True), _graph())
        assert_same(table, table.t(), "It ignores the argument symmetric.")

    def test_it_reads_neither_later_nor_hidden_edges(self) -> None:
        """Changing the edges from ``pairs.time`` on, or those in ``pairs.hide``, has no effect."""
        scorer = self.built()
        data = example((NODES,))
        graphs = Graph(**data), with_other_future(data, 25)
        first, second = (self.scores(scorer, graph) for graph in graphs)
        assert_same(first, second, "Heed pairs.time.")
        if not scorer.needs_time:
            late = (data["edge_attrs"]["edge_time"] >= 25).nonzero()[:, 0]
            first, second = (self.scores(scorer, graph, hide=late) for graph in graphs)
            assert_same(first, second, "Heed pairs.hide.")

    def test_its_weights_survive_a_checkpoint(self) -> None:
        """Another scorer that loads its ``state_dict`` gives exactly the same scores."""
        saved, loaded = self.built(), self.built(seed=1)
        loaded.load_state_dict(stored(saved.state_dict()))
        first, second = (self.scores(scorer, _graph()) for scorer in (loaded, saved))
        assert_same(first, second, "A weight is not saved.", 0)
