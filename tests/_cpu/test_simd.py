import numba
import numpy as np

from lightning_gnn._cpu import simd


def test_the_vector_exponential_has_single_precision():
    x = np.append(np.linspace(-79, 5, 10_001, dtype=np.float32), np.float32([-100, -np.inf]))
    actual = x.copy()
    numba.njit(lambda values: simd.exp(values, len(values)))(actual)
    assert np.abs(actual[:-2] / np.exp(x[:-2].astype(float)) - 1).max() < 4e-7
    assert not actual[-2:].any()
