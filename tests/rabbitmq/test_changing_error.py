"""`error=` can change while the source queue, whose arguments cannot, keeps its messages."""

import pytest

from redrive import ConfigError
from redrive.rabbitmq import Exchange, Queue
from tests.rabbitmq.support import NO_RETRY, fail, until


def declare_as_first_released(other, name, exchange, key, **more):
    """The arguments that the first release gave a source queue."""
    other.declare(
        name,
        x_queue_type="quorum",
        x_consumer_timeout=31_536_000_000,
        x_dead_letter_exchange=exchange,
        x_dead_letter_routing_key=key,
        x_delivery_limit=1_000_000_000,
        x_dead_letter_strategy="at-least-once",
        x_overflow="reject-publish",
        **{"x_single_active_consumer": True} | more,
    )


async def run(other, app):
    async with app.running(other.url) as runtime:
        await runtime.until_idle()
        return (await runtime.broker.check([app.subscription])).notes


@pytest.mark.parametrize(
    ("exchange", "key"),
    [("{}.g.error", ""), ("{}.earlier", ""), ("", "{}.earlier"), ("amq.topic", "failed"), ("", "{}" + "n" * 200)],
)
async def test_a_queue_of_the_first_release_keeps_its_messages_under_a_new_error(other, exchange, key):
    declare_as_first_released(other, other.name, exchange.format(other.name), key.format(other.name))
    other.publish("", other.name, b"waiting")
    app = other.app(Queue(other.name), fail, policy=NO_RETRY, error=f"{other.name}.new")
    notes = await run(other, app)
    other.delete((key or exchange).format(other.name))
    assert other.take(f"{other.name}.new")[1] == b"waiting"
    assert any(f"{other.name} was declared with another error=" in note for note in notes)


async def test_error_can_become_an_exchange_and_a_queue_again(other):
    for number, error in enumerate([None, Exchange("amq.topic", other.name), f"{other.name}.new"]):
        app = other.app(error=error)
        notes = await run(other, app)
        assert sum("another error=" in note for note in notes) == (2 if number else 0)
    del other.apps[1]  # Cleaning up may not delete amq.topic.


@pytest.mark.parametrize("kind", ["quorum", "classic"])
@pytest.mark.parametrize("deleted", [False, True])
async def test_what_rabbitmq_dead_letters_the_old_way_is_kept_and_listed(other, kind, deleted):
    source = Queue(other.name, type=kind)
    await run(other, other.app(source))
    if deleted:
        other.delete(f"{other.name}.g.error")
    app = other.app(source, error=f"{other.name}.new")
    await run(other, app)
    other.publish("", other.name, b"late", expiration="1")
    await until(lambda: other.count(f"{other.name}.g.error"))
    for _ in range(2):
        [letter] = await other.letters(app)
        assert (letter.body, letter.failure.error_type) == (b"late", "rabbitmq.expired")


async def test_another_difference_is_still_found_behind_the_changed_error(other):
    declare_as_first_released(other, other.name, f"{other.name}.g.error", "", x_max_length=5)
    with pytest.raises(ConfigError, match="x-max-length is '5' on the broker and not set in the app"):
        await run(other, other.app(Queue(other.name), error=f"{other.name}.new"))


async def test_a_queue_that_rejects_its_failures_must_lead_where_the_app_says(other):
    declare_as_first_released(other, other.name, "", f"{other.name}.elsewhere")
    with pytest.raises(ConfigError, match="x-dead-letter-routing-key is"):
        await run(other, other.app(Queue(other.name, dead_letters=Queue(f"{other.name}.dead"))))
