"""Fine-tuning starts from the encoder of a checkpoint, and a warm start from its head too."""

import warnings
from dataclasses import replace
from typing import Any

import torch

from lightning_gnn.encoders import Encoder
from lightning_gnn.errors import GraphWarning, InputError
from lightning_gnn.graph import GraphSpec
from lightning_gnn.tasks import Objective, Task
from lightning_gnn.training.checkpoint import checkpoints


def pretrained_encoder(path: str, replacement: Any) -> Encoder:
    """The checkpoint's encoder, or its weights in a ``replacement`` that has other options."""
    checkpoint = checkpoints.read(path)
    stored = checkpoint[checkpoints.KEY]
    config = stored["model"]["encoder"]
    encoder = Encoder.create(config if replacement is None else replacement)
    if encoder.plugin_name() != config["class_path"] or encoder.spec is not None:
        built = "" if encoder.spec is None else "built "
        raise InputError(
            f"{path} holds the weights of a {config['class_path']}, which cannot go into a "
            f"{built}{encoder.plugin_name()}. Leave that out."
        )
    with warnings.catch_warnings(action="ignore", category=GraphWarning):  # given at training
        encoder.build(replace(GraphSpec(**stored["spec"]), targets={}))
    weights = {
        name.removeprefix("encoder."): value
        for name, value in checkpoint["state_dict"].items()
        if name.startswith("encoder.")
    }
    checkpoints.check_shapes(weights, encoder.state_dict())
    encoder.load_state_dict(weights)
    encoder.origin = stored["origin"]
    return encoder


def take_head(path: str, task: Task, objective: Objective, spec: GraphSpec) -> bool:
    """Load the checkpoint's head into a new objective, if both predict the same kind of thing.

    Classes are matched by name, and a class that is new keeps its random start.
    """
    checkpoint = checkpoints.read(path)
    stored = checkpoint[checkpoints.KEY]
    before, after = stored["spec"]["targets"], spec.targets
    same_task = stored["model"]["task"]["class_path"] == task.plugin_name()
    if not same_task or any(before.get(key) != after.get(key) for key in ("kind", "scorer")):
        return False
    weights = {name: value.detach().clone() for name, value in objective.named_parameters()}
    trained = {name: checkpoint["state_dict"].get(f"objective.{name}") for name in weights}
    old_names, new_names = (t.get("classes") or range(t.get("width", 0)) for t in (before, after))
    if not weights or (before.get("classes") is None and old_names != new_names):
        return False
    shared = [name for name in new_names if name in old_names]
    if len(shared) < len(old_names):  # these are other labels
        return False
    old_rows, new_rows = ([*map(names.index, shared)] for names in (old_names, new_names))
    for name, value in trained.items():
        is_output = bool(shared) and name.endswith(("head.weight", "head.bias"))
        if value is None or value.shape[is_output:] != weights[name].shape[is_output:]:
            return False
        if not is_output:
            weights[name] = value
            continue
        weights[name][new_rows] = value[old_rows].to(weights[name])
        if after["kind"] == "regression":  # its outputs are standardised by the new labels
            for old, new in zip(old_rows, new_rows, strict=True):
                shift = (before["mean"][old] - after["mean"][new]) * name.endswith("bias")
                unscaled = weights[name][new] * before["scale"][old] + shift
                weights[name][new] = unscaled / after["scale"][new]
    with torch.no_grad():
        for name, parameter in objective.named_parameters():
            parameter.copy_(weights[name])
    return True
