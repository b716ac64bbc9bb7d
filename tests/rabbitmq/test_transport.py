"""A server that goes silent or talks nonsense costs a connection, and no more."""

import socket

import pytest

from tests.rabbitmq.proxy import Proxy
from tests.rabbitmq.support import bodies, until


@pytest.mark.parametrize(("fault", "words"), [("silence", "its heartbeats stopped"), ("garbage", "malformed frame")])
async def test_a_broken_connection_is_explained_and_replaced(other, fault, words):
    app, proxy = other.app(), Proxy(other.url)
    options = {"heartbeat": 2} if fault == "silence" else {}
    async with proxy.running() as url, app.running(url, options=options) as runtime:
        if fault == "silence":
            proxy.muted = True
        else:
            proxy.clients[0].write(b"not a frame")
        await until(lambda: any(words in reason for reason in runtime.problems()))
        proxy.muted = False
        await app.publish(other.name, b"x")
        await until(lambda: b"x" in bodies(app))


async def test_tcp_options_reach_the_socket(other):
    async with other.broker(tcp_options={"TCP_KEEPCNT": 7}) as broker:
        raw = broker.transport._connection.require().socket._socket.get_extra_info("socket")
        assert raw.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPCNT) == 7
        assert raw.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
