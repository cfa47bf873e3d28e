"""What each process of test_machines.py runs, in a folder that has only its machine's parts."""

import json
import os
import sys
import warnings
from pathlib import Path

import lightning as L
import torch

from lightning_gnn import GraphDataModule, GraphModule, GraphWarning, InputError, Predictor, run
from lightning_gnn.datasets import StoreDataset
from lightning_gnn.diagnostics import smoothness
from lightning_gnn.encoders import GCN, RGCN
from lightning_gnn.graph import parts, virtual
from lightning_gnn.samplers import NeighborSampler
from lightning_gnn.tasks import LinkTask
from lightning_gnn.tasks.link.streamed import links

SAMPLE_EDGES = 1000
CASES = {
    "nodes": lambda: GraphModule(GCN(hidden=8), "node"),
    "typed": lambda: GraphModule(RGCN(hidden=8), "node"),
    "links": lambda: GraphModule(GCN(hidden=8), LinkTask(out_of_core=True)),
    "few-links": lambda: GraphModule(GCN(hidden=8), "link"),
}


def data_of(case, folder, cache=0.05):
    store = StoreDataset(f"{folder}/{'typed' if case == 'typed' else 'plain'}", cache=cache)
    sampler = NeighborSampler([3, 3], batch_size=16 if case in ("nodes", "typed") else 128)
    return GraphDataModule(store, sampler=sampler, evaluation="layerwise")


def main(shared):
    links.SAMPLE_EDGES, parts.CHUNK_EDGES, smoothness.MAX_NODES = SAMPLE_EDGES, 300, 50
    warnings.simplefilter("error", GraphWarning)
    options = {"num_nodes": 2, "devices": 2, "accelerator": "cpu", "enable_progress_bar": False}
    results = {}

    def fit(case, name, data, model=None, epochs=2, **more):
        model = model or CASES[case]()
        out = f"{shared}/runs/{case}-{name}"
        result = run(model, data, out, seed=0, max_epochs=epochs, **options, **more)
        weights = torch.cat([p.detach().flatten() for p in model.parameters()]).tolist()
        return {"metrics": result.metrics, "weights": weights}

    def refusal(call):
        try:
            call()
        except InputError as error:
            return str(error)

    for case in CASES:
        virtual.WHOLE_BYTES = 10**6 if case == "few-links" else 0
        data = data_of(case, ".")
        results[case] = fit(case, "parts", data)
        results[case]["held"] = data.graph._parts.held
        results[f"{case}-whole"] = fit(case, "whole", data_of(case, shared))

    for cache in (0, 0.5):
        data = data_of("nodes", ".", cache)
        fit("nodes", f"cache-{cache}", data, epochs=1)
        exchange = data.graph._parts.exchange
        before = exchange.bytes_sent
        list(data.train_dataloader().epoch(0))
        results[f"sent-{cache}"] = exchange.bytes_sent - before
    last = f"{shared}/runs/nodes-cache-0/last.ckpt"
    results["resumed"] = fit("nodes", "cache-0", data_of("nodes", ".", 0), ckpt_path=last)

    model = GraphModule.load_from_checkpoint(f"{shared}/runs/nodes-parts/best.ckpt")
    trainer = L.Trainer(logger=False, **options)
    (predicted,) = trainer.predict(model, data)
    results["predicted"] = predicted["probability_0"].tolist()
    results["errors"] = [
        refusal(lambda: data.graph.features[torch.arange(200)]),
        refusal(lambda: Predictor(model, data)),
        refusal(lambda: trainer.test(model, GraphDataModule(StoreDataset("lacking")))),
        refusal(lambda: trainer.test(model, GraphDataModule(StoreDataset("damaged")))),
        refusal(lambda: fit("nodes", "full", GraphDataModule(data.dataset, sampler="full"))),
    ]
    results["defaults"] = fit("nodes", "defaults", GraphDataModule(data.dataset), GraphModule())
    Path(shared, f"results-{trainer.global_rank}.json").write_text(json.dumps(results))

    class Dies(L.Callback):
        def on_train_batch_start(self, trainer, module, batch, index):
            if trainer.global_rank == 3 and trainer.current_epoch == 1:
                os._exit(9)

    sys.exit(refusal(lambda: fit("nodes", "dead", data, callbacks=[Dies()])))


if __name__ == "__main__":
    main(sys.argv[1])
