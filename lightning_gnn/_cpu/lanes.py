"""Sixteen numbers as one value in a kernel, which stays in vector registers.

``+`` and ``*`` work between two of them, and ``*`` with a number on the right. Offsets count
elements of a C-contiguous array of any shape.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

from lightning_gnn._cpu import simd

COUNT = 16


class _Lanes(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(_Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: _Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, COUNT))


def _pointer(context: Any, builder: Any, array_type: Any, args: Any) -> Any:
    start = simd.element_pointer(context, builder, array_type, args[0], args[1])
    return builder.bitcast(start, context.get_value_type(_Lanes(array_type.dtype)).as_pointer())


@intrinsic
def load(typing: Any, x: Any, offset: Any) -> Any:
    """``x[offset : offset + 16]``."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_pointer(context, builder, x, args), align=1)

    return _Lanes(x.dtype)(x, types.intp), generate


@intrinsic
def store(typing: Any, x: Any, offset: Any, value: Any) -> Any:
    """``x[offset : offset + 16] = value``."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _pointer(context, builder, x, args), align=1)

    return types.void(x, types.intp, _Lanes(x.dtype)), generate


@intrinsic
def zeros_like(typing: Any, x: Any) -> Any:
    """Sixteen zeros of the element type of ``x``."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return ir.Constant(context.get_value_type(signature.return_type), None)

    return _Lanes(x.dtype)(x), generate


@intrinsic
def total(typing: Any, value: Any) -> Any:
    """The sum of the sixteen numbers."""
    return value.dtype(value), lambda context, builder, _, args: simd.horizontal_sum(
        builder, args[0]
    )


def _arithmetic(operation: Any, instruction: str) -> None:
    @intrinsic
    def emit(typing: Any, a: Any, b: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            operand = args[1] if b == a else simd.broadcast(builder, args[1], COUNT)
            return getattr(builder, instruction)(args[0], operand, flags=simd.FUSED)

        return a(a, a if b == a else a.dtype), generate

    @overload(operation, strict=False)
    def choose(a: Any, b: Any) -> Any:
        return (lambda a, b: emit(a, b)) if isinstance(a, _Lanes) else None


_arithmetic(operator.add, "fadd")
_arithmetic(operator.mul, "fmul")
