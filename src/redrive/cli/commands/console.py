"""`redrive console`."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any

from cyclopts import Parameter

from redrive.app import App
from redrive.brokers.choose import broker_identity, broker_kind, broker_url
from redrive.cli.commands.explain.ladders import cost_of_outage, explain_consumer
from redrive.cli.connection import broker_of
from redrive.cli.loop import run_cancellable
from redrive.cli.parameters import BrokerUrl, Options, StateUrl, TargetName
from redrive.cli.target import app_of, load_service
from redrive.cli.terminal import out
from redrive.console.access import ProxySignIn, SignIn, TokenSignIn, User
from redrive.consumer import Consumer
from redrive.control.fleet import Fleet, operator
from redrive.errors import ConfigError
from redrive.patterns.matching import named, resolve
from redrive.service import Service, ServiceOptions


def _team(text: str, metavar: str) -> Parameter:
    return Parameter(help=text, metavar=metavar, group="For a team", negative=())


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class AccessOptions:
    """The options that say where the console listens, and who may use it."""

    port: Annotated[int, Parameter(metavar="PORT", help="The port to listen on. By default, any that is free.")] = 0
    read_only: Annotated[bool, Parameter(help="Let nobody change anything.")] = False
    listen: Annotated[str, _team("The address to listen on.", "HOST")] = "127.0.0.1"
    public_url: Annotated[str | None, _team("The address that people open, with any path.", "URL")] = None
    trusted_proxy: Annotated[tuple[str, ...], _team("The address or network of the proxy.", "ADDRESS")] = ()
    user_header: Annotated[str | None, _team("The header in which the proxy names the user.", "HEADER")] = None
    groups_header: Annotated[str | None, _team("The header in which it lists their groups.", "HEADER")] = None
    operator: Annotated[tuple[str, ...], _team("A user who may change things, or * for all.", "NAME")] = ()
    operator_group: Annotated[tuple[str, ...], _team("A group whose users may change things.", "NAME")] = ()

    def sign_in(self) -> SignIn:
        """Returns the way in which users are known, or refuses options that would leave the console open."""
        if not 0 <= self.port <= 65535:
            raise ConfigError(f"--port must be from 0 to 65535; got {self.port}.")
        if self.public_url and self.trusted_proxy and self.user_header:
            if not self.port:
                raise ConfigError("Give --port, so that the proxy knows where to find the console.")
            operators = ((), ()) if self.read_only else (self.operator, self.operator_group)
            return ProxySignIn(self.public_url, self.trusted_proxy, self.user_header, self.groups_header, *operators)
        needed = "a proxy that signs people in: give all of --public-url, --trusted-proxy and --user-header"
        if self.listen not in ("127.0.0.1", "localhost", "::1"):
            raise ConfigError(
                f"The console shows messages and can delete them. To listen on {self.listen!r}, it needs {needed}."
            )
        if self != AccessOptions(port=self.port, read_only=self.read_only, listen=self.listen):
            raise ConfigError(f"The options for a team need {needed}.")
        return TokenSignIn(User(operator(), self.read_only))


_LOOPBACK = AccessOptions()


def console(
    target: TargetName,
    /,
    *,
    broker: BrokerUrl = None,
    state: StateUrl = None,
    option: Options = None,
    access: AccessOptions = _LOOPBACK,
) -> None:
    """Watch and control an app, and replay its dead letters, in a browser."""
    service = load_service(target, ServiceOptions(broker, state=state), option)
    with suppress(KeyboardInterrupt):
        run_cancellable(serve_console(app_of(service, target), service, access))


async def serve_console(app: App, service: Service, access: AccessOptions = _LOOPBACK) -> None:
    """Serves an app's console and prints its link. It runs until it is cancelled."""
    # These need the http extra, which the command's help and its completion must not.
    from redrive.console.api import console_app
    from redrive.console.state import ConsoleState

    # isort: split
    from redrive.cli.running.server import bind, serving  # Last, since it would ask for a smaller extra.

    url, sign_in = broker_url(service.broker), access.sign_in()
    broker = broker_of(app, service)
    broker.refuse_unsupported(consumer.subscription for consumer in app.consumers)
    consumers = named(app.consumers)
    described = [_about(consumer, broker_kind(url)) for consumer in consumers]
    about = {"name": app.name, "broker": broker_identity(url), "consumers": described}
    console = ConsoleState(fleet := Fleet(app.name, consumers, broker), broker, consumers, about)

    async def find_matched_topics() -> None:
        known = {consumer.name for consumer in fleet.consumers}
        found = [consumer for consumer in await resolve(app.consumers, broker) if consumer.name not in known]
        fleet.consumers = [*fleet.consumers, *found]
        console.letters.include(found)
        described.extend(_about(consumer, broker_kind(url)) for consumer in found)

    console.monitor.find_consumers = find_matched_topics
    with bind(access.listen, access.port, "--listen or --port") as listener:
        # The proxy is known by the address that it connects from, which no header may stand in for.
        async with console.open() as watching, serving(console_app(console, sign_in), listener, proxy_headers=False):
            _announce(app.name, access, sign_in, listener.getsockname()[1])
            await asyncio.shield(watching)


def _announce(app: str, access: AccessOptions, sign_in: SignIn, port: int) -> None:
    address = f"[{access.listen}]:{port}" if ":" in access.listen else f"{access.listen}:{port}"
    if isinstance(sign_in, TokenSignIn):
        link = f"http://{address}/#token={sign_in.token}"
        may = "read every dead letter" if access.read_only else "replay, discard and release"
        note = f"Whoever has that link, on this machine, can {may}."
    else:
        anyone = (access.operator or access.operator_group) and not access.read_only
        who = "Only operators" if anyone else "No --operator applies, so nobody"
        link, note = sign_in.url, f"It listens for its proxy on {address}. {who} can change things."
    out.print(f"The console of {app} is at\n\n  {link}\n\n{note} Ctrl-C ends it.", soft_wrap=True)


def _about(consumer: Consumer, kind: str) -> dict[str, Any]:
    notes, ladders = explain_consumer(consumer, kind)
    return {
        "name": consumer.name,
        "handler": consumer.handler_name,
        "concurrency": consumer.subscription.concurrency,
        "outage": cost_of_outage(consumer),
        "notes": notes,
        "ladders": [ladder._asdict() for ladder in ladders],
    }
