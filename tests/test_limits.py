"""A size that is beyond all use is refused at once, and one below it costs what the job needs."""

import gzip
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from lightning_gnn import InputError
from lightning_gnn._tabular import decoding
from lightning_gnn.datasets import TablesDataset

# Gives each option of each plugin that takes whole numbers a billion, and takes a step with it.
SWEEP = """
import inspect, resource, warnings, psutil
from lightning_gnn import GraphDataModule, GraphModule, InputError, registry
from lightning_gnn.component import Component, options_of
from lightning_gnn.datasets import SyntheticDataset
warnings.simplefilter("ignore")

def step(encoder="gcn", task="node", **data_options):
    data_options.setdefault("dataset", SyntheticDataset(nodes=60, features=4))
    data = GraphDataModule(task=task, num_workers=0, **data_options)
    model = GraphModule(encoder, task).build(data.spec)
    data.pair(model.encoder)
    for loader in (data.train_dataloader(), data.val_dataloader()):
        model.objective(model.encoder, next(iter(loader)))

def part(name, **options):
    return {"class_path": name, "init_args": options}

USES = {
    "encoders": lambda plugin: step(plugin),
    "tasks": lambda plugin: step(task=plugin),
    "samplers": lambda plugin: step(sampler=plugin),
    "transforms": lambda plugin: step(transforms=[plugin]),
    "datasets": lambda plugin: step(dataset=plugin),
    "solvers": lambda plugin: step(part("grand", solver=plugin)),
    "scorers": lambda plugin: step(task=part("link", scorer=plugin)),
    "negative_samplers": lambda plugin: step(task=part("link", negatives=plugin)),
    "readouts": lambda plugin: plugin.built(8),
}
step()
limit = psutil.Process().memory_info().vms + 2 * 10**9
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
for group, use in USES.items():
    for point in registry.installed()[group]:
        cls = point.load()
        bases = [base for base in cls.__mro__ if issubclass(base, Component)]
        for base in bases if registry.package_of(point) == "lightning-gnn" else ():
            for name, parameter in inspect.signature(base.__init__).parameters.items():
                kind = str(parameter.annotation)
                if "int" in kind and name in options_of(cls):
                    print(point.name, name, flush=True)
                    try:
                        use(cls(**{name: [10**9] * 2 if "list[int]" in kind else 10**9}))
                    except InputError:
                        pass
for point in registry.installed()["solvers"]:
    print(point.name, "time", flush=True)
    try:
        step(part("grand", solver=point.name, time=1e9))
    except InputError:
        pass
print("done")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on the address space")
@pytest.mark.slow
def test_no_option_of_a_billion_fills_the_memory_or_runs_for_ever():
    done = subprocess.run(
        [sys.executable, "-c", SWEEP], capture_output=True, text=True, timeout=600
    )
    assert done.stdout.endswith("done\n"), done.stdout[-100:] + done.stderr[-2000:]
    assert {"gcn hidden", "link num_negatives", "neighbor fanouts"} < set(done.stdout.splitlines())


def test_a_small_file_that_unpacks_to_a_huge_one_is_refused(monkeypatch):
    monkeypatch.setattr(decoding, "MAX_UNPACKED", 10**6)
    monkeypatch.setattr(decoding, "_PIECE", 10**5)
    Path("edges.csv.gz").write_bytes(gzip.compress(b"1,2\n" * 10**6))
    with pytest.raises(InputError, match="unpacks to more than the limit"):
        TablesDataset("edges.csv.gz").load()


def test_a_text_of_many_values_on_many_edges_gets_short_codes():
    random = np.random.default_rng(0)
    shops = random.integers(2000, size=50_000)
    ends = {name: random.integers(1000, size=50_000) for name in ("source", "target")}
    edges = pa.table({**ends, "shop": [f"shop {number}" for number in shops]})
    graph = TablesDataset(edges, directed=True, verbose=False).load()
    codes = graph.edge_attrs["edge_attr"][graph.e_id.argsort()].numpy()
    assert codes.shape == (50_000, 64)
    with_shops = np.column_stack([shops, codes])
    assert len(np.unique(codes, axis=0)) == len(np.unique(with_shops, axis=0)) == len(set(shops))
