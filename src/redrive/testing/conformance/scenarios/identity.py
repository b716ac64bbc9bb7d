"""A message's id and its stored counts stay with it, whatever changes around it."""

from redrive import App, DeadLetter, Message, Policy, Retry, RetryLater, Rule
from redrive.deadletters import DeadLetters, Filter
from redrive.testing.conformance.harness import Harness
from redrive.testing.conformance.waiting import until


async def test_inserting_a_rule_does_not_shift_a_waiting_retrys_counts(broker: Harness) -> None:
    later = Rule(KeyError, RetryLater(2, 0.05), Retry(1, 3600))
    before, tries = broker.app(), []

    @before.consumer(broker.topic, policy=Policy(later))
    async def old(number: int) -> None:
        tries.append("old")
        raise KeyError

    await broker.fill(before, [1], key="a")
    async with broker.running(before) as runtime:
        await until(lambda: len(tries) == 3 and runtime.held())

    after = broker.app()

    @after.consumer(broker.topic, policy=Policy(Rule(ConnectionError, Retry(2, 0.01), DeadLetter()), later))
    async def new(number: int) -> None:
        tries.append("new")
        raise ConnectionError

    await broker.run(after)
    assert tries.count("new") == 3


async def test_a_message_keeps_its_id_through_retries_a_restart_and_a_replay(broker: Harness) -> None:
    ids = {}

    def app_that(fails: bool) -> App:
        app = broker.app()

        @app.consumer(broker.topic, policy=Policy(Rule(KeyError, Retry(1, 0.01), RetryLater(2, 0.05))))
        async def handle(number: int, message: Message) -> None:
            ids.setdefault(message.key, []).append(message.id)
            if fails:
                raise KeyError

        return app

    await broker.fill(failing := app_that(True), [1], key="a")
    await broker.run(failing, [1], key="b")
    async with broker.running(mended := app_that(False)) as runtime:
        await DeadLetters(runtime.broker, mended.consumers).replay(Filter(), by="ann", trial=0)
        await broker.idle(runtime)
    assert [len(seen) for seen in ids.values()] == [5, 5]
    assert [len(set(seen)) for seen in ids.values()] == [1, 1]
    assert ids[b"a"][0] != ids[b"b"][0]
