"""``Explanation``, and its page."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from html import escape
from pathlib import Path
from typing import Any

import pyarrow as pa

from lightning_gnn._support.files import local_path, replacing
from lightning_gnn.errors import InputError, printable
from lightning_gnn.training.runs.folder import check_writable

DRAWN_EDGES = 30
LISTED_ROWS = 15
_WIDTH, _HEIGHT, _MARGIN = 760, 440, 50
_FOR, _AGAINST = "#1f6fb2", "#c8551b"
_STYLE = """
.explanation { font: 15px/1.5 system-ui, sans-serif; color: #1d2430; background: #fff;
  max-width: 760px; margin: 1em auto; padding: 0 1em; overflow-wrap: anywhere }
.explanation table { border-collapse: collapse; width: 100% }
.explanation :is(th, td) { text-align: left; padding: 2px 8px; border-bottom: 1px solid #ddd }
.explanation text { font-size: 12px; text-anchor: middle; paint-order: stroke; stroke: #fff;
  stroke-width: 3px; fill: #1d2430 }
"""


@dataclass(frozen=True, repr=False)
class Explanation:
    """What one prediction rests on. ``Predictor.explain`` makes it, and a notebook draws it.

    An ``effect`` is a share of the change in the explained number, from no edges or from blank
    features to the real ones: positive where it speaks for the prediction. ``importance`` is its
    size. This describes the model, and says nothing of causes in the world.

    Attributes:
        prediction: The item's row of the prediction file.
        explained: Which number is explained, such as the log-odds of the predicted class.
        edges: ``source``, ``target``, ``importance`` and ``effect``, the most important first;
            also the ends' types, the ``relation`` and the ``time`` if the graph has them.
        features: ``feature``, ``importance`` and ``effect``, over the item and its neighbourhood.
        fidelity: By how much the probability or the number, ``value``, changes when the
            ``removed`` most important edges go (``top``), and as many ``random`` ones in reach.

    Example:
        >>> from lightning_gnn import GraphDataModule, GraphModule, Predictor
        >>> data = GraphDataModule("synthetic")
        >>> explanation = Predictor(GraphModule("gcn").build(data.spec), data).explain(7)
        >>> explanation.edges.column_names
        ['source', 'target', 'importance', 'effect']
    """

    prediction: pa.Table
    explained: str
    edges: pa.Table
    features: pa.Table
    fidelity: dict[str, float]

    def save(self, path: str | Path) -> Path:
        """Write a page with the drawn neighbourhood and the tables, which needs no other file."""
        path = checked_page(path)
        with replacing(path, "wb") as file:
            head = (
                f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{self._title}</title>'
            )
            file.write(f"{head}<body>{self._repr_html_()}</body></html>".encode())
        return path

    def __repr__(self) -> str:
        edges = [
            f"{e['source']} - {e['target']} ({e['effect']:+.2g})" for e in _rows(self.edges, 5)
        ]
        features = [f"{f['feature']} ({f['effect']:+.2g})" for f in _rows(self.features, 5)]
        return printable(
            f"Explained: {self.explained}\nEdges: {', '.join(edges) or 'none'}\n"
            f"Features: {', '.join(features) or 'none'}\n{self._verdict}"
        )

    def _repr_html_(self) -> str:
        return (
            f'<div class="explanation"><style>{_STYLE}</style><h1>{self._title}</h1>'
            f"{_table(self.prediction.select(range(min(8, self.prediction.num_columns))))}"
            f"<p>This explains {escape(self.explained)}. {escape(self._verdict)}</p>"
            f"<h2>Edges</h2>{self._drawing()}{_table(self.edges)}"
            f"<h2>Features</h2>{_table(self.features)}</div>"
        )

    def _with_tables(self, convert: Callable[[pa.Table], pa.Table]) -> "Explanation":
        return replace(self, prediction=convert(self.prediction), edges=convert(self.edges))

    @property
    def _subjects(self) -> list[str]:
        row = self.prediction.to_pylist()[0]
        return [str(row[name]) for name in ("id", "source", "target") if name in row]

    @property
    def _title(self) -> str:
        return f"The prediction for {escape(' and '.join(self._subjects))}"

    @property
    def _verdict(self) -> str:
        count, value, top, random = self.fidelity.values()
        if not count:
            return "No edge is in reach."
        names = {"the predicted": "value", "the score": "sigmoid", "the log-odds": "probability"}
        name = next(names[start] for start in names if self.explained.startswith(start))
        return (
            f"Without the {count} most important edge(s), its {name} of {value:.4g} moves by "
            f"{top:.2g}; without as many random ones, by {random:.2g}."
        ) + " So these edges do not explain it." * (top <= random)

    def _drawing(self) -> str:
        import networkx

        edges = _rows(self.edges, DRAWN_EDGES)
        if not edges:
            return ""
        ends = [
            [(edge.get(f"{end}_type", ""), str(edge[end])) for end in ("source", "target")]
            for edge in edges
        ]
        graph = networkx.Graph(ends)
        layout = networkx.kamada_kawai_layout(graph, dist=_distances(networkx, graph))
        places = {
            node: (
                _WIDTH / 2 + x * (_WIDTH / 2 - _MARGIN),
                _HEIGHT / 2 + y * (_HEIGHT / 2 - _MARGIN),
            )
            for node, (x, y) in layout.items()
        }
        parts, largest = [], edges[0]["importance"] or 1
        for edge, (source, target) in reversed(list(zip(edges, ends, strict=True))):
            (x1, y1), (x2, y2), share = places[source], places[target], edge["importance"] / largest
            parts.append(
                f'<path d="M{x1:.0f} {y1:.0f}L{x2:.0f} {y2:.0f}" '
                f'stroke-width="{1 + 7 * share:.1f}" '
                f'stroke="{_FOR if edge["effect"] >= 0 else _AGAINST}" '
                f'opacity="{0.35 + 0.65 * share:.2f}"><title>{edge["effect"]:+.3g}</title></path>'
            )
        subject_type = self.prediction.to_pylist()[0].get("type")
        for (node_type, name), (x, y) in places.items():
            is_subject = name in self._subjects and subject_type in (None, node_type)
            label = f"{node_type} {name}".strip()
            parts.append(
                f'<circle cx="{x:.0f}" cy="{y:.0f}" r="{11 if is_subject else 6}" stroke="#1d2430" '
                f'fill="{"#f5c431" if is_subject else "#fff"}">'
                f"<title>{escape(label)}</title></circle>"
                f'<text x="{x:.0f}" y="{y - 14:.0f}">{escape(label[:24])}</text>'
            )
        return (
            f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="The edges">'
            f"{''.join(parts)}</svg>"
            f"<p>The {len(edges)} most important of {len(self.edges):,} edges. "
            f'<b style="color:{_FOR}">Blue</b> ones raise the number, '
            f'<b style="color:{_AGAINST}">orange</b> ones lower it, and wider ones matter more.</p>'
        )


def checked_page(path: str | Path) -> Path:
    """The path of a page."""
    page = local_path(path)
    if page.suffix.lower() not in (".html", ".htm") or page.is_dir():
        raise InputError(f"{path} is not the name of a page. End it in .html.")
    check_writable(page.parent)
    return page


def _distances(networkx: Any, graph: Any) -> dict[Any, dict[Any, float]]:
    """Parts that no drawn edge joins are kept a little apart, and not infinitely far."""
    lengths = dict(networkx.shortest_path_length(graph))
    apart = 1 + max(max(row.values()) for row in lengths.values())
    return {node: dict.fromkeys(graph, apart) | row for node, row in lengths.items()}


def _rows(table: pa.Table, count: int) -> list[dict[str, Any]]:
    return table[:count].to_pylist()


def _table(table: pa.Table) -> str:
    def cell(value: Any) -> str:
        text = f"{value:.3g}" if isinstance(value, float) else "" if value is None else str(value)
        return f"<td>{escape(text)}</td>"

    if not len(table):
        return "<p>None.</p>"
    header = "".join(f"<th>{escape(name)}</th>" for name in table.column_names)
    rows = (f"<tr>{''.join(map(cell, row.values()))}</tr>" for row in _rows(table, LISTED_ROWS))
    return f"<table><tr>{header}</tr>{''.join(rows)}</table>"
