"""Renders loop nests as CUDA kernels."""
