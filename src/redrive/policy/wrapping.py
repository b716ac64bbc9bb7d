"""Tells which class an error has and which error it wraps, without importing the library that raised it."""

from collections.abc import Callable
from functools import lru_cache

# These forks keep the class names of their originals.
_FORKS = {"httpx2": "httpx", "valkey": "redis"}


def _package(module: str) -> str:
    package = module.partition(".")[0]
    return _FORKS.get(package, package)


def _class_names(kind: type) -> frozenset[str]:
    return frozenset(f"{_package(base.__module__)}.{base.__name__}" for base in kind.__mro__)


# The names of a class and its bases, each as a top-level package and a class: "httpx.ReadTimeout".
class_names: Callable[[type], frozenset[str]] = lru_cache(maxsize=512)(_class_names)


def wrapped_error(error: BaseException) -> BaseException | None:
    """Returns the error that this one stands for, where the library did not link the two with `raise ... from`."""
    if isinstance(error, OSError) and "urllib.URLError" in class_names(type(error)):
        reason = getattr(error, "reason", None)
        return reason if isinstance(reason, BaseException) else None
    context = error.__context__
    if context is None or error.__suppress_context__:
        return None
    return context if _translates(error, context) else None


def _translates(error: BaseException, context: BaseException) -> bool:
    """Whether the function that caught `context` itself raised `error`, as a class of its own package.

    Python also sets `__context__` on a bug in an `except` block, and on the failure of a fallback called from there.
    The first has another package's class, such as `KeyError`, and the second is raised by another function.
    """
    if context.__traceback__ is None or error.__traceback__ is None:
        return False
    catcher = context.__traceback__.tb_frame
    innermost = error.__traceback__
    while innermost.tb_next is not None:
        innermost = innermost.tb_next
    if innermost.tb_frame is not catcher:
        return False
    return _package(catcher.f_globals.get("__name__", "")) == _package(type(error).__module__)
