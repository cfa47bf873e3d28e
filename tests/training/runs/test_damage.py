"""Damaged files, full disks, other writers, and an environment that must change nothing."""

import errno
import json
import random
import shutil
import subprocess
import sys
from pathlib import Path

import lightning as L
import numpy as np
import pytest
from helpers import QUIET, STOCK, same_weights, small_data, small_run

from lightning_gnn import GraphDataModule, GraphModule, GraphWarning, InputError, compare, run
from lightning_gnn._support.files import cache_folder, cached_array
from lightning_gnn.cli import main
from lightning_gnn.datasets import StoreDataset, SyntheticDataset, TablesDataset
from lightning_gnn.encoders import GCN
from lightning_gnn.training import PredictionWriter
from lightning_gnn.training.checkpoint import checkpoints

FIT = "fit --data.dataset synthetic --data.dataset.nodes 100 --trainer.max_epochs 2 --out run"


def flip(path, position, bit=0):
    data = bytearray(Path(path).read_bytes())
    data[position] ^= 1 << bit
    Path(path).write_bytes(data)


def test_a_flipped_bit_in_a_checkpoint_is_refused_or_changes_nothing():
    small_run()
    original, size = checkpoints.read("run/best.ckpt"), Path("run/best.ckpt").stat().st_size
    draw, refused = random.Random(0), 0
    for _ in range(400):
        flip(shutil.copy("run/best.ckpt", "copy.ckpt"), draw.randrange(size), draw.randrange(8))
        try:
            loaded = checkpoints.read("copy.ckpt")
        except InputError:
            refused += 1
        else:
            assert same_weights(loaded["state_dict"], original["state_dict"])
            assert loaded[checkpoints.KEY] == original[checkpoints.KEY]
    assert refused > 200


def test_a_stock_trainer_refuses_damaged_weights_too():
    model, _ = small_run()
    weights = model.objective.head.weight.detach().numpy().tobytes()
    flip("run/best.ckpt", Path("run/best.ckpt").read_bytes().index(weights) + 3, 6)
    with pytest.raises(InputError, match="damaged"):
        L.Trainer(**STOCK).test(GraphModule(GCN(hidden=8)), small_data(), ckpt_path="run/best.ckpt")


def test_damage_to_any_array_of_a_store_is_found():
    store = StoreDataset.write(SyntheticDataset(nodes=50), "store")
    store.verify()
    for file in Path("store").glob("*.npy"):
        flip(file, -1, 6)
        with pytest.raises(InputError, match=file.name):
            store.verify()
        with pytest.raises(InputError, match=file.name):
            small_run(data=GraphDataModule(store))
        flip(file, -1, 6)
    store.verify()


def test_a_damaged_cache_is_made_again():

    cached_array("numbers", lambda: np.arange(100))
    flip(cache_folder() / "numbers.npy", 200)
    assert cached_array("numbers", lambda: np.arange(100)).tolist() == list(range(100))


@pytest.mark.parametrize("name", ["metrics.csv", "config.yaml", "diagnostics.json", "result.json"])
@pytest.mark.filterwarnings("ignore::lightning_gnn.errors.GraphWarning")
def test_a_run_resumes_whatever_became_of_its_other_files(name):
    small_run()
    Path("run", name).write_bytes(b'\x00\xff{"a: [\n\x00')
    resumed = small_run(ckpt_path="run/last.ckpt", max_epochs=5)[1]
    assert resumed.metrics == small_run("straight", max_epochs=5)[1].metrics


def test_a_live_run_cannot_be_resumed_and_is_unharmed():
    class ResumeMeanwhile(L.Callback):
        refusals = 0

        def on_train_epoch_start(self, trainer, module):
            if trainer.current_epoch == 2:
                with pytest.raises(InputError, match="another run is running"):
                    small_run(ckpt_path="run/last.ckpt")
                self.refusals += 1

    intruder = ResumeMeanwhile()
    result = small_run(callbacks=[intruder])[1]
    assert intruder.refusals == 1 and result.metrics == small_run("alone")[1].metrics


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
@pytest.mark.slow
def test_a_full_disk_gives_a_short_message_and_keeps_what_was_written():
    program = f"""
import resource, signal, lightning_gnn.cli as cli
cli.main({FIT.split()})
cli.main("predict --ckpt_path run/best.ckpt".split())
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))
for line in ("fit --trainer.max_epochs 4 --ckpt_path run/last.ckpt", "predict --ckpt_path run/best.ckpt"):
    try:
        cli.main(line.split())
    except SystemExit as exit:
        assert exit.code == 2
"""  # noqa: E501
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    first, second = done.stderr.splitlines()
    assert ".ckpt cannot be written" in first and "predictions.csv cannot be written" in second
    assert len(Path("predictions.csv").read_text().splitlines()) == 101
    assert checkpoints.read("run/last.ckpt")["epoch"] == 1
    assert not list(Path().rglob("*.partial"))


def test_a_full_disk_is_an_error_of_the_system_too(monkeypatch):
    def no_room(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("torch.save", no_room)
    with pytest.raises(OSError, match=r"best\.ckpt cannot be written: No space"):
        small_run()


def test_slurm_does_not_bring_in_the_weights_of_another_run(monkeypatch):
    small_run("other", max_epochs=1, seed=5)
    expected = small_run("alone")[1].metrics
    shutil.copy("other/last.ckpt", "hpc_ckpt_1.ckpt")
    for name, value in {"NTASKS": "1", "JOB_NAME": "job", "JOB_ID": "7", "PROCID": "0"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    monkeypatch.setenv("SLURM_LOCALID", "0")
    monkeypatch.setenv("SLURM_NODEID", "0")
    model, result = small_run()
    assert result.metrics == expected
    with pytest.warns(GraphWarning, match="hpc_ckpt_1.ckpt"):
        L.Trainer(**STOCK).test(model, small_data(), verbose=False)


def test_no_variable_of_the_environment_is_taken_for_an_option(monkeypatch):
    monkeypatch.setenv("JSONARGPARSE_DEFAULT_ENV", "true")
    monkeypatch.setenv("PL_CKPT_PATH", "other.ckpt")
    main(FIT.split())
    assert "ckpt_path" not in json.loads(Path("run/result.json").read_text())["protocol"]


@pytest.mark.parametrize(
    "use",
    [
        lambda url: small_run(url),
        lambda url: run(GraphModule("gcn"), small_data(), default_root_dir=url, **QUIET),
        lambda url: compare({"gcn": lambda: GraphModule("gcn")}, small_data(), 1, out=url),
        lambda url: PredictionWriter(f"{url}.csv"),
        lambda url: StoreDataset.write(SyntheticDataset(nodes=50), url),
        lambda url: TablesDataset(f"{url}.csv"),
        lambda url: GraphModule.load_from_checkpoint(url),
        lambda url: small_data(spill_dir=url),
    ],
)
def test_a_url_is_refused_and_makes_no_folder(use):
    with pytest.raises(InputError, match="is a URL"):
        use("memory://x")
    assert not list(Path().iterdir())
