import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from redrive import Backoff, Ignore, Pause, Retry, RetryLater, Rule
from redrive.policy.schedule import schedule, total_wait


@pytest.fixture
def explain(shell, call, monkeypatch):
    monkeypatch.delenv("REDRIVE_BROKER")
    # Guards that other tests left in this process are not this app's.
    monkeypatch.setattr("redrive.cli.commands.explain.live_guards", list)

    def explain(rules, *arguments, settings="", body="dict"):
        source = f"""
            app = App("billing")

            @app.consumer("orders", policy=Policy({rules}), {settings})
            async def bill(order: {body}): ...
        """
        shell.write("shop.py", source)
        result = call("explain", "shop:app", *arguments)
        assert result.returncode == 0, result.stderr
        return result.stdout

    return explain


def rows(text):
    return [re.split(r"\s{2,}", line.strip())[:3] for line in text.splitlines() if re.match(r"\s+\d", line)]


def test_it_prints_each_try_its_wait_and_the_total(explain):
    text = explain("Rule(Exception, Pause(), Retry(3, Backoff(0.1, factor=1.2, jitter=None)), Invalid())")
    assert rows(text) == [
        ["1", "-", "-"],
        ["2", "100 ms", "100 ms"],
        ["3", "120 ms", "220 ms"],
        ["4", "144 ms", "364 ms"],
    ]
    assert "After 4 tries and 364 ms of waiting: set aside as invalid, in orders.billing.invalid." in text
    assert text.endswith("No settings conflict.\n")


@pytest.mark.parametrize(
    ("rules", "defaults"),
    [
        ("", ["TimedOut, Status(500)", "Unavailable, Status(401)", "Exception", "BadMessage"]),
        ("Rule(Unavailable, Pause(), Retry(1))", ["Unavailable, Status(401)", "Exception", "BadMessage"]),
        ("Rule(Exception, Stop())", ["BadMessage"]),
        ("Rule(Exception, Stop()), Rule(BadMessage, Ignore())", []),
    ],
)
def test_it_shows_only_the_default_rules_that_still_apply(explain, rules, defaults):
    text = explain(rules)
    assert re.findall(r"Default rule: (.*\S)", text) == defaults
    assert "Warning" not in text


@pytest.mark.parametrize(
    ("rules", "warning"),
    [
        ("Rule(LookupError, Invalid()), Rule(KeyError, Ignore())", "Rule 2 (KeyError) is shadowed"),
        ("Rule(Unavailable, Pause(), Retry(1)), Rule(Status(429), Retry(9))", "Rule 2 (Status(429)) is shadowed"),
        ("Rule(Status(400), Invalid()), Rule((Status(400), KeyError), Retry(1))", "never sees Status(400)"),
        ("Rule(KeyError, Retry(None), Invalid())", "never reaches the steps after Retry(None)"),
        ("Rule(KeyError, Retry(None, Backoff(1)))", "grow without limit"),
        ("Rule(KeyError, RetryLater(1))", "gives up this consumer's order"),
        ("Rule(KeyError, Retry(8, 86400))", "can wait 8 d, longer than Kafka's default retention"),
        ("Rule(OSError, Retry(2))", "has no Pause(), so in an outage it gives up on healthy messages after 3 tries"),
        ("Rule(Exception, Pause(), Retry(1), Ignore())", "loses messages for good"),
    ],
)
def test_it_warns_of_conflicts(explain, rules, warning):
    assert warning in explain(rules)


def test_it_does_not_warn_of_what_does_not_conflict(explain):
    rules = "Rule(When(bool), Invalid()), Rule(KeyError, RetryLater(8, 86400)), Rule(LookupError, Invalid())"
    assert "Warning" not in explain(rules, "--broker", "sqlite:///unused.db", settings="order=None")


@pytest.mark.parametrize(
    ("queue", "broker", "place"),
    [
        ("dead_letters='orders.dlq'", "", "orders.dlq"),
        ("arguments={'x-dead-letter-exchange': 'dlx'}", "amqp://127.0.0.1:1", "the exchange dlx"),
        ("dead_letters='orders.dlq'", "sqlite:///unused.db", "orders.billing.error"),
    ],
)
def test_it_names_a_queues_own_dead_letter_destination(shell, call, explain, queue, broker, place):
    source = f"""
        from redrive.rabbitmq import Queue
        app = App("billing")

        @app.consumer(Queue("orders", {queue}))
        async def bill(order: dict): ...
    """
    shell.write("shop.py", source)
    assert f"dead-lettered to {place}." in call("explain", "shop:app", "--broker", broker).stdout


def test_json_gives_seconds(explain):
    first = json.loads(explain("Rule(KeyError, Retry(None, 2))", "--json").splitlines()[0])
    assert (first["matches"], first["ending"]) == ("KeyError", None)
    assert first["retries"] == [
        {"first_try": 2, "last_try": None, "step": "Retry", "wait": 2, "last_wait": 2, "total_wait": None}
    ]


def test_nested_retries_are_multiplied_out(shell):
    shell.write(
        "shop.py",
        """
        app = App("billing")
        users = Guard("users", timeout=2, retry=Retry(2, 1))

        @app.consumer("orders", timeout=5, policy=Policy(Rule(Unavailable, Pause(), Retry(3, 10))))
        async def bill(order: dict): ...
        """,
    )
    text = shell.run("explain", "shop:app").stdout
    assert "4 tries (the rule for Unavailable) of 3 calls each: 12 calls in 50 s" in text
    assert "guard 'users' can take 8 s, but the handler's timeout is 5 s" in text
    assert rows(text.partition("Guard 'users'")[2]) == [["1", "-", "-"], ["2", "1 s", "1 s"], ["3", "1 s", "2 s"]]


backoffs = st.builds(
    Backoff, st.sampled_from([0, 0.1, 3]), factor=st.sampled_from([1, 1.01, 2, 10]), max=st.sampled_from([None, 3, 60])
)


@given(st.lists(st.builds(Retry, st.integers(0, 70), backoffs) | st.builds(RetryLater, st.integers(0, 5), backoffs)))
def test_the_schedule_is_the_ladder_that_the_engine_climbs(steps):
    rule = Rule(Exception, Pause(), Retry(1), *steps, Ignore())
    plan = schedule(rule)
    rungs = [rule.rung(climbed) for climbed in range(plan.tries - 1)]
    waits = [rung.step.backoff.delay(rung.number) for rung in rungs]
    assert rule.rung(plan.tries - 1).step == plan.ending
    assert [number for stage in plan.stages for number in range(stage.first, stage.last + 1)] == [
        *range(2, plan.tries + 1)
    ]
    for stage in plan.stages:
        assert (stage.wait, stage.last_wait) == (waits[stage.first - 2], waits[stage.last - 2])
        assert stage.total == pytest.approx(sum(waits[: stage.last - 1]))


def test_an_absurd_ladder_is_summed_and_not_listed():
    assert total_wait(Backoff(1, max=4), 10**15) == 3 + 4 * (10**15 - 2)
    assert len(schedule(Rule(Exception, Retry(10**15, Backoff(1, factor=1.000001)))).stages) == 41


@pytest.mark.parametrize(
    ("steps", "settings", "keeps_order", "words"),
    [
        ("Retry(2)", "", True, ["park_for has no limit", "Its key then waits behind it"]),
        ("Retry(2)", "park_for=0", False, ["park_for is 0", "Its key goes on at once, which gives order up"]),
        ("Retry(2)", "park_for=3600", False, ["park_for is 1 h", "Its key goes on after 1 h"]),
        ("Retry(2), RetryLater(2, 60)", "", False, ["RetryLater gives order up: the key goes on before try 4"]),
        ("Retry(2)", "order=None", False, []),
    ],
)
def test_it_says_which_rules_give_order_up(explain, steps, settings, keeps_order, words):
    rule = f"Rule(KeyError, {steps}, DeadLetter())"
    text = explain(rule, settings=settings).partition("Default rule")[0]
    assert [it for it in words if it not in text] == []
    assert ("park_for" in text) == bool(words)
    assert json.loads(explain(rule, "--json", settings=settings).splitlines()[0])["keeps_order"] == keeps_order


@pytest.mark.parametrize(
    ("settings", "brake", "words"),
    [("", 100, "once 100 messages in a row"), ("brake=None", None, "The brake is off")],
)
def test_the_brake_is_explained(explain, settings, brake, words):
    assert words in explain("Rule(KeyError, DeadLetter())", settings=settings)
    record = json.loads(explain("Rule(KeyError, DeadLetter())", "--json", settings=settings).splitlines()[0])
    assert record["brake"] == brake


def test_a_batch_handler_is_explained(explain):
    settings = "batch=__import__('redrive').Batch(1000)"
    assert "batches of up to 1,000" in explain("", settings=settings, body="list[dict]")
