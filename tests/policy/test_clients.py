"""Errors as the real clients raise them, against loopback servers that are down, slow or unwilling."""

import asyncio
import errno
import socket
import urllib.request

import aiohttp
import asyncpg
import grpc
import httpx
import psycopg
import pytest
import redis
import requests
from aiohttp import web

from redrive import BadMessage, Status, TimedOut, Unavailable
from redrive.policy.clients import retry_after
from redrive.policy.matchers import chains, matches


async def with_aiohttp(url, timeout):
    async with aiohttp.ClientSession(raise_for_status=True, timeout=aiohttp.ClientTimeout(timeout)) as session:
        await session.get(url)


async def with_httpx(url, timeout):
    async with httpx.AsyncClient(timeout=timeout, trust_env=False) as client:
        (await client.get(url)).raise_for_status()


async def with_requests(url, timeout):
    with requests.Session() as session:
        session.trust_env = False
        (await asyncio.to_thread(session.get, url, timeout=timeout)).raise_for_status()


async def with_urllib(url, timeout):
    await asyncio.to_thread(urllib.request.build_opener(urllib.request.ProxyHandler({})).open, url, timeout=timeout)


http_clients = pytest.mark.parametrize("get", [with_aiohttp, with_httpx, with_requests, with_urllib])


async def error_of(call):
    try:
        await call
    except Exception as error:
        return error
    raise AssertionError("the call succeeded")


def kinds(error):
    links = [link for chain in chains(error) for link in chain]
    return {kind for kind in (Unavailable, TimedOut) if any(matches(kind, link) for link in links)}


@pytest.fixture
async def site():
    async def answer(request):
        return web.Response(status=int(request.match_info["status"]), headers={"retry-after": "9"})

    app = web.Application()
    app.router.add_get("/{status}", answer)
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    await runner.cleanup()


@http_clients
async def test_statuses_and_retry_after_are_read(get, site):
    conflict, busy = await error_of(get(f"{site}/409", 30)), await error_of(get(f"{site}/503", 30))
    assert matches(Status(400, 409), conflict)
    assert not matches(Status(400, 409), busy)
    assert (kinds(conflict), kinds(busy)) == (set(), {Unavailable})
    assert retry_after(busy, 0) == 9


@http_clients
async def test_a_refused_connection_is_an_outage_but_no_time_out(get, closed_port):
    assert kinds(await error_of(get(f"http://127.0.0.1:{closed_port}/", 30))) == {Unavailable}


@http_clients
async def test_silence_is_a_time_out(get, silent_port):
    assert kinds(await error_of(get(f"http://127.0.0.1:{silent_port}/", 0.05))) == {Unavailable, TimedOut}


@pytest.mark.parametrize("error", [socket.gaierror(-2, "unknown name"), OSError(errno.EHOSTUNREACH, "no route")])
def test_a_host_that_cannot_be_found_or_reached_is_an_outage(error):
    assert kinds(error) == {Unavailable}


def test_a_local_fault_is_no_outage():
    assert kinds(FileNotFoundError(errno.ENOENT, "missing")) == set()


async def test_redis(closed_port, silent_port):
    def ping(port):
        return redis.Redis("127.0.0.1", port, socket_timeout=0.05, retry=None).ping()

    assert kinds(await error_of(asyncio.to_thread(ping, closed_port))) == {Unavailable}
    assert kinds(await error_of(asyncio.to_thread(ping, silent_port))) == {Unavailable, TimedOut}


async def test_grpc(closed_port, silent_port):
    async def call(port, timeout):
        async with grpc.aio.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
            await channel.unary_unary("/none/None")(b"", timeout=timeout)

    assert kinds(await error_of(call(closed_port, 30))) == {Unavailable}
    assert kinds(await error_of(call(silent_port, 0.1))) == {Unavailable, TimedOut}


@pytest.mark.parametrize("connect", [asyncpg.connect, psycopg.AsyncConnection.connect])
async def test_postgresql(connect, postgres_url, closed_port):
    async def run(*statements, url=postgres_url):
        connection = await connect(url)
        try:
            for statement in statements:
                await connection.execute(statement)
        finally:
            await connection.close()

    assert kinds(await error_of(run("select 1/0"))) == set()
    assert kinds(await error_of(run("set statement_timeout = 20", "select pg_sleep(9)"))) == {Unavailable, TimedOut}
    assert kinds(await error_of(run("select pg_terminate_backend(pg_backend_pid())", "select 1"))) == {Unavailable}
    assert kinds(await error_of(run(url=f"postgresql://nobody@127.0.0.1:{closed_port}/none"))) == {Unavailable}


async def test_an_answer_that_is_not_http_is_an_outage_and_has_no_status():
    async def babble(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"SSH-2.0-OpenSSH\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(babble, "127.0.0.1", 0) as server:
        error = await error_of(with_aiohttp(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", 30))
    assert kinds(error) == {Unavailable}
    assert not any(matches(Status(400), link) for chain in chains(error) for link in chain)


class OwnError(Exception):
    status = None


class OwnNotFound(OwnError):
    status = 404


def fail(error):
    raise error


def raised_while_handling(outage, how):
    with pytest.raises(Exception) as caught:
        try:
            raise outage
        except Exception:
            match how:
                case "translated":
                    raise OwnError  # noqa: B904
                case "disowned":
                    raise OwnError from None
                case "answered":
                    raise OwnNotFound  # noqa: B904
                case "bug":
                    {}["missing"]
                case "fallback":
                    fail(OwnError())
    assert caught.value.__context__ is outage
    return caught.value


def test_an_unknown_clients_translation_of_a_socket_error_is_an_outage():
    assert kinds(raised_while_handling(ConnectionRefusedError(), "translated")) == {Unavailable}
    assert kinds(raised_while_handling(TimeoutError(), "translated")) == {Unavailable, TimedOut}
    assert retry_after(raised_while_handling(Unavailable(retry_after=9), "translated"), 0) == 9
    assert kinds(raised_while_handling(KeyError(), "translated")) == set()


@pytest.mark.parametrize("how", ["disowned", "answered", "bug", "fallback"])
def test_another_error_raised_while_handling_an_outage_is_no_outage(how):
    assert kinds(raised_while_handling(TimeoutError(), how)) == set()


def caused_by(error, cause):
    error.__cause__ = cause
    return error


def test_unavailable_sees_an_outage_behind_a_codecs_error():
    assert matches(Unavailable, caused_by(OwnError(), ConnectionResetError()))
    assert matches(Unavailable, ExceptionGroup("", [ConnectionResetError(), TimeoutError()]))
    assert not matches(Unavailable, ExceptionGroup("", [ConnectionResetError(), KeyError()]))
    assert not matches(Unavailable, caused_by(OwnError(), caused_by(BadMessage(), ConnectionResetError())))
