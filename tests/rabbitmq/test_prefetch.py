"""An unordered consumer's prefetch grows while failing messages fill it, and shrinks again."""

from tests.rabbitmq.support import fill, until

# It is the prefetch at a concurrency of 8.
PREFETCH = 128


async def test_healthy_messages_get_past_failing_ones_that_fill_an_unordered_prefetch(other):
    handled, is_down = set(), True

    async def handle(message):
        if is_down and int(message.body) < PREFETCH + 10:
            raise ConnectionRefusedError
        handled.add(int(message.body))

    def consumers():
        with other.channel() as channel:
            return channel.queue_declare(f"{other.name}.g", passive=True).method.consumer_count

    app = other.app(handler=handle, order=None, concurrency=8)
    async with app.running(other.url) as runtime:
        await fill(app, other.name, PREFETCH + 50)
        await until(lambda: len(handled) == 40)
        await until(lambda: consumers() > 1)
        is_down = False
        await runtime.until_idle()
        await until(lambda: consumers() == 1)
    assert handled == set(range(PREFETCH + 50))
    assert other.count(f"{other.name}.g") == 0
