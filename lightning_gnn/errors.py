"""How the package tells users about their input."""

import difflib
import math
import warnings
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any

__all__ = ["GraphWarning", "InputError"]

# The limits of the options that size a model or a step. A slip of the finger beyond them would take
# all memory before any error came.
MAX_WIDTH = 32_768  # channels, heads or columns
MAX_DEPTH = 10_000  # layers, hops, steps or folds
MAX_DRAWS = 1_000_000  # neighbours or negatives for one item


class InputError(ValueError):
    """Data, an option or a file cannot be used. The message gives the cause and the remedy.

    Attributes:
        check: If the input is refused because it would leak, the check that reports that.
    """

    def __init__(self, message: str, check: str | None = None) -> None:
        super().__init__(message)
        self.check = check


class MonitorError(InputError):
    """The metric that is to choose the best epoch cannot do so, whatever the encoder."""


class GraphWarning(UserWarning):
    """The run goes on, but probably does not do what the user means.

    To make these stop a program, call ``warnings.simplefilter("error", GraphWarning)``.
    """


def warn(message: str) -> None:
    """Issue a ``GraphWarning``."""
    warnings.warn(message, GraphWarning, stacklevel=3)


def printable(text: str) -> str:
    """Users' text with control characters spelled out, so that a terminal obeys none."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known names nearest to ``name``, or nothing."""
    by_lower = {candidate.lower(): candidate for candidate in known}
    anagrams = [candidate for candidate in by_lower if sorted(candidate) == sorted(name.lower())]
    near = anagrams or difflib.get_close_matches(name.lower(), by_lower, n=3)
    return f" Did you mean {' or '.join(repr(by_lower[n]) for n in near)}?" if near else ""


def check_choice(option: str, value: Any, choices: Iterable[Any]) -> None:
    """Refuse a value that is not one of ``choices``."""
    choices = list(choices)
    if value not in choices:
        listed = ", ".join(map(repr, choices))
        raise InputError(f"{option}={value!r} is not known. Use one of {listed}.")


def check_count(option: str, value: Any, least: int = 1, most: float = math.inf) -> None:
    """Refuse anything but an integer from ``least`` to ``most``."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{option}={value!r} cannot work. Use an integer of at least {least}.")
    if int(value) > most:
        raise InputError(f"{option}={value:,} is more than the limit of {most:,}. Use less.")


def check_range(
    option: str, value: Any, low: float = 0, high: float = math.inf, ends: str = "()"
) -> None:
    """Refuse a number outside an interval, whose brackets ``ends`` gives."""
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        above = number >= low if ends[0] == "[" else number > low
        below = number <= high if ends[1] == "]" else number < high
        if above and below:
            return
    raise InputError(
        f"{option}={value!r} cannot work. Use a number in {ends[0]}{low:g}, {high:g}{ends[1]}."
    )
