"""The marker that asks for a dependency."""

import typing
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from redrive.errors import ConfigError

Dependency = Callable[..., Any]


@dataclass(frozen=True, slots=True, eq=False)
class Depends:
    """Fills a parameter with what `dependency` returns or yields, as in `db: Annotated[Session, Depends(session)]`.

    The dependency is called once in each try that needs it. Its own parameters may be a `Message` and other
    dependencies. A generator is resumed before the message is settled, so its error fails the try.
    """

    dependency: Dependency

    def __post_init__(self) -> None:
        if not callable(self.dependency):
            raise ConfigError(
                "Depends takes a function, as in Depends(session) and not Depends(session()); "
                f"got a value of type {type(self.dependency).__name__}."
            )


def marker_in(annotation: Any) -> Depends | None:
    """Returns the `Depends` in an `Annotated` annotation, if it has one."""
    metadata = annotation.__metadata__ if typing.get_origin(annotation) is typing.Annotated else ()
    return next(filter(None, map(as_marker, reversed(metadata))), None)


def as_marker(value: object) -> Depends | None:
    """Returns `value` if it is a `Depends`. Another library's is refused, since it would pass for the body's type."""
    if type(value).__name__ in ("Depends", "Dependant") and not isinstance(value, Depends):
        library = type(value).__module__.partition(".")[0]
        raise ConfigError(f"This Depends comes from {library}. Give the same function to redrive.Depends instead.")
    return value if isinstance(value, Depends) else None
