"""Typed events, and the logs and health that are derived from them."""
