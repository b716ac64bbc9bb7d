"""Consuming from Kafka."""
