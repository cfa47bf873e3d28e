"""Checks that negatives are no links, and are alike in training and evaluation."""

from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray as Array
from scipy import sparse, stats

from lightning_gnn.checks.findings import Finding, NotApplicable
from lightning_gnn.checks.pairs import hashed, is_directed, is_link_stage
from lightning_gnn.checks.trial import Trial, spread
from lightning_gnn.graph import Graph, Seeds
from lightning_gnn.tasks.link.records import PairGrid, unflatten

# The most links of a held-out stage, and the most negatives of any stage, that are checked.
MAX_LINKS = 500
MAX_NEGATIVES = 20_000


class _Negatives(NamedTuple):
    """Negatives as the scorer gets them, each with the ends of the link that it was drawn for."""

    source: Array
    target: Array
    relation: Array
    time: Array
    link_source: Array
    link_target: Array


def _negatives_in(steps: list[Seeds]) -> _Negatives:
    parts = []
    for seeds in steps:
        grid = unflatten(PairGrid, seeds.targets)
        if grid is None:
            raise NotApplicable("The task does not draw its negatives as the task link does.")
        valid = grid.valid.flatten(0, 1)
        source = seeds.nodes[grid.source].expand_as(valid)
        target = seeds.nodes[grid.target].expand_as(valid)
        rows, columns = valid[:, 1:].nonzero().t()
        cells = rows, columns + 1
        relation = grid.relation.expand_as(valid)[cells]
        time = 0 * rows if seeds.time is None else seeds.time[grid.source[rows, 0]]
        parts.append(
            (source[cells], target[cells], relation, time, source[rows, 0], target[rows, 0])
        )
    fields = map(torch.cat, zip(*parts, strict=True))
    return _Negatives(*(field[spread(len(field), MAX_NEGATIVES)].numpy() for field in fields))


def _negatives_by_stage(trial: Trial) -> dict[str, _Negatives]:
    if not is_link_stage(trial.train):
        raise NotApplicable("No negatives are drawn.")
    by_stage = {"train": _negatives_in([batch.asked for batch in trial.batches if batch.asked])}
    for name in ("val", "test"):
        stage = trial.split.stages[name]
        if is_link_stage(stage):
            by_stage[name] = _negatives_in([trial.seeds(stage, spread(len(stage), MAX_LINKS))])
    return by_stage


def false_negatives(trial: Trial) -> Finding:
    """No negative is a link of its own or an earlier stage, and few are links of a later one."""
    by_stage = _negatives_by_stage(trial)
    directed = is_directed(trial)

    def keys_of(source: Array, target: Array, relation: Array, time: Array) -> Array:
        if not directed:
            source, target = np.minimum(source, target), np.maximum(source, target)
        return hashed(source, target, relation, time)

    link_keys = []
    for name in by_stage:
        stage = trial.split.stages[name]
        zeros = torch.zeros(len(stage), dtype=torch.long)
        relation, time = (stage.targets.get(key, zeros).numpy() for key in ("relation", "time"))
        source, target = stage.items.t().numpy()
        link_keys.append(keys_of(source, target, relation, time))
    warning = None
    later_shares = []
    for number, (name, negatives) in enumerate(by_stage.items()):
        ends = np.stack([negatives.source, negatives.target])
        source, target = np.where(negatives.relation % 2, ends[::-1], ends)  # undo head prediction
        keys = keys_of(source, target, negatives.relation // 2, negatives.time)
        is_link = np.stack([np.isin(keys, of_stage) for of_stage in link_keys])
        known = is_link[: number + 1].any(0)
        message = f"{known.sum():,} of {len(keys):,} {name} negatives are known links."
        sampler = getattr(trial.task, "negatives" if name == "train" else "eval_negatives", None)
        if known.any() and getattr(sampler, "filtered", True):
            remedy = "Let NegativeSampler.sample filter what propose gives, and do not override it."
            return Finding("fail", message, remedy)
        if known.mean() > 0.01:
            warning = Finding("warn", message, "Set filtered=True on the negative sampler.")
        later_shares.append(is_link[number + 1 :].any(0).mean())
        if later_shares[-1] > 0.1:
            warning = warning or Finding(
                "warn",
                f"{later_shares[-1]:.0%} of the {name} negatives are links of a later stage.",
                "The graph is dense, or the negatives too hard. Draw uniformly, or hold out less.",
            )
    total = sum(len(negatives.source) for negatives in by_stage.values())
    return warning or Finding(
        "pass",
        f"Of {total:,} negatives, none or under 1% if unfiltered is a known link. "
        f"{later_shares[0]:.2%} in training are held-out links, which training must not know.",
    )


def candidates(trial: Trial) -> Finding:
    """Negatives have their link's node types, and those of training resemble validation's."""
    by_stage = _negatives_by_stage(trial)
    if "val" not in by_stage:
        raise NotApplicable("Evaluation draws no negatives.")
    graph = trial.raw.stages["train"].graph
    types = graph.node_attrs.get("node_type")
    if types is not None:
        for name, negatives in by_stage.items():
            wrong = types[negatives.target] != types[negatives.link_target]
            wrong |= types[negatives.source] != types[negatives.link_source]
            if wrong.any():
                return Finding(
                    "fail",
                    f"{int(wrong.sum()):,} of {len(wrong):,} {name} negatives join other node "
                    "types than their link, and so are no candidates.",
                    "Draw with queries.like(queries.target, random).",
                )
    both = by_stage["train"], by_stage["val"]
    remedy = "Unless that is meant, give the task the same negatives as eval_negatives."
    shares = {
        "keep their link's source": [np.mean(part.source == part.link_source) for part in both],
        "are within two hops of it": [_share_within_two_hops(graph, part) for part in both],
    }
    for trait, (train, val) in shares.items():
        if abs(train - val) > 0.5:
            message = f"{train:.0%} of the training negatives {trait}, and {val:.0%} in validation."
            return Finding("warn", message, remedy)
    degree = graph.csr.counts + graph.csr.col.bincount(minlength=graph.num_nodes)
    train, val = (degree[part.target].numpy() for part in both)
    higher = stats.mannwhitneyu(train, val).statistic / len(train) / len(val)
    message = (
        f"A training negative has more edges than one of validation in {higher:.0%} of the "
        "comparisons, where 50% is alike."
    )
    if abs(higher - 0.5) > 0.15 + 1 / np.sqrt(min(len(train), len(val))):
        return Finding("warn", message, remedy)
    return Finding("pass", f"{message} They agree in types, sources and nearness too.")


def _share_within_two_hops(graph: Graph, negatives: _Negatives) -> float:
    """The share of a sample of the pairs that an edge or a common neighbour joins."""

    def with_neighbors(ends: Array) -> sparse.csr_array:
        nodes = torch.from_numpy(ends)[spread(len(ends), 1000)]
        neighbors = graph.csr.take(nodes)[0]
        row = np.append(neighbors.row, np.arange(len(nodes)))
        col = np.append(neighbors.col, nodes)
        return sparse.csr_array((np.ones(len(row)), (row, col)), (len(nodes), graph.num_nodes))

    shared = with_neighbors(negatives.source).multiply(with_neighbors(negatives.target))
    return float(np.mean(shared.sum(1) > 0))
