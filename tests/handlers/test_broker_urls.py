"""Whatever is given as a broker's URL is either read, or refused without being quoted."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from redrive.brokers.choose import broker_identity, broker_url, build_broker
from redrive.errors import ConfigError
from redrive.telemetry.health import Health

PASSWORD = "hunter2"
ODD = ["%00", "%ff", "\0", "\udcff", "\n", "~", "~\0", "..", ":memory:", "x" * 300, "9" * 5000, "\N{SUPERSCRIPT TWO}"]
OPTIONS = ["lease", "retention", "heartbeat", "nan", "inf", "-1"]
parts = st.sampled_from([*"@:/?&=,[]%# ", "host", "9092", "::1", *ODD, *OPTIONS]) | st.text(max_size=3)


def read(url):
    """What an app does with a URL before it connects."""
    url = broker_url(url)
    identity = broker_identity(url)
    build_broker(url, {}, Health())
    return identity


@pytest.mark.parametrize(
    "start", ["", "sqlite:///", "SQLite://", "kafka://", "kafka://host:", "amqps://host:", "postgres://"]
)
@given(st.lists(parts, max_size=8))
def test_any_url_is_read_or_explained(start, rest):
    try:
        assert read(start + "".join(rest) or "?").encode(errors="surrogateescape")
    except ConfigError as error:
        assert str(error).endswith(".")


@pytest.mark.parametrize("scheme", ["kafka://", "amqp://", "amqp:/", "postgresql://", ""])
@given(st.lists(parts, max_size=3), st.lists(parts, max_size=3))
def test_a_password_is_never_shown(scheme, before, after):
    try:
        shown = read(f"{scheme}user:{''.join(before)}{PASSWORD}{''.join(after)}@host")
    except ConfigError as error:
        shown = str(error)
    assert PASSWORD not in shown
