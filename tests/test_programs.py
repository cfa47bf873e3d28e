"""Every recipe and benchmark runs briefly, and no check warns of a recipe."""

import json
import re
import runpy
import sys
from pathlib import Path

import pytest
from helpers import NEEDS_PYG

import lightning_gnn
from lightning_gnn.training.runs import fitting

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parent.parent
LIBRARIES = {"harness", "grand_settings"}
EXTRA = {
    "grand_tables": [f"--variant {variant}" for variant in ("l", "nl", "nl-rw")]
    + ["--dataset CiteSeer --variant nl-rw", "--dataset PubMed --split public", "--dataset Photo"],
    "cora_pretraining": [f"--method {name}" for name in ("dgi", "edges")],
    "grand_depth": ["--depths 2 4"],
    "cora_search": ["--trials 2"],
    "grand_solvers": ["--steps 4 2"],
    "grand_rewiring": ["--shares 0.25"],
    "grand_few_labels": ["--labels 5"],
}
FOLDERS = {
    "movielens_lightgcn": "movielens/raw/ml-latest-small",
    "umls_nbfnet": "kg/umls",
    "umls_rgcn": "kg/umls",
    "collegemsg_tgat": "temporal/collegemsg",
}
PORTS = {"pyg_nodes": "planetoid", "pyg_graphs": "tu", "pyg_links": FOLDERS["movielens_lightgcn"]}
RECIPES = [
    (path.stem, flags)
    for path in sorted(ROOT.glob("recipes/*.py"))
    for flags in EXTRA.get(path.stem, [""])
    if path.stem
    not in {
        *LIBRARIES,
        *FOLDERS,
        "photo_samplers",
        "aifb_rgcn",
        "grand_family",
        "f1_relational",
        *PORTS,
    }
]


@pytest.fixture
def program(monkeypatch, capsys):
    run = fitting.run

    def checked_run(model, data, *arguments, **options):
        findings = lightning_gnn.check(model, data, batches=2, verbose=False)
        assert not {
            name: findings[name] for name in findings.having("warn") + findings.having("fail")
        }
        return run(model, data, *arguments, **options)

    def start(path, *arguments):
        monkeypatch.setattr(lightning_gnn, "run", checked_run, raising=False)
        monkeypatch.setattr(fitting, "run", checked_run)
        monkeypatch.syspath_prepend((ROOT / path).parent)
        monkeypatch.setattr(sys, "argv", [path, *map(str, arguments)])
        for name in LIBRARIES:
            sys.modules.pop(name, None)
        runpy.run_path(str(ROOT / path), run_name="__main__")
        return capsys.readouterr().out

    return start


@pytest.mark.parametrize(("name", "flags"), RECIPES)
def test_recipe(program, data_root, name, flags):
    root = data_root("amazon" if "Photo" in flags else "tu" if name == "tu_gin" else "planetoid")
    brief = ["--root", root, "--seeds", 1, "--epochs", 2, "--out", "out"]
    printed = program(f"recipes/{name}.py", *brief, *flags.split())
    assert re.search(r"\d\.\d.*published", printed, re.DOTALL | re.IGNORECASE)
    assert any(Path("out").glob("**/seed-0/result.json")) or Path(f"out/{name}.png").exists()


@pytest.mark.parametrize("name", FOLDERS)
def test_a_recipe_that_reads_tables(program, data_root, name):
    brief = ["--root", data_root(FOLDERS[name]), "--seeds", 1, "--epochs", 1]
    assert re.search(r"\(baseline\) +0\.\d+ +[-+]0\.\d", program(f"recipes/{name}.py", *brief))


@pytest.mark.parametrize("name", PORTS)
def test_a_recipe_that_ports_a_program_of_pyg(program, data_root, name):
    brief = ["--root", data_root(PORTS[name]), "--seeds", 1, "--epochs", 1]
    assert re.search(r"Test \w+: 0\.\d+", program(f"recipes/{name}.py", *brief))


@pytest.mark.parametrize("name", [pytest.param("nodes", marks=NEEDS_PYG), "graphs"])
def test_a_port_beside_its_plain_loop(program, data_root, name):
    root = data_root(PORTS[f"pyg_{name}"]).parent
    printed = program(
        "benchmarks/ports.py", *f"--root {root} --only {name} --seeds 1 --epochs 1".split()
    )
    assert re.findall(rf"{name} +(\w+) +0\.\d", printed) == ["PyG", "ours"]


@pytest.mark.parametrize("name", ["Wisconsin-gread", "Cornell-gread"])
@pytest.mark.filterwarnings("ignore:.*occur in validation or test")
def test_the_recipe_of_grand_s_family(monkeypatch, capsys, data_root, name):
    brief = f"--root {data_root('webkb').parent} --only {name} --seeds 2 --epochs 2 --out out"
    monkeypatch.syspath_prepend(ROOT / "recipes")
    monkeypatch.setattr(sys, "argv", ["grand_family.py", *brief.split()])
    sys.modules.pop("harness", None)
    runpy.run_path(str(ROOT / "recipes/grand_family.py"), run_name="__main__")
    assert "Published" in capsys.readouterr().out
    assert len(list(Path("out").glob("**/seed-1/result.json"))) == 2


def test_the_recipe_for_aifb(program, data_root):
    pytest.importorskip("rdflib", reason="PyG reads AIFB with rdflib")
    brief = ["--root", data_root("entities"), "--seeds", 1, "--epochs", 2]
    assert "R-GCN on AIFB" in program("recipes/aifb_rgcn.py", *brief)


def test_the_recipe_that_compares_samplers(program, data_root):
    brief = f"--root {data_root('amazon')} --seeds 1 --epochs 1 --out out --samplers cluster"
    printed = program("recipes/photo_samplers.py", *brief.split())
    assert re.match(r"cluster +val [\d.]+ +test .* MB", printed)
    assert Path("out/cluster/cluster/seed-0/result.json").exists()


DATA = {"rgcn": "entities", "cora": "planetoid"}


@pytest.mark.parametrize(
    "name",
    [
        *("gat", "rgcn", "grand-l-cora", "overhead"),
        *(
            pytest.param(n, marks=NEEDS_PYG)
            for n in ("sampling", "sage", "wrapped", "gcn", "grand-nl-cora", "cora-fit")
        ),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_the_sides_of_a_workload_agree(program, data_root, name):
    family = next((family for word, family in DATA.items() if word in name), None)
    brief = ["--root", data_root(family).parent] if family else []
    brief += f"--only {name} --scale 0.01 --rounds 1 --no-memory --no-compile".split()
    assert re.search(rf"\n  {name} .* ms .*x  \w", program("benchmarks/suite.py", *brief))


def test_the_table_of_kernels_and_that_of_solvers(program, data_root):
    brief = ["--scale", 0.01, "--rounds", 1]
    assert "GFLOP/s" in program("benchmarks/suite.py", "--only", "kernels", *brief)
    printed = program(
        "benchmarks/grand_solvers.py", "--root", data_root("planetoid").parent, *brief
    )
    assert max(map(float, re.findall(r"error (\S+),", printed))) < 0.1


@pytest.mark.parametrize(
    "name",
    [
        "tables",
        "negatives",
        "graphs",
        *(pytest.param(n, marks=NEEDS_PYG) for n in ("samplers", "temporal")),
    ],
)
def test_benchmark(program, name):
    assert "ours" in program(f"benchmarks/{name}.py", "--nodes", 2000, "--rounds", 1)


def test_the_programs_behind_the_portfolio_and_the_table_of_defaults(program):
    program(
        "benchmarks/make_portfolio.py", "--only", "digits", "--seconds", 0.01, "--file", "p.json"
    )
    made = json.loads(Path("p.json").read_text())
    stored = json.loads(Path(lightning_gnn.__path__[0], "experiments/portfolio.json").read_text())
    assert (made["settings"], made["candidates"]) == (stored["settings"], stored["candidates"])
    assert (
        made["datasets"]["digits"]["trials"].keys() == stored["datasets"]["digits"]["trials"].keys()
    )
    brief = ["--only", "digits", "--models", "auto", "--runs", "1", "--time_limit", "2"]
    assert re.search(
        r"digits +accuracy +auto, 2 s +0\.\d+", program("benchmarks/defaults.py", *brief)
    )


def test_the_recipe_on_formula_one(program, data_root):
    brief = f"--root {data_root('relational/f1')} --tasks top3 --seeds 1 --epochs 1".split()
    assert re.search(r"top3, frozen: 0\.[6-9]", program("recipes/f1_relational.py", *brief))


def test_the_benchmark_of_a_database(program):
    assert re.search(r"ours 0\.[5-9]", program("benchmarks/database.py", "--rows", 20_000))


def test_the_benchmark_of_a_model_in_use(capsys):
    """Its labels are random, which the checks would point out."""
    flags = ["--edges", "4000", "--repeats", "10", "--seconds", "0"]
    runpy.run_path(str(ROOT / "benchmarks/serving.py"))["main"](flags)
    printed = capsys.readouterr().out
    assert printed.count("a new node") == 2 and "the top 10 of 400" in printed


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_benchmark_of_converting_out_of_core(program):
    assert "The same store: True" in program(
        "benchmarks/out_of_core.py", "--edges", 1_000_000, "--compare"
    )


def test_the_benchmark_of_embeddings(program):
    assert "when every row" in program("benchmarks/embeddings.py", "--nodes", 100_000, "--steps", 3)
