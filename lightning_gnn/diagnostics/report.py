"""``report.html``: one page without scripts or links to anything else."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.resources import files
from typing import Any

from lightning_gnn.diagnostics import charts
from lightning_gnn.diagnostics.bottleneck import PARTS
from lightning_gnn.diagnostics.charts import number, text

Data = Mapping[str, Any]

_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
"""


def page(
    result: Data, model: Data, notes: Sequence[str], epochs: Sequence[Data], found: Data
) -> str:
    """The report of a run.

    Args:
        result: As in ``result.json``.
        model: The model's options.
        notes: What the task is, then what a reader of the scores has to know.
        epochs: The rows of ``metrics.csv``.
        found: As in ``diagnostics.json``.
    """
    title = text(f"{model['encoder']['class_path']} on the task {result['protocol']['task']}")
    counts = ", ".join(f"{count:,} {name}" for name, count in result["counts"].items())
    scores = _card("Scores", _metrics(result["metrics"]), " ".join(notes[1:]))
    facts = (
        _card(name, _facts(own))
        for name, own in (("Model", model), ("Data and evaluation", result["protocol"]))
    )
    parts = [
        f"<title>{title}</title><style>{files(__package__).joinpath('report.css').read_text()}</style>",
        f"<h1>{title}</h1><p>{text('; '.join(filter(None, [notes[0], counts])))}</p>",
        _group("Results", [scores, *_curves(epochs, result["protocol"]), *_outcomes(found)]),
        _group("Diagnostics", _diagnostics(found, epochs, result["protocol"])),
        f"<h2>Protocol</h2>{'<br>'.join(facts)}</html>\n",
    ]
    return _HEAD + "\n".join(parts)


def _group(title: str, cards: Iterable[str]) -> str:
    body = "\n".join(cards)
    return body.strip() and f'<h2>{title}</h2><div class="cards">{body}</div>'


def _card(title: str, body: str, note: str = "") -> str:
    return body and f"<section><h3>{text(title)}</h3>{body}<p>{text(note)}</p></section>"


def _table(head: Sequence[object], rows: Iterable[Sequence[object]], kind: str = "") -> str:
    top = "".join(f"<th>{text(cell)}</th>" for cell in head)
    body = "".join(
        f"<tr><th>{text(name)}</th>{''.join(f'<td>{text(cell)}</td>' for cell in cells)}</tr>"
        for name, *cells in rows
    )
    return f'<table class="{kind}">{top and f"<tr>{top}</tr>"}{body}</table>'


def metric_table(metrics: Mapping[str, float]) -> tuple[list[str], list[list[str]]]:
    """A column for each stage and for its baseline, and a row for each metric."""
    cells = {}
    for key, value in metrics.items():
        stage, name = key.replace("/baseline/", " baseline/", 1).split("/", 1)
        cells[stage, name] = f"{value:.4f}"
    stages, names = (list(dict.fromkeys(key[i] for key in cells)) for i in (0, 1))
    return stages, [[name, *(cells.get((stage, name), "") for stage in stages)] for name in names]


def _metrics(metrics: Mapping[str, float]) -> str:
    stages, rows = metric_table(metrics)
    return _table(["", *stages], rows)


def _facts(facts: Data) -> str:
    names = {"best_epoch": "best_epoch (from 0)"}
    rows = ((names.get(k, k), _words(v)) for k, v in facts.items() if v not in (None, {}))
    return _table([], rows, "facts")


def _words(value: Any) -> str:
    if isinstance(value, Mapping) and "class_path" in value:
        options = {k: v for k, v in value.items() if k not in ("class_path", "init_args")}
        options = _words(value.get("init_args", {}) | options)  # type: ignore[assignment]
        return f"{value['class_path']} ({options})" if options else value["class_path"]
    if isinstance(value, Mapping):
        return ", ".join(f"{k}: {_words(v)}" for k, v in value.items() if v is not None)
    return f"[{', '.join(map(_words, value))}]" if isinstance(value, list) else str(value)


def _series(epochs: Sequence[Data], *keys: str) -> dict[str, Sequence[charts.Point]]:
    return {
        key: [(int(row["epoch"]) + 1, float(row[key])) for row in epochs if row.get(key)]
        for key in keys
    }


def _curves(epochs: Sequence[Data], protocol: Data) -> Iterator[str]:
    best = protocol["best_epoch"] + 1 if "best_epoch" in protocol else None
    note = f"The dashed line is epoch {best}, which was chosen on validation."
    probed = "probe" in protocol  # whose loss is of another kind than that of training
    losses = _series(epochs, "train/loss", *["val/loss"] * (not probed))
    yield _card(
        "Loss of the pretext" if probed else "Loss",
        charts.lines(losses, ("epoch", "loss"), mark=best),
        note,
    )
    if (key := protocol.get("monitor", "val/loss")) != "val/loss":
        name = key.removeprefix("val/")
        curve = charts.lines(_series(epochs, key), ("epoch", name), mark=best)
        yield _card(f"Validation {name}", curve, note)


def _outcomes(found: Data) -> Iterator[str]:
    own = found.get("test", {})
    if matrix := own.get("confusion"):
        note = "Rows are true classes and columns predicted ones. Shades are shares of a row."
        yield _card("Confusion matrix, test", _confusion(**matrix), note)
    if points := own.get("precision_recall"):
        curve = charts.lines({"": points}, ("recall", "precision"), spanning=(0, 1))
        yield _card("Precision and recall, test", curve, "Over all known labels together.")
    if points := own.get("regression"):
        plot = charts.scatter(points, [0] * len(points), ("true", "predicted"), diagonal=True)
        yield _card("Predicted against true, test", plot)
    if points := own.get("ranking"):
        curve = charts.lines({"": points}, ("K", "Hits@K"), log=True, spanning=(0, 1))
        yield _card("Ranking curve, test", curve, "The share of links ranked within the first K.")
    if by := own.get("by_degree"):
        counts = [f"{count:,}" for count in by["counts"]]
        plot = charts.bars(by["bins"], {by["what"]: by["means"]}, (by["by"], by["what"]), counts)
        yield _card(f"{by['what']} by {by['by']}, test", plot, "Above each bar: its items.")
    if spots := own.get("map"):
        plot = charts.scatter(spots["points"], spots["groups"], ("first component", "second"))
        plot += charts.legend(spots["names"]) if spots["colour"] else ""
        note = (
            f"Principal components of {len(spots['points']):,} vectors, with "
            f"{spots['variance']:.0%} of their variance."
        )
        colour = f" Colours show the {spots['colour']}." * bool(spots["colour"])
        yield _card("Map of the embeddings, test", plot, note + colour)


def _confusion(classes: list[str], counts: list[list[int]]) -> str:
    short = max(map(len, classes)) <= 3
    tops = [text(name) if short else str(i + 1) for i, name in enumerate(classes)]
    head = "".join(f'<th title="{text(n)}">{t}</th>' for n, t in zip(classes, tops, strict=True))
    rows = [f"<tr><th></th>{head}</tr>"]
    for name, top, row in zip(classes, tops, counts, strict=True):
        shares = [count / max(1, sum(row)) for count in row]
        cells = "".join(
            f'<td class="{"dark" * (share > 0.6)}" style="background:rgba(47,111,208,{share:.2f})">'
            f"{count or ''}</td>"
            for count, share in zip(row, shares, strict=True)
        )
        label = top if short else f"{top}. {text(name)}"
        rows.append(f'<tr><th title="{text(name)}">{label}</th>{cells}</tr>')
    return f'<table class="matrix">{"".join(rows)}</table>'


def _diagnostics(found: Data, epochs: Sequence[Data], protocol: Data) -> Iterator[str]:
    if seconds := found.get("seconds"):
        beside = ", ".join(f"{s:.2f} s of {PARTS[k]}" for k, s in found["seconds_beside"].items())
        note = found["bottleneck"] + f" Beside the steps, threads did {beside}." * bool(beside)
        yield _card("Where the time went", _times(seconds), note)
    if batch := found.get("batch"):
        yield _batches(batch, found)
    for name, layer in found.get("degrees", {}).items():
        series = {"in the batch": layer["sampled"], "in the graph": layer["true"]}
        note = (
            f"A mean of {number(layer['mean_sampled'])} of {number(layer['mean_true'])} incoming "
            f"edges; {layer['truncated']:.0%} of the nodes lose some."
        )
        plot = charts.bars(layer["bins"], series, ("degree", "share of nodes"))
        yield _card(f"Degrees, {name.replace('_', ' ')}", plot, note)
    if energy := found.get("energy"):
        names = [name.replace("_", " ") for name in energy]
        axis = names[-1].split()[0] if " " in names[-1] else ""
        names = [name.removeprefix(f"{axis} ") for name in names]
        plot = charts.bars(names, {"energy": list(energy.values())}, (axis, "energy"))
        note = "0 means that neighbours have equal vectors (oversmoothing), and 1 orthogonal ones."
        yield _card("Dirichlet energy", plot, note)
    counted = _series(epochs, "train/evaluations", "train/attention_evaluations")
    plot = charts.lines(counted, ("epoch", "evaluations"), spanning=(0,))
    yield _card("Evaluations in a forward pass", plot)
    if ranges := protocol.get("time_ranges"):
        rows = ([name, *ends] for name, ends in ranges.items())
        yield _card("Time range of each split", _table(["", "first", "last"], rows))
    if machine := found.get("machine"):
        rows = (
            [name.replace("_", " ").replace("gb", "(GB)"), number(v)] for name, v in machine.items()
        )
        yield _card("Machine", _table([], rows), "Of the first process.")


def _times(seconds: Mapping[str, float]) -> str:
    total = sum(seconds.values())
    rows = (
        f'<tr><th title="{PARTS[name]}">{name.replace("_", "-")}</th><td>{value:.2f}&nbsp;s</td>'
        f'<td>{value / total:.0%}</td><td style="width:40%"><div class="bar" '
        f'style="width:{100 * value / total:.1f}%"></div></td></tr>'
        for name, value in seconds.items()
    )
    return f"<table>{''.join(rows)}</table>"


def _batches(batch: Data, found: Data) -> str:
    hops = dict.fromkeys(name.partition("/")[0] for name in batch if "/" in name)
    rows = [["seeds", number(batch["seeds"]), ""]]
    rows += [
        [hop.replace("_", " "), *(number(batch[f"{hop}/{of}"]) for of in ("nodes", "edges"))]
        for hop in hops
    ]
    rows.append(["all", number(batch["nodes"]), number(batch["edges"])])
    note = (
        f"Means of {found['batches']:,} batch(es). Duplicate ratio: "
        f"{batch['duplicate_ratio']:.0%}. Spot check of ids: {found['mapping_failures']:,} "
        f"failures in {found['mapping_checked']:,}."
    )
    return _card("A training batch", _table(["", "nodes", "edges"], rows), note)
