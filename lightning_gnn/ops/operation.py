"""Make a back end's function a differentiable operation of torch."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from lightning_gnn.errors import InputError
from lightning_gnn.graph.csr import CSR
from lightning_gnn.graph.tracing import tracing
from lightning_gnn.ops import backend
from lightning_gnn.ops.backends.reference import floating

NAMESPACE = "lightning_gnn"
_SCHEMA_TYPES = {int: "SymInt", bool: "bool", float: "float"}

_library = torch.library.Library(NAMESPACE, "DEF")


class Operation:
    """The back ends' function ``name``, registered as ``torch.ops.lightning_gnn.<name>``.

    An instance is called as ``operation(csr, *tensors, *options)``. The registered operation takes
    ``rowptr, col, num_cols`` in place of ``csr``. It serves ``torch.compile``, ``torch.export``
    and ``torch.func``. Ordinary calls go past the dispatcher, which costs more than a kernel on a
    small graph.

    A shape is a list of names, such as ``"cols width"``. ``rows``, ``cols`` and ``edges`` are those
    of the CSR. Any other name stands for the option, or the first input's size, that has it.

    Attributes:
        name: Of the function in each back end.
        inputs: Each tensor's shape. A name that ends with ``?`` may be None.
        options: The type of each argument that is not a tensor.
        outputs: Each result's shape. Only the first has a gradient.
    """

    name: ClassVar[str]
    inputs: ClassVar[dict[str, str]]
    options: ClassVar[dict[str, type]] = {}
    outputs: ClassVar[tuple[str, ...]]

    def saved(self, needs: Sequence[bool], inputs: Any, outputs: Any) -> Sequence[Tensor | None]:
        """What ``gradients`` reads. ``needs`` tells which inputs need a gradient."""
        return ()

    def gradients(
        self, csr: CSR, needs: Sequence[bool], saved: Any, grad: Tensor, *options: Any
    ) -> Sequence[Tensor | None]:
        """Each input's gradient, computed with operations of torch and of this class."""
        raise InputError(
            f"{self.name.removesuffix('_backward')} has no second derivative. spmm with sum or "
            "mean, sddmm and edge_softmax have one."
        )

    def __init__(self) -> None:
        tensors = [f"Tensor{'?' * name.endswith('?')} {name.rstrip('?')}" for name in self.inputs]
        options = [f"{_SCHEMA_TYPES[kind]} {name}" for name, kind in self.options.items()]
        arguments = ", ".join(["Tensor rowptr, Tensor col, SymInt num_cols", *tensors, *options])
        results = ", ".join(["Tensor"] * len(self.outputs))
        _library.define(
            f"{self.name}({arguments}) -> ({results})", tags=torch.Tag.pt2_compliant_tag
        )
        _library.impl(self.name, self._checked, "CompositeExplicitAutograd")
        self.registered = getattr(getattr(torch.ops, NAMESPACE), self.name).default
        torch.library.register_fake(self.registered, self._empty_results, lib=_library)
        torch.library.register_autograd(
            self.registered, self._backward_of_arrays, setup_context=self._setup, lib=_library
        )
        self._direct, self._transformable = _functions(self)

    def __call__(self, csr: CSR, *args: Any) -> Any:
        if csr._is_traced or tracing():
            arrays = csr.rowptr, csr.col, csr.num_cols
            if torch.compiler.is_dynamo_compiling():
                return self.registered(*arrays, *args)
            is_transformed = torch._C._are_functorch_transforms_active()
            return (self._transformable.apply if is_transformed else self.registered)(
                *arrays, *args
            )
        if torch.is_grad_enabled() and any(getattr(a, "requires_grad", False) for a in args):
            return self._direct.apply(csr, *args)
        return backend.compute(self.name, csr, *args)

    def _sizes(self, rowptr: Tensor, col: Tensor, num_cols: int, args: Any) -> dict[str, Any]:
        """What each name in a shape stands for."""
        sizes = {"rows": rowptr.shape[0] - 1, "cols": num_cols, "edges": col.shape[0]}
        sizes |= dict(zip(self.options, args[len(self.inputs) :], strict=True))
        for shape, tensor in zip(self.inputs.values(), args, strict=False):
            if tensor is not None:
                sizes = dict(zip(shape.split(), tensor.shape, strict=False)) | sizes
        return sizes

    def _empty_results(self, rowptr: Tensor, col: Tensor, num_cols: int, *args: Any) -> Any:
        sizes = self._sizes(rowptr, col, num_cols, args)
        dtype = floating(*args[: len(self.inputs)])
        shapes = [[sizes.get(name, 0) for name in shape.split()] for shape in self.outputs]
        results = tuple(col.new_empty(shape, dtype=dtype) for shape in shapes)
        return results if len(results) > 1 else results[0]

    def _checked(self, rowptr: Tensor, col: Tensor, num_cols: int, *args: Any) -> Any:
        """An exported program gets any tensors, and the kernels check no bounds."""
        sizes = self._sizes(rowptr, col, num_cols, args)
        for (name, shape), tensor in zip(self.inputs.items(), args, strict=False):
            expected = [sizes.get(size) for size in shape.split()]
            if tensor is not None and (list(tensor.shape), tensor.device) != (expected, col.device):
                raise InputError(
                    f"{self.name} got {name.rstrip('?')} of shape {list(tensor.shape)} on "
                    f"{tensor.device}. Give {expected} on {col.device}."
                )
        self.check(sizes, *args)
        return backend.compute(self.name, CSR._known(rowptr, col, num_cols), *args)

    def check(self, sizes: dict[str, Any], *args: Any) -> None:
        """Refuse what the shapes' names do not rule out."""
        heads = sizes.get("heads", 1)
        if "width" in sizes and (heads < 1 or sizes["width"] % heads):
            raise InputError(f"{heads} heads do not divide the width {sizes['width']}.")

    def _keep(self, ctx: Any, args: Any, outputs: Any, *arrays: Tensor) -> None:
        count = len(self.inputs)
        ctx.options = args[count:]
        ctx.needs = [tensor is not None and tensor.requires_grad for tensor in args[:count]]
        ctx.save_for_backward(*arrays, *self.saved(ctx.needs, args[:count], outputs))
        if len(self.outputs) > 1 and type(self).gradients is not Operation.gradients:
            ctx.mark_non_differentiable(*outputs[1:])
            ctx.set_materialize_grads(False)

    def _backward(self, ctx: Any, csr: CSR, saved: Any, grad: Tensor | None) -> tuple[Any, ...]:
        if grad is None:
            return (None,) * (len(self.inputs) + len(self.options))
        gradients = self.gradients(csr, ctx.needs, saved, grad, *ctx.options)
        needed = (g if needs else None for g, needs in zip(gradients, ctx.needs, strict=True))
        return *needed, *[None] * len(self.options)

    def _setup(self, ctx: Any, inputs: Any, output: Any) -> None:
        rowptr, col, ctx.num_cols, *args = inputs
        self._keep(ctx, args, output, rowptr, col)

    def _backward_of_arrays(self, ctx: Any, grad: Tensor | None, *others: Any) -> tuple[Any, ...]:
        rowptr, col, *saved = ctx.saved_tensors
        csr = CSR._traced(rowptr, col, ctx.num_cols)
        return None, None, None, *self._backward(ctx, csr, saved, grad)


def _functions(operation: Operation) -> tuple[Any, Any]:
    """The autograd functions of ordinary calls, and of those under ``torch.func``."""

    def forward(ctx: Any, csr: CSR, *args: Any) -> Any:
        outputs = backend.compute(operation.name, csr, *args)
        ctx.csr = csr
        operation._keep(ctx, args, outputs)
        return outputs

    def backward(ctx: Any, grad: Tensor | None, *others: Any) -> Any:
        return None, *operation._backward(ctx, ctx.csr, ctx.saved_tensors, grad)

    def function(**methods: Any) -> Any:
        members = {name: staticmethod(method) for name, method in methods.items()}
        name = type(operation).__name__.lstrip("_")
        return type(name, (torch.autograd.Function,), members | {"generate_vmap_rule": True})

    return function(forward=forward, backward=backward), function(
        forward=lambda *args: operation.registered(*args),
        setup_context=operation._setup,
        backward=operation._backward_of_arrays,
    )
