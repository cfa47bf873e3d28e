"""A random order of more items than memory could list."""

import numpy as np
import torch
from torch import Tensor

from lightning_gnn.graph.virtual import VirtualTensor

ROUNDS = 6


def permutation(count: int, seed: int) -> VirtualTensor:
    """The numbers below ``count`` in a random order, each computed from its position.

    A Feistel network permutes the numbers of so many bits. One that comes out too large goes
    through again (Black and Rogaway 2002, "Ciphers with Arbitrary Finite Domains").
    """
    half = np.uint64(max(1, (count.bit_length() + 1) // 2))
    mask = (np.uint64(1) << half) - np.uint64(1)
    keys = np.random.SeedSequence(seed).generate_state(ROUNDS, np.uint64)

    def permuted(numbers: np.ndarray) -> np.ndarray:
        left, right = numbers >> half, numbers & mask
        for key in keys:
            mixed = (right + key) * np.uint64(0xBF58476D1CE4E5B9)
            mixed = (mixed ^ (mixed >> np.uint64(31))) * np.uint64(0x94D049BB133111EB)
            left, right = right, left ^ (mixed >> np.uint64(32) & mask)
        return left << half | right

    def read(positions: Tensor) -> Tensor:
        numbers = permuted(positions.numpy().astype(np.uint64))
        while len(too_large := np.flatnonzero(numbers >= count)):
            numbers[too_large] = permuted(numbers[too_large])
        return torch.from_numpy(numbers.astype(np.int64))

    return VirtualTensor("training items", (count,), torch.long, read, lambda: False)
