"""A try answers for all of its own work, and for nothing else."""

import asyncio
import concurrent.futures
import contextlib
import functools

import pytest

from redrive import ConfigError, DeadLetter, Guard, Pause, PublishError, Retry, Rule, Stopped, Unavailable

AT_ONCE = Rule(Exception, DeadLetter())


def forgets_await(function):
    @functools.wraps(function)
    async def wrapper(number: int):
        return function(number)

    return wrapper


def starts_a_task(function):
    @functools.wraps(function)
    async def wrapper(number: int):
        return asyncio.ensure_future(function(number))

    return wrapper


def plain(function):
    def wrapper(number: int):
        return function(number)

    return wrapper


@pytest.mark.parametrize(
    "decorators", [[forgets_await], [forgets_await, forgets_await], [starts_a_task], [forgets_await, plain]]
)
def test_work_that_a_handler_returns_undone_is_awaited(start, decorators):
    done = []

    async def handler(number: int):
        await asyncio.sleep(1)
        if number == 1:
            raise KeyError
        done.append(number)

    for decorate in decorators:
        handler = decorate(handler)
    kit = start(AT_ONCE, handler=handler, keys="abc")
    kit.run_until_idle()
    assert sorted(done) == [0, 2]
    assert [letter.key for letter in kit.dead_letters()] == [b"b"]


def test_a_future_from_a_thread_pool_is_awaited(start):
    def handler(number: int):
        future = concurrent.futures.Future()
        future.set_exception(KeyError())
        return future

    kit = start(AT_ONCE, handler=handler, keys="a")
    kit.run_until_idle()
    assert [letter.failure.error_type for letter in kit.dead_letters()] == ["KeyError"]


def returns_a_generator(number: int):
    return (print(number) for _ in range(1))


async def returns_an_async_generator(number: int):
    async def work():
        yield number

    return work()


@pytest.mark.parametrize("handler", [returns_a_generator, returns_an_async_generator])
def test_a_returned_generator_stops_the_app_and_settles_nothing(start, handler):
    kit = start(handler=handler, keys="aa")
    with pytest.raises(Stopped, match=f"{handler.__name__} returned a generator"):
        kit.run_until_idle()
    assert kit.server.groups["in", "app"].backlog == 2
    assert len(kit.tries) == 1


def test_an_object_whose_call_is_a_generator_is_refused(app):
    class Handler:
        def __call__(self, number: int):
            yield number

    with pytest.raises(ConfigError, match="Handler is a generator"):
        app.consumer("in")(Handler())


def test_a_background_tasks_failed_publishes_fail_no_message(app, start):
    tasks, caught = [], []

    async def heartbeat():
        while True:
            try:
                await app.publish("beats", 1)
            except PublishError as error:
                caught.append(error)
            await asyncio.sleep(0.3)

    async def handler(number: int):
        if not tasks:
            tasks.append(asyncio.create_task(heartbeat()))
        await asyncio.sleep(1)

    kit = start(AT_ONCE, handler=handler, keys="abcdef", concurrency=1)
    kit.refuse_publishes("beats")
    kit.run_until(lambda: len(kit.tries) == 6 and kit.tries[-1].ended_at)
    kit.run_for(1)
    assert len(caught) > 15
    assert not kit.dead_letters()


@pytest.mark.parametrize(("catches", "letters"), [(True, 0), (False, 1)])
def test_a_publish_in_a_handlers_task_fails_the_try_only_if_the_task_dies_of_it(app, start, catches, letters):
    async def send():
        with contextlib.suppress(*[PublishError] * catches):
            await app.publish("out", 1)

    async def handler(number: int):
        task = asyncio.create_task(send())
        task.add_done_callback(lambda task: task.exception())
        await asyncio.sleep(0)

    kit = start(AT_ONCE, handler=handler, keys="a")
    kit.lose_confirms("out")
    kit.run_until_idle()
    assert len(kit.dead_letters()) == letters


def test_a_background_tasks_guarded_calls_do_not_end_an_outage(start, trickle):
    guard, tasks = Guard("partner", breaker=None), []

    @guard
    async def call(healthy):
        if not healthy:
            raise Unavailable

    async def ping():
        while True:
            await call(True)
            await asyncio.sleep(0.1)

    async def handler(number: int):
        if not tasks:
            tasks.append(asyncio.create_task(ping()))
        elif number == 1:
            await call(False)
        await asyncio.sleep(0.5)

    kit = start(Rule(Unavailable, Pause(), Retry(2, 1), DeadLetter()), handler=handler, keys="ab", concurrency=1)
    trickle(kit, 1, 60)
    kit.run_for(60)
    assert not kit.dead_letters()
    assert len(kit.members[0].runtime.held()) == 1
