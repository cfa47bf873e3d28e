"""``PreparedData``, and the one function that makes it."""

import inspect
import json
from dataclasses import dataclass, field, replace
from typing import Any

import lightning as L

from lightning_gnn.encoders import Encoder
from lightning_gnn.errors import InputError, warn
from lightning_gnn.graph import Graph, GraphSpec, Stage, align
from lightning_gnn.graph.ages import age_columns
from lightning_gnn.graph.decisions import Conventions
from lightning_gnn.graph.parts import together
from lightning_gnn.graph.virtual import VirtualTensor
from lightning_gnn.samplers import Sampler
from lightning_gnn.tasks import Split, Task
from lightning_gnn.training.inference.evaluation import Evaluation, choose_evaluation
from lightning_gnn.training.loader import EvaluationLoader, Loader
from lightning_gnn.training.preparation import inputs, pairing, queries, times, user_encoders
from lightning_gnn.training.preparation.options import DataOptions
from lightning_gnn.training.preparation.transforms import Transforms
from lightning_gnn.training.ranks import Ranks


def prepare(
    source: Graph,
    task: Task,
    options: DataOptions,
    trained_spec: GraphSpec | None,
    labelled: bool,
) -> "PreparedData":
    """Scale, transform and split a loaded graph. The arguments are not changed."""
    transforms, given_spec = options.transforms, trained_spec
    if trained_spec is not None:
        transforms = transforms.with_added(json.loads(trained_spec.added_transforms or "[]"))
    graph = transforms.choose_nodes(source)
    if options.rules == 1:
        graph = inputs.with_conventions(graph, Conventions(rules=1))
    if trained_spec is None:
        graph = inputs.scale_by_training_rows(graph, task)
    else:
        if labelled and not trained_spec.targets:  # a pretrained encoder goes on learning
            trained_spec = align.with_new_ids(graph, trained_spec)
        graph = inputs.align_with_model(graph, trained_spec, labelled)

    has_cutoffs = task.has_cutoffs(graph)
    if has_cutoffs:
        transforms.check_none_reads_edges()
    if transforms.all and age_columns(graph) is not None:
        raise InputError(
            "The features hold dates, which become ages at each cut-off, so no transform can "
            "change them beforehand. Leave transforms out."
        )
    transforms = transforms.fitted(graph, task, trained_spec)
    transformed = transforms.apply_to_graph(graph)
    input_spec = inputs.input_spec(transformed, options.featureless, trained_spec)
    input_spec = replace(
        input_spec,
        transform_statistics=transforms.statistics(),
        added_transforms=transforms.added,
        time_scale=times.scale_text(graph) if has_cutoffs else "",
        cutoffs=has_cutoffs,
        rules=graph._conventions.rules,
    )

    split = None
    if labelled:
        split = task.after_transforms(transforms.apply_to_split(task.split(graph)))
    if has_cutoffs:
        times.check_cutoffs(graph, split)

    sampler = options.sampler or pairing.default_sampler(graph, task)
    evaluation = choose_evaluation(
        options.evaluation, transformed, sampler, task.of_graphs(graph), None, Ranks()
    )
    return PreparedData(
        task=task,
        source=source,
        graph=graph,
        transformed=transformed,
        input_spec=input_spec,
        sampler=sampler,
        _split=split,
        _evaluation=evaluation,
        _options=options,
        _transforms=transforms,
        _trained_spec=given_spec,
    )


def _same(first: GraphSpec | None, second: GraphSpec | None) -> bool:
    """``==`` leaves out the fields that do not change the weights' shapes."""
    return (first and vars(first)) == (second and vars(second))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PreparedData:
    """A graph that is loaded, scaled, transformed and split, and ready for any number of models.

    ``GraphDataModule.prepare_for`` makes it. It needs no Trainer, holds no model, and never
    changes: ``for_encoder`` gives a copy that shares the graphs and the split.

    Attributes:
        task: The task that made the split.
        source: The whole graph as the dataset gives it.
        graph: The whole graph in the model's order and scale, before the stages' transforms.
        transformed: ``graph`` after the transforms: what an encoder takes, with nothing held out.
        input_spec: ``spec`` without the labels, which data for inference need not have.
        sampler: The sampler for training.
        sampling: What the sampler reported about the graph, such as its number of parts.

    Example:
        >>> from lightning_gnn import GraphDataModule, GraphModule
        >>> prepared = GraphDataModule("synthetic", sampler="neighbor").prepare_for("node")
        >>> for name in ("gcn", "sage"):
        ...     model = GraphModule(name, prepared.task).build(prepared.spec)
        ...     batch = next(iter(prepared.for_encoder(model.encoder).train_loader(seed=0)))
        ...     model.objective(model.encoder, batch)["loss"].mean().backward()
    """

    task: Task
    source: Graph
    graph: Graph
    transformed: Graph
    input_spec: GraphSpec
    sampler: Sampler
    sampling: dict[str, Any] = field(default_factory=dict)
    # The private members are for this package, and no promise to its users.
    _split: Split | None
    _evaluation: Evaluation
    _options: DataOptions
    _transforms: Transforms
    _trained_spec: GraphSpec | None

    @property
    def split(self) -> Split:
        """The task's training, validation and test stages."""
        if self._split is None:
            raise InputError(
                "Data that is prepared without labels has no split. Set labelled=True."
            )
        return self._split

    @property
    def spec(self) -> GraphSpec:
        """What a model for this data is built from."""
        return replace(self.input_spec, targets=self.split.targets)

    def fingerprints(self) -> dict[str, str]:
        """Hashes of the graph and the split, by which a checkpoint notices other data."""
        return {"graph": self.source.fingerprint, "split": self.split.fingerprint}

    def for_encoder(
        self, encoder: Encoder, training: bool = True, trainer: L.Trainer | None = None
    ) -> "PreparedData":
        """A copy whose sampler and evaluation suit what a built encoder declares.

        A pairing that cannot work is refused, and one that works badly gets a warning.

        Args:
            encoder: Its depth sets the sampler's fan-outs, and its width the memory of evaluation.
            training: Whether the copy is for training, or only for evaluation and inference.
            trainer: Gives the device and the number of ranks. By default there is one CPU process.
        """
        with together(self.graph):
            return self._for_encoder(encoder, training, Ranks.of(trainer))

    def _for_encoder(self, encoder: Encoder, training: bool, ranks: Ranks) -> "PreparedData":
        options, task = self._options, self.task
        sampler, sampling = self.sampler, self.sampling
        if training or sampler.defines_model:
            sampler = options.sampler or pairing.default_sampler(self.graph, task, encoder)
            sampler = sampler.for_depth(encoder.hops)
        timed = task.has_cutoffs(self.graph)
        user_encoders.check_suits_task(encoder, task, self.graph, self._split)
        if timed:
            pairing.check_respects_time(sampler)
        evaluation_options = options.evaluation
        if queries.encodes_queries(encoder, task):
            queries.check_pairing(encoder, task, self.graph, sampler, options)
            evaluation_options = replace(evaluation_options, mode="whole")
        elif evaluation_options.mode == "auto" and self._is_large_and_virtual and encoder.passes():
            evaluation_options = replace(evaluation_options, mode="layerwise")

        if training:
            if self.split.protocol.get("split") == "test":
                raise InputError(
                    "split='test' holds nothing out, and is only for test. Leave it out."
                )
            stage = self.split.stages["train"]
            user_encoders.check_returns_the_seeds(encoder, stage.graph)
            sampling = pairing.prepare_sampler(sampler, encoder, task, stage, ranks, timed)
            if options.num_workers and not sampler.threadsafe:
                warn(
                    f"num_workers={options.num_workers} has no effect: with these options the "
                    "sampler draws from torch's generator, and so cannot run beside a step. "
                    "Leave it out."
                )

        evaluation = choose_evaluation(
            evaluation_options,
            self.transformed,
            sampler,
            task.of_graphs(self.graph),
            encoder,
            ranks,
        )
        return replace(self, sampler=sampler, sampling=sampling, _evaluation=evaluation)

    def train_loader(self, seed: int, trainer: L.Trainer | None = None) -> Loader:
        """The training mini-batches. Without a Trainer, each pass over them is the next epoch."""
        stage, ranks = self.split.stages["train"], Ranks.of(trainer)
        return Loader(
            stage, self.task, self.sampler, seed, trainer, self._workers, ranks.rank, ranks.size
        )

    def evaluation_loader(self, stage: Stage, trainer: L.Trainer | None = None) -> EvaluationLoader:
        """The batches of one of ``split.stages``, or of ``predict_stage()``."""
        with together(self.graph):
            loader = self._evaluation.loader(stage, self.task, Ranks.of(trainer), self._workers)
        limit = getattr(trainer, f"limit_{stage.name}_batches", None)
        return replace(loader, fraction=limit) if isinstance(limit, float) and limit else loader

    def predict_stage(self, **query: Any) -> Stage:
        """The items to predict, for the arguments of ``GraphDataModule.ask``."""
        accepted = inspect.signature(self.task.predict_stage).parameters
        if unknown := query.keys() - accepted.keys():
            raise InputError(
                f"The task {self.task.plugin_name()} has no use for {min(unknown)}. Leave it out."
            )
        with together(self.graph):
            return self._transforms.apply_to_stage(self.task.predict_stage(self.graph, **query))

    @property
    def _is_large_and_virtual(self) -> bool:
        """Whether evaluating a whole graph would first copy a large one into memory."""
        graph = self.transformed if self._split is None else self._split.stages["val"].graph
        is_virtual = isinstance(graph.csr.col, VirtualTensor) and not self.task.of_graphs(graph)
        return is_virtual and not self.sampler.defines_model and not pairing.fits_one_batch(graph)

    @property
    def _workers(self) -> int:
        if not self.sampler.threadsafe:
            return 0
        return 1 if self._options.num_workers is None else self._options.num_workers

    def _serves(self, task: Task, trained_spec: GraphSpec | None, labelled: bool) -> bool:
        """Whether preparing the same dataset for these arguments would give nothing new."""
        if task.config() != self.task.config():
            return False
        if self._split is None:
            return not labelled and _same(trained_spec, self._trained_spec)
        built_from_this_data = self._trained_spec is None and _same(trained_spec, self.spec)
        return built_from_this_data or _same(trained_spec, self._trained_spec)
