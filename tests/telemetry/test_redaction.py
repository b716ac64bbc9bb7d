import pytest

from redrive import ConfigError
from redrive.engine.causes import message_of, trace_of
from redrive.telemetry.logs import printable
from redrive.telemetry.redact import redactor, scrub


@pytest.mark.parametrize(
    ("text", "safe"),
    [
        ("amqp://app:s3cret@mq:5672/ refused", "amqp://***@mq:5672/ refused"),
        ("postgresql://app:s3@cr/et@db/x", "postgresql://***@db/x"),
        ("redis://:s3cret@cache", "redis://***@cache"),
        ("https://s3cret@example.org/x", "https://***@example.org/x"),
        ("url='https://example.org/route?token=s3cret&a=1'", "url='https://example.org/route?***'"),
        ("GET /route?token=s3cret failed", "GET /route?*** failed"),
        ("with url: /route?name=o'brien&token=s3cret (Caused by", "with url: /route?*** (Caused by"),
        ("GET /?s3cret", "GET /?***"),
        ("Is it running? Try again", "Is it running? Try again"),
        ("A plain listener?. Trying again", "A plain listener?. Trying again"),
        ("GET /route?.token=s3cret", "GET /route?***"),
        ("insert into t values (?, ?)", "insert into t values (?, ?)"),
    ],
)
def test_credentials_and_query_strings_are_removed(text, safe):
    assert scrub(text) == safe


@pytest.mark.parametrize("extra", [r"\d{4}", [r"\d{4}"], lambda text: text.replace("1234", "***")])
def test_the_user_can_remove_more(extra):
    assert redactor(extra)("card 1234 at /pay?x=1") == "card *** at /pay?***"


def test_a_redact_function_that_raises_withholds_the_text():
    assert "s3cret" not in redactor(lambda text: {}[text])("s3cret")


def test_a_bad_pattern_is_refused():
    with pytest.raises(ConfigError, match="redact="):
        redactor("(")


def test_a_trace_is_redacted_bounded_and_shows_the_cause():
    secret = "s3" + "cret"
    try:
        try:
            raise ConnectionError(f"https://app:{secret}@example.org/x?key={secret}")
        except ConnectionError as cause:
            raise RuntimeError("\ud800" + "x" * 50_000) from cause
    except RuntimeError as error:
        trace, message = trace_of(error, scrub), message_of(error, scrub)
    assert secret not in trace
    assert "ConnectionError: https://***@example.org/x?***" in trace
    assert "test_a_trace_is_redacted" in trace
    assert len(trace.encode()) <= 4096
    assert len(message.encode()) <= 1024


def test_control_codes_cannot_forge_a_log_line():
    assert printable("a\nb\x1b[2J é") == "a\\nb\\x1b[2J é"
