"""The manual's examples run and print what their pages show, and its links and lists are right.

``python tests/test_manual.py PAGE...`` runs the examples of those pages at full length, and
rewrites each ``output`` block that is empty or differs from what its example prints.
"""

import contextlib
import csv
import io
import os
import re
import shlex
import shutil
import statistics
import sys
import tempfile
import warnings
from importlib import import_module
from pathlib import Path

import pytest

from lightning_gnn import GraphWarning
from lightning_gnn.checks.suite import CHECKS
from lightning_gnn.cli import main

ROOT = Path(__file__).resolve().parent.parent
DOCS = ROOT / "docs"
PAGES = sorted([*ROOT.glob("*.md"), *DOCS.rglob("*.md")])
# A block of code, and the block that shows its output if one follows it directly.
EXAMPLE = re.compile(
    r"^```(?P<language>\w+)\n(?P<code>(?:(?!```).*\n)*)```\n"
    r"(?:\n```output\n(?P<output>(?:(?!```).*\n)*)```\n)?",
    re.MULTILINE,
)
# What makes a command short, and runs it on one device.
SHORTENINGS = {
    r"(--trainer.devices|--trainer.num_nodes|check_val_every_n_epoch) \d+": r"\1 1",
    r"--trainer.max_epochs \d+": "",
    r"--data.dataset.nodes \d+": "--data.dataset.nodes 500",
    r"--time_limit \d+": "--time_limit 2",
    r"^srun |torchrun .* -m (?=lightning_gnn)": "",
}
PYG_FOLDERS = {
    "Planetoid": "planetoid",
    "TUDataset": "tu",
    "HeterophilousGraphDataset": "heterophilous",
}
COLUMNS = "100"


def shape(text):
    """The lines of an output, less what depends on the clock, the device or the length of training.

    Words stay, and so do counts, unless they share a line with a score.
    """
    lines = []
    for line in filter(None, map(str.strip, text.splitlines())):
        if line.startswith(("The model does not beat", "Stopping ")):
            continue
        if line.startswith("Epoch "):  # the progress bar
            line = f"Epoch {line.split()[-2]}"
        line = re.sub(r"[━─╸╺]+", "-", " ".join(line.split()))
        line = re.sub(r"(?<=^Bottleneck:).*|(?<=epoch )\d+|(?<=parameters, on )[^;]+", "#", line)
        if re.search(r"\d\.\d", line):
            line = re.sub(r"[-+]?\d[\d.]*(e[-+]\d+)?", "#", line)
            if " " not in line:  # a row of a prediction file, whose class may change
                line = re.sub(r"[^,]+", "#", line)
        lines.append(line)
    return lines


def shows(shown, printed):
    """Whether a page shows this output. A line of three dots stands for any number of lines."""
    lines = [r"(?:.*\n)*" if line == "..." else re.escape(line) + "\n" for line in shape(shown)]
    actual = "".join(f"{line}\n" for line in shape(printed))
    return bool(set(shape(shown)) - {"..."}) and bool(re.fullmatch("".join(lines), actual))


def shell_lines(code):
    lines = re.split(r"\n|&&", code.replace("\\\n", ""))
    return [line.strip().removeprefix(".venv/bin/") for line in lines]


def runs_something(example):
    if example["language"] == "sh":
        return any(re.search(r"lightning[-_]gnn [a-z]", s) for s in shell_lines(example["code"]))
    return example["language"] == "python"


class Reader:
    """Follows a page from top to bottom, in a folder that holds the manual's example files."""

    def __init__(self, shorten, data_root=None):
        self.shorten = shorten
        self.data_root = data_root
        self.namespace = {"__name__": __name__}
        shutil.copytree(DOCS / "data", ".", dirs_exist_ok=True)

    def follow(self, example):
        """Run a block, or save it if its first line names a file. Returns what it printed."""
        language, code = example["language"], example["code"]
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            if file := re.match(r"# (\w+\.(yaml|py))\n", code):
                Path(file[1]).write_text(code)
            elif language == "python":
                if self.shorten:
                    code = re.sub(r"(max_epochs|time_limit)=\d+", r"\1=2", code)
                exec(code, self.namespace)
            elif language == "sh":
                for line in shell_lines(code):
                    self.run_line(line)
        return printed.getvalue()

    def run_line(self, line):
        for pattern, replacement in SHORTENINGS.items() if self.shorten else ():
            line = re.sub(pattern, replacement, line)
        if folder := re.match(r"# In (\w+)/", line):
            os.chdir(self.data_root(f"tables/{folder[1]}"))
        elif head := re.fullmatch(r"head -(\d+) (\S+)", line):
            print(*Path(head[2]).read_text().splitlines()[: int(head[1])], sep="\n")
        elif re.match(r"lightning[-_]gnn ", line):
            words = shlex.split(line, comments=True)[1:]
            if family := re.search(rf"({'|'.join(PYG_FOLDERS)})/", line):
                words += ["--data.dataset.root", str(self.data_root(PYG_FOLDERS[family[1]]))]
            if words[0] in ("fit", "compare") and self.shorten:
                words += ["--trainer.max_epochs", "2" if "--ckpt_path" in words else "1"]
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", GraphWarning)
                main(words)


def check_examples(text, data_root=None):
    reader = Reader(shorten=True, data_root=data_root)
    for example in EXAMPLE.finditer(text):
        printed = reader.follow(example)
        if example["output"] is not None:
            assert shows(example["output"], printed), f"{example['code']}\nprints\n\n{printed}"


def over(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


def examples(page):
    return list(filter(runs_something, EXAMPLE.finditer(page.read_text(encoding="utf-8"))))


@over(list(filter(examples, PAGES)))
@pytest.mark.slow
def test_the_examples_of_a_page_print_what_it_shows(page, data_root, monkeypatch):
    monkeypatch.setenv("COLUMNS", COLUMNS)
    check_examples(page.read_text(encoding="utf-8"), data_root)


@over([DOCS / "tutorial.md", *sorted(DOCS.glob("guides/*.md"))])
def test_a_guide_opens_with_an_example_and_its_output(page):
    assert examples(page)[0]["output"]


@pytest.mark.parametrize(
    ("shown", "is_right"),
    [
        ("3 nodes\nloss 0.25\n", True),
        ("3 nodes\nloss 1.5\n", True),
        ("...\nloss 0.25\n", True),
        ("4 nodes\nloss 0.25\n", False),
        ("3 nodes\naccuracy 0.25\n", False),
        ("3 nodes\nloss 0.25 0.25\n", False),
        ("3 nodes\n", False),
        ("loss 0.25\n3 nodes\n", False),
        ("3 nodes\nloss 0.25\ndone\n", False),
        ("...\n", False),
    ],
)
def test_a_wrong_output_is_noticed(shown, is_right):
    page = f"```python\nprint(3, 'nodes')\nprint('loss', 1 / 4)\n```\n\n```output\n{shown}```\n"
    with contextlib.nullcontext() if is_right else pytest.raises(AssertionError, match="prints"):
        check_examples(page)


def test_a_wrong_assertion_or_flag_is_noticed():
    with pytest.raises(AssertionError, match="on the page"):
        check_examples("```python\nx = 1\n```\n\n```python\nassert x == 2, 'on the page'\n```\n")
    with pytest.raises(SystemExit, match="2"):
        check_examples("```sh\nlightning-gnn fit --model.encoder.depth 3\n```\n")


def prose(page):
    return EXAMPLE.sub("", page.read_text(encoding="utf-8"))


@over(PAGES)
def test_links_lead_to_files_and_headings(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(target).lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings], link


def test_every_check_is_described():
    rows = re.findall(r"^\| `(\w+)` \|", prose(DOCS / "guides/checks.md"), re.MULTILINE)
    assert rows == ["set_up", *CHECKS]


def public_objects():
    """By full name, all that any ``__all__`` of the package lists."""
    objects = {}
    for file in ROOT.glob("lightning_gnn/**/*.py"):
        if re.search(r"^__all__\b", file.read_text(encoding="utf-8"), re.MULTILINE):
            parts = file.relative_to(ROOT).with_suffix("").parts
            module = import_module(".".join(parts).removesuffix(".__init__"))
            objects |= {f"{module.__name__}.{n}": getattr(module, n) for n in module.__all__}
    return objects


def test_the_reference_has_every_public_name_once():
    public = public_objects()
    assert "lightning_gnn.tasks.link.Queries" in public
    text = "".join(map(prose, DOCS.glob("reference/*.md")))
    listed = [public[name] for name in re.findall(r"^::: (\S+)", text, re.MULTILINE)]
    assert [name for name, value in public.items() if listed.count(value) != 1] == []


def test_the_accuracy_table_gives_the_means_of_the_recorded_seeds():
    with (DOCS / "seeds.csv").open(encoding="utf-8") as file:
        recorded = {(row["data"], row["model"]): row["scores"] for row in csv.DictReader(file)}
    compared = set()
    for line in prose(DOCS / "results.md").replace("`", "").splitlines():
        cells = [cell.strip() for cell in line.split("|")[1:-1]]
        if tuple(cells[:2]) in recorded:
            scores = [float(score) for score in recorded[cells[0], cells[1]].split()]
            mean, deviation = cells[3].split(" ± ")
            # The single scores are rounded too, so the last digit may differ by one.
            last_digit = 1.001 * 10 ** -len(mean.partition(".")[2])
            assert float(mean) == pytest.approx(statistics.mean(scores), abs=last_digit), line
            assert float(deviation) == pytest.approx(statistics.pstdev(scores), abs=last_digit)
            assert int(cells[4]) == len(scores), line
            compared.add((cells[0], cells[1]))
            if cells[6].startswith("Uniform "):
                control = cells[0], f"{cells[1]}, uniform"
                mean = statistics.mean(map(float, recorded[control].split()))
                assert float(cells[6].split()[1]) == pytest.approx(mean, abs=last_digit), line
                compared.add(control)
    assert compared == set(recorded)


def test_the_table_without_tuning_gives_the_means_of_the_recorded_runs():
    with (DOCS / "defaults.csv").open(encoding="utf-8") as file:
        runs = list(csv.DictReader(file))
    table = prose(DOCS / "results.md").split("## Without tuning")[1].split("\n## ")[0]
    rows = [line.strip("|").split("|") for line in table.splitlines() if "±" in line]
    assert {row[0].strip() for row in rows} == {run["data"] for run in runs}
    for row in rows:
        data, metric, defaults, _, auto, limit, mlp, gcn, _ = map(str.strip, row)
        cells = {"defaults": defaults, f"auto, {limit}": auto, "mlp": mlp, "gcn": gcn}
        for model, cell in cells.items():
            scores = [float(r["test"]) for r in runs if (r["data"], r["model"]) == (data, model)]
            assert len(scores) == (3 if cell else 0)
            if cell:
                mean = float(cell.split()[0]) / (1 if metric == "RMSE" else 100)
                assert mean == pytest.approx(statistics.mean(scores), abs=6e-4)


def rewrite_outputs(page):
    text = page.read_text(encoding="utf-8")
    reader = Reader(shorten=False)

    def rewritten(example):
        if example.start() > text.rfind("```output"):
            return example[0]
        printed = reader.follow(example)
        if example["output"] is None or shows(example["output"], printed):
            return example[0]
        lines = "\n".join(line.rstrip() for line in printed.splitlines()).strip("\n")
        return f"{text[example.start() : example.start('output')]}{lines}\n```\n"

    page.write_text(EXAMPLE.sub(rewritten, text), encoding="utf-8")


if __name__ == "__main__":
    os.environ["COLUMNS"] = COLUMNS
    for path in [Path(argument).resolve() for argument in sys.argv[1:]]:
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            rewrite_outputs(path)
