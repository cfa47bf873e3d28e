"""A model on one state of its graph, with what its answers share."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy import ndarray as Array
from torch import Tensor

from lightning_gnn.encoders import Encoder
from lightning_gnn.errors import InputError
from lightning_gnn.graph import Batch, Graph, Proposal, Seeds, Stage, timeline, timescale
from lightning_gnn.graph.features import Features, dense, moved, take
from lightning_gnn.samplers import NeighborSampler
from lightning_gnn.tasks import LinkTask, NodeTask, Objective
from lightning_gnn.tasks.base import Rows
from lightning_gnn.tasks.link import all_candidates, prediction
from lightning_gnn.tasks.link.objective import LinkObjective
from lightning_gnn.tasks.link.stage import LinkStage
from lightning_gnn.training import PreparedData
from lightning_gnn.training.inference import predictions, scoring
from lightning_gnn.training.inference.evaluation import SAMPLED_SEEDS, LayerwiseEvaluation
from lightning_gnn.training.inference.layerwise import LayerwiseEmbeddings, Limits
from lightning_gnn.training.loader import EVALUATION_SEED
from lightning_gnn.training.ranks import CPU, Ranks

# The most items whose embeddings are looked up at once.
STEP_ITEMS = 1 << 16


@dataclass(frozen=True, eq=False)
class View:
    """Answers for ``prepared.graph``.

    Unless a sampler is part of the model or the items are graphs, every node's embedding is
    computed once, and an answer only looks up its rows.
    """

    encoder: Encoder
    objective: Objective
    prepared: PreparedData
    device: torch.device

    def on(self, graph: Graph) -> "View":
        """The same model on another graph in its order and scale."""
        return replace(self, prepared=replace(self.prepared, graph=graph))

    @property
    def graph(self) -> Graph:
        """The graph before its transforms."""
        return self.prepared.graph

    @cached_property
    def stage(self) -> Stage:
        """All items that ``predict`` covers by default."""
        return self.prepared.predict_stage()

    @property
    def message_graph(self) -> Graph:
        """The stage's graph. For links it is known without finding the links."""
        if type(self.prepared.task) is LinkTask:
            return self.prepared._transforms.apply_to_graph(self.graph)
        return self.stage.graph

    @property
    def is_sampled(self) -> bool:
        """Whether each item needs a mini-batch of its own."""
        return self.prepared.sampler.defines_model or self.prepared.task.of_graphs(self.graph)

    @property
    def encodes_queries(self) -> bool:
        """Whether the encoder runs for each source of a link, so that no embedding is shared."""
        return self.encoder.reads_queries and isinstance(self.objective, LinkObjective)

    @cached_property
    def _embeddings(self) -> Features:
        graph, evaluation = self.message_graph, self.prepared._evaluation
        if not isinstance(evaluation, LayerwiseEvaluation):
            return self.encoder(graph.as_batch().to(self.device))
        limits = Limits(evaluation.options.budget(CPU, Ranks()) / 2, evaluation.options.spill_dir)
        nodes = torch.arange(graph.num_nodes)
        return LayerwiseEmbeddings(graph, nodes, limits, Ranks()).compute(self.encoder).rows

    @cached_property
    def _vectors(self) -> Tensor:
        """What a link model's scorer reads."""
        assert isinstance(self.objective, LinkObjective)
        embeddings = dense(moved(self._embeddings, self.device, self.objective._precision.dtype))
        return self.objective.scorer.transform(embeddings)

    def _rows_of(self, nodes: Tensor) -> Tensor:
        embeddings = dense(self._embeddings)
        return dense(moved(take(embeddings, nodes.to(embeddings.device)), self.device))

    def embed(self, nodes: Tensor, time: Any) -> Tensor:
        """``[nodes, width]``. Under cut-offs they are as of ``time``, or else as in ``predict``."""
        if self.encodes_queries:
            raise InputError(
                f"{self.encoder.plugin_name()} makes other embeddings for each source, so a node "
                "has no single one. Call score or recommend."
            )
        if not self.is_sampled:
            return self._rows_of(nodes)
        graph, task, cutoffs = self.stage.graph, self.prepared.task, None
        if time is not None:
            cutoffs = np.full(len(nodes), timescale.moment("time", time, timeline.unit(graph)))
        elif task.has_cutoffs(self.graph):
            is_own = isinstance(task, NodeTask) and not graph.label_rows
            born = graph.node_attrs["node_time"][nodes].numpy() if is_own else None
            cutoffs = np.full(len(nodes), timeline.after_all(graph)) if born is None else born
        sampler, parts = self.prepared._evaluation.sampler(self.stage), []
        for start in range(0, len(nodes), SAMPLED_SEEDS):
            chunk = slice(start, start + SAMPLED_SEEDS)
            seeds = Seeds(nodes[chunk], None if cutoffs is None else cutoffs[chunk])
            parts.append(
                self.encoder(sampler.sample(graph, seeds, EVALUATION_SEED).to(self.device))
            )
        return torch.cat(parts)

    def table(self, stage: Stage, embeddings: bool = False, logits: bool = False) -> pa.Table:
        """The prediction file's rows for a stage's items."""
        task, tables = self.prepared.task, []
        for rows in self._rows(stage, embeddings):
            rows = scoring.joined([rows])
            columns = predictions.columns_of(task, self.objective, stage.graph, rows, logits)
            tables.append(predictions.as_table(columns))
        return pa.concat_tables(tables)

    def _rows(self, stage: Stage, embeddings: bool) -> Iterator[Rows]:
        ranks_all = isinstance(stage, LinkStage) and stage.top_k is not None
        has_vectors = not (self.is_sampled or self.encodes_queries)
        if ranks_all and type(self.objective) is LinkObjective and has_vectors:
            assert isinstance(stage, LinkStage)
            for items in torch.arange(len(stage)).split(stage.step_items or STEP_ITEMS):
                step = prediction.top_k_step(stage, items.numpy())
                yield all_candidates.top_k(self.objective.scorer, self._vectors, step, stage.graph)
            return
        for batch in self._batches(stage):
            batch = batch.to(self.device)
            if embeddings:
                yield predictions.rows_with_embeddings(self.encoder, self.objective, batch)
            else:
                yield self.objective(self.encoder, batch)

    def _batches(self, stage: Stage) -> Iterator[Batch]:
        if self.is_sampled or stage.needs_edges:
            loader = self.prepared.evaluation_loader(stage)
            loader.workers = 0
            yield from loader
            return
        for items in torch.arange(len(stage)).split(stage.step_items or STEP_ITEMS):
            seeds = self.prepared.task.seeds(stage, Proposal(items), EVALUATION_SEED)
            if seeds.hide is not None or self.encodes_queries:
                yield stage.graph.as_batch(seeds)
            else:
                yield Batch.looked_up(stage.graph, seeds, lambda _, b: self._rows_of(b.graph_nodes))

    def batch_with_edges(self, stage: Stage) -> Batch:
        """The mini-batch of a few items, with every edge that their predictions depend on."""
        seeds = self.prepared.task.seeds(stage, Proposal(torch.arange(len(stage))), EVALUATION_SEED)
        hops = reach_of(self.encoder)
        if self.is_sampled:
            sampler = self.prepared._evaluation.sampler(stage)
            return sampler.sample(stage.graph, seeds, EVALUATION_SEED).to(self.device)
        if hops is None:
            return stage.graph.as_batch(seeds).to(self.device)
        return NeighborSampler([-1] * hops).sample(stage.graph, seeds).to(self.device)


def reach_of(encoder: Encoder) -> int | None:
    """How many hops of incoming edges decide an embedding; None if any node may change it."""
    if encoder.hops is None or not encoder.follows_edges:
        return None
    return encoder.hops + (not encoder.corrects_sampling)  # such layers count the rim's degrees


def restricted(stage: Stage, positions: Array) -> Stage:
    """The stage with only some of its items, in this order."""
    index = torch.from_numpy(positions)
    targets = {name: values[index] for name, values in stage.targets.items()}
    return replace(stage, items=stage.items[index], targets=targets)


def positions_of(stage: Stage, items: Array) -> tuple[Array, Array]:
    """Pairs of a position in ``items`` and one among the stage's nodes or graphs that is equal."""
    values, order = stage.cached("sorted_items", lambda: stage.items.sort(stable=True))
    starts, ends = (values.numpy().searchsorted(items, side) for side in ("left", "right"))
    counts = ends - starts
    rows = np.arange(len(items)).repeat(counts)
    return rows, order.numpy()[np.arange(len(rows)) + (ends - counts.cumsum())[rows]]
