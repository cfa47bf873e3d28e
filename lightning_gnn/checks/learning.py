"""Checks of a training step: its gradients reach every parameter, and no held-out label does."""

import copy
import math
from contextlib import suppress
from dataclasses import replace

import torch
from torch import Tensor

from lightning_gnn.checks.compare import positions_in, relative_error
from lightning_gnn.checks.findings import Finding, NotApplicable
from lightning_gnn.checks.pairs import Pairs
from lightning_gnn.checks.trial import Trial, spread
from lightning_gnn.errors import InputError
from lightning_gnn.graph import Graph, Stage
from lightning_gnn.tasks import Split

# For each level that labels can be on, the attribute that holds them.
LABEL_KEYS = {"node": "y", "graph": "y", "edge": "edge_label"}


def gradients(trial: Trial) -> Finding:
    """Trains a few steps, and looks for gradients that are missing, infinite or always 0."""
    losses = trial.steps.losses
    largest = trial.steps.gradients
    trainable = {
        name: p
        for name, p in trial.model.named_parameters()
        if p.requires_grad and p.numel() and name.startswith(("encoder.", "objective."))
    }
    infinite = [name for name, size in largest.items() if math.isinf(size)]
    if infinite or not math.isfinite(losses[-1]):
        broken = f"gradient of {_first_few(infinite)}" if math.isfinite(losses[-1]) else "loss"
        return Finding(
            "fail",
            f"In step {len(losses)}, the {broken} is NaN or infinite.",
            "Look for a division by a degree or a norm of 0; or scale the features, and lower lr.",
        )
    if unreached := [name for name in trainable if name not in largest]:
        # Some of PyG's layers make weights that only other options use.
        are_spare = all(
            type(trial.model.get_submodule(layer)).__module__.startswith("torch_geometric.nn.conv")
            and any(name.startswith(f"{layer}.") for name in largest)
            for layer in {name.rpartition(".")[0] for name in unreached}
        )
        return Finding(
            "warn" if are_spare else "fail",
            f"In {len(losses)} steps, no gradient reaches {_first_few(unreached)}.",
            "Look for a detach, no_grad or unused layer. Freeze what is not meant to learn.",
        )
    zero = [name for name in trainable if not largest[name]]
    if len(zero) < len(trainable):
        # A bias may rightly cancel, as before a softmax or a batch norm.
        zero = [name for name in zero if trainable[name].dim() > 1]
    if zero:
        return Finding(
            "warn",
            f"In {len(losses)} steps, the gradient of {_first_few(zero)} is exactly 0.",
            "Look for inputs that are all 0, dead activations, or a product with 0.",
        )
    return Finding("pass", f"Finite gradients reach all {len(trainable)} trainable tensors.")


def _first_few(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def training_labels(trial: Trial) -> Finding:
    """Replaces the held-out labels, which must change no training loss and no output."""
    graph = trial.data.graph
    stages = (trial.raw.labelled or trial.raw).stages
    train = stages["train"]
    level = "graph" if train.kind == "graph" and "y" in graph.graph_attrs else "node"
    if train.kind == "link":
        level = "edge"
    key = LABEL_KEYS[level]
    is_single_or_pair = train.items.shape[1:] in ((), (2,))
    if not is_single_or_pair or "y" not in train.targets or key not in _attributes(graph, level):
        raise NotApplicable("The task takes no labels from y or edge_label.")
    _ = trial.steps  # Train first: weights that start at zero would hide the leak.
    split = _split_with_other_labels(trial, stages, level)
    replaced = "validation and test" if trial.task.uses_labels else "all"

    losses = _training_losses(trial, trial.raw, trial.train)
    other_losses = _training_losses(trial, split, trial.transformed(split.stages["train"]))
    change = relative_error(other_losses, losses)
    if change > 1e-6:
        return Finding(
            "fail",
            f"With {replaced} labels replaced, the training losses change by {change:.1e}.",
            f"Read labels from batch.targets, never from batch.{key}, and compute weights, "
            "statistics and features from the training labels alone.",
        )
    items = spread(len(trial.raw.stages["val"]), 64)
    outputs, other_outputs = (
        trial.rows(trial.evaluation_batch(val, items)).get("output", torch.empty(0))
        for val in (trial.split.stages["val"], trial.transformed(split.stages["val"]))
    )
    change = relative_error(other_outputs, outputs)
    if change > 1e-6:
        return Finding(
            "fail",
            f"With {replaced} labels replaced, the validation outputs change by {change:.1e}.",
            f"The model reads the labels that it is scored on. Keep batch.{key} out of its inputs.",
        )
    return Finding(
        "pass", f"Replacing {replaced} labels changes neither the training loss nor an output."
    )


def _split_with_other_labels(trial: Trial, stages: dict[str, Stage], level: str) -> Split:
    """The split after each label that training must not read is replaced by a random one.

    These are the held-out labels; or all, if the task is self-supervised.
    """
    data_graph = trial.data.graph
    key = LABEL_KEYS[level]
    labels = _attributes(data_graph, level)[key]
    ids = _all_ids(data_graph, level)
    in_train, in_val, in_test = (
        torch.isin(ids, _labelled_ids(stages[name], level, data_graph))
        for name in ("train", "val", "test")
    )
    held_out = in_val | in_test
    forbidden = held_out & ~in_train if trial.task.uses_labels else held_out | in_train
    donors = labels[in_train]
    draws = torch.randint(len(donors), (len(labels),), generator=torch.Generator().manual_seed(0))
    labels = labels.clone()
    labels[forbidden] = donors[draws[forbidden]]

    def relabelled(graph: Graph) -> Graph:
        attributes = _attributes(graph, level)
        if key in attributes:
            graph = copy.copy(graph)
            rows = positions_in(ids, _all_ids(graph, level))
            setattr(graph, f"{level}_attrs", attributes | {key: labels[rows]})
        return graph

    raw = trial.raw
    with suppress(InputError):
        split = trial.task.split(relabelled(data_graph))
        same_targets = all(split.targets.get(k) == raw.targets.get(k) for k in ("kind", "width"))
        if same_targets and split.fingerprint == raw.fingerprint:
            return split
    # The split depends on the labels. So keep its items, and change the labels in its graphs.
    stages = {name: replace(s, graph=relabelled(s.graph)) for name, s in raw.stages.items()}
    return replace(raw, stages=stages)


def _attributes(graph: Graph, level: str) -> dict[str, Tensor]:
    return getattr(graph, f"{level}_attrs")


def _all_ids(graph: Graph, level: str) -> Tensor:
    if level == "graph":
        return torch.arange(graph.num_graphs)
    return graph.n_id if level == "node" else graph.e_id


def _labelled_ids(stage: Stage, level: str, data_graph: Graph) -> Tensor:
    """Whose labels a stage holds. A pair stands for every edge from its source to its target."""
    if level == "graph":
        return stage.items
    if level == "edge":
        edges = Pairs.of_edges(data_graph, torch.arange(data_graph.num_edges))
        _, slots, turned = Pairs.of_items(stage, torch.arange(len(stage))).among(edges)
        return data_graph.e_id[slots[~turned]]
    nodes = stage.graph.nodes_of(stage.items)[0] if stage.kind == "graph" else stage.items
    return stage.graph.n_id[nodes]


def _training_losses(trial: Trial, split: Split, train: Stage) -> Tensor:
    """The losses of the first two mini-batches of ``train``, which leave the model as it was."""
    # Class weights and target scales are no parameters, so each split needs its own objective.
    spec = replace(trial.data.spec, targets=trial.split.targets | split.targets)
    objective = trial.task.objective(spec, trial.encoder.out_dim).to(trial.model.dtype)  # type: ignore[arg-type]
    objective.load_state_dict(trial.model.objective.state_dict())
    state = copy.deepcopy(trial.encoder.state_dict())  # A step moves running statistics.
    losses = [trial.rows(b, True, objective)["loss"].detach() for b in trial.batches_of(train, 2)]
    trial.encoder.load_state_dict(state)
    return torch.cat(losses)
