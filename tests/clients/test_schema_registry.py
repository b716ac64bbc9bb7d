"""Whatever goes wrong with the schema registry, only its definite "no such schema" makes a message invalid."""

from types import SimpleNamespace

import pytest

from redrive import BadMessage, Unavailable
from redrive.binding import bind
from redrive.codecs import Avro, SchemaRegistry
from tests.clients import stubs
from tests.clients.judging import error_of


def decoding_error(port):
    def handler(body: dict):
        pass

    binding = bind(handler, "orders", Avro(registry=SchemaRegistry(f"http://127.0.0.1:{port}")), None)
    return error_of(binding.call, SimpleNamespace(body=b"\0\0\0\0\1\2", headers=()))


FAULTS = {str(status): stubs.http(status) for status in (401, 403, 404, 429, 500, 503)}
FAULTS |= {"hang-up": stubs.hang_up, "html": stubs.http(200, b"<html>"), "cut": stubs.http(200, missing_bytes=9)}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_registry_is_an_outage(fault, serve):
    assert isinstance(decoding_error(serve(FAULTS[fault])), Unavailable)


def test_a_registry_that_is_down_or_silent_is_an_outage(closed_port, silent_port, monkeypatch):
    monkeypatch.setattr("redrive.codecs.registry.lookups._WAIT_TIMEOUT", 0.2)
    assert isinstance(decoding_error(closed_port), Unavailable)
    assert isinstance(decoding_error(silent_port), Unavailable)


def test_an_unknown_schema_is_the_messages_fault(serve):
    assert isinstance(decoding_error(serve(stubs.http(404, {"error_code": 40403}))), BadMessage)
