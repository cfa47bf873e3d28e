"""The contract of tasks, and a trial of any task, sampler and encoder together."""

import tempfile
import warnings
from pathlib import Path
from typing import Any
from unittest import SkipTest

import lightning as L
import torch

from lightning_gnn.encoders import GCN
from lightning_gnn.errors import GraphWarning, InputError
from lightning_gnn.graph import Proposal
from lightning_gnn.tasks import Task
from lightning_gnn.testing.base import Contract, assert_finite, assert_same, example_graph
from lightning_gnn.training import GraphDataModule, GraphModule
from lightning_gnn.training.inference import scoring
from lightning_gnn.training.inference.predictions import as_table
from lightning_gnn.training.runs import console


def _or_example(data: Any) -> Any:
    return example_graph() if data is None else data


def try_pairing(task: Any, sampler: Any, encoder: Any, data: Any = None) -> str | None:
    """Take one training step and validate, to see whether three components work together.

    Args:
        task: A task or its name.
        sampler: A sampler, its name, or None for the task's default.
        encoder: An encoder that has not been built, or its name.
        data: By default a small collection with times, and with labels on nodes and graphs.

    Returns:
        None if they work. If an ``InputError`` refuses them before the first step, its message.
        Any other error is raised.

    Example:
        >>> from lightning_gnn.testing import try_pairing
        >>> "would cut apart" in try_pairing("graph", "cluster", "gcn")
        True
    """
    with warnings.catch_warnings(action="ignore", category=GraphWarning):
        try:
            module = GraphDataModule(_or_example(data), task, sampler, seed=0)
            model = GraphModule(encoder, module.task).build(module.spec)
            module.pair(model.encoder)
        except InputError as error:
            return str(error)
        batch = next(batch for batch in module.train_dataloader() if batch.loss_share)
        losses = model.objective(model.encoder, batch)["loss"]
        if batch.loss_weights is not None:
            assert batch.loss_weights.shape == losses.shape, "Set Seeds.kept."
        losses.mean().backward()
        gradients = [p.grad for p in model.encoder.parameters() if p.grad is not None]
        assert_finite(*gradients, message="A gradient is NaN or infinite.")
        assert any(grad.any() for grad in gradients), "The loss does not reach the encoder."
        model.eval()
        with torch.no_grad():
            rows = [model.objective(model.encoder, batch) for batch in module.val_dataloader()]
        scoring.joined(rows)  # which refuses NaN
    return None


class TaskContract(Contract):
    """Tests a ``Task`` and its objective, with a small GCN as the encoder.

    Attributes:
        data: Anything that ``GraphDataModule`` takes. By default a small collection with times,
            and with labels on nodes and graphs.

    Example:
        >>> from lightning_gnn.testing import TaskContract
        >>> class TestNode(TaskContract):
        ...     component = "node"
        >>> TestNode().test_seeds_are_a_function_of_their_arguments()
    """

    kind = Task
    data: Any = None

    def module(self) -> GraphDataModule:
        """A new data module with ``data`` and a new task."""
        return GraphDataModule(_or_example(self.data), self.made())

    def passes(self, names: str) -> None:
        """Assert that it fails none of these checks, whose names are separated by spaces."""
        self.holds(names, _or_example(self.data), task=self.made())

    def test_the_split_is_the_same_whatever_the_global_seed(self) -> None:
        """Every rank, and every later use of a checkpoint, gets the same split."""
        first, second = self.module(), self.module()
        expected = first.split.fingerprint
        torch.manual_seed(1)
        assert second.split.fingerprint == expected, "Split by a seed of the task's own."

    def test_no_item_is_in_two_stages(self) -> None:
        """The stages are disjoint, and none is empty."""
        for name, stage in self.module().split.stages.items():
            assert len(stage), f"The stage {name} is empty."
        self.passes("disjoint_splits")

    def test_nothing_held_out_or_later_reaches_training(self) -> None:
        """No held-out label or link leaks, nor anything after a cut-off, nor a false negative."""
        self.passes("training_labels held_out_edges future_edges future_nodes false_negatives")

    def test_seeds_are_a_function_of_their_arguments(self) -> None:
        """The same random seed gives the same nodes and targets, whatever came in between."""
        data = self.module()
        stage = data.split.stages["train"]
        proposal = Proposal(torch.tensor([2, 0]))
        draws = [data.task.seeds(stage, proposal, seed) for seed in (5, 6, 5)]
        first, _, second = (seeds.targets | {"nodes": seeds.nodes} for seeds in draws)
        for name, values in first.items():
            message = f"{name} differs for one seed."
            assert_same(second[name].nan_to_num(), values.nan_to_num(), message, 0)

    def test_the_stages_have_the_features_of_the_data_and_no_more(self) -> None:
        """A stage's features and labels are those of the same ids in the data."""
        self.passes("id_mapping")

    def test_an_item_has_the_same_loss_beside_others(self) -> None:
        """Validation items give the same losses in one mini-batch as one at a time."""
        data = self.module()
        model = GraphModule(GCN(hidden=8), data.task).build(data.spec).eval()
        stage = data.split.stages["val"]
        if stage.needs_edges or len(stage) < 2:
            raise SkipTest("Its loss compares the items of a step, or it has only one.")

        def losses(*items: int) -> torch.Tensor:
            seeds = data.task.seeds(stage, Proposal(torch.tensor(items)), 0)
            if seeds.time is None:
                batch = stage.graph.as_batch(seeds)
            else:
                batch = data.sampler.sample(stage.graph, seeds)
            rows = model.objective(model.encoder, batch)
            return rows["loss" if "loss" in rows else "output"]

        items = range(min(len(stage), 6))[::-1]
        alone = torch.cat([losses(item) for item in items])
        assert_same(losses(*items), alone, "Seeds and targets are not in the items' order.", 1e-4)

    def test_it_trains_on_the_default_sampler(self) -> None:
        """``try_pairing`` succeeds with the sampler that the task chooses."""
        refusal = try_pairing(self.made(), None, GCN(hidden=16), self.data)
        assert refusal is None, refusal

    def test_scores_and_predictions_survive_a_checkpoint(self) -> None:
        """After one epoch, a loaded model tests and predicts exactly as the saved one does."""
        quiet: dict[str, Any] = dict.fromkeys(
            ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False
        )
        results = []
        with tempfile.TemporaryDirectory() as folder, console.tidy_libraries():
            warnings.simplefilter("ignore", GraphWarning)
            trainer = L.Trainer(max_epochs=1, accelerator="cpu", num_sanity_val_steps=0, **quiet)
            trained = GraphModule(GCN(hidden=8))
            trainer.fit(trained, self.module())
            path = Path(folder, "model.ckpt")
            trainer.save_checkpoint(path)
            for model in (trained, GraphModule.load_from_checkpoint(path)):
                scores = trainer.test(model, self.module(), verbose=False)[0]
                steps: Any = trainer.predict(model, self.module())
                results.append((scores, [as_table(step).to_pydict() for step in steps]))
        scores, tables = results[0]
        assert "test/loss" in scores, "Rows with targets must include loss."
        id_columns = [
            values
            for name, values in tables[0].items()
            if not isinstance(values[0], float) and name != "prediction"
        ]
        ids = list(zip(*id_columns, strict=True))
        assert 2 * len(set(ids)) > len(ids) > 0, "The first columns do not tell the rows apart."
        assert results[0] == results[1], (
            "Something that the objective learns or draws is not saved."
        )
