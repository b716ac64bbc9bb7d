"""Batch handlers on Kafka: bulk upserts into PostgreSQL, with and without bad rows."""
