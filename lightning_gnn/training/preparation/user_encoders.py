"""Refuse the mistakes with which a user's encoder would train on the wrong rows."""

from contextlib import suppress

import torch

from lightning_gnn.encoders import Encoder, ModuleEncoder
from lightning_gnn.errors import InputError
from lightning_gnn.graph import Graph, Seeds
from lightning_gnn.tasks import GraphTask, Objective, Split, Task

# The size of the subgraph on which an encoder is tried.
NODES = 16


def check_suits_task(encoder: Encoder, task: Task, graph: Graph, split: Split | None) -> None:
    """A network may return rows for whole graphs only, or for some node types only."""
    if not isinstance(encoder, ModuleEncoder) or encoder.spec is None:
        return
    call, name = encoder._call, type(encoder.network).__name__
    keeps_rows = isinstance(task, GraphTask) and task.readout.plugin_name() in ("mean", "max")
    if call.pools and not keeps_rows:
        raise InputError(
            f"{name} pools the nodes of each graph by itself. Use the task graph, and leave its "
            "readout out; or return a row for each node."
        )
    if call.output_types and split is not None and (stage := split.stages["train"]).kind != "graph":
        codes = stage.graph.node_attrs["node_type"][task.training_nodes(stage)].unique()
        needed = {graph.schema.node_types[code] for code in codes}
        if lacking := needed - set(call.output_types):
            raise InputError(
                f"The task needs the nodes of the type {min(lacking)!r}, and {name} returns only "
                f"{list(call.output_types)}. Return a dictionary with that type too; to_hetero "
                "needs edges into it, as add_reverse_edges=True adds them."
            )


def match_head(encoder: Encoder, objective: Objective, kind: str | None) -> None:
    """Under ``head="none"``, turn a network's probabilities back into logits."""
    if isinstance(encoder, ModuleEncoder) and kind in ("binary", "multiclass", "multilabel"):
        for module in objective.modules():
            if hasattr(module, "undoes"):
                module.undoes = encoder._call.ends_in  # type: ignore[assignment]


def check_returns_the_seeds(encoder: Encoder, graph: Graph) -> None:
    """``out[:len(seeds)]`` has the right shape, and under most samplers the wrong nodes."""
    if type(encoder).encode.__module__.startswith("lightning_gnn.") or graph.num_nodes < 4:
        return
    takes_first_rows = False
    modes = {module: module.training for module in encoder.modules()}
    # An encoder that cannot run here fails with its own error in the first step.
    with suppress(Exception), torch.no_grad(), torch.random.fork_rng(devices=[]):
        small = graph.subgraph(torch.arange(min(NODES, graph.num_nodes)))
        nodes, device = torch.arange(small.num_nodes), encoder._precision.device
        in_order, backwards = (
            encoder.eval()(small.as_batch(Seeds(seeds)).to(device))
            for seeds in (nodes, nodes.flip(0))
        )
        takes_first_rows = torch.equal(in_order, backwards) and not torch.allclose(
            in_order, in_order.flip(0), atol=1e-4
        )
    for module, mode in modes.items():
        module.training = mode
    if takes_first_rows:
        raise InputError(
            f"{encoder.plugin_name()} returns the first rows of a batch, which need not be those "
            "of its seeds. Return batch.at_seeds(out).",
            check="sampled_vs_exact",
        )
