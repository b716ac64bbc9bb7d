"""Consuming from RabbitMQ."""
