"""The `cuda` target, and attacks as CUDA kernels."""
