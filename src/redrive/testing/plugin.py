"""The pytest plugin. Its fixture serves plain and async tests, and needs no asyncio plugin."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack

import pytest

from redrive.testing.kit import Kit


@pytest.fixture
def redrive_kit() -> Iterator[Callable[..., Kit]]:
    """A factory that takes the arguments of `redrive.testing.Kit`. Its kits are closed after the test."""
    with ExitStack() as stack:
        yield lambda *apps, **options: stack.enter_context(Kit(*apps, **options))
