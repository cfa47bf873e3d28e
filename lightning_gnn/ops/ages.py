"""An encoding of time spans."""

import torch
from torch import Tensor


def encode_ages(ages: Tensor, width: int) -> Tensor:
    """``[..., width]`` sines and cosines of each age's logarithm; zeros for an age of 0 or less.

    Another unit of time only shifts the phases, so seconds serve as well as years.
    """
    frequencies = torch.logspace(-3, 1, width // 2, base=2, device=ages.device)
    phases = ages.clamp(min=1e-30).log()[..., None] * frequencies
    return torch.cat([phases.sin(), phases.cos()], -1) * (ages > 0)[..., None]
