"""A CPU-bound handler under `redrive run --workers`."""
