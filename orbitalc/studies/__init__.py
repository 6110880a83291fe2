"""The operating-point search, and studies that repeat it over subjects and seeds."""
