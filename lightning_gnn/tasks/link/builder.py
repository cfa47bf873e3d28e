"""Build the three stages of an edge split, and draw the fixed negatives of evaluation."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy import ndarray as Array

from lightning_gnn._cpu.jit import array
from lightning_gnn.errors import InputError, warn
from lightning_gnn.graph import Graph, timeline
from lightning_gnn.graph.cache import digest
from lightning_gnn.tasks.link.edge_split import EdgeSplit
from lightning_gnn.tasks.link.index import unique_rows
from lightning_gnn.tasks.link.known import KnownEdges
from lightning_gnn.tasks.link.links import Links
from lightning_gnn.tasks.link.negatives.base import NegativeSampler
from lightning_gnn.tasks.link.negatives.queries import Queries
from lightning_gnn.tasks.link.negatives.uniform import UniformNegatives
from lightning_gnn.tasks.link.negatives_file import read_negatives
from lightning_gnn.tasks.link.records import flatten
from lightning_gnn.tasks.link.scorers.base import Scorer
from lightning_gnn.tasks.link.stage import LinkColumns, LinkStage
from lightning_gnn.tasks.splits import STAGES

HITS_AT = (1, 10, 100)
RECALL_AT = (20,)
# The most pairs in a step of evaluation. It is far lower for events, which each need a subgraph.
STEP_PAIRS = 1 << 24
STEP_EVENTS = 1 << 13
# Up to so many pairs of a source and a candidate, the default is to rank against all.
ALL_PAIRS = 200_000_000


class StageOptions(NamedTuple):
    """The options of ``LinkTask`` that shape its stages and its protocol, under the same names."""

    loss: str
    negatives: NegativeSampler
    num_negatives: int
    eval_negatives: NegativeSampler
    num_eval_negatives: int
    negatives_file: dict[str, str] | None
    rank_against: str | None
    hits_at: list[int] | None
    recall_at: list[int] | None
    both_ends: bool | None
    split_seed: int
    hide_targets: bool
    val_messages: bool


class StageBuilder:
    """Settles the options that depend on the data, and makes the stages.

    Attributes:
        edges: One edge for each link, with the source from which it is predicted.
        both_ends: Whether training predicts heads as well as tails.
        evaluated_sides: 2 if evaluation does, else 1.
        rank_against: ``own``, ``shared`` or ``all``.
        facts: What was noted for the protocol while making stages: by name, and then by stage.
    """

    known_type: type[KnownEdges] = KnownEdges

    def __init__(
        self, links: Links, split: EdgeSplit, scorer: Scorer, options: StageOptions
    ) -> None:
        self.links = links
        self.split = split
        self.scorer = scorer
        self.options = options
        self.facts: dict[str, dict[str, Any]] = {}
        self.edges = links.listed
        if not options.negatives_file:  # a file's rows go by the sources as they are listed
            self.edges = self.edges.flipped(links.flip[links.chosen])
        self.rank_against = options.rank_against or self._default_ranking()
        self.both_ends = evaluates_both = options.both_ends
        if options.both_ends is None:
            self.both_ends = links.multi_relational and not links.timed
            # Each end of an undirected link needs all its links in its ranked list.
            evaluates_both = self.both_ends or (self.rank_against == "all" and not links.directed)
        self.evaluated_sides = 2 if evaluates_both and not options.negatives_file else 1
        self._group_edges = links.edge_ids_by(links.group, int(links.group.max()) + 1)
        self._graphs: dict[int, Graph] = {}

    def _default_ranking(self) -> str:
        options, links = self.options, self.links
        if options.recall_at is not None:
            return "all"
        if options.negatives_file:
            return "own" if links.timed else "shared"
        if options.num_eval_negatives > 1:
            return "own"
        # Papers on recommendation and on knowledge graphs rank against all.
        is_usual = not links.timed and (links.bipartite or links.multi_relational)
        is_uniform = options.eval_negatives.config() == UniformNegatives().config()
        if is_usual and is_uniform and self.scorer.bilinear:
            edges = self.edges[self.split.of_link == 0]
            num_queries = len(unique_rows(edges.source, edges.relation)[1])
            if num_queries * self._most_candidates(edges.target) <= ALL_PAIRS:
                return "all"
        return "shared"

    def _most_candidates(self, targets: Array) -> int:
        """The number of nodes of the most frequent kind among those of ``targets``."""
        return int(np.bincount(self.links.kinds)[self.links.kinds[targets]].max())

    def _message_graph(self, last_stage: int) -> Graph:
        """The graph with the edges up to and including a stage."""
        if last_stage not in self._graphs:
            self._graphs[last_stage] = self._without_later_edges(last_stage)
        return self._graphs[last_stage]

    def _without_later_edges(self, last_stage: int) -> Graph:
        keep = torch.from_numpy(self.split.of_slot <= last_stage)
        return self.links.graph if keep.all() else self.links.graph.keep_edges(keep)

    def _has_training_edges(self) -> Array:
        """``[nodes]`` in either direction."""
        trained = self._message_graph(0).csr
        has_edges = array(trained.counts) > 0
        has_edges[array(trained.col)] = True
        return has_edges

    def stage(self, number: int) -> LinkStage:
        """The stage of training, validation or test, for 0, 1 or 2."""
        links, of_link = self.links, self.split.of_link
        # An event sees all earlier events. Its cut-off time hides the later ones.
        last_visible = number if links.timed else int(number == 2 and self.options.val_messages)
        graph = self._message_graph(last_visible)
        since = None
        if links.timed and number:
            since = self.split.protocol["time_ranges"][STAGES[number - 1]][1]
        is_known = of_link <= number
        is_visible = of_link[is_known] <= last_visible
        edges = self.edges[of_link == number]
        group = links.group[links.chosen][of_link == number]
        stage = LinkStage(
            STAGES[number],
            graph,
            edges.pairs,
            flatten(LinkColumns(edges.relation, group, edges.time if links.timed else None)),
            kind="link",
            known=self.known_type(links, graph, self.edges[is_known], is_visible, since),
            scorer=self.scorer,
            sides=self.evaluated_sides if number else 1 + bool(self.both_ends),
            group_edges=self._group_edges,
            rank_against=self.rank_against,
        )
        return self._for_evaluation(stage, number) if number else self._for_training(stage)

    def _for_training(self, stage: LinkStage) -> LinkStage:
        # Training predicts an undirected link from either end, so a negative at one is enough.
        probed = stage if self.links.directed else replace(stage, sides=2)
        probe = UniformNegatives(filtered=self.options.negatives.filtered)
        negatives = probe.sample(probed.queries(np.arange(len(stage))), 1, 0).pairs
        return self._without_links_lacking(stage, negatives)

    def _for_evaluation(self, stage: LinkStage, number: int) -> LinkStage:
        options, links = self.options, self.links
        queries = stage.queries(np.arange(len(stage)))
        if options.negatives_file:
            path = options.negatives_file[stage.name]
            pairs = read_negatives(path, queries, stage.name, self.rank_against)
        else:
            seed = int(np.random.SeedSequence([options.split_seed, number]).generate_state(1)[0])
            pairs, filled = options.eval_negatives.sample(queries, options.num_eval_negatives, seed)
            if filled and not isinstance(options.eval_negatives, UniformNegatives):
                self._note("share_of_negatives_drawn_uniformly", stage, filled / pairs[..., 0].size)
        if stage.name == "test":
            self._look_for_shortcuts(stage, queries, pairs)
        negatives = torch.from_numpy(pairs.astype(np.int32)).unflatten(0, (len(stage), stage.sides))
        self._note("negatives_fingerprint", stage, digest({"negatives": negatives}))

        unseen = ~self._has_training_edges()[array(stage.items)].all(1)
        columns = stage.columns._replace(unseen=unseen, negatives=negatives)

        # How many negatives a step scores for each query, and how many each is ranked against.
        scored = rivals = pairs.shape[1]
        recall_at = None
        if self.rank_against == "shared":
            rivals = (pairs[..., 0] >= 0).sum()
        elif self.rank_against == "all":
            kinds = links.kinds[queries.target]
            query = unique_rows(queries.source, queries.relation, kinds, queries.time)[0]
            columns = columns._replace(query=query.reshape(len(stage), -1))
            recall_at = options.recall_at or RECALL_AT
            rivals = self._most_candidates(queries.target) - 1
            if links.timed:
                scored += rivals
        step_size = max(
            1, (STEP_EVENTS if links.timed else STEP_PAIRS) // (stage.sides * (1 + scored))
        )
        is_limited = step_size < len(stage) and (scored > 1 or not links.timed)
        stage = replace(
            stage,
            targets=flatten(columns),
            step_items=step_size if is_limited else None,
            # Among fewer negatives than K, every link would be a hit.
            hits_at=options.hits_at or [k for k in HITS_AT if k <= rivals],
            recall_at=recall_at,
        )
        if options.negatives_file and self.rank_against == "shared":
            return stage
        return self._without_links_lacking(stage, pairs)

    def _look_for_shortcuts(self, stage: LinkStage, queries: Queries, pairs: Array) -> None:
        """Report what tells links from negatives through the protocol alone."""
        links, graph = self.links, stage.graph
        exists = pairs[..., 0] >= 0
        if not exists.any():
            return
        source, target = pairs[exists].T[:2]
        if queries.time is not None:
            first_edge = np.full(graph.num_nodes, queries.time.max())
            for end in (graph.csr.row, graph.csr.col):
                np.minimum.at(first_edge, array(end), timeline.arrivals(graph))
            new_targets = (first_edge[queries.target] >= queries.time).mean()
            new_negatives = (first_edge[target] >= queries.time[exists.nonzero()[0]]).mean()
            if len(queries) >= 20 and new_targets > new_negatives + 0.3:
                warn(
                    f"{new_targets:.0%} of the test links lead to a node without an earlier edge, "
                    "and few negatives do, so being new gives a link away. Make the newer end the "
                    "source."
                )
        elif links.method != "given" and (
            links.multi_relational or (links.directed and not links.bipartite)
        ):
            heads, _, tails, _ = stage.known.both_ways(visible=True)
            joined = np.isin(source * graph.num_nodes + target, heads * graph.num_nodes + tails)
            if joined.any():
                self._note("share_of_negatives_with_joined_ends", stage, float(joined.mean()))

    def _without_links_lacking(self, stage: LinkStage, negatives: Array) -> LinkStage:
        """Drop the links for which ``[queries, count, ...]`` ``negatives`` has only padding."""
        usable: Any = (negatives.reshape(len(stage), -1) >= 0).any(1)
        skipped = int((~usable).sum())
        if skipped == len(stage):
            raise InputError(
                f"None of the {skipped:,} {stage.name} link(s) has a negative: each source is "
                "linked to every node that it could be. A complete graph has nothing to predict."
            )
        if not skipped:
            return stage
        self._note("skipped_without_negative", stage, skipped)
        warn(f"{skipped:,} {stage.name} link(s) are skipped: their sources have no negative.")
        targets = {name: values[usable] for name, values in stage.targets.items()}
        return replace(stage, items=stage.items[usable], targets=targets)

    def _note(self, name: str, stage: LinkStage, value: Any) -> None:
        self.facts.setdefault(name, {})[stage.name] = value
