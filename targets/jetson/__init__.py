"""Bundles for NVIDIA Jetson boards, which TensorRT builds into engines."""
