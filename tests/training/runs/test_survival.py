"""Signals, kills and unwritable folders."""

import csv
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import lightning as L
import pytest
from helpers import QUIET, same_weights, small_data

from lightning_gnn import GraphModule, InputError, run
from lightning_gnn.encoders import GCN
from lightning_gnn.samplers import ClusterSampler, NeighborSampler, SubgraphSampler
from lightning_gnn.training.checkpoint import checkpoints
from lightning_gnn.training.runs import folder

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals"),
]
SAMPLERS = [NeighborSampler([2, 2], 16), ClusterSampler(5, 1), SubgraphSampler("node", 28)]


class SignalAt(L.Callback):
    def __init__(self, step, *numbers):
        self.step, self.numbers = step, numbers

    def on_train_batch_start(self, trainer, module, batch, index):
        if (trainer.current_epoch, index) == self.step:
            for number in self.numbers:
                signal.raise_signal(number)


def go(out, sampler=SAMPLERS[0], evaluation="auto", **options):
    model = GraphModule(GCN(hidden=8, norm="batch"), scheduler="cosine")
    data = small_data(sampler=sampler, evaluation=evaluation)
    return run(model, data, out, seed=0, max_epochs=3, **QUIET, **options)


def outcome(folder):
    with open(f"{folder}/metrics.csv") as file:
        scores = ("epoch", "step", "train", "val")  # the diagnostics depend on the clock
        rows = [
            float(v) for row in csv.DictReader(file) for k, v in row.items() if k.startswith(scores)
        ]
    return *(checkpoints.read(f"{folder}/{n}.ckpt")["state_dict"] for n in ("last", "best")), rows


def check_same(first, second):
    (*weights, rows), (*others, expected) = outcome(first), outcome(second)
    assert all(map(same_weights, weights, others))
    assert rows == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("sampler", "step", "number", "accumulate"),
    [
        (SAMPLERS[0], (0, 0), signal.SIGTERM, 1),
        (SAMPLERS[0], (1, 2), signal.SIGINT, 2),
        (SAMPLERS[0], (1, 4), signal.SIGTERM, 2),
        (SAMPLERS[0], (2, 4), signal.SIGTERM, 1),
        (SAMPLERS[1], (1, 1), signal.SIGTERM, 1),
        (SAMPLERS[2], (2, 0), signal.SIGINT, 3),
    ],
)
def test_a_stopped_run_goes_on_to_the_same_end(sampler, step, number, accumulate, capsys):
    handler = signal.getsignal(number)
    expected = go("straight", sampler, accumulate_grad_batches=accumulate)
    with pytest.raises(SystemExit) as stop:
        go("run", sampler, accumulate_grad_batches=accumulate, callbacks=[SignalAt(step, number)])
    assert stop.value.code == 128 + number
    assert "fit --ckpt_path run/last.ckpt" in capsys.readouterr().err
    assert checkpoints.read("run/last.ckpt")["epoch"] == step[0]
    assert signal.getsignal(number) == handler
    assert go("run", sampler, ckpt_path="run/last.ckpt").metrics == expected.metrics
    check_same("run", "straight")


def test_a_run_whose_patience_is_spent_does_not_go_on():
    def patient(out, **options):
        model = GraphModule(GCN(dropout=0), lr=0.3, monitor="loss")
        return run(model, small_data(), out, seed=0, patience=2, **QUIET, **options)

    expected, step = patient("run"), checkpoints.read("run/last.ckpt")["global_step"]
    assert patient("run", ckpt_path="run/last.ckpt").metrics == expected.metrics
    assert checkpoints.read("run/last.ckpt")["global_step"] == step < 200


def test_sigterm_keeps_its_usual_effect_outside_training():
    class Look(L.Callback):
        def on_validation_batch_start(self, trainer, *args, **kwargs):
            phase = "sanity" if trainer.sanity_checking else trainer.state.fn.value
            seen[phase] = signal.getsignal(signal.SIGTERM) == signal.SIG_DFL

        on_test_batch_start = on_validation_batch_start

    seen = {}
    go("run", callbacks=[Look()], num_sanity_val_steps=1)
    assert seen == {"sanity": True, "fit": False, "validate": True, "test": True}


def test_the_folder_of_a_run_that_died_early_can_be_used_again():
    folder.claim("run", "", Path())
    Path("run/config.yaml").write_text("format: 1")
    with pytest.raises(InputError, match="not empty"):  # it is still running
        go("run")
    folder._locks.pop(Path("run")).release()
    Path("run", folder.LOCK_FILE).touch()
    assert go("run").out == Path("run")


def test_torchrun_without_devices_is_refused(monkeypatch):
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "none")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(InputError, match="--trainer.devices"):
        go("run")


def test_a_second_ctrl_c_stops_at_once():
    handler = signal.getsignal(signal.SIGINT)
    try:
        with pytest.raises(SystemExit):
            go("run", callbacks=[SignalAt((1, 2), signal.SIGINT, signal.SIGINT)])
    finally:
        signal.signal(signal.SIGINT, handler)
    assert checkpoints.read("run/last.ckpt")["global_step"] == 5


def test_a_kill_during_a_long_validation_costs_one_step():
    class Die(L.Callback):
        def on_validation_start(self, trainer, module):
            if trainer.current_epoch == 1:
                raise MemoryError

    go("straight", evaluation="layerwise")
    with pytest.raises(MemoryError):
        go("run", evaluation="layerwise", callbacks=[Die()])
    assert checkpoints.read("run/last.ckpt")["global_step"] == 9
    go("run", evaluation="layerwise", ckpt_path="run/last.ckpt")
    check_same("run", "straight")


def test_an_unwritable_folder_fails_before_the_data_is_loaded():
    Path("file").touch()
    data = small_data()
    for out in ("file/run", "/proc/run" if Path("/proc").is_dir() else "file"):
        with pytest.raises(InputError, match="Choose another --out"):
            run(GraphModule("mlp"), data, out, **QUIET)
    assert data._source.graph is None


KILLED_IN_A_SAVE = """
import os, sys, torch
from lightning_gnn.cli import main
save = torch.save
def half(checkpoint, file):
    save(checkpoint, file)
    if checkpoint["epoch"] == 2 and "last" in file.name:
        file.truncate(file.tell() // 2)
        os.kill(os.getpid(), 9)
torch.save = half
main(sys.argv[1:])
"""
FIT = (
    "fit --data.dataset synthetic --data.sampler neighbor --data.sampler.batch_size 16 "
    "--model.encoder sage --model.encoder.hidden 8 --trainer.accelerator cpu"
)


@contextmanager
def started(*arguments):
    options = {"stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    env = os.environ | {"OMP_NUM_THREADS": "1"}
    with subprocess.Popen([sys.executable, *arguments], env=env, **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def test_a_kill_during_a_save_leaves_a_checkpoint_that_loads():
    line = f"{FIT} --data.dataset.nodes 100 --out run"
    with started("-c", KILLED_IN_A_SAVE, *line.split()) as process:
        assert process.wait(200) == -9
    assert next(Path("run").glob(".last.ckpt.*.partial")).stat().st_size
    assert checkpoints.read("run/last.ckpt")["epoch"] == 1
    assert GraphModule.load_from_checkpoint("run/last.ckpt").spec.num_features == 32


@pytest.mark.parametrize(
    ("strategy", "send", "number"),
    [("ddp", os.killpg, signal.SIGTERM), ("ddp_spawn", os.kill, signal.SIGINT)],
)
def test_a_signal_stops_all_ranks_and_the_run_resumes(strategy, send, number):
    def command(line):
        return started("-m", "lightning_gnn", *line.split())

    line = f"{FIT} --trainer.devices 2 --trainer.strategy {strategy}"
    with command(f"{line} --out run") as process:
        deadline = time.monotonic() + 200
        while not Path("run/last.ckpt").exists() and time.monotonic() < deadline:
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.02)
        send(process.pid, number)
        errors = process.communicate(timeout=100)[1]  # ends when every rank has closed the pipe
        assert process.returncode == 128 + number, errors
    stopped = checkpoints.read("run/last.ckpt")
    assert f"after step {stopped['global_step']:,}." in errors
    assert "Traceback" not in errors
    if strategy == "ddp":
        epochs = f"--trainer.max_epochs {stopped['epoch'] + 2}"
        for rest in (f"fit --ckpt_path run/last.ckpt {epochs}", f"{line} {epochs} --out straight"):
            with command(rest) as process:
                assert process.wait(200) == 0, process.stderr.read()
        check_same("run", "straight")
