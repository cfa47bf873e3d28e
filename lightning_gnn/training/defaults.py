"""The encoder, learning rate and weight decay of a model whose user chose none.

The first rule that fits the training data decides. Each rule's settings are in the portfolio of
``auto``, whose file has their validation scores on public data. Every default encoder is 64 wide.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from lightning_gnn.encoders import Encoder
from lightning_gnn.errors import InputError
from lightning_gnn.training.preparation.options import DataOptions
from lightning_gnn.training.preparation.traits import Traits

# What a model has until it meets its data.
LEARNING_RATE = 0.01
WEIGHT_DECAY = 0.0


class Rule(NamedTuple):
    """The settings for one kind of data, and the reason that the run's summary prints."""

    reason: str
    applies: Callable[[Traits], bool]
    encoder: str
    options: dict[str, Any]
    lr: float = LEARNING_RATE
    weight_decay: float = WEIGHT_DECAY

    def settings(self) -> dict[str, Any]:
        """As ``GraphModule.config`` has them."""
        encoder = {"class_path": self.encoder, "init_args": self.options}
        return {"encoder": encoder, "lr": self.lr, "weight_decay": self.weight_decay}


def _is(*problems: str) -> Callable[[Traits], bool]:
    return lambda data: data.problem in problems


def _has_few_labels(data: Traits) -> bool:
    return data.problem == "nodes" and data.few_labels


_SOURCE_TERM = {"learn_rate": True, "source": True}
# Normalising over columns needs the whole graph at once, so these do not suit a large one.
_FAR_DIFFUSION = _SOURCE_TERM | {
    "detach_source": True,
    "normalizer": "squareplus",
    "normalize": "columns",
}
_LIGHTGCN = {"weightless": True}

RULES = (
    Rule(
        "a few columns, and neighbours that differ",
        lambda data: (
            data.problem == "nodes"
            and data.is_heterophilous
            and data.has_columns
            and not data.large
        ),
        "sage",
        {"layers": 4, "residual": True, "norm": "batch", "dropout": 0.3},
        weight_decay=1e-4,
    ),
    Rule(
        "neighbours that differ, and too few labels to learn how",
        lambda data: data.problem == "nodes" and data.items < 300 and (data.homophily or 0) < -0.1,
        "mlp",
        {"layers": 1, "input_dropout": 0.2},
        weight_decay=0.01,
    ),
    Rule(
        "neighbours that differ",
        lambda data: data.problem == "nodes" and data.is_heterophilous,
        "gcn",
        {"ego": True, "jumping_knowledge": "max", "input_dropout": 0.3},
        weight_decay=2e-3,
    ),
    Rule(
        "few labels",
        lambda data: _has_few_labels(data) and data.has_long_features and not data.large,
        "grand",
        {"time": 16.0, "heads": 2, "input_dropout": 0.7, "dropout": 0.3} | _FAR_DIFFUSION,
        weight_decay=0.03,
    ),
    Rule(
        "few labels and small features",
        lambda data: _has_few_labels(data) and not data.large,
        "grand",
        {"time": 12.0, "heads": 1, "input_dropout": 0.5, "score": "cosine"} | _FAR_DIFFUSION,
        weight_decay=1e-3,
    ),
    Rule(
        "node labels",
        _is("nodes"),
        "grand",
        {"time": 2.0, "heads": 2, "input_dropout": 0.3, "dropout": 0.5, "norm": "layer"}
        | _SOURCE_TERM,
        weight_decay=5e-4,
    ),
    Rule(
        "nodes without features, whose embeddings would memorise the labels",
        lambda data: data.problem == "featureless nodes" and not data.few_labels,
        "gcn",
        {"self_loops": False, "activate_last": False, "input_dropout": 0.9, "dropout": 0.2},
        lr=0.05,
    ),
    Rule(
        "typed edges",
        _is("typed nodes"),
        "rgcn",
        {"bases": 8, "input_dropout": 0.5},
        weight_decay=5e-3,
    ),
    Rule(
        "link prediction",
        _is("links"),
        "gcn",
        _LIGHTGCN | {"layers": 3, "input_dropout": 0.6, "dropout": 0.2},
        lr=0.005,
    ),
    Rule(
        "recommendation",
        _is("recommendation"),
        "gcn",
        _LIGHTGCN | {"self_loops": False},
        lr=0.02,
    ),
    Rule(
        "a knowledge graph",
        _is("relations"),
        "rgcn",
        {"layers": 1, "bases": 8, "dropout": 0.2, "activate_last": False, "residual": True},
    ),
    Rule("labels in time", _is("entities", "timed edges"), "relational", {}, lr=0.002),
    Rule(
        "labels on edges between nodes without features",
        _is("featureless edges"),
        "mlp",
        {"layers": 1, "input_dropout": 0.5, "dropout": 0.3},
        lr=0.02,
        weight_decay=1e-4,
    ),
    Rule(
        "labels on edges",
        _is("edges", "featureless edges"),
        "relational",
        {"layers": 1},
        weight_decay=1e-4,
    ),
    Rule("timed events", _is("events"), "tgat", {"layers": 1, "dropout": 0.1}, lr=0.002),
    Rule(
        "whole graphs",
        _is("graphs", "graph pretraining"),
        "gin",
        {"layers": 3, "dropout": 0.0, "norm": "layer", "residual": True},
        lr=0.002,
    ),
    Rule(
        "contrastive pretraining",
        lambda data: data.problem == "contrastive" and not data.large,
        "gcn",
        _LIGHTGCN | {"layers": 4, "input_dropout": 0.5, "dropout": 0.2},
        lr=0.002,
        weight_decay=1e-4,
    ),
    Rule(
        "pretraining",
        _is("masked", "contrastive"),
        "gcn",
        {"input_dropout": 0.5, "dropout": 0.2, "norm": "batch", "activation": "elu"},
        lr=0.005,
        weight_decay=5e-5,
    ),
)
# For an encoder that the user chose.
OWN_ENCODER_RULES = (
    Rule(
        "few labels",
        lambda data: _has_few_labels(data) and data.has_long_features,
        "",
        {},
        weight_decay=5e-3,
    ),
    Rule("few labels and small features", _has_few_labels, "", {}, weight_decay=5e-4),
)
ANY_DATA = Rule("any data", lambda data: True, "grand", {})


def choose(
    data: Traits, names: set[str], options: DataOptions, optimizer: str, are_used: bool = True
) -> tuple[dict[str, Any], str]:
    """Values for the options ``names``, and a line that gives them with the reason.

    Unless they ``are_used``, as a subclass's own optimizer need not, it leaves out the optimizer's.
    """
    if "encoder" in names:
        fitting = (rule for rule in RULES if rule.applies(data) and _suits(rule, data, options))
        rule = next(fitting, ANY_DATA)
    else:
        rule = next((rule for rule in OWN_ENCODER_RULES if rule.applies(data)), ANY_DATA)
    settings = rule.settings()
    if optimizer.lower() != "adam":  # the same number means something else to the others
        settings["weight_decay"] = WEIGHT_DECAY
    settings = {name: value for name, value in settings.items() if name in names}
    shown = rule.options | {k: v for k, v in settings.items() if k != "encoder" and are_used}
    if rule is ANY_DATA or not shown:
        return settings, ""
    listed = ", ".join(f"{name}={value}" for name, value in shown.items())
    encoder = f"{rule.encoder} with " if "encoder" in names else ""
    return settings, f"for {rule.reason}: {encoder}{listed}"


def _suits(rule: Rule, data: Traits, options: DataOptions) -> bool:
    """Whether the encoder reads all that the edges hold, and works with the data's options."""
    encoder = Encoder.create(rule.settings()["encoder"])
    try:
        if options.sampler is not None:
            options.sampler.for_depth(encoder.hops)
    except InputError:
        return False
    in_chunks = options.evaluation.mode == "layerwise" or options.evaluation.memory_limit
    return encoder.reads.issuperset(data.edge_inputs) and (encoder.follows_edges or not in_chunks)


def patience(steps: float, epochs: int, of_links: bool, of_entities: bool = False) -> int:
    """How many validations a run without a limit waits for a better one.

    It waits for 100 epochs in full-batch training, for 22 at 100 steps an epoch, and for 5 from
    8,000 steps on.

    Args:
        steps: The steps in an epoch.
        epochs: The epochs between two validations.
        of_links: Whether the items are links. A full batch then trains on only a share of them,
            and a model can rank by popularity for over 100 epochs before it learns more.
    """
    in_epochs = 200 if of_links and steps <= 1 else 100 / max(1, steps) ** (1 / 3)
    if of_entities:  # an epoch shows each entity many times
        in_epochs /= 3
    return max(5, round(in_epochs / epochs))
