"""A policy: the table of rules that turns an error into a verdict."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from redrive.errors import BadMessage, ConfigError, GuardError, Rejected, Skip, TimedOut, Unavailable
from redrive.policy.backoff import Backoff
from redrive.policy.clients import retry_after
from redrive.policy.identity import rule_ids
from redrive.policy.matchers import Chain, Status, chains
from redrive.policy.rule import Rule
from redrive.policy.steps import DeadLetter, Ending, Ignore, Invalid, Pause, Retry, RetryLater, Stop

DEFAULT_RULES = (
    # The message itself may cause these errors, so their ladder lasts about an hour. The next lasts about three days.
    Rule((TimedOut, Status(500)), Pause(), Retry(22, Backoff(0.2, max=300)), DeadLetter()),
    Rule((Unavailable, Status(401)), Pause(), Retry(875, Backoff(0.2, max=300)), DeadLetter()),
    Rule(Exception, Retry(3, Backoff(0.2, max=10)), DeadLetter()),
)
_ANY_ERROR = DEFAULT_RULES[-1]
_REFUSAL = Rule(Rejected, Retry(None, 0.001))
_BUILT_IN_RULES = (Rule(BadMessage, Invalid()), Rule(Skip, Ignore()), _REFUSAL)
# When the errors in an exception group lead to different steps, the one that is latest here wins.
_PRECEDENCE = (Ignore, Invalid, DeadLetter, RetryLater, Retry, Pause, Stop)


@dataclass(slots=True)
class Verdict:
    """What to do after a failure, if the try is charged to rule number `rule`."""

    step: Retry | RetryLater | Ending
    rule: int
    chain: Chain
    wait: float = 0.0
    # `wait` as the ladder states it, without jitter or Retry-After. It picks the broker's delay queue.
    delay: float = 0.0
    pause: Pause | None = None
    # The wait before repeating the try, should `pause` make it free. A first failure is never free.
    free_wait: float | None = None
    # This is set when a guard refused the call, so that there was no try to charge.
    refusal: Rejected | None = None
    # Whether no rule foresaw the error, so that it fell to the last of the default rules.
    is_unforeseen: bool = False

    @property
    def guard(self) -> str | None:
        """The guard nearest to the fault, if the error came through one."""
        for link in reversed(self.chain):
            if isinstance(link, GuardError):
                return link.guard
        return None


class Policy:
    """A table of rules. The first that matches an error wins, and an unmatched error falls to the default rules."""

    __slots__ = ("_table", "rule_ids", "rules")

    def __init__(self, *rules: Rule) -> None:
        for rule in rules:
            if not isinstance(rule, Rule):
                raise ConfigError(f"Policy takes rules, as in Policy(Rule(Exception, Retry(3))); got {rule!r}.")
        self.rules = rules
        self._table = (*rules, *DEFAULT_RULES, *_BUILT_IN_RULES)
        # Stored counts belong to these and not to positions, so that editing a policy cannot shift them.
        self.rule_ids = rule_ids(self._table)

    def decide(self, error: BaseException, climbed: Callable[[int], int], now: float, chance: float) -> Verdict:
        """Returns what to do after a failure.

        `climbed(rule)` is how many tries the message has been charged under that rule. `now` is the epoch time.
        """
        verdicts = [self._decide_leaf(chain, climbed, now, chance) for chain in chains(error)]
        return verdicts[0] if len(verdicts) == 1 else max(verdicts, key=_precedence)

    def later_delays(self) -> tuple[float, ...]:
        """Every delay that `RetryLater` can ask of the broker."""
        steps = [step for rule in self.rules for step in rule.steps if isinstance(step, RetryLater)]
        return tuple(sorted({delay for step in steps for delay in _distinct_delays(step)}))

    def _rule_for(self, chain: Chain) -> int:
        for number, rule in enumerate(self._table):
            if rule.applies_to(chain):
                return number
        return self._table.index(_ANY_ERROR)  # A handler may raise SystemExit or a stray CancelledError.

    def _decide_leaf(self, chain: Chain, climbed: Callable[[int], int], now: float, chance: float) -> Verdict:
        number = self._rule_for(chain)
        rule, charged = self._table[number], climbed(number)
        asked = max([retry_after(link, now) for link in chain])

        step, retry_number, pause = rule.rung(charged)
        verdict = Verdict(step, number, chain, pause=pause, is_unforeseen=rule is _ANY_ERROR)
        if isinstance(step, Retry | RetryLater):
            verdict.delay = step.backoff.delay(retry_number)
            verdict.wait = max(step.backoff.jittered(retry_number, chance), asked)
        if charged and (last := rule.rung(charged - 1)).pause and isinstance(last.step, Retry):
            verdict.pause = last.pause
            verdict.free_wait = max(last.step.backoff.jittered(last.number, chance), asked)
        if rule is _REFUSAL:
            verdict.refusal = next(link for link in chain if isinstance(link, Rejected))
        return verdict


def _precedence(verdict: Verdict) -> tuple[int, bool, float]:
    step = _PRECEDENCE.index(type(verdict.step))
    # A real failure outranks a refusal beside it, or a message could fail for ever free of charge.
    return max(step, _PRECEDENCE.index(Pause) if verdict.pause else 0), verdict.refusal is None, verdict.wait


def _distinct_delays(step: RetryLater) -> Iterator[float]:
    for number in range(1, step.n + 1):
        yield step.backoff.delay(number)
        if step.backoff.delay(number + 1) == step.backoff.delay(number):
            return
