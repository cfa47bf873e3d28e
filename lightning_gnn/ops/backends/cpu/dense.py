"""Dense products of many rows, through oneDNN where torch's usual library is slower.

MKL leaves AVX-512 unused on AMD's processors, and then takes twice as long. torch reaches oneDNN in
single precision only through convolutions, so the rows become the pixels of a 1 x 1 convolution.
"""

import platform
from functools import cache
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.grad import conv2d_weight

# oneDNN compiles a kernel for each shape, so all chunks have one. With fewer images, torch would
# not call it on one thread.
IMAGES, CHUNK_ROWS = 16, 4096
# A narrower product is bound by memory, and gains nothing.
MIN_WIDTH = 64


@cache
def is_faster() -> bool:
    """Whether this is such a processor. A timed trial could make two runs differ."""
    has_both = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
    if not has_both or torch.backends.cpu.get_cpu_capability() != "AVX512":
        return False
    details = Path("/proc/cpuinfo")
    return "AuthenticAMD" in (details.read_text() if details.exists() else platform.processor())


def _chunks(x: Tensor, width: int) -> list[slice]:
    """The runs of rows that oneDNN takes. Those after the last are left to torch."""
    suits = x.dtype is torch.float32 and x.is_contiguous() and min(x.shape[1], width) >= MIN_WIDTH
    count = len(x) // CHUNK_ROWS if suits and is_faster() else 0
    return [slice(i * CHUNK_ROWS, (i + 1) * CHUNK_ROWS) for i in range(count)]


def _as_images(rows: Tensor) -> Tensor:
    return rows.view(IMAGES, -1, 1, rows.shape[1]).permute(0, 3, 1, 2)


def affine_into(out: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """``out = x @ weight.T + bias``, without gradients."""
    chunks = _chunks(x, len(weight))
    kernel = weight.contiguous()[:, :, None, None] if chunks else weight
    for rows in chunks:
        _as_images(out[rows]).copy_(functional.conv2d(_as_images(x[rows]), kernel, bias))
    rest = slice(len(chunks) * CHUNK_ROWS, None)
    if bias is None:
        torch.mm(x[rest], weight.t(), out=out[rest])
    else:
        torch.addmm(bias, x[rest], weight.t(), out=out[rest])
    return out


def weight_gradient(grad: Tensor, x: Tensor) -> Tensor:
    """``grad.T @ x``."""
    chunks = _chunks(x, grad.shape[1]) if grad.is_contiguous() else []
    rest = slice(len(chunks) * CHUNK_ROWS, None)
    total = grad[rest].t() @ x[rest]
    for rows in chunks:
        images, shape = (_as_images(x[rows]), _as_images(grad[rows])), [*total.shape, 1, 1]
        total = total + conv2d_weight(images[0], shape, images[1])[:, :, 0, 0]
    return total
