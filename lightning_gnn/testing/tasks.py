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
from lightning_gnn.graph import Graph, Proposal
from lightning_gnn.tasks import Task
from lightning_gnn.testing.base import Contract, assert_same, example
from lightning_gnn.training import GraphDataModule, GraphModule
from lightning_gnn.training.inference import scoring
from lightning_gnn.training.inference.predictions import as_table
from lightning_gnn.training.runs import console


def _or_example(data: Any) -> Any:
    return Graph(**example()) if data is None else data


def try_pairing(task: Any, sampler: Any, encoder: Any, data: Any = None) -> str | None:
    """Train one step and validate. Returns None, or the reason why the pairing is refused.

    A refusal is an ``InputError`` before the first step. Anything else is raised.

    Args:
        task: A task or its name; likewise ``sampler`` and ``encoder``.
        sampler: None for the default.
        encoder: Unbuilt.
        data: By default a small collection with times, and labels on nodes and graphs.
    """
    with warnings.catch_warnings(action="ignore", category=GraphWarning):
        try:
            module = GraphDataModule(_or_example(data), task, sampler, seed=0)
            model = GraphModule(encoder, module.task).build(module.spec)
            module.pair(model.encoder)
        except InputError as error:
            return str(error)
        batch = next(each for each in module.train_dataloader() if each.loss_share)
        losses = model.objective(model.encoder, batch)["loss"]
        assert batch.loss_weights is None or batch.loss_weights.shape == losses.shape, (
            "Set Seeds.kept."
        )
        losses.mean().backward()
        gradients = [each.grad for each in model.encoder.parameters() if each.grad is not None]
        assert all(each.isfinite().all() for each in gradients), "A gradient is NaN or infinite."
        assert any(each.any() for each in gradients), "The loss does not reach the encoder."
        with torch.no_grad():
            rows = [model.eval().objective(model.encoder, each) for each in module.val_dataloader()]
        scoring.joined(rows)  # which refuses NaN
    return None


class TaskContract(Contract):
    """Trains a small GCN on the task.

    Attributes:
        data: What ``GraphDataModule`` takes. By default a small collection with times, and labels
            on nodes and graphs.
    """

    kind = Task
    data: Any = None

    def module(self) -> GraphDataModule:
        return GraphDataModule(_or_example(self.data), self.made())

    def test_the_split_is_the_same_whatever_the_global_seed(self) -> None:
        first, second = self.module(), self.module()
        expected = first.split.fingerprint
        torch.manual_seed(1)
        assert second.split.fingerprint == expected, "Split by a seed of the task's own."

    def passes(self, names: str) -> None:
        self.holds(names, _or_example(self.data), task=self.made())

    def test_no_item_is_in_two_stages(self) -> None:
        for name, stage in self.module().split.stages.items():
            assert len(stage), f"The stage {name} is empty."
        self.passes("disjoint_splits")

    def test_nothing_held_out_or_later_reaches_training(self) -> None:
        self.passes("training_labels held_out_edges future_edges future_nodes false_negatives")

    def test_seeds_are_a_function_of_their_arguments(self) -> None:
        data = self.module()
        stage, proposal = data.split.stages["train"], Proposal(torch.tensor([2, 0]))
        first, _, second = (data.task.seeds(stage, proposal, seed) for seed in (5, 6, 5))
        for name, values in (first.targets | {"nodes": first.nodes}).items():
            again = (second.targets | {"nodes": second.nodes})[name]
            assert_same(again.nan_to_num(), values.nan_to_num(), f"{name} differs for one seed.", 0)

    def test_the_stages_have_the_features_of_the_data_and_no_more(self) -> None:
        self.passes("id_mapping")

    def test_an_item_has_the_same_loss_beside_others(self) -> None:
        data = self.module()
        model, stage = (
            GraphModule(GCN(hidden=8), data.task).build(data.spec).eval(),
            data.split.stages["val"],
        )
        if stage.needs_edges or len(stage) < 2:
            raise SkipTest("Its loss compares the items of a step, or it has only one.")

        def rows(*items: int) -> torch.Tensor:
            seeds = data.task.seeds(stage, Proposal(torch.tensor(items)), 0)
            found = model.objective(
                model.encoder,
                data.sampler.sample(stage.graph, seeds)
                if seeds.time is not None
                else stage.graph.as_batch(seeds),
            )
            return found["loss" if "loss" in found else "output"]

        order = range(min(len(stage), 6))[::-1]
        alone = torch.cat([rows(i) for i in order])
        assert_same(rows(*order), alone, "Seeds and targets are not in the items' order.", 1e-4)

    def test_it_trains_on_the_default_sampler(self) -> None:
        refusal = try_pairing(self.made(), None, GCN(hidden=16), self.data)
        assert refusal is None, refusal

    def test_scores_and_predictions_survive_a_checkpoint(self) -> None:
        quiet: dict[str, Any] = dict.fromkeys(
            ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False
        )
        with tempfile.TemporaryDirectory() as folder, console.tidy_libraries():
            warnings.simplefilter("ignore", GraphWarning)
            trainer = L.Trainer(max_epochs=1, accelerator="cpu", num_sanity_val_steps=0, **quiet)
            trainer.fit(model := GraphModule(GCN(hidden=8)), self.module())
            trainer.save_checkpoint(path := Path(folder, "model.ckpt"))
            found = []
            for own in (model, GraphModule.load_from_checkpoint(path)):
                scores = trainer.test(own, self.module(), verbose=False)[0]
                steps: Any = trainer.predict(own, self.module())
                found.append((scores, [as_table(step).to_pydict() for step in steps]))
        assert "test/loss" in found[0][0], "Rows with targets must include loss."
        ids = [
            *zip(
                *(
                    v
                    for k, v in found[0][1][0].items()
                    if not isinstance(v[0], float) and k != "prediction"
                ),
                strict=True,
            )
        ]
        assert 2 * len(set(ids)) > len(ids) > 0, "The first columns do not tell the rows apart."
        assert found[0] == found[1], "Something that the objective learns or draws is not saved."
