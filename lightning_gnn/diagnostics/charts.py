"""Charts as inline SVG. They take a millisecond each, where matplotlib takes seconds a run."""

import math
from collections.abc import Callable, Iterable, Sequence
from html import escape
from itertools import chain

from lightning_gnn.errors import printable

WIDTH, HEIGHT = 460, 280
# The edges of the plotting area.
LEFT, RIGHT, TOP, BOTTOM = 54, 446, 12, 236
# A longer curve is thinned out.
LINE_POINTS = 600

Point = Sequence[float]


def text(value: object) -> str:
    """Any value as escaped HTML, so that the user's text can never become markup."""
    return escape(printable(str(value)))


def number(value: float) -> str:
    """Three significant digits, or a whole number from 100 on."""
    return f"{value:,.0f}" if 100 <= abs(value) < 1e15 else f"{value:.3g}"


def legend(names: Iterable[str]) -> str:
    """Each name beside the colour of the series or group at its position."""
    items = (f'<span><i class="c{i % 10}"></i>{text(name)}</span>' for i, name in enumerate(names))
    return f'<div class="legend">{"".join(items)}</div>'


class _Axis:
    """Maps values to the pixels between two ends, and chooses round values for the ticks."""

    def __init__(self, values: Sequence[float], start: int, end: int, log: bool = False) -> None:
        self.warp: Callable[[float], float] = math.log10 if log else float
        low, high = self.warp(min(values)), self.warp(max(values))
        if high - low <= 1e-9 * abs(high):
            padding = abs(low) / 10 or 1
            low -= padding
            high += padding
        rough_step = (high - low) / 5
        unit = 10.0 ** math.floor(math.log10(rough_step))
        step = next(unit * k for k in (1, 2, 5, 10) if unit * k >= rough_step * 0.999)
        if log or (step < 1 and high >= 2 and all(v % 1 == 0 for v in values)):
            step = max(1, round(step))
        multiples = range(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)
        self.ticks = [10 ** (k * step) if log else k * step for k in multiples]
        self.low = low
        self.start = start
        self.scale = (end - start) / (high - low)

    def __call__(self, value: float) -> float:
        return round(self.start + (self.warp(value) - self.low) * self.scale, 1)


def _axes(xs: Sequence[float], ys: Sequence[float], log: bool = False) -> tuple[_Axis, _Axis]:
    return _Axis(xs, LEFT + 6, RIGHT, log), _Axis(ys, BOTTOM, TOP)


def _svg(
    marks: list[str], x_ticks: Iterable[tuple[float, str]], y: _Axis | None, names: tuple[str, str]
) -> str:
    """The marks over a grid, with the ticks and the ``names`` of the two axes."""
    x_name, y_name = map(text, names)
    parts = []
    if y:
        parts += [
            f'<path class="grid" d="M{LEFT} {y(tick)}H{RIGHT}"/>'
            f'<text x="{LEFT - 5}" y="{y(tick) + 4}" text-anchor="end">{tick:,.6g}</text>'
            for tick in y.ticks
        ]
    parts += [f'<text x="{x}" y="{BOTTOM + 16}">{text(label)}</text>' for x, label in x_ticks]
    return (
        f'<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{y_name} by {x_name}" '
        f'text-anchor="middle">{"".join(parts)}'
        f'<text x="{(WIDTH + LEFT) // 2}" y="{HEIGHT - 6}">{x_name}</text>'
        f'<text transform="translate(11 {BOTTOM // 2}) rotate(-90)">{y_name}</text>'
        f"{''.join(marks)}</svg>"
    )


def _ticks(x: _Axis) -> list[tuple[float, str]]:
    return [(x(tick), f"{tick:,.7g}") for tick in x.ticks]


def lines(
    series: dict[str, Sequence[Point]],
    names: tuple[str, str],
    log: bool = False,
    mark: float | None = None,
    spanning: Sequence[float] = (),
) -> str:
    """Curves, with a dashed line at ``mark``, and a vertical axis that includes ``spanning``."""
    series = {name: [p for p in curve if math.isfinite(p[1])] for name, curve in series.items()}
    series = {name: curve for name, curve in series.items() if curve}
    if not series:
        return ""
    xs, ys = zip(*chain(*series.values()), strict=True)
    x, y = _axes(xs, [*ys, *spanning], log)
    marks = [] if mark is None else [f'<path class="mark" d="M{x(mark)} {TOP}V{BOTTOM}"/>']
    for i, curve in enumerate(series.values()):
        thinned = [*curve[: -1 : len(curve) // LINE_POINTS + 1], curve[-1]]
        path = " ".join(f"{x(a)},{y(b)}" for a, b in thinned)
        style = f'class="c{i % 10}"'
        marks.append(f'<polyline {style} points="{path}"/>')
        if len(curve) < 12:
            marks += [f'<circle {style} cx="{x(a)}" cy="{y(b)}" r="3"/>' for a, b in curve]
    return _svg(marks, _ticks(x), y, names) + (legend(series) if len(series) > 1 else "")


def bars(
    groups: Sequence[str],
    series: dict[str, Sequence[float]],
    names: tuple[str, str],
    notes: Sequence[str] = (),
) -> str:
    """A bar for each series in each group, with a note above each group."""
    values = [0, *chain(*series.values())]
    headroom = 1.1 if notes else 1
    y = _Axis([min(values), max(values) * headroom or 1], BOTTOM, TOP)
    group_width = (RIGHT - LEFT) / len(groups)
    width = min(56, 0.8 * group_width / len(series))
    middles = [round(LEFT + group_width * (i + 0.5), 1) for i in range(len(groups))]
    marks = []
    for i, (name, heights) in enumerate(series.items()):
        for group, middle, value in zip(groups, middles, heights, strict=True):
            left = middle + width * (i - len(series) / 2)
            top, bottom = sorted((y(value), y(0)))
            tooltip = text(f"{name}, {group}: {value:.3g}")
            marks.append(
                f'<rect class="c{i}" x="{left:.1f}" y="{top}" width="{width:.1f}" height='
                f'"{bottom - top:.1f}"><title>{tooltip}</title></rect>'
            )
    for middle, note, *heights in zip(middles, notes, *series.values(), strict=False):
        marks.append(f'<text x="{middle}" y="{y(max(0, *heights)) - 4:.1f}">{text(note)}</text>')
    stride = math.ceil(6.5 * max(map(len, groups)) / group_width)  # so that labels do not overlap
    x_ticks = list(zip(middles, groups, strict=True))[::stride]
    return _svg(marks, x_ticks, y, names) + (legend(series) if len(series) > 1 else "")


def strips(groups: dict[str, list[float]], name: str) -> str:
    """For each group its values as points, and their mean as a line. A legend names the groups."""
    y = _Axis(list(chain(*groups.values())), BOTTOM - 8, TOP + 8)
    width = (RIGHT - LEFT) / len(groups)
    marks = []
    for i, values in enumerate(groups.values()):
        left, style = LEFT + width * (i + 0.2), f'class="c{i % 10}"'
        for position, value in enumerate(values):
            x = left + 0.6 * width * (position + 0.5) / len(values)
            marks.append(f'<circle {style} cx="{x:.1f}" cy="{y(value)}" r="3.5"/>')
        mean = y(sum(values) / len(values))
        marks.append(
            f'<polyline {style} points="{left:.1f},{mean} {left + 0.6 * width:.1f},{mean}"/>'
        )
    return _svg(marks, (), y, ("model", name)) + legend(groups)


def scatter(
    points: Sequence[Point], groups: Sequence[int], names: tuple[str, str], diagonal: bool = False
) -> str:
    """Points in their groups' colours. With ``diagonal`` the axes are alike, else without units."""
    xs, ys = zip(*points, strict=True)
    if diagonal:
        xs = ys = xs + ys
    x, y = _axes(xs, ys)
    radius = 2 if len(points) > 400 else 3
    marks = [
        f'<circle class="dot c{group}" cx="{x(a)}" cy="{y(b)}" r="{radius}"/>'
        for (a, b), group in zip(points, groups, strict=True)
    ]
    if not diagonal:
        return _svg(marks, (), None, names)
    low, high = min(xs), max(xs)
    marks.append(f'<path class="mark" d="M{x(low)} {y(low)}L{x(high)} {y(high)}"/>')
    return _svg(marks, _ticks(x), y, names)
