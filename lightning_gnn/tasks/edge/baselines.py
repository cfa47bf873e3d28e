"""The baselines of the task ``edge``."""

from collections.abc import Callable

import torch

from lightning_gnn.tasks.base import Baselines, Split
from lightning_gnn.tasks.baselines import models
from lightning_gnn.tasks.baselines.inputs import Inputs, fit_compression
from lightning_gnn.tasks.edge import effects
from lightning_gnn.tasks.heads import Head


def score(split: Split, make_head: Callable[[], Head]) -> Baselines:
    """A constant, and trees on both ends' biases and features; for numbers, the biases' sum too."""
    train, targets = split.stages["train"], split.targets
    ends, count = train.items.numpy(), train.graph.num_nodes
    values = effects.centred(train.targets["y"], targets)
    compress = fit_compression(train)
    positions, inputs, biases = models.positions_of(split), {}, {}
    for name, chosen in positions.items():
        stage = split.stages[name]
        asked = stage.items[chosen]
        if name != "train":
            biases[name] = effects.fitted(ends, values, asked.numpy(), count)[:, :, :-1].sum(1)
        of_ends = compress(stage.graph, asked.flatten()).reshape(len(asked), -1)
        columns = torch.cat([stage.targets["edge_inputs"][chosen], of_ends, asked[:, :1] * 0], 1)
        inputs[name] = Inputs(None, columns.numpy())
    scores = models.fitted_and_scored(split, positions, inputs, make_head)
    if targets["kind"] == "regression" and effects.width_of(targets):
        with torch.random.fork_rng(devices=[]):
            head = make_head()
        scores["biases"] = {
            name: head.metrics(
                {
                    "output": torch.from_numpy(output),
                    "y": split.stages[name].targets["y"][positions[name]],
                }
            )
            for name, output in biases.items()
        }
    return scores
