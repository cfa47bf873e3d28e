"""The user's ids: their equivalent spellings, and hashes that do not depend on the rows' order."""

import re
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy import ndarray as Array

from lightning_gnn._cpu.jit import kernel
from lightning_gnn.graph.schema import text_arrays

# Arrow compiles a pattern anew for each call, which takes longer than Python needs for so few.
FEW_IDS = 64
_PLAIN = re.compile(r"[\w-]+", re.ASCII)


def compose_accents(values: pa.Array) -> pa.Array:
    """The texts in Unicode's composed form, which pyarrow's normalisation does not give."""
    if pc.all(pc.string_is_ascii(values), min_count=0).as_py():
        return values
    return pa.array([unicodedata.normalize("NFC", v) for v in values.to_pylist()], values.type)


def canonical(texts: pa.Array) -> pa.Array:
    """One spelling for what programs write in several ways: accents, outer spaces, 7 and 7.0."""
    if len(texts) <= FEW_IDS and all(_PLAIN.fullmatch(text or "") for text in texts.to_pylist()):
        return texts
    trimmed = pc.utf8_trim_whitespace(compose_accents(texts))
    return pc.replace_substring_regex(trimmed, r"(^|[\t\x1f])(-?\d+)\.0$", r"\1\2")


def positions(wanted: pa.Array, known: pa.Array) -> Array:
    """Where each wanted text is among the known ones, or -1.

    A text that is not there as it is spelled matches the one that is equivalent, if only one is.
    """
    places = pc.index_in(wanted, known).fill_null(-1).to_numpy().copy()
    if len(absent := np.flatnonzero(places < 0)) and len(known):
        spellings, others = canonical(known), canonical(wanted.take(absent))
        first = pc.index_in(others, spellings).fill_null(-1).to_numpy()
        if (first >= 0).any():
            last = len(known) - 1 - pc.index_in(others, spellings[::-1]).fill_null(-1).to_numpy()
            places[absent] = np.where(first == last, first, -1)
    return places


def hashes(texts: pa.Array) -> Array:
    """A well-mixed uint64 for each text."""
    return mix(_fnv(*(part.numpy() for part in text_arrays(texts))))


def mix(values: Array) -> Array:
    """Scramble uint64 values, as SplitMix64 does."""
    values = (values + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    return (values ^ (values >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)


@kernel
def _fnv(ends: Array, data: Array) -> Array:
    out = np.empty(len(ends) - 1, np.uint64)
    for i in range(len(out)):
        state = np.uint64(0xCBF29CE484222325)
        for byte in data[ends[i] : ends[i + 1]]:
            state = (state ^ np.uint64(byte)) * np.uint64(0x100000001B3)
        out[i] = state
    return out
