"""The link prediction task."""

import copy
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import Tensor

from lightning_gnn._cpu.jit import array
from lightning_gnn._support import objects
from lightning_gnn._support.files import local_path
from lightning_gnn.errors import MAX_DRAWS, InputError, check_choice, check_count, check_range
from lightning_gnn.graph import Graph, GraphSpec, Proposal, Seeds, Stage
from lightning_gnn.tasks import losses, splits, user_metrics
from lightning_gnn.tasks.base import Baselines, Objective, Rows, Split, Task
from lightning_gnn.tasks.link import prediction, protocol, steps, user_ids
from lightning_gnn.tasks.link.baseline_scores import baseline_metrics
from lightning_gnn.tasks.link.baselines import ItemKNN, baseline_for
from lightning_gnn.tasks.link.builder import RECALL_AT, StageBuilder, StageOptions
from lightning_gnn.tasks.link.detection import LinkDefinition, find_links
from lightning_gnn.tasks.link.edge_split import EdgeSplit, split_edges
from lightning_gnn.tasks.link.links import Links
from lightning_gnn.tasks.link.negatives.base import NegativeSampler
from lightning_gnn.tasks.link.objective import LOSSES, LinkObjective
from lightning_gnn.tasks.link.records import TrainingStep, flatten
from lightning_gnn.tasks.link.scorers.base import Scorer
from lightning_gnn.tasks.link.stage import LinkStage
from lightning_gnn.tasks.link.streamed import links as streamed
from lightning_gnn.tasks.link.streamed.builder import StreamedBuilder, split_sample
from lightning_gnn.tasks.link.streamed.training import StreamedStage
from lightning_gnn.tasks.losses import Loss
from lightning_gnn.tasks.user_metrics import Metrics

REGION_SHARE = 0.3
_OF_CLASSES = "CrossEntropyLoss", "cross_entropy", "NLLLoss", "nll_loss"
_EVALUATION_OPTIONS = {
    "eval_negatives",
    "num_eval_negatives",
    "negatives_file",
    "rank_against",
    "hits_at",
    "recall_at",
    "metrics",
}


class LinkTask(Task):
    """Link prediction on static, bipartite, multi-relational and temporal graphs.

    A scorer turns the embeddings of two nodes into a logit ``s``. With ``s`` for a link and ``n``
    for each of its negatives, the losses are:

        bce      (softplus(-s) + mean softplus(n)) / 2
        bpr      mean softplus(n - s)
        softmax  log(exp(s) + Σ exp(n)) - s

    Held-out edges are removed from the graph that training sees, and the links of a training step
    are hidden from that step's message passing. The metrics are AUROC, AP, MRR and Hits@K, and
    Recall@K and NDCG@K when ranking against all candidates.

    Args:
        scorer: Scores a pair of nodes. By default ``history`` for events, ``distmult`` for several
            relations, else ``dot``.
        loss: Binary cross-entropy, Bayesian personalised ranking, or sampled softmax. Or a loss
            of ``(logits, labels)`` as ``NodeTask`` takes it, or ``torch.nn.MarginRankingLoss``.
        negatives: The negative sampler of training.
        num_negatives: The number of negatives for each link in training.
        eval_negatives: The negative sampler of evaluation, which draws once, from ``split_seed``.
        num_eval_negatives: The number of negatives for each link in evaluation.
        negatives_file: ``{val: file, test: file}`` with the negatives of evaluation instead.
        rank_against: For MRR and Hits@K: a link's ``own`` negatives, the ``shared`` ones of all
            links, or ``all`` candidates that are no known link (filtered ranking). By default
            ``all`` on a small static graph of two types or several relations, ``own`` if a link
            has several negatives, and else ``shared``.
        hits_at: The K of Hits@K. By default 1, 10 and 100, if there are so many negatives.
        recall_at: The K of Recall@K and NDCG@K, which rank against all. By default 20.
        both_ends: Predict each link's head (its source) as well as its tail. By default on a
            static graph with several relations.
        split: ``random`` by unordered pair, by ``time``, by time within each source
            (``per_source``), or as ``given`` in ``edge_split``. ``auto`` takes the first that the
            data allows of ``given``, ``time`` and ``random``.
        fractions: The shares of training, validation and test. By default 0.85, 0.05 and 0.1 at
            random, and 0.7, 0.15 and 0.15 by time.
        split_seed: Fixes the split and the negatives of evaluation.
        relation: The relations (edge types) to predict; others only pass messages. By default all.
        reverse_relations: Relations that repeat those backwards, and are held out and hidden with
            them. By default those named ``rev_...``, and those whose edges mirror a predicted one.
        directed: Whether ``u -> v`` and ``v -> u`` are two links. By default they are, unless
            the data is undirected or lists every edge both ways.
        self_links: Whether a self-loop is a link, and a node its own candidate. By default only
            with several relations, as is usual for knowledge graphs.
        hide_targets: Keep a training step's links, and their reverses, out of its message passing.
        region_share: The share of a region's links that a step trains on, under the samplers
            ``full``, ``cluster`` and ``subgraph``. By default 0.3, or all if none is hidden.
        val_messages: On a static graph, let validation edges pass messages in the test.
        metrics: More metrics of two classes, as ``NodeTask`` takes them, over the links and their
            sampled negatives. Those of retrieval get a query for each link.
        out_of_core: Keep no list of all links in memory, and by default hold out at most about
            300,000 edges. That is the default for a static split of a store of 20 million edges.

    Example:
        >>> from lightning_gnn import Graph
        >>> from lightning_gnn.tasks import LinkTask
        >>> path = Graph([list(range(100)), list(range(1, 101))], num_nodes=101)
        >>> LinkTask("dot", "bpr", num_eval_negatives=20).split(path).counts
        {'train': 85, 'val': 5, 'test': 10}
    """

    _dispensable = frozenset({"loss", "metrics"})

    def __init__(
        self,
        scorer: Scorer | str | None = None,
        loss: Loss = "bce",
        *,
        negatives: NegativeSampler | str = "uniform",
        num_negatives: int = 1,
        eval_negatives: NegativeSampler | str = "uniform",
        num_eval_negatives: int = 1,
        negatives_file: dict[str, str] | None = None,
        rank_against: Literal["own", "shared", "all"] | None = None,
        hits_at: list[int] | None = None,
        recall_at: list[int] | None = None,
        both_ends: bool | None = None,
        split: Literal["auto", "random", "time", "per_source", "given"] = "auto",
        fractions: list[float] | None = None,
        split_seed: int = 0,
        relation: str | int | list[str | int] | None = None,
        reverse_relations: str | int | list[str | int] | None = None,
        directed: bool | None = None,
        self_links: bool | None = None,
        hide_targets: bool = True,
        region_share: float | None = None,
        val_messages: bool = False,
        metrics: Metrics | None = None,
        out_of_core: bool | None = None,
    ) -> None:
        if not (isinstance(loss, str) and loss in LOSSES):
            function = losses.resolved(loss, also=list(LOSSES))
            if objects.name_of(function) in _OF_CLASSES:
                raise InputError(
                    "A link has one logit, not one for each class. Use loss='softmax'."
                )
        self._metrics = user_metrics.by_name(metrics)
        check_choice("split", split, ("auto", "random", "time", "per_source", "given"))
        check_choice("rank_against", rank_against, ("own", "shared", "all", None))
        check_count("num_negatives", num_negatives, most=MAX_DRAWS)
        check_count("num_eval_negatives", num_eval_negatives, most=MAX_DRAWS)
        check_count("split_seed", split_seed, 0)
        splits.check_fractions(fractions)
        if region_share is not None:
            check_range("region_share", region_share, 0, 1, "()" if hide_targets else "(]")
        self.scorer = None if scorer is None else Scorer.create(scorer)
        self.loss = loss
        self.negatives = NegativeSampler.create(negatives)
        self.num_negatives = num_negatives
        self.eval_negatives = NegativeSampler.create(eval_negatives)
        self.num_eval_negatives = num_eval_negatives
        self.negatives_file = _checked_files(negatives_file)
        self.rank_against = rank_against
        self.hits_at = _checked_ks("hits_at", hits_at)
        self.recall_at = _checked_ks("recall_at", recall_at)
        self.both_ends = both_ends
        self.method = split
        self.fractions = fractions
        self.split_seed = split_seed
        self.relation = relation
        self.reverse_relations = reverse_relations
        self.directed = directed
        self.self_links = self_links
        self.hide_targets = hide_targets
        self.region_share = region_share
        self.val_messages = val_messages
        self.out_of_core = out_of_core
        for name in ("scorer", "negatives", "eval_negatives", "negatives_file"):
            if name in self._init_args:
                self._init_args[name] = getattr(self, name)

        if recall_at is not None and rank_against not in (None, "all"):
            raise InputError("recall_at needs rank_against='all'. Leave one of them out.")
        default_sampler = self.eval_negatives.config() == NegativeSampler.create("uniform").config()
        draws_negatives = not default_sampler or num_eval_negatives != 1
        if negatives_file and (draws_negatives or recall_at or rank_against == "all" or both_ends):
            raise InputError(
                "negatives_file takes the place of eval_negatives, num_eval_negatives, both_ends "
                "and ranking against all. Leave those out."
            )

    def evaluating(self, **options: Any) -> Self:
        """The same task with other negatives or metrics, on which to evaluate a trained model."""
        if fixed := options.keys() - _EVALUATION_OPTIONS:
            changeable = ", ".join(sorted(_EVALUATION_OPTIONS))
            raise InputError(f"{min(fixed)} is fixed by training. These can change: {changeable}.")
        return self._with(**options)

    def links_of(self, graph: Graph) -> Links:
        """The edges of a graph that this task predicts, and whether they are directed or timed."""
        definition = LinkDefinition(
            self.method, self.relation, self.reverse_relations, self.directed, self.self_links
        )
        if not self._streams(graph):
            return graph.cached(repr(definition), lambda: find_links(graph, definition))
        sampled_by = definition, self.fractions, self.split_seed
        return graph.cached(repr(sampled_by), lambda: streamed.sample_links(graph, *sampled_by))

    def _streams(self, graph: Graph) -> bool:
        if self.out_of_core is not None:
            return self.out_of_core
        is_large = graph._is_stored and graph.num_edges >= streamed.MIN_EDGES
        return is_large and graph._conventions.rules > 1 and streamed.is_static(graph, self.method)

    def scorer_for(self, links: Links) -> Scorer:
        """The task's scorer, or the default for these links. It has no weights yet."""
        static_default = "distmult" if links.multi_relational else "dot"
        default = "history" if links.timed else static_default
        scorer = Scorer.create(default) if self.scorer is None else self.scorer
        if scorer.needs_time and not links.timed:
            raise InputError(
                f"The scorer {scorer.plugin_name()} needs a split by time, and this one is static. "
                "Give the data times and use split='time', or choose another scorer."
            )
        return scorer

    def has_cutoffs(self, graph: Graph) -> bool:
        """Whether the links are events, each of which sees only the edges before its time."""
        return self.links_of(graph).timed

    def split(self, graph: Graph) -> Split:
        """Hold links out for validation and test, and draw their negatives."""
        if self.method == "given" and "edge_split" not in graph.edge_attrs:
            raise InputError(
                "split='given', but the edges have no edge_split. Give it (for tables, a column "
                "split, or edges={train: ..., val: ..., test: ...}), or leave split out."
            )
        links = self.links_of(graph)
        self.negatives.check("negatives", "training", links.timed)
        self.eval_negatives.check("eval_negatives", "evaluation", links.timed)
        if self.val_messages and links.timed:
            raise InputError(
                "val_messages has no effect, since events see all earlier ones. Leave it out."
            )
        divide: Any = split_sample if self._streams(graph) else split_edges
        builder = self._builder(links, divide(links, self.fractions, self.split_seed))
        stages: dict[str, Stage] = {name: builder.stage(i) for i, name in enumerate(splits.STAGES)}
        protocol.warn_of_likely_mistakes(builder)
        if builder.rank_against != "all":
            monitor = "ap" if links.timed else "auroc"
        elif self.recall_at or (links.bipartite and not links.multi_relational):
            monitor = f"recall@{(self.recall_at or RECALL_AT)[0]}"
        else:
            monitor = "mrr"
        targets = {
            "scorer": builder.scorer.plugin_name(),
            "directed": links.directed,
            "both_ends": builder.both_ends,
            "monitor": monitor,
        }
        summary, note = protocol.summary_of(builder), protocol.note_of(builder)
        return Split(stages, targets, protocol.protocol_of(builder), summary, note)

    def _builder(self, links: Links, split: EdgeSplit) -> StageBuilder:
        options = StageOptions(*(getattr(self, name) for name in StageOptions._fields))
        builder = StreamedBuilder if isinstance(links, streamed.StreamedLinks) else StageBuilder
        return builder(links, split, self.scorer_for(links), options)

    def training_on_all(self, graph: Graph) -> Stage:
        """A stage of training from which nothing is held out."""
        links = self.links_of(graph)
        split = EdgeSplit(np.zeros_like(links.chosen), np.zeros(links.graph.num_edges, np.int8), {})
        return self._builder(links, split).stage(0)

    def predict_stage(self, graph: Graph, pairs: Any = None, top_k: int | None = None) -> Stage:
        """The stage that scores ``pairs``, or else finds each source's ``top_k`` best new links."""
        links = self.links_of(graph)
        return prediction.predict_stage(links, self.scorer_for(links), pairs, top_k)

    def seeds(self, stage: Stage, proposal: Proposal, seed: int) -> Seeds:
        """The nodes of some links and of their negatives.

        When pairs are scored, ``targets`` has ``source`` and ``target`` as positions among the
        seeds, and ``relation``. They broadcast to ``[links * sides, 1 + negatives]``, with each
        link in the first column. ``valid``, ``[links, sides, 1 + negatives]``, masks the padding.
        """
        assert isinstance(stage, LinkStage)
        items = array(proposal.items)
        if stage.name == "predict":
            return prediction.predict_seeds(stage, items)
        if stage.name != "train":
            return steps.evaluation_seeds(stage, items)

        random = np.random.default_rng([seed, 1])
        kept = None
        if proposal.region is not None or proposal.whole_graph:
            # Train on a share of the region's links, so that the others still pass messages.
            share = self.region_share or (REGION_SHARE if self.hide_targets else 1)
            count = max(1, round(share * len(items)))
            kept = np.sort(random.choice(len(items), count, replace=False, shuffle=False))
            items = items[kept]
        region = None if proposal.region is None else array(proposal.region)
        leaking_slots = None
        if isinstance(stage, StreamedStage):
            (stage, leaking_slots), items = stage.of_step(items), np.arange(len(items))
        queries = stage.queries(items, random.random(len(items)) < 0.5, region)
        negatives = self.negatives.sample(queries, self.num_negatives * self.negatives.pool, seed)
        seeds, grid = steps.grid_seeds(stage, items, queries, negatives.pairs, self.hide_targets)
        seeds.targets = flatten(TrainingStep(grid))
        if leaking_slots is not None and seeds.hide is not None:
            seeds._known_slots = seeds.hide, leaking_slots
        seeds.kept = None if kept is None else torch.from_numpy(kept)
        return seeds

    def training_nodes(self, stage: Stage) -> Tensor:
        """The ends of the training links, in two columns if they are directed."""
        assert isinstance(stage, LinkStage)
        pairs = stage.sampled if isinstance(stage, StreamedStage) else stage.items
        return pairs if stage.known.links.directed else pairs.flatten()

    def check_sampler(self, proposal: Proposal) -> None:
        """Refuse ``region_share`` with a sampler that proposes no region."""
        if self.region_share is not None and proposal.region is None and not proposal.whole_graph:
            raise InputError(
                "region_share has no effect, since this sampler starts from links and trains on "
                "all of them. Leave it out."
            )

    def objective(self, spec: GraphSpec, width: int) -> Objective:
        """A copy of the scorer with new weights, and the loss."""
        if "scorer" not in spec.targets:
            raise InputError("The spec says nothing of links. Build from GraphDataModule.spec.")
        if self.scorer is None:
            scorer = Scorer.create(spec.targets["scorer"])
        else:
            scorer = copy.deepcopy(self.scorer)
        scorer.make_weights(width, 2 * max(1, spec.num_relations), not spec.targets["directed"])
        hardest = self.num_negatives if self.negatives.pool > 1 else None
        return LinkObjective(scorer, self.loss, hardest, spec.targets["monitor"], self._metrics)

    def references(self, stage: Stage) -> dict[str, float]:
        """The baseline's metrics, and the share of links with an end that has no training edge."""
        assert isinstance(stage, LinkStage)
        scores = baseline_metrics(baseline_for(stage.known.links), stage)
        metrics = {f"baseline/{name}": value for name, value in scores.items()}
        return metrics | {"unseen": float(stage.columns.unseen.mean())}

    def baselines(self, split: Split) -> Baselines:
        """The heuristic of ``references``, and for recommendation also item-kNN."""
        stages: Any = {name: split.stages[name] for name in ("val", "test")}
        if not isinstance(stages["val"], LinkStage):  # a subclass with stages of its own
            return {}
        links = stages["val"].known.links
        heuristics = [baseline_for(links)]
        is_streamed = isinstance(links, streamed.StreamedLinks)
        if links.bipartite and not (links.timed or links.multi_relational or is_streamed):
            heuristics.append(ItemKNN)
        return {
            heuristic.name.lower().replace("-", "_"): {
                name: baseline_metrics(heuristic, stage) for name, stage in stages.items()
            }
            for heuristic in heuristics
        }

    def identify(self, graph: Graph, rows: Rows) -> dict[str, Any]:
        """``source`` and ``target`` under the user's ids, with the relation or time if needed."""
        columns = user_ids.identify(self.links_of(graph), rows["pair"])
        return columns | ({"time": rows["time"]} if "time" in rows else {})

    def check_targets(self, trained: dict[str, Any], found: dict[str, Any]) -> None:
        """Refuse links that the model's scorer was not built for."""
        for name in ("scorer", "directed", "both_ends"):
            if trained[name] != found[name]:
                raise InputError(
                    f"The model has {name}={trained[name]!r}, but this data and task give "
                    f"{found[name]!r}. Set {name} as the model has it, or train a new model."
                )


def _checked_ks(option: str, ks: Any) -> list[int] | None:
    if ks is None:
        return None
    if not isinstance(ks, list | tuple) or not ks:
        raise InputError(f"{option}={ks!r} cannot work. Give a list of integers, such as [10, 50].")
    for k in ks:
        check_range(f"An entry of {option}", k, 0, 2**31)
        check_count(f"An entry of {option}", k)
    return [int(k) for k in ks]


def _checked_files(files: Any) -> dict[str, str] | None:
    """Resolved, so that a checkpoint finds them from any working folder."""
    if files is None:
        return None
    if not isinstance(files, dict) or files.keys() != {"val", "test"}:
        raise InputError(f"negatives_file={files!r} cannot work. Give {{val: FILE, test: FILE}}.")
    return {stage: str(local_path(path).resolve()) for stage, path in files.items()}
