"""Whether negatives are no links, and alike in training and evaluation."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy import ndarray as Array
from scipy import sparse, stats

from lightning_gnn.checks.findings import Finding, NotApplicable
from lightning_gnn.checks.pairs import hashed, is_directed, is_link_stage
from lightning_gnn.checks.trial import Trial, spread
from lightning_gnn.graph import Graph, Seeds

# The links of a held-out stage, and the negatives of any, that are looked at.
LINKS, MOST = 500, 20_000


@dataclass(frozen=True)
class Drawn:
    """Negatives as they were asked, from ``source``, each with the link that it stands beside."""

    source: Array
    target: Array
    relation: Array
    time: Array
    link_source: Array
    link_target: Array

    @staticmethod
    def of(steps: list[Seeds]) -> "Drawn":
        parts = []
        for seeds in steps:
            if not {"source", "target", "relation", "valid"} <= seeds.targets.keys():
                raise NotApplicable("The task does not draw its negatives as the task link does.")
            valid = seeds.targets["valid"].flatten(0, 1)
            source, target, relation = (
                seeds.targets[name].expand(valid.shape) for name in ("source", "target", "relation")
            )
            rows, columns = valid[:, 1:].nonzero().t()
            own, link, nodes = (rows, columns + 1), (rows, 0 * columns), seeds.nodes
            time = 0 * rows if seeds.time is None else seeds.time[source[link]]
            found = nodes[source[own]], nodes[target[own]], relation[own], time
            parts.append((*found, nodes[source[link]], nodes[target[link]]))
        joined = [torch.cat(each) for each in zip(*parts, strict=True)]
        return Drawn(*(each[spread(len(each), MOST)].numpy() for each in joined))


def _drawn(trial: Trial) -> dict[str, Drawn]:
    if not is_link_stage(trial.train):
        raise NotApplicable("No negatives are drawn.")
    found = {"train": Drawn.of([batch.asked for batch in trial.batches if batch.asked])}
    for name in ("val", "test"):
        if is_link_stage(stage := trial.split.stages[name]):
            found[name] = Drawn.of([trial.seeds(stage, spread(len(stage), LINKS))])
    return found


def false_negatives(trial: Trial) -> Finding:
    drawn, directed, links = _drawn(trial), is_directed(trial), {}

    def keys(source: Array, target: Array, relation: Array, time: Array) -> Array:
        if not directed:
            source, target = np.minimum(source, target), np.maximum(source, target)
        return hashed(source, target, relation, time)

    for name in drawn:
        stage = trial.split.stages[name]
        zeros = torch.zeros(len(stage), dtype=torch.long)
        more = (stage.targets.get(key, zeros).numpy() for key in ("relation", "time"))
        links[name] = keys(*stage.items.t().numpy(), *more)
    doubt, later = None, []
    for number, (name, own) in enumerate(drawn.items()):
        back = own.relation % 2 == 1
        ends = np.where(back, own.target, own.source), np.where(back, own.source, own.target)
        asked = keys(*ends, own.relation // 2, own.time)
        hits = [np.isin(asked, each) for each in links.values()]
        known, unknown = (
            np.any([asked != asked, *part], 0) for part in (hits[: number + 1], hits[number + 1 :])
        )
        said = f"{known.sum():,} of {len(asked):,} {name} negatives are known links."
        sampler = getattr(trial.task, "negatives" if name == "train" else "eval_negatives", None)
        if known.any() and getattr(sampler, "filtered", True):
            remedy = "Let NegativeSampler.sample filter what propose gives, and do not override it."
            return Finding("fail", said, remedy)
        if known.mean() > 0.01:
            doubt = Finding("warn", said, "Set filtered=True on the negative sampler.")
        later.append(float(unknown.mean()))
        if later[-1] > 0.1:
            doubt = doubt or Finding(
                "warn",
                f"{later[-1]:.0%} of the {name} negatives are links of a later stage.",
                "The graph is dense, or the negatives too hard. Draw uniformly, or hold out less.",
            )
    total = sum(len(own.source) for own in drawn.values())
    return doubt or Finding(
        "pass",
        f"Of {total:,} negatives, none or under 1% if unfiltered is a known link. {later[0]:.2%} "
        "in training are held-out links, which training must not know.",
    )


def candidates(trial: Trial) -> Finding:
    drawn, graph = _drawn(trial), trial.raw.stages["train"].graph
    if "val" not in drawn:
        raise NotApplicable("Evaluation draws no negatives.")
    for name, own in drawn.items():
        if (types := graph.node_attrs.get("node_type")) is None:
            break
        wrong = (types[own.target] != types[own.link_target]) | (
            types[own.source] != types[own.link_source]
        )
        if wrong.any():
            return Finding(
                "fail",
                f"{int(wrong.sum()):,} of {len(wrong):,} {name} negatives join other node types "
                "than their link, and so are no candidates.",
                "Draw with queries.like(queries.target, random).",
            )
    train, val = drawn["train"], drawn["val"]
    remedy = "Unless that is meant, give the task the same negatives as eval_negatives."
    shares = {
        "keep their link's source": [
            np.mean(each.source == each.link_source) for each in (train, val)
        ],
        "are within two hops of it": [_near(graph, each) for each in (train, val)],
    }
    for what, (first, second) in shares.items():
        if abs(first - second) > 0.5:
            said = f"{first:.0%} of the training negatives {what}, and {second:.0%} in validation."
            return Finding("warn", said, remedy)
    degree = graph.csr.counts + graph.csr.col.bincount(minlength=graph.num_nodes)
    first, second = (degree[each.target].numpy() for each in (train, val))
    higher = stats.mannwhitneyu(first, second).statistic / len(first) / len(second)
    said = (
        f"A training negative has more edges than one of validation in {higher:.0%} of the "
        "comparisons, where 50% is alike."
    )
    if abs(higher - 0.5) > 0.15 + 1 / np.sqrt(min(len(first), len(second))):
        return Finding("warn", said, remedy)
    return Finding("pass", f"{said} They agree in types, sources and nearness too.")


def _near(graph: Graph, drawn: Drawn) -> float:
    """The share of pairs that an edge or a common neighbour joins."""
    rows = []
    for nodes in (drawn.source, drawn.target):
        own = torch.from_numpy(nodes)[spread(len(nodes), 1000)]
        csr, shape = graph.csr.take(own)[0], (len(own), graph.num_nodes)
        row, col = np.append(csr.row, np.arange(len(own))), np.append(csr.col, own)
        rows.append(sparse.csr_array((np.ones(len(row)), (row, col)), shape))
    return float(np.mean(rows[0].multiply(rows[1]).sum(1) > 0))
