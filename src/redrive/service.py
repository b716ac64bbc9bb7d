"""What `redrive run` needs from a program that serves HTTP beside its consumers, or instead of them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from redrive.app import App


@dataclass(frozen=True, slots=True)
class ServiceOptions:
    """The command line's overrides. `None` leaves the service's own settings in force."""

    broker: str | None = None
    store: str | None = None
    http: tuple[str, int] | None = None
    state: str | None = None


@dataclass(frozen=True, slots=True)
class Service:
    """An app, a web application or both, for `redrive run` to start.

    A function of `ServiceOptions` returns it. That function must only read settings, since `explain` calls it too.

    `app`'s lifespan opens first, then its consumers start, then `web` is served on `http`. They end in reverse. A
    service with no `app` needs no broker. One that publishes through an outbox can say `web_needs_broker=False`, and
    `web` is then served first, also while the broker is down. With `own_health`, `web` answers `/health/live` and
    `/health/ready` while it is served.
    """

    app: App | None = None
    broker: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    web: Callable[..., Any] | None = None
    http: tuple[str, int] | None = None
    web_needs_broker: bool = True
    own_health: bool = False
    state: str | None = None
