"""The settings of grand_tables.py, and the published figures.

The settings start from the authors' stored ones, and were changed by validation accuracy alone.
"""

from typing import Any

CITATION = {"learn_rate": True, "source": True, "detach_source": True}

ENCODER: dict[str, dict[str, Any]] = {
    "Cora": CITATION
    | {"time": 18.3, "hidden": 64, "heads": 2, "input_dropout": 0.7, "dropout": 0.3}
    | {"normalizer": "squareplus", "normalize": "columns"},
    "CiteSeer": CITATION
    | {"time": 7.9, "hidden": 64, "heads": 2, "input_dropout": 0.68, "dropout": 0.75},
    "PubMed": CITATION
    | {"time": 20.0, "hidden": 32, "heads": 1, "attention_dim": 16, "score": "cosine"}
    | {"input_dropout": 0.5, "dropout": 0.07, "normalizer": "squareplus", "normalize": "columns"},
    "Photo": {"time": 3.6, "hidden": 64, "heads": 1, "attention_dim": 16, "score": "pearson"}
    | {"input_dropout": 0.43, "dropout": 0.465, "norm": "layer", "learn_rate": True},
}
OPTIMIZER: dict[str, dict[str, Any]] = {
    "Cora": {"optimizer": "adamax", "lr": 0.023, "weight_decay": 0.03},
    "CiteSeer": {"optimizer": "adam", "lr": 0.005, "weight_decay": 0.15},
    "PubMed": {"optimizer": "adamax", "lr": 0.03, "weight_decay": 0.0005},
    "Photo": {"optimizer": "adam", "lr": 0.0056, "weight_decay": 0.03},
}
EPOCHS = {"Cora": 100, "CiteSeer": 120, "PubMed": 100, "Photo": 100}

# For nl-rw. The settings for PubMed and Photo are not tuned.
REWIRED: dict[str, dict[str, Any]] = {
    "Cora": {"pagerank_neighbors": 32, "time": 8.0, "normalize": "rows", "self_loops": False},
    "CiteSeer": {"pagerank_neighbors": 16, "pagerank_teleport": 0.5, "time": 14.0},
    "PubMed": {"pagerank_neighbors": 32, "time": 8.0, "normalize": "rows"},
    "Photo": {"pagerank_neighbors": 32, "time": 2.0},
}

_ROWS = {
    "random": {
        "Cora": ("83.6 +- 1.0", "82.3 +- 1.6", "83.3 +- 1.3"),
        "CiteSeer": ("73.4 +- 0.5", "70.9 +- 1.0", "74.1 +- 1.7"),
        "PubMed": ("78.8 +- 1.7", "77.5 +- 1.8", "78.1 +- 2.1"),
        "Photo": ("92.3 +- 0.9", "92.4 +- 0.8", "92.5 +- 1.0"),
    },
    "public": {
        "Cora": ("84.7 +- 0.6", "83.6 +- 0.5", "82.9 +- 0.7"),
        "CiteSeer": ("73.3 +- 0.4", "70.8 +- 1.1", "73.6 +- 0.3"),
        "PubMed": ("80.4 +- 0.4", "79.7 +- 0.3", "81.0 +- 0.4"),
    },
}
PUBLISHED = {
    split: {name: dict(zip(("l", "nl", "nl-rw"), row, strict=True)) for name, row in rows.items()}
    for split, rows in _ROWS.items()
}


def settings(dataset: str, variant: str) -> tuple[dict[str, Any], dict[str, Any], int]:
    """The arguments of GRAND and of GraphModule, and the number of epochs."""
    encoder = ENCODER[dataset] | {"variant": variant.removesuffix("-rw"), "select_time": True}
    encoder |= {"attention_penalty": 0, "solver": "series" if variant == "l" else "exponential"}
    if variant == "nl-rw":
        encoder |= REWIRED[dataset] | {"min_attention": 0.002}
    return encoder, OPTIMIZER[dataset], EPOCHS[dataset]
