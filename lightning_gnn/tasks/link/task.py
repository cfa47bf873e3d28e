"""The link task."""

import copy
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import Tensor

from lightning_gnn._cpu.jit import array
from lightning_gnn.errors import InputError, check_choice, check_count, check_range
from lightning_gnn.graph import Graph, GraphSpec, Proposal, Seeds, Stage
from lightning_gnn.tasks import splits
from lightning_gnn.tasks.base import Objective, Rows, Split, Task
from lightning_gnn.tasks.link import baselines, named, protocol, questions, steps
from lightning_gnn.tasks.link.division import Division, divide
from lightning_gnn.tasks.link.links import Links, Reading, links_of
from lightning_gnn.tasks.link.negatives.base import NegativeSampler
from lightning_gnn.tasks.link.objective import LOSSES, LinkObjective, scored
from lightning_gnn.tasks.link.ranking import link_metrics
from lightning_gnn.tasks.link.scorers.base import Scorer
from lightning_gnn.tasks.link.stages import Builder
from lightning_gnn.tasks.link.steps import LinkStage

REGION_SHARE = 0.3
_EVALUATION = {"eval_negatives", "num_eval_negatives", "negatives_file"}
_EVALUATION |= {"rank_against", "hits_at", "recall_at"}


class LinkTask(Task):
    """Predict edges. Held-out ones never reach training, and a step's own are hidden from it.

    Args:
        scorer: By default ``history`` for events, ``distmult`` for several relations, else ``dot``.
        loss: Binary cross-entropy, Bayesian personalised ranking, or sampled softmax.
        negatives: The negative sampler of training.
        num_negatives: For each link in training.
        eval_negatives: The negative sampler of evaluation, which draws once, from ``split_seed``.
        num_eval_negatives: For each link in evaluation.
        negatives_file: ``{val: file, test: file}`` with the negatives of evaluation instead.
        rank_against: For MRR and Hits@K: a link's ``own`` negatives, the ``shared`` ones of all
            links, or ``all`` candidates that are no known link. By default ``all`` on a small
            static graph of two types or several relations, ``own`` if a link has several
            negatives, and else ``shared``.
        hits_at: The K of Hits@K. By default 1, 10 and 100, if there are so many negatives.
        recall_at: The K of Recall@K and NDCG@K, which rank against all. By default 20.
        both_ends: Also ask for each link's source, given its target. By default on a static graph
            with several relations.
        split: ``random`` by unordered pair, by ``time``, by time within each source
            (``per_source``), or as ``given`` in ``edge_split``. ``auto`` takes the first that the
            data allows of ``given``, ``time`` and ``random``.
        fractions: Of training, validation and test. By default 0.85, 0.05 and 0.1 at random, and
            0.7, 0.15 and 0.15 by time.
        split_seed: Fixes the split and the negatives of evaluation.
        relation: The relations to predict; others only pass messages. By default all.
        reverse_relations: Relations that repeat those backwards, and are held out and hidden with
            them. By default those named ``rev_...``, and those whose edges mirror a target's.
        directed: Whether ``u -> v`` and ``v -> u`` are two links. By default they are, unless
            the data is undirected or lists every edge both ways.
        self_links: Whether a self-loop is a link, and a node its own candidate. By default only
            with several relations, as is usual for knowledge graphs.
        hide_targets: Keep a training step's links, and their reverses, out of its messages.
        region_share: The share of a region's links that a step trains on, under the samplers
            ``full``, ``cluster`` and ``subgraph``. By default 0.3, or all if none is hidden.
        val_messages: On a static graph, let validation edges pass messages in the test.
    """

    def __init__(
        self,
        scorer: Scorer | str | None = None,
        loss: Literal["bce", "bpr", "softmax"] = "bce",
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
    ) -> None:
        check_choice("loss", loss, LOSSES)
        check_choice("split", split, ("auto", "random", "time", "per_source", "given"))
        check_choice("rank_against", rank_against, ("own", "shared", "all", None))
        check_count("num_negatives", num_negatives)
        check_count("num_eval_negatives", num_eval_negatives)
        check_count("split_seed", split_seed, 0)
        splits.check_fractions(fractions)
        if region_share is not None:
            check_range("region_share", region_share, 0, 1, "()" if hide_targets else "(]")
        self.scorer = None if scorer is None else Scorer.create(scorer)
        self.negatives, self.eval_negatives = map(
            NegativeSampler.create, (negatives, eval_negatives)
        )
        self.num_negatives, self.num_eval_negatives = num_negatives, num_eval_negatives
        self.negatives_file = _checked_files(negatives_file)
        self.hits_at, self.recall_at = (
            _checked_ks("hits_at", hits_at),
            _checked_ks("recall_at", recall_at),
        )
        for name in ("scorer", "negatives", "eval_negatives", "negatives_file"):
            if name in self._init_args:
                self._init_args[name] = getattr(self, name)
        self.loss, self.rank_against, self.both_ends = loss, rank_against, both_ends
        self.method, self.fractions, self.split_seed = split, fractions, split_seed
        self.relation, self.reverse_relations = relation, reverse_relations
        self.directed, self.self_links = directed, self_links
        self.hide_targets, self.region_share, self.val_messages = (
            hide_targets,
            region_share,
            val_messages,
        )
        if recall_at is not None and rank_against not in (None, "all"):
            raise InputError("recall_at needs rank_against='all'. Leave one of them out.")
        drawn = (self.eval_negatives.config(), num_eval_negatives)
        if negatives_file and (
            drawn != (NegativeSampler.create("uniform").config(), 1)
            or recall_at
            or rank_against == "all"
            or both_ends
        ):
            raise InputError(
                "negatives_file takes the place of eval_negatives, num_eval_negatives, both_ends "
                "and ranking against all. Leave those out."
            )

    def evaluating(self, **options: Any) -> Self:
        """The same task with other negatives or metrics, for the data of a trained model."""
        if other := options.keys() - _EVALUATION:
            known = ", ".join(sorted(_EVALUATION))
            raise InputError(f"{min(other)} is fixed by training. These can change: {known}.")
        return self._with(**options)

    def links_of(self, graph: Graph) -> Links:
        """What the task takes for the graph's links."""
        options = self.relation, self.reverse_relations, self.directed, self.self_links
        return links_of(graph, Reading(self.method, *options))

    def scorer_for(self, links: Links) -> Scorer:
        """The scorer, unbuilt."""
        default = "history" if links.timed else "distmult" if len(links.targets) > 1 else "dot"
        scorer = Scorer.create(default) if self.scorer is None else self.scorer
        if scorer.needs_time and not links.timed:
            raise InputError(
                f"The scorer {scorer.plugin_name()} needs a split by time, and this one is static. "
                "Give the data times and use split='time', or choose another scorer."
            )
        return scorer

    def has_cutoffs(self, graph: Graph) -> bool:
        return self.links_of(graph).timed

    def split(self, graph: Graph) -> Split:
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
        built = Builder(self, links, divide(links, self.fractions, self.split_seed))
        stages: dict[str, Stage] = {name: built.stage(i) for i, name in enumerate(splits.STAGES)}
        protocol.warn_of_easy_links(built)
        monitor = "ap" if links.timed else "auroc"
        if built.rank_against == "all":
            listed = self.recall_at or (links.bipartite and len(links.targets) == 1)
            monitor = f"recall@{stages['val'].ks['recall_at'][0]}" if listed else "mrr"  # type: ignore[attr-defined]
        targets = {
            "scorer": built.scorer.plugin_name(),
            "directed": links.directed,
            "both_ends": built.both_ends,
            "monitor": monitor,
        }
        texts = protocol.summary_of(built), protocol.note_of(built)
        return Split(stages, targets, protocol.protocol_of(built), *texts)

    def training_on_all(self, graph: Graph) -> Stage:
        """A stage of training from which nothing is held out."""
        links = self.links_of(graph)
        nothing = (np.zeros(count, np.int8) for count in (len(links.chosen), graph.num_edges))
        return Builder(self, links, Division(next(nothing), next(nothing), {})).stage(0)

    def predict_stage(self, graph: Graph, pairs: Any = None, top_k: int | None = None) -> Stage:
        """Given pairs, or else each source's ``top_k`` best new links."""
        links = self.links_of(graph)
        return questions.stage_of(links, self.scorer_for(links), pairs, top_k)

    def seeds(self, stage: Stage, proposal: Proposal, seed: int) -> Seeds:
        assert isinstance(stage, LinkStage)
        items = array(proposal.items)
        if stage.name == "predict":
            return questions.seeds(stage, items)
        if stage.name != "train":
            return steps.evaluation_seeds(stage, items, stage.scorer)
        random, kept = np.random.default_rng([seed, 1]), None
        if proposal.region is not None or proposal.whole_graph:
            share = self.region_share or (REGION_SHARE if self.hide_targets else 1)
            count = max(1, round(share * len(items)))
            kept = np.sort(random.choice(len(items), count, replace=False, shuffle=False))
            items = items[kept]
        region = None if proposal.region is None else array(proposal.region)
        queries = stage.queries(items, random.random(len(items)) < 0.5, region)
        drawn = self.negatives.sample(queries, self.num_negatives * self.negatives.pool, seed).pairs
        seeds = steps.scoring_seeds(
            stage, items, queries, drawn, stage.scorer, self.hide_targets, {}
        )
        seeds.kept = None if kept is None else torch.from_numpy(kept)
        return seeds

    def training_nodes(self, stage: Stage) -> Tensor:
        assert isinstance(stage, LinkStage)
        return stage.items if stage.known.links.directed else stage.items.flatten()

    def check_sampler(self, proposal: Proposal) -> None:
        if self.region_share is not None and proposal.region is None and not proposal.whole_graph:
            raise InputError(
                "region_share has no effect, since this sampler starts from links and trains on "
                "all of them. Leave it out."
            )

    def objective(self, spec: GraphSpec, width: int) -> Objective:
        if "scorer" not in spec.targets:
            raise InputError("The spec says nothing of links. Build from GraphDataModule.spec.")
        scorer = (
            Scorer.create(spec.targets["scorer"])
            if self.scorer is None
            else copy.deepcopy(self.scorer)
        )
        scorer.make_weights(width, 2 * max(1, spec.num_relations), not spec.targets["directed"])
        hardest = self.num_negatives if self.negatives.pool > 1 else None
        return LinkObjective(scorer, self.loss, hardest, spec.targets["monitor"])

    def references(self, stage: Stage) -> dict[str, float]:
        """The baseline's metrics, and the share of links with an end that has no training edge."""
        assert isinstance(stage, LinkStage)
        baseline, parts = baselines.fitting(stage.known.links)(stage.known), []
        for items in torch.arange(len(stage)).split(stage.step_items or len(stage)):
            seeds = steps.evaluation_seeds(stage, array(items), baseline)
            parts.append(scored(baseline, torch.empty(len(seeds), 0), seeds.targets, stage.graph))
        found = link_metrics({name: torch.cat([part[name] for part in parts]) for name in parts[0]})
        unseen = float(stage.targets["unseen"].double().mean())
        return {f"baseline/{name}": value for name, value in found.items()} | {"unseen": unseen}

    def identify(self, graph: Graph, rows: Rows) -> dict[str, Any]:
        columns = named.identify(self.links_of(graph), rows["pair"])
        return columns | ({"time": rows["time"]} if "time" in rows else {})

    def check_targets(self, trained: dict[str, Any], found: dict[str, Any]) -> None:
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
    return {stage: str(Path(path).expanduser().resolve()) for stage, path in files.items()}
