"""An app's running processes, as a command or the console reaches them."""

import asyncio
import getpass
import http.client
import socket
from collections.abc import Sequence
from contextlib import closing
from urllib.parse import SplitResult, urlsplit

import msgspec

from redrive.brokers.choose import broker_identity, broker_url
from redrive.control.discovery import SocketName, tag
from redrive.control.endpoints import TOKEN_VARIABLE, Envelope, control_token
from redrive.control.protocol import Gathered, Request
from redrive.control.sockets import ANSWER_TIMEOUT, ask_all
from redrive.errors import ConfigError

_LARGEST_ANSWER = 64 * 2**20


class Fleet:
    """A client of an app's running processes.

    The processes at `addresses`, or with none given, this user's on this machine that use `broker`.
    """

    def __init__(self, app: str, broker: str | None, addresses: Sequence[str] = ()) -> None:
        self.app = app
        self._pattern = SocketName(tag(app), tag(broker_identity(broker_url(broker))) if broker else "*")
        self._addresses = [_parse(address) for address in dict.fromkeys(addresses)]
        self._token = control_token() if addresses else None
        if addresses and not self._token:
            raise ConfigError(f"--at needs the token that the app was started with. Put it in {TOKEN_VARIABLE}.")

    async def ask(self, request: Request) -> Gathered:
        """Sends a request to every process, and collects the answers."""
        if not self._addresses:
            return await self._ask_here(request)
        parts = await asyncio.gather(*(asyncio.to_thread(self._ask_at, url, request) for url in self._addresses))
        # Two names may lead to one process.
        answers = {answer.run: answer for part in parts for answer in part.answers}
        return Gathered(list(answers.values()), [text for part in parts for text in part.silent])

    async def why_none(self) -> str:
        """Returns what to tell an operator when no process has answered."""
        if self._addresses:
            return f"No process of {self.app} answered."
        if self._pattern.broker != "*" and await _living(SocketName(self._pattern.app)):
            return f"{self.app} is running on this machine, but with another broker URL. Give --broker the same one."
        return (
            f"No process of {self.app} is running on this machine as this user. Start one with `redrive run`, "
            "or reach one elsewhere with --at HOST:PORT."
        )

    async def _ask_here(self, request: Request) -> Gathered:
        names = self._pattern.matches()
        if len({name.broker for name in names}) > 1:
            names = await _living(self._pattern)
            if len({name.broker for name in names}) > 1:
                raise ConfigError(f"{self.app} is running here on more than one broker. Say which with --broker.")
        return await ask_all(names, request)

    def _ask_at(self, url: SplitResult, request: Request) -> Gathered:
        """With http.client, which follows no redirect and no proxy: the token goes to this address alone."""
        kind = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        try:
            with closing(kind(url.netloc, timeout=ANSWER_TIMEOUT + 2)) as connection:
                body = msgspec.json.encode(Envelope(self.app, request))
                connection.request("POST", f"{url.path.rstrip('/')}/control", body, headers)
                response = connection.getresponse()
                body = response.read(_LARGEST_ANSWER)
            if response.status != 200:
                return Gathered(silent=[f"{url.netloc} refused: {msgspec.json.decode(body, type=_Refusal).error}"])
            gathered = msgspec.json.decode(body, type=Gathered)
        except (OSError, http.client.HTTPException) as error:
            return Gathered(silent=[f"{url.netloc} does not answer: {error}"])
        except (msgspec.DecodeError, UnicodeError):
            return Gathered(silent=[f"{url.netloc} answers, but not as `redrive run --http` does"])
        return Gathered(gathered.answers, [f"{url.netloc}: {text}" for text in gathered.silent])


class _Refusal(msgspec.Struct):
    error: str


def operator() -> str:
    """Returns USER@HOST, which names whoever runs this command."""
    try:
        return f"{getpass.getuser()}@{socket.gethostname()}"
    except (KeyError, OSError):  # A container's user may have no name.
        return f"someone@{socket.gethostname()}"


async def _living(pattern: SocketName) -> list[SocketName]:
    await ask_all(pattern.matches(), Request("health"))  # Which clears away the sockets of the dead.
    return pattern.matches()


def _parse(address: str) -> SplitResult:
    address = address.strip()
    address = f"127.0.0.1:{address}" if address.isdecimal() else address
    try:
        url = urlsplit(address if "://" in address else f"http://{address}")
        plain = address.isascii() and address.isprintable() and " " not in address and "@" not in url.netloc
        if plain and url.scheme in ("http", "https") and url.hostname and url.port != 0:
            return url
    except ValueError:
        pass
    raise ConfigError("--at takes the address of `redrive run --http`, such as 10.0.0.7:8080 or https://HOST/PREFIX.")
