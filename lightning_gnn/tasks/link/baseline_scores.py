"""Ranks a stage's links by a heuristic, with the negatives and filters that the model gets."""

from dataclasses import replace

import numpy as np
import torch
from numpy import ndarray as Array

from lightning_gnn._cpu.jit import array
from lightning_gnn.tasks.link import steps
from lightning_gnn.tasks.link.baselines import Baseline, ItemKNN
from lightning_gnn.tasks.link.objective import evaluate
from lightning_gnn.tasks.link.ranking import link_metrics
from lightning_gnn.tasks.link.records import EvaluationStep, unflatten
from lightning_gnn.tasks.link.stage import LinkStage

# Item-kNN may read all links for each user, so it gets as many users as make this many reads.
MAX_READS = 2_000_000_000
MIN_USERS = 100


def baseline_metrics(heuristic: type[Baseline], stage: LinkStage) -> dict[str, float]:
    """The heuristic's metrics, with the share ``sampled`` if it scored only some of the links."""

    def score() -> dict[str, float]:
        baseline = heuristic(stage.known)
        scored_stage = replace(stage, scorer=baseline)
        items = _links_of_some_users(stage) if heuristic is ItemKNN else np.arange(len(stage))
        parts = []
        for step_items in torch.from_numpy(items).split(stage.step_items or len(stage)):
            seeds = steps.evaluation_seeds(scored_stage, array(step_items))
            step = unflatten(EvaluationStep, seeds.targets)
            parts.append(evaluate(baseline, torch.empty(len(seeds), 0), step, stage.graph))
        metrics = link_metrics({name: torch.cat([p[name] for p in parts]) for name in parts[0]})
        return (
            metrics | {"sampled": len(items) / len(stage)} if len(items) < len(stage) else metrics
        )

    return stage.cached(heuristic, score)


def _links_of_some_users(stage: LinkStage) -> Array:
    """Whole users, since Recall@K is a mean over them."""
    source = array(stage.items[:, 0])
    users = np.random.default_rng(0).permutation(np.unique(source))
    count = max(MIN_USERS, MAX_READS // max(1, len(stage.known.edges)))
    return np.flatnonzero(np.isin(source, users[:count]))
