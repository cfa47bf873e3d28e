"""Numba kernels for float32 and float64 tensors on the CPU."""
