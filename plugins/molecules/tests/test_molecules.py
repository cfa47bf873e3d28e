import csv
import json
import os
import re
import runpy
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from rdkit import Chem
from rdkit.Chem.Scaffolds.MurckoScaffold import MurckoScaffoldSmiles

from lightning_gnn import GraphDataModule, InputError, testing
from lightning_gnn.cli import main
from lightning_gnn_molecules import MoleculeGIN, OGBDataset, SmilesDataset

RINGS = [
    f"{ring[:-1]}{'C' * size}1" for ring in ("C1C1", "N1C1", "P1C1", "S1C1") for size in range(1, 6)
]
MOLECULES = [chain + ring for ring in RINGS for chain in ("C", "OCC", "NC")]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(rows, header="smiles,size", name="molecules.csv"):
    Path(name).write_text("\n".join([header, *rows]) + "\n")
    return name


def ogb_folder():
    path = Path(os.environ.get("LIGHTNING_GNN_DATA", "/nonexistent"), "ogb/ogbg_molesol")
    if not path.is_dir():
        pytest.skip("LIGHTNING_GNN_DATA does not name a folder that holds ogb/ogbg_molesol/")
    return path


class TestEncoder(testing.EncoderContract):
    component = MoleculeGIN(hidden=8)


class TestSmiles(testing.DatasetContract):
    @pytest.fixture(autouse=True)
    def file(self, folder):
        self.component = SmilesDataset(write([f"{text},0.5" for text in MOLECULES]))


class TestOGB(testing.DatasetContract):
    @pytest.fixture(autouse=True)
    def file(self):
        self.component = OGBDataset(ogb_folder())


def named(columns, row):
    values = [(column.name, value) for column in columns for value in column.values]
    return dict(values[i] for i in row.nonzero()[:, 0])


def test_the_atoms_and_bonds_of_acetate():
    graph = SmilesDataset(write(["CC(=O)[O-],1.5"])).load()
    batch = graph.as_batch()
    atoms = [named(graph.schema.columns, row) for row in batch.x]
    found = [(atom["element"], atom["charge"], atom["hydrogens"]) for atom in atoms]
    assert found == [("6", "0", "3"), ("6", "0", "0"), ("8", "0", "0"), ("8", "-1", "0")]
    bonds = {
        tuple(ends): named(graph.schema.edge_columns, row)["bond"]
        for ends, row in zip(batch.edge_index.t().tolist(), batch.edge_attr, strict=True)
    }
    assert len(bonds) == 6 and {ends for ends, kind in bonds.items() if kind == "DOUBLE"} == {
        (1, 2),
        (2, 1),
    }


def test_no_scaffold_is_in_two_stages():
    split = GraphDataModule(
        SmilesDataset(write([f"{text},{len(text)}.5" for text in MOLECULES])), "graph"
    ).split
    found = [
        {MurckoScaffoldSmiles(MOLECULES[i]) for i in stage.items} for stage in split.stages.values()
    ]
    assert split.counts == {"train": 48, "val": 6, "test": 6}
    assert sum(map(len, found)) == len(set.union(*found)) == 20


def test_a_split_column_and_the_label_of_training_are_kept():
    rows = ["C,train,0.5,1", "N,valid,0.5,2", "O,test,0.5,3"]
    trained = SmilesDataset(write(rows, "smiles,split,a,b"), label="b").load()
    assert trained.graph_attrs["val_mask"].tolist() == [False, True, False]
    again = SmilesDataset("molecules.csv").load_for(trained.schema, labelled=True)
    assert again.graph_attrs["y"].tolist() == [1, 2, 3]


def test_rows_that_do_not_parse_are_reported_and_keep_their_place(capsys):
    rows = [f"{text},{len(text)}.5" for text in MOLECULES]
    rows[3:3] = ["C1CC,2.0", ""]
    flags = f"--data.dataset smiles --data.dataset.path {write(rows)}"
    flags += " --model.task graph --model.task.readout sum"
    more = (
        "--model.encoder molecule_gin --model.encoder.dropout 0 --trainer.max_epochs 60 --out run"
    )
    more += " --data.sampler graphs --data.sampler.batch_size 8"
    main(f"fit {flags} {more} --trainer.accelerator cpu".split())
    assert (
        "2 of 62 rows of molecules.csv have no valid SMILES: row 4 ('C1CC'), row 5"
        in capsys.readouterr().err
    )
    result = json.loads(Path("run/result.json").read_text())
    assert sum(result["counts"].values()) == 60 and result["metrics"]["test/rmse"] < 0.8

    new = write(["a,CC1CC1", "=b,X", "c,NCS1CCCCCC1"], "name,smiles", "new.csv")
    flags = f"--data.dataset.path {new} --data.dataset.id name"
    main(f"predict --ckpt_path run/best.ckpt {flags}".split())
    with open("predictions.csv") as file:
        found = list(csv.reader(file))
    assert [row[0] for row in found] == ["id", "a", "'=b", "c"] and found[2][1] == ""
    assert float(found[1][1]) < float(found[3][1]) - 2


@pytest.mark.parametrize(
    ("header", "rows", "y", "classes"),
    [
        ("smiles,a,b,name", ["C,0,,x", "N,1,1,y"], [[0, -1], [1, 1]], ("a", "b")),
        ("SMILES,active", ["C,1", "N,"], [1, -1], ()),
        (
            "ID,smiles,kind",
            [f"{i},C,{k}" for i, k in enumerate(["a", "b", "NA"] * 4)],
            [0, 1, -1] * 4,
            ("a", "b"),
        ),
        ("smiles,a,b", ["C,True,-1", "N,false,0"], [[1, -1], [0, 0]], ("a", "b")),
        ("smiles,value", ["C,-1", "N,2.5"], [-1, 2.5], ()),
    ],
)
def test_obvious_labels(header, rows, y, classes):
    graph = SmilesDataset(write(rows, header)).load()
    assert (graph.graph_attrs["y"].tolist(), graph.names.classes) == (y, classes)


@pytest.mark.parametrize(
    ("header", "rows", "options", "message"),
    [
        ("smiles,a,b", ["C,0.5,2"], {}, "could be the label"),
        ("structure,a", ["C,1"], {}, "no column 'smiles'"),
        ("smiles,a", ["C,1", "N,2", "O,>5"], {"label": "a"}, "row 3: a is '>5'"),
        ("smiles,a", ["C,1,2"], {}, "row 1: 3 cells"),
        ("smiles,a", ["water,1", "CC O,0"], {}, "No row"),
    ],
)
def test_bad_files(header, rows, options, message):
    with pytest.raises(InputError, match=message):
        SmilesDataset(write(rows, header), **options).load()
    with pytest.raises(InputError, match="cannot be read"):
        OGBDataset("absent").load()


def test_ogb_has_the_graphs_and_the_split_that_its_smiles_give():
    ogb = OGBDataset(ogb_folder()).load()
    ours = SmilesDataset(ogb_folder() / "mapping/mol.csv.gz", rules=1).load()  # as spelled
    assert (ogb.num_graphs, ogb.num_nodes, ogb.num_edges) == (1128, 14_991, 30_856)
    assert torch.equal(ogb.graph_ptr, ours.graph_ptr)
    assert torch.allclose(ogb.graph_attrs["y"][:, 0], ours.graph_attrs["y"])
    # RDKit's versions differ in a few atoms and bonds.
    assert (ogb.as_batch().x == ours.as_batch().x).all(1).float().mean() > 0.99
    assert (ogb.as_batch().edge_attr.sum(0) - ours.as_batch().edge_attr.sum(0)).abs().max() < 300
    assert int(ogb.graph_attrs["test_mask"].sum()) == 113
    assert (ogb.graph_attrs["test_mask"] == ours.graph_attrs["test_mask"]).float().mean() > 0.98


@pytest.mark.parametrize("name", ["esol", "tox21"])
def test_recipe(name, monkeypatch, capsys):
    rows = [f"{text},{i % 2},{i % 3 % 2}" for i, text in enumerate(MOLECULES)]
    path = ogb_folder() if name == "esol" else write(rows, "smiles,a,b")
    monkeypatch.setattr("sys.argv", [name, str(path), "--seeds", "1", "--epochs", "1"])
    runpy.run_path(str(Path(__file__).parent.parent / "recipes" / f"{name}.py"))
    assert re.search(r"GIN, seed 0: val \d\.\d+, test \d\.\d+", capsys.readouterr().out)


@pytest.mark.parametrize(
    "smiles",
    ["C[C@H](N)O", "C/C=C\\[C@@H](F)c1ccncc1", "N[C@@H]1CC[C@H](O)CC1", "[Na+].CC(=O)[O-]"],
)
def test_no_spelling_of_a_molecule_changes_its_graph(smiles):
    spellings = Chem.MolToRandomSmilesVect(Chem.MolFromSmiles(smiles), 10, randomSeed=1)
    graphs = [
        SmilesDataset(write([f"{spelling},1.5"]), split="task").load().fingerprint
        for spelling in (smiles, *spellings)
    ]
    assert len(set(spellings)) > 1 and len(set(graphs)) == 1


def test_a_model_of_the_first_release_gets_the_atoms_as_they_are_spelled():
    dataset = SmilesDataset(write(["C[C@H](N)O,1.5", "C[C@@H](O)N,2.5"]), split="task")
    schema = dataset.load().schema
    earlier = replace(schema, reading=tuple(pair for pair in schema.reading if pair[0] == "label"))
    for known, alike in ((schema, True), (earlier, False)):
        x = dataset.load_for(known, labelled=False).as_batch().x
        assert torch.equal(x[1], x[5]) == alike
