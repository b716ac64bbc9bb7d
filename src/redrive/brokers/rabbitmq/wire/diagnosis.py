"""Turns pika's nested connection errors into one sentence."""

import re
import ssl

from pika import exceptions
from pika.adapters.utils.connection_workflow import AMQPConnectorStackTimeout

from redrive.brokers.rabbitmq.settings import Settings

_CLIENT_CERTIFICATE = re.compile("CERTIFICATE_REQUIRED|UNKNOWN_CA|BAD_CERTIFICATE|HANDSHAKE_FAILURE")


def describe(error: BaseException) -> str:
    cause = _innermost(error)
    if isinstance(cause, exceptions.ConnectionClosed):
        return str(cause.reply_text)
    if isinstance(cause, exceptions.AMQPHeartbeatTimeout):
        return "its heartbeats stopped"
    if isinstance(cause, TimeoutError | AMQPConnectorStackTimeout):
        return "it did not answer in time"
    if isinstance(error, exceptions.IncompatibleProtocolError | exceptions.FrameTooLargeError):
        return "it did not speak AMQP (a TLS port needs amqps://)"
    if isinstance(cause, OSError):
        return cause.strerror or str(cause)
    return "the connection was cut" if isinstance(cause, exceptions.StreamLostError) else repr(cause)


def misconfiguration(error: BaseException, settings: Settings) -> str | None:
    """What to change, if trying again would not help."""
    cause = _innermost(error)
    if isinstance(cause, ssl.SSLCertVerificationError):
        return (
            f"has a certificate that is not trusted: {cause.verify_message.rstrip('.')}. For a private authority, "
            "give its certificate as the option ca_file. The URL's host must be a name in the certificate."
        )
    if isinstance(cause, ssl.SSLError) and _CLIENT_CERTIFICATE.search(str(cause)):
        return f"wants a client certificate that it trusts ({cause.reason}). Give the options cert_file and key_file."
    if isinstance(cause, ssl.SSLError) and re.search("WRONG_VERSION_NUMBER|RECORD_LAYER_FAILURE", str(cause)):
        return "does not speak TLS on that port. Use its TLS port, usually 5671."
    if isinstance(cause, exceptions.AuthenticationError):
        return "does not offer this way of logging in. Give a user name and password, or enable EXTERNAL on the broker."
    if isinstance(cause, exceptions.ConnectionClosed) and cause.reply_code == 403:
        return "refused the user name or password. Check them; in a URL, a % must be written as %25."
    if isinstance(cause, exceptions.ConnectionClosed) and cause.reply_code == 530:
        if "not found" in str(cause.reply_text):
            return f"has no virtual host {settings.virtual_host!r}. Create it, or correct the URL's path."
        if "refused" in str(cause.reply_text):
            return f"does not let this user into the virtual host {settings.virtual_host!r}. Grant it permissions."
    return None


def _innermost(error: BaseException) -> BaseException:
    attempts = getattr(error, "exceptions", None) or [None]
    for inner in (error.__cause__, attempts[-1], getattr(error, "exception", None), *error.args[:1]):
        if isinstance(inner, BaseException):
            return _innermost(inner)
    return error
