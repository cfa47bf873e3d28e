"""Lightning's callbacks, Tuner and loggers do here what its manual says."""

import json
from pathlib import Path

import lightning as L
import pytest
import torch
import yaml
from helpers import QUIET, STOCK, same_weights, small_data
from lightning.pytorch import callbacks, loggers
from lightning.pytorch.tuner import Tuner
from torch.testing import assert_close
from user_parts import OneCycle

from lightning_gnn import GraphModule, InputError, run
from lightning_gnn.encoders import GCN
from lightning_gnn.samplers import NeighborSampler


def sampled():
    return small_data(sampler=NeighborSampler([3, 3], 12))


def new_model(**options):
    return GraphModule(GCN(hidden=8), **{"lr": 0.01, "baselines": False} | options)


def fit(*given, model=None, data=None, epochs=4, **options):
    L.seed_everything(0, verbose=False)
    model = model or new_model()
    trainer = L.Trainer(**STOCK | {"max_epochs": epochs, "callbacks": list(given)} | options)
    trainer.fit(model, data or sampled())
    return model, trainer


class Watch(L.Callback):
    """The weights before training and after each epoch."""

    def __init__(self):
        self.weights = []

    def on_train_start(self, trainer, model):
        self.weights.append({name: p.detach().clone() for name, p in model.named_parameters()})

    on_train_epoch_end = on_train_start

    def changed(self, prefix, epoch):
        before, after = self.weights[epoch : epoch + 2]
        return any(not torch.equal(before[k], after[k]) for k in before if k.startswith(prefix))


class Unfreezes(callbacks.BaseFinetuning):
    def freeze_before_training(self, model):
        self.freeze(model.encoder)

    def finetune_function(self, model, epoch, optimizer):
        if epoch == 2:
            self.unfreeze_and_add_param_group(model.encoder, optimizer)


class Keeps(callbacks.BasePredictionWriter):
    def write_on_epoch_end(self, trainer, model, predictions, batch_indices):
        self.rows = sum(len(step["id"]) for step in predictions)


def test_every_callback_that_lightning_ships_is_tried_here():
    bases = {"Callback", "Checkpoint", "ProgressBar"}
    source = Path(__file__).read_text()
    assert [
        name
        for name in callbacks.__all__
        if f"callbacks.{name}" not in source and name not in bases
    ] == []


def test_stochastic_weight_averaging_gives_the_mean_of_the_epochs():
    watch = Watch()
    model, _ = fit(callbacks.StochasticWeightAveraging(0.05, 2, 1), watch, epochs=5)
    for name, parameter in model.named_parameters():
        assert_close(parameter, torch.stack([each[name] for each in watch.weights[1:5]]).mean(0))


@pytest.mark.parametrize(
    "make",
    [
        lambda: callbacks.StochasticWeightAveraging(0.05, 2, 1),
        lambda: callbacks.EMAWeightAveraging(decay=0.9),
        callbacks.WeightAveraging,
        lambda: callbacks.ModelPruning("l1_unstructured", amount=0.2),
    ],
)
def test_a_run_scores_and_stores_the_weights_that_a_callback_made(make):
    plain, model, data = new_model(), new_model(), sampled()
    run(plain, sampled(), "plain", seed=0, max_epochs=4, **QUIET)
    result = run(model, data, "run", seed=0, max_epochs=4, callbacks=[make()], **QUIET)
    assert not same_weights(plain.state_dict(), model.state_dict())
    loaded = GraphModule.load_from_checkpoint("run/best.ckpt")
    assert same_weights(loaded.state_dict(), model.state_dict())
    for stage in (L.Trainer(**STOCK).validate, L.Trainer(**STOCK).test):
        scores = stage(loaded, data, verbose=False)[0]
        assert scores == pytest.approx({name: result.metrics[name] for name in scores})


def test_pruning_leaves_zeros():
    model, _ = fit(callbacks.ModelPruning("l1_unstructured", amount=0.5), epochs=1)
    weights = torch.cat([parameter.flatten() for parameter in model.parameters()])
    assert float((weights == 0).float().mean()) == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("make", [Unfreezes, lambda: callbacks.BackboneFinetuning(2)])
def test_finetuning_keeps_the_encoder_frozen_until_its_epoch(make):
    fit(make(), watch := Watch())
    assert [watch.changed("encoder", epoch) for epoch in range(4)] == [False, False, True, True]
    assert watch.changed("objective", 0)


def test_freezing_before_fit_holds_or_raises():
    model = new_model()
    with pytest.raises(InputError, match="no weights yet"):
        list(model.encoder.parameters())
    model.encoder.requires_grad_(False)
    fit(watch := Watch(), model=model)
    assert (watch.changed("encoder", 0), watch.changed("objective", 0)) == (False, True)


def test_callbacks_that_stop_save_or_accumulate():
    stop = callbacks.EarlyStopping("val/loss", min_delta=10, patience=2)
    assert fit(stop, epochs=20)[1].current_epoch == 3
    assert fit(callbacks.Timer({"seconds": 0}), epochs=20)[1].global_step <= 1
    accumulate = callbacks.GradientAccumulationScheduler({0: 1, 1: 3})
    assert fit(accumulate, epochs=2)[1].global_step == 6 + 2
    save = callbacks.ModelCheckpoint("kept", monitor="val/accuracy", mode="max", save_top_k=2)
    fit(save, enable_checkpointing=True)
    assert len(list(Path("kept").iterdir())) == 2
    assert GraphModule.load_from_checkpoint(save.best_model_path).spec is not None

    fail = callbacks.LambdaCallback(on_train_epoch_end=lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        fit(fail, callbacks.OnExceptionCheckpoint("failed"), enable_checkpointing=True)
    assert GraphModule.load_from_checkpoint("failed/on_exception.ckpt").spec is not None


@pytest.mark.parametrize(
    ("make", "shown"),
    [
        (callbacks.ModelSummary, "GCN"),
        (callbacks.RichModelSummary, "GCN"),
        (callbacks.TQDMProgressBar, "6/6"),
        (callbacks.RichProgressBar, "6/6"),
    ],
)
def test_callbacks_that_print(make, shown, capsys, caplog):
    with caplog.at_level("INFO", "lightning.pytorch"):
        fit(make(), epochs=1, enable_progress_bar=shown == "6/6", enable_model_summary=True)
    assert shown in "".join(capsys.readouterr()) + caplog.text


@pytest.mark.parametrize(
    ("make", "column"),
    [
        (callbacks.LearningRateMonitor, "lr-Adam"),
        (callbacks.DeviceStatsMonitor, "cpu_percent"),
        (
            lambda: callbacks.ThroughputMonitor(lambda batch: len(batch.targets["y"])),
            "train/samples",
        ),
    ],
)
def test_callbacks_that_log(make, column):
    fit(make(), epochs=2, logger=loggers.CSVLogger(".", "log", 0), log_every_n_steps=1)
    assert column in Path("log/version_0/metrics.csv").read_text().split()[0]


def test_spike_detection_and_a_prediction_writer():
    class Spikes(GraphModule):
        def training_step(self, batch, index):
            return super().training_step(batch, index) + 1000 * (index == 4)

    with pytest.raises(Exception, match="spike"):
        fit(callbacks.SpikeDetection(window=2, warmup=2, rtol=0), model=Spikes("gcn"), devices=1)
    model, trainer = fit(writer := Keeps("epoch"), epochs=1)
    trainer.predict(model, sampled())
    assert writer.rows == 120


@pytest.mark.slow
def test_the_tuner_finds_a_batch_size_and_a_learning_rate():
    model, data, trainer = new_model(), sampled(), L.Trainer(max_epochs=30, **STOCK)
    size = Tuner(trainer).scale_batch_size(model, datamodule=data, max_trials=3)
    assert size == data.sampler.batch_size != 12
    rate = Tuner(trainer).lr_find(model, datamodule=data, num_training=30).suggestion()
    trainer.fit(model, data)
    assert trainer.optimizers[0].param_groups[0]["lr"] == rate != 0.01
    assert trainer.global_step == 30 * -(-72 // size)


@pytest.mark.slow
def test_a_run_records_what_was_found_and_its_limits():
    finders = [
        callbacks.BatchSizeFinder(max_trials=1),
        callbacks.LearningRateFinder(num_training_steps=30),
    ]
    model, data = new_model(), sampled()
    result = run(
        model, data, "run", max_epochs=30, callbacks=finders, limit_train_batches=0.5, **QUIET
    )
    config, training = (
        yaml.safe_load(Path("run/config.yaml").read_text()),
        result.protocol,
    )
    assert config["model"]["lr"] == training["optimizers"][0]["groups"][0]["lr"] == model.lr != 0.01
    assert config["data"]["sampler"]["init_args"]["batch_size"] == data.batch_size != 12
    assert config["trainer"]["limit_train_batches"] == training["limit_train_batches"] == 0.5


def test_a_fraction_of_the_batches_and_a_loss_for_each_step():
    losses = []
    note = callbacks.LambdaCallback(
        on_train_batch_end=lambda trainer, *_: losses.append(
            float(trainer.callback_metrics["train/loss"])
        )
    )
    assert fit(note, epochs=2, limit_train_batches=0.5)[1].global_step == 6 == len(set(losses))


def test_parameter_groups_and_a_scheduler_by_step():
    rates = []
    note = callbacks.LambdaCallback(
        on_train_batch_start=lambda trainer, *_: rates.append(
            [g["lr"] for g in trainer.optimizers[0].param_groups]
        )
    )
    schedule = {
        "scheduler": "exponential",
        "scheduler_args": {"gamma": 0.5},
        "scheduler_interval": "step",
    }
    fit(note, model=new_model(parameter_groups={"encoder": {"lr": 0.1}}, **schedule), epochs=1)
    assert_close(rates, [[0.01 / 2**step, 0.1 / 2**step] for step in range(6)])
    with pytest.raises(InputError, match="matches no parameter"):
        fit(model=new_model(parameter_groups={"decoder.*": {"lr": 0.1}}))


def test_steps_return_their_outputs_and_predictions_can_give_logits():
    outputs = []
    note = callbacks.LambdaCallback(
        on_validation_batch_end=lambda _, __, rows, *more: outputs.append(rows)
    )
    model, trainer = fit(note, data=small_data(), epochs=1, num_sanity_val_steps=0)
    accuracy = (outputs[0]["output"].argmax(1) == outputs[0]["y"]).float().mean()
    assert_close(accuracy, trainer.callback_metrics["val/accuracy"])
    model.predicts_logits = True
    (columns,) = trainer.predict(model, small_data())
    logits, probabilities = (
        torch.stack([columns[f"{kind}_{index}"] for index in range(3)])
        for kind in ("logit", "probability")
    )
    assert_close(logits.softmax(0), probabilities)


def test_tensorboard_gets_the_settings_and_the_steps():
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    logger = loggers.TensorBoardLogger("board", "run", 0)
    run(new_model(), sampled(), "run", max_epochs=2, logger=logger, log_every_n_steps=1, **QUIET)
    settings = yaml.safe_load(Path(logger.log_dir, "hparams.yaml").read_text())
    assert (settings["lr"], settings["encoder"]["init_args"]["hidden"]) == (0.01, 8)
    assert len(EventAccumulator(logger.log_dir).Reload().Scalars("train/loss")) >= 12


def test_mlflow_gets_the_settings_and_the_scores(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    pytest.importorskip("mlflow")
    logger = loggers.MLFlowLogger(tracking_uri=f"sqlite:///{tmp_path}/mlflow.db")
    result = run(new_model(task="link"), sampled(), "run", max_epochs=1, logger=logger, **QUIET)
    stored = logger.experiment.get_run(logger.run_id).data
    assert (stored.params["lr"], stored.params["encoder/init_args/hidden"]) == ("0.01", "8")
    assert stored.metrics["test/auroc"] == pytest.approx(result.metrics["test/auroc"])


def test_a_subclass_with_its_own_optimizer_resumes_and_is_recorded():
    def train(out, *stops, **options):
        model = OneCycle(GCN(hidden=8), peak=0.3)
        run(model, sampled(), out, seed=0, max_epochs=4, callbacks=list(stops), **QUIET, **options)
        return torch.load(f"{out}/last.ckpt")["state_dict"]

    def stop(trainer, _):
        trainer.should_stop = trainer.current_epoch == 1

    train("resumed", callbacks.LambdaCallback(on_train_epoch_end=stop))
    assert same_weights(train("resumed", ckpt_path="resumed/last.ckpt"), train("whole"))
    config = Path("whole/config.yaml").read_text()
    assert "user_parts.OneCycle" in config and "adam" not in config.lower()
    training = json.loads(Path("whole/result.json").read_text())["protocol"]
    assert training["optimizers"][0]["class"] == "SGD"
    assert training["schedulers"] == [{"class": "OneCycleLR", "interval": "step"}]
    assert OneCycle.load_from_checkpoint("whole/best.ckpt").peak == 0.3
