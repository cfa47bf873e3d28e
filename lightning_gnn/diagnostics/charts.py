"""Charts as inline SVG. They take a millisecond each, where matplotlib takes seconds a run."""

import math
from collections.abc import Callable, Iterable, Sequence
from html import escape

from lightning_gnn.errors import printable

WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 460, 280, 54, 14, 12, 44
# A longer curve is thinned out.
LINE_POINTS = 600

Point = Sequence[float]


def text(value: object) -> str:
    """Any value as HTML that shows it and does nothing."""
    return escape(printable(str(value)))


def number(value: float) -> str:
    return f"{value:,.0f}" if 100 <= abs(value) < 1e15 else f"{value:.3g}"


def legend(names: Iterable[str]) -> str:
    items = (f'<span><i class="c{i % 10}"></i>{text(name)}</span>' for i, name in enumerate(names))
    return f'<div class="legend">{"".join(items)}</div>'


class _Axis:
    """Maps values to pixels, and has round values for ticks."""

    def __init__(self, values: Sequence[float], ends: tuple[int, int], log: bool = False) -> None:
        self.warp: Callable[[float], float] = math.log10 if log else float
        low, high = self.warp(min(values)), self.warp(max(values))
        if high - low <= 1e-9 * abs(high):
            low, high = low - (pad := abs(low) / 10 or 1), high + pad
        rough = (high - low) / 5
        unit = 10.0 ** math.floor(math.log10(rough))
        step = next(unit * k for k in (1, 2, 5, 10) if unit * k >= rough * 0.999)
        if log or (step < 1 and high >= 2 and all(v % 1 == 0 for v in values)):
            step = max(1, round(step))
        ticks = range(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)
        self.ticks = [10 ** (k * step) if log else k * step for k in ticks]
        self.low, self.start, self.scale = low, ends[0], (ends[1] - ends[0]) / (high - low)

    def __call__(self, value: float) -> float:
        return round(self.start + (self.warp(value) - self.low) * self.scale, 1)


def _across(values: Sequence[float], log: bool = False) -> _Axis:
    return _Axis(values, (LEFT + 6, WIDTH - RIGHT), log)


def _up(values: Sequence[float]) -> _Axis:
    return _Axis(values, (HEIGHT - BOTTOM, TOP))


def _frame(
    marks: list[str], below: Iterable[tuple[float, str]], y: _Axis | None, names: tuple[str, str]
) -> str:
    parts = [
        f'<path class="grid" d="M{LEFT} {y(tick)}H{WIDTH - RIGHT}"/>'
        f'<text x="{LEFT - 5}" y="{y(tick) + 4}" text-anchor="end">{tick:,.6g}</text>'
        for tick in (y.ticks if y else ())
        if y
    ]
    parts += [f'<text x="{x}" y="{HEIGHT - BOTTOM + 16}">{text(name)}</text>' for x, name in below]
    parts.append(f'<text x="{(WIDTH + LEFT) // 2}" y="{HEIGHT - 6}">{text(names[0])}</text>')
    turned = f'transform="translate(11 {(HEIGHT - BOTTOM) // 2}) rotate(-90)"'
    parts.append(f"<text {turned}>{text(names[1])}</text>")
    label = text(f"{names[1]} by {names[0]}")
    head = (
        f'<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{label}" text-anchor="middle">'
    )
    return f"{head}{''.join(parts + marks)}</svg>"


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
    series = {k: [p for p in own if math.isfinite(p[1])] for k, own in series.items()}
    series = {name: own for name, own in series.items() if own}
    if not (points := [point for own in series.values() for point in own]):
        return ""
    x, y = _across([p[0] for p in points], log), _up([*(p[1] for p in points), *spanning])
    marks = [] if mark is None else [f'<path class="mark" d="M{x(mark)} {TOP}V{HEIGHT - BOTTOM}"/>']
    for i, own in enumerate(series.values()):
        shown = [*own[: -1 : len(own) // LINE_POINTS + 1], own[-1]]
        path = " ".join(f"{x(a)},{y(b)}" for a, b in shown)
        marks.append(f'<polyline class="c{i % 10}" points="{path}"/>')
        if len(own) < 12:
            marks += [f'<circle class="c{i % 10}" cx="{x(a)}" cy="{y(b)}" r="3"/>' for a, b in own]
    return _frame(marks, _ticks(x), y, names) + (legend(series) if len(series) > 1 else "")


def bars(
    groups: Sequence[str],
    series: dict[str, Sequence[float]],
    names: tuple[str, str],
    notes: Sequence[str] = (),
) -> str:
    """A bar for each series in each group, with a note above each group."""
    values = [value for own in series.values() for value in own]
    y = _up([min(0, *values), max(0, *values) * (1.1 if notes else 1) or 1])
    room, marks = (WIDTH - LEFT - RIGHT) / len(groups), []
    width = min(56, 0.8 * room / len(series))
    middles = [round(LEFT + room * (i + 0.5), 1) for i in range(len(groups))]
    for i, (name, own) in enumerate(series.items()):
        for group, middle, value in zip(groups, middles, own, strict=True):
            left, (top, bottom) = middle + width * (i - len(series) / 2), sorted((y(value), y(0)))
            tip = text(f"{name}, {group}: {value:.3g}")
            marks.append(
                f'<rect class="c{i}" x="{left:.1f}" y="{top}" width="{width:.1f}" height='
                f'"{bottom - top:.1f}"><title>{tip}</title></rect>'
            )
    for middle, note, *own in zip(middles, notes, *series.values(), strict=False):
        marks.append(f'<text x="{middle}" y="{y(max(0, *own)) - 4:.1f}">{text(note)}</text>')
    every = math.ceil(6.5 * max(map(len, groups)) / room)
    below = list(zip(middles, groups, strict=True))[::every]
    return _frame(marks, below, y, names) + (legend(series) if len(series) > 1 else "")


def scatter(
    points: Sequence[Point], groups: Sequence[int], names: tuple[str, str], diagonal: bool = False
) -> str:
    """Points in their groups' colours. With ``diagonal`` the axes are alike, else without units."""
    both = [value for point in points for value in point]
    x = _across(both if diagonal else [p[0] for p in points])
    y = _up(both if diagonal else [p[1] for p in points])
    size = 2 if len(points) > 400 else 3
    marks = [
        f'<circle class="dot c{group}" cx="{x(a)}" cy="{y(b)}" r="{size}"/>'
        for (a, b), group in zip(points, groups, strict=True)
    ]
    if not diagonal:
        return _frame(marks, (), None, names)
    low, high = min(both), max(both)
    marks.append(f'<path class="mark" d="M{x(low)} {y(low)}L{x(high)} {y(high)}"/>')
    return _frame(marks, _ticks(x), y, names)
