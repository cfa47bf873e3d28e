"""Compile each kernel for two GPUs, with the arguments that the back end would launch it with."""

import pytest
import torch
import triton as compiler
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from lightning_gnn.ops import probation
from lightning_gnn.ops.backends import triton
from lightning_gnn.ops.backends.triton import launching

TYPES = {
    torch.float16: "*fp16",
    torch.bfloat16: "*bf16",
    torch.float32: "*fp32",
    torch.float64: "*fp64",
    torch.int32: "*i32",
    torch.int64: "*i64",
}


@pytest.fixture
def launches(monkeypatch):
    """The source and the warps of each distinct launch."""
    sources = {}

    def record(kernel, grid, *arguments, num_warps=4, **constants):
        given = dict(zip(kernel.arg_names, arguments, strict=False))
        constants |= {name: None for name, value in given.items() if value is None}
        signature = dict.fromkeys(kernel.arg_names, "constexpr") | {
            name: "i64" if isinstance(value, int) else TYPES[value.dtype]
            for name, value in given.items()
            if value is not None
        }
        source = ASTSource(kernel, signature, constants)
        sources[source.hash()] = source, num_warps

    monkeypatch.setattr(launching, "launch", record)
    return sources


@pytest.mark.parametrize("capability", [80, 90])
def test_every_kernel_compiles_without_atomics(capability, launches, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    with triton.splitting_at(probation.TRIAL_CHUNK):
        for function, arguments in probation._trials():
            getattr(triton, function)(*arguments)
    csr = arguments[0]
    for dtype in (torch.bfloat16, torch.float64):
        triton.weighted_sum(csr, None, torch.ones(csr.num_cols, 256, dtype=dtype))
    for fanout, replace in ((10, True), (25, False)):
        triton.draw_evenly(csr.counts, csr.counts, csr.counts, fanout, replace, 0)

    assert {source.name for source, _ in launches.values()} == {
        *("sum_rows", "max_rows", "dot_edges", "step_rows", "draw_rows"),
        *("attend_rows", "softmax_edges", "backward_to_sources", "v2_backward_to_rows"),
    }
    for source, warps in launches.values():
        target = GPUTarget("cuda", capability, 32)
        code = compiler.compile(
            source, target=target, options={"num_warps": warps, "enable_fp_fusion": True}
        ).asm
        assert code["cubin"] and f"sm_{capability}" in code["ptx"]
        assert "atom." not in code["ptx"], source.name
