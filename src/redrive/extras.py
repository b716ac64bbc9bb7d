"""Reports a missing optional dependency with its install command."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from redrive.errors import ConfigError


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turns a failed import inside the block into a `ConfigError` that says how to install the extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ConfigError(
            f"{error.name} is not installed. It comes with redrive's {extra!r} extra. "
            f"To add that here, run `{_install_command(extra)}`."
        ) from None


def _install_command(extra: str) -> str:
    """Names the extra's own packages, which is right whether redrive came from a checkout, a wheel or a git URL."""
    import importlib.metadata
    import shlex

    redrive = importlib.metadata.distribution("redrive")
    requirements = (line.partition(";") for line in redrive.requires or ())
    packages = [package.strip() for package, _, marker in requirements if marker.strip() == f"extra == {extra!r}"]
    if (redrive.read_text("INSTALLER") or "").strip() == "uv":  # Its environments have no pip.
        return shlex.join(["uv", "pip", "install", "--python", sys.executable, *packages])
    return shlex.join([sys.executable, "-m", "pip", "install", *packages])
