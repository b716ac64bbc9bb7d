"""The parameters that the `dlq` commands share, and their access to an app's dead letters."""

import os
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, TypeVar

from cyclopts import Parameter

from redrive.brokers.records import LetterKind
from redrive.cli.connection import BrokerOptions, with_broker
from redrive.cli.exits import Exit, Failed
from redrive.cli.parameters import AsJson, By, Yes, epoch_time
from redrive.cli.terminal import remark
from redrive.control.fleet import operator
from redrive.deadletters import DeadLetters, Filter
from redrive.deadletters.parked import ParkedKeys
from redrive.errors import ConfigError, PublishError

_T = TypeVar("_T")


def _filter(text: str, metavar: str) -> Parameter:
    return Parameter(help=text, metavar=metavar, group="Filters")


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class FilterOptions:
    """The options that choose among dead letters."""

    consumer: Annotated[str | None, _filter("A consumer's name, or its source's.", "NAME")] = None
    kind: Annotated[LetterKind | None, _filter("invalid can never succeed; error ran out of tries.", "KIND")] = None
    cause: Annotated[str | None, _filter("A cause, as `dlq causes` names it.", "ID")] = None
    error: Annotated[str | None, _filter("Part of the error's type or message.", "TEXT")] = None
    key: Annotated[str | None, _filter("The whole key.", "KEY")] = None
    search: Annotated[str | None, _filter("Part of the key, body, headers or error.", "TEXT")] = None
    since: Annotated[str | None, _filter("Failed after this age or UTC time: 2h, 2026-03-01T09:00.", "TIME")] = None
    until: Annotated[str | None, _filter("Failed before this age or UTC time.", "TIME")] = None

    def filter(self, ids: Sequence[str] = ()) -> Filter:
        """Returns these options, and any ids, as a `Filter`."""
        for name in ("error", "search"):
            # It would match everything, and is most often a shell variable that was not set.
            if getattr(self, name) == "":
                raise ConfigError(f"--{name} is empty. Give it some text, or leave it out.")
        return Filter(
            ids=list(dict.fromkeys(name.strip() for name in ids)) or None,
            consumer=self.consumer,
            kind=self.kind,
            cause=self.cause,
            error=self.error,
            key=None if self.key is None else os.fsencode(self.key),
            search=self.search,
            since=None if self.since is None else epoch_time("--since", self.since),
            until=None if self.until is None else epoch_time("--until", self.until),
        )


NO_FILTER = FilterOptions()


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class ChangeOptions:
    """The options of every command that changes dead letters."""

    all: Annotated[bool, Parameter(help="Choose every dead letter.")] = False
    yes: Yes = False
    dry_run: Annotated[bool, Parameter(help="Count the letters, and change nothing.")] = False
    by: By = None
    json: AsJson = False

    @property
    def operator(self) -> str:
        """The name that goes into the audit trail."""
        return self.by or operator()


def with_letters(target: str, where: BrokerOptions, work: Callable[[DeadLetters, str], Awaitable[_T]]) -> _T:
    """Connects to the target's broker, and runs `work` with its dead letters and the app's name."""
    try:
        return with_broker(target, where, lambda app, broker: work(DeadLetters(broker, app.consumers), app.name))
    except PublishError as error:
        raise Failed(f"{str(error).rstrip('.')}. No dead letter was lost.", Exit.BROKER) from None


async def parked_keys_or_warn(letters: DeadLetters, consumer: str | None) -> ParkedKeys:
    """Reads the parked keys, and warns of those that cannot be read, since the letters may be readable anyway."""
    parked = await letters.parked_keys(consumer, allow_unknown=True)
    for text in parked.unknown.values():
        remark("Warning", text)
    return parked
