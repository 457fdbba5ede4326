"""numba plumbing, and the small kernels that several stages share."""
