"""Consuming from the PostgreSQL broker, beside two job queues on the same server."""
