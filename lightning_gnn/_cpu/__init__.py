"""What the CPU kernels share: Numba, vector instructions, threads and reused buffers."""
