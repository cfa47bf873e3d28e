"""What a step of training learns from, and what it reaches."""

import copy
import math
from dataclasses import replace

import torch
from torch import Tensor

from lightning_gnn.checks.findings import Finding, NotApplicable
from lightning_gnn.checks.pairs import Pairs
from lightning_gnn.checks.probes import gap
from lightning_gnn.checks.trial import Trial, spread
from lightning_gnn.errors import InputError
from lightning_gnn.graph import Graph, Stage
from lightning_gnn.tasks import Split

# The attribute that holds the labels of each role.
LABELS = {"node": "y", "graph": "y", "edge": "edge_label"}


def gradients(trial: Trial) -> Finding:
    steps = trial.steps
    learned = {
        name: each
        for name, each in trial.model.named_parameters()
        if each.requires_grad and each.numel() and name.startswith(("encoder.", "objective."))
    }
    broken = [name for name, size in steps.gradients.items() if math.isinf(size)]
    if broken or not math.isfinite(steps.losses[-1]):
        what = f"gradient of {_some(broken)}" if math.isfinite(steps.losses[-1]) else "loss"
        return Finding(
            "fail",
            f"In step {len(steps.losses)}, the {what} is NaN or infinite.",
            "Look for a division by a degree or a norm of 0; or scale the features, and lower lr.",
        )
    if unreached := [name for name in learned if name not in steps.gradients]:
        owners = {name.rpartition(".")[0] for name in unreached}
        # Some of PyG's layers make weights that only other options use.
        spare = all(
            type(trial.model.get_submodule(owner)).__module__.startswith("torch_geometric.nn.conv")
            and any(name.startswith(f"{owner}.") for name in steps.gradients)
            for owner in owners
        )
        return Finding(
            "warn" if spare else "fail",
            f"In {len(steps.losses)} steps, no gradient reaches {_some(unreached)}.",
            "Look for a detach, no_grad or unused layer. Freeze what is not meant to learn.",
        )
    # A bias may rightly cancel, as before a softmax or a batch norm.
    still = [name for name, each in learned.items() if not steps.gradients[name]]
    if dead := [name for name in still if learned[name].dim() > 1 or len(still) == len(learned)]:
        return Finding(
            "warn",
            f"In {len(steps.losses)} steps, the gradient of {_some(dead)} is exactly 0.",
            "Look for inputs that are all 0, dead activations, or a product with 0.",
        )
    return Finding("pass", f"Finite gradients reach all {len(learned)} trainable tensors.")


def _some(names: list[str]) -> str:
    return ", ".join(names[:3]) + f" and {len(names) - 3} more" * (len(names) > 3)


def training_labels(trial: Trial) -> Finding:
    raw, graph = trial.raw, trial.data.graph
    labelled = raw.labelled or raw
    stage = labelled.stages["train"]
    role = "graph" if stage.of_graphs and "y" in graph.graph_attrs else "node"
    role = "edge" if stage.items.dim() > 1 else role
    key, single = LABELS[role], stage.items.shape[1:] in ((), (2,))
    if not single or "y" not in stage.targets or key not in _attributes(graph, role):
        raise NotApplicable("The task takes no labels from y or edge_label.")
    _ = trial.steps
    y, ids = _attributes(graph, role)[key], _all_ids(graph, role)
    known, in_val, in_test = (
        torch.isin(ids, _ids(labelled.stages[name], role, graph))
        for name in ("train", "val", "test")
    )
    changed = in_val | in_test
    changed = changed & ~known if trial.task.uses_labels else changed | known
    donors = known.nonzero()[:, 0]
    draws = torch.randint(len(donors), (len(y),), generator=torch.Generator().manual_seed(0))
    other = torch.where(changed.view(-1, *[1] * (y.dim() - 1)), y[donors[draws]], y)

    def relabelled(each: Graph) -> Graph:
        if key not in _attributes(each, role):
            return each
        copied, order = copy.copy(each), ids.argsort()
        rows = order[torch.searchsorted(ids[order], _all_ids(each, role))]
        setattr(copied, f"{role}_attrs", _attributes(each, role) | {key: other[rows]})
        return copied

    split = _split_again(trial, relabelled(graph))
    if split is None:  # it follows the labels, so keep it, and change the labels behind it
        stages = {
            name: replace(own, graph=relabelled(own.graph)) for name, own in raw.stages.items()
        }
        split = replace(raw, stages=stages)
    whose = "validation and test" if trial.task.uses_labels else "all"
    if (found := _loss_gap(trial, split)) > 1e-6:
        return Finding(
            "fail",
            f"With {whose} labels replaced, the training losses change by {found:.1e}.",
            f"Read labels from batch.targets, never from batch.{key}, and compute weights, "
            "statistics and features from the training labels alone.",
        )
    items = spread(len(raw.stages["val"]), 64)
    first, second = (
        trial.rows(trial.evaluation_batch(own, items)).get("output", torch.empty(0))
        for own in (trial.split.stages["val"], trial.transformed(split.stages["val"]))
    )
    if (found := gap(second, first)) > 1e-6:
        return Finding(
            "fail",
            f"With {whose} labels replaced, the validation outputs change by {found:.1e}.",
            f"The model reads the labels that it is scored on. Keep batch.{key} out of its inputs.",
        )
    return Finding(
        "pass", f"Replacing {whose} labels changes neither the training loss nor an output."
    )


def _attributes(graph: Graph, role: str) -> dict[str, Tensor]:
    return getattr(graph, f"{role}_attrs")


def _all_ids(graph: Graph, role: str) -> Tensor:
    if role == "graph":
        return torch.arange(graph.num_graphs)
    return graph.n_id if role == "node" else graph.e_id


def _ids(stage: Stage, role: str, whole: Graph) -> Tensor:
    """Whose labels a stage holds. A pair stands for every edge from its source to its target."""
    if role == "graph":
        return stage.items
    if role == "edge":
        edges = Pairs.of_edges(whole, torch.arange(whole.num_edges))
        _, slots, turned = Pairs.of_items(stage, torch.arange(len(stage))).among(edges)
        return whole.e_id[slots[~turned]]
    return stage.graph.n_id[
        stage.graph.nodes_of(stage.items)[0] if stage.of_graphs else stage.items
    ]


def _split_again(trial: Trial, graph: Graph) -> Split | None:
    """The task's own split of the graph, if it has the same items and kind of labels."""
    try:
        split = trial.task.split(graph)
    except InputError:
        return None
    same = all(split.targets.get(key) == trial.raw.targets.get(key) for key in ("kind", "width"))
    return split if same and split.fingerprint == trial.raw.fingerprint else None


def _loss_gap(trial: Trial, split: Split) -> float:
    """Each side gets a new objective, since class weights and scales are no parameters."""
    found = []
    for own in (trial.raw, split):
        spec = replace(trial.data.spec, targets=trial.split.targets | own.targets)
        objective = trial.task.objective(spec, trial.encoder.out_dim).to(trial.model.dtype)  # type: ignore[arg-type]
        objective.load_state_dict(trial.model.objective.state_dict())
        stage = trial.train if own is trial.raw else trial.transformed(own.stages["train"])
        state = copy.deepcopy(trial.encoder.state_dict())  # a step moves running statistics
        batches = trial.batches_of(stage, 2)
        found.append(torch.cat([trial.rows(b, True, objective)["loss"].detach() for b in batches]))
        trial.encoder.load_state_dict(state)
    return gap(found[1], found[0])
