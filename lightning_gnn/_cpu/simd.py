"""Vector instructions for the kernels.

LLVM's own vectoriser guards each loop with checks that cost more than a head of 8 or 16
numbers does, which makes multi-head products several times slower than these.
Offsets count elements of a C-contiguous array of any shape.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 8
_INT = ir.IntType(32)
FUSED = ("contract",)


def start_of(context: Any, builder: Any, kind: Any, array: Any, offset: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [offset])


def _lanes(builder: Any, start: Any, index: Any, element: Any, width: int) -> Any:
    return builder.bitcast(builder.gep(start, [index]), ir.VectorType(element, width).as_pointer())


def repeated(builder: Any, scalar: Any, width: int) -> Any:
    one = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, 1), None), scalar, _INT(0))
    return builder.shuffle_vector(one, one, ir.Constant(ir.VectorType(_INT, width), None))


def summed(builder: Any, vector: Any) -> Any:
    width = vector.type.count
    while width > 1:
        width //= 2
        masks = (
            ir.Constant(ir.VectorType(_INT, width), list(range(first, first + width)))
            for first in (0, width)
        )
        vector = builder.fadd(*(builder.shuffle_vector(vector, vector, m) for m in masks))
    return builder.extract_element(vector, _INT(0))


def _spans(builder: Any, count: Any) -> list[tuple[int, Any]]:
    """Loops over whole vectors and over the rest, each with its width."""
    zero, lanes, one = (ir.Constant(count.type, n) for n in (0, LANES, 1))
    whole = builder.and_(count, ir.Constant(count.type, -LANES))
    return [
        (LANES, cgutils.for_range_slice(builder, zero, whole, lanes)),
        (1, cgutils.for_range_slice(builder, whole, count, one)),
    ]


def _by_count(builder: Any, count: Any, emit: Callable[[Any], None]) -> None:
    """Emit code for any count, and code without loops for the usual sizes of a head."""
    general, end = builder.append_basic_block(), builder.append_basic_block()
    choice = builder.switch(count, general)
    for size in (None, LANES, 2 * LANES):
        block = general if size is None else builder.append_basic_block()
        if size is not None:
            choice.add_case(count.type(size), block)
        builder.position_at_end(block)
        emit(count if size is None else count.type(size))
        builder.branch(end)
    builder.position_at_end(end)


def _scaling(out: Any, x: Any, add: bool) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        target = start_of(context, builder, out, args[0], args[1])
        source = start_of(context, builder, x, args[2], args[3])
        element = args[4].type

        def emit(count: Any) -> None:
            for width, loop in _spans(builder, count):
                factor = repeated(builder, args[4], width)
                with loop as (k, _):
                    place = _lanes(builder, target, k, element, width)
                    values = builder.load(_lanes(builder, source, k, element, width), align=1)
                    term = builder.fmul(factor, values, flags=FUSED)
                    if add:
                        term = builder.fadd(builder.load(place, align=1), term, flags=FUSED)
                    builder.store(term, place, align=1)

        _by_count(builder, args[5], emit)

    return types.void(out, types.intp, x, types.intp, x.dtype, types.intp), generate


@intrinsic
def axpy(typing: Any, out: Any, i: Any, x: Any, j: Any, scale: Any, count: Any) -> Any:
    """``out[i : i + count] += scale * x[j : j + count]``."""
    return _scaling(out, x, add=True)


@intrinsic
def scaled(typing: Any, out: Any, i: Any, x: Any, j: Any, scale: Any, count: Any) -> Any:
    """``out[i : i + count] = scale * x[j : j + count]``."""
    return _scaling(out, x, add=False)


@intrinsic
def gather(
    typing: Any, out: Any, i: Any, x: Any, col: Any, weight: Any, begin: Any, end: Any, count: Any
) -> Any:
    """``out[i : i + count] += weight[begin:end] @ x[col[begin:end]]``, summed in registers."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        target, index = start_of(context, builder, out, args[0], args[1]), args[1].type
        rows, cols, weights = (
            start_of(context, builder, kind, value, index(0))
            for kind, value in zip((x, col, weight), args[2:5], strict=True)
        )
        element, size, done = context.get_value_type(x.dtype), args[7], index(0)
        for width in (8 * LANES, 4 * LANES, 2 * LANES, LANES, 4, 1):
            until = builder.and_(size, index(-width))
            with cgutils.for_range_slice(builder, done, until, index(width)) as (k, _):
                place = _lanes(builder, target, k, element, width)
                total = cgutils.alloca_once_value(builder, builder.load(place, align=1))
                with cgutils.for_range_slice(builder, args[5], args[6], index(1)) as (slot, _):
                    source = builder.sext(builder.load(builder.gep(cols, [slot])), index)
                    offset = builder.add(builder.mul(source, size), k)
                    values = builder.load(_lanes(builder, rows, offset, element, width), align=1)
                    factor = repeated(builder, builder.load(builder.gep(weights, [slot])), width)
                    term = builder.fmul(factor, values, flags=FUSED)
                    builder.store(builder.fadd(builder.load(total), term, flags=FUSED), total)
                builder.store(builder.load(total), place, align=1)
            done = until

    return types.void(out, types.intp, x, col, weight, *[types.intp] * 3), generate


@intrinsic
def dot(typing: Any, a: Any, i: Any, b: Any, j: Any, count: Any) -> Any:
    """``a[i : i + count] @ b[j : j + count]``."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        starts = [
            start_of(context, builder, a, *args[0:2]),
            start_of(context, builder, b, *args[2:4]),
        ]
        element = context.get_value_type(a.dtype)
        result = cgutils.alloca_once(builder, element)

        def emit(count: Any) -> None:
            sums = []
            for width, loop in _spans(builder, count):
                zeros = ir.Constant(ir.VectorType(element, width), None)
                total = cgutils.alloca_once_value(builder, zeros)
                with loop as (k, _):
                    places = (_lanes(builder, each, k, element, width) for each in starts)
                    term = builder.fmul(*(builder.load(p, align=1) for p in places), flags=FUSED)
                    builder.store(builder.fadd(builder.load(total), term, flags=FUSED), total)
                sums.append(summed(builder, builder.load(total)))
            builder.store(builder.fadd(*sums, flags=("nsz",)), result)

        _by_count(builder, args[4], emit)
        return builder.load(result)

    return a.dtype(a, types.intp, b, types.intp, types.intp), generate


@intrinsic
def prefetch(typing: Any, x: Any, i: Any, count: Any) -> Any:
    """Start loading ``x[i : i + count]`` into the cache."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        start, index = start_of(context, builder, x, args[0], args[1]), args[2].type
        pointer = ir.IntType(8).as_pointer()
        kind = ir.FunctionType(ir.VoidType(), [pointer, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        line = index(512 // x.dtype.bitwidth)
        with cgutils.for_range_slice(builder, index(0), args[2], line) as (k, _):
            place = builder.bitcast(builder.gep(start, [k]), pointer)
            builder.call(function, [place, _INT(0), _INT(3), _INT(1)])

    return types.void(x, types.intp, types.intp), generate


@intrinsic
def exp(typing: Any, x: Any, count: Any) -> Any:
    """``x[:count] = exp(x[:count])``. In single precision, for arguments below 88."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        start = start_of(context, builder, x, args[0], args[1].type(0))
        element = context.get_value_type(x.dtype)
        if x.dtype.bitwidth == 64:
            function = builder.module.declare_intrinsic("llvm.exp", [element])
            with cgutils.for_range(builder, args[1]) as loop:
                place = builder.gep(start, [loop.index])
                builder.store(builder.call(function, [builder.load(place)]), place)
            return
        for width, loop in _spans(builder, args[1]):
            with loop as (k, _):
                place = _lanes(builder, start, k, element, width)
                builder.store(_exp(builder, builder.load(place, align=1), width), place, align=1)

    return types.void(x, types.intp), generate


def _exp(builder: Any, x: Any, width: int) -> Any:
    """``2^n exp(r)`` for ``x = n log(2) + r``, with six terms for ``exp(r)``; and 0 below -80."""
    integers = ir.VectorType(_INT, width)

    def constant(value: float) -> Any:
        return ir.Constant(x.type, [float(np.float32(value))] * width)

    def fused(a: Any, b: Any, c: Any) -> Any:
        return builder.fadd(builder.fmul(a, b, flags=FUSED), c, flags=FUSED)

    # Adding this rounds to an integer, and leaves that with the exponent's bias in the low bits.
    magic = constant(1.5 * 2**23 + 127)
    shifted = fused(x, constant(1 / math.log(2)), magic)
    n, high = builder.fsub(shifted, magic), 355 / 512  # log(2) in two parts keeps r exact
    r = fused(n, constant(high - math.log(2)), fused(n, constant(-high), x))
    series = constant(1 / math.factorial(6))
    for k in reversed(range(6)):
        series = fused(series, r, constant(1 / math.factorial(k)))
    power = builder.shl(builder.bitcast(shifted, integers), ir.Constant(integers, [23] * width))
    found = builder.fmul(series, builder.bitcast(power, x.type))
    return builder.select(builder.fcmp_ordered("<", x, constant(-80)), constant(0), found)
