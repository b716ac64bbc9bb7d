"""Keeps these tests out of the main run, and their clients away from everything but loopback."""

import os
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.clients.stubs import serving


def pytest_ignore_collect(config):
    """These tests need the `clients` dependency group, so they run only when the command names them."""
    named = [(config.invocation_params.dir / argument.partition("::")[0]).resolve() for argument in config.args]
    return None if any(path.is_relative_to(Path(__file__).parent.resolve()) for path in named) else True


@pytest.fixture(autouse=True)
def no_discovery(monkeypatch):
    """No client may find a proxy, a real credential, a region or a metadata service."""
    prefixes = ("AWS_", "AZURE_", "GOOGLE_", "OPENAI_", "ANTHROPIC_", "STRIPE_", "CLICKHOUSE_")
    for name in list(os.environ):
        if name.startswith(prefixes) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG", "NETRC"):
        monkeypatch.setenv(name, os.devnull)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    monkeypatch.setenv("NO_PROXY", "*")


@pytest.fixture
def serve():
    """A function that starts a stub from `stubs`, and returns its port."""
    with ExitStack() as stack:
        yield lambda stub: stack.enter_context(serving(stub))
