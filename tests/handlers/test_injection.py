"""Middleware and dependencies."""

import asyncio
import threading
from contextlib import asynccontextmanager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from typing import Annotated

import fastapi
import pytest

from redrive import App, ConfigError, Depends, Message, Router, Skip

tenant = ContextVar("tenant", default=None)


@pytest.fixture(params=["async", "plain"])
def register(request):
    """Registers `work(body, value)` as a handler of either kind, with `value` from a dependency."""

    def register(router, dependency, work, **settings):
        async def async_handler(body: int, value: Annotated[object, Depends(dependency)]):
            work(body, value)

        def plain_handler(body: int, value=Depends(dependency)):  # noqa: B008
            work(body, value)

        router.consumer("orders", **settings)(async_handler if request.param == "async" else plain_handler)

    return register


def run(redrive_kit, app, body=1):
    kit = redrive_kit(app)
    kit.publish("orders", body, key="a")
    kit.run_until_idle()
    return kit


def test_layers_open_in_order_and_close_in_reverse_and_a_dependency_is_shared(redrive_kit, register):
    steps, threads, tasks = [], {}, []

    def note(step):
        steps.append(step)
        threads[step] = threading.current_thread()

    def plain(name):
        @contextmanager
        def middleware(message):
            note(name)
            yield
            note(f"/{name}")

        return middleware

    @asynccontextmanager
    async def of_router(message):
        note("router")
        token = tenant.set(message.key)
        yield
        tenant.reset(token)
        note("/router")

    def connection(message: Message, retries=3):
        note("connection")
        yield f"{tenant.get()} {message.attempt} {retries}"
        note("/connection")

    async def user(connection: Annotated[str, Depends(connection)]):
        await asyncio.sleep(1)
        return connection

    async def session(user: Annotated[str, Depends(user)], *, again: Annotated[str, Depends(connection)]):
        note("session")
        tasks.append(asyncio.current_task())
        yield user, again
        tasks.append(asyncio.current_task())
        note("/session")

    app, router = App("shop", middleware=[plain("app")]), Router(middleware=[of_router])
    register(router, session, lambda _, value: note(value), middleware=[plain("consumer")])
    app.include(router)
    assert [tried.outcome for tried in run(redrive_kit, app).tries] == ["succeeded"]
    opened, value = ["app", "router", "consumer", "connection", "session"], ("b'a' 1 3", "b'a' 1 3")
    assert steps == [*opened, value, *(f"/{name}" for name in reversed(opened))]
    assert {threads[step] for step in ("app", "/app", "connection", "/connection")} == {threads[value]}
    assert {threads[step] for step in ("router", "session", "/session")} == {threading.current_thread()}
    assert tasks[0] is tasks[1]


def plain_commit(message: Message):
    yield
    if message.attempt == 1:
        raise ValueError("the commit failed")


async def async_commit(message: Message):
    with contextmanager(plain_commit)(message):
        yield


@pytest.mark.parametrize("session", [plain_commit, async_commit, contextmanager(plain_commit)])
def test_a_failed_commit_fails_the_try(redrive_kit, register, session):
    app = App("shop")
    register(app, session, lambda *_: None)
    assert [tried.outcome for tried in run(redrive_kit, app).tries] == ["failed", "succeeded"]


@pytest.mark.parametrize("kind", ["plain", "async"])
def test_a_dependency_is_given_the_handlers_error_and_so_never_commits(redrive_kit, register, kind):
    app, endings = App("shop"), []

    def session():
        try:
            yield
        except ZeroDivisionError:
            endings.append("rolled back")
            raise
        endings.append("committed")

    async def async_session():
        with contextmanager(session)():
            yield

    register(app, session if kind == "plain" else async_session, lambda *_: 1 / len(endings))
    run(redrive_kit, app)
    assert endings == ["rolled back", "committed"]


def swallowing():
    with suppress(Exception):
        yield


async def swallowing_async():
    with suppress(Exception):
        yield


@pytest.mark.parametrize(
    ("middleware", "dependency"),
    [
        (lambda _: suppress(Exception), dict),
        (lambda _: asynccontextmanager(swallowing_async)(), dict),
        (nullcontext, swallowing),
        (nullcontext, swallowing_async),
    ],
)
def test_swallowing_an_error_does_not_lose_the_message(redrive_kit, register, middleware, dependency):
    app = App("shop", middleware=[middleware])
    register(app, dependency, lambda *_: 1 / 0)
    (letter,) = run(redrive_kit, app).dead_letters()
    assert letter.failure.error_type == "ZeroDivisionError"
    assert "injection/" not in letter.failure.traceback


def test_middleware_drops_a_message_by_raising_skip(redrive_kit, register):
    @contextmanager
    def forgiving(message):
        try:
            yield
        except ZeroDivisionError:
            raise Skip from None

    app = App("shop", middleware=[forgiving])
    register(app, dict, lambda *_: 1 / 0)
    assert [tried.outcome for tried in run(redrive_kit, app).tries] == ["skipped"]


def test_a_body_that_does_not_decode_opens_no_dependency(redrive_kit, register):
    app, opened = App("shop"), []
    register(app, lambda: opened.append(1), lambda *_: None)
    assert [letter.kind for letter in run(redrive_kit, app, "text").dead_letters()] == ["invalid"]
    assert not opened


def test_work_that_a_decorator_left_undone_is_done_inside_the_dependency(redrive_kit):
    app, steps = App("shop"), []

    def session():
        yield
        steps.append("commit")

    async def work():
        steps.append("work")

    app.consumer("orders")(lambda _=Depends(session): work())  # noqa: B008
    run(redrive_kit, app)
    assert steps == ["work", "commit"]


def test_a_time_out_rolls_back(redrive_kit):
    app, ends = App("shop"), []

    async def session():
        try:
            yield
        except asyncio.CancelledError:
            ends.append("rolled back")
        else:
            ends.append("committed")

    @app.consumer("orders", timeout=5)
    async def handle(message: Message, _: Annotated[None, Depends(session)]):
        await asyncio.sleep(10 if message.attempt == 1 else 0)

    run(redrive_kit, app)
    assert ends == ["rolled back", "committed"]


def test_a_test_can_override_a_nested_dependency_and_restore_it(redrive_kit, register):
    def url():
        return "real"

    def client(url: Annotated[str, Depends(url)]):
        return url

    async def fake():
        yield "fake"

    app, seen = App("shop"), []
    register(app, client, lambda _, value: seen.append(value))
    app.dependency_overrides[url] = fake
    kit = run(redrive_kit, app)
    app.dependency_overrides.clear()
    kit.publish("orders", 2)
    kit.run_until_idle()
    assert seen == ["fake", "real"]


def hen(egg: "Annotated[None, Depends(egg)]"): ...
def egg(hen: "Annotated[None, Depends(hen)]"): ...
def borrowed(value: Annotated[dict, fastapi.Depends(dict)]): ...


@pytest.mark.parametrize(
    ("dependency", "middleware", "complaint"),
    [
        (hen, [], "form a cycle: hen -> egg -> hen"),
        (lambda url: None, [], "cannot tell what to pass as 'url'"),
        (borrowed, [], "comes from fastapi"),
        ({}, [], "Depends takes a function"),
        (dict, nullcontext, "takes a list"),
        (dict, [plain_commit], "@contextmanager"),
        (dict, [lambda: nullcontext()], "must take one argument"),
    ],
)
def test_a_mistake_stops_start_up(register, dependency, middleware, complaint):
    with pytest.raises(ConfigError, match=complaint):
        register(App("shop", middleware=middleware), dependency, print)


def test_middleware_that_returns_no_context_manager_is_named(redrive_kit):
    def note(message): ...

    app = App("shop", middleware=[note])
    app.consumer("in")(lambda: None)
    kit = redrive_kit(app)
    kit.publish("in", 1)
    kit.run_until_idle()
    assert "note returned NoneType, and not a context manager" in kit.dead_letters()[0].failure.error_message
