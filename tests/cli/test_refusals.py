"""What a broker cannot honour is refused before a command connects to it."""

import pytest


@pytest.mark.parametrize("command", [("dlq", "list"), ("console",)])
def test_a_broker_that_needs_state_is_not_called_without_it(shell, command):
    shell.write(
        "shop.py",
        """
        from redrive.brokers.port import Capabilities
        from redrive.brokers.sql.transport import SqlTransport

        SqlTransport.capabilities = Capabilities(no_store_because="it has no logs")
        SqlTransport.open = lambda _: os._exit(99)
        app = App("shop")

        @app.consumer("orders")
        async def handle(order: dict): ...
        """,
    )
    result = shell.run(*command, "shop:app", "--broker", "sqlite:///broker.db")
    assert result.returncode == 2
    assert "because it has no logs" in result.stderr
