"""Start from the encoder of a checkpoint."""

import warnings
from dataclasses import replace
from typing import Any

from lightning_gnn.encoders import Encoder
from lightning_gnn.errors import GraphWarning, InputError
from lightning_gnn.graph import GraphSpec
from lightning_gnn.training.checkpoint import checkpoints


def encoder_of(path: str, given: Any) -> Encoder:
    """The checkpoint's encoder; or ``given``, which may have other options, with its weights."""
    checkpoint = checkpoints.read(path)
    stored = checkpoint[checkpoints.KEY]
    then = stored["model"]["encoder"]
    encoder = Encoder.create(then if given is None else given)
    if encoder.plugin_name() != then["class_path"] or encoder.spec is not None:
        raise InputError(
            f"{path} holds the weights of a {then['class_path']}, which cannot go into a "
            f"{'built ' * (encoder.spec is not None)}{encoder.plugin_name()}. Leave that out."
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
