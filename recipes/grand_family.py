"""GRAND and its successors with tuned settings, each beside its control with uniform attention.

``--root`` holds the folders planetoid, amazon, webkb and heterophilous. Each seed takes the next
of the splits that a data set comes with. Photo has none, so each seed draws one of 60/20/20.
"""

from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from harness import parser
from torch_geometric import datasets

from lightning_gnn import GraphDataModule, GraphModule, compare
from lightning_gnn.encoders import Encoder


class Setting(NamedTuple):
    """What validation chose. ``model`` and ``data`` are the options of the two modules."""

    encoder: str
    options: dict[str, Any]
    model: dict[str, Any]
    data: dict[str, Any]
    epochs: int
    published: str = "none"


SOURCE = {"learn_rate": True, "source": True}
BOTH_REACTIONS = {"reaction": "high_pass", "terms": ["reaction"], "solver": "euler", "heads": 2}
UNIT_LENGTH, BOTH_WAYS = {"transforms": ["normalize"]}, {"add_reverse_edges": True}
SETTINGS = {
    "Cora-grand": Setting(
        "grand",
        SOURCE
        | {"time": 21.0, "hidden": 128, "heads": 2, "input_dropout": 0.6, "dropout": 0.75}
        | {"detach_source": True, "normalize": "columns", "self_loops": False},
        {"lr": 0.014, "weight_decay": 0.0015},
        UNIT_LENGTH,
        160,
        "84.7",
    ),
    "CiteSeer-grand": Setting(
        "grand",
        {"time": 14.0, "heads": 2, "input_dropout": 0.63, "dropout": 0.59}
        | {"learn_rate": True, "normalize": "columns"},
        {"lr": 0.007, "weight_decay": 0.031},
        {},
        150,
        "73.6",
    ),
    "PubMed-grand": Setting(
        "grand",
        SOURCE
        | {"time": 22.0, "hidden": 32, "heads": 1, "self_loops": False}
        | {"input_dropout": 0.76, "dropout": 0.7},
        {"lr": 0.022, "weight_decay": 0.0029},
        UNIT_LENGTH,
        120,
        "81.0",
    ),
    "Cora-untuned": Setting("grand", {}, {}, {}, 60),
    "Minesweeper-untuned": Setting("grand", {}, {}, {}, 100),
    "Photo-grand": Setting(
        "grand", {}, {"parameter_groups": {"encoder.attention": {"lr": 0.001}}}, {}, 80
    ),
    "Texas-gread": Setting(
        "gread",
        BOTH_REACTIONS | {"time": 1.3, "input_dropout": 0.59, "dropout": 0.32},
        {"lr": 0.018, "weight_decay": 0.013},
        BOTH_WAYS,
        100,
        "88.9",
    ),
    "Wisconsin-gread": Setting(
        "gread",
        BOTH_REACTIONS
        | {"time": 0.37, "input_dropout": 0.29, "dropout": 0.18, "self_loops": False},
        {"lr": 0.037, "weight_decay": 0.021},
        {},
        100,
        "89.4",
    ),
    "Cornell-gread": Setting(
        "gread",
        {"reaction": "high_pass", "strength": 0.5, "solver": "euler", "heads": 2}
        | {"time": 1.4, "input_dropout": 0.3, "dropout": 0.28},
        {"lr": 0.026, "weight_decay": 0.029},
        {},
        100,
        "86.5, perhaps on the file that Cornell had until 2022",
    ),
    "Texas-graphcon": Setting(
        "graphcon",
        {"time": 1.0, "damping": 0.0, "heads": 2, "self_loops": False}
        | {"input_dropout": 0.13, "dropout": 0.58},
        {"lr": 0.039, "weight_decay": 0.0016},
        UNIT_LENGTH | BOTH_WAYS,
        100,
        "85.4",
    ),
    "Minesweeper-graphcon": Setting(
        "graphcon",
        {"time": 6.0, "coupling_layers": 2, "hidden": 32, "heads": 2, "self_loops": False}
        | {"input_dropout": 0.0, "dropout": 0.0},
        {"lr": 0.01, "weight_decay": 0},
        {},
        300,
    ),
}
SOURCES = {
    **dict.fromkeys(("Cora", "CiteSeer", "PubMed"), (datasets.Planetoid, "planetoid")),
    **dict.fromkeys(("Texas", "Wisconsin", "Cornell"), (datasets.WebKB, "webkb")),
    "Photo": (datasets.Amazon, "amazon"),
    "Minesweeper": (datasets.HeterophilousGraphDataset, "heterophilous"),
}


def make_model(setting: Setting, uniform: bool) -> GraphModule:
    options = setting.options | {"uniform_attention": uniform}
    encoder = Encoder.create({"class_path": setting.encoder, "init_args": options})
    model = {k: v for k, v in setting.model.items() if not (uniform and k == "parameter_groups")}
    return GraphModule(encoder, baselines=False, **model)


flags = parser(__doc__, epochs=None)
flags.add_argument("--only", nargs="+", choices=SETTINGS, default=SETTINGS)
args = flags.parse_args()
for name in args.only:
    setting, dataset = SETTINGS[name], name.partition("-")[0]
    cls, folder = SOURCES[dataset]
    data = GraphDataModule(cls(Path(args.root, folder), dataset)[0], **setting.data)
    models = {f"{name}{', uniform' * u}": partial(make_model, setting, u) for u in (True, False)}
    epochs = args.epochs or setting.epochs
    options = {"max_epochs": epochs, "check_val_every_n_epoch": 5 if epochs >= 300 else 1}
    compare(models, data, args.seeds, args.out / name, splits=folder != "planetoid", **options)
    print(f"Published, in percent: {setting.published}")
