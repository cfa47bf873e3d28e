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


class NegativeSamplerContract(Contract):
    """Asks about the validation links of a small directed graph, as events if it takes them."""

    kind = NegativeSampler

    def queries(self, graph: Graph) -> Queries:
        split: Any = "random" if self.made().needs_time is False else "time"
        stage: Any = LinkTask(split=split, fractions=[0.4, 0.5, 0.1]).split(graph).stages["val"]
        return stage.queries(np.arange(len(stage)))

    def test_draws_are_a_function_of_their_arguments(self) -> None:
        own, queries = self.made(), self.queries(Graph(**example((NODES,))))
        before = queries.source.copy(), queries.target.copy()
        first, _, second = (own.sample(queries, 3, seed).pairs for seed in (5, 6, 5))
        assert (first == second).all(), "Take all chance from the argument random."
        assert np.array_equal(before, (queries.source, queries.target)), "It changes the queries."

    def test_some_of_its_proposals_can_be_negatives(self) -> None:
        found = self.made().sample(self.queries(Graph(**example((NODES,)))), 3, 0)
        assert found.filled < found.pairs[..., 0].size, "Every proposal is refused, such as a link."

    def test_its_negatives_are_no_links(self) -> None:
        own = self.made()
        option = "negatives" if "training" in own.stages else "eval_negatives"
        options: dict[str, Any] = {option: own, "split": "time" if own.needs_time else "random"}
        self.holds(
            "false_negatives candidates", Graph(**example((NODES,))), task=LinkTask(**options)
        )

    def test_it_reads_nothing_from_a_querys_time_on(self) -> None:
        if self.made().needs_time is False:
            raise SkipTest("It takes no events.")
        given = example((NODES,))
        first, second = map(self.queries, (Graph(**given), with_other_future(given, 36)))
        asked = first[np.flatnonzero(np.asarray(first.time) < 36)]
        other = replace(asked, known=replace(second.known, since=first.known.since))
        found = [self.made().sample(each, 5, 0).pairs for each in (asked, other)]
        assert (found[0] == found[1]).all(), "Later edges show. Declare needs_time = False."


class ScorerContract(Contract):
    """Scores all pairs of a small graph, in double precision and evaluation mode."""

    kind = Scorer

    def built(self, symmetric: bool = False, seed: int = 0) -> Scorer:
        scorer = self.made()
        torch.manual_seed(seed)
        scorer.make_weights(5, 2, symmetric)
        return scorer.double().eval()

    def scores(
        self, scorer: Scorer, graph: Graph, pairs: Tensor | None = None, **known: Any
    ) -> Tensor:
        """Of ``[2, queries, candidates]`` pairs, or of all."""
        nodes = torch.arange(graph.num_nodes)
        source, target = (nodes[:, None], nodes[None]) if pairs is None else pairs
        zeros = torch.zeros(len(source), 1, dtype=torch.long)
        time = None if "hide" in known else zeros + 25
        asked = scorer.context(graph, Pairs(source, target, zeros, time, known.get("hide")))
        return scorer(scorer.transform(graph.as_batch().x.double()), asked)

    def test_a_pair_scores_the_same_in_any_grid_and_numbering(self) -> None:
        scorer, graph = self.built(), Graph(**example((NODES,)))
        table, pairs = self.scores(scorer, graph), torch.randint(NODES, (2, 7, 3))
        assert table.shape == (NODES, NODES) and table.isfinite().all(), "Give a finite grid."
        assert_same(
            self.scores(scorer, graph, pairs), table[pairs[0], pairs[1]], "The grid matters."
        )
        other, new = renumbered(example((NODES,)))
        assert_same(self.scores(scorer, other)[new][:, new], table, "The numbering matters.")

    def test_undirected_links_score_alike_in_both_orders(self) -> None:
        table = self.scores(self.built(symmetric=True), Graph(**example((NODES,))))
        assert_same(table, table.t(), "It ignores the argument symmetric.")

    def test_it_reads_neither_later_nor_hidden_edges(self) -> None:
        scorer, given = self.built(), example((NODES,))
        graphs = Graph(**given), with_other_future(given, 25)
        late = (given["edge_attrs"]["edge_time"] >= 25).nonzero()[:, 0]
        assert_same(
            self.scores(scorer, graphs[0]), self.scores(scorer, graphs[1]), "Heed pairs.time."
        )
        if not scorer.needs_time:
            first, second = (self.scores(scorer, graph, hide=late) for graph in graphs)
            assert_same(first, second, "Heed pairs.hide.")

    def test_its_weights_survive_a_checkpoint(self) -> None:
        scorer, other, graph = self.built(), self.built(seed=1), Graph(**example((NODES,)))
        other.load_state_dict(stored(scorer.state_dict()))
        assert_same(
            self.scores(other, graph), self.scores(scorer, graph), "A weight is not saved.", 0
        )
