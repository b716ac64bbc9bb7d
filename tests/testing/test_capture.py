"""The kit takes what a `Publisher` sends."""

import asyncio

import pytest

from redrive import App, ConfigError, Publisher
from redrive.testing import Kit

publisher = Publisher()


def shop():
    app = App("shop")

    @app.consumer("orders")
    async def bill(number: int):
        publisher.publish("bills", number).close()

    @app.consumer("bills")
    def mail(number: int):
        publisher.publish_sync("mails", number)

    return app


def test_messages_from_the_test_and_from_handlers_reach_the_kits_broker(monkeypatch):
    async def view():
        await publisher.publish("orders", 2, delay=60)

    with Kit(shop()) as kit:
        publisher.publish_sync("orders", 1, routing_key="eu")
        asyncio.run(view())
        assert [each.routing_key for each in kit.published("orders")] == ["eu", None]
        kit.refuse_publishes("bills", times=1)
        kit.run_until_idle()
        assert [(each.json(), each.at >= 60) for each in kit.published("mails")] == [(1, False), (2, True)]
        assert sum(attempt.source == "orders" for attempt in kit.tries) == 3
    monkeypatch.delenv("REDRIVE_BROKER", raising=False)
    with pytest.raises(ConfigError, match="No broker"):
        publisher.publish_sync("orders", 1)
