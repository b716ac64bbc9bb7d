"""The RabbitMQ adapter. Start at `transport.py`; the import contract in pyproject.toml lists the layers below it."""
