"""The recipes that need real servers run on them, as they are written."""

import asyncio
import uuid

from redrive import App, Message
from tests.docs.test_examples import ROOT, blocks


def load_recipe(name, **replacements):
    source, names = blocks(ROOT / "docs/how-to" / name, "python")[0], {}
    for old, new in replacements.items():
        source = source.replace(old, new)
    exec(source, names)
    return names


async def test_the_bridge_moves_messages_from_rabbitmq_to_kafka_in_order(rabbitmq_url, kafka_url, monkeypatch):
    monkeypatch.setenv("TARGET_BROKER", kafka_url)
    topic = f"bridge-{uuid.uuid4().hex[:12]}"
    recipe = load_recipe("two-brokers.md", orders=topic)
    bridge, reader, moved = recipe["app"], App(topic), asyncio.Queue()

    @reader.consumer(f"{topic}.moved")
    async def read(message: Message):
        moved.put_nowait((message.body, message.key, message.headers["tenant"]))

    sent = [(body, b"a", b"north") for body in (b"1", b"\xff", None)]
    async with reader.running(broker=kafka_url), recipe["target"], bridge.running(broker=rabbitmq_url):
        for body, key, tenant in sent:
            await bridge.publish(topic, body, key=key, headers={"tenant": tenant})
        assert [await moved.get() for _ in sent] == sent


async def test_the_bulk_upsert_keeps_each_keys_last_level_and_loses_only_the_bad_row(
    postgres_database, tmp_path, monkeypatch
):
    monkeypatch.setenv("DATABASE_URL", postgres_database)
    recipe = load_recipe("batches.md")
    app, levels = recipe["app"], [("a", 1), ("b", -1), ("a", 2), ("c", 3)]
    async with app.running(f"sqlite:///{tmp_path}/broker.db") as runtime:
        await recipe["pool"].execute("CREATE TABLE stock (sku text PRIMARY KEY, count int CHECK (count >= 0))")
        await asyncio.gather(*(app.publish("stock-levels", {"sku": s, "count": n}, key=s) for s, n in levels))
        rows = "SELECT sku, count FROM stock"
        await runtime.until_idle()
        assert dict(await recipe["pool"].fetch(rows)) == {"a": 2, "c": 3}
