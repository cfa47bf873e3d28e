"""A PyG program, ported: which movies a user of MovieLens rates, with ``to_hetero``.

``--root`` is the unpacked folder ml-latest-small.
"""

from pathlib import Path

import torch
from harness import parser, print_scores
from pyarrow import csv
from torch import Tensor, nn
from torch_geometric.data import HeteroData
from torch_geometric.nn import GraphSAGE, to_hetero
from torch_geometric.transforms import ToUndirected

from lightning_gnn import GraphDataModule, GraphModule, run
from lightning_gnn.samplers import NeighborSampler
from lightning_gnn.tasks import LinkTask

EPOCHS = 5


class Net(nn.Module):
    """The model, as PyG's program has it. A pair's logit is the dot product of its two rows."""

    def __init__(self, data: HeteroData) -> None:
        super().__init__()
        self.users = nn.Embedding(data["user"].num_nodes, 64)
        self.movies = nn.Embedding(data["movie"].num_nodes, 64)
        self.genres = nn.Linear(data["movie"].num_features, 64)
        self.gnn = to_hetero(GraphSAGE(64, 64, num_layers=2), data.metadata())

    def forward(self, data: HeteroData) -> dict[str, Tensor]:
        """The embeddings of the users and those of the movies."""
        movies = self.movies(data["movie"].n_id) + self.genres(data["movie"].x)
        x_dict = {"user": self.users(data["user"].n_id), "movie": movies}
        return self.gnn(x_dict, data.edge_index_dict)


def load(root: str) -> HeteroData:
    """Users without features, movies with their genres, and an edge for each rating."""
    movies = csv.read_csv(Path(root, "movies.csv")).to_pydict()
    ratings = csv.read_csv(Path(root, "ratings.csv")).to_pydict()
    genres = [text.split("|") for text in movies["genres"]]
    names = sorted({name for listed in genres for name in listed})
    row_of = {movie: row for row, movie in enumerate(movies["movieId"])}
    users = torch.tensor(ratings["userId"]).unique(return_inverse=True)[1]
    rated = torch.tensor([row_of[movie] for movie in ratings["movieId"]])
    data = HeteroData()
    data["user"].num_nodes = int(users.max()) + 1
    data["movie"].x = torch.tensor([[float(name in listed) for name in names] for listed in genres])
    data["user", "rates", "movie"].edge_index = torch.stack([users, rated])
    return ToUndirected()(data)


def train(net: Net, ratings: HeteroData, **options: object) -> float:
    """All that replaces the split, the negatives, the loaders, the loop and the evaluation."""
    task = LinkTask("dot", relation="rates", fractions=[0.8, 0.1, 0.1], rank_against="shared")
    model = GraphModule(net, task, lr=0.003, weight_decay=0, monitor="auroc")
    data = GraphDataModule(ratings, sampler=NeighborSampler([20, 10], batch_size=2048))
    return run(model, data, **options).metrics["test/auroc"]


if __name__ == "__main__":
    args = parser(__doc__, EPOCHS, seeds=3).parse_args()
    ratings = load(args.root)
    print_scores("AUROC", args, lambda **options: train(Net(ratings), ratings, **options))
