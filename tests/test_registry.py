"""Real entry points, from packages laid out on the path."""

import sys
from pathlib import Path

import pytest

from lightning_gnn import GraphModule, InputError, registry
from lightning_gnn.cli import main
from lightning_gnn.encoders import Encoder, Relational

PLUGIN = """
import torch
from lightning_gnn.encoders import Encoder

class Probe(Encoder):
    hops = 0

    def __init__(self, hidden: int = 3):
        super().__init__()
        self.out_dim = hidden

    def make_weights(self, spec):
        self.linear = torch.nn.Linear(spec.num_features, self.out_dim)

    def encode(self, batch):
        return batch.at_seeds(self.linear(batch.x))
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    def add(package, name, source):
        info = tmp_path / "site" / f"{package}-1.0.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(
            f"[lightning_gnn.encoders]\n{name} = {package}:Probe\n"
        )
        (info.parent / f"{package}.py").write_text(source)
        monkeypatch.syspath_prepend(info.parent)
        sys.modules.pop(package, None)
        registry.installed.cache_clear()

    yield add
    registry.installed.cache_clear()


def test_a_plugin_works_by_name_and_is_imported_only_when_chosen(install):
    install("acme", "probe", PLUGIN)
    install("broken", "bad", "raise RuntimeError('no licence')")
    main(["plugins"])
    assert "acme" not in sys.modules
    line = "fit --model.encoder probe --model.encoder.hidden 7 --trainer.max_epochs 1 --out run"
    main(line.split())
    assert "class_path: probe" in Path("run/config.yaml").read_text()
    assert GraphModule.load_from_checkpoint("run/best.ckpt").encoder.out_dim == 7
    with pytest.raises(InputError, match="package broken does not load.*no licence"):
        Encoder.create("bad")


def test_a_duplicate_name_is_an_error(install, capsys):
    install("rival", "gcn", PLUGIN)
    with pytest.raises(SystemExit):
        main(["fit", "--model.encoder", "gcn"])
    assert "registered by lightning-gnn and rival" in capsys.readouterr().err
    assert Encoder.create("gat").heads == 4


def test_a_plugin_keeps_a_name_that_the_core_took_later(install):
    install("earlier", "relational", PLUGIN)
    assert type(Encoder.create("relational")).__name__ == "Probe"
    assert Relational.plugin_name() == "lightning_gnn.encoders.relational.Relational"
