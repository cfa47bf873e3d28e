"""Turn ``torch.compile(model)`` into a model whose encoder is compiled.

The rest of a step samples, logs and counts in Python, which would break the graph many times.
"""

from typing import Any

from lightning.pytorch.utilities.compile import to_uncompiled
from torch._dynamo import OptimizedModule

from lightning_gnn.encoders.compiled import Compiled


def with_compiled_encoder(model: Any) -> Any:
    """The model itself. It may be wrapped, or a Trainer may have compiled its steps."""
    if isinstance(model, OptimizedModule) and hasattr(model, "encoder"):
        compiler = model.dynamo_ctx
    elif getattr(model, "_compiler_ctx", None):
        compiler = model._compiler_ctx["dynamo_ctx"]
    else:
        return model
    model = to_uncompiled(model)
    model.encoder._compiled = Compiled(compiler)
    return model
