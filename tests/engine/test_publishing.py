"""A message is settled only after what it published, or its own copy, is confirmed."""

import asyncio
import contextlib
import contextvars

import pytest

from redrive import DeadLetter, PublishError, Retry, RetryLater, Rule, Skip

AGAIN = Rule(PublishError, Retry(5, 1))


@pytest.mark.parametrize("ending", [None, Skip])
def test_a_publish_that_is_not_awaited_still_holds_the_message(app, start, times, ending):
    async def handler(number: int):
        app.publish("out", number).close()
        if ending:
            raise ending

    kit = start(AGAIN, handler=handler, keys="a")
    kit.refuse_publishes("out", times=2)
    kit.run_until_idle()
    assert times(kit, "a") == [0, 1, 2]
    assert len(kit.published("out")) == 1


def test_a_publish_left_to_a_task_still_holds_the_message(app, start, times):
    async def handler(number: int):
        task = asyncio.create_task(app.publish("out", number))
        task.add_done_callback(lambda task: task.exception())

    kit = start(AGAIN, handler=handler, keys="aa")
    kit.lose_confirms("out", times=1)
    kit.run_until_idle()
    assert times(kit, "a") == [0, 31, 31]
    assert [found.json() for found in kit.published("out")] == [0, 0, 1]


def test_a_failed_publish_that_the_handler_caught_is_its_own_affair(app, start):
    async def handler(number: int):
        with contextlib.suppress(PublishError):
            await app.publish("out", number)

    kit = start(AGAIN, handler=handler, keys="a")
    kit.refuse_publishes("out")
    kit.run_until_idle()
    assert len(kit.tries) == 1


def test_one_tries_failed_publish_does_not_fail_the_next_message(app, start):
    async def handler(number: int):
        if number == 0:
            app.publish("out", number).close()
            raise KeyError

    kit = start(Rule(Exception, DeadLetter()), handler=handler, keys="ab", concurrency=1)
    kit.refuse_publishes("out")
    kit.run_until_idle()
    assert [letter.key for letter in kit.dead_letters()] == [b"a"]


def test_a_plain_handler_publishes_with_publish_sync_only(app, start):
    def handler(number: int):
        (app.publish_sync if number else app.publish)("out", number)

    kit = start(AGAIN, Rule(Exception, DeadLetter()), handler=handler, keys="ab", concurrency=1)
    kit.lose_confirms("out", times=1)
    kit.run_until_idle()
    assert "use publish_sync()" in kit.dead_letters()[0].failure.error_message
    assert [(found.json(), found.at) for found in kit.published("out")] == [(1, 0), (1, 31)]


@pytest.mark.parametrize(
    ("step", "destination"),
    [(DeadLetter(), "in.app.error"), (RetryLater(1, 5), "in.app.retry")],
    ids=["error", "retry"],
)
def test_a_refused_copy_holds_its_key_without_a_hot_loop_and_readiness_says_why(start, times, step, destination):
    kit = start(Rule(ValueError, step), keys="aab")
    kit.fail(ValueError, times=1)
    with kit.refuse_publishes(destination) as refusal:
        kit.run_for(600)
        (reason,) = kit.members[0].runtime.problems()
        assert "in[0]@0 is held" in reason and "PublishRefused" in reason
        assert refusal.strikes < 150
        assert (times(kit, "a"), times(kit, "b")) == ([0], [0])
    kit.run_until_idle()
    assert len(kit.published(destination)) == 1
    assert not kit.members[0].runtime.problems()


def test_a_crash_before_the_copy_is_confirmed_loses_nothing(start):
    kit = start(Rule(ValueError, DeadLetter()), keys="a")
    kit.fail(ValueError)
    kit.refuse_publishes(duration=10)
    kit.after(5, kit.members[0].kill)
    kit.run_until_idle()
    assert len(kit.dead_letters()) == 1


user = contextvars.ContextVar("user", default="nobody")


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize("fails", [False, True])
def test_a_context_variable_does_not_reach_the_next_message(start, plain, fails):
    seen = []

    def remember(number: int):
        seen.append(user.get())
        user.set(f"user {number}")
        if fails:
            raise KeyError

    async def remember_async(number: int):
        remember(number)

    kit = start(
        Rule(KeyError, Retry(1)), handler=remember if plain else remember_async, keys="aab", concurrency=1, park_for=0
    )
    kit.run_until_idle()
    assert seen == ["nobody"] * (6 if fails else 3)


@pytest.mark.parametrize(("value", "kept"), [({"new": 1}, False), (b"the same bytes", True)])
def test_a_schema_header_is_passed_on_only_with_a_raw_body(start, value, kept):
    kit = start()
    kit.publish("out", value, headers={"__value_schema_id": b"\x01old", "tenant": "a"})
    (sent,) = kit.published("out")
    assert ("__value_schema_id" in sent.headers, sent.headers["tenant"]) == (kept, b"a")
