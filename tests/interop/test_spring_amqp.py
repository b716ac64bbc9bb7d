"""redrive on a queue whose failures Spring AMQP has set aside."""

import asyncio
import uuid

import pika
import pytest

pytestmark = [pytest.mark.timeout(600), pytest.mark.filterwarnings("ignore:BlockingConnection is deprecated")]


@pytest.fixture
def channel(rabbitmq_url):
    with pika.BlockingConnection(pika.URLParameters(f"{rabbitmq_url}?heartbeat=0")) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        yield channel


@pytest.mark.parametrize(
    ("style", "error_type", "said"),
    [
        ("republished", "", "refused by Spring"),
        ("with a trace", "ListenerExecutionFailedException", "refused by Spring"),
        ("rejected", "rabbitmq.rejected", "dead-lettered it from"),
    ],
)
async def test_springs_dead_letters_are_listed_and_replayed(
    rabbitmq_url, channel, spring, redrive, style, error_type, said
):
    queue = f"spring-{uuid.uuid4().hex[:12]}"
    errors = f"{queue}.errors"
    dead_letters = f"Queue({errors!r}, type='classic')"
    if style != "rejected":
        arguments, settings = {}, {"errors": errors, "trace": style == "with a trace"}
        consumer = f"Queue({queue!r}, type='classic', declare=False), error={dead_letters}"
    else:
        arguments, settings = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": errors}, {}
        consumer = f"Queue({queue!r}, type='classic', arguments={arguments!r}, dead_letters={dead_letters})"
    channel.queue_declare(errors, durable=True)
    channel.queue_declare(queue, durable=True, arguments=arguments)
    for body in (b"fine", b"fail"):
        channel.basic_publish("", queue, body, pika.BasicProperties(headers={"own": "kept"}, delivery_mode=2))
    theirs = await spring("AmqpDeadLetters", url=rabbitmq_url, queue=queue, **settings)
    await theirs.until(lambda: channel.queue_declare(errors, passive=True).method.message_count)
    await theirs.stop()

    run = redrive(rabbitmq_url, consumer)
    [letter] = await run("dlq list shop:app --json")
    assert (letter["kind"], letter["body"]) == ("error", "fail")
    assert letter["error_type"].endswith(error_type) and said in letter["error_message"]

    await run("topology shop:app apply")
    await run(f"dlq replay shop:app {letter['id']} --yes")
    [handled], left = await asyncio.gather(run("run shop:app --until-idle"), run("dlq list shop:app --json"))
    assert (handled["body"], handled["attempt"], handled["replayed"], left) == ("fail", 1, True, [])
    assert handled["headers"]["own"] == "kept"
    assert not [name for name in handled["headers"] if name.startswith(("x-exception", "x-death"))]
