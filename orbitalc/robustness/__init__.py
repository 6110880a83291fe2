"""Attacks and certificates. They work on arrays and graphs only."""
