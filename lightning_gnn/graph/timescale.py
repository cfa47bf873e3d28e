"""The scale of a column of times: its unit, its rounding, and whether a split follows it.

Times are plain numbers. If those that are compared differ in unit, or an edge is dated only by its
day and a cut-off falls within that day, the future passes for the past.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import combinations, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray as Array

from lightning_gnn.errors import InputError, warn

# How many of each unit since 1970 make a second.
PER_SECOND = {"seconds": 1, "milliseconds": 10**3, "microseconds": 10**6, "nanoseconds": 10**9}
# The numbers by which each unit is known. Those since 1970 cover the years 1973 to 2286.
_RANGES = {unit: (1e8 * count, 1e10 * count) for unit, count in PER_SECOND.items()}
_RANGES |= {"years": (1800, 2200), "YYYYMM": (190001, 210012), "YYYYMMDD": (19e6, 21.1e6)}
_RANGES |= {"YYYYMMDDhhmmss": (19e12, 21.1e12)}
_NUMPY_UNITS = dict(zip(PER_SECOND, ("s", "ms", "us", "ns"), strict=True))
_SAMPLE = 100_000
_HOUR, _DAY = 3600, 86_400
# NumPy's code for each period, and the least seconds that it has.
PERIODS = {"year": ("Y", 365 * _DAY), "month": ("M", 28 * _DAY), "day": ("D", _DAY)}
PERIODS |= {"hour": ("h", _HOUR)}
_CONVERT = "Convert them to one unit; for tables, set time_unit."


class Scale(NamedTuple):
    """The first and the ninth decile of the sizes of some times, and their unit or ""."""

    low: float
    high: float
    unit: str
    size: int

    def __str__(self) -> str:
        numbers = f"{self.low:.6g} to {self.high:.6g}"
        return f"in {self.unit} ({numbers})" if self.unit else f"around {numbers}"

    @property
    def text(self) -> str:
        """JSON, as a checkpoint stores it."""
        return json.dumps(self._asdict())


class Conflict(NamedTuple):
    """Times that cannot be compared. It is ``certain`` if both units are evident."""

    text: str
    remedy: str
    certain: bool = False


def scale_of(times: Array) -> Scale | None:
    """None for times that say nothing of a unit, such as 0 for "from the start"."""
    sizes = _sizes(times)
    if not len(sizes):
        return None
    low, high = map(float, np.quantile(sizes, [0.1, 0.9], method="nearest"))
    units = (unit for unit, (least, most) in _RANGES.items() if least <= low and high <= most)
    unit = next(units, "")
    return Scale(low, high, unit, len(sizes)) if unit or low < high else None


def _sizes(times: Array) -> Array:
    """The sorted absolute values of a sample that has the extremes, without zeros."""
    if len(times) > _SAMPLE:
        times = np.append(times[:: len(times) // _SAMPLE], [times.min(), times.max()])
    return np.sort(np.abs(times[times != 0].astype(np.float64)))


def unit_conflict(columns: Mapping[str, Array | Scale]) -> Conflict | None:
    """The clearest sign that some times are not on one scale. The keys say what each is."""
    scales = [
        part
        for name, times in columns.items()
        for part in ([(name, times)] if isinstance(times, Scale) else _parts(name, times))
    ]
    conflicts = []
    for (name, small), (other, large) in combinations(sorted(scales, key=lambda s: s[1]), 2):
        ratio = large.low / small.high
        if small.unit or large.unit:
            is_apart = small.unit != large.unit and ratio >= 5
        else:
            is_far = ratio >= 50 or (ratio >= 1 and large.high >= 100 * small.high)
            is_apart = is_far and min(small.size, large.size) >= 10
        if is_apart:
            text = f"{name[0].upper()}{name[1:]} are {small}, but {other} are {large}."
            certain = bool(small.unit and large.unit) and ratio >= 20
            conflicts.append(Conflict(text, _CONVERT, certain))
    return max(conflicts, key=lambda conflict: conflict.certain, default=None)


def _parts(name: str, times: Array) -> Iterator[tuple[str, Scale]]:
    """A column's scale, or two if it was joined from tables in different units."""
    sizes = _sizes(times)
    sizes = sizes[sizes >= _RANGES["seconds"][0]]
    gaps = np.flatnonzero(sizes[1:] >= 100 * sizes[:-1])
    halves = list(map(scale_of, np.split(sizes, gaps[:1] + 1)))
    if len(gaps) and all(half and half.unit for half in halves):
        yield from zip((f"some of {name}", "others"), halves, strict=True)  # type: ignore[arg-type]
    elif scale := scale_of(times):
        yield name, scale


def rounding_conflict(edges: Mapping[str, Array], cutoffs: Array) -> Conflict | None:
    """The sign that edges are dated by a period, and that cut-offs fall within those periods."""
    cutoffs = np.unique(cutoffs)
    for name, times in edges.items():
        period, starts, length = _rounding(times, cutoffs)
        later = cutoffs.searchsorted(starts, "right")
        within = later < len(cutoffs)
        within[within] = cutoffs[later[within]] - starts[within] < length
        if within.any():
            index = within.argmax()
            option = f"; for tables, set time_resolution to {period}" if period in PERIODS else ""
            return Conflict(
                f"{name[0].upper()}{name[1:]} give only the {period}, such as {starts[index]}, but "
                f"there are cut-offs within it, such as {cutoffs[later[index]]}. These see the "
                f"edges of the whole {period}, also those that came after them.",
                f"Round all times down to the {period}{option}.",
            )
    return None


def _rounding(times: Array, cutoffs: Array) -> tuple[str, Array, float]:
    """The period to which some of the times are rounded, those times, and its least length."""
    times = np.unique(times[:: len(times) // (10 * _SAMPLE) + 1])
    scale = scale_of(times)
    unit = scale.unit if scale else ""
    if unit not in PER_SECOND and (times % _DAY).any():
        is_whole = not (times % 1).any()
        return "whole number", times if is_whole and (cutoffs % 1).any() else times[:0], 1
    per_second = PER_SECOND.get(unit, 1)
    if not times.any():
        return "", times[:0], 0
    for period, (_, seconds) in PERIODS.items():
        if period == "hour" and _are_local_midnights(times / per_second):
            return "local day", times, (_DAY - _HOUR) * per_second
        is_evident = len(times) > 1 or seconds <= _DAY
        if is_evident and (rounded_down(times, period, per_second) == times).all():
            return period, times, seconds * per_second
    # Rows from a table of days among rows with a time of day, which seldom is midnight.
    at_midnight = times % (_DAY * per_second) == 0
    by_chance = len(times) / (96 if not (times % (900 * per_second)).any() else 1440)
    is_mixed = at_midnight.sum() >= 3 + 5 * by_chance and (times % (_HOUR * per_second)).any()
    return "day", times[at_midnight & is_mixed], _DAY * per_second


def _are_local_midnights(seconds: Array) -> bool:
    """Whether all times have one time of day that a zone can have, but for summer time."""
    offsets = np.unique(seconds % _DAY)
    is_one = len(offsets) <= 2 and np.ptp(offsets) in (0, _HOUR, _DAY - _HOUR)
    return len(seconds) > 2 + len(offsets) and is_one and offsets[0] % 900 == 0


def rounded_down(times: Array, period: str, per_second: int = 1) -> Array:
    """The start of each time's period, in UTC and in the times' own unit."""
    seconds: Any = (times // per_second).astype(np.int64).astype("datetime64[s]")
    starts = seconds.astype(f"datetime64[{PERIODS[period][0]}]").astype("datetime64[s]")
    return starts.astype(np.int64) * per_second


def moment(option: str, value: Any, unit: str) -> int | float:
    """An option's time, which is a number, or else a date if the times have a unit since 1970."""
    with suppress(TypeError, ValueError):
        number = value if isinstance(value, int) else float(value)
        is_year_or_day = 1800 <= number <= 2200 or 19e6 <= number <= 21.1e6
        # Beyond the year 9999, a number is in another unit.
        limit = min(2.0**63, 2.5e11 * PER_SECOND[unit]) if unit in PER_SECOND else 2.0**63
        if abs(number) < limit and not (unit in PER_SECOND and is_year_or_day):
            return int(number) if number % 1 == 0 else number
    if unit not in PER_SECOND:
        raise InputError(f"{option}={value!r} is no number like the data's times. Give one.")
    try:
        date = datetime.fromisoformat(str(value))
    except ValueError:
        raise InputError(
            f"{option}={value!r} is no date, nor a time in {unit}. Write it as 2024-12-31."
        ) from None
    return round(date.replace(tzinfo=date.tzinfo or UTC).timestamp() * PER_SECOND[unit])


def as_dates(times: Array, unit: str) -> Array:
    """Times as NumPy's dates if they have a unit since 1970, and else as they are."""
    if unit not in PER_SECOND:
        return times
    if times.dtype.kind == "f" and (times % 1).any():
        return (times * (1e6 / PER_SECOND[unit])).round().astype(np.int64).astype("datetime64[us]")
    return times.astype(np.int64).astype(f"datetime64[{_NUMPY_UNITS[unit]}]")


def shown(time: Any, unit: str) -> str:
    """A time as a message gives it."""
    return str(as_dates(np.array([time]), unit)[0]).removesuffix("T00:00:00")


def follow_time(stages: Sequence[Array], noun: str, announce: bool = True) -> bool:
    """Whether each stage of a given split begins when the one before has ended, or later.

    Args:
        stages: The times of each stage's items.
        noun: What an item is, for the warning about a split that nearly follows time.
        announce: Whether to give that warning.
    """
    successive = list(pairwise(filter(len, stages)))
    if not successive or not np.ptp(np.concatenate(stages)):
        return False
    overlaps = [(early.max(), late.min()) for early, late in successive if early.max() > late.min()]
    nearly = all(np.quantile(early, 0.95) <= np.quantile(late, 0.05) for early, late in successive)
    if overlaps and nearly and announce:
        end, start = overlaps[0]
        warn(
            f"The given split nearly follows time, but a stage has {noun} at {end} and "
            f"the next one at {start}. So it counts as static, and items see later edges. "
            "Correct those rows, or use split='time'."
        )
    elif overlaps and announce and len(stages[-1]):
        earlier = np.concatenate(stages[:-1])
        if earlier.max() < stages[-1].min() and len(stages[-1]) >= 5:
            warn(
                "The given test stage is later than the others, but training and validation "
                "overlap in time. So the split counts as static, and items see later edges. Let "
                "validation follow training, or use split='time'."
            )
    return not overlaps


def report(conflict: Conflict | None) -> None:
    """Refuse a certain conflict, and warn of another."""
    if conflict is not None and conflict.certain:
        raise InputError(f"{conflict.text} {conflict.remedy}", check="future_edges")
    if conflict is not None:
        warn(f"{conflict.text} {conflict.remedy}")
