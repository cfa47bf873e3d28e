"""Load a generated database of a shop and train on it: the time and the peak memory."""

import argparse
import json
import multiprocessing
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from harness import command

from lightning_gnn import GraphDataModule, GraphModule, run
from lightning_gnn.datasets import DatabaseDataset


def generate(folder: Path, rows: int, event_tables: int, suffix: str) -> None:
    """A twentieth of the rows are customers and a hundredth products. Events refer to both."""
    random = np.random.default_rng(0)
    write = pyarrow.csv.write_csv if suffix == "csv" else pyarrow.parquet.write_table
    customers, products = rows // 20, rows // 100

    def category(size: int, values: int) -> pa.Array:
        return pa.array([f"v{i}" for i in range(values)]).take(random.integers(values, size=size))

    tables = {
        "customers": {"id": np.arange(customers), "city": category(customers, customers // 100)},
        "products": {"id": np.arange(products), "price": random.lognormal(size=products)},
    }
    appetite = random.lognormal(size=customers)
    size = (rows - customers - products) // event_tables
    for number in range(event_tables):
        tables[f"events{number}"] = {
            "id": np.arange(size),
            "customer_id": random.choice(customers, size, p=appetite / appetite.sum()),
            "product_id": random.integers(products, size=size),
            "at": np.datetime64("2022-01-01") + random.integers(730, size=size),
            "amount": random.lognormal(size=size).round(2),
            "channel": category(size, 5),
        }
    for name, columns in tables.items():
        write(pa.table(columns), folder / f"{name}.{suffix}")


def peak() -> str:
    return f"peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.1f} GB"


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--rows", type=int, default=10_000_000)
    flags.add_argument("--tables", type=int, default=2, help="over which the events are spread")
    flags.add_argument("--format", choices=["parquet", "csv"], default="parquet")
    flags.add_argument("--steps", type=int, default=300)
    flags.add_argument("--convert", action="store_true", help="only convert it, in both ways")
    args = flags.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        (folder := Path(temporary, "shop")).mkdir()
        arguments = folder, args.rows, args.tables, args.format
        writer = multiprocessing.Process(target=generate, args=arguments)
        writer.start()
        writer.join()

        start = time.monotonic()
        times = {f"events{number}": "at" for number in range(args.tables)}
        if args.convert:
            source = "--data.dataset database --data.dataset.source shop --data.dataset.times "
            source += json.dumps(times, separators=(",", ":"))
            for where, flag in (("on disk", "true"), ("in memory", "false")):
                words = f"convert {source} --out {flag} --out_of_core {flag}"
                command(f"convert, {where}", words, folder.parent)
            return
        rule = {"table": "events0", "window": "30d", "cutoffs": 1}
        dataset = DatabaseDataset(folder, entity="customers", times=times, rule=rule, verbose=False)
        data = GraphDataModule(dataset)
        print(f"{data.graph}: loaded in {time.monotonic() - start:.0f} s, {peak()}", flush=True)

        start = time.monotonic()
        limits = {
            "limit_train_batches": args.steps,
            "limit_val_batches": 40,
            "limit_test_batches": 40,
        }
        result = run(
            GraphModule(),
            data,
            f"{temporary}/run",
            max_epochs=1,
            enable_progress_bar=False,
            **limits,
        )
        scores = (result.metrics[f"test/{name}auroc"] for name in ("", "baseline/trees/"))
        print(f"{args.steps} steps and the baselines in {time.monotonic() - start:.0f} s, {peak()}")
        print("Test AUROC: ours {:.3f}, trees {:.3f}".format(*scores))


if __name__ == "__main__":
    main()
