import pytest

from redrive import (
    Backoff,
    BadMessage,
    ConfigError,
    DeadLetter,
    GuardError,
    Ignore,
    Invalid,
    Pause,
    Policy,
    Rejected,
    Retry,
    RetryLater,
    Rule,
    Status,
    Stop,
    TimedOut,
    Unavailable,
    When,
)


class HttpError(Exception):
    def __init__(self, status, **headers):
        self.status = status
        self.headers = {name.replace("_", "-"): value for name, value in headers.items()}


def decide(policy, error, climbed=0, now=0.0):
    return policy.decide(error, lambda rule: climbed, now, 0.0)


def step(policy, error, climbed=0):
    return type(decide(policy, error, climbed).step)


def raised_from(error, cause):
    error.__cause__ = cause
    return error


def test_a_ladder_is_climbed_in_order_and_ends_in_the_error_destination():
    policy = Policy(Rule(Exception, Retry(2, Backoff(1)), RetryLater(2, Backoff(10, factor=3))))
    verdicts = [decide(policy, ValueError(), climbed) for climbed in range(5)]
    assert [(type(verdict.step), verdict.delay) for verdict in verdicts] == [
        (Retry, 1),
        (Retry, 2),
        (RetryLater, 10),
        (RetryLater, 30),
        (DeadLetter, 0),
    ]


def test_the_first_matching_rule_wins():
    policy = Policy(Rule(KeyError, Ignore()), Rule(LookupError, Stop()))
    assert (step(policy, KeyError()), step(policy, IndexError())) == (Ignore, Stop)


def test_each_rule_has_its_own_count():
    policy = Policy(Rule(KeyError, Retry(1)), Rule(ValueError, Retry(1)))
    climbed = {0: 1, 1: 0}.get
    assert isinstance(policy.decide(KeyError(), climbed, 0, 0).step, DeadLetter)
    assert isinstance(policy.decide(ValueError(), climbed, 0, 0).step, Retry)


def test_retry_without_a_limit_never_gives_up():
    assert step(Policy(Rule(Exception, Retry(None))), ValueError(), 10**7) is Retry


def test_rules_look_along_causes_and_survive_a_cycle():
    inner = KeyError()
    outer = raised_from(RuntimeError(), inner)
    inner.__cause__ = outer
    assert step(Policy(Rule(KeyError, Invalid())), outer) is Invalid


def test_a_predicate_that_raises_does_not_match():
    policy = Policy(Rule((Status(409), When(lambda error: error.errno == 7)), Invalid()))
    assert [step(policy, error) for error in (OSError(7, ""), HttpError(409), ValueError())] == [
        Invalid,
        Invalid,
        Retry,
    ]


@pytest.mark.parametrize(
    ("error", "retries", "pauses"),
    [
        (TimedOut(), 22, True),
        (TimeoutError(), 22, True),
        (HttpError(500), 22, True),
        (HttpError(503), 875, True),
        (HttpError(401), 875, True),
        (HttpError(429), 875, True),
        (ConnectionResetError(), 875, True),
        (HttpError(404), 3, False),
        (ValueError(), 3, False),
        (SystemExit(), 3, False),
    ],
)
def test_the_default_policy(error, retries, pauses):
    policy = Policy(Rule(KeyError, Ignore()))
    assert step(policy, error, retries - 1) is Retry
    assert step(policy, error, retries) is DeadLetter
    assert (decide(policy, error).pause is not None) == pauses


def test_only_tries_made_by_the_paused_retry_can_be_free():
    policy = Policy(Rule(Unavailable, Pause(), Retry(2, Backoff(1)), RetryLater(1)))
    assert [decide(policy, Unavailable(), climbed).free_wait for climbed in range(4)] == [None, 1, 2, None]


def test_a_bad_message_is_invalid_unless_a_rule_names_it():
    error = raised_from(BadMessage(), ValueError())
    assert step(Policy(Rule((Exception, ValueError, When(bool)), Retry(3))), error) is Invalid
    assert step(Policy(Rule(BadMessage, Ignore())), error) is Ignore


def test_an_error_raised_from_a_bad_message_meets_its_own_rule():
    assert step(Policy(), raised_from(Unavailable(), BadMessage())) is Retry
    assert step(Policy(), raised_from(RuntimeError(), BadMessage())) is Invalid


def test_a_refusal_waits_as_long_as_it_says_whatever_the_catch_all():
    refusal = Rejected("full", guard="users", retry_after=2.5)
    verdict = decide(Policy(Rule(Exception, DeadLetter())), refusal)
    assert (verdict.refusal, verdict.wait) == (refusal, 2.5)


def test_the_verdict_names_the_guard_nearest_to_the_fault():
    inner = raised_from(GuardError("failed", guard="database"), ConnectionError())
    assert decide(Policy(), raised_from(GuardError("failed", guard="api"), inner)).guard == "database"


def test_a_group_takes_the_most_patient_verdict_among_its_leaves():
    policy = Policy(Rule(KeyError, Ignore()), Rule(IndexError, DeadLetter()), Rule(EOFError, Stop()))
    leaves = [KeyError(), BadMessage(), IndexError(), ValueError(), Unavailable(), EOFError()]
    for count in range(1, len(leaves) + 1):
        nested = ExceptionGroup("", [ExceptionGroup("", leaves[:count]), KeyError("last")])
        assert decide(policy, nested).chain[-1] is leaves[count - 1]


@pytest.mark.parametrize(
    ("header", "wait"),
    [("7", 7), ("Thu, 01 Jan 1970 00:02:00 GMT", 20), ("soon", 0.2), ("-5", 0.2), ("nan", 0.2), ("99999999", 3600)],
)
def test_retry_after_is_honoured_within_reason(header, wait):
    assert decide(Policy(), HttpError(429, Retry_After=header), now=100).wait == pytest.approx(wait)


def test_an_error_whose_attributes_raise_still_gets_a_verdict():
    class Fields(ConnectionError):
        def __getattr__(self, name):
            raise KeyError(name)

    assert step(Policy(Rule(Unavailable, Stop())), Fields()) is Stop
    assert decide(Policy(), Unavailable(retry_after=10**400)).wait == 3600


def test_the_delays_for_the_broker_are_listed_once_each():
    policy = Policy(Rule(KeyError, RetryLater(10**9, Backoff(10, factor=3, max=60))), Rule(OSError, RetryLater(2, 30)))
    assert policy.later_delays() == (10, 30, 60)


@pytest.mark.parametrize(
    ("build", "says"),
    [
        (lambda: Rule(Exception), "no steps"),
        (lambda: Rule(Exception, DeadLetter), "brackets"),
        (lambda: Rule(KeyError, ValueError, Retry(1)), "one tuple"),
        (lambda: Rule(ValueError(), Retry(1)), "exception type"),
        (lambda: Rule(Exception, Pause(), DeadLetter()), "followed by a Retry"),
        (lambda: Rule(Exception, Pause(), Retry(0)), "followed by a Retry"),
        (lambda: Rule(Exception, DeadLetter(), Retry(1)), "Move it last"),
        (lambda: Retry(-1), "whole number"),
        (lambda: RetryLater(None), "whole number"),
        (lambda: Status("404"), "HTTP codes"),
        (lambda: When(KeyError), "without When"),
        (lambda: Policy(Retry(3)), "takes rules"),
    ],
)
def test_a_bad_policy_says_how_to_mend_it(build, says):
    with pytest.raises(ConfigError, match=says):
        build()
