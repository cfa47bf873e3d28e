"""Vector instructions for the kernels.

LLVM's own vectoriser guards each loop with checks that cost more than a head of 8 or 16
numbers does, which makes multi-head products several times slower than these.
Offsets count elements of a C-contiguous array of any shape.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 8
_INT = ir.IntType(32)
FUSED = ("contract",)  # lets LLVM join a product and a sum into one instruction


def element_pointer(context: Any, builder: Any, value_type: Any, array: Any, offset: Any) -> Any:
    """The address of the element at ``offset``."""
    return builder.gep(context.make_array(value_type)(context, builder, array).data, [offset])


def _vector_pointer(builder: Any, start: Any, index: Any, element: Any, width: int) -> Any:
    return builder.bitcast(builder.gep(start, [index]), ir.VectorType(element, width).as_pointer())


def _multiply_add(builder: Any, a: Any, b: Any, addend: Any) -> Any:
    return builder.fadd(builder.fmul(a, b, flags=FUSED), addend, flags=FUSED)


def broadcast(builder: Any, scalar: Any, width: int) -> Any:
    """A vector of ``width`` copies of ``scalar``."""
    one = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, 1), None), scalar, _INT(0))
    return builder.shuffle_vector(one, one, ir.Constant(ir.VectorType(_INT, width), None))


def horizontal_sum(builder: Any, vector: Any) -> Any:
    """The sum of a vector's lanes, whose number is a power of 2."""
    width = vector.type.count
    while width > 1:
        width //= 2
        masks = (
            ir.Constant(ir.VectorType(_INT, width), list(range(first, first + width)))
            for first in (0, width)
        )
        vector = builder.fadd(*(builder.shuffle_vector(vector, vector, m) for m in masks))
    return builder.extract_element(vector, _INT(0))


def _vector_loops(builder: Any, count: Any) -> list[tuple[int, Any]]:
    """Loops over whole vectors and over the rest, each with its width."""
    zero, lanes, one = (ir.Constant(count.type, n) for n in (0, LANES, 1))
    whole = builder.and_(count, ir.Constant(count.type, -LANES))
    return [
        (LANES, cgutils.for_range_slice(builder, zero, whole, lanes)),
        (1, cgutils.for_range_slice(builder, whole, count, one)),
    ]


def _specialized(builder: Any, count: Any, emit: Callable[[Any], None]) -> None:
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
        target = element_pointer(context, builder, out, args[0], args[1])
        source = element_pointer(context, builder, x, args[2], args[3])
        element = args[4].type

        def emit(count: Any) -> None:
            for width, loop in _vector_loops(builder, count):
                factor = broadcast(builder, args[4], width)
                with loop as (k, _):
                    address = _vector_pointer(builder, target, k, element, width)
                    values = builder.load(
                        _vector_pointer(builder, source, k, element, width), align=1
                    )
                    term = builder.fmul(factor, values, flags=FUSED)
                    if add:
                        term = builder.fadd(builder.load(address, align=1), term, flags=FUSED)
                    builder.store(term, address, align=1)

        _specialized(builder, args[5], emit)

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
        target, index = element_pointer(context, builder, out, args[0], args[1]), args[1].type
        rows, cols, weights = (
            element_pointer(context, builder, value_type, value, index(0))
            for value_type, value in zip((x, col, weight), args[2:5], strict=True)
        )
        element = context.get_value_type(x.dtype)
        size, done = args[7], index(0)
        for width in (8 * LANES, 4 * LANES, 2 * LANES, LANES, 4, 1):
            until = builder.and_(size, index(-width))
            with cgutils.for_range_slice(builder, done, until, index(width)) as (k, _):
                address = _vector_pointer(builder, target, k, element, width)
                total = cgutils.alloca_once_value(builder, builder.load(address, align=1))
                with cgutils.for_range_slice(builder, args[5], args[6], index(1)) as (slot, _):
                    source = builder.sext(builder.load(builder.gep(cols, [slot])), index)
                    offset = builder.add(builder.mul(source, size), k)
                    values = builder.load(
                        _vector_pointer(builder, rows, offset, element, width), align=1
                    )
                    factor = broadcast(builder, builder.load(builder.gep(weights, [slot])), width)
                    updated = _multiply_add(builder, factor, values, builder.load(total))
                    builder.store(updated, total)
                builder.store(builder.load(total), address, align=1)
            done = until

    return types.void(out, types.intp, x, col, weight, *[types.intp] * 3), generate


@intrinsic
def dot(typing: Any, a: Any, i: Any, b: Any, j: Any, count: Any) -> Any:
    """``a[i : i + count] @ b[j : j + count]``."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        starts = [
            element_pointer(context, builder, a, *args[0:2]),
            element_pointer(context, builder, b, *args[2:4]),
        ]
        element = context.get_value_type(a.dtype)
        result = cgutils.alloca_once(builder, element)

        def emit(count: Any) -> None:
            sums = []
            for width, loop in _vector_loops(builder, count):
                zeros = ir.Constant(ir.VectorType(element, width), None)
                total = cgutils.alloca_once_value(builder, zeros)
                with loop as (k, _):
                    addresses = (_vector_pointer(builder, s, k, element, width) for s in starts)
                    left, right = (builder.load(address, align=1) for address in addresses)
                    builder.store(_multiply_add(builder, left, right, builder.load(total)), total)
                sums.append(horizontal_sum(builder, builder.load(total)))
            builder.store(builder.fadd(*sums, flags=("nsz",)), result)

        _specialized(builder, args[4], emit)
        return builder.load(result)

    return a.dtype(a, types.intp, b, types.intp, types.intp), generate


@intrinsic
def prefetch(typing: Any, x: Any, i: Any, count: Any) -> Any:
    """Start loading ``x[i : i + count]`` into the cache."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        start, index = element_pointer(context, builder, x, args[0], args[1]), args[2].type
        pointer = ir.IntType(8).as_pointer()
        value_type = ir.FunctionType(ir.VoidType(), [pointer, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, value_type, "llvm.prefetch.p0")
        line = index(512 // x.dtype.bitwidth)
        with cgutils.for_range_slice(builder, index(0), args[2], line) as (k, _):
            address = builder.bitcast(builder.gep(start, [k]), pointer)
            builder.call(function, [address, _INT(0), _INT(3), _INT(1)])

    return types.void(x, types.intp, types.intp), generate


@intrinsic
def exp(typing: Any, x: Any, count: Any) -> Any:
    """``x[:count] = exp(x[:count])``. In single precision, for arguments below 88."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        start = element_pointer(context, builder, x, args[0], args[1].type(0))
        element = context.get_value_type(x.dtype)
        if x.dtype.bitwidth == 64:
            function = builder.module.declare_intrinsic("llvm.exp", [element])
            with cgutils.for_range(builder, args[1]) as loop:
                address = builder.gep(start, [loop.index])
                builder.store(builder.call(function, [builder.load(address)]), address)
            return
        for width, loop in _vector_loops(builder, args[1]):
            with loop as (k, _):
                address = _vector_pointer(builder, start, k, element, width)
                builder.store(
                    _exp(builder, builder.load(address, align=1), width), address, align=1
                )

    return types.void(x, types.intp), generate


def _exp(builder: Any, x: Any, width: int) -> Any:
    """``2^n exp(r)`` for ``x = n log(2) + r``, with six terms for ``exp(r)``; and 0 below -80."""
    integers = ir.VectorType(_INT, width)

    def constant(value: float) -> Any:
        return ir.Constant(x.type, [float(np.float32(value))] * width)

    fused = partial(_multiply_add, builder)

    # Adding this rounds to an integer, and leaves that with the exponent's bias in the low bits.
    magic = constant(1.5 * 2**23 + 127)
    shifted = fused(x, constant(1 / math.log(2)), magic)
    n = builder.fsub(shifted, magic)
    high = 355 / 512  # log(2) in two parts keeps r exact
    r = fused(n, constant(high - math.log(2)), fused(n, constant(-high), x))
    series = constant(1 / math.factorial(6))
    for k in reversed(range(6)):
        series = fused(series, r, constant(1 / math.factorial(k)))
    power = builder.shl(builder.bitcast(shifted, integers), ir.Constant(integers, [23] * width))
    result = builder.fmul(series, builder.bitcast(power, x.type))
    return builder.select(builder.fcmp_ordered("<", x, constant(-80)), constant(0), result)
