from tests.cli.conftest import any_broker, refused_port, shell, topic

__all__ = ["any_broker", "refused_port", "shell", "topic"]
