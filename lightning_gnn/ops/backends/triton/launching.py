"""Choose a kernel's tiles, and launch it over a CSR's rows or edges."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from torch import Tensor

from lightning_gnn.graph.csr import CSR
from lightning_gnn.ops.backends import LaunchError

# A warp holds a tile of so many numbers. With 128 of them in a row, each of its 32 threads reads
# 16 bytes at once, and sums over the edges without the others.
WARP_TILE, WARP_ROW = 1024, 128
MAX_EDGES, MAX_WARPS = 32, 8

_chunk = ContextVar("chunk", default=512)


@contextmanager
def splitting_at(chunk: int) -> Iterator[None]:
    """Split hubs into chunks of so many edges."""
    token = _chunk.set(chunk)
    try:
        yield
    finally:
        _chunk.reset(token)


def tiling(heads: int, size: int, *, whole_rows: bool = True) -> dict[str, int]:
    """The kernel's constants for rows of ``heads`` parts. A tile may hold only some of each."""
    tile_heads, tile_size = power_of_two(heads), power_of_two(size)
    if not whole_rows:
        tile_size = min(tile_size, max(WARP_ROW // tile_heads, 32))
    width = tile_heads * tile_size
    warps = min(max(width // WARP_ROW, 1), MAX_WARPS)
    edges = min(max(warps * WARP_TILE // width, 1), MAX_EDGES)
    return dict(HEADS=heads, SIZE=size, E=edges, H=tile_heads, S=tile_size, num_warps=warps)


def power_of_two(number: int) -> int:
    """The least one that is not below the number."""
    return 1 << max(number - 1, 0).bit_length()


def partial_results(csr: CSR, like: Tensor, width: int) -> Tensor:
    """Room for ``width`` numbers of each chunk."""
    return like.new_empty(csr.num_edges // _chunk.get(), width)


def over_rows(kernel: Any, csr: CSR, *args: Any, **constants: Any) -> None:
    """Launch a kernel for the chunks of hubs, if there may be any, and then for the rows."""
    chunk = _chunk.get()
    parts = max(-(-constants["SIZE"] // constants["S"]), 1)
    args = csr.rowptr, csr.num_rows, chunk, *args
    if csr._longest_row_at_most >= chunk:
        launch(kernel, (csr.num_edges // chunk, parts), *args, PARTIAL=True, **constants)
    launch(kernel, (csr.num_rows, parts), *args, PARTIAL=False, **constants)


def over_edges(kernel: Any, num_edges: int, *args: Any, **constants: Any) -> None:
    """Launch a kernel with one program for each tile of edges."""
    launch(kernel, (-(-num_edges // constants["E"]),), num_edges, *args, **constants)


def launch(kernel: Any, grid: tuple[int, ...], *args: Any, **constants: Any) -> None:
    """Run a kernel, which is compiled on its first use with these types and constants."""
    if grid[0]:
        try:
            kernel[grid](*args, **constants, enable_fp_fusion=True)
        except Exception as error:  # the compiler's stages raise many kinds
            raise LaunchError(f"{type(error).__name__}: {error}") from error


def packed(*tensors: Tensor | None) -> list[Any]:
    """The tensors without gaps between their rows, as the kernels read them."""
    return [None if tensor is None else tensor.contiguous() for tensor in tensors]
