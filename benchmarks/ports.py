"""The recipes that port PyG programs, against those programs: PyG's loaders and a plain loop.

Both sides train the same model class with the same settings, and test the epoch that is best on
validation. Nodes and graphs have one split. For links, each side draws its own split, and for each
link a movie that the same user has not rated.
"""

import argparse
import copy
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import lightning as L
import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy
from torch_geometric.loader import DataLoader, LinkNeighborLoader, NeighborLoader
from torch_geometric.transforms import RandomLinkSplit

from lightning_gnn import GraphDataModule

sys.path.insert(0, str(Path(__file__).parent.parent / "recipes"))
import pyg_graphs
import pyg_links
import pyg_nodes

RATES = "user", "rates", "movie"


def plain_loop(
    net: nn.Module,
    optimizer: torch.optim.Optimizer,
    loader: Iterable,
    loss: Callable[[Any], Tensor],
    score: Callable[[str], float],
    epochs: int,
) -> float:
    """The test score of the epoch that is best on validation."""
    best, weights = -1.0, {}
    for _ in range(epochs):
        net.train()
        for batch in loader:
            optimizer.zero_grad()
            loss(batch).backward()
            optimizer.step()
        net.eval()
        with torch.no_grad():
            if (validation := score("val")) > best:
                best, weights = validation, copy.deepcopy(net.state_dict())
    net.load_state_dict(weights)
    with torch.no_grad():
        return score("test")


def nodes(net: nn.Module, cora: Any, epochs: int) -> float:
    def loss(batch: Any) -> Tensor:
        logits = net(batch.x, batch.edge_index)[: batch.batch_size]
        return cross_entropy(logits, batch.y[: batch.batch_size])

    def score(stage: str) -> float:
        is_right = net(cora.x, cora.edge_index).argmax(1) == cora.y
        return float(is_right[cora[f"{stage}_mask"]].float().mean())

    loader = NeighborLoader(cora, [10, 10], cora.train_mask, batch_size=64, shuffle=True)
    optimizer = torch.optim.Adam(net.parameters(), 0.01, weight_decay=5e-4)
    return plain_loop(net, optimizer, loader, loss, score, epochs)


def graphs(net: nn.Module, proteins: Any, epochs: int) -> float:
    stages = GraphDataModule(proteins, task="graph").split.stages
    parts = {name: proteins[stage.items] for name, stage in stages.items()}
    whole = {name: next(iter(DataLoader(part, len(part)))) for name, part in parts.items()}

    def logits(batch: Any) -> Tensor:
        return net(batch.x, batch.edge_index, batch.batch)

    def score(stage: str) -> float:
        return float((logits(whole[stage]).argmax(1) == whole[stage].y).float().mean())

    loader = DataLoader(parts["train"], 64, shuffle=True)
    optimizer = torch.optim.Adam(net.parameters(), 0.003)
    return plain_loop(
        net, optimizer, loader, lambda batch: cross_entropy(logits(batch), batch.y), score, epochs
    )


def links(net: nn.Module, ratings: Any, epochs: int) -> float:
    """Training links do not pass messages: a third is supervised, for three times the epochs."""
    split = RandomLinkSplit(
        0.1,
        0.1,
        neg_sampling_ratio=0,
        disjoint_train_ratio=1 / 3,
        edge_types=RATES,
        rev_edge_types=("movie", "rev_rates", "user"),
    )
    parts = dict(zip(("train", "val", "test"), split(ratings), strict=True))
    for edges in ratings.edge_types:  # as in ours, no validation link passes messages
        parts["test"][edges].edge_index = parts["val"][edges].edge_index
    is_unrated = torch.ones(ratings["user"].num_nodes, ratings["movie"].num_nodes)
    is_unrated[*ratings[RATES].edge_index] = 0
    for part in parts.values():
        part.generate_ids()
    negatives = {
        stage: is_unrated[parts[stage][RATES].edge_label_index[0]].multinomial(1)[:, 0]
        for stage in ("val", "test")
    }

    def logits_and_labels(data: Any, users: Tensor, *movies: Tensor) -> tuple[Tensor, Tensor]:
        rows = net(data)
        logits = [(rows["user"][users] * rows["movie"][each]).sum(1) for each in movies]
        return torch.cat(logits), torch.tensor([1.0, 0.0]).repeat_interleave(len(users))

    def loss(batch: Any) -> Tensor:
        movies = batch["movie"].dst_pos_index, batch["movie"].dst_neg_index
        return binary_cross_entropy_with_logits(
            *logits_and_labels(batch, batch["user"].src_index, *movies)
        )

    def score(stage: str) -> float:
        users, movies = parts[stage][RATES].edge_label_index
        logits, labels = logits_and_labels(parts[stage], users, movies, negatives[stage])
        return roc_auc_score(labels, logits)

    loader = LinkNeighborLoader(
        parts["train"],
        [20, 10],
        edge_label_index=(RATES, parts["train"][RATES].edge_label_index),
        neg_sampling="triplet",
        batch_size=2048,
        shuffle=True,
    )
    optimizer = torch.optim.Adam(net.parameters(), 0.003)
    return plain_loop(net, optimizer, loader, loss, score, 3 * epochs)


PROGRAMS = {
    "nodes": (pyg_nodes, "planetoid", nodes, lambda data: pyg_nodes.Net(1433, 7)),
    "links": (pyg_links, "movielens/raw/ml-latest-small", links, pyg_links.Net),
    "graphs": (pyg_graphs, "tu", graphs, lambda data: pyg_graphs.Net(3, 2)),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", type=Path, default="data", help="holds a folder for each set")
    parser.add_argument("--only", nargs="+", choices=PROGRAMS, default=PROGRAMS)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--epochs", type=int, help="to try it briefly")
    flags = parser.parse_args()
    for name in flags.only:
        recipe, folder, plain, make_net = PROGRAMS[name]
        data, epochs = recipe.load(flags.root / folder), flags.epochs or recipe.EPOCHS
        for side in ("PyG", "ours"):
            scores, start = [], time.perf_counter()
            for seed in range(flags.seeds):
                L.seed_everything(seed, verbose=False)
                net = make_net(data)
                with tempfile.TemporaryDirectory() as out:
                    options = {"seed": seed, "max_epochs": epochs, "enable_progress_bar": False}
                    scores.append(
                        plain(net, data, epochs)
                        if side == "PyG"
                        else recipe.train(net, data, out=out, **options)
                    )
            each = " ".join(f"{score:.3f}" for score in scores)
            seconds = (time.perf_counter() - start) / flags.seeds
            print(
                f"{name:7} {side:5} {statistics.mean(scores):.3f} ({each}), {seconds:.1f} s a run"
            )


if __name__ == "__main__":
    main()
