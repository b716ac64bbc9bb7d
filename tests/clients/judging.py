"""Shows what the default policy makes of an error, from a handler and from a codec."""

from types import SimpleNamespace

import pytest

from redrive import BadMessage, Policy, Status, TimedOut, Unavailable
from redrive.binding import bind
from redrive.policy.matchers import chains, matches

OUTAGE, TIMEOUT, BUG = {Unavailable}, {Unavailable, TimedOut}, set()


def error_of(call, *arguments, **options):
    with pytest.raises(Exception) as caught:
        call(*arguments, **options)
    return caught.value


def _matches(matcher, error):
    return any(matches(matcher, link) for chain in chains(error) for link in chain)


def has_status(error, code):
    return _matches(Status(code), error)


def wait_after(error):
    return Policy().decide(error, lambda rule: 0, 0, 0).wait


def kinds(error):
    """The matchers that match. It also checks that, raised by a codec, only a bug makes the message invalid."""
    found = {kind for kind in TIMEOUT if _matches(kind, error)}

    def decode(body, headers):
        raise error

    def handler(body: dict):
        pass

    binding = bind(handler, "orders", SimpleNamespace(decoder=lambda kind: decode), None)
    from_codec = error_of(binding.call, SimpleNamespace(body=b"{}", headers=()))
    assert from_codec is error if found else isinstance(from_codec, BadMessage)
    assert Policy().decide(error, lambda rule: 0, 0, 0).pause or not found
    return found
