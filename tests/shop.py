"""A small database with a planted signal: loyal customers go on ordering."""

import numpy as np
import pandas as pd

from lightning_gnn.datasets import DatabaseDataset

START = pd.Timestamp("2020-01-01")
TIMES = {"orders": "placed"}
RULE = {"table": "orders", "window": "30d"}


def shop(customers=80, days=400, seed=0):
    random = np.random.default_rng(seed)
    rates = random.choice([0.004, 0.08], customers)
    who, day = np.nonzero(random.random((customers, days)) < rates[:, None])
    order_of_item = random.integers(len(who), size=2 * len(who))
    return {
        "customers": pd.DataFrame(
            {
                "id": 100 + np.arange(customers),
                "city": random.choice(["Oslo", "Lima", "Pune"], customers),
                "born": START - pd.to_timedelta(random.integers(7000, 20000, customers), "D"),
            }
        ),
        "orders": pd.DataFrame(
            {
                "order_id": np.arange(len(who)),
                "customer_id": 100 + who,
                "placed": START + pd.to_timedelta(day, "D"),
                "total": random.integers(100, 9000, len(who)) / 100,
                "status": random.choice(["paid", "returned"], len(who)),
            }
        ),
        "items": pd.DataFrame(
            {"order_id": order_of_item, "amount": random.integers(1, 5, len(order_of_item))}
        ),
    }


def database(tables=None, **options):
    options = {"times": TIMES, "entity": "customers", "verbose": False} | options
    if not options.keys() & {"labels", "label", "rule"}:
        options["rule"] = RULE
    return DatabaseDataset(shop() if tables is None else tables, **options)


def label_table(graph):
    rows = graph.label_rows
    stage = rows["val_mask"].int() + 2 * rows["test_mask"].int()
    return pd.DataFrame(
        {
            "id": list(map(int, graph.identify(rows["node"])["id"].to_pylist())),
            "time": pd.to_datetime(rows["time"].numpy(), unit="s"),
            "label": rows["y"].flatten().numpy(),
            "split": np.array(["train", "val", "test"])[stage],
        }
    )


def save(tables, folder):
    folder.mkdir()
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False, na_rep="\\N")
    return str(folder)
