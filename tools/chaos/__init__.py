"""Runs workers under load on real servers, breaks things, and accounts for every message."""
