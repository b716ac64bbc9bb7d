"""Why a channel or a connection ended, and what the user can do about it."""

import os
import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager

from redrive.errors import BrokerUnreachable, ConfigError

ACCESS_REFUSED = 403
NOT_FOUND = 404
RESOURCE_LOCKED = 405
PRECONDITION_FAILED = 406
NOT_ALLOWED = 530

_CLIENT_CERTIFICATE = re.compile("CERTIFICATE_REQUIRED|UNKNOWN_CA|BAD_CERTIFICATE|HANDSHAKE_FAILURE")
_NOT_TLS = re.compile("WRONG_VERSION_NUMBER|RECORD_LAYER_FAILURE")


class Closed(Exception):
    """A channel has ended. `code` is RabbitMQ's reply code, or 0 if RabbitMQ did not close just this channel."""

    def __init__(self, text: str, code: int = 0) -> None:
        super().__init__(text)
        self.code = code

    @property
    def node_down(self) -> bool:
        """Whether the queue is a classic one whose node is down. That is "not found" too, but it will be back."""
        return "is down or inaccessible" in str(self)


class ConnectionClosed(Exception):
    """A connection has ended. `code` is RabbitMQ's reply code, if it gave one."""

    def __init__(self, text: str, code: int = 0) -> None:
        super().__init__(text)
        self.code = code


class LoginNotOffered(Exception):
    """The server does not offer our SASL mechanism."""


class FrameError(Exception):
    """The server sent bytes that are not valid AMQP 0-9-1."""


@contextmanager
def port_errors(action: str) -> Iterator[None]:
    """Turns `Closed` into the port's errors. `action` completes the words "Could not"."""
    try:
        yield
    except Closed as error:
        kind = ConfigError if error.code in (ACCESS_REFUSED, PRECONDITION_FAILED) else BrokerUnreachable
        raise kind(f"Could not {action}: {error}.") from None


def describe(error: BaseException) -> str:
    """Why a connection ended, as a clause."""
    if isinstance(error, TimeoutError):
        return "it did not answer in time"
    if isinstance(error, ConnectionError) and error.errno:
        return os.strerror(error.errno)  # asyncio's own text gives the address instead of the cause.
    return str(error) or "the connection was cut"


def misconfiguration(error: BaseException, virtual_host: str) -> str | None:
    """What the user must change, if connecting again would not help."""
    match error:
        case ssl.SSLCertVerificationError():
            return (
                f"has a certificate that is not trusted: {error.verify_message.rstrip('.')}. For a private authority, "
                "give its certificate as the option ca_file. The URL's host must be a name in the certificate."
            )
        case ssl.SSLError() if _CLIENT_CERTIFICATE.search(str(error)):
            return f"wants a client certificate that it trusts ({error.reason}). Give cert_file and key_file."
        case ssl.SSLError() if _NOT_TLS.search(str(error)):
            return "does not speak TLS on that port. Use its TLS port, usually 5671."
        case LoginNotOffered():
            return "does not offer this way of logging in. Give a user name and password, or enable EXTERNAL there."
        case ConnectionClosed() if error.code == ACCESS_REFUSED:
            return "refused the user name or password. Check them; in a URL, a % must be written as %25."
        case ConnectionClosed() if error.code == NOT_ALLOWED and "not found" in str(error):
            return f"has no virtual host {virtual_host!r}. Create it, or correct the URL's path."
        case ConnectionClosed() if error.code == NOT_ALLOWED and "refused" in str(error):
            return f"does not let this user into the virtual host {virtual_host!r}. Grant it permissions."
    return None
