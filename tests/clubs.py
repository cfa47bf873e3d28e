"""Small tables of members who know each other, and of shoppers and their items."""

import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
from helpers import QUIET

from lightning_gnn import GraphDataModule, GraphModule, GraphWarning, Predictor, run
from lightning_gnn.datasets import TablesDataset
from lightning_gnn.training.inference.predictions import as_table


def members(count=80, seed=0):
    random = np.random.default_rng(seed)
    club = random.integers(3, size=count)
    nodes = pd.DataFrame(
        {
            "id": 100 + np.arange(count),
            "age": 30 + 5 * club + random.normal(size=count),
            "town": random.choice(["Oslo", "Rome", "Lima"], count),
            "label": np.array(["art", "chess", "golf"])[club],
        }
    )
    ends = 100 + random.integers(count, size=(2, 2 * count))
    return nodes, pd.DataFrame({"source": ends[0], "target": ends[1]})


def shoppers(users=60, items=40, seed=0):
    """Each user buys from one half of the items, and the first items of a half most."""
    random = np.random.default_rng(seed)
    chances = 1 / np.arange(3, 3 + items // 2)
    rows = [
        (user, f"i{user % 2 + 2 * item}")
        for user in range(users)
        for item in random.choice(items // 2, 8, replace=False, p=chances / chances.sum())
    ]
    return pd.DataFrame(rows, columns=["user", "item"])


SHOP = {"source": "user", "target": "item", "source_type": "user", "target_type": "item"}


def tables(edges, nodes=None, data=None, **options):
    return GraphDataModule(TablesDataset(edges, nodes, verbose=False, **options), **data or {})


def trained(data, encoder="gcn", task="node", epochs=2, out=None, **options):
    model = GraphModule(encoder, task, diagnostics=False, baselines=False, **options)
    with warnings.catch_warnings(action="ignore", category=GraphWarning):
        result = run(model, data, out, seed=0, max_epochs=epochs, **QUIET)
    return model, result


def served(data, *args, **options):
    model = trained(data, *args, **options)[0]
    return model, Predictor(model, data)


def by_trainer(model, data, **query):
    """What the Trainer predicts on the whole data, which the Predictor must equal."""
    import lightning as L

    trainer = L.Trainer(logger=False, enable_checkpointing=False, **QUIET)
    with warnings.catch_warnings(action="ignore", category=GraphWarning):
        steps = trainer.predict(model, datamodule=data.ask(**query))
    return pa.concat_tables(map(as_table, steps)).to_pandas()


def assert_rows(table, expected, keys=("id",)):
    """Each row of the table is among the expected ones."""
    actual, keys = table.to_pandas(), list(keys)
    actual, expected = (frame.astype(dict.fromkeys(keys, str)) for frame in (actual, expected))
    expected = actual[keys].merge(expected, on=keys)[expected.columns]
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False, atol=1e-5, rtol=1e-5)
