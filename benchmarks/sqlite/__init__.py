"""Consuming from the embedded SQLite broker."""
