"""`redrive demo`."""

import asyncio
import secrets
import shlex
from collections.abc import Coroutine
from contextlib import suppress
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import quote

from redrive.brokers.choose import broker_identity, broker_url
from redrive.brokers.records import Record
from redrive.brokers.shared.broker import Broker
from redrive.brokers.subscription import Subscription
from redrive.cli.commands.demo.ledger import build_ledger
from redrive.cli.commands.demo.on_call import OnCall
from redrive.cli.commands.demo.payments import Payments
from redrive.cli.commands.demo.screen import Screen, print_ledger
from redrive.cli.commands.demo.shop import Sent, build_app, make_orders
from redrive.cli.connection import connected, terminal_health
from redrive.cli.exits import Exit, Failed
from redrive.cli.loop import run_cancellable
from redrive.cli.parameters import BrokerUrl, Options, client_options
from redrive.cli.terminal import out
from redrive.deadletters import DeadLetters
from redrive.errors import PublishError
from redrive.service import Service
from redrive.telemetry.logs import logger

_ORDERS = 2000
_OUTAGE_AFTER = 800
# A run that is not done by then gets its ledger all the same.
_TIMEOUT = 90.0


def demo(*, console: bool = False, broker: BrokerUrl = None, option: Options = None) -> None:
    """Watch a consumer meet a flaky dependency, an outage and bad messages.

    Without a broker it runs on a temporary SQLite file, which it removes.

    Args:
        console: Keep a shop running until Ctrl-C, and show it in the web console.
    """
    # A new topic each time, so that no run meets another's messages.
    topic = f"redrive-demo-{secrets.token_hex(4)}"
    with TemporaryDirectory(prefix="redrive-demo-") as folder:
        url, options = broker or f"sqlite:///{quote(folder)}/demo.db", client_options(option)
        if console:
            with suppress(KeyboardInterrupt):
                run_cancellable(_run_with_console(url, options, topic if broker else "orders"))
        else:
            run_cancellable(_run_once(url, options, topic))
    if broker:
        out.print(f"The run's messages stay on the broker, under names that start with {topic}.")


async def _run_with_console(url: str, options: dict[str, str], topic: str) -> None:
    from redrive.cli.commands.console import serve_console
    from redrive.cli.commands.demo.trade import build_shop, trade

    app = build_shop(topic)
    async with connected(app.broker(url, options, terminal_health())):
        pass  # A running app would wait for an absent broker for ever.
    out.print("A shop is billing orders. Its payment service goes down every 40 s, and some orders are bad.")
    out.print("Replay the orders in CHF: that bug is mended, and the orders parked behind them follow.")
    out.print("Those with negative amounts will fail again, so discard or release them.\n")
    target = shlex.join(["demo" if topic == "orders" else topic, "--broker", broker_identity(broker_url(url))])
    out.print(
        f"In another terminal, try `status`, `pause` or `dlq list`:\n\n  redrive status {target}\n", soft_wrap=True
    )
    logger.disabled = True
    async with app.running(url, options=options):
        await _until_one_ends(trade(app, topic), serve_console(app, Service(app, url, options)))


async def _run_once(url: str, options: dict[str, str], topic: str) -> None:
    orders, payments, rates = make_orders(_ORDERS), Payments(_OUTAGE_AFTER), {"GBP": 1.0}
    app = build_app(topic, payments, rates)
    subscription = app.consumers[0].subscription
    async with connected(app.broker(url, options, terminal_health())) as broker:
        out.print(f"Billing {len(orders):,} orders, some of them bad, through a payment service that drops one")
        out.print("call in ten and goes down for a while. Each customer's orders keep their order.\n")
        await _publish(broker, subscription, orders)
        runtime = app.running(url, options=options)
        screen = Screen(runtime, payments, len(orders))
        on_call = OnCall(payments, rates, screen.tell)
        with suppress(TimeoutError):
            async with asyncio.timeout(_TIMEOUT), runtime:
                await _until_one_ends(on_call.work(runtime, DeadLetters(runtime.broker, app.consumers)), screen.show())
        letters = [letter async for batch in broker.dead_letters(subscription) for letter in batch]
    ledger = build_ledger(orders, payments.charged, letters, on_call.replayed)
    print_ledger(ledger, letters)
    if not ledger.balances:
        raise Failed("The ledger does not balance.")


async def _publish(broker: Broker, subscription: Subscription, orders: list[Sent]) -> None:
    if faults := (await broker.apply([subscription])).faults:
        raise Failed("\n".join(faults), Exit.BROKER)
    try:
        await asyncio.gather(*{broker.publish(subscription.source, Record(sent.body, sent.key)) for sent in orders})
    except PublishError as error:
        raise Failed(f"The orders could not be published: {error}", Exit.BROKER) from None


async def _until_one_ends(*jobs: Coroutine[Any, Any, None]) -> None:
    work = [asyncio.create_task(job) for job in jobs]
    try:
        ended, _ = await asyncio.wait(work, return_when=asyncio.FIRST_COMPLETED)
        ended.pop().result()
    finally:
        for task in work:
            task.cancel()
        await asyncio.wait(work)
