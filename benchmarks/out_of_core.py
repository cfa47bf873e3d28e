"""Convert tables with text ids that do not fit in memory, and train on the store. Linux.

Run it from a checkout: python benchmarks/out_of_core.py --edges 1000000000
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet
from harness import command

DEGREE, FEATURES, CLASSES, LABELLED, PART_ROWS = 100, 16, 4, 0.02, 10_000_000


def as_ids(numbers: np.ndarray) -> pa.Array:
    return pc.binary_join_element_wise("user-", pa.array(numbers).cast(pa.string()), "")


def write_tables(folder: Path, edges: int) -> None:
    """Half as many undirected rows as edges. Some nodes are hubs, and a class prefers itself."""
    random, nodes = np.random.default_rng(0), edges // DEGREE
    classes = np.arange(nodes) % CLASSES
    x = random.standard_normal((nodes, FEATURES), np.float32)
    x[np.arange(nodes), classes] += 1
    np.save(folder / "x.npy", x)
    labels = pa.array(classes, mask=random.random(nodes) > LABELLED)
    table = pa.table({"id": as_ids(np.arange(nodes)), "label": labels})
    pyarrow.parquet.write_table(table, folder / "nodes.parquet")
    (folder / "edges").mkdir()
    for start in range(0, edges // 2, PART_ROWS):
        count = min(PART_ROWS, edges // 2 - start)
        source, target = (
            random.integers(nodes, size=count),
            (nodes * random.random(count) ** 2).astype(int),
        )
        alike = target - target % CLASSES + source % CLASSES
        target = np.where(random.random(count) < 0.3, alike, target) % nodes
        part = pa.table({"source": as_ids(source), "target": as_ids(target)})
        pyarrow.parquet.write_table(
            part, folder / f"edges/part-{start:012}.parquet", use_dictionary=False
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--edges", type=int, default=100_000_000)
    parser.add_argument("--folder", help="For temporary files of about 50 bytes an edge.")
    parser.add_argument("--compare", action="store_true", help="Also convert in memory.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        folder = Path(name)
        write_tables(folder, options.edges)
        files = "edges edges", "nodes nodes.parquet", "features x.npy", "feature_rows table"
        convert = "convert --data.dataset tables " + " ".join(f"--data.dataset.{f}" for f in files)
        command("convert, on disk", f"{convert} --out store --out_of_core true", folder)
        manifest = json.loads((folder / "store/store.json").read_text())
        print(f"{manifest['edges']:,} edges between {manifest['nodes']:,} nodes")
        if options.compare:
            command("convert, in memory", f"{convert} --out other --out_of_core false", folder)
            other = json.loads((folder / "other/store.json").read_text())
            print(f"The same store: {other['fingerprints'] == manifest['fingerprints']}")
        command(
            "a sampled epoch, with exact validation and test",
            "fit --data.dataset store --data.dataset.path store --data.spill_dir . "
            "--data.sampler neighbor --data.sampler.batch_size 1024 --model.encoder sage "
            "--model.encoder.hidden 32 --model.baselines false --trainer.max_epochs 1 --out run",
            folder,
        )
        metrics = json.loads((folder / "run/result.json").read_text())["metrics"]
        print(f"Test accuracy {metrics['test/accuracy']:.4f}")
        command(
            "the task link: its split, 1,000 steps, exact validation and test",
            "fit --data.dataset store --data.dataset.path store --data.spill_dir . "
            "--model.task link --model.encoder gcn --model.encoder.hidden 32 --out links "
            "--trainer.limit_train_batches 1000 --trainer.max_epochs 1",
            folder,
        )
        metrics = json.loads((folder / "links/result.json").read_text())["metrics"]
        ours, baseline = metrics["test/auroc"], metrics["test/baseline/auroc"]
        print(f"Test AUROC {ours:.4f}, and by degree {baseline:.4f}")


if __name__ == "__main__":
    main()
