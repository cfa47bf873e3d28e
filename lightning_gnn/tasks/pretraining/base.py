"""What the self-supervised tasks share: their splits, the linear probe, and embeddings as output.

They train on a *pretext*: a loss that needs no labels. If the data has labels, validation and
test fit a linear probe on the embeddings. Otherwise they score the pretext on held-out items.
"""

from abc import abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_gnn.errors import InputError, check_choice, check_count, warn
from lightning_gnn.graph import Batch, Graph, GraphSpec, Proposal, Seeds, Stage
from lightning_gnn.graph.rows import gathered
from lightning_gnn.tasks.base import Baselines, Encode, Objective, Rows, Split, Task, targets_at
from lightning_gnn.tasks.graph import GraphTask, Readout, collection
from lightning_gnn.tasks.heads import at_least_float32, make_head
from lightning_gnn.tasks.node import NodeTask
from lightning_gnn.tasks.pretraining.probe import DECAYS, MAX_PROBE_LABELS, fit_probe, probe_stages
from lightning_gnn.tasks.splits import MASKS, STAGES, by_fractions, read_masks
from lightning_gnn.tasks.supervised import SupervisedTask

# Without labels, validation and test each get this share of the items, up to a limit.
HELD_OUT_SHARE = 0.05
MAX_HELD_OUT = 5000

# A key of ``Seeds.targets`` that tells a masking objective to hide a share of the whole mini-batch,
# and not only the scored items. Its tensor is empty: reading a value would wait for the device.
MASK_WHOLE_BATCH = "hide_more"


class PretrainingTask(Task):
    """Trains on a pretext. Labels, if there are any, reach only the probe."""

    uses_labels = False

    def _set_options(
        self, level: str | None, readout: Any, probe: Any, split_seed: int | None
    ) -> None:
        check_choice("level", level, ("node", "graph", None))
        if split_seed is not None:
            check_count("split_seed", split_seed, 0)
        if readout is not None:
            readout = Readout.create(readout)
        if not isinstance(probe, bool):
            probe = Task.create(probe)
            if not isinstance(probe, SupervisedTask):
                raise InputError(
                    "probe takes the task node or graph, for its labels and split; or false."
                )
            if isinstance(probe, GraphTask) and probe.readout.plugin_name() != "mean":
                raise InputError("The probe's readout has no effect. Set this task's own readout.")
            if probe.predicts_from_labels:
                raise InputError("A probe reads only the embeddings. Leave label_hops out.")
            if split_seed is not None:
                raise InputError(
                    "split_seed has no effect, since the probe's task splits. Set it there."
                )
        self.level = level
        self.split_seed = split_seed
        self.readout = self._init_args["readout"] = readout
        self.probe = self._init_args["probe"] = probe

    @abstractmethod
    def _describe_pretext(self, graph: Graph) -> dict[str, Any]:
        """The pretext's part of ``Split.targets``. Its strings are shown in the summary."""

    def _pretext_stage(self, stage: Stage) -> Stage:
        """The training stage, given one of all nodes or graphs that training may see."""
        return stage

    def of_graphs(self, graph: Graph) -> bool:
        """Whether graphs are embedded: by ``level``, else by the probe, else in any collection."""
        level = self.level
        if level is None and isinstance(self.probe, SupervisedTask):
            level = self.probe.unit
        if level == "graph":
            collection.check_collection(graph, "level='graph'")
        return level != "node" and graph.graph_ptr is not None

    def split(self, graph: Graph) -> Split:
        """Make the pretext's training stage, and validation and test stages for the probe.

        Without a probe, these hold out some items of the pretext instead.
        """
        level = "graph" if self.of_graphs(graph) else "node"
        probe_task = self._probe_task(graph, level)
        if self.readout is not None and level == "node":
            raise InputError("readout has no effect on the level of nodes. Leave it out.")
        pretext = self._describe_pretext(graph)
        names = [value for value in pretext.values() if isinstance(value, str)]
        summary = f"{', '.join(names)}, on {level}s"
        targets = pretext | {"level": level}
        if probe_task is None:
            stages, protocol = self._split_without_labels(graph)
            note = (
                "There is no probe, so the pretext's own loss on held-out items chooses the epoch."
            )
            return Split(stages, targets, protocol | {"level": level}, summary, note)

        labelled = probe_task.split(graph)
        labelled = replace(labelled, targets=probe_task._thresholds.for_probe(labelled.targets))
        train, val, test = labelled.stages.values()
        if level == "graph":  # graphs without a label train too
            graphs = _nonempty_graphs(graph)
            held_out = torch.isin(graphs, torch.cat([val.items, test.items]))
            stage = collection.graph_stage("train", graph, graphs[~held_out], {})
        else:
            stage = Stage("train", train.graph, torch.arange(train.graph.num_nodes), kind="node")
        num_labels = min(len(train), MAX_PROBE_LABELS)
        probe = {"train": num_labels, "weight_decays": list(DECAYS)}
        return Split(
            {"train": self._pretext_stage(stage), **probe_stages(graph, train, val, test)},
            labelled.targets | targets,
            labelled.protocol | {"level": level, "probe": probe},
            f"{summary}; probe: {labelled.summary.partition(';')[0]}",
            f"The scores are a linear probe's, fitted on {num_labels:,} labels.",
            labelled,
        )

    def _probe_task(self, graph: Graph, level: str) -> SupervisedTask | None:
        """The task that gives the probe its labels and split, or None if there is no probe."""
        if not isinstance(self.probe, SupervisedTask):
            task = (GraphTask if level == "graph" else NodeTask)(split_seed=self.split_seed or 0)
            has_labels = self.probe and "y" in task.attributes(graph)
            return _without_cutoffs(task, graph) if has_labels else None
        if self.probe.unit != level:
            raise InputError(f"The probe is on {self.probe.unit}s, unlike level. Leave level out.")
        return _without_cutoffs(self.probe, graph)

    def _split_without_labels(self, graph: Graph) -> tuple[dict[str, Stage], dict[str, Any]]:
        """The stages and the protocol when the pretext itself is validated and tested."""
        of_graphs = self.of_graphs(graph)
        if of_graphs:
            pool = _nonempty_graphs(graph)
        else:
            pool = graph.in_order_of_ids(torch.arange(graph.num_nodes))
        if len(pool) < 6:
            raise InputError(
                f"{len(pool)} items are too few to train, validate and test on. Give 6."
            )
        protocol: dict[str, Any]
        if of_graphs and graph.graph_attrs.keys() >= set(MASKS):
            masks = read_masks(graph.graph_attrs, 0, "graph", torch.arange(graph.num_graphs))
            masks["train"] = ~(masks["val"] | masks["test"])
            parts = [pool[mask[pool]] for mask in masks.values()]
            protocol = {"split": "given"}
        else:
            seed = self.split_seed or 0
            held_out = min(max(2, round(HELD_OUT_SHARE * len(pool))), MAX_HELD_OUT)
            parts = by_fractions(pool, [len(pool) - 2 * held_out, held_out, held_out], seed)
            protocol = {"split": "random", "split_seed": seed}
        stages = {}
        for name, part in zip(STAGES, parts, strict=True):
            if of_graphs:
                stage = collection.graph_stage(name, graph, part, {})
            else:
                stage = Stage(name, graph, part, kind="node")
            stages[name] = replace(stage, needs_edges=True)
        return stages, protocol

    def predict_stage(self, graph: Graph) -> Stage:
        """Make the stage of all nodes or graphs, whose embeddings are the predictions."""
        if self.of_graphs(graph):
            return collection.graph_predict_stage(graph)
        return NodeTask(as_of_time=False).predict_stage(graph)

    def identify(self, graph: Graph, rows: Rows) -> dict[str, Any]:
        """Return the id of each node or graph."""
        if self.of_graphs(graph):
            return collection.identify_graphs(graph, rows["graph"])
        return graph.identify(rows["node"])

    def training_nodes(self, stage: Stage) -> Tensor:
        """Return all nodes of the stage's items."""
        if stage.kind == "graph":
            return stage.graph.nodes_of(stage.items)[0]
        return stage.items.flatten()

    def seeds(self, stage: Stage, proposal: Proposal, seed: int) -> Seeds:
        """Return the proposed nodes, or all nodes of the proposed graphs."""
        positions = proposal.items
        if stage.kind == "graph":
            return collection.graph_seeds(stage, positions)
        return Seeds(gathered(stage.items, positions), targets=targets_at(stage, positions))

    def baselines(self, split: Split) -> Baselines:
        """With a probe, the baselines of the probe's task."""
        if split.labelled is None:
            return {}
        of_graphs = split.labelled.stages["train"].kind == "graph"
        return (GraphTask() if of_graphs else NodeTask()).baselines(split.labelled)

    def check_targets(self, trained: dict[str, Any], found: dict[str, Any]) -> None:
        """Refuse data of another level, and labels that the model's probe was not made for."""
        if trained["level"] != found["level"]:
            raise InputError(
                f"The model is for {trained['level']}s. Set level alike, or train anew."
            )
        if "kind" in found:
            if "kind" not in trained:
                raise InputError(
                    "The model was trained without a probe. Set probe=False, or use pretrained."
                )
            NodeTask().check_targets(trained, found)

    def _build_readout(self, spec: GraphSpec, width: int) -> Readout | None:
        if "level" not in spec.targets:
            raise InputError("The spec says nothing of the task. Build from GraphDataModule.spec.")
        if spec.targets["level"] == "node":
            return None
        return Readout.create("mean" if self.readout is None else self.readout).built(width)


class PretrainingObjective(Objective):
    """Gives the pretext's loss, or else embeddings: for the probe, and as predictions."""

    _precision: Tensor  # an empty buffer, which follows the model's dtype

    def __init__(self, spec: GraphSpec, readout: Readout | None) -> None:
        super().__init__()
        self.readout = readout
        self.targets = spec.targets
        if "kind" in spec.targets:
            self.monitors = make_head(1, spec.targets).monitors
        self.register_buffer("_precision", torch.empty(0), persistent=False)

    @abstractmethod
    def pretext(self, encoder: Encode, batch: Batch, random: np.random.Generator) -> Rows:
        """Rows with the pretext's ``loss``. All randomness comes from ``random``."""

    def embeddings(self, vectors: Tensor, batch: Batch) -> Tensor:
        vectors = vectors.to(self._precision.dtype)
        if self.readout is None:
            return vectors
        return self.readout(vectors, collection.seeds_by_graph(batch))

    def forward(self, encoder: Encode, batch: Batch) -> Rows:
        if wants_embeddings(batch.targets):
            output = at_least_float32(self.embeddings(encoder(batch), batch))
            rows = batch.targets | {"output": output}
            rows.pop("ptr", None)  # it does not have one row for each graph
            return rows
        seed = int(torch.randint(2**62, ())) if batch.step_seed is None else batch.step_seed
        return self.pretext(
            lambda view: encoder(view).to(self._precision.dtype), batch, np.random.default_rng(seed)
        )

    def metrics(self, rows: Rows) -> dict[str, float]:
        if "part" not in rows:
            return {}
        metrics, self._probe_outcomes = fit_probe(rows, self.targets)
        return metrics

    def outcomes(self, rows: Rows) -> Rows:
        """With a probe, those of the one that ``metrics`` has fitted on these rows."""
        return self._probe_outcomes if "part" in rows else super().outcomes(rows)

    def predictions(self, rows: Rows) -> dict[str, Any]:
        return {f"embedding_{i}": values for i, values in enumerate(rows["output"].unbind(1))}


def wants_embeddings(targets: Rows) -> bool:
    """Whether a stage or step serves the probe (``part``) or inference, and not the pretext."""
    return bool(targets.keys() & {"part", "node", "graph"})


def resolve_options(defaults: dict[str, Any], variant: str, **options: Any) -> dict[str, Any]:
    """The ``defaults`` of a variant, overridden by the options that are set. Others are refused."""
    options = {name: value for name, value in options.items() if value is not None}
    if unused := options.keys() - defaults.keys():
        raise InputError(f"{min(unused)} has no effect with {variant}. Leave it out.")
    return defaults | options


def _nonempty_graphs(graph: Graph) -> Tensor:
    assert graph.graph_ptr is not None
    return graph.graph_ptr.diff().nonzero()[:, 0]


def _without_cutoffs(probe: SupervisedTask, graph: Graph) -> SupervisedTask:
    if not probe.has_cutoffs(graph):
        return probe
    if probe.method == "time" or getattr(probe, "as_of_time", True) is not None:
        raise InputError("Pretraining sees the whole graph, so its probe cannot split by time.")
    warn(
        "The given split follows time, but pretraining sees the whole graph, later edges included. "
        "So the probe's scores are no forecast's. A probe with as_of_time=False silences this."
    )
    return probe._with(as_of_time=False)
