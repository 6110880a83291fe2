"""The `cpu` target: generated C, built by the system compiler."""
