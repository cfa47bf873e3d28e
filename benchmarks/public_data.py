"""The public data sets on which the defaults and the portfolio are made and measured.

Each is a function of the data's folder and of a run's number, which picks the split if the data set
has no single standard one.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch_geometric import datasets
from torch_geometric.data import Data
from torch_geometric.utils import index_to_mask, to_undirected

from lightning_gnn import GraphDataModule
from lightning_gnn.datasets import PyGDataset, TablesDataset
from lightning_gnn.tasks import GraphTask, LinkTask, NodeTask

Open = Callable[[Path, int], GraphDataModule]
STAGES = ("train", "val", "test")
# The metric of a data set, where it is not the task's main one.
METRICS = {"Reddit": "ap"}


def planetoid(name: str, task: Callable[[int], Any] = lambda number: "node") -> Open:
    return lambda root, n: GraphDataModule(datasets.Planetoid(root / "planetoid", name), task(n))


def webkb(name: str) -> Open:
    return lambda root, number: GraphDataModule(
        datasets.WebKB(root / "webkb", name), NodeTask(split_index=number % 10)
    )


def photo(root: Path, number: int) -> GraphDataModule:
    data = datasets.Amazon(root / "amazon", "Photo")[0]
    split = np.load(root / "amazon/amazon-photo_split.npz")
    for stage, key in zip(STAGES, ("train", "valid", "test"), strict=True):
        data[f"{stage}_mask"] = index_to_mask(torch.from_numpy(split[key]).long(), data.num_nodes)
    return GraphDataModule(data, "node")


def minesweeper(root: Path, number: int) -> GraphDataModule:
    data = datasets.HeterophilousGraphDataset(root / "heterophilous", "Minesweeper")
    return GraphDataModule(data, NodeTask(split_index=number % 10))


def chameleon(root: Path, number: int) -> GraphDataModule:
    file = np.load(root / "heterophilous/chameleon_filtered.npz")
    arrays = {name: torch.from_numpy(values) for name, values in file.items()}
    masks = {f"{stage}_mask": arrays[f"{stage}_masks"][number % 10] for stage in STAGES}
    edges = to_undirected(arrays["edges"].t().long())
    data = Data(arrays["node_features"].float(), edges, y=arrays["node_labels"].long(), **masks)
    return GraphDataModule(data, "node")


def reddit(root: Path, number: int) -> GraphDataModule:
    arrays = {k: torch.from_numpy(v) for k, v in np.load(root / "fraud/reddit.npz").items()}
    return GraphDataModule(Data(**arrays), NodeTask(split_seed=number))


def tables(folder: str, edges: str, task: Callable[[int], Any], **options: Any) -> Open:
    def open_tables(root: Path, number: int) -> GraphDataModule:
        paths = {
            name: root / folder / value if "." in str(value) else value
            for name, value in options.items()
        }
        dataset = TablesDataset(root / folder / edges, verbose=False, **paths)
        return GraphDataModule(dataset, task(number))

    return open_tables


def random_nodes(number: int) -> NodeTask:
    return NodeTask(split_seed=number)


def random_links(number: int) -> LinkTask:
    return LinkTask(split_seed=number)


def imdb(root: Path, number: int) -> GraphDataModule:
    folder = root / "hetero/imdb"
    people = ("director", "actor")
    dataset = TablesDataset(
        {name: folder / f"movie_{name}.csv" for name in people},
        {"movie": folder / "movies.csv"},
        source_type="movie",
        target_type={name: name for name in people},
        verbose=False,
    )
    return GraphDataModule(dataset, "node")


def aifb(root: Path, number: int) -> GraphDataModule:
    return GraphDataModule(PyGDataset("Entities/AIFB", root / "entities"), random_nodes(number))


def umls(root: Path, number: int) -> GraphDataModule:
    names = zip(STAGES, ("train", "valid", "test"), strict=True)
    files = {stage: root / f"kg/umls/{name}.txt" for stage, name in names}
    triples = TablesDataset(files, relation=1, directed=True, verbose=False)
    return GraphDataModule(triples, "link", add_reverse_edges=True)


def tu(name: str) -> Open:
    return lambda root, number: GraphDataModule(
        datasets.TUDataset(root / "tu", name), GraphTask(split="kfold", split_index=number % 10)
    )


def ogb(name: str) -> Open:
    def open_ogb(root: Path, number: int) -> GraphDataModule:
        from lightning_gnn_molecules import OGBDataset  # pip install plugins/molecules

        return GraphDataModule(OGBDataset(root / f"ogb/ogbg_mol{name}"), "graph")

    return open_ogb


DATASETS: dict[str, Open] = {
    "Cora": planetoid("Cora"),
    "CiteSeer": planetoid("CiteSeer"),
    "PubMed": planetoid("PubMed"),
    "digits": lambda root, number: GraphDataModule("digits", "node"),
    "Photo": photo,
    "Facebook": tables(  # kept out of the portfolio, as data that nothing was chosen on
        "tables/musae_facebook",
        "facebook_edges.csv",
        random_nodes,
        nodes="facebook_target.csv",
        label="page_type",
        features="facebook.json",
    ),
    "Minesweeper": minesweeper,
    "Texas": webkb("Texas"),
    "Wisconsin": webkb("Wisconsin"),
    "chameleon": chameleon,
    "Reddit": reddit,
    "BlogCatalog": tables(
        "tables/blogcatalog3", "edges.csv", random_nodes, label="group-edges.csv"
    ),
    "AIFB": aifb,
    "IMDB": imdb,
    "Cora-links": planetoid("Cora", random_links),
    "CiteSeer-links": planetoid("CiteSeer", random_links),
    "MovieLens": tables(
        "movielens/raw/ml-latest-small",
        "ratings.csv",
        lambda number: LinkTask(split="per_source", recall_at=[10]),
        source="userId",
        target="movieId",
        source_type="user",
        target_type="film",
        time="timestamp",
        ignore="rating",
    ),
    "UMLS": umls,
    "CollegeMsg": tables("temporal/collegemsg", "CollegeMsg.txt", lambda number: "link", time=2),
    "MUTAG": tu("MUTAG"),
    "PROTEINS": tu("PROTEINS"),
    "ESOL": ogb("esol"),
    "BACE": ogb("bace"),
    "Cora-contrastive": planetoid("Cora", lambda number: "contrastive"),
    "CiteSeer-contrastive": planetoid("CiteSeer", lambda number: "contrastive"),
    "Cora-masked": planetoid("Cora", lambda number: "masked"),
    "CiteSeer-masked": planetoid("CiteSeer", lambda number: "masked"),
}
