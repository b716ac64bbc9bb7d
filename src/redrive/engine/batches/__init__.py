"""Batch handlers: when a batch closes, and how a failure is narrowed down to its culprits."""
