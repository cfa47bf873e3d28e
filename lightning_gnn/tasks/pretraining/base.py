"""What the self-supervised tasks share: their items, the probe, and embeddings as predictions."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_gnn.errors import InputError, check_choice, check_count
from lightning_gnn.graph import Batch, Graph, GraphSpec, Proposal, Seeds, Stage
from lightning_gnn.graph.rows import gathered
from lightning_gnn.tasks import splits
from lightning_gnn.tasks.base import Objective, Rows, Split, Task
from lightning_gnn.tasks.graph import GraphTask, Readout, items
from lightning_gnn.tasks.labelled import LabelledTask
from lightning_gnn.tasks.masks import read_masks
from lightning_gnn.tasks.node import NodeTask
from lightning_gnn.tasks.pretraining.probe import DECAYS, probe
from lightning_gnn.tasks.splits import STAGES
from lightning_gnn.tasks.supervised import OBJECTIVES

# Without labels: the share of the items that validates, as does the test, and the most of them.
HELD_OUT, MOST_HELD_OUT = 0.05, 5000
# The most training labels that the probe is fitted on.
MOST_PROBED = 20_000


class PretrainingTask(Task):
    """Trains on a pretext. Labels, if there are any, reach only the probe."""

    uses_labels = False

    def _take(self, level: str | None, readout: Any, probe: Any, split_seed: int | None) -> None:
        """Check and keep the shared options."""
        check_choice("level", level, ("node", "graph", None))
        if split_seed is not None:
            check_count("split_seed", split_seed, 0)
        self.level, self.split_seed = level, split_seed
        self.readout = self._init_args["readout"] = (
            None if readout is None else Readout.create(readout)
        )
        self.probe = self._init_args["probe"] = (
            probe if isinstance(probe, bool) else Task.create(probe)
        )
        if not isinstance(self.probe, bool | NodeTask | GraphTask):
            raise InputError(
                "probe takes the task node or graph, for its labels and split; or false."
            )
        if isinstance(self.probe, GraphTask) and self.probe.readout.plugin_name() != "mean":
            raise InputError("The probe's readout has no effect. Set this task's own readout.")
        if isinstance(self.probe, Task) and split_seed is not None:
            raise InputError(
                "split_seed has no effect, since the probe's task splits. Set it there."
            )

    def of_graphs(self, graph: Graph) -> bool:
        level = self.level or (self.probe.unit if isinstance(self.probe, LabelledTask) else None)
        if level == "graph":
            items.check_collection(graph, "level='graph'")
        return level == "graph" or (level is None and graph.graph_ptr is not None)

    def _labelled(self, graph: Graph) -> LabelledTask | None:
        of_graphs = self.of_graphs(graph)
        if isinstance(self.probe, LabelledTask):
            if (self.probe.unit == "graph") != of_graphs:
                raise InputError(
                    f"The probe is on {self.probe.unit}s, unlike level. Leave level out."
                )
            if self.probe.has_cutoffs(graph):
                raise InputError(
                    "Pretraining sees the whole graph, so its probe cannot split by time."
                )
            return self.probe
        task = (GraphTask if of_graphs else NodeTask)(split_seed=self.split_seed or 0)
        return task if self.probe and "y" in task.attributes(graph) else None

    def split(self, graph: Graph) -> Split:
        of_graphs, labelled = self.of_graphs(graph), self._labelled(graph)
        if self.readout is not None and not of_graphs:
            raise InputError("readout has no effect on the level of nodes. Leave it out.")
        about = self._describe(graph)
        targets = about | {"level": "graph" if of_graphs else "node"}
        summary = (
            f"{', '.join(v for v in about.values() if isinstance(v, str))}, on {targets['level']}s"
        )
        if labelled is None:
            stages, protocol = self._without_labels(graph)
            note = (
                "There is no probe, so the pretext's own loss on held-out items chooses the epoch."
            )
            return Split(stages, targets, protocol | {"level": targets["level"]}, summary, note)
        split = labelled.split(graph)
        train = split.stages["train"]
        if of_graphs:  # graphs without a label train too
            others = torch.cat([split.stages[name].items for name in STAGES[1:]])
            own = (own := _nonempty(graph))[~torch.isin(own, others)]
            pretext = items.stage_of("train", graph, own, {})
        else:
            pretext = Stage("train", train.graph, torch.arange(train.graph.num_nodes))
        stages = {"train": self._pretext(pretext)} | _probe_stages(split, graph)
        fitted = {"train": min(len(train), MOST_PROBED), "weight_decays": list(DECAYS)}
        protocol = split.protocol | {"level": targets["level"], "probe": fitted}
        note = f"The scores are a linear probe's, fitted on {fitted['train']:,} labels."
        summary += f"; probe: {split.summary.partition(';')[0]}"
        return Split(stages, split.targets | targets, protocol, summary, note, labelled=split)

    def _without_labels(self, graph: Graph) -> tuple[dict[str, Stage], dict[str, Any]]:
        of_graphs, seed = self.of_graphs(graph), self.split_seed or 0
        own = (
            _nonempty(graph) if of_graphs else graph.in_order_of_ids(torch.arange(graph.num_nodes))
        )
        if len(own) < 6:
            raise InputError(
                f"{len(own)} items are too few to train, validate and test on. Give 6."
            )
        count, masks = (
            min(max(2, round(HELD_OUT * len(own))), MOST_HELD_OUT),
            [f"{name}_mask" for name in STAGES],
        )
        parts = splits.by_fractions(own, [len(own) - 2 * count, count, count], seed)
        protocol: dict[str, Any] = {"split": "random", "split_seed": seed}
        if of_graphs and all(name in graph.graph_attrs for name in masks):
            given = read_masks(graph.graph_attrs, 0, "graph", torch.arange(graph.num_graphs))
            given["train"] = ~(given["val"] | given["test"])
            parts, protocol = [own[given[name][own]] for name in STAGES], {"split": "given"}
        stages = [
            items.stage_of(name, graph, part, {}) if of_graphs else Stage(name, graph, part)
            for name, part in zip(STAGES, parts, strict=True)
        ]
        return {stage.name: replace(stage, needs_edges=True) for stage in stages}, protocol

    def _pretext(self, stage: Stage) -> Stage:
        """The stage of training, from all nodes or graphs that it may see."""
        return stage

    @abstractmethod
    def _describe(self, graph: Graph) -> dict[str, Any]:
        """Check the data, and say what the objective needs to know of it. Text is shown."""

    def predict_stage(self, graph: Graph) -> Stage:
        return (
            items.every_graph(graph) if self.of_graphs(graph) else NodeTask().predict_stage(graph)
        )

    def identify(self, graph: Graph, rows: Rows) -> dict[str, Any]:
        return (
            items.identify(graph, rows["graph"])
            if "graph" in rows
            else graph.identify(rows["node"])
        )

    def training_nodes(self, stage: Stage) -> Tensor:
        return stage.graph.nodes_of(stage.items)[0] if stage.of_graphs else stage.items.flatten()

    def seeds(self, stage: Stage, proposal: Proposal, seed: int) -> Seeds:
        if stage.of_graphs:
            return items.seeds_of(stage, proposal.items)
        targets = {name: gathered(values, proposal.items) for name, values in stage.targets.items()}
        return Seeds(gathered(stage.items, proposal.items), targets=targets)

    def check_targets(self, trained: dict[str, Any], found: dict[str, Any]) -> None:
        if trained["level"] != found["level"]:
            raise InputError(
                f"The model is for {trained['level']}s. Set level alike, or train anew."
            )
        if "kind" in found and "kind" not in trained:
            raise InputError(
                "The model was trained without a probe. Set probe=False, or use pretrained."
            )
        if "kind" in found:
            NodeTask().check_targets(trained, found)

    def _readout(self, spec: GraphSpec, width: int) -> Readout | None:
        if "level" not in spec.targets:
            raise InputError("The spec says nothing of the task. Build from GraphDataModule.spec.")
        chosen = Readout.create("mean") if self.readout is None else self.readout
        return chosen.built(width) if spec.targets["level"] == "graph" else None


def only_embeds(targets: Rows) -> bool:
    """Whether a stage or a step is for the probe or for predictions, and not for the pretext."""
    return bool(targets.keys() & {"part", "node", "graph"})


def _nonempty(graph: Graph) -> Tensor:
    assert graph.graph_ptr is not None
    return graph.graph_ptr.diff().nonzero()[:, 0]


def _probe_stages(split: Split, graph: Graph) -> dict[str, Stage]:
    """Each holds the items of the stages before it too, on which the probe is fitted and chosen."""
    found, given = {}, list(split.stages.values())
    order = torch.from_numpy(np.random.default_rng(0).permutation(len(given[0]))[:MOST_PROBED])
    given[0] = replace(
        given[0], items=given[0].items[order], targets={"y": given[0].targets["y"][order]}
    )
    for last in (1, 2):
        parts, name, seen = given[: last + 1], STAGES[last], given[last].graph
        targets = {
            "y": torch.cat([part.targets["y"] for part in parts]),
            "part": torch.repeat_interleave(torch.tensor(list(map(len, parts)))),
        }
        if given[0].of_graphs:
            found[name] = items.stage_of(
                name, graph, torch.cat([part.items for part in parts]), targets
            )
        else:  # under an inductive split each stage numbers its nodes in its own way
            ids, places = seen.n_id.sort()
            wanted = torch.cat([part.graph.n_id[part.items] for part in parts])
            found[name] = Stage(name, seen, places[torch.searchsorted(ids, wanted)], targets)
    return found


class PretrainingObjective(Objective):
    """The pretext's loss in training and without labels; else vectors, and the probe on them."""

    def __init__(self, spec: GraphSpec, readout: Readout | None) -> None:
        super().__init__()
        self.readout, self.labels = readout, spec.targets
        if "kind" in spec.targets:
            self.monitors = OBJECTIVES[spec.targets["kind"]](1, spec.targets).monitors
        self._precision: Tensor
        self.register_buffer("_precision", torch.empty(0), persistent=False)

    @abstractmethod
    def pretext(
        self, encoder: Callable[[Batch], Tensor], batch: Batch, random: np.random.Generator
    ) -> Rows:
        """Rows with a ``loss``."""

    def embeddings(self, vectors: Tensor, batch: Batch) -> Tensor:
        vectors = vectors.to(self._precision.dtype)
        return (
            vectors if self.readout is None else self.readout(vectors, items.seeds_by_graph(batch))
        )

    def forward(self, encoder: Callable[[Batch], Tensor], batch: Batch) -> Rows:
        if only_embeds(batch.targets):
            output = self.embeddings(encoder(batch), batch)
            rows = {name: values for name, values in batch.targets.items() if name != "ptr"}
            return rows | {"output": output.to(torch.promote_types(output.dtype, torch.float32))}
        seed = int(torch.randint(2**62, ())) if batch.step_seed is None else batch.step_seed
        return self.pretext(
            lambda view: encoder(view).to(self._precision.dtype), batch, np.random.default_rng(seed)
        )

    def metrics(self, rows: Rows) -> dict[str, float]:
        metrics, self._probed = probe(rows, self.labels) if "part" in rows else ({}, {})
        return metrics

    def outcomes(self, rows: Rows) -> Rows:
        """Those of the probe that :meth:`metrics` has fitted on these rows."""
        return self._probed if "part" in rows else super().outcomes(rows)

    def predictions(self, rows: Rows) -> dict[str, Any]:
        return {f"embedding_{i}": values for i, values in enumerate(rows["output"].unbind(1))}
