"""Renders ``report.html``, a single page that has no scripts and loads nothing else."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.resources import files
from typing import Any

from lightning_gnn.diagnostics import charts, schema
from lightning_gnn.diagnostics.bottleneck import PARTS
from lightning_gnn.diagnostics.charts import number, text

Data = Mapping[str, Any]
LEADERBOARD_ROWS = 15

_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
"""


def page(
    result: Data,
    model: Data,
    notes: Sequence[str],
    epochs: Sequence[Data],
    diagnostics: Data,
    leaderboard: Sequence[Data] = (),
) -> str:
    """The report of a run.

    Args:
        result: As in ``result.json``.
        model: The model's options.
        notes: What the task is, then what a reader of the scores has to know.
        epochs: The rows of ``metrics.csv``.
        diagnostics: As in ``diagnostics.json``.
        leaderboard: The rows of ``leaderboard.csv``, if ``auto`` chose the model.
    """
    protocol = result["protocol"]
    title = text(f"{model['encoder']['class_path']} on the task {protocol['task']}")
    counts = ", ".join(f"{count:,} {name}" for name, count in result["counts"].items())
    stages, rows = metric_table(result["metrics"])
    paragraphs = "".join(f"<p>{text(note)}</p>" for note in notes[1:] if note)
    scores = _card("Scores", _table(["", *stages], rows) + paragraphs)
    results = [scores, *_learning_curves(epochs, protocol), *_test_figures(diagnostics)]
    facts = {name: value for name, value in protocol.items() if name != "database"}
    parts = [
        _title_and_style(title),
        f"<h1>{title}</h1><p>{text('; '.join(filter(None, [notes[0], counts])))}</p>",
        _section("Results", results),
        _leaderboard(leaderboard),
        _database(protocol.get("database")),
        _section("Diagnostics", _diagnostic_cards(diagnostics, epochs, protocol)),
        f"<h2>Protocol</h2>{_card('Model', _settings_table(model))}<br>"
        f"{_card('Data and evaluation', _settings_table(facts))}</html>\n",
    ]
    return _HEAD + "\n".join(parts)


def comparison_page(
    head: list[str], rows: list[list[str]], note: str, scores: dict[str, list[float]], metric: str
) -> str:
    """The table of a comparison, and a plot of each model's single test scores."""
    plot = _card(f"Test {metric} of each run", charts.strips(scores, metric), "Lines are means.")
    body = _section("Results", [_card("Scores", _table(head, rows, "means"), note), plot])
    return f"{_HEAD}{_title_and_style('Comparison')}<h1>Comparison</h1>{body}</html>\n"


def _title_and_style(title: str) -> str:
    style = files(__package__).joinpath("report.css").read_text()
    return f"<title>{title}</title><style>{style}</style>"


def _leaderboard(rows: Sequence[Data]) -> str:
    if not rows:
        return ""
    baselines = [row for row in rows if row["status"] == "baseline"]
    settings = [row for row in rows if row["status"] != "baseline"]
    shown = [*settings[:LEADERBOARD_ROWS], *baselines]
    table = _table(list(rows[0]), (list(row.values()) for row in shown), "board")
    note = f"Validation scores of {len(settings)} setting(s), all of which are in leaderboard.csv."
    return f"<h2>Leaderboard</h2>{_card('The best settings, and the baselines', table, note)}"


def _database(database: Data | None) -> str:
    if database is None:
        return ""
    note = "; ".join(f"{child}.{by} → {parent}" for child, by, parent in database["keys"])
    return f"<h2>Database</h2>{_card('Tables and keys', schema.drawn(database), note)}"


def _section(title: str, cards: Iterable[str]) -> str:
    """Cards under a heading, or nothing if all are empty."""
    body = "\n".join(cards)
    return f'<h2>{title}</h2><div class="cards">{body}</div>' if body.strip() else ""


def _card(title: str, body: str, note: str = "") -> str:
    """A box around ``body``, which is HTML, or nothing if that is empty."""
    return f"<section><h3>{text(title)}</h3>{body}<p>{text(note)}</p></section>" if body else ""


def _table(head: Sequence[object], rows: Iterable[Sequence[object]], css_class: str = "") -> str:
    """The first cell of each row is its heading."""
    html = f"<tr>{_cells('th', head)}</tr>" if head else ""
    for row in rows:
        html += f"<tr>{_cells('th', row[:1])}{_cells('td', row[1:])}</tr>"
    return f'<table class="{css_class}">{html}</table>'


def _cells(tag: str, values: Iterable[object]) -> str:
    return "".join(f"<{tag}>{text(value)}</{tag}>" for value in values)


def metric_table(metrics: Mapping[str, float]) -> tuple[list[str], list[list[str]]]:
    """A column for each stage and for its baseline, and a row for each metric."""
    cells = {}
    for key, value in metrics.items():
        stage, name = key.replace("/baseline/", " baseline/", 1).split("/", 1)
        if not (stage.endswith(" baseline") and "/" in name):  # a named one, which the notes give
            cells[stage, name] = f"{value:.4f}"
    stages, names = (list(dict.fromkeys(key[i] for key in cells)) for i in (0, 1))
    stages.sort(key=lambda stage: (stage.split()[0] != "val", stage))
    return stages, [[name, *(cells.get((stage, name), "") for stage in stages)] for name in names]


def _settings_table(settings: Data) -> str:
    labels = {"best_epoch": "best_epoch (from 0)"}
    rows = ((labels.get(k, k), _describe(v)) for k, v in settings.items() if v not in (None, {}))
    return _table([], rows, "facts")


def _describe(value: Any) -> str:
    """A setting as plain text, and a component as ``name (option: value, ...)``."""
    if isinstance(value, list):
        return f"[{', '.join(map(_describe, value))}]"
    if not isinstance(value, Mapping):
        return str(value)
    if "class_path" not in value:
        return ", ".join(f"{k}: {_describe(v)}" for k, v in value.items() if v is not None)
    extras = dict(value)
    name = extras.pop("class_path")
    options = _describe(extras.pop("init_args", {}) | extras)
    return f"{name} ({options})" if options else name


def _series(epochs: Sequence[Data], *keys: str) -> dict[str, Sequence[charts.Point]]:
    """Columns of ``metrics.csv`` as curves over the epochs, which count from 1 here."""
    return {
        key: [(int(row["epoch"]) + 1, float(row[key])) for row in epochs if row.get(key)]
        for key in keys
    }


def _learning_curves(epochs: Sequence[Data], protocol: Data) -> Iterator[str]:
    best = protocol["best_epoch"] + 1 if "best_epoch" in protocol else None
    note = f"The dashed line is epoch {best}, which was chosen on validation."
    if "probe" in protocol:  # The linear probe's loss does not compare with that of pretraining.
        title = "Loss of the pretext"
        losses = _series(epochs, "train/loss")
    else:
        title = "Loss"
        losses = _series(epochs, "train/loss", "val/loss")
    yield _card(title, charts.lines(losses, ("epoch", "loss"), mark=best), note)
    key = protocol.get("monitor", "val/loss")
    if key != "val/loss":
        name = key.removeprefix("val/")
        curve = charts.lines(_series(epochs, key), ("epoch", name), mark=best)
        yield _card(f"Validation {name}", curve, note)


def _test_figures(diagnostics: Data) -> Iterator[str]:
    figures = diagnostics.get("test", {})
    if matrix := figures.get("confusion"):
        note = "Rows are true classes and columns predicted ones. Shades are shares of a row."
        yield _card("Confusion matrix, test", _confusion(**matrix), note)
    if points := figures.get("precision_recall"):
        curve = charts.lines({"": points}, ("recall", "precision"), spanning=(0, 1))
        note = "Of the second class." if matrix else "Over all known labels together."
        yield _card("Precision and recall, test", curve, note)
    if points := figures.get("reliability"):
        highest = max(map(max, points))
        series = {"the model": points, "perfect calibration": [(0, 0), (highest, highest)]}
        curve = charts.lines(series, ("predicted probability", "observed frequency"))
        yield _card("Reliability, test", curve, "Each point holds equally many items.")
    if points := figures.get("regression"):
        plot = charts.scatter(points, [0] * len(points), ("true", "predicted"), diagonal=True)
        yield _card("Predicted against true, test", plot)
    if points := figures.get("ranking"):
        curve = charts.lines({"": points}, ("K", "Hits@K"), log=True, spanning=(0, 1))
        yield _card("Ranking curve, test", curve, "The share of links ranked within the first K.")
    if bars := figures.get("by_degree"):
        metric, axis = bars["what"], bars["by"]
        counts = [f"{count:,}" for count in bars["counts"]]
        plot = charts.bars(bars["bins"], {metric: bars["means"]}, (axis, metric), counts)
        yield _card(f"{metric} by {axis}, test", plot, "Above each bar: its items.")
    if pca := figures.get("map"):
        plot = charts.scatter(pca["points"], pca["groups"], ("first component", "second"))
        note = (
            f"Principal components of {len(pca['points']):,} embeddings, with "
            f"{pca['variance']:.0%} of their variance."
        )
        if pca["colour"]:
            plot += charts.legend(pca["names"])
            note += f" Colours show the {pca['colour']}."
        yield _card("Map of the embeddings, test", plot, note)


def _confusion(classes: list[str], counts: list[list[int]]) -> str:
    """Columns are headed by the classes' names if these are short, and else by numbers."""
    short = max(map(len, classes)) <= 3
    head = body = ""
    for position, (name, row) in enumerate(zip(map(text, classes), counts, strict=True), 1):
        head += f'<th title="{name}">{name if short else position}</th>'
        body += f'<tr><th title="{name}">{name if short else f"{position}. {name}"}</th>'
        for count in row:
            share = count / max(1, sum(row))
            body += (
                f'<td class="{"dark" if share > 0.6 else ""}" '
                f'style="background:rgba(47,111,208,{share:.2f})">{count or ""}</td>'
            )
        body += "</tr>"
    return f'<table class="matrix"><tr><th></th>{head}</tr>{body}</table>'


def _diagnostic_cards(diagnostics: Data, epochs: Sequence[Data], protocol: Data) -> Iterator[str]:
    if seconds := diagnostics.get("seconds"):
        note = diagnostics["bottleneck"]
        if in_threads := diagnostics["seconds_beside"].items():
            work = ", ".join(f"{value:.2f} s of {PARTS[part]}" for part, value in in_threads)
            note += f" Beside the steps, threads did {work}."
        yield _card("Where the time went", _time_table(seconds), note)
    if diagnostics.get("batch"):
        yield _batch_card(diagnostics)
    for name, layer in diagnostics.get("degrees", {}).items():
        series = {"in the batch": layer["sampled"], "in the graph": layer["true"]}
        note = (
            f"A mean of {number(layer['mean_sampled'])} of {number(layer['mean_true'])} incoming "
            f"edges; {layer['truncated']:.0%} of the nodes lose some."
        )
        plot = charts.bars(layer["bins"], series, ("degree", "share of nodes"))
        yield _card(f"Degrees, {name.replace('_', ' ')}", plot, note)
    if energy := diagnostics.get("energy"):
        names = [name.replace("_", " ") for name in energy]
        axis = names[-1].split()[0] if " " in names[-1] else ""  # "layer" or "time"
        names = [name.removeprefix(f"{axis} ") for name in names]
        plot = charts.bars(names, {"energy": list(energy.values())}, (axis, "energy"))
        note = "0 means that neighbours have equal embeddings (oversmoothing), 1 orthogonal ones."
        yield _card("Dirichlet energy", plot, note)
    evaluations = _series(epochs, "train/evaluations", "train/attention_evaluations")
    plot = charts.lines(evaluations, ("epoch", "evaluations"), spanning=(0,))
    yield _card("Evaluations in a forward pass", plot)
    if ranges := protocol.get("time_ranges"):
        rows = ([name, *ends] for name, ends in ranges.items())
        yield _card("Time range of each split", _table(["", "first", "last"], rows))
    if machine := diagnostics.get("machine"):
        rows = (
            [name.replace("_", " ").replace("gb", "(GB)"), number(v)] for name, v in machine.items()
        )
        yield _card("Machine", _table([], rows), "Of the first process.")


def _time_table(seconds: Mapping[str, float]) -> str:
    total = sum(seconds.values())
    rows = (
        f'<tr><th title="{PARTS[name]}">{name.replace("_", "-")}</th><td>{value:.2f}&nbsp;s</td>'
        f'<td>{value / total:.0%}</td><td style="width:40%"><div class="bar" '
        f'style="width:{100 * value / total:.1f}%"></div></td></tr>'
        for name, value in seconds.items()
    )
    return f"<table>{''.join(rows)}</table>"


def _batch_card(diagnostics: Data) -> str:
    batch = diagnostics["batch"]
    hops = dict.fromkeys(name.partition("/")[0] for name in batch if "/" in name)
    rows = [["seeds", number(batch["seeds"]), ""]]
    rows += [
        [hop.replace("_", " "), number(batch[f"{hop}/nodes"]), number(batch[f"{hop}/edges"])]
        for hop in hops
    ]
    rows.append(["all", number(batch["nodes"]), number(batch["edges"])])
    note = (
        f"Means of {diagnostics['batches']:,} batch(es). Duplicate ratio: "
        f"{batch['duplicate_ratio']:.0%}. Spot check of ids: {diagnostics['mapping_failures']:,} "
        f"failures in {diagnostics['mapping_checked']:,}."
    )
    return _card("A training batch", _table(["", "nodes", "edges"], rows), note)
