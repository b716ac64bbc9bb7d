"""Benchmarks: redrive and its peers, in turn, on the same broker and data."""
