"""Reports a missing optional dependency with its install command."""

from collections.abc import Iterator
from contextlib import contextmanager

from redrive.errors import ConfigError


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise ConfigError(
            f"{error.name} is not installed. Add redrive's {extra!r} extra: "
            f"in a checkout of redrive, run: pip install '.[{extra}]'"
        ) from None
