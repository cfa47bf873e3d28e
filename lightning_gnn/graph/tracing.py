"""Tell whether torch is recording the code, rather than running it on values."""

import torch


def tracing() -> bool:
    """Whether this code runs under ``torch.compile``, ``torch.export`` or ``torch.func``.

    Tensors then have no values that NumPy could read, and none of them may be kept in a cache.
    """
    # is_compiling() would also be true in the loader's threads, while another thread compiles.
    return (
        torch.compiler.is_dynamo_compiling()
        or torch._C._are_functorch_transforms_active()
        or torch.compiler.is_exporting()
    )
