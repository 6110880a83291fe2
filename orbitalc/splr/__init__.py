"""SPLR-ELM: a fixed random layer of binary units, and a read-out that learns by adding."""
