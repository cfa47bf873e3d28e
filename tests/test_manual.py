"""The manual's code and commands run, briefly and on one device, and its links lead somewhere."""

import os
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

from lightning_gnn.checks.suite import CHECKS
from lightning_gnn.cli import main

ROOT = Path(__file__).parent.parent
PAGES = sorted([ROOT / "README.md", *ROOT.glob("docs/*.md")])
BRIEF = {
    r"(--trainer.devices|--trainer.num_nodes|check_val_every_n_epoch) \d+": r"\1 1",
    r"--trainer.max_epochs \d+": "",
    r"--data.dataset.nodes \d+": "--data.dataset.nodes 500",
    r"^(srun |\.venv/bin/)|torchrun .* -m (?=lightning_gnn)": "",
}
REAL = {"Planetoid": "planetoid", "TUDataset": "tu", "HeterophilousGraphDataset": "heterophilous"}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(page):
    """Each with the public tables' folder that a comment names, if any."""
    folder, text = None, "".join(blocks(page, "sh")).replace("\\\n", "")
    for line in map(str.strip, re.split(r"\n|&&", text)):
        folder = named[1] if (named := re.match(r"# In (\w+)/", line)) else folder
        for pattern, replacement in BRIEF.items():
            line = re.sub(pattern, replacement, line)
        if re.match(r"lightning[-_]gnn ", line):
            yield shlex.split(line, comments=True)[1:], folder


def having(find):
    return pytest.mark.parametrize("page", [p for p in PAGES if find(p)], ids=lambda p: p.name)


@having(lambda page: blocks(page, "python"))
def test_the_python_examples_of_a_page_run(page):
    namespace = {"__name__": __name__}
    for block in blocks(page, "python"):
        exec(re.sub(r"max_epochs=\d+", "max_epochs=2", block), namespace)
    assert len(namespace) > 2


def write_tables():
    random = np.random.default_rng(0)
    kinds = random.integers(2, size=80)
    nodes = [f"n{i},{random.normal(k):.3f},{'ab'[i % 2]},c{k}" for i, k in enumerate(kinds)]
    edges = [f"n{a},n{b}" for a, b in random.integers(80, size=(500, 2)) if kinds[a] == kinds[b]]
    for prefix in ("", "new_"):
        Path(f"{prefix}nodes.csv").write_text("\n".join(["id,age,city,category", *nodes]))
        Path(f"{prefix}edges.csv").write_text("\n".join(["source,target", *edges]))
    Path("pairs.csv").write_text("\n".join(["source,target", *edges[:5]]))
    Path("settings.yaml").write_text(blocks(ROOT / "docs/quickstart.md", "yaml")[0])


@having(lambda page: any(commands(page)))
@pytest.mark.filterwarnings("ignore::lightning_gnn.errors.GraphWarning")
def test_the_commands_of_a_page_run(page, data_root, capsys):
    write_tables()
    if page.name == "devices.md":  # its script is for a run that was stopped
        main(["convert", "--data.dataset", "synthetic", "--out", "big"])
        main(["fit", "--trainer.max_epochs", "1", "--out", "runs/big"])
    for number, (words, folder) in enumerate(commands(page)):
        line, resumes = " ".join(words), "--ckpt_path" in words
        if family := re.search(rf"({'|'.join(REAL)})/", line):
            words += ["--data.dataset.root", str(data_root(REAL[family[1]]))]
        elif folder:
            os.chdir(data_root(f"tables/{folder}"))
        if words[0] == "fit":
            words += ["--trainer.max_epochs", "2" if resumes else "1"]
        if page.name == "devices.md" and not resumes:
            words += ["--out", f"runs/{number}"]
        main(words)
        assert capsys.readouterr().out, line


@having(lambda page: True)
def test_links_lead_to_files_and_headings(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text()):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings], link


def test_every_check_is_described():
    rows = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/checks.md").read_text(), re.MULTILINE)
    assert rows == ["set_up", *CHECKS]
