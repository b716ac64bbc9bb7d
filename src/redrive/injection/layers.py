"""Builds the call of a handler that has middleware or dependencies. All inspection is done before the first message.

A call is a list of steps, each of which computes one of the try's values. The last step is the handler. A step that
opens a context manager encloses all the steps after it.
"""

import inspect
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from operator import itemgetter
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any, cast

from redrive.brokers.records import Delivery
from redrive.current import CurrentTry, current_try
from redrive.errors import ConfigError
from redrive.injection.bridge import LoopBridge
from redrive.injection.depends import Dependency, Depends
from redrive.injection.finishing import finish, is_undone
from redrive.injection.signatures import (
    Parameters,
    accepts,
    caller,
    check_envelopes,
    dependency_parameters,
    is_async,
    is_injected,
    name_of_handler,
    unwrapped,
)
from redrive.message import Message

Middleware = Callable[[Message], Any]
Overrides = Mapping[Dependency, Dependency]

# A try's values are kept in a dictionary, under these keys and under the numbers of the steps that computed them.
_DELIVERY, _BRIDGE = -1, -2
_MESSAGE = inspect.Parameter("message", inspect.Parameter.POSITIONAL_ONLY)
_YIELD_ONCE = "Have it yield once, and write @contextmanager or @asynccontextmanager above it."
_Values = dict[int, Any]
_Layer = Callable[[_Values], Coroutine[Any, Any, None]]


@dataclass(frozen=True, slots=True)
class _Step:
    compute: Callable[[_Values], Any]
    # If `compute` returns a context manager, whose target is then the step's value, this names its function.
    opens: str = ""


@dataclass(frozen=True, slots=True)
class Recipe:
    """Everything that goes into one handler's call."""

    handler: Callable[..., Any]
    parameters: Parameters
    middleware: Sequence[Middleware]
    read_message: Callable[[Delivery], Message]
    read_body: Callable[[Delivery], Any]
    # What `read_message` returns. For a batch, both readers take a list and return one.
    envelope: Any = Message


def layered_call(recipe: Recipe, overrides: Overrides) -> Callable[[Delivery], Any]:
    """Returns the function that makes a try. `overrides` is read at each try, so a test may change it at will."""
    on_loop = is_async(recipe.handler)

    @lru_cache(maxsize=1)
    def prepared(replaced: tuple[tuple[Dependency, Dependency], ...]) -> _Layer:
        return _nest(list(enumerate(_Plan(recipe, replaced).steps)), on_loop)

    usual = prepared(())

    def call_async(delivery: Delivery) -> Any:
        return (prepared(tuple(overrides.items())) if overrides else usual)({_DELIVERY: delivery})

    def call_plain(delivery: Delivery) -> None:
        run = prepared(tuple(overrides.items())) if overrides else usual
        bridge = LoopBridge(cast(CurrentTry, current_try.get()).task.get_loop())
        try:
            # On a thread the layers await nothing but each other, so one `send` runs them to their end.
            run({_DELIVERY: delivery, _BRIDGE: bridge}).send(None)
        except StopIteration:
            pass
        finally:
            bridge.close()

    return call_async if on_loop else call_plain


def checked_middleware(middleware: Sequence[Middleware]) -> tuple[Middleware, ...]:
    """Returns the middleware as a tuple, or raises `ConfigError`."""
    if not isinstance(middleware, list | tuple) or not all(map(callable, middleware)):
        raise ConfigError("middleware takes a list of functions, as in middleware=[bind_tenant].")
    for one in middleware:
        if is_async(one) or inspect.isgeneratorfunction(one) or inspect.isasyncgenfunction(one):
            raise ConfigError(f"The middleware {name_of_handler(one)} must return a context manager. {_YIELD_ONCE}")
        if not accepts(one, 1):
            raise ConfigError(f"The middleware {name_of_handler(one)} must take one argument, the Message.")
    return tuple(middleware)


class _Plan:
    """The steps of a call, in order: the middleware, the body, the dependencies and the handler."""

    def __init__(self, recipe: Recipe, replaced: Sequence[tuple[Dependency, Dependency]]) -> None:
        self.steps: list[_Step] = []
        self._recipe = recipe
        self._replaced = replaced
        # Dependencies are compared and not hashed, since a callable object may have no hash.
        self._planned: list[tuple[object, Callable[[_Values], Any]]] = []
        for middleware in recipe.middleware:
            self._add(
                caller(middleware, [(_MESSAGE, self._read(recipe.read_message))]), opens=name_of_handler(middleware)
            )
        # A body that does not decode opens no transaction.
        if not all(is_injected(kind) for _, kind in recipe.parameters):
            self._read(recipe.read_body)
        self._add(self._call_of(recipe.handler, recipe.parameters, ()))

    def _add(self, compute: Callable[[_Values], Any], *, opens: str = "") -> Callable[[_Values], Any]:
        """Adds a step, and returns the function with which later steps get its value."""
        self.steps.append(_Step(compute, opens))
        return itemgetter(len(self.steps) - 1)

    def _once(self, source: object, plan: Callable[[], Callable[[_Values], Any]]) -> Callable[[_Values], Any]:
        if (getter := next((getter for known, getter in self._planned if known == source), None)) is None:
            self._planned.append((source, getter := plan()))
        return getter

    def _read(self, reader: Callable[[Delivery], Any]) -> Callable[[_Values], Any]:
        return self._once(reader, lambda: self._add(lambda values: reader(values[_DELIVERY])))

    def _call_of(
        self, function: Callable[..., Any], parameters: Parameters, path: tuple[Dependency, ...]
    ) -> Callable[[_Values], Any]:
        def getter(kind: Any) -> Callable[[_Values], Any]:
            if isinstance(kind, Depends):
                return self._dependency(kind.dependency, path)
            return self._read(self._recipe.read_message if is_injected(kind) else self._recipe.read_body)

        check_envelopes(function, parameters, self._recipe.envelope)
        return caller(function, [(parameter, getter(kind)) for parameter, kind in parameters])

    def _dependency(self, asked: Dependency, path: tuple[Dependency, ...]) -> Callable[[_Values], Any]:
        dependency = next((override for original, override in self._replaced if original == asked), asked)
        if dependency in path:
            cycle = " -> ".join(map(name_of_handler, (*path[path.index(dependency) :], dependency)))
            raise ConfigError(
                f"The dependencies of {name_of_handler(self._recipe.handler)} form a cycle: {cycle}. "
                "Move what they share into a dependency of its own."
            )

        def plan() -> Callable[[_Values], Any]:
            compute = self._call_of(dependency, dependency_parameters(dependency), (*path, dependency))
            function = unwrapped(dependency)
            if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
                return self._add(lambda values: _as_context_manager(compute(values)), opens=name_of_handler(dependency))
            return self._add(compute)

        return self._once(dependency, plan)


_managing = contextmanager(lambda generator: generator)
_managing_async = asynccontextmanager(lambda generator: generator)


def _as_context_manager(made: Any) -> Any:
    """Turns a generator into a context manager. One that `@contextmanager` has made already is used as it is."""
    kind = type(made)
    return _managing(made) if kind is GeneratorType else _managing_async(made) if kind is AsyncGeneratorType else made


def _nest(steps: list[tuple[int, _Step]], on_loop: bool) -> _Layer:
    """Returns the layer that runs the steps up to the first that opens a context manager, and the rest inside that."""
    split = next((place for place, (_, step) in enumerate(steps) if step.opens), len(steps) - 1)
    before = [(number, step.compute) for number, step in steps[:split]]
    last_number, last, opener = steps[split][0], steps[split][1].compute, steps[split][1].opens
    inner = _nest(steps[split + 1 :], on_loop) if steps[split + 1 :] else None

    async def layer(values: _Values) -> None:
        for number, compute in before:
            value = compute(values)
            if type(value) is CoroutineType:
                value = await value if on_loop else values[_BRIDGE].wait(value)
            values[number] = value
        made = last(values)
        if inner is None:
            # Whatever the handler left undone is finished here, before any transaction is committed.
            if (returned := await made if on_loop else made) is not None and is_undone(returned):
                rest = finish(returned, cast(CurrentTry, current_try.get()))
                await rest if on_loop else values[_BRIDGE].wait(rest)
            return None
        is_async_manager = hasattr(made, "__aenter__")
        if is_async_manager and on_loop:
            async with made as values[last_number]:
                try:
                    return await inner(values)
                except BaseException as error:
                    swallowed = error
                    raise
        elif not (is_async_manager or hasattr(made, "__enter__")):
            raise TypeError(f"{opener} returned {type(made).__name__}, and not a context manager. {_YIELD_ONCE}")
        else:
            with values[_BRIDGE].entered(made) if is_async_manager else made as values[last_number]:
                try:
                    return await inner(values)
                except BaseException as error:
                    swallowed = error
                    raise
        # The context manager swallowed the error. Settling the message as handled would lose it.
        raise swallowed

    return layer
