"""Inner loops: each `name.py` (Numba) stands beside its `name.cu` (CUDA)."""
