"""One row of a policy: the errors that it matches and the ladder that they climb."""

from dataclasses import dataclass
from itertools import product, starmap
from typing import NamedTuple

from redrive.errors import BadMessage, ConfigError, Rejected, Skip
from redrive.policy.matchers import Chain, Match, Matcher, describe, flatten, matches
from redrive.policy.steps import DeadLetter, Ending, Pause, Retry, RetryLater, Step

# These say what should happen to the message, so only a rule that names them overrides that.
_CONTROL_ERRORS = (BadMessage, Rejected, Skip)


class Rung(NamedTuple):
    """A place on a rule's ladder: retry `number` of `step`, or the ending.

    `pause` is set on a `Retry` that follows a `Pause`.
    """

    step: Retry | RetryLater | Ending
    number: int = 0
    pause: Pause | None = None


@dataclass(frozen=True, slots=True, init=False)
class Rule:
    """One row of a policy: the errors that it matches, and the ladder of steps that follows them."""

    matchers: tuple[Matcher, ...]
    steps: tuple[Step, ...]

    def __init__(self, match: Match, *steps: Step) -> None:
        object.__setattr__(self, "matchers", flatten(match))
        object.__setattr__(self, "steps", steps)
        if fault := _ladder_fault(steps):
            raise ConfigError(f"The rule for {self.name}: {fault}")

    @property
    def name(self) -> str:
        """The rule's matchers, as text."""
        return ", ".join(map(describe, self.matchers))

    def applies_to(self, chain: Chain) -> bool:
        """Whether the rule matches an error or one of its causes."""
        for depth, link in enumerate(chain):
            if isinstance(link, _CONTROL_ERRORS):
                return any(_names_explicitly(matcher, link, chain[:depth]) for matcher in self.matchers)
        return any(starmap(matches, product(self.matchers, chain)))

    def rung(self, climbed: int) -> Rung:
        """Returns the next step for a message that has already been charged `climbed` tries under this rule."""
        pause = None
        for step in self.steps:
            if isinstance(step, Pause):
                pause = step
            elif not isinstance(step, Retry | RetryLater):
                return Rung(step)
            elif step.n is None or climbed < step.n:
                return Rung(step, climbed + 1, pause)
            else:
                climbed -= step.n
                pause = None
        return Rung(DeadLetter())


def _names_explicitly(matcher: Matcher, link: BaseException, wrappers: Chain) -> bool:
    """Whether the matcher names one of `_CONTROL_ERRORS` itself, or an error that was raised from one."""
    if matcher in (Exception, BaseException):
        return False
    if isinstance(matcher, type) and isinstance(link, matcher):
        return issubclass(matcher, _CONTROL_ERRORS)
    return any(matches(matcher, wrapper) for wrapper in wrappers)


def _ladder_fault(steps: tuple[Step, ...]) -> str | None:
    if not steps:
        return "it has no steps. Add one, such as Retry(3) or DeadLetter()."
    for step in steps:
        if isinstance(step, type) and issubclass(step, Step):
            return f"write {step.__name__}(...) with its brackets."
        if not isinstance(step, Step):
            return f"{step!r} is not a step. To match several errors, put them in one tuple."
    for step, following in zip(steps, (*steps[1:], None), strict=True):
        if isinstance(step, Pause) and not (isinstance(following, Retry) and following.n != 0):
            return "Pause() must be followed by a Retry of one try or more, as in Pause(), Retry(5)."
        if following is not None and isinstance(step, Ending):
            return f"{type(step).__name__}() ends the ladder, so the steps after it would never run. Move it last."
    return None
