"""The three stages of a split, with the negatives of evaluation."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy import ndarray as Array

from lightning_gnn._cpu.jit import array
from lightning_gnn.errors import InputError, warn
from lightning_gnn.graph import timeline
from lightning_gnn.graph.cache import digest
from lightning_gnn.tasks.link import named
from lightning_gnn.tasks.link.division import Division
from lightning_gnn.tasks.link.index import numbered, spread
from lightning_gnn.tasks.link.known import Known
from lightning_gnn.tasks.link.links import Edges, Links
from lightning_gnn.tasks.link.negatives.queries import Queries
from lightning_gnn.tasks.link.negatives.uniform import UniformNegatives
from lightning_gnn.tasks.link.steps import LinkStage
from lightning_gnn.tasks.splits import STAGES

if TYPE_CHECKING:
    from lightning_gnn.tasks.link.task import LinkTask

HITS_AT, RECALL_AT = (1, 10, 100), (20,)
# The most pairs in a step of evaluation. Events need a subgraph for each.
STEP_PAIRS, STEP_EVENTS = 1 << 24, 1 << 13
# Up to so many pairs of a source and a candidate, the default is to rank against all.
ALL_PAIRS = 200_000_000


class Builder:
    """Makes the stages.

    Attributes:
        facts: For the protocol: by name, then by stage.
    """

    def __init__(self, task: "LinkTask", links: Links, division: Division) -> None:
        self.task, self.links, self.division = task, links, division
        self.scorer, self.members = task.scorer_for(links), links.members()
        self.edges, self.facts = links.edges[links.chosen], dict[str, dict[str, Any]]()
        if not task.negatives_file:  # whose rows go by the sources as they are listed
            self.edges = self.edges.turned(links.turn[links.chosen])
        several = len(links.targets) > 1 and not links.timed
        self.both_ends = several if task.both_ends is None else task.both_ends
        self.rank_against = task.rank_against or self._default_ranking()
        # Each source of an undirected link needs all its links in its list.
        listed = self.rank_against == "all" and not links.directed and task.both_ends is None
        self.evaluated_ends = 1 + ((self.both_ends or listed) and not task.negatives_file)
        self._graphs = {0: division.graph(links, 0)}
        self._trained = array(self._graphs[0].csr.counts) > 0
        self._trained[array(self._graphs[0].csr.col)] = True

    def _default_ranking(self) -> str:
        task, links = self.task, self.links
        if task.recall_at is not None:
            return "all"
        if task.negatives_file:
            return "own" if links.timed else "shared"
        if task.num_eval_negatives > 1:
            return "own"
        usual = not links.timed and (links.bipartite or len(links.targets) > 1)
        if (
            usual
            and self.scorer.bilinear
            and task.eval_negatives.config() == UniformNegatives().config()
        ):
            edges = self.edges[self.division.of_link == 0]
            sources = len(numbered(edges.source, edges.relation)[1])
            if sources * np.bincount(links.kinds)[links.kinds[edges.target]].max() <= ALL_PAIRS:
                return "all"
        return "shared"

    def stage(self, number: int) -> LinkStage:
        links, of_link, task = self.links, self.division.of_link, self.task
        seen = number if links.timed else int(number == 2 and task.val_messages)
        if seen not in self._graphs:
            self._graphs[seen] = self.division.graph(links, seen)
        ranges = self.division.protocol.get("time_ranges")
        since = ranges[STAGES[number - 1]][1] if ranges and number else None
        upto, own = of_link <= number, of_link == number
        known = Known(links, self._graphs[seen], self.edges[upto], of_link[upto] <= seen, since)
        edges = self.edges[own]
        targets = {"relation": edges.relation, "group": links.group[links.chosen][own]}
        targets |= {"time": edges.time} if links.timed and edges.time is not None else {}
        if number:
            targets["unseen"] = ~(self._trained[edges.source] & self._trained[edges.target])
        stage = LinkStage(
            STAGES[number],
            known.graph,
            torch.from_numpy(np.stack([edges.source, edges.target], 1)),
            {name: torch.from_numpy(values) for name, values in targets.items()},
            known=known,
            scorer=self.scorer,
            sides=self.evaluated_ends if number else 1 + self.both_ends,
            members=self.members,
            rank_against=self.rank_against,
        )
        return self._for_evaluation(stage, number) if number else self._for_training(stage)

    def _for_training(self, stage: LinkStage) -> LinkStage:
        probed = stage if self.links.directed else replace(stage, sides=2)
        probe = UniformNegatives(filtered=self.task.negatives.filtered)
        found = probe.sample(probed.queries(np.arange(len(stage))), 1, 0).pairs
        return self._only(stage, found)

    def _for_evaluation(self, stage: LinkStage, number: int) -> LinkStage:
        task, queries = self.task, stage.queries(np.arange(len(stage)))
        if task.negatives_file:
            rows = named.read_pairs(
                self.links, task.negatives_file[stage.name], f"{stage.name} negatives"
            )
            pairs = self._from_file(stage, queries, rows)
        else:
            seed = int(np.random.SeedSequence([task.split_seed, number]).generate_state(1)[0])
            pairs, filled = task.eval_negatives.sample(queries, task.num_eval_negatives, seed)
            if filled and not isinstance(task.eval_negatives, UniformNegatives):
                self._note("share_of_negatives_drawn_uniformly", stage, filled / pairs[..., 0].size)
        negatives = torch.from_numpy(pairs.astype(np.int32)).unflatten(0, (len(stage), stage.sides))
        if stage.name == "test":
            self._look_for_giveaways(stage, queries, pairs)
        self._note("negatives_fingerprint", stage, digest({"negatives": negatives}))
        targets, count = stage.targets | {"negatives": negatives}, pairs.shape[1]
        candidates = int((pairs[..., 0] >= 0).sum()) if self.rank_against == "shared" else count
        ks = {}
        if self.rank_against == "all":
            kinds = self.links.kinds[queries.target]
            query = numbered(queries.source, queries.relation, kinds, queries.time)[0]
            targets["query"] = torch.from_numpy(query).view(len(stage), -1)
            candidates = int(np.bincount(self.links.kinds)[kinds].max()) - 1
            count += candidates * self.links.timed
            ks["recall_at"] = list(task.recall_at or RECALL_AT)
        # Among fewer negatives than K, every link is a hit.
        ks["hits_at"] = task.hits_at or [k for k in HITS_AT if k <= candidates]
        size = max(
            1, (STEP_EVENTS if self.links.timed else STEP_PAIRS) // (stage.sides * (1 + count))
        )
        limited = size < len(stage) and (count > 1 or not self.links.timed)
        stage = replace(stage, targets=targets, ks=ks, step_items=size if limited else None)
        if task.negatives_file and self.rank_against == "shared":
            return stage
        return self._only(stage, pairs)

    def _look_for_giveaways(self, stage: LinkStage, queries: Queries, pairs: Array) -> None:
        """Note what tells links from negatives by the protocol alone."""
        rows, columns = np.nonzero(pairs[..., 0] >= 0)
        source, target = pairs[rows, columns, 0], pairs[rows, columns, 1]
        links, graph = self.links, stage.graph
        if not len(rows):
            return
        if queries.time is not None:
            first = np.full(graph.num_nodes, queries.time.max())
            for end in (graph.csr.row, graph.csr.col):
                np.minimum.at(first, array(end), timeline.arrivals(graph))
            new = (first[queries.target] >= queries.time).mean()
            if len(queries) >= 20 and new > (first[target] >= queries.time[rows]).mean() + 0.3:
                warn(
                    f"{new:.0%} of the test links lead to a node without an earlier edge, and few "
                    "negatives do, so being new gives a link away. Make the newer end the source."
                )
        elif links.method != "given" and (
            len(links.targets) > 1 or (links.directed and not links.bipartite)
        ):
            edges, size = stage.known.edges[stage.known.visible], graph.num_nodes
            joined = np.append(
                edges.source * size + edges.target, edges.target * size + edges.source
            )
            if share := float(np.isin(source * size + target, joined).mean()):
                self._note("share_of_negatives_with_joined_ends", stage, share)

    def _from_file(self, stage: LinkStage, queries: Queries, rows: Edges) -> Array:
        """``[links, count, 3]``: each link gets the rows with its source, or a share of all."""
        known, what = stage.known, f"the {stage.name} negatives"
        if self.links.timed and (rows.time is None or self.rank_against != "own"):
            raise InputError(
                "A negative belongs to the event with its source and time. Give the files a column "
                "time, and leave rank_against out."
            )
        true = known.index.contains(
            rows.source, known.key(2 * rows.relation, rows.target), rows.time
        )
        _refuse(true, f"of {what} is a link of the data. Remove it")
        if not self.links.loops:
            _refuse(rows.source == rows.target, f"of {what} pairs a node with itself. Remove it")
        if (born := timeline.node_times(known.graph)) is not None and rows.time is not None:
            _refuse(
                born[rows.target] > rows.time,
                f"of {what} names a node that does not exist yet. Remove it",
            )
        values = np.stack([rows.source, rows.target, 2 * rows.relation], 1)
        if self.rank_against == "shared":
            owners, places = np.arange(len(rows)) % len(queries), np.arange(len(rows))
            columns = places // len(queries)
        else:
            times = None if rows.time is None else np.append(queries.time, rows.time)  # type: ignore[arg-type]
            sources = np.append(queries.source, rows.source)
            keys = numbered(sources, np.append(queries.relation, values[:, 2]), times)[0]
            wanted, given = keys[: len(queries)], keys[len(queries) :]
            _refuse(
                ~np.isin(given, wanted),
                f"of {what} matches no {stage.name} link in source, relation and time. Correct it",
            )
            order = given.argsort(kind="stable")
            starts = given[order].searchsorted(wanted)
            owners, places = spread(starts, given[order].searchsorted(wanted, "right"))
            columns, places = places - starts[owners], order[places]
        pairs = np.full((len(queries), columns.max() + 1, 3), -1)
        pairs[owners, columns] = values[places]
        return pairs

    def _only(self, stage: LinkStage, found: Array) -> LinkStage:
        """The links that have a negative among ``[queries, count, ...]``."""
        usable: Any = (found.reshape(len(stage), -1) >= 0).any(1)
        if not usable.any():
            raise InputError(
                f"None of the {len(stage):,} {stage.name} link(s) has a negative: each source is "
                "linked to every node that it could be. A complete graph has nothing to predict."
            )
        if usable.all():
            return stage
        self._note("skipped_without_negative", stage, int((~usable).sum()))
        warn(
            f"{(~usable).sum():,} {stage.name} link(s) are skipped: their sources have no negative."
        )
        targets = {name: values[usable] for name, values in stage.targets.items()}
        return replace(stage, items=stage.items[usable], targets=targets)

    def _note(self, name: str, stage: LinkStage, value: Any) -> None:
        self.facts.setdefault(name, {})[stage.name] = value


def _refuse(bad: Array, problem: str) -> None:
    if bad.any():
        raise InputError(f"Row {int(bad.argmax()) + 1} {problem} (rows like it: {bad.sum():,}).")
